"""What a user may ask of loop_closure_node: its services, and a hint on initialpose."""

from collections.abc import Callable
from functools import partial
from os.path import expanduser
from pathlib import Path
from typing import Any

from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node
from std_srvs.srv import Trigger

from vpr_ros.core.errors import BadMessage, ConfigError
from vpr_ros.core.frame import Frame
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.nodes.common.hints import checked_hint
from vpr_ros.nodes.loop_closure.initial_pose import InitialPose
from vpr_ros.nodes.loop_closure.locating import locate
from vpr_ros.nodes.loop_closure.map_poses import MapPoses
from vpr_ros.nodes.loop_closure.worker import Worker
from vpr_ros.srv import Locate, SaveMap


class Requests:
    """The node keeps the public attributes up to date."""

    def __init__(self, node: Node, map_poses: MapPoses) -> None:
        self.detector: LoopDetector | None = None
        self.worker: Worker | None = None
        self.initial_pose: InitialPose | None = None
        self.main_camera: Frame | None = None  # its latest frame
        self._logger = node.get_logger()
        self._map_poses = map_poses
        node.create_service(SaveMap, "~/save_map", partial(self._answer, self._save_map))
        node.create_service(Trigger, "~/relocalize", partial(self._answer, self._relocalize))
        node.create_service(Locate, "~/locate", partial(self._answer, self._locate))
        node.create_subscription(PoseWithCovarianceStamped, "initialpose", self._on_hint, 1)

    def _answer(self, job: Callable[[Any, Any], None], request: Any, response: Any) -> Any:
        """Run a service's job where the detector's work is done, and say how it went."""

        def attempt() -> None:
            try:
                job(request, response)
                response.success = True
            except Exception as error:
                # Whatever went wrong, the node and its scratch map must outlive it.
                response.message = str(error)

        if self.worker:
            self.worker.submit(attempt).result()
        else:
            attempt()
        return response

    def _configured(self) -> LoopDetector:
        if not self.detector:
            raise ConfigError("the node is not configured")
        return self.detector

    def _save_map(self, request: Any, response: Any) -> None:
        detector = self._configured()
        if not request.path:
            raise ConfigError("give a path")
        self._map_poses.store(detector)
        path = Path(expanduser(request.path)).absolute()
        detector.save(path)
        response.message = f"saved {detector.places.view_count} keyframes as {path}"

    def _relocalize(self, request: Any, response: Any) -> None:
        if not self.worker:
            raise ConfigError("the node is not active")
        self._configured().relocalize()
        if self.initial_pose:
            self.initial_pose.rearm()
        response.message = "relocalizing from the next image"

    def _locate(self, request: Any, response: Any) -> None:
        response.result = locate(self._configured(), request, self.main_camera)

    def _on_hint(self, message: Any) -> None:
        detector = self.detector
        if not (self.worker and detector and detector.config.localize_only):
            return
        if self.initial_pose and self.initial_pose.has_sent(message):
            return
        try:
            hint = checked_hint(message, detector.config.map_frame)
        except BadMessage as error:
            self._logger.warning(str(error))
            return
        x_m, y_m = hint.map_T_base[:2, 3].tolist()
        sigma_m = max(hint.covariance[0, 0], hint.covariance[1, 1], 0) ** 0.5
        self.worker.submit(partial(detector.relocalize, (x_m, y_m), sigma_m))
