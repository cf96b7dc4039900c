"""Plays a camera to a real loop_closure_node, and times what comes back."""

import array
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
from vpr_ros.benchmarks.common import memory_mb, print_table, spread
from vpr_ros.config import Config
from vpr_ros.core import parameter_files
from vpr_ros.core.errors import VprError
from vpr_ros.core.frame import Frame
from vpr_ros.nodes.conversions import header, to_ns
from vpr_ros.nodes.processes import isolate, running

_RATE_HZ = 30
_SHOWN_FOR = 15  # frames for which each input image pans across the stream


class _Camera:
    def __init__(self, process: subprocess.Popen) -> None:
        self.process, self._node = process, rclpy.create_node("benchmark_camera")
        self._sent_s: dict[int, float] = {}
        self.answers: list[tuple[Any, float]] = []  # each outcome, and its latency in ms
        self._images = self._node.create_publisher(Image, "image", 5)
        self._node.create_subscription(msg.FrameOutcome, "frame_outcomes", self._on_outcome, 1000)
        started_s = time.monotonic()
        self.spin_until(self._images.get_subscription_count)
        self.ready_s = time.monotonic() - started_s
        self.spin_until(lambda: time.monotonic() > started_s + self.ready_s + 1)

    def _on_outcome(self, outcome: Any) -> None:
        self.answers.append(
            (outcome, 1e3 * (time.monotonic() - self._sent_s.pop(to_ns(outcome.header.stamp))))
        )

    def spin_until(self, done: Callable[[], object]) -> None:
        while not done():
            if self.process.poll() is not None:
                raise VprError("loop_closure_node has exited")
            rclpy.spin_once(self._node, timeout_sec=0.005)

    def send(self, stamp_ns: int, image: np.ndarray) -> None:
        message = Image(
            header=header(stamp_ns, "camera"), encoding="bgr8" if image.ndim == 3 else "mono8"
        )
        message.height, message.width, message.step = image.shape[0], image.shape[1], image[0].size
        message.data = array.array("B", image.tobytes())
        self._sent_s[stamp_ns] = time.monotonic()
        self._images.publish(message)

    def wait_until(self, then_s: float) -> None:
        self.spin_until(lambda: time.monotonic() >= then_s)

    def wait_for_answers(self) -> None:
        self.spin_until(lambda: not self._sent_s)


@contextmanager
def _camera(config: Config) -> Iterator[_Camera]:
    isolate()
    parameters = dataclasses.asdict(config) | {"image_transport": "raw", "autostart": True}
    with running("loop_closure", parameters, stderr=subprocess.DEVNULL) as process:
        rclpy.init()
        try:
            yield _Camera(process)
        finally:
            rclpy.try_shutdown()


def measure_latency(config: Config, frames: list[Frame]) -> str:
    with _camera(config) as camera:
        for number, frame in enumerate(frames):
            camera.send(frame.stamp_ns - frames[0].stamp_ns + 10**9 + number, frame.image())
            camera.wait_for_answers()
    closing = [latency for outcome, latency in camera.answers if outcome.closures]
    return f"\nThe node is ready {camera.ready_s:.1f} s after it is started; image to closure takes {spread(closing)} ms"


def measure_stream(config: Config, frames: list[Frame], minutes: float) -> Iterator[list[object]]:
    """One row for each fifth of the time. The input repeats."""
    each = max(round(minutes * 60 * _RATE_HZ / 5), 1)
    larger = (
        cv2.resize(frame.image(), (1280 + 4 * _SHOWN_FOR, 720)) for frame in itertools.cycle(frames)
    )
    images = (
        image[:, 4 * shift : 4 * shift + 1280] for image in larger for shift in range(_SHOWN_FOR)
    )
    with _camera(config) as camera:
        started_s = time.monotonic()
        for number, image in enumerate(itertools.islice(images, 5 * each), 1):
            camera.wait_until(started_s + number / _RATE_HZ)
            camera.send(
                number * 10**9 // _RATE_HZ,
                image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR),
            )
            if number % each == 0:
                answers, camera.answers = camera.answers, []
                handled = [latency for outcome, latency in answers if outcome.outcome != "dropped"]
                counts = (
                    len(answers),
                    len(answers) - len(handled),
                    sum(outcome.is_keyframe for outcome, _ in answers),
                )
                minute = f"{(time.monotonic() - started_s) / 60:.1f}"
                yield [minute, each, *counts, spread(handled), round(memory_mb(camera.process.pid))]


def _frame_of(file: Path) -> Frame:
    """The file is named NUMBER_STAMP.png."""
    stamp_ns = int(file.stem.partition("_")[2])
    return Frame(stamp_ns, partial(cv2.imread, str(file), cv2.IMREAD_UNCHANGED))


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
        "Latency, ms",
        "Node's memory, MB",
    ]
    print_table(columns, measure_stream(config, frames, minutes))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
