"""Solves for the relative pose of two views, from their matched points and any depths.

The limits in this file were chosen on the test sequences. A pose that misses one is refused.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
_MAX_POINTS = 250  # More would cost time, and add little against the errors that they share.
_MIN_INLIERS = 22
# Triangulated depths are too loose to expose matches that repeated texture has shifted together.
MIN_INLIERS_IF_TRIANGULATED = 3 * _MIN_INLIERS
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


@dataclass(frozen=True)
class Beside:
    """The points of a keyframe next to the match."""

    features: LocalFeatures  # as it saw them
    moved: np.ndarray  # their landmarks, as the match would see them. Some have no ray.


def relative_pose(
    query: LocalFeatures, match: LocalFeatures, pairs: np.ndarray, besides: Sequence[Beside] = ()
) -> RelativePose:
    """`pairs` is an (N, 2) array of matches: index in the query, index in the match."""
    if not (query.focal_px and match.focal_px):
        return RelativePose()

    generous_pairs = pairs
    if len(pairs) < _FEW_MATCHES:
        generous_pairs = match_features(query, match, ratio=_LOOSE_RATIO)
    scale_sigma = max(match.scale_sigma, query.scale_sigma)

    pose = _by_depth(_with_landmarks(query, match, generous_pairs, besides), scale_sigma)
    if pose is None:
        pose = _up_to_scale(PointPairs.of(match, query, pairs[:, ::-1]))
    return pose or RelativePose()


def _with_landmarks(
    query: LocalFeatures, match: LocalFeatures, pairs: np.ndarray, besides: Sequence[Beside]
) -> PointPairs:
    """Each of the query's points counts once. The pose is match_T_query, so the match is view a."""
    rows = pairs[:, 0]
    partners = [match.points[pairs[:, 1]]]
    for beside in besides:
        in_query, in_beside = match_features(query, beside.features).T
        moved = beside.moved[in_beside]
        is_new = np.isfinite(moved["ray"][:, 0]) & ~np.isin(in_query, rows)
        rows = np.concatenate([rows, in_query[is_new]])
        partners.append(moved[is_new])
    return PointPairs(np.concatenate(partners), query.points[rows], match.focal_px, query.focal_px)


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


def _by_depth(points: PointPairs, scale_sigma: float) -> RelativePose | None:
    """Fits the motion rigidly and with a lean. What the two differ by widens the covariance."""
    points, rigidly = _of_the_room(points.spread_over(_MAX_POINTS))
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
    needed_m = _ROOM_EXTENTS * points.extent_m(first.inliers)
    if points.extent_m(~first.inliers) <= needed_m:
        return points, first
    rest = points.only(~first.inliers)
    second = max(rest.motions_from_depth(), key=lambda each: each.inliers.sum(), default=None)
    if second is None or second.inliers.sum() < _MIN_ROOM_INLIERS:
        return points, first
    has_moved = angle_rad(between(first.a_T_b, second.a_T_b)) > _MAX_RIVAL_ANGLE
    if has_moved and rest.extent_m(second.inliers) > needed_m:
        return rest, _undisputed([second])
    return points, first


def _metric(
    points: PointPairs, best: Adjustment, scale_sigma: float, lean: float = 0.0
) -> RelativePose | None:
    is_triangulated = scale_sigma > LocalFeatures.scale_sigma
    min_inliers = MIN_INLIERS_IF_TRIANGULATED if is_triangulated else _MIN_INLIERS
    if best.inliers.sum() < max(min_inliers, _MIN_METRIC_INLIER_SHARE * len(points)):
        return None
    with_depth = best.inliers & points.with_depth()
    if with_depth.sum() < _MIN_INLIERS_WITH_DEPTH:
        return None

    scene_inverse_depth = float(np.median(best.inverse_depth[with_depth]))
    scene_m = 1 / max(scene_inverse_depth, _MIN_INVERSE_DEPTH)
    if best.translation_sigma > _MAX_TRANSLATION_SIGMA * scene_m:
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
    if best.translation_sigma > _MAX_DIRECTION_SIGMA:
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
    return best if best.rotation_sigma <= _MAX_ROTATION_SIGMA else None
