"""A loop closure, and the relative pose that it may carry."""

import math
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from vpr_ros.core.frame import Key
from vpr_ros.core.keyframe import Keyframe

REPORTED_RANKS = 10  # candidates: as many as the largest recall@k of the evaluator needs


class PoseKind(str, Enum):
    NONE = "none"
    UP_TO_SCALE = "up_to_scale"  # The translation has length 1.
    METRIC = "metric"
    COARSE = "coarse"  # In metres, but only as exact as its wide covariance says.

    @property
    def is_in_metres(self) -> bool:
        """Whether a pose graph can use such a pose."""
        return self in (PoseKind.METRIC, PoseKind.COARSE)


@dataclass(frozen=True)
class RelativePose:
    """The query's optical frame in the match's. Both matrices mean nothing if `kind` is NONE."""

    kind: PoseKind = PoseKind.NONE
    match_T_query: np.ndarray = field(default_factory=lambda: np.eye(4))
    # (6, 6), as in ROS: x, y, z in metres, then rotations in radians about the match's axes
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))


@dataclass(frozen=True)
class Closure:
    """Says that the keyframe `query` shows the place of the earlier keyframe `match`."""

    query: Keyframe
    match: Keyframe
    score: float  # how alike the two images are, from 0 to 1
    inliers: int
    pose: RelativePose
    # That the camera was at the match's place, when this was made.
    # NaN for a closure that was stored in format 1.
    probability: float = math.nan

    @property
    def query_stamp_ns(self) -> int:
        return self.query.stamp_ns

    @property
    def match_stamp_ns(self) -> int:
        return self.match.stamp_ns

    @property
    def query_key(self) -> Key | None:
        return self.query.key

    @property
    def match_key(self) -> Key | None:
        return self.match.key
