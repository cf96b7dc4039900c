"""`make demo`: renders a loop, and runs loop_closure_node and evaluator_node on it."""

import importlib.util
import sys
import time
from pathlib import Path

from vpr_ros.core.errors import VprError
from vpr_ros.features.weights import find_weights
from vpr_ros.nodes.common.processes import isolate, running
from vpr_ros.simulation import write_demo
from vpr_ros.simulation.demo import LABEL

_POLL_S = 0.2  # too short for a user to notice


def main(out: Path) -> int:
    if not importlib.util.find_spec("rclpy"):
        raise VprError(
            "the demo needs ROS 2: source your installation, then run `make setup` again"
        )
    find_weights("")  # Missing weights should fail before anything is rendered.

    print(LABEL, flush=True)
    world = out / "simulated"
    write_demo(world)

    isolate()
    scoring = {
        "bag": world / "bag",
        "truth": world / "groundtruth.txt",
        "out": out,
        "options": "--max-false 0",
    }
    with (
        running("loop_closure", {"kept_maps": 0}) as detector,
        running("evaluator", scoring) as evaluator,
    ):
        while evaluator.poll() is None and detector.poll() is None:
            time.sleep(_POLL_S)
    return int(evaluator.returncode)


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1])))
    except VprError as error:
        sys.exit(f"error: {error}")
