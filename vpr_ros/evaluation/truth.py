"""Ground truth, as the metrics see it. Queries and database frames are given by their index."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from vpr_ros.evaluation.options import PlaceLimits

UNKNOWN, WRONG, SOFT, HARD = -1, 0, 1, 2
MAX_GAP_NS = 2 * 10**9  # true poses further apart are not interpolated
_NEAR_NS = 20 * 10**6


@dataclass(frozen=True)
class Frames:
    """Stamps in recorded order. In a single session the database is the queries."""

    queries: np.ndarray
    database: np.ndarray
    single_session: bool = True


def index_of(stamps: np.ndarray, wanted: np.ndarray, tolerance_ns: int = 0) -> np.ndarray:
    """Where the stamp nearest to each wanted one first occurs, or -1."""
    values, first = np.unique(stamps, return_index=True)
    if not len(values):
        return np.full(len(wanted), -1)
    after = np.searchsorted(values, wanted).clip(max=len(values) - 1)
    before = (after - 1).clip(min=0)
    nearest = np.where(abs(values[before] - wanted) <= abs(values[after] - wanted), before, after)
    return np.where(abs(values[nearest] - wanted) <= tolerance_ns, first[nearest], -1)


@dataclass(frozen=True)
class Track:
    """True poses over time."""

    stamps: np.ndarray
    poses: np.ndarray  # (N, 4, 4); NaN where unknown
    has_rotation: bool = True
    is_camera: bool = True  # whether these are the poses of the optical frame

    def at(self, wanted: np.ndarray) -> np.ndarray:
        """Interpolated poses; NaN outside the track and in its gaps."""
        stamps, first = np.unique(self.stamps, return_index=True)
        poses, nearest = self.poses[first], index_of(stamps, wanted, _NEAR_NS)
        result = np.where(nearest[:, None, None] >= 0, poses[nearest], np.nan)
        after = np.searchsorted(stamps, wanted).clip(max=len(stamps) - 1)
        before = (after - 1).clip(min=0)
        span = stamps[after] - stamps[before]
        inside = (stamps[before] < wanted) & (wanted < stamps[after]) & (span <= MAX_GAP_NS)
        inside &= np.isfinite(poses[before, 0, 3] + poses[after, 0, 3])
        if inside.any():
            start, end = poses[before[inside]], poses[after[inside]]
            fraction = ((wanted - stamps[before])[inside] / span[inside])[:, None]
            turn = Rotation.from_matrix(
                start[:, :3, :3].transpose(0, 2, 1) @ end[:, :3, :3]
            ).as_rotvec()
            start[:, :3, :3] = start[:, :3, :3] @ Rotation.from_rotvec(fraction * turn).as_matrix()
            start[:, :3, 3] += fraction * (end - start)[:, :3, 3]
            result[inside] = start
        return result


class Truth(ABC):
    def __init__(self, frames: Frames, kind: str) -> None:
        self.frames = frames
        self.settings: dict[str, Any] = {"kind": kind}  # what was used, for the report
        self.notes: list[str] = []
        self.track: Track | None = None
        self.max_error_m: float | None = None
        self.max_error_deg: float | None = None
        self.lists_revisits = False  # whether its hard pairs count however recent their match is

    @abstractmethod
    def labels(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """UNKNOWN, WRONG, SOFT or HARD for each pair."""

    @abstractmethod
    def hard_matches(self, query: int) -> np.ndarray:
        """The database frames that show the query's place."""


class PoseTruth(Truth):
    """Two frames show the same place if they are near in position and in orientation."""

    def __init__(self, frames: Frames, kind: str, track: Track, limits: PlaceLimits) -> None:
        super().__init__(frames, kind)
        self.track, self._limits = track, limits
        self.settings |= {
            key: value
            for key, value in limits._asdict().items()
            if track.has_rotation or "_m" in key
        }
        self._queries, self._database = track.at(frames.queries), track.at(frames.database)
        self._known = np.flatnonzero(np.isfinite(self._database[:, 0, 3]))
        self._tree = cKDTree(self._database[self._known, :3, 3])

    def labels(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        a, b = self._queries[queries], self._database[matches]
        metres = np.linalg.norm(a[:, :3, 3] - b[:, :3, 3], axis=1)
        degrees = np.degrees(
            np.arccos(np.clip((np.einsum("nij,nij->n", a[:, :3, :3], b[:, :3, :3]) - 1) / 2, -1, 1))
        )
        hard = (metres <= self._limits.radius_m) & (degrees <= self._limits.heading_deg)
        soft = (metres <= self._limits.soft_radius_m) & (degrees <= self._limits.soft_heading_deg)
        return np.select([np.isnan(metres), hard, soft], [UNKNOWN, HARD, SOFT], WRONG)

    def hard_matches(self, query: int) -> np.ndarray:
        position = self._queries[query, :3, 3]
        if np.isnan(position[0]):
            return self._known[:0]
        near = self._known[self._tree.query_ball_point(position, self._limits.radius_m)]
        return near[self.labels(np.full(len(near), query), near) == HARD]


class PairTruth(Truth):
    """Listed (query, match) pairs. Those within `tolerance` frames of a hard one, on both ends, are soft."""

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
        self._width = (
            len(frames.database) + 2 * tolerance + 1
        )  # so that a window never reaches into the next row
        self._hard = self._keys(hard)
        self._soft = self._keys(hard[:0] if soft is None else soft)
        self.known_database = len(
            frames.database
        )  # the truth says nothing of database frames from this index on

    def labels(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        keys, reach = queries.astype(np.int64) * self._width + matches, self._tolerance
        soft = _has_near(self._soft, keys, 0)
        for row in range(-reach, reach + 1):
            soft |= _has_near(self._hard, keys + row * self._width, reach)
        hard = _has_near(self._hard, keys, 0)
        return np.select([matches >= self.known_database, hard, soft], [UNKNOWN, HARD, SOFT], WRONG)

    def hard_matches(self, query: int) -> np.ndarray:
        start, end = np.searchsorted(self._hard, [query * self._width, (query + 1) * self._width])
        return self._hard[start:end] - query * self._width

    def _keys(self, pairs: np.ndarray) -> np.ndarray:
        return np.append(
            np.unique(pairs[:, 0].astype(np.int64) * self._width + pairs[:, 1]),
            np.iinfo(np.int64).max,
        )


def _has_near(sorted_keys: np.ndarray, keys: np.ndarray, reach: int) -> np.ndarray:
    return sorted_keys[np.searchsorted(sorted_keys, keys - reach)] <= keys + reach
