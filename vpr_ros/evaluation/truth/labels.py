"""Ground truth, as the metrics see it. Queries and database frames are given by their index."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from vpr_ros.evaluation.frames import Frames, index_of, neighbours
from vpr_ros.evaluation.options import PlaceLimits
from vpr_ros.io.poses.reading import poses_at

# The labels of a pair of frames. They are ordered, so `label >= SOFT` means the right place.
UNKNOWN = -1  # the truth does not say
WRONG = 0
SOFT = 1  # may be matched
HARD = 2  # must be matched

MAX_GAP_NS = 2 * 10**9  # true poses further apart are not interpolated
NEAR_NS = 20 * 10**6  # where none can be interpolated, a true pose this near is taken as it is
# Rows of NaN are bridged if the poses around them are this near: a marker was briefly hidden.
_MAX_DROPOUT_NS = 250 * 10**6


def is_known(poses: np.ndarray) -> np.ndarray:
    """Which of the (N, 4, 4) poses are not NaN."""
    return np.isfinite(poses[:, 0, 3])


@dataclass(frozen=True)
class Track:
    """True poses over time."""

    stamps: np.ndarray
    poses: np.ndarray  # (N, 4, 4); NaN where unknown
    has_rotation: bool = True
    is_camera: bool = True  # whether these are the poses of the optical frame
    has_heading: bool = False  # without whole rotations, the angle between two poses still holds
    has_altitude: bool = False  # whether z is an altitude, which may be far less exact than x and y
    is_by_image: bool = False  # whether the poses are one for each of `Frames.all_stamps`
    notes: tuple[str, ...] = ()

    def with_note(self, note: str) -> "Track":
        return replace(self, notes=(*self.notes, note))

    def without_dropouts(self) -> "Track":
        """Without the short runs of unknown poses, so that `at` interpolates across them."""
        known = is_known(self.poses)
        if not known.any():
            return self
        known_stamps = np.unique(self.stamps[known])
        before, after = neighbours(known_stamps, self.stamps)
        gap_ns = known_stamps[after] - known_stamps[before]
        kept = known | (gap_ns > _MAX_DROPOUT_NS)
        return replace(self, stamps=self.stamps[kept], poses=self.poses[kept])

    def of_frames(self, frames: Frames) -> tuple[np.ndarray, np.ndarray]:
        """The (N, 4, 4) poses of the queries, and those of the database."""
        if self.is_by_image and not frames.single_session:
            database_count = len(frames.database)
            return self.poses[database_count:], self.poses[:database_count]
        return self.at(frames.queries), self.at(frames.database)

    def at(self, wanted: np.ndarray) -> np.ndarray:
        """Interpolated (N, 4, 4) poses at these stamps; NaN outside the track and in its gaps."""
        stamps, first_index = np.unique(self.stamps, return_index=True)
        poses = self.poses[first_index]
        nearest = index_of(stamps, wanted, NEAR_NS)
        has_near = nearest >= 0
        result = np.where(has_near[:, None, None], poses[nearest], np.nan)

        before, after = neighbours(stamps, wanted)
        gap_ns = stamps[after] - stamps[before]
        is_between = (stamps[before] < wanted) & (wanted < stamps[after])
        known = is_known(poses)
        inside = is_between & (gap_ns <= MAX_GAP_NS) & known[before] & known[after]
        if inside.any():
            elapsed_ns = wanted - stamps[before]
            fractions = elapsed_ns[inside] / gap_ns[inside]
            result[inside] = _interpolated(poses[before[inside]], poses[after[inside]], fractions)
        return result

    def positions_at(self, wanted: np.ndarray) -> np.ndarray:
        """The (N, 3) positions of the poses at these stamps, in metres."""
        return self.at(wanted)[:, :3, 3]


def position_track(stamps: np.ndarray, positions: np.ndarray, is_by_image: bool = False) -> Track:
    """A track without orientations, from (N, 1 to 3) positions in metres."""
    poses = poses_at(positions)
    return Track(stamps, poses, has_rotation=False, is_camera=False, is_by_image=is_by_image)


class Truth(ABC):
    def __init__(self, frames: Frames, kind: str) -> None:
        self.frames = frames
        self.settings: dict[str, Any] = {"kind": kind}  # what was used, for the report
        self.notes: list[str] = []
        self.track: Track | None = None
        self.max_error_m: float | None = None
        self.max_error_deg: float | None = None
        self.lists_revisits = False  # whether its hard pairs count however recent their match is

    @property
    def camera_track(self) -> Track | None:
        """The track, if it holds the poses of the optical frame."""
        return self.track if self.track and self.track.is_camera else None

    @abstractmethod
    def labels(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """UNKNOWN, WRONG, SOFT or HARD for each pair."""

    def labels_across_cameras(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """The same for the views of two different cameras of a rig."""
        return self.labels(queries, matches)

    @abstractmethod
    def hard_matches(self, query: int) -> np.ndarray:
        """The database frames that show the query's place."""


class PoseTruth(Truth):
    """Two frames show the same place if they are near in position and in orientation."""

    def __init__(self, frames: Frames, kind: str, track: Track, limits: PlaceLimits) -> None:
        super().__init__(frames, kind)
        self.track = None if frames.share_stamps else track  # It is looked up by stamp.
        self._limits = limits
        for name, limit in asdict(limits).items():
            if track.has_rotation or track.has_heading or name.endswith("_m"):
                self.settings[name] = limit

        self._query_poses, self._database_poses = track.of_frames(frames)
        self._known = np.flatnonzero(is_known(self._database_poses))
        self._tree = cKDTree(self._database_poses[self._known, :3, 3])

    def labels(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        degrees = _degrees_between(self._query_poses[queries], self._database_poses[matches])
        return self._labels(queries, matches, degrees)

    def labels_across_cameras(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """By distance alone, since the track has only the first camera's heading."""
        return self._labels(queries, matches, degrees=np.zeros(len(queries)))

    def _labels(self, queries: np.ndarray, matches: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        offsets = self._query_poses[queries, :3, 3] - self._database_poses[matches, :3, 3]
        metres = np.linalg.norm(offsets, axis=1)
        limits = self._limits
        hard = (metres <= limits.radius_m) & (degrees <= limits.heading_deg)
        soft = (metres <= limits.soft_radius_m) & (degrees <= limits.soft_heading_deg)
        return np.select([np.isnan(metres), hard, soft], [UNKNOWN, HARD, SOFT], WRONG)

    def hard_matches(self, query: int) -> np.ndarray:
        position = self._query_poses[query, :3, 3]
        if np.isnan(position[0]):
            return np.empty(0, np.intp)
        near = self._known[self._tree.query_ball_point(position, self._limits.radius_m)]
        labels = self.labels(np.full(len(near), query), near)
        return near[labels == HARD]


class PairTruth(Truth):
    """Listed pairs, as (N, 2) queries and matches.

    Pairs within `tolerance` frames of a hard one, on both ends, are soft too. A pair is kept as one
    number, its key: its place in a table that has a row for each query.
    """

    def __init__(
        self,
        frames: Frames,
        kind: str,
        hard: np.ndarray,
        soft: np.ndarray | None = None,
        tolerance: int = 0,
    ) -> None:
        super().__init__(frames, kind)
        self._tolerance = tolerance
        # The rows are padded, so that a search around a key never reaches into the next row.
        self._width = len(frames.database) + 2 * tolerance + 1
        self._hard = self._sorted_keys(hard)
        self._soft = self._sorted_keys(np.empty((0, 2), np.int64) if soft is None else soft)
        # The truth says nothing of database frames from this index on.
        self.known_database = len(frames.database)

    def labels(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        keys = self._keys(queries, matches)
        hard = _has_near(self._hard, keys, reach=0)
        soft = _has_near(self._soft, keys, reach=0)
        for row in range(-self._tolerance, self._tolerance + 1):
            soft |= _has_near(self._hard, keys + row * self._width, reach=self._tolerance)
        unknown = matches >= self.known_database
        return np.select([unknown, hard, soft], [UNKNOWN, HARD, SOFT], WRONG)

    def hard_matches(self, query: int) -> np.ndarray:
        row_start = query * self._width
        start, end = np.searchsorted(self._hard, [row_start, row_start + self._width])
        return self._hard[start:end] - row_start

    def _keys(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        return queries.astype(np.int64) * self._width + matches

    def _sorted_keys(self, pairs: np.ndarray) -> np.ndarray:
        """They end with the largest integer, so that a search never runs off the end."""
        queries, matches = pairs.T
        keys = np.unique(self._keys(queries, matches))
        return np.append(keys, np.iinfo(np.int64).max)


def _has_near(sorted_keys: np.ndarray, keys: np.ndarray, reach: int) -> np.ndarray:
    """For each key, whether one of the sorted keys is at most `reach` away from it."""
    first_in_reach = np.searchsorted(sorted_keys, keys - reach)
    return sorted_keys[first_in_reach] <= keys + reach


def _interpolated(start: np.ndarray, end: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """The (N, 4, 4) poses that lie these fractions of the way from `start` to `end`."""
    fractions = fractions[:, None]
    start_R = start[:, :3, :3]
    end_R = end[:, :3, :3]
    turn = Rotation.from_matrix(start_R.transpose(0, 2, 1) @ end_R).as_rotvec()
    shift = (end - start)[:, :3, 3]

    partial_turn = Rotation.from_rotvec(fractions * turn).as_matrix()
    poses = start.copy()
    poses[:, :3, :3] = start_R @ partial_turn
    poses[:, :3, 3] += fractions * shift
    return poses


def _degrees_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The angle of the whole turn between each two (N, 4, 4) poses."""
    first_R = first[:, :3, :3]
    second_R = second[:, :3, :3]
    trace_of_turn = np.einsum("nij,nij->n", first_R, second_R)
    cosine = np.clip((trace_of_turn - 1) / 2, -1, 1)
    return np.degrees(np.arccos(cosine))
