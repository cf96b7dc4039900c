"""How the keyframes of a map lie to each other: along their chains, by closures, and by pose."""

import math
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.keyframe import Chain, Keyframe

# Keyframes within this much travel show one place, and are no rivals. Chosen on the test sequences.
SAME_PLACE = 5.0
# Two passes that no closure has linked show one place if their cameras stood this near each other,
# and faced this much alike. The next aisle of a warehouse is further off.
_NEAR_M = 1.8
_NEAR_COSINE = math.cos(math.radians(60))
# Cameras that are no rig each count their own travel. Within this time, they are at one place.
_AT_ONCE_NS = 3_000_000_000
_NO_POSE = np.full((4, 4), np.nan)


@dataclass(frozen=True, slots=True)
class StoredPose:
    map_T_camera: np.ndarray
    is_external: bool  # by the user's own SLAM system, and not by our optimization


@dataclass(frozen=True, slots=True)
class _Link:
    query: Keyframe
    anchor: Keyframe


class Topology:
    """A keyframe that closes a loop gets an anchor: the keyframe from the first visit to its place.

    Through their anchors, keyframes of different passes can be compared as if they lay on one.
    Travel is counted along an axis: each camera has its own, but a rig's cameras share one.
    """

    def __init__(
        self,
        poses: Mapping[Keyframe, StoredPose],
        labels: Mapping[Keyframe, str] | None = None,
        anchors: MutableMapping[Keyframe, Keyframe] | None = None,
    ) -> None:
        self._poses = poses
        self._labels = {} if labels is None else labels
        self._anchors = {} if anchors is None else anchors
        self._closed: dict[tuple[Chain, float], _Link] = {}  # by axis and travel
        # By session: its latest travel, or NaN if its cameras have counted differently.
        self._shared_travel: dict[int, float] = {}

    def follow(self, keyframe: Keyframe) -> None:
        """Takes each keyframe of the map in turn. Without that, no cameras count as a rig."""
        is_in_order = keyframe.travel >= self._shared_travel.get(keyframe.session.uid, 0)
        self._shared_travel[keyframe.session.uid] = keyframe.travel if is_in_order else math.nan

    def link(self, query: Keyframe, match: Keyframe) -> None:
        """Take note of a closure. Only a keyframe's first one counts."""
        self._anchors.setdefault(query, self._anchors.get(match, match))
        self._closed.setdefault(self._moment(query), _Link(query, self._anchor_of_moment(match)))

    def unlink(self, query: Keyframe) -> None:
        """Forget a keyframe's closures."""
        self._anchors.pop(query, None)
        link = self._closed.get(self._moment(query))
        if link and link.query is query:
            del self._closed[self._moment(query)]

    def _anchor_of_moment(self, keyframe: Keyframe) -> Keyframe:
        """One camera's closure holds for the whole rig."""
        link = self._closed.get(self._moment(keyframe))
        return link.anchor if link else self.anchor(keyframe)

    def _moment(self, keyframe: Keyframe) -> tuple[Chain, float]:
        return self._axis(keyframe), keyframe.travel

    def _axis(self, keyframe: Keyframe) -> Chain:
        uid = keyframe.session.uid
        return keyframe.chain if math.isnan(self._shared_travel.get(uid, math.nan)) else (uid, 0)

    def pose(self, keyframe: Keyframe) -> np.ndarray | None:
        """map_T_camera, if the map has it."""
        stored = self._poses.get(keyframe)
        return stored.map_T_camera if stored else None

    def has_external_pose(self, keyframe: Keyframe) -> bool:
        stored = self._poses.get(keyframe)
        return stored is not None and stored.is_external

    def anchor(self, keyframe: Keyframe) -> Keyframe:
        """The keyframe itself, if it has closed no loop."""
        return self._anchors.get(keyframe, keyframe)

    def label(self, keyframe: Keyframe) -> str:
        """The name of its place, or else empty. A later pass takes over that of the first."""
        return self._labels.get(keyframe) or self._labels.get(self._anchor_of_moment(keyframe), "")

    def offsets(self, starts: Sequence[Keyframe], ends: Sequence[Keyframe]) -> np.ndarray:
        """(starts, ends): the signed travel from each start to each end; inf if nothing joins them.

        It is the shortest way along one axis, between the keyframes or their anchors. Keyframes
        that are far apart by that, but beside each other by their poses, have an offset of 0.
        """
        both_starts = [*starts, *map(self._anchor_of_moment, starts)]
        both_ends = [*ends, *map(self._anchor_of_moment, ends)]
        shortest = np.full((len(starts), len(ends)), np.inf)
        for of_starts in np.vsplit(self._along_axes(both_starts, both_ends), 2):
            for way in np.hsplit(of_starts, 2):
                shortest = np.where(np.abs(way) < np.abs(shortest), way, shortest)

        is_far = np.abs(shortest) > SAME_PLACE
        return np.where(is_far & self._are_near(starts, ends), 0.0, shortest)

    def _along_axes(self, starts: Sequence[Keyframe], ends: Sequence[Keyframe]) -> np.ndarray:
        start_travel = np.array([start.travel for start in starts])
        end_travel = np.array([end.travel for end in ends])
        share_one = _are_equal(list(map(self._axis, starts)), list(map(self._axis, ends)))
        return np.where(share_one, end_travel - start_travel[:, None], np.inf)

    def _are_near(self, starts: Sequence[Keyframe], ends: Sequence[Keyframe]) -> np.ndarray:
        """(starts, ends) bool: by the map's poses where both have one, and else by odometry."""
        a = _stacked([self.pose(start) for start in starts])
        b = _stacked([self.pose(end) for end in ends])
        are_posed = np.outer(np.isfinite(a[:, 0, 0]), np.isfinite(b[:, 0, 0]))
        are_near = np.where(are_posed, _face_one_spot(a, b), _are_near_by_odometry(starts, ends))
        return are_near | _are_at_once(starts, ends)


def _are_at_once(starts: Sequence[Keyframe], ends: Sequence[Keyframe]) -> np.ndarray:
    """(starts, ends) bool: of two cameras in one session."""

    def numbers(keyframes: Sequence[Keyframe]) -> np.ndarray:
        rows = [(each.session.uid, each.camera, each.stamp_ns) for each in keyframes]
        return np.array(rows, np.uint64).view(np.int64).reshape(-1, 3)

    sessions, cameras, times_ns = np.moveaxis(numbers(starts)[:, None] - numbers(ends), -1, 0)
    return (sessions == 0) & (cameras != 0) & (np.abs(times_ns) <= _AT_ONCE_NS)


def _are_near_by_odometry(starts: Sequence[Keyframe], ends: Sequence[Keyframe]) -> np.ndarray:
    def poses(keyframes: Sequence[Keyframe]) -> np.ndarray:
        return _stacked([k.odometry.odom_T_camera if k.odometry else None for k in keyframes])

    def segments(keyframes: Sequence[Keyframe]) -> list[tuple[int, int]]:
        return [
            (each.session.uid, each.odometry.segment if each.odometry else 0) for each in keyframes
        ]

    return _are_equal(segments(starts), segments(ends)) & _face_one_spot(poses(starts), poses(ends))


def _stacked(poses: Sequence[np.ndarray | None]) -> np.ndarray:
    """(N, 4, 4), and NaN where there is none."""
    return np.reshape([_NO_POSE if pose is None else pose for pose in poses], (-1, 4, 4))


def _face_one_spot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    distances_m = np.linalg.norm(a[:, None, :3, 3] - b[:, :3, 3], axis=-1)
    cosines = a[:, :3, 2] @ b[:, :3, 2].T
    return (distances_m <= _NEAR_M) & (cosines >= _NEAR_COSINE)


def _are_equal(a: Sequence[tuple[int, int]], b: Sequence[tuple[int, int]]) -> np.ndarray:
    rows_a, rows_b = (np.array(each, np.uint64).reshape(-1, 2) for each in (a, b))
    return (rows_a[:, None] == rows_b).all(-1)
