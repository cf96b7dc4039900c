"""Collects a robot's odometry from Odometry or PoseStamped messages, or else from tf."""

from typing import Any

import numpy as np

from vpr_ros.core.frame import StampedPose
from vpr_ros.core.transforms import to_xyz_quat
from vpr_ros.io.tf_tree import TfTree, frame_name
from vpr_ros.io.timeline import PoseTimeline, Timeline, pose_values, stamp_ns

_CAPACITY = 4000  # 20 seconds at 200 Hz


class OdometrySource:
    def __init__(self, base_frame: str, tf_frame: str) -> None:
        """Until a message comes, tf is asked for `base_frame` in `tf_frame`, which may be none."""
        self.odom_frame = ""  # that of the poses
        self.base_frame = frame_name(base_frame)
        self.tf_frame = "" if tf_frame == "none" else frame_name(tf_frame)
        self.poses = PoseTimeline(_CAPACITY)
        self.covariances: Timeline[np.ndarray] = Timeline(_CAPACITY)
        self.is_from_tf = False

    def add_message(self, msg: Any) -> None:
        """A PoseStamped is taken to be that of the base. Raises BadMessage."""
        has_covariance = hasattr(msg, "child_frame_id")
        pose = msg.pose.pose if has_covariance else msg.pose
        values = pose_values(pose.position, pose.orientation)
        stamp = stamp_ns(msg.header)

        base_frame = frame_name(getattr(msg, "child_frame_id", "")) or self.base_frame
        self._use(frame_name(msg.header.frame_id), base_frame, is_from_tf=False)
        self.tf_frame = ""
        self.poses.add(stamp, values)
        if has_covariance:
            self.covariances.add(stamp, np.array(msg.pose.covariance, float).reshape(6, 6))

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
