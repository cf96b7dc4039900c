"""loop_closure_node: the lifecycle, and the way of each image to the detector."""

import dataclasses
import itertools
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from vpr_ros.config import INPUT_PARAMETERS, Config
from vpr_ros.core import parameters, passwords
from vpr_ros.core.errors import ConfigError, VprError, one_line
from vpr_ros.core.libraries import tune_process
from vpr_ros.core.outcome import Outcome
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.maps import poses
from vpr_ros.nodes.common import runtime, status
from vpr_ros.nodes.common.subscriptions import FOLLOW_EVERY_S
from vpr_ros.nodes.common.topics import MAIN_IMAGE, check_transport
from vpr_ros.nodes.loop_closure.default_map import DefaultMap
from vpr_ros.nodes.loop_closure.diagnostics import Diagnostics
from vpr_ros.nodes.loop_closure.fleet import FleetLink
from vpr_ros.nodes.loop_closure.inputs import host
from vpr_ros.nodes.loop_closure.inputs.overflow import Label, Overflow
from vpr_ros.nodes.loop_closure.inputs.sensors import Arrival, Inputs
from vpr_ros.nodes.loop_closure.map_poses import MapPoses
from vpr_ros.nodes.loop_closure.markers import Markers
from vpr_ros.nodes.loop_closure.match_image import MatchImage
from vpr_ros.nodes.loop_closure.outputs import Outputs
from vpr_ros.nodes.loop_closure.requests import Requests
from vpr_ros.nodes.loop_closure.worker import Worker

_HOSTS_LANE = -1  # in the worker, beside those of the cameras
_RIGS_LANE = 0  # One lane keeps its moments in order, whichever cameras each holds.
_LOG_EVERY_S = 5.0  # An error that hits every frame must not flood the log.


@dataclasses.dataclass(frozen=True)
class _QueuedMoment:
    arrivals: list[Arrival]
    inputs: Inputs  # those that it came through, which a change of parameters may since replace
    is_of_rig: bool  # Beside a host, each camera is by itself.

    def labels(self) -> list[Label]:
        return [arrival.label() for arrival in self.arrivals]


class LoopClosureNode(LifecycleNode):
    """While it is active, a worker's thread runs the detector, and callbacks only queue work."""

    def __init__(self) -> None:
        super().__init__("loop_closure_node")
        # These come first: from Kilted on, rclpy destroys even a node that refused its parameters.
        self._detector: LoopDetector | None = None  # while it is configured, like the next
        self._map: DefaultMap | None = None
        self._inputs: Inputs | None = None  # while it is active, like the next two
        self._worker: Worker[_QueuedMoment] | None = None
        self._fleet: FleetLink | None = None

        self.config = runtime.declare(self, Config, read_only=False)
        self.add_on_set_parameters_callback(self._on_parameters)
        self.failure = ""  # why the latest transition failed

        self._diagnostics = Diagnostics(self)
        self._map_poses = MapPoses(self)
        self._overflow = Overflow()
        runtime.steady_timer(self, FOLLOW_EVERY_S, self._follow_publishers)
        runtime.steady_timer(self, status.PERIOD_S, self._tick)
        self._requests = Requests(self, self._map_poses)

    def _on_parameters(self, changes: list[Any]) -> SetParametersResult:
        values = {change.name: change.value for change in changes}
        try:
            _check_no_password(values)
            config = parameters.build(Config, dataclasses.asdict(self.config) | values)
            check_transport(config)
            if self._detector:
                _check_only_inputs_differ(self.config, config)
        except ConfigError as error:
            return SetParametersResult(successful=False, reason=str(error))

        previous = self.config
        self.config = config
        if self._detector:
            self._detector.calibrator.rectified = config.rectified
        if self._inputs and config != previous:
            self._inputs.destroy()
            zone = self._inputs.sync.zone
            self._inputs = Inputs(self, config, self._on_moment, self._on_error, zone)
        return SetParametersResult(successful=True)

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        return self._attempt(self._configure, undo=self.on_cleanup)

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        return self._attempt(self._activate, undo=self.on_deactivate)

    def _attempt(
        self, transition: Callable[[], None], undo: Callable[[Any], object]
    ) -> TransitionCallbackReturn:
        """rclpy would swallow an error in a transition, and with it the cause."""
        try:
            transition()
        except Exception as error:
            self.failure = one_line(error)
            self.get_logger().error(self.failure)
            self.get_logger().debug(traceback.format_exc())
            undo(None)
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def _configure(self) -> None:
        robot = self.config.robot or self.get_namespace().strip("/")
        self._map = DefaultMap(self, self.config)
        config = dataclasses.replace(self.config, robot=robot, map_path=self._map.path)
        detector = LoopDetector(**dataclasses.asdict(config))
        self._map.tidy()
        detector.budget.covers_process = True
        # After a power cut, the map may lack the poses that give it a frame.
        detector.optimize(refine=False)
        is_store = passwords.is_store(config.map_path)
        self._markers = Markers(self, detector.searched, config.map_frame, is_shared=is_store)
        has_frame = is_store or self._markers.shows_map  # A store's poses may come later.
        if not config.localize_only:
            has_frame = poses.has_frame(detector.places.file)
        self._outputs = Outputs(self, config, detector.searched, has_frame)
        tie = poses.earth_tie(detector.places.file) if config.localize_only else None
        if tie:
            self._outputs.publish_tie(tie)
        self._match_image = MatchImage(self, detector.searched)
        self._detector = detector
        self._requests.detector = detector
        self._requests.initial_pose = self._outputs.initial_pose
        self._log_map(detector)

    def _log_map(self, detector: LoopDetector) -> None:
        logger = self.get_logger()
        config = detector.config
        where = "a scratch map, which ~/save_map can save"
        if config.map_path:
            where = f"map {config.map_path}"
        keyframes = detector.searched.view_count
        logger.info(f"Working on {where} ({keyframes} keyframes); {detector.device}")

        if config.localize_only and not self._markers.shows_map:
            logger.warning(
                "The map has no poses, so hypotheses name only a keyframe: see `vpr map poses`"
            )
        elif config.map_path and not poses.can_optimize():
            logger.warning(
                "Without GTSAM, the map gets poses only from map_poses: pip install gtsam"
            )

    def _activate(self) -> None:
        assert self._detector
        self._worker = Worker(self._process, self.config.queue_size, self._on_error)
        self._requests.worker = self._worker
        self._inputs = Inputs(self, self.config, self._on_moment, self._on_error)
        if self.config.fleet_topic:
            self._fleet = FleetLink(self, self._detector, self._worker, self._outputs)
        self._diagnostics.listening()
        self.get_logger().info(f"Listening on {self._inputs.streams[MAIN_IMAGE].topic}")

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        if self._inputs:
            self._inputs.destroy()
        if self._worker:
            waiting = [label for queued in self._worker.stop() for label in queued.labels()]
            for label in self._overflow.take_all() + waiting:
                self._report_unprocessed(label, Outcome.DROPPED, "the node was stopped")
            self._requests.worker = None
        if self._fleet:
            self._fleet.destroy()
        self._worker = None
        self._inputs = None
        self._fleet = None
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        self.on_deactivate(state)
        if self._detector:
            try:
                with self._detector:  # which closes it, even if the poses cannot be stored
                    self._store_map_poses()
            except Exception as error:
                self.get_logger().error(f"The map is not up to date: {one_line(error)}")
            self._detector = None
            self._requests.detector = None
            self._outputs.destroy()
            self._markers.destroy()
            self._match_image.destroy()
        if self._map:
            self._map.closed()
            self._map = None
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: Any) -> TransitionCallbackReturn:
        return self.on_cleanup(state)

    def destroy_node(self) -> None:
        self.on_cleanup(None)
        super().destroy_node()

    def _follow_publishers(self) -> None:
        if self._inputs:
            self._inputs.follow_publishers()
        self._map_poses.matched.follow()

    def _on_moment(self, inputs: Inputs, arrivals: list[Arrival]) -> None:
        for _ in arrivals:
            self._diagnostics.received()
        is_hosts = arrivals[0].host is not None
        is_of_rig = not is_hosts and not inputs.has_host
        enqueue = partial(self._enqueue, _QueuedMoment(arrivals, inputs, is_of_rig))
        for label in enqueue() if is_hosts else self._overflow.catch(enqueue):
            self._report_unprocessed(label, Outcome.DROPPED)

    def _enqueue(self, queued: _QueuedMoment) -> list[Label]:
        """Returns the images that had to make room."""
        assert self._worker
        first = queued.arrivals[0]
        if first.host:
            oldest = self._worker.put(_HOSTS_LANE, queued, host.QUEUE_SIZE)
        else:
            oldest = self._worker.put(_RIGS_LANE if queued.is_of_rig else first.camera, queued)
        return oldest.labels() if oldest else []

    def _report_unprocessed(self, label: Label, outcome: Outcome, detail: str = "") -> None:
        self._outputs.publish_unprocessed(label, outcome, detail)
        self._diagnostics.count(outcome)

    def _on_error(self, error: Exception) -> None:
        self._diagnostics.failed(one_line(error))
        self.get_logger().error(
            f"Going on after an error: {one_line(error)}", throttle_duration_sec=_LOG_EVERY_S
        )
        self.get_logger().debug("".join(traceback.format_exception(error)))

    def _process(self, queued: _QueuedMoment) -> None:
        assert self._detector
        arrivals = queued.arrivals
        inputs = queued.inputs
        pushed_out = {each.camera: self._overflow.take(each.camera) for each in arrivals}
        try:
            frames = [inputs.frame(each, len(pushed_out[each.camera])) for each in arrivals]
            if queued.is_of_rig:
                results = self._detector.process_rig(frames)
            else:
                results = list(map(self._detector.process, frames))
            for result in results:
                for label in pushed_out.pop(result.camera):
                    self._report_unprocessed(label, label.outcome_before(result))
            frame_ids = [frame.frame_id for frame in frames]
            self._outputs.publish(results, frame_ids, inputs.odom_frame(arrivals[0]))
        except Exception as error:
            for label in itertools.chain(*pushed_out.values()):
                self._report_unprocessed(label, Outcome.DROPPED)
            for label in queued.labels():
                self._report_unprocessed(label, Outcome.FAILED, one_line(error))
            raise

        for arrival, result in zip(arrivals, results, strict=True):
            self._diagnostics.handled(result, arrival.monotonic_s)
            self._markers.follow(result)
            self._match_image.follow(result)
        if frames[0].camera == 0:
            self._requests.main_camera = frames[0]
        if self.config.map_poses_from_tf:
            stamps = sorted({result.stamp_ns for result in results if result.keyframe})
            self._map_poses.look_on_tf(inputs.map_T_base, stamps)
        if self._fleet:
            self._fleet.announce_new()

    def _tick(self) -> None:
        if self._worker and self._map_poses.is_due():
            self._worker.submit(self._store_map_poses)
        if self._worker and self._markers.is_watched():
            self._worker.submit(self._markers.draw)
        if self._worker and self._outputs.initial_pose:
            self._worker.submit(self._outputs.initial_pose.look_for_subscribers)
        fleet_statistics = self._fleet.statistics() if self._fleet else {}
        warnings = [self._map_poses.refusal, self._map.warning if self._map else ""]
        self._diagnostics.publish(self._detector, self._inputs, fleet_statistics, warnings)

    def _store_map_poses(self) -> None:
        if self._detector:
            self._map_poses.store(self._detector)


def _check_no_password(values: dict[str, Any]) -> None:
    """ROS would keep it as it came, and show it to whoever asks."""
    for name, value in values.items():
        if isinstance(value, str) and passwords.hide(value) != value:
            raise ConfigError(f"{name} cannot be set with a password: put that in ~/.pgpass")


def _check_only_inputs_differ(old: Config, new: Config) -> None:
    for name, value in sorted(dataclasses.asdict(new).items()):
        if name not in INPUT_PARAMETERS and value != getattr(old, name):
            raise ConfigError(f"{name} can change only while the node is unconfigured")


def _work(node: LoopClosureNode, executor: Any) -> int:
    if node.config.autostart:
        for transition in (node.trigger_configure, node.trigger_activate):
            if transition() != TransitionCallbackReturn.SUCCESS:
                raise VprError(f"the node could not start: {node.failure}")
    return runtime.spin(node, executor)


def main() -> int:
    tune_process()
    return runtime.run(LoopClosureNode, _work)
