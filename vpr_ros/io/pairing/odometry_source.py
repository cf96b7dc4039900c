"""Collects a robot's odometry from Odometry or PoseStamped messages, or else from tf."""

import math
from bisect import bisect_right
from typing import Any

import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import StampedPose
from vpr_ros.core.transforms import from_xyz_quat, to_xyz_quat
from vpr_ros.io.pairing.tf_tree import TfTree, frame_name
from vpr_ros.io.pairing.timeline import (
    JUMP_NS,
    MAX_GAP_NS,
    PoseTimeline,
    Timeline,
    pose_values,
    stamp_ns,
)

_CAPACITY = 4000  # 20 seconds at 200 Hz
_LOST_VARIANCE = 9999  # RTAB-Map's mark for a pose that does not continue the last one
_RESET_M = 0.3  # Nearer to the last pose than this, a new origin would do little harm.


class OdometryLost(BadMessage):
    """A message that says, in place of a pose, that there is none."""


class OdometrySource:
    def __init__(self, base_frame: str, tf_frame: str) -> None:
        """Until a message comes, tf is asked for `base_frame` in `tf_frame`, which may be none."""
        self.odom_frame = ""  # that of the poses
        self.base_frame = frame_name(base_frame)
        self.tf_frame = "" if tf_frame == "none" else frame_name(tf_frame)
        self.poses = PoseTimeline(_CAPACITY)
        self.covariances: Timeline[np.ndarray] = Timeline(_CAPACITY)
        self.is_from_tf = False
        self._gaps: Timeline[str] = Timeline(_CAPACITY)  # why each of these messages had no pose
        self._starts: Timeline[int] = Timeline(_CAPACITY)  # the stamps at which it began anew
        self._is_lost = False

    def add_message(self, msg: Any) -> None:
        """A PoseStamped is taken to be that of the base. Raises BadMessage."""
        has_covariance = hasattr(msg, "child_frame_id")
        pose = msg.pose.pose if has_covariance else msg.pose
        covariance = np.array(msg.pose.covariance, float).reshape(6, 6) if has_covariance else None
        stamp = stamp_ns(msg.header)
        try:
            _check_not_lost(pose, covariance)
            values = pose_values(pose.position, pose.orientation)
        except BadMessage as error:
            self._gaps.add(stamp, str(error))
            self._is_lost = True
            raise

        base_frame = frame_name(getattr(msg, "child_frame_id", "")) or self.base_frame
        self._use(frame_name(msg.header.frame_id), base_frame, is_from_tf=False)
        self.tf_frame = ""
        if self._is_lost and self._begins_anew(values, covariance):
            self._starts.add(stamp, stamp)
        self._is_lost = False
        if self._gaps.stamps and stamp < self._gaps.stamps[-1] - JUMP_NS:
            self._gaps.clear()  # The clock was set back.
            self._starts.clear()
        self.poses.add(stamp, values)
        if covariance is not None:
            self.covariances.add(stamp, covariance)

    def pose_at(self, stamp: int, tolerance_ns: int) -> np.ndarray | None:
        """odom_T_base. Beside a message without a pose, only a nearer one with a pose counts."""
        gap_ns = self._gap_beside(stamp)
        if gap_ns is None:
            return self.poses.pose_at(stamp, tolerance_ns)
        values = self.poses.nearest(stamp, min(tolerance_ns, abs(gap_ns - stamp) - 1))
        return None if values is None else from_xyz_quat(values)

    def why_lost(self, stamp: int) -> str:
        """Empty unless the message before or after this stamp had no pose."""
        gap_ns = self._gap_beside(stamp)
        return "" if gap_ns is None else self._gaps.nearest(gap_ns, 0) or ""

    def reached(self, stamp: int) -> bool:
        """Whether waiting would bring nothing nearer to `stamp`."""
        return self.poses.reached(stamp) or self._gaps.reached(stamp)

    def last_gap_ns(self, stamp: int) -> int:
        """The stamp of the last message without a pose up to then; 0 if there is none."""
        return _last_up_to(self._gaps.stamps, stamp)

    def start_ns(self, stamp: int) -> int:
        """When it last began anew up to then; 0 if it never has."""
        return _last_up_to(self._starts.stamps, stamp)

    def _gap_beside(self, stamp: int) -> int | None:
        """The stamp of the nearest message without a pose that no pose separates from `stamp`."""
        index = bisect_right(self._gaps.stamps, stamp)
        beside = []
        for gap_ns in self._gaps.stamps[max(index - 1, 0) : index + 1]:
            poses_before = {bisect_right(self.poses.stamps, each) for each in (gap_ns, stamp)}
            if len(poses_before) == 1 and abs(gap_ns - stamp) <= MAX_GAP_NS:
                beside.append(gap_ns)
        return min(beside, key=lambda gap_ns: abs(gap_ns - stamp), default=None)

    def _begins_anew(self, values: tuple[float, ...], covariance: np.ndarray | None) -> bool:
        """Whether the first pose after a loss is marked as a new start, or is near a new origin."""
        if not self.poses.values:
            return False
        earlier_covariance = self.covariances.values[-1] if self.covariances.values else None
        if _is_marked(covariance) and not _is_marked(earlier_covariance):
            return True
        from_last_m = math.dist(values[:3], self.poses.values[-1][:3])
        return from_last_m > max(_RESET_M, math.hypot(*values[:3]))

    def add_tf(self, tree: TfTree, msg: Any, tolerance_ns: int) -> list[StampedPose]:
        """The poses that a TFMessage gives, which `tree` has taken already."""
        added = []
        for link in msg.transforms:
            if not self.tf_frame or frame_name(link.header.frame_id) != self.tf_frame:
                continue
            stamp = stamp_ns(link.header)
            pose = tree.lookup(self.tf_frame, self.base_frame, stamp, tolerance_ns)
            if pose is not None:
                self._use(self.tf_frame, self.base_frame, is_from_tf=True)
                self.poses.add(stamp, tuple(to_xyz_quat(pose)))
                added.append(StampedPose(stamp, pose))
        return added

    def _use(self, odom_frame: str, base_frame: str, is_from_tf: bool) -> None:
        """Poses of two sources must not be interpolated with each other."""
        is_same = odom_frame == self.odom_frame and base_frame == self.base_frame
        if not is_same or is_from_tf != self.is_from_tf:
            self.poses.clear()
            self.covariances.clear()
        self.odom_frame = odom_frame
        self.base_frame = base_frame
        self.is_from_tf = is_from_tf


def _check_not_lost(pose: Any, covariance: np.ndarray | None) -> None:
    """In ROS 2, a quaternion that is left unset has a w of 1. Then only the covariance tells."""
    position = pose.position
    rotation = pose.orientation
    if any((position.x, position.y, position.z, rotation.x, rotation.y, rotation.z)):
        return
    if rotation.w == 0 or _is_marked(covariance):
        raise OdometryLost("the odometry is lost, and its pose is all zeros")


def _is_marked(covariance: np.ndarray | None) -> bool:
    """By x and y, since many drivers give the axes that they do not measure a huge variance."""
    return covariance is not None and min(covariance[0, 0], covariance[1, 1]) >= _LOST_VARIANCE


def _last_up_to(stamps: list[int], stamp: int) -> int:
    index = bisect_right(stamps, stamp)
    return stamps[index - 1] if index else 0
