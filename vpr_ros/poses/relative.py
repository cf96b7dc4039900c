"""Solves for the relative pose of two views, from their matched points and any depths.

The limits in this file were chosen on the test sequences. A pose that misses one is refused.
"""

import math
from dataclasses import replace

import numpy as np

from vpr_ros.core.closure import PoseKind, RelativePose
from vpr_ros.core.transforms import (
    angle_rad,
    between,
    diagonal_covariance,
    difference,
    distance_m,
    rigid,
)
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.geometry.bundle import Adjustment
from vpr_ros.geometry.point_pairs import ALL, PointPairs
from vpr_ros.matching.guided import GuidedMatches
from vpr_ros.matching.verification import match_features

# For any pose.
_MAX_ROTATION_SIGMA = np.radians(0.55)
# A rival has at least this share of the best solution's inliers, and must turn the same way.
_RIVAL_SHARE = 0.9
_MAX_RIVAL_ANGLE = np.radians(2)
# Errors that all points share, such as those of the calibration, neither average out nor show in
# the residuals.
_SHARED_ROTATION_SIGMA = np.radians(0.22)
_SHARED_DIRECTION_SIGMA = 0.025  # of a translation of unit length
# Neighbouring points share their errors, so the covariance is multiplied by this.
_CORRELATION_FACTOR = 3.0

# For a metric pose. Depth tests a match far more strictly than an epipolar line does. So where
# matches are few, a looser ratio test lets the doubtful ones be tried too.
_FEW_MATCHES = 60
_LOOSE_RATIO = 0.97
_MIN_INLIERS = 22
# Triangulated depths are too loose to expose matches that repeated texture has shifted together.
_MIN_INLIERS_IF_TRIANGULATED = 3 * _MIN_INLIERS
_MIN_INLIERS_WITH_DEPTH = 12
_MIN_METRIC_INLIER_SHARE = 0.35
# As a share of the distance to the scene. Beyond it, few depths or a wide baseline let a pose slide
# around the scene by several times its own deviation.
_MAX_TRANSLATION_SIGMA = 0.01
_MIN_INVERSE_DEPTH = 1e-3  # A scene counts as at most 1 km away.

# A lean from this size on is fitted. A smaller one is within its own noise, and only shows how far
# the images are from those of one rigid camera: the shared error is about half of it.
_CLEAR_LEAN = 0.04
_RAD_PER_LEAN = 0.5
# A second motion is the room's if it has so many inliers, spread so many times as far.
_MIN_ROOM_INLIERS = 12
_ROOM_EXTENTS = 1.5

# For a metric pose from guided points, whose covariance is multiplied by two more factors.
_MIN_GUIDED_POINTS = 30
_OVERLAP_FACTOR = 2.0  # Their templates overlap.
_ONE_DEPTH_FACTOR = 3.0  # A slight warp passes for a turn, unless both views have depths.

# For a pose from the images alone.
_MIN_RAYS = 30
_MIN_RAY_INLIER_SHARE = 0.5
_MAX_DIRECTION_SIGMA = 0.15  # of a translation of unit length
# Without depth, a turn and a sideways step look alike in a narrow bundle of rays, and the
# covariance does not show it. Matches all over a 60° image spread twice as far as this.
_MIN_SPREAD = np.radians(7.5)
# A plane, or a narrow view, fits two motions equally well. A few matches then tip the balance, so
# a search among each half of them finds the second motion, where another search among all would
# find the first again.
_SEARCHED_SUBSETS = (ALL, slice(0, None, 2), slice(1, None, 2))

# For triangulation, in which the images must show the same motion as odometry.
_MIN_BASELINE_M = 0.03
_MAX_TURN_FROM_ODOMETRY = np.radians(1.5)
_MAX_DIRECTION_FROM_ODOMETRY = np.radians(20)
_MAX_BASELINE_DIRECTION_SIGMA = 0.1  # of a translation of unit length
# Odometry's error in the baseline between two keyframes: a share of it, and a fixed part.
_ODOMETRY_SCALE_SIGMA = 0.02
_ODOMETRY_SIGMA_M = 0.02
_MIN_LENGTH = 1e-9  # prevents a division by zero


def relative_pose(query: LocalFeatures, match: LocalFeatures, pairs: np.ndarray) -> RelativePose:
    """`pairs` is an (N, 2) array of matches: index in the query, index in the match."""
    if not (query.focal_px and match.focal_px):
        return RelativePose()

    generous_pairs = pairs
    if len(pairs) < _FEW_MATCHES:
        generous_pairs = match_features(query, match, ratio=_LOOSE_RATIO)
    scale_sigma = max(match.scale_sigma, query.scale_sigma)

    # The pose is match_T_query, so the match is view a, and the columns of the pairs are swapped.
    points = _paired(match, query, generous_pairs[:, ::-1])
    pose = _by_depth(points, scale_sigma)
    if pose is None:
        pose = _up_to_scale(_paired(match, query, pairs[:, ::-1]))
    return pose or RelativePose()


def guided_pose(query: View, match: View, matches: GuidedMatches) -> RelativePose:
    """A metric pose or none, from points that the patches have guided.

    Even a wrong one lies near where it should, so only those that have a depth are a test.
    """
    if not (query.features.focal_px and match.features.focal_px and matches.inliers):
        return RelativePose()
    points = matches.paired(query, match)
    points = points.only(points.with_depth())
    if len(points) < _MIN_GUIDED_POINTS:
        return RelativePose()

    factor = _OVERLAP_FACTOR
    if points.with_both_depths().sum() < _MIN_INLIERS_WITH_DEPTH:
        factor *= _ONE_DEPTH_FACTOR
    solutions = [points.refined_by_depth_noise(each) for each in points.motions_from_depth()]
    widened = [replace(each, covariance=factor * each.covariance) for each in solutions]
    scale_sigma = max(match.features.scale_sigma, query.features.scale_sigma)
    best = _undisputed(widened)
    return (best and _metric(points, best, scale_sigma)) or RelativePose()


def _paired(a: LocalFeatures, b: LocalFeatures, pairs: np.ndarray) -> PointPairs:
    in_a, in_b = pairs.T
    return PointPairs(a.points[in_a], b.points[in_b], a.focal_px, b.focal_px)


def _by_depth(points: PointPairs, scale_sigma: float) -> RelativePose | None:
    """Fits the motion rigidly and with a lean. What the two differ by widens the covariance."""
    points, rigidly = _of_the_room(points)
    if rigidly is None:
        return None
    leaning = points.leaning(rigidly)
    if leaning.lean > _CLEAR_LEAN and leaning.inliers.sum() > rigidly.inliers.sum():
        return _metric(points, leaning, scale_sigma, _CLEAR_LEAN)

    pose = _metric(points, rigidly, scale_sigma, leaning.lean)
    doubt = difference(rigidly.a_T_b, leaning.a_T_b)
    return pose and replace(pose, covariance=pose.covariance + np.outer(doubt, doubt))


def _of_the_room(points: PointPairs) -> tuple[PointPairs, Adjustment | None]:
    """The motion of the surroundings, and the points without any object that has moved in them.

    One richly printed box has more points than a bare room. So of two motions, the one whose points
    are spread through more space is the camera's.
    """
    first = _undisputed(points.motions_from_depth())
    if first is None or (~first.inliers).sum() < _MIN_ROOM_INLIERS:
        return points, first
    rest = points.only(~first.inliers)
    second = max(rest.motions_from_depth(), key=lambda each: each.inliers.sum(), default=None)
    if second is None or second.inliers.sum() < _MIN_ROOM_INLIERS:
        return points, first
    has_moved = angle_rad(between(first.a_T_b, second.a_T_b)) > _MAX_RIVAL_ANGLE
    if has_moved and rest.extent_m(second) > _ROOM_EXTENTS * points.extent_m(first):
        return rest, _undisputed([second])
    return points, first


def _metric(
    points: PointPairs, best: Adjustment, scale_sigma: float, lean: float = 0.0
) -> RelativePose | None:
    is_triangulated = scale_sigma > LocalFeatures.scale_sigma
    min_inliers = _MIN_INLIERS_IF_TRIANGULATED if is_triangulated else _MIN_INLIERS
    if best.inliers.sum() < max(min_inliers, _MIN_METRIC_INLIER_SHARE * len(points)):
        return None
    with_depth = best.inliers & points.with_depth()
    if with_depth.sum() < _MIN_INLIERS_WITH_DEPTH:
        return None

    scene_inverse_depth = float(np.median(best.inverse_depth[with_depth]))
    scene_m = 1 / max(scene_inverse_depth, _MIN_INVERSE_DEPTH)
    if _translation_sigma(best) > _MAX_TRANSLATION_SIGMA * scene_m:
        return None

    translation = best.a_T_b[:3, 3]
    shared_rad = math.hypot(_SHARED_ROTATION_SIGMA, _RAD_PER_LEAN * lean)
    covariance = _with_shared_errors(best.covariance, shared_rad * scene_m, shared_rad)
    covariance[:3, :3] += scale_sigma**2 * np.outer(translation, translation)
    return RelativePose(PoseKind.METRIC, best.a_T_b, covariance)


def _up_to_scale(points: PointPairs) -> RelativePose | None:
    if len(points) < _MIN_RAYS:
        return None
    searches = [points.motion_from_rays(subset) for subset in _SEARCHED_SUBSETS]
    best = _undisputed([solution for solution in searches if solution is not None])
    if best is None:
        return None

    inliers = points.only(best.inliers)
    if len(inliers) < max(_MIN_RAYS, _MIN_RAY_INLIER_SHARE * len(points)):
        return None
    if inliers.spread_rad() < _MIN_SPREAD or inliers.is_planar():
        return None
    if _translation_sigma(best) > _MAX_DIRECTION_SIGMA:
        return None

    direction = best.a_T_b[:3, 3] / distance_m(best.a_T_b)
    a_T_b = rigid(best.a_T_b[:3, :3], direction)
    covariance = _with_shared_errors(
        best.covariance, _SHARED_DIRECTION_SIGMA, _SHARED_ROTATION_SIGMA
    )
    return RelativePose(PoseKind.UP_TO_SCALE, a_T_b, covariance)


def _with_shared_errors(
    covariance: np.ndarray, translation_sigma: float, rotation_sigma: float
) -> np.ndarray:
    shared = diagonal_covariance(translation_sigma**2, rotation_sigma**2)
    return _CORRELATION_FACTOR * covariance + shared


def _undisputed(solutions: list[Adjustment]) -> Adjustment | None:
    """The solution with most inliers, if it is precise and no other nearly as good disagrees."""
    if not solutions:
        return None
    best = max(solutions, key=lambda solution: solution.inliers.sum())

    for other in solutions:
        is_rival = other.inliers.sum() >= _RIVAL_SHARE * best.inliers.sum()
        if is_rival and angle_rad(between(best.a_T_b, other.a_T_b)) > _MAX_RIVAL_ANGLE:
            return None
    return best if _rotation_sigma(best) <= _MAX_ROTATION_SIGMA else None


def triangulated(
    features: LocalFeatures, neighbour: LocalFeatures, own_T_neighbour: np.ndarray
) -> LocalFeatures | None:
    """`features` with depths from a nearby keyframe.

    The images give the motion. Odometry's `own_T_neighbour` checks it, and gives only its length.
    """
    if not (features.focal_px and neighbour.focal_px):
        return None
    pairs = match_features(features, neighbour)
    baseline_m = distance_m(own_T_neighbour)
    if len(pairs) < _MIN_RAYS or baseline_m < _MIN_BASELINE_M:
        return None

    points = _paired(features, neighbour, pairs)
    solution = points.motion_from_rays()
    if solution is None or _contradicts_odometry(solution.a_T_b, own_T_neighbour):
        return None
    if _translation_sigma(solution) > _MAX_BASELINE_DIRECTION_SIGMA:
        return None
    if points.only(solution.inliers).is_planar():
        return None
    return _with_depths(features, pairs[:, 0], solution, baseline_m)


def _contradicts_odometry(seen: np.ndarray, driven: np.ndarray) -> bool:
    """Whether two motions differ in their turn or their direction."""
    if angle_rad(between(seen, driven)) > _MAX_TURN_FROM_ODOMETRY:
        return True
    direction = seen[:3, 3] / max(distance_m(seen), _MIN_LENGTH)
    cosine = direction @ driven[:3, 3] / distance_m(driven)
    return bool(cosine < np.cos(_MAX_DIRECTION_FROM_ODOMETRY))


def _with_depths(
    features: LocalFeatures, rows: np.ndarray, solution: Adjustment, baseline_m: float
) -> LocalFeatures:
    """A copy with the depths of the solution's inliers. `rows` numbers the solution's points."""
    units_per_m = distance_m(solution.a_T_b) / baseline_m
    inverse_depth = solution.inverse_depth[solution.inliers] * units_per_m
    own_sigma = solution.inverse_depth_sigma[solution.inliers] * units_per_m
    scale_sigma = _ODOMETRY_SCALE_SIGMA + _ODOMETRY_SIGMA_M / baseline_m

    points = features.points.copy()
    inlier_rows = rows[solution.inliers]
    points["inverse_depth"][inlier_rows] = inverse_depth
    points["inverse_depth_sigma"][inlier_rows] = np.hypot(own_sigma, scale_sigma * inverse_depth)
    return LocalFeatures(points, features.focal_px, scale_sigma)


def _translation_sigma(solution: Adjustment) -> float:
    return _largest_sigma(solution.covariance[:3, :3])


def _rotation_sigma(solution: Adjustment) -> float:
    return _largest_sigma(solution.covariance[3:, 3:])


def _largest_sigma(covariance: np.ndarray) -> float:
    if not np.isfinite(covariance).all():
        return np.inf
    largest_variance = np.linalg.eigvalsh(covariance)[-1]
    return float(np.sqrt(largest_variance))
