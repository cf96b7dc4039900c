"""Checks of the installation.

This file imports no library itself, since any of them may be what is broken.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vpr_ros.core.errors import ConfigError
from vpr_ros.core.sizes import BYTES_PER_MB

if TYPE_CHECKING:
    from vpr_ros.config import Config

_PACKAGE_OF_MODULE = {
    "numpy": "numpy",
    "scipy.spatial": "scipy",
    "cv2": "opencv-python-headless",
    "faiss": "faiss-cpu",
    "numba": "numba",
    "rosbags.typesys": "rosbags",
    "torch": "torch",
    "gtsam": "gtsam",
}
_LOAD_MESSAGES = (
    "import vpr_ros.msg as m; m.LoopClosure.__class__.__import_type_support__(); m.LoopClosure()"
)
_COMPILE = "import vpr_ros.pipeline; from vpr_ros.core.compiled import load_all; load_all()"
# Fast DDS passes images through shared memory, of which a Docker container has 64 MB by default.
_MIN_SHARED_MEMORY_MB = 128


@dataclass(frozen=True)
class Finding:
    level: str  # ok, note or FAIL
    text: str
    remedy: str = ""


def _run_apart(code: str) -> tuple[bool, str]:
    """Whether Python code succeeds, and the last line that it prints.

    It runs in a process of its own, because a library built for another NumPy may crash on import.
    """
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    works = result.returncode == 0
    output = result.stdout if works else result.stderr
    lines = output.strip().splitlines()
    last_line = lines[-1] if lines else f"exit status {result.returncode}"
    return works, last_line


def check_libraries() -> list[Finding]:
    return [_check_library(module, package) for module, package in _PACKAGE_OF_MODULE.items()]


def _check_library(module: str, package: str) -> Finding:
    top_module = module.split(".")[0]
    code = f"import {module}; print(getattr({top_module}, '__version__', ''), 'imports')"
    works, text = _run_apart(code)
    if works:
        return Finding("ok", f"{package} {text}".replace("  ", " "))
    if package == "gtsam":
        return Finding("note", f"no pose graph: {text}", "pip install gtsam")

    if "numpy" in text.lower() and module != "numpy":
        text += "; it was built for another NumPy"
    return Finding("FAIL", f"{package}: {text}", f"pip install --upgrade {package}")


def check_compiling() -> list[Finding]:
    """This also spares the detector's first start the wait."""
    works, text = _run_apart(_COMPILE)
    if works:
        return [Finding("ok", "the detector's loops are compiled for this processor")]
    return [Finding("FAIL", f"compiling fails: {text}", "pip install --upgrade numba")]


def check_weights(config: "Config") -> list[Finding]:
    if config.global_descriptor == "none":
        return [Finding("ok", "the vocabulary tree alone needs no weights")]
    from vpr_ros.features.backbone import Backbone
    from vpr_ros.features.weights import find_weights

    try:
        path = find_weights(config.weights, download=False)
    except ConfigError as error:
        if config.weights:
            remedy = "point the parameter weights at the folder with that file"
            return [Finding("FAIL", str(error), remedy)]
        remedy = "run once while online, or set -p weights:=DIR"
        return [Finding("note", "the weights are not downloaded yet", remedy)]

    try:
        backbone = Backbone(str(path.parent), config.device, config.precision)
    except ConfigError as error:
        remedy = "correct that parameter, or download the weights again"
        return [Finding("FAIL", str(error), remedy)]

    text = f"DINOv2 runs on {backbone.device} in {backbone.precision}, from {path}"
    findings = [Finding("ok", text)]
    fell_back_to_cpu = backbone.device == "cpu" and config.device == "auto"
    if fell_back_to_cpu and shutil.which("nvidia-smi"):
        text = "there is an NVIDIA driver, but torch sees no GPU"
        findings.append(Finding("note", text, "install a CUDA build of torch"))
    return findings


def check_ros() -> list[Finding]:
    if not importlib.util.find_spec("rclpy"):
        text = "no ROS 2 here: vpr works, the nodes do not"
        return [Finding("note", text, "source your ROS 2 workspace")]

    middleware = os.environ.get("RMW_IMPLEMENTATION", "rmw_fastrtps_cpp")
    domain = os.environ.get("ROS_DOMAIN_ID", 0)
    reach = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET")
    return [
        _check_messages(),
        *_check_fast_dds_profile(middleware),
        *_check_shared_memory(),
        Finding("ok", f"{middleware}, domain {domain}, discovery range {reach}"),
    ]


def _check_messages() -> Finding:
    works, text = _run_apart(_LOAD_MESSAGES)
    if works:
        return Finding("ok", "ROS 2 and the vpr_ros messages load with this NumPy")
    remedy = "build with colcon in this virtual environment, then source install/setup.bash"
    return Finding("FAIL", f"the vpr_ros messages do not load: {text}", remedy)


def _check_fast_dds_profile(middleware: str) -> list[Finding]:
    profile = os.environ.get("FASTRTPS_DEFAULT_PROFILES_FILE")
    if not profile:
        profile = os.environ.get("FASTDDS_DEFAULT_PROFILES_FILE")
    remedy = (
        "set FASTRTPS_DEFAULT_PROFILES_FILE and FASTDDS_DEFAULT_PROFILES_FILE to "
        "config/fastdds_large_images.xml for the camera driver and the node"
    )

    if "fastrtps" in middleware and not profile:
        text = "Fast DDS without a profile loses most large best-effort images"
        return [Finding("note", text, remedy)]
    if profile and not Path(profile).is_file():
        return [Finding("FAIL", f"the Fast DDS profile {profile} does not exist", remedy)]
    return []


def _check_shared_memory() -> list[Finding]:
    folder = Path("/dev/shm")
    if not folder.is_dir():
        return []
    if shutil.disk_usage(folder).free >= _MIN_SHARED_MEMORY_MB * BYTES_PER_MB:
        return []
    text = f"{folder} has under {_MIN_SHARED_MEMORY_MB} MB free"
    return [Finding("note", text, "start the container with --shm-size=512m")]
