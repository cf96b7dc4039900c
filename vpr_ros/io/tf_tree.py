"""A small tf tree: enough to find where a camera is mounted."""

from typing import Any

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.errors import BadMessage
from vpr_ros.io.timeline import PoseTimeline, pose_values, stamp_ns

MAX_FRAMES = 2000


def frame_name(name: str) -> str:
    return name.lstrip("/")  # ROS 1 allows a leading slash


class TfTree:
    def __init__(self, capacity: int = 500) -> None:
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
        up_from_target, up_from_source = (
            self._ancestry(frame_name(target)),
            self._ancestry(frame_name(source)),
        )
        common = next((frame for frame in up_from_source if frame in up_from_target), "")
        if not common:
            return None
        ends = []
        for chain in (up_from_target, up_from_source):
            common_T_end = np.eye(4)
            for child in chain[: chain.index(common)]:
                link = self._links[child]
                pose = link.pose_at(stamp, tolerance_ns) if isinstance(link, PoseTimeline) else link
                if pose is None:
                    return None
                common_T_end = pose @ common_T_end
            ends.append(common_T_end)
        return transforms.between(*ends)

    def _add_link(self, link: Any, static: bool) -> None:
        parent, child = frame_name(link.header.frame_id), frame_name(link.child_frame_id)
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
                timeline = self._links[child] = PoseTimeline(self._capacity)
            timeline.add(stamp_ns(link.header), values)
        self.parents[child] = parent

    def _ancestry(self, frame: str) -> list[str]:
        chain = [frame]
        while chain[-1] in self.parents and self.parents[chain[-1]] not in chain:
            chain.append(self.parents[chain[-1]])
        return chain
