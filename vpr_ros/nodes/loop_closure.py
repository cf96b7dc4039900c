"""loop_closure_node: the lifecycle, the services, and the thread between the subscriptions and the pipeline."""

import dataclasses
import time
import traceback
from collections.abc import Callable
from os.path import expanduser
from pathlib import Path
from typing import Any

import numpy as np
from nav_msgs.msg import Path as PathMessage
from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from std_srvs.srv import Trigger

from vpr_ros.config import INPUT_PARAMETERS, Config
from vpr_ros.core import parameters
from vpr_ros.core.errors import ConfigError, VprError, one_line
from vpr_ros.core.outcome import Outcome
from vpr_ros.execution.libraries import tune_process
from vpr_ros.io.sync import stamp_ns
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.maps import poses
from vpr_ros.nodes import runtime
from vpr_ros.nodes.conversions import to_matrix
from vpr_ros.nodes.diagnostics import Diagnostics
from vpr_ros.nodes.displays import Displays
from vpr_ros.nodes.fleet import FleetLink
from vpr_ros.nodes.inputs import Arrival, Inputs
from vpr_ros.nodes.outputs import Outputs
from vpr_ros.nodes.worker import Worker
from vpr_ros.result import Result
from vpr_ros.srv import SaveMap

_TAKE_POSES_EVERY_S = 5.0
_LOG_EVERY_S = 5.0  # An error that hits every frame must not flood the log.


class LoopClosureNode(LifecycleNode):
    def __init__(self) -> None:
        super().__init__("loop_closure_node")
        self.config = runtime.declare(self, Config, read_only=False)
        self.add_on_set_parameters_callback(self._on_parameters)
        self._detector: LoopDetector | None = None
        self._inputs: Inputs | None = None
        self._worker: Worker[tuple[Inputs, Arrival]] | None = None
        self._fleet: FleetLink | None = None
        self._path: PathMessage | None = None
        self._path_taken_s = 0.0
        self.failure = ""  # why the latest transition failed
        self._diagnostics = Diagnostics(self)
        runtime.steady_timer(self, 1.0, self._tick)
        self.create_service(SaveMap, "~/save_map", self._on_save_map)
        self.create_service(Trigger, "~/relocalize", self._on_relocalize)
        self.create_subscription(
            PathMessage, "map_poses", lambda path: setattr(self, "_path", path), 1
        )

    def _on_parameters(self, changes: list[Any]) -> SetParametersResult:
        changed = {change.name: change.value for change in changes}
        try:
            config = parameters.build(Config, dataclasses.asdict(self.config) | changed)
            fixed = [
                name
                for name in changed
                if getattr(config, name, None) != getattr(self.config, name, None)
            ]
            if self._detector and (fixed := sorted(set(fixed) - set(INPUT_PARAMETERS))):
                raise ConfigError(f"{fixed[0]} can change only while the node is unconfigured")
        except ConfigError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.config, previous = config, self.config
        if self._inputs and config != previous:
            self._inputs.destroy()
            self._inputs = Inputs(self, config, self._on_image)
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
        config = dataclasses.replace(
            self.config, robot=self.config.robot or self.get_namespace().strip("/")
        )
        detector = LoopDetector(**dataclasses.asdict(config))
        self._outputs = Outputs(self, config, detector.places.topology)
        self._displays = Displays(self, detector.places, config.map_frame)
        self._detector = detector
        where = (
            f"map {config.map_path}"
            if config.map_path
            else "a scratch map, which ~/save_map can save"
        )
        self.get_logger().info(
            f"Working on {where} ({len(detector.places.viewed)} keyframes); {detector.device}"
        )
        if config.localize_only and not detector.places.file.poses:
            self.get_logger().warning(
                "The map has no poses, so fixes name only a keyframe: see `vpr map poses`"
            )
        elif config.map_path and not poses.can_optimize():
            self.get_logger().warning(
                "Without GTSAM, the map gets poses only from map_poses: pip install gtsam"
            )

    def _activate(self) -> None:
        assert self._detector
        self._worker = Worker(self._process, self.config.queue_size, self._on_error)
        self._inputs = Inputs(self, self.config, self._on_image)
        if self.config.fleet_topic:
            self._fleet = FleetLink(self, self._detector, self._worker, self._outputs.closures)
        self._diagnostics.listening()
        self.get_logger().info(f"Listening on {self._inputs.streams['image', 0].topic}")

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        if self._worker:
            self._worker.stop()
        for part in (self._inputs, self._fleet):
            if part:
                part.destroy()
        self._worker = self._inputs = self._fleet = None
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        self.on_deactivate(state)
        detector = self._detector
        if detector:
            try:
                with detector:
                    self._take_poses()
            except Exception as error:
                self.get_logger().error(f"The map is not up to date: {one_line(error)}")
            self._detector = None
            self._outputs.destroy()
            self._displays.destroy()
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: Any) -> TransitionCallbackReturn:
        return self.on_cleanup(state)

    def destroy_node(self) -> None:
        self.on_cleanup(None)
        super().destroy_node()

    def _on_image(self, arrival: Arrival) -> None:
        self._diagnostics.received()
        if (
            self._worker
            and self._inputs
            and (dropped := self._worker.put(arrival.camera, (self._inputs, arrival)))
        ):
            self._report_unprocessed(dropped[1], Outcome.DROPPED)

    def _report_unprocessed(self, arrival: Arrival, outcome: Outcome, detail: str = "") -> None:
        header = arrival.message.header
        result = Result(stamp_ns(header), arrival.camera, outcome, detail)
        self._outputs.publish(result, header.frame_id)
        self._diagnostics.handled(result, arrival.monotonic_s)

    def _on_error(self, error: Exception) -> None:
        self._diagnostics.failed(one_line(error))
        self.get_logger().error(
            f"Going on after an error: {one_line(error)}", throttle_duration_sec=_LOG_EVERY_S
        )
        self.get_logger().debug("".join(traceback.format_exception(error)))

    def _process(self, item: tuple[Inputs, Arrival]) -> None:
        assert self._detector
        inputs, arrival = item
        try:
            frame = inputs.frame(arrival)
            result = self._detector.process(frame)
            self._outputs.publish(result, frame.frame_id, inputs.sync.odom_frame)
        except Exception as error:
            self._report_unprocessed(arrival, Outcome.FAILED, one_line(error))
            raise
        self._diagnostics.handled(result, arrival.monotonic_s)
        self._displays.update(result, inputs.sync.odom_frame)
        if self._fleet:
            self._fleet.announce_new()

    def _tick(self) -> None:
        if (
            self._worker
            and self._path
            and time.monotonic() > self._path_taken_s + _TAKE_POSES_EVERY_S
        ):
            self._worker.submit(self._take_poses)
        self._diagnostics.publish(
            self._detector, self._inputs, self._fleet.statistics() if self._fleet else {}
        )

    def _take_poses(self) -> None:
        """Store the latest trajectory of the user's SLAM system as this session's poses."""
        path, self._path, self._path_taken_s = self._path, None, time.monotonic()
        if not (path and path.poses and self._detector) or self.config.localize_only:
            return
        try:
            matrices = np.array([to_matrix(pose.pose) for pose in path.poses])
        except ValueError:
            matrices = np.array(np.nan)
        stamps, file = (
            np.array([stamp_ns(pose.header) for pose in path.poses]),
            self._detector.places.file,
        )
        own = [
            keyframe
            for keyframe in file.keyframes
            if keyframe.session is self._detector.pipeline.current.session
        ]
        if not np.isfinite(matrices).all():
            self.get_logger().warning("map_poses holds a pose that is not valid, and is ignored")
        elif own and not poses.give_poses(file, own, stamps, matrices, of_base=True):
            self.get_logger().warning(
                "map_poses fits no keyframe: each pose needs a stamp, and the camera a mounting"
            )

    def _on_save_map(self, request: Any, response: Any) -> Any:
        def save() -> None:
            try:
                if not (self._detector and request.path):
                    raise ConfigError(
                        "give a path" if self._detector else "the node is not configured"
                    )
                self._take_poses()
                path = Path(expanduser(request.path)).absolute()
                self._detector.save(path)
                response.success, response.message = (
                    True,
                    f"saved {len(self._detector.places.viewed)} keyframes as {path}",
                )
            except (
                Exception
            ) as error:  # Whatever went wrong, the node and its scratch map must outlive it.
                response.message = str(error)

        if self._worker:
            self._worker.submit(save).result()
        else:
            save()
        return response

    def _on_relocalize(self, request: Any, response: Any) -> Any:
        if self._worker and self._detector:
            self._worker.submit(self._detector.relocalize)
            self._worker.submit(self._outputs.rearm)
        response.success = self._worker is not None
        response.message = (
            "relocalizing from the next image" if self._worker else "the node is not active"
        )
        return response


def _work(node: LoopClosureNode, executor: Any) -> int:
    if node.config.autostart:
        for transition in (node.trigger_configure, node.trigger_activate):
            if transition() != TransitionCallbackReturn.SUCCESS:
                raise VprError(f"the node could not start: {node.failure}")
    return runtime.spin(node, executor)


def main() -> int:
    tune_process()
    return runtime.run(LoopClosureNode, _work)
