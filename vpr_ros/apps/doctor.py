"""Checks of the installation. This file imports no library itself, since any of them may be what is broken."""

import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vpr_ros.core.errors import ConfigError

if TYPE_CHECKING:
    from vpr_ros.config import Config

_LIBRARIES = {
    "numpy": "numpy",
    "scipy.spatial": "scipy",
    "cv2": "opencv-python-headless",
    "faiss": "faiss-cpu",
}
_LIBRARIES |= {"rosbags.typesys": "rosbags", "torch": "torch", "gtsam": "gtsam"}


@dataclass(frozen=True)
class Finding:
    level: str  # ok, note or FAIL
    text: str
    remedy: str = ""


def _try(code: str) -> tuple[bool, str]:
    """Run code in a process of its own, because a library built for another NumPy may crash on import."""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    lines = (result.stderr if result.returncode else result.stdout).strip().splitlines()
    return result.returncode == 0, lines[-1] if lines else f"exit status {result.returncode}"


def check_libraries() -> list[Finding]:
    findings = []
    for module, package in _LIBRARIES.items():
        works, text = _try(
            f"import {module}; print(getattr({module.split('.')[0]}, '__version__', ''), 'imports')"
        )
        if works:
            findings.append(Finding("ok", f"{package} {text}".replace("  ", " ")))
        elif package == "gtsam":
            findings.append(Finding("note", f"no pose graph: {text}", "pip install gtsam"))
        else:
            clash = (
                "; it was built for another NumPy"
                if "numpy" in text.lower() and module != "numpy"
                else ""
            )
            findings.append(
                Finding("FAIL", f"{package}: {text}{clash}", f"pip install --upgrade {package}")
            )
    return findings


def check_weights(config: "Config") -> list[Finding]:
    if config.global_descriptor == "none":
        return [Finding("ok", "the vocabulary tree alone needs no weights")]
    from vpr_ros.features.backbone import Backbone
    from vpr_ros.features.weights import find_weights

    try:
        path = find_weights(config.weights, download=False)
    except ConfigError as error:
        if config.weights:
            return [
                Finding(
                    "FAIL", str(error), "point the parameter weights at the folder with that file"
                )
            ]
        return [
            Finding(
                "note",
                "the weights are not downloaded yet",
                "run once while online, or set -p weights:=DIR",
            )
        ]
    try:
        backbone = Backbone(str(path.parent), config.device, config.precision)
    except ConfigError as error:
        return [
            Finding("FAIL", str(error), "correct that parameter, or download the weights again")
        ]
    findings = [
        Finding("ok", f"DINOv2 runs on {backbone.device} in {backbone.precision}, from {path}")
    ]
    if backbone.device == "cpu" and config.device == "auto" and shutil.which("nvidia-smi"):
        findings.append(
            Finding(
                "note",
                "there is an NVIDIA driver, but torch sees no GPU",
                "install a CUDA build of torch",
            )
        )
    return findings


def check_ros() -> list[Finding]:
    if not importlib.util.find_spec("rclpy"):
        return [
            Finding(
                "note", "no ROS 2 here: vpr works, the nodes do not", "source your ROS 2 workspace"
            )
        ]
    findings = []
    works, text = _try(
        "import vpr_ros.msg as m; m.LoopClosure.__class__.__import_type_support__(); m.LoopClosure()"
    )
    if works:
        findings.append(Finding("ok", "ROS 2 and the vpr_ros messages load with this NumPy"))
    else:
        remedy = "build with colcon in this virtual environment, then source install/setup.bash"
        findings.append(Finding("FAIL", f"the vpr_ros messages do not load: {text}", remedy))

    middleware = os.environ.get("RMW_IMPLEMENTATION", "rmw_fastrtps_cpp")
    profile = os.environ.get("FASTRTPS_DEFAULT_PROFILES_FILE") or os.environ.get(
        "FASTDDS_DEFAULT_PROFILES_FILE"
    )
    remedy = "set FASTRTPS_DEFAULT_PROFILES_FILE to config/fastdds_large_images.xml for the camera driver and the node"
    if "fastrtps" in middleware and not profile:
        findings.append(
            Finding(
                "note", "Fast DDS without a profile loses most large best-effort images", remedy
            )
        )
    elif profile and not Path(profile).is_file():
        findings.append(Finding("FAIL", f"the Fast DDS profile {profile} does not exist", remedy))
    if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free < 128e6:
        findings.append(
            Finding(
                "note", "/dev/shm has under 128 MB free", "start the container with --shm-size=512m"
            )
        )
    reach = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET")
    findings.append(
        Finding(
            "ok",
            f"{middleware}, domain {os.environ.get('ROS_DOMAIN_ID', 0)}, discovery range {reach}",
        )
    )
    return findings
