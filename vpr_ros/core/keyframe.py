"""What a map knows about one keyframe: a small record that stays in memory, and a view that stays on disk."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.core.frame import Fix
from vpr_ros.core.odometry import Odometry


@dataclass(frozen=True)
class Session:
    """One run of one robot, on one clock."""

    number: int  # within the robot's map
    uid: int  # random, so that sessions of different maps and robots never collide
    robot: str


@dataclass(eq=False, slots=True)
class Keyframe:
    id: int
    session: Session
    camera: int
    frame_id: str
    stamp_ns: int
    travel: float  # the sum of this camera's steps (see Appearance.step): a distance that needs no odometry
    odometry: Odometry | None = None
    base_T_camera: np.ndarray | None = None
    fix: Fix | None = None
    has_view: bool = (
        True  # False for a waypoint: the map had this view already, and keeps only the pose
    )
    anchor: "Keyframe | None" = None  # the first keyframe of this place, if a closure leads to one
    map_T_camera: np.ndarray | None = None
    pose_is_given: bool = False  # by the user's own SLAM system

    @property
    def chain(self) -> tuple[int, int]:
        """Names the sequence of keyframes from one camera in one session."""
        return self.session.uid, self.camera

    def offset_to(self, other: "Keyframe") -> float | None:
        """Signed travel from here to `other`, along a chain that both or their anchors lie on."""
        if not (
            self.anchor or other.anchor
        ):  # by far the commonest case, some hundred times for each query
            return other.travel - self.travel if self.chain == other.chain else None
        offsets = [
            b.travel - a.travel
            for a in (self, self.anchor)
            for b in (other, other.anchor)
            if a and b and a.camera == b.camera and a.session.uid == b.session.uid
        ]
        return min(offsets, key=abs, default=None)
