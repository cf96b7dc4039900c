"""The real node under a full-rate camera."""

import importlib.util
import subprocess
import sys

import cv2

from vpr_ros.bench.harness import Setup
from vpr_ros.core import parameters
from vpr_ros.core.errors import ConfigError, VprError
from vpr_ros.core.frame import Frame


def run(setup: Setup) -> None:
    if not importlib.util.find_spec("rclpy"):
        raise ConfigError("this benchmark needs ROS 2")
    run_with_node("stream", setup, setup.frames())


def run_with_node(what: str, setup: Setup, frames: list[Frame]) -> None:
    """The camera is a ROS node, and so a program of its own. It gets the images as files.

    `what` is "stream" or "latency".
    """
    folder = setup.scratch / what
    folder.mkdir()
    parameter_text = parameters.to_yaml(setup.config, "loop_closure_node")
    (folder / "params.yaml").write_text(parameter_text)
    for number, frame in enumerate(frames):
        path = folder / f"{number:09d}_{frame.stamp_ns}.png"
        cv2.imwrite(str(path), frame.image())

    program = [sys.executable, "-m", "vpr_ros.nodes.stream_benchmark"]
    sys.stdout.flush()
    finished = subprocess.run([*program, what, folder, str(setup.minutes)], check=False)
    if finished.returncode:
        raise VprError(f"the camera node exited with status {finished.returncode}")
