"""evaluator_node: replays a bag into a running loop_closure_node, scores what comes back, and exits."""

import argparse
import dataclasses
import shlex
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.node import Node
from rclpy.parameter import Parameter, parameter_value_to_python
from tqdm import tqdm

from vpr_ros.apps.offline import check_usable
from vpr_ros.cli import inputs, score
from vpr_ros.config import Config, EvaluatorConfig
from vpr_ros.core import parameters
from vpr_ros.core.errors import BadMessage, ConfigError, InputError, VprError
from vpr_ros.core.transforms import to_xyz_quat
from vpr_ros.evaluation import evaluate_run, load_truth
from vpr_ros.io.output_folder import RUN_FILES, OutputFolder
from vpr_ros.io.recording import BagMessage, BagRecording
from vpr_ros.io.results import FrameRow
from vpr_ros.nodes import runtime
from vpr_ros.nodes.recorder import Recorder
from vpr_ros.nodes.topics import TFMessage, input_streams

_RESEND_S = (
    5.0  # Fast DDS resends a lost reliable message only at its next heartbeat, up to 3 s later.
)
_QUIET_S = 5.0  # After this long without an answer, frames replayed at a set rate count as lost.


class EvaluatorNode(Node):
    def __init__(self) -> None:
        super().__init__("evaluator_node")
        self._config = runtime.declare(self, EvaluatorConfig)
        for name in ("bag", "truth"):
            if not getattr(self._config, name):
                raise ConfigError(f"parameter {name} is needed")
        parser = argparse.ArgumentParser(prog="parameter options")
        inputs.add_input_arguments(parser)
        score.add_truth_arguments(parser)
        self._args = parser.parse_args(
            [f"--truth={self._config.truth}", *shlex.split(self._config.options)]
        )

    def evaluate(self, executor: Any) -> int:
        self._executor, out, options = (
            executor,
            Path(self._config.out),
            score.truth_options(self._args),
        )
        stamps = [frame.stamp_ns for frame in self._open(Config()).frames()]
        load_truth(
            self._config.truth, stamps, Path(self._config.bag), options
        )  # Wrong truth should fail now.
        results = OutputFolder(out, RUN_FILES, [self._config.bag, self._config.truth])
        out.mkdir(parents=True, exist_ok=True)

        names = [field.name for field in dataclasses.fields(Config)]
        values = self._call(GetParameters, "get_parameters", names=names).values
        detector = parameters.build(
            Config, dict(zip(names, map(parameter_value_to_python, values), strict=True))
        )
        recording = self._open(detector)
        detector = self._describe_input(recording, detector)
        self._recorder = Recorder(self)
        self._connect(recording, detector)
        self._replay(recording, len(stamps))

        info = {
            "input": self._config.bag,
            "notes": recording.notes,
            "exclude_recent_s": detector.exclude_recent_s,
        }
        with results.replacing() as folder:
            self._recorder.write(folder, parameters.to_yaml(detector, "loop_closure_node"), info)
        return score.finish(evaluate_run(out, self._config.truth, options, recording), self._args)

    def _open(self, config: Config) -> BagRecording:
        recording = inputs.open_input(Path(self._config.bag), self._args, config)
        if not isinstance(recording, BagRecording):
            raise InputError(
                f"{self._config.bag} is not a bag; `vpr evaluate` also reads folders and video"
            )
        check_usable(recording)
        return recording

    def _spin_until(self, done: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + self._config.timeout_s
        while not done():
            if time.monotonic() > deadline:
                raise VprError(
                    f"waited {self._config.timeout_s:g} s for {self._config.detector} to {what}"
                )
            self._executor.spin_once(timeout_sec=0.05)

    def _sleep_until(self, then_s: float) -> None:
        while (left_s := then_s - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=min(left_s, 0.2))

    def _call(self, kind: Any, service: str, **fields: Any) -> Any:
        client = self.create_client(kind, f"{self._config.detector}/{service}")
        self._spin_until(client.service_is_ready, "start")
        futures, asked_s = [], 0.0

        def is_answered() -> bool:
            nonlocal asked_s
            if (
                time.monotonic() > asked_s + 3
            ):  # A request sent while discovery settles can get lost.
                futures.append(client.call_async(kind.Request(**fields)))
                asked_s = time.monotonic()
            return any(future.done() for future in futures)

        self._spin_until(is_answered, "answer")
        return next(future for future in futures if future.done()).result()

    def _describe_input(self, recording: BagRecording, detector: Config) -> Config:
        """Tell the node in what form this bag's images come."""
        compressed = {
            key
            for key, topic in recording.topics.items()
            if topic.msgtype.endswith("CompressedImage")
        }
        images = {key for key in recording.topics if key[0] in ("image", "right_image")}
        if images & compressed and images - compressed:
            raise InputError(
                "the node takes either raw or compressed images, and this bag's cameras have both"
            )
        changes: dict[str, Any] = {
            "image_transport": "compressed" if images & compressed else "raw",
            "depth_transport": "compressedDepth" if ("depth", 0) in compressed else "raw",
            "rectified": "yes" if recording.rectified[0] else "no",
            "extra_cameras": " ".join(
                f"camera{number}/image" for number in range(1, len(recording.rectified))
            ),
        }
        if (
            not self._config.rate
        ):  # In lock-step a busy machine must not separate an image from its other streams.
            changes["sync_wait_s"] = max(detector.sync_wait_s, _RESEND_S)
        if TFMessage is None and ("tf_static", 0) in recording.topics:
            mountings = (frame.base_T_camera for frame in recording.frames() if frame.camera == 0)
            if (mounting := next((m for m in mountings if m is not None), None)) is not None:
                changes["camera_mounting"] = " ".join(map(repr, to_xyz_quat(mounting)))
        messages = [
            Parameter(name, value=value).to_parameter_msg() for name, value in changes.items()
        ]
        result = self._call(
            SetParametersAtomically, "set_parameters_atomically", parameters=messages
        ).result
        if not result.successful:
            raise ConfigError(result.reason)
        return dataclasses.replace(detector, **changes)

    def _connect(self, recording: BagRecording, detector: Config) -> None:
        self._outlets = {
            key: self.create_publisher(
                stream.kind, stream.topic, runtime.latched(100) if key[0] == "tf_static" else 100
            )
            for key, stream in input_streams(self, detector).items()
            if key in recording.topics
        }
        self._spin_until(
            lambda: (
                all(outlet.get_subscription_count() for outlet in self._outlets.values())
                and all(
                    self.count_publishers(subscription.topic_name)
                    for subscription in self._recorder.subscriptions
                )
            ),
            f"listen on {self._outlets['image', 0].topic_name} and beside it",
        )
        self._sleep_until(
            time.monotonic() + 1.5
        )  # The node's side of each connection matches a little later.

    def _replay(self, recording: BagRecording, count: int) -> None:
        recorder, rate, start = self._recorder, self._config.rate, None
        for *companions, image in tqdm(
            recording.steps(), total=count, unit="frame", disable=None, leave=False
        ):
            start = start or (time.monotonic(), image.arrival_ns)
            if rate:
                self._sleep_until(start[0] + (image.arrival_ns - start[1]) / 1e9 / rate)
            for message in companions:
                self._publish(message)
            if self._publish(image):
                recorder.expect(image.stamp_ns, image.camera)
            else:
                recorder.files.frames.append(
                    FrameRow(image.stamp_ns, image.camera, "bad_image", 0.0, {})
                )
            if not rate:
                self._spin_until(recorder.is_up_to_date, "answer a frame")
        ended_s = time.monotonic()
        self._spin_until(
            lambda: (
                recorder.is_up_to_date()
                or time.monotonic() > max(recorder.heard_s, ended_s) + _QUIET_S
            ),
            "finish",
        )

    def _publish(self, message: BagMessage) -> bool:
        try:
            message.decode()
            data = bytes(message.cdr())
        except BadMessage:
            return False
        if message.role == "image" and data[4:12] == bytes(
            8
        ):  # A zero stamp: use the bag's time, as `vpr` does.
            data = (
                data[:4]
                + struct.pack("<iI" if data[1] else ">iI", *divmod(message.stamp_ns, 10**9))
                + data[12:]
            )
        if outlet := self._outlets.get((message.role, message.camera)):
            outlet.publish(data)
        return True


def main() -> int:
    return runtime.run(EvaluatorNode, EvaluatorNode.evaluate, interrupted=130)
