"""A small tf tree: enough to find where a camera is mounted."""

from typing import Any

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.errors import BadMessage
from vpr_ros.io.pairing.timeline import PoseTimeline, pose_values, stamp_ns

MAX_FRAMES = 2000  # bounds the memory if a publisher keeps making up new frames
DEFAULT_CAPACITY = 500  # poses kept of each moving link: five seconds at 100 Hz


def frame_name(name: str) -> str:
    return name.lstrip("/")  # ROS 1 allows a leading slash


class TfTree:
    def __init__(self, capacity: int = DEFAULT_CAPACITY) -> None:
        self._capacity = capacity
        self.parents: dict[str, str] = {}
        self._links: dict[str, np.ndarray | PoseTimeline] = {}  # parent_T_child, by child

    def add(self, msg: Any, static: bool) -> None:
        """Take the good transforms of a TFMessage; then raise BadMessage if there was a bad one."""
        fault = ""
        for link in msg.transforms:
            try:
                self._add_link(link, static)
            except BadMessage as error:
                fault = f"transform to {link.child_frame_id!r}: {error}"
        if fault:
            raise BadMessage(fault)

    def lookup(self, target: str, source: str, stamp: int, tolerance_ns: int) -> np.ndarray | None:
        """Return target_T_source, or None if the two are not connected at that time."""
        up_from_target = self._ancestry(frame_name(target))
        up_from_source = self._ancestry(frame_name(source))
        shared = [frame for frame in up_from_source if frame in up_from_target]
        if not shared or not shared[0]:  # an empty name is no frame
            return None

        common = shared[0]
        common_T_target = self._pose_in(common, up_from_target, stamp, tolerance_ns)
        if common_T_target is None:
            return None
        common_T_source = self._pose_in(common, up_from_source, stamp, tolerance_ns)
        if common_T_source is None:
            return None
        return transforms.between(common_T_target, common_T_source)

    def _pose_in(
        self, ancestor: str, ancestry: list[str], stamp: int, tolerance_ns: int
    ) -> np.ndarray | None:
        """The pose of the first frame of `ancestry` in the frame `ancestor`."""
        pose = np.eye(4)
        for child in ancestry[: ancestry.index(ancestor)]:
            link = self._links[child]
            if isinstance(link, PoseTimeline):
                parent_T_child = link.pose_at(stamp, tolerance_ns)
            else:
                parent_T_child = link
            if parent_T_child is None:
                return None
            pose = parent_T_child @ pose
        return pose

    def _add_link(self, link: Any, static: bool) -> None:
        parent = frame_name(link.header.frame_id)
        child = frame_name(link.child_frame_id)
        values = pose_values(link.transform.translation, link.transform.rotation)
        if not parent or not child or parent == child:
            raise BadMessage("it needs two different frame names")
        if child not in self.parents and len(self.parents) >= MAX_FRAMES:
            raise BadMessage(f"there are more than {MAX_FRAMES} frames")

        if static:
            self._links[child] = transforms.from_xyz_quat(values)
        else:
            timeline = self._links.get(child)
            if not isinstance(timeline, PoseTimeline) or self.parents[child] != parent:
                timeline = PoseTimeline(self._capacity)
                self._links[child] = timeline
            timeline.add(stamp_ns(link.header), values)
        self.parents[child] = parent

    def _ancestry(self, frame: str) -> list[str]:
        """The frame, its parent and so on, up to the root or to where a cycle would repeat."""
        chain = [frame]
        parent = self.parents.get(frame)
        while parent is not None and parent not in chain:
            chain.append(parent)
            parent = self.parents.get(parent)
        return chain
