"""The motion from a keyframe to its neighbour, as their images give it.

The limits in this file were chosen on the test sequences.
"""

import functools
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.odometry import flat_up, off_the_floor
from vpr_ros.core.transforms import difference, distance_m, rigid
from vpr_ros.features.appearance import unit
from vpr_ros.features.local import LocalFeatures
from vpr_ros.geometry.point_pairs import PointPairs
from vpr_ros.matching.verification import match_features

_MIN_MATCHES = 30
_MIN_BASELINE_M = 0.03
# The images must show the same motion as odometry.
_MAX_TURN_FROM_ODOMETRY = np.radians(1.5)
_MAX_DIRECTION_FROM_ODOMETRY = np.radians(20)
_MAX_DIRECTION_SIGMA = 0.1  # of a translation of unit length
_MIN_SHARE_ON_THE_FLOOR = 0.7  # of a motion, if flat odometry is to give its length
# Odometry's error in the baseline between two keyframes: a share of it, and a fixed part.
_ODOMETRY_SCALE_SIGMA = 0.02
_ODOMETRY_SIGMA_M = 0.02

# With depth.
_POINTS = 120
_MIN_INLIER_SHARE = 0.6  # With less, the motion may be that of one object.
_MAX_ROTATION_SIGMA = np.radians(0.3)
_CACHED_STEPS = 16  # The next closure's match is often the same, or one of these neighbours.


@dataclass(frozen=True)
class Step:
    features: LocalFeatures  # the neighbour's
    own_T_other: np.ndarray
    pairs: np.ndarray  # (N, 2): the row of a point in the keyframe, and in the neighbour
    scale_sigma: float = LocalFeatures.scale_sigma  # of its length, as a share


@functools.lru_cache(_CACHED_STEPS)
def step_by_depth(own: LocalFeatures, other: LocalFeatures) -> Step | None:
    pairs = match_features(own, other)
    if len(pairs) < _MIN_MATCHES or not other.focal_px:
        return None
    points = PointPairs.of(own, other, pairs).spread_over(_POINTS)
    best = max(points.motions_from_depth(), key=lambda each: each.inliers.sum(), default=None)
    if best is None or best.inliers.mean() < _MIN_INLIER_SHARE:
        return None
    return Step(other, best.a_T_b, pairs) if best.rotation_sigma <= _MAX_ROTATION_SIGMA else None


def step_by_odometry(
    keyframe: Keyframe,
    own: LocalFeatures,
    neighbour: Keyframe,
    other: LocalFeatures,
    driven: np.ndarray,
) -> Step | None:
    """The images give the motion. Odometry's, `driven`, checks it and gives only its length."""
    pairs = match_features(own, other)
    baseline_m = distance_m(driven)
    if len(pairs) < _MIN_MATCHES or baseline_m < _MIN_BASELINE_M or not other.focal_px:
        return None
    points = PointPairs.of(own, other, pairs)
    solution = points.motion_from_rays()
    if solution is None or solution.translation_sigma > _MAX_DIRECTION_SIGMA:
        return None
    if points.only(solution.inliers).is_planar():
        return None

    direction = unit(solution.a_T_b[:3, 3]).astype(float)
    compared = np.concatenate([direction, difference(driven, solution.a_T_b)[3:]])
    up = flat_up(keyframe, neighbour)
    if up is not None:
        compared -= off_the_floor(compared, up)
    shift, turn_error = np.split(compared, 2)
    share = float(np.linalg.norm(shift))
    is_aligned = shift @ driven[:3, 3] >= share * baseline_m * np.cos(_MAX_DIRECTION_FROM_ODOMETRY)
    is_turned_alike = np.linalg.norm(turn_error) <= _MAX_TURN_FROM_ODOMETRY
    if not (is_aligned and is_turned_alike and share >= _MIN_SHARE_ON_THE_FLOOR):
        return None

    own_T_other = rigid(solution.a_T_b[:3, :3], direction * baseline_m / share)
    scale_sigma = _ODOMETRY_SCALE_SIGMA + _ODOMETRY_SIGMA_M / baseline_m + (1 - share)
    return Step(other, own_T_other, pairs[solution.inliers], scale_sigma)
