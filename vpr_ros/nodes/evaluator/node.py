"""evaluator_node: replays a bag into a running loop_closure_node, scores the results and exits."""

import argparse
import dataclasses
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from geometry_msgs.msg import PoseStamped
from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.node import Node
from rclpy.parameter import Parameter, parameter_value_to_python
from tqdm import tqdm

from vpr_ros.cli import inputs, score
from vpr_ros.config import Config, EvaluatorConfig
from vpr_ros.core import parameters
from vpr_ros.core.durations import to_seconds
from vpr_ros.core.errors import BadMessage, ConfigError, InputError, VprError
from vpr_ros.evaluation import evaluate_run, load_truth
from vpr_ros.io.bags.bag import BagMessage
from vpr_ros.io.bags.recording import BagRecording
from vpr_ros.io.output_folder import RUN_FILES, OutputFolder
from vpr_ros.io.pairing.moments import Gatherer
from vpr_ros.io.results import FrameRow
from vpr_ros.nodes.common import qos, runtime
from vpr_ros.nodes.common.subscriptions import FOLLOW_EVERY_S
from vpr_ros.nodes.common.topics import MAIN_IMAGE, input_streams
from vpr_ros.nodes.evaluator import replay_form
from vpr_ros.nodes.evaluator.recorder import Recorder
from vpr_ros.nodes.evaluator.zone_replay import ZoneWatch
from vpr_ros.tools.offline import check_usable, method_name

# Fast DDS resends a lost reliable message only at its next heartbeat, up to 3 s later.
_RESEND_S = 5.0
_QUIET_S = 5.0  # After this long without an answer, frames replayed at a set rate count as lost.
_ASK_AGAIN_S = 3.0  # A request sent while discovery settles can get lost.
_NOTICING_S = 3 * FOLLOW_EVERY_S  # for the detector to see which streams to wait for
_CHECK_EVERY_S = 0.05  # Discovery does not wake the executor, so a wait has to look for itself.
_INTERRUPTED = 130  # the shell's exit status for SIGINT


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
        options = shlex.split(self._config.options)
        self._args = parser.parse_args([f"--truth={self._config.truth}", *options])

    def evaluate(self, executor: Any) -> int:
        self._executor = executor
        bag = self._config.bag
        truth = self._config.truth
        out = Path(self._config.out)
        options = score.truth_options(self._args)

        # Wrong truth or an unusable output folder should fail before the replay.
        stamps = [frame.stamp_ns for frame in self._open(Config()).frames()]
        load_truth(truth, stamps, Path(bag), options)
        results = OutputFolder(out, RUN_FILES, [bag, truth])
        out.mkdir(parents=True, exist_ok=True)

        detector = self._detector_config()
        recording = self._open(detector)
        changes = self._input_parameters(recording, detector)
        self._set_detector_parameters(changes)
        detector = dataclasses.replace(detector, **changes)

        self._recorder = Recorder(self)
        self._zone = ZoneWatch(self, self._config.detector)
        self._connect(recording, detector)
        self._replay(recording, len(stamps))

        info = {
            "input": bag,
            "method": method_name(detector),
            "notes": recording.notes,
            "exclude_recent_s": detector.exclude_recent_s,
        }
        with results.replacing() as folder:
            self._recorder.write(folder, parameters.to_yaml(detector, "loop_closure_node"), info)
        return score.finish(evaluate_run(out, truth, options, recording), self._args)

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
            self._executor.spin_once(timeout_sec=_CHECK_EVERY_S)

    def _sleep_until(self, then_s: float) -> None:
        while True:
            left_s = then_s - time.monotonic()
            if left_s <= 0:
                return
            self._executor.spin_once(timeout_sec=min(left_s, runtime.LONGEST_SPIN_S))

    def _call(self, kind: Any, service: str, **fields: Any) -> Any:
        """Call a service of the detector, again and again until one call is answered."""
        client = self.create_client(kind, f"{self._config.detector}/{service}")
        self._spin_until(client.service_is_ready, "start")
        futures = []
        asked_s = 0.0

        def is_answered() -> bool:
            nonlocal asked_s
            if time.monotonic() > asked_s + _ASK_AGAIN_S:
                futures.append(client.call_async(kind.Request(**fields)))
                asked_s = time.monotonic()
            return any(future.done() for future in futures)

        self._spin_until(is_answered, "answer")
        answered = [future for future in futures if future.done()]
        return answered[0].result()

    def _detector_config(self) -> Config:
        names = [field.name for field in dataclasses.fields(Config)]
        response = self._call(GetParameters, "get_parameters", names=names)
        values = [parameter_value_to_python(value) for value in response.values]
        return parameters.build(Config, dict(zip(names, values, strict=True)))

    def _set_detector_parameters(self, changes: dict[str, Any]) -> None:
        messages = [
            Parameter(name, value=value).to_parameter_msg() for name, value in changes.items()
        ]
        reply = self._call(
            SetParametersAtomically, "set_parameters_atomically", parameters=messages
        )
        if not reply.result.successful:
            raise ConfigError(reply.result.reason)

    def _input_parameters(self, recording: BagRecording, detector: Config) -> dict[str, Any]:
        changes = replay_form.parameters(recording, detector)
        if self._args.odom_topic:
            changes["odom_frame"] = "none"  # Odometry that is turned off must not come in by tf.
        if not self._config.rate:
            # In lock-step a busy machine must not separate an image from its other streams.
            changes["sync_wait_s"] = max(detector.sync_wait_s, _RESEND_S)
        return changes

    def _connect(self, recording: BagRecording, detector: Config) -> None:
        self._outlets = {}
        self._sends_raw = detector.image_transport == "raw"
        for (role, camera), stream in input_streams(self, detector).items():
            if (role, camera) in recording.topics:
                profile = qos.latched(qos.STREAM_QUEUE) if role == "tf_static" else qos.STREAM_QUEUE
                is_pose = recording.topics[role, camera].msgtype.endswith("PoseStamped")
                kind = PoseStamped if is_pose else stream.kind
                publisher = self.create_publisher(kind, stream.topic, profile)
                self._outlets[role, camera] = publisher

        image_topic = self._outlets[MAIN_IMAGE].topic_name
        self._spin_until(self._is_connected, f"listen on {image_topic} and beside it")
        # DDS announces our ends in order. Once a new client is answered, the detector knows all.
        self._detector_config()
        self._sleep_until(time.monotonic() + _NOTICING_S)

    def _is_connected(self) -> bool:
        if not all(outlet.get_subscription_count() for outlet in self._outlets.values()):
            return False
        topics = [subscription.topic_name for subscription in self._recorder.subscriptions]
        return all(self.count_publishers(topic) for topic in topics)

    def _replay(self, recording: BagRecording, count: int) -> None:
        rate = self._config.rate
        # The detector gathers alike, and answers an image only with the rest of its moment.
        gatherer: Gatherer[None] = Gatherer(recording.camera_count)
        steps = tqdm(recording.steps(), total=count, unit="frame", disable=None, leave=False)
        for number, (*companions, image) in enumerate(steps):
            if number == 0:
                started_s = time.monotonic()
                first_arrival_ns = image.arrival_ns
            if rate:
                bag_time_s = to_seconds(image.arrival_ns - first_arrival_ns)
                self._sleep_until(started_s + bag_time_s / rate)

            for message in companions:
                self._publish(message)
            if not rate:
                self._spin_until(self._zone.has_arrived, "take the zone")
            if self._publish_image(image):
                gatherer.add(None, image.camera, replay_form.sent_stamp_ns(image))
            if not rate:
                self._spin_until(
                    lambda: self._recorder.is_up_to_date(len(gatherer)), "answer a frame"
                )
        self._wait_for_last_answers()

    def _wait_for_last_answers(self) -> None:
        ended_s = time.monotonic()

        def is_finished() -> bool:
            quiet_since_s = max(self._recorder.heard_s, ended_s)
            return self._recorder.is_up_to_date() or time.monotonic() > quiet_since_s + _QUIET_S

        self._spin_until(is_finished, "finish")

    def _publish_image(self, image: BagMessage) -> bool:
        is_published = self._publish(image)
        if is_published:
            self._recorder.expect(replay_form.sent_stamp_ns(image), image.camera)
        else:
            row = FrameRow(image.stamp_ns, image.camera, "bad_image", ms=0.0, stage_ms={})
            self._recorder.files.frames.append(row)
        return is_published

    def _publish(self, message: BagMessage) -> bool:
        """Returns False for a damaged message, which is not published."""
        try:
            data = replay_form.serialized(message, self._sends_raw)
        except BadMessage:
            return False

        outlet = self._outlets.get((message.role, message.camera))
        if outlet:
            outlet.publish(data)
            self._zone.sent(message)
        return True


def main() -> int:
    return runtime.run(EvaluatorNode, EvaluatorNode.evaluate, interrupted=_INTERRUPTED)
