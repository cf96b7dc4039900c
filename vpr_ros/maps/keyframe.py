"""What a map knows about one keyframe: a small record that stays in memory, and a view that stays on disk."""

import struct
from dataclasses import dataclass

import numpy as np

from vpr_ros.errors import BadMessage
from vpr_ros.features.appearance import GRID, PATCH_SIZE
from vpr_ros.features.local import CODE_BYTES, LocalFeatures, point_type
from vpr_ros.frame import Fix
from vpr_ros.geometry.odometry import Odometry
from vpr_ros.geometry.pose import RelativePose
from vpr_ros.retrieval.vocabulary_tree import MAX_FEATURES

_HEADER = struct.Struct("<fHHH")  # focal length, number of patches, number of points, bytes in a point's code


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
    has_view: bool = True  # False for a waypoint: the map had this view already, and keeps only the pose
    anchor: "Keyframe | None" = None  # the first keyframe of this place, if a closure leads to one
    map_T_camera: np.ndarray | None = None
    pose_is_given: bool = False  # by the user's own SLAM system

    @property
    def chain(self) -> tuple[int, int]:
        """Names the sequence of keyframes from one camera in one session."""
        return self.session.uid, self.camera

    def offset_to(self, other: "Keyframe") -> float | None:
        """Signed travel from here to `other`, along a chain that both or their anchors lie on."""
        if not (self.anchor or other.anchor):  # by far the commonest case, some hundred times for each query
            return other.travel - self.travel if self.chain == other.chain else None
        offsets = [
            b.travel - a.travel
            for a in (self, self.anchor)
            for b in (other, other.anchor)
            if a and b and a.camera == b.camera and a.session.uid == b.session.uid
        ]
        return min(offsets, key=abs, default=None)


@dataclass(frozen=True)
class View:
    features: LocalFeatures
    patches: np.ndarray | None  # None with the vocabulary tree alone

    def is_sane(self) -> bool:
        """Whether a view from elsewhere holds only numbers that the geometry can work with."""
        points = self.features.points
        rays, measured = points["ray"] if self.features.focal_px else 0, np.isfinite(points["inverse_depth"])
        bounded = all(
            (np.abs(values) < 1e4).all() for values in (points["xy"], points["angle_deg"], points["size"], rays)
        )
        return bool(bounded and (points["size"] > 0).all() and (points["inverse_depth_sigma"][measured] > 0).all())

    def to_bytes(self) -> bytes:
        points = self.features.points
        patches = np.zeros(0, np.int8) if self.patches is None else self.patches
        header = _HEADER.pack(self.features.focal_px, len(patches), *points["code"].shape)
        return header + patches.tobytes() + points.tobytes()

    @staticmethod
    def from_bytes(data: bytes) -> "View":
        focal_px, patch_count, count, code_bytes = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
        start = _HEADER.size + patch_count * PATCH_SIZE
        if (
            code_bytes not in CODE_BYTES.values()
            or patch_count not in (0, GRID[0] * GRID[1])
            or count > MAX_FEATURES
            or not 0 <= focal_px < np.inf
            or len(data) != start + count * point_type(code_bytes).itemsize
        ):
            raise BadMessage("a keyframe's view is malformed")
        patches = np.frombuffer(data, np.int8, start - _HEADER.size, _HEADER.size).reshape(-1, PATCH_SIZE)
        points = np.frombuffer(data, point_type(code_bytes), count, start)
        return View(LocalFeatures(points, focal_px), patches if patch_count else None)


@dataclass(frozen=True)
class Closure:
    query: Keyframe
    match: Keyframe
    score: float  # 0 to 1
    inliers: int
    pose: RelativePose
