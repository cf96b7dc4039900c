"""Plays a camera to a real loop_closure_node, and times what comes back."""

import dataclasses
import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rclpy
from sensor_msgs.msg import Image

import vpr_ros.msg as msg
from vpr_ros.bench.harness import memory_mb, print_table, spread
from vpr_ros.config import Config
from vpr_ros.core import parameter_files
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import VprError
from vpr_ros.core.frame import Frame
from vpr_ros.nodes.common import qos
from vpr_ros.nodes.common.conversions import image_message, to_ns
from vpr_ros.nodes.common.processes import isolate, running

# The stream is that of a common colour camera.
_RATE_HZ = 30
_WIDTH = 1280
_HEIGHT = 720
_IMAGE_QUEUE = 5  # as in ROS's profile for sensor data

# Each input image pans across the stream, so that the camera seems to move.
_SHOWN_FOR = 15  # frames
_PAN_PX = 4  # for each frame

_ROWS = 5  # enough to show whether latency or memory grows
_MATCHING_S = 1.0  # The node's side of a connection matches a little later than ours.
_CHECK_EVERY_S = 0.005  # short beside the time between two frames


@dataclasses.dataclass(frozen=True)
class _Answer:
    message: Any  # a FrameOutcome
    latency_ms: float


class _Camera:
    def __init__(self, process: subprocess.Popen) -> None:
        self.process = process
        self.answers: list[_Answer] = []
        self._sent_s: dict[int, float] = {}  # by stamp, until the image is answered

        self._node = rclpy.create_node("benchmark_camera")
        self._images = self._node.create_publisher(Image, "image", _IMAGE_QUEUE)
        self._node.create_subscription(
            msg.FrameOutcome, "frame_outcomes", self._on_outcome, qos.RESULT_QUEUE
        )

        started_s = time.monotonic()
        self.spin_until(self._images.get_subscription_count)
        self.ready_s = time.monotonic() - started_s
        self.wait_until(time.monotonic() + _MATCHING_S)

    def _on_outcome(self, outcome: Any) -> None:
        now = time.monotonic()
        sent_s = self._sent_s.pop(to_ns(outcome.header.stamp))
        self.answers.append(_Answer(outcome, latency_ms=1e3 * (now - sent_s)))

    def spin_until(self, done: Callable[[], object]) -> None:
        while not done():
            if self.process.poll() is not None:
                raise VprError("loop_closure_node has exited")
            rclpy.spin_once(self._node, timeout_sec=_CHECK_EVERY_S)

    def send(self, stamp_ns: int, image: np.ndarray) -> None:
        message = image_message(stamp_ns, "camera", image)
        self._sent_s[stamp_ns] = time.monotonic()
        self._images.publish(message)

    def wait_until(self, then_s: float) -> None:
        rclpy.spin_once(self._node, timeout_sec=0)  # A camera that is late must still listen.
        self.spin_until(lambda: time.monotonic() >= then_s)

    def wait_for_answers(self) -> None:
        self.spin_until(lambda: not self._sent_s)


@contextmanager
def _camera(config: Config) -> Iterator[_Camera]:
    isolate()
    parameters = dataclasses.asdict(config) | {"image_transport": "raw", "autostart": True}
    with running(
        "loop_closure", {**parameters, "kept_maps": 0}, stderr=subprocess.DEVNULL
    ) as process:
        rclpy.init()
        try:
            yield _Camera(process)
        finally:
            rclpy.try_shutdown()


def measure_latency(config: Config, frames: list[Frame]) -> str:
    with _camera(config) as camera:
        for number, frame in enumerate(frames):
            # No stamp may be zero, or equal to the one before.
            elapsed_ns = frame.stamp_ns - frames[0].stamp_ns
            camera.send(NS_PER_S + elapsed_ns + number, frame.image())
            camera.wait_for_answers()

    closing_ms = [answer.latency_ms for answer in camera.answers if answer.message.closures]
    return (
        f"\nThe node is ready {camera.ready_s:.1f} s after it is started; "
        f"image to closure takes {spread(closing_ms)} ms"
    )


def measure_stream(config: Config, frames: list[Frame], minutes: float) -> Iterator[list[object]]:
    """One row for each equal part of the time. The input repeats."""
    frames_per_row = max(round(minutes * 60 * _RATE_HZ / _ROWS), 1)
    images = itertools.islice(_panning(frames), _ROWS * frames_per_row)
    with _camera(config) as camera:
        started_s = time.monotonic()
        for number, image in enumerate(images, 1):
            camera.wait_until(started_s + number / _RATE_HZ)
            if image.ndim == 2:
                image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
            camera.send(number * NS_PER_S // _RATE_HZ, image)
            if number % frames_per_row == 0:
                yield _row(camera, frames_per_row, time.monotonic() - started_s)
                camera.answers.clear()


def _panning(frames: list[Frame]) -> Iterator[np.ndarray]:
    for frame in itertools.cycle(frames):
        wider = cv2.resize(frame.image(), (_WIDTH + _PAN_PX * _SHOWN_FOR, _HEIGHT))
        for step in range(_SHOWN_FOR):
            left = _PAN_PX * step
            yield wider[:, left : left + _WIDTH]


def _row(camera: _Camera, sent: int, elapsed_s: float) -> list[object]:
    answers = camera.answers
    handled_ms = [answer.latency_ms for answer in answers if answer.message.outcome != "dropped"]
    keyframes = [answer for answer in answers if answer.message.is_keyframe]
    dropped = len(answers) - len(handled_ms)
    return [
        f"{elapsed_s / 60:.1f}",
        sent,
        len(answers),
        dropped,
        len(keyframes),
        spread([answer.message.processing_ms for answer in keyframes]),
        spread(handled_ms),
        round(memory_mb(camera.process.pid)),
    ]


def _frame_of(file: Path) -> Frame:
    """The file is named NUMBER_STAMP.png."""
    _, _, stamp = file.stem.partition("_")
    return Frame(int(stamp), partial(cv2.imread, str(file), cv2.IMREAD_UNCHANGED))


def main(what: str, folder: Path, minutes: float) -> None:
    """`vpr bench` starts this, on a folder with the images and params.yaml."""
    values = parameter_files.read_file(folder / "params.yaml", Config, "loop_closure_node")
    config = Config(**values)
    frames = [_frame_of(file) for file in sorted(folder.glob("*.png"))]
    if what == "latency":
        print(measure_latency(config, frames))
        return
    columns = [
        "Minute",
        "Sent",
        "Answered",
        "Dropped",
        "Keyframes",
        "Keyframe, ms",
        "Latency, ms",
        "Node's memory, MB",
    ]
    print_table(columns, measure_stream(config, frames, minutes))


if __name__ == "__main__":
    what, folder, minutes = sys.argv[1:]
    main(what, Path(folder), float(minutes))
