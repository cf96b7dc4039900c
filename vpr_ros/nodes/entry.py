"""Starts a node from its executable.

It imports no library itself, since a missing one is what it explains.
"""

import importlib
import sys

_ROS_PACKAGES = ("rclpy", "vpr_ros.msg", "vpr_ros.srv")


def start(folder: str) -> int:
    """Run the node of this folder, and return its exit status."""
    try:
        main = importlib.import_module(f"vpr_ros.nodes.{folder}.node").main
    except ImportError as error:
        print(f"error: {_explain(error)}", file=sys.stderr)
        return 2
    return int(main())


def _explain(error: ImportError) -> str:
    words = " ".join(str(error).split())
    cause = f"{words} (in {sys.executable})"
    missing = error.name or ""
    if missing.startswith(_ROS_PACKAGES) or missing.endswith("_msgs"):
        advice = "build the workspace with colcon, and source its install/setup.bash"
    elif sys.prefix == sys.base_prefix:
        advice = "no virtual environment is active; activate the one that vpr_ros was installed in"
    else:
        advice = (
            "is this the virtual environment that vpr_ros was installed in? `vpr doctor` checks it"
        )
    return f"{cause}: {advice}"
