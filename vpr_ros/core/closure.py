"""A loop closure, and the relative pose that it may carry."""

from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from vpr_ros.core.keyframe import Keyframe


class PoseKind(str, Enum):
    NONE = "none"
    UP_TO_SCALE = "up_to_scale"
    METRIC = "metric"


@dataclass(frozen=True)
class RelativePose:
    kind: PoseKind = PoseKind.NONE
    match_T_query: np.ndarray = field(default_factory=lambda: np.eye(4))
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))  # ROS convention


@dataclass(frozen=True)
class Closure:
    query: Keyframe
    match: Keyframe
    score: float  # 0 to 1
    inliers: int
    pose: RelativePose
