"""Stores the trajectory of the user's SLAM system as the poses of this session's keyframes."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from rclpy.node import Node

from vpr_ros.io.pairing.timeline import stamp_ns
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.maps.external_poses import ContradictedPoses
from vpr_ros.nodes.common.conversions import to_matrix
from vpr_ros.nodes.common.subscriptions import MatchedSubscription
from vpr_ros.tools.external_poses import PoseImport

_STORE_EVERY_S = 5.0  # Each time rewrites all the session's poses, while frames have to wait.
_LOG_EVERY_S = 30.0  # A SLAM system sends its path again and again.
_QUEUE_SIZE = 10  # enough for a burst of single poses; paths are too large to hold many
_MAX_SINGLES = 4000  # 20 seconds at 200 Hz
_TF_RETRIES = 20  # keyframes by which a SLAM system's transform may lag


class MapPoses:
    """Holds what has come on map_poses, or was found on tf, until it is stored."""

    def __init__(self, node: Node) -> None:
        self._logger = node.get_logger()
        self.refusal = ""  # why the latest poses are contradicted, if they are
        self._pose_import: PoseImport | None = None
        self._path: Path | None = None
        self._lock = threading.Lock()
        self._singles: dict[int, np.ndarray] = {}  # map_T_base by stamp
        self._unseen_on_tf: deque[int] = deque(maxlen=_TF_RETRIES)  # stamps of keyframes
        self._stored_s = 0.0
        topic = node.resolve_topic_name("map_poses")
        kinds = (Path, PoseStamped)
        self.matched = MatchedSubscription(node, topic, kinds, self._on_message, depth=_QUEUE_SIZE)

    def _on_message(self, message: Any) -> None:
        if isinstance(message, Path):
            self._path = message
            return
        matrices = _valid_matrices([message])
        if matrices is not None:
            self._add_single(stamp_ns(message.header), matrices[0])

    def _add_single(self, stamp: int, map_T_base: np.ndarray) -> None:
        with self._lock:
            self._singles[stamp] = map_T_base
            if len(self._singles) > _MAX_SINGLES:
                del self._singles[next(iter(self._singles))]

    def look_on_tf(
        self, map_T_base_at: Callable[[int], np.ndarray | None], stamps: list[int]
    ) -> None:
        """For these keyframes, and the last few that tf had not reached yet."""
        waiting = [*self._unseen_on_tf, *stamps]
        self._unseen_on_tf.clear()
        for stamp in waiting:
            pose = map_T_base_at(stamp)
            if pose is None:
                self._unseen_on_tf.append(stamp)
            else:
                self._add_single(stamp, pose)
        if len(self._unseen_on_tf) == _TF_RETRIES:
            self._warn("map_poses_from_tf: tf does not connect map_frame to the base")

    def is_due(self) -> bool:
        has_news = self._path is not None or self._singles
        return bool(has_news) and time.monotonic() > self._stored_s + _STORE_EVERY_S

    def store(self, detector: LoopDetector) -> None:
        path = self._path
        self._path = None
        self._stored_s = time.monotonic()
        if detector.config.localize_only:
            return
        if path is not None and path.poses:
            self._store_path(detector, path)
        with self._lock:
            singles = dict(self._singles)
        if singles:
            self._give(detector, list(singles), np.array(list(singles.values())), anew=False)

    def _store_path(self, detector: LoopDetector, path: Path) -> None:
        map_T_bases = _valid_matrices(path.poses)
        if map_T_bases is None:
            self._warn("map_poses holds a pose that is not valid, and is ignored")
        else:
            stamps = [stamp_ns(pose.header) for pose in path.poses]
            self._give(detector, stamps, map_T_bases, anew=True)

    def _give(
        self, detector: LoopDetector, stamps: list[int], map_T_bases: np.ndarray, anew: bool
    ) -> None:
        """Unless `anew`, keyframes that have an external pose keep it."""
        file = detector.places.file
        session = detector.pipeline.current.session
        own = [keyframe for keyframe in file.keyframes if keyframe.session is session]
        wanting = [each for each in own if anew or not file.topology.has_external_pose(each)]
        if self._pose_import is None or self._pose_import.file is not file:
            self._pose_import = PoseImport(file)
        try:
            covered = self._pose_import.poses(wanting, np.array(stamps), map_T_bases, of_base=True)
        except ContradictedPoses as error:
            self._pose_import.take_back_unconfirmed(session)
            self.refusal = f"map_poses is refused: {error}"
            self._warn(self.refusal)
            return
        self.refusal = ""
        if own and not covered and len(wanting) == len(own):
            self._warn("map_poses fits no keyframe: poses need stamps, and the camera a mounting")

    def _warn(self, text: str) -> None:
        self._logger.warning(text, throttle_duration_sec=_LOG_EVERY_S)


def _valid_matrices(stamped_poses: Sequence[Any]) -> np.ndarray | None:
    """The poses as (N, 4, 4), or None if one of them is not valid."""
    try:
        matrices = np.array([to_matrix(each.pose) for each in stamped_poses])
    except ValueError:
        return None
    return matrices if np.isfinite(matrices).all() else None
