"""Stores the trajectory of the user's SLAM system as the poses of this session's keyframes."""

import time

import numpy as np
from nav_msgs.msg import Path
from rclpy.node import Node

from vpr_ros.io.timeline import stamp_ns
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.maps import poses
from vpr_ros.maps.given import ContradictedPoses
from vpr_ros.nodes.conversions import to_matrix

_STORE_EVERY_S = 5.0  # Each time rewrites all the session's poses, while frames have to wait.
_LOG_EVERY_S = 30.0  # A SLAM system sends its path again and again.


class MapPoses:
    """Holds the latest path on the topic map_poses until it is stored."""

    def __init__(self, node: Node) -> None:
        self._logger = node.get_logger()
        self.refusal = ""  # why the closures contradict the latest path, if they do
        self._path: Path | None = None
        self._stored_s = 0.0
        node.create_subscription(Path, "map_poses", self._on_path, 1)

    def _on_path(self, path: Path) -> None:
        self._path = path

    def is_due(self) -> bool:
        return self._path is not None and time.monotonic() > self._stored_s + _STORE_EVERY_S

    def store(self, detector: LoopDetector) -> None:
        path = self._path
        self._path = None
        self._stored_s = time.monotonic()
        if path is None or not path.poses or detector.config.localize_only:
            return

        map_T_bases = _valid_matrices(path)
        if map_T_bases is None:
            self._logger.warning("map_poses holds a pose that is not valid, and is ignored")
            return

        stamps = np.array([stamp_ns(pose.header) for pose in path.poses])
        file = detector.places.file
        session = detector.pipeline.current.session
        own = [keyframe for keyframe in file.keyframes if keyframe.session is session]
        try:
            covered = poses.give_poses(file, own, stamps, map_T_bases, of_base=True)
        except ContradictedPoses as error:
            self.refusal = f"map_poses is refused: {error}"
            self._logger.warning(self.refusal, throttle_duration_sec=_LOG_EVERY_S)
            return
        self.refusal = ""
        if own and not covered:
            self._logger.warning(
                "map_poses fits no keyframe: each pose needs a stamp, and the camera a mounting"
            )


def _valid_matrices(path: Path) -> np.ndarray | None:
    """The poses as (N, 4, 4), or None if one of them is not valid."""
    try:
        matrices = np.array([to_matrix(pose.pose) for pose in path.poses])
    except ValueError:
        return None
    return matrices if np.isfinite(matrices).all() else None
