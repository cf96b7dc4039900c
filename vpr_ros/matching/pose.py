"""The relative pose of two keyframes, of the best kind that their sensors and the geometry allow."""

import numpy as np

from vpr_ros.core.closure import PoseKind, RelativePose
from vpr_ros.core.transforms import angle_rad, between, distance_m, inverse, rigid
from vpr_ros.features.appearance import unit
from vpr_ros.features.local import LocalFeatures, is_orb
from vpr_ros.matching import solvers
from vpr_ros.matching.bundle import Adjustment, adjust
from vpr_ros.matching.verification import match_features

_MIN_POINTS = 12  # inliers with a depth
_MIN_INLIERS = 22
_MIN_RAYS = 30  # matches for a motion from the images alone
# Without depth, a turn and a sideways step look alike in a narrow bundle of rays, and the covariance does not show it.
# Matches all over a 60° image spread twice as far as this.
_MIN_SPREAD = np.radians(7.5)
_MAX_ROTATION_SIGMA = np.radians(0.55)
_MAX_TRANSLATION_SIGMA = 0.025  # as a share of the distance to the scene
_ODOMETRY_SCALE_SIGMA, _ODOMETRY_SIGMA_M = 0.02, 0.02  # of the baseline between two keyframes
# Errors that all points share, such as those of the calibration, do not average out or show in the residuals.
_SHARED_ROTATION_SIGMA = np.radians(0.22)
_POINTS_PER_OPINION = 3.0  # Neighbouring points err together, so this many count as one.
_ALL = slice(None)


def relative_pose(query: LocalFeatures, match: LocalFeatures, pairs: np.ndarray) -> RelativePose:
    if not (query.focal_px and match.focal_px):
        return RelativePose()
    focal_px, scale_sigma = (
        (match.focal_px, query.focal_px),
        max(match.scale_sigma, query.scale_sigma),
    )
    # Depth tests a match far more strictly than an epipolar line does, so with depth the doubtful ones can be tried.
    generous = pairs if len(pairs) >= 60 else match_features(query, match, ratio=0.97)
    return (
        _metric(match.points[generous[:, 1]], query.points[generous[:, 0]], focal_px, scale_sigma)
        or _up_to_scale(match.points[pairs[:, 1]], query.points[pairs[:, 0]], focal_px)
        or RelativePose()
    )


def _metric(
    a: np.ndarray, b: np.ndarray, focal_px: tuple[float, float], scale_sigma: float
) -> RelativePose | None:
    guesses = [_locate(b, a, focal_px[0])]
    if (b_T_a := _locate(a, b, focal_px[1])) is not None:
        guesses.append(inverse(b_T_a))
    starts = [guess for guess in guesses if guess is not None]
    if len(starts) == 2 and angle_rad(between(*starts)) < np.radians(1):
        del starts[1]
    best = _undisputed([adjust(a, b, focal_px, start, metric=True) for start in starts])
    if best is None:
        return None
    with_depth = best.inliers & (_has_depth(a) | _has_depth(b))
    # Triangulated depths are too loose to expose matches that repeated texture has shifted together.
    needed = _MIN_INLIERS * (3 if scale_sigma > LocalFeatures.scale_sigma else 1)
    if with_depth.sum() < _MIN_POINTS or best.inliers.sum() < max(needed, 0.35 * len(a)):
        return None
    scene_m = 1 / max(float(np.median(best.inverse_depth[with_depth])), 1e-3)
    if _largest_sigma(best.covariance[:3, :3]) > _MAX_TRANSLATION_SIGMA * scene_m:
        return None
    translation = best.a_T_b[:3, 3]
    covariance = _POINTS_PER_OPINION * best.covariance + np.diag(
        [(_SHARED_ROTATION_SIGMA * scene_m) ** 2] * 3 + [_SHARED_ROTATION_SIGMA**2] * 3
    )
    covariance[:3, :3] += scale_sigma**2 * np.outer(translation, translation)
    return RelativePose(PoseKind.METRIC, best.a_T_b, covariance)


def _up_to_scale(
    a: np.ndarray, b: np.ndarray, focal_px: tuple[float, float]
) -> RelativePose | None:
    if len(a) < _MIN_RAYS:
        return None
    # A plane, or a narrow view, fits two motions equally well. A few matches then tip the balance, so a search
    # among each half of them finds the second motion, where another search among all would find the first again.
    searches = [
        _from_rays(a, b, focal_px, subset)
        for subset in (_ALL, slice(0, None, 2), slice(1, None, 2))
    ]
    best = _undisputed([solution for solution in searches if solution is not None])
    if best is None or best.inliers.sum() < max(_MIN_RAYS, 0.5 * len(a)):
        return None
    if _spread_rad(a[best.inliers]) < _MIN_SPREAD:
        return None
    if (
        _is_planar(a[best.inliers], b[best.inliers], focal_px[0])
        or _largest_sigma(best.covariance[:3, :3]) > 0.15
    ):
        return None
    direction = best.a_T_b[:3, 3] / distance_m(best.a_T_b)
    covariance = _POINTS_PER_OPINION * best.covariance + np.diag(
        [0.0] * 3 + [_SHARED_ROTATION_SIGMA**2] * 3
    )
    return RelativePose(PoseKind.UP_TO_SCALE, rigid(best.a_T_b[:3, :3], direction), covariance)


def _spread_rad(points: np.ndarray) -> float:
    """The standard deviation of the rays' directions: the geometric mean of its widest and narrowest extent."""
    directions = unit(np.column_stack([points["ray"], np.ones(len(points))]))
    _, narrowest, widest = np.linalg.eigvalsh(np.cov(directions.T)).clip(0)
    return float((narrowest * widest) ** 0.25)


def _is_planar(a: np.ndarray, b: np.ndarray, focal_px: float) -> bool:
    """Whether one homography explains the matches, as it also does when the camera hardly moved or only turned."""
    # ORB places its corners so coarsely that its noise would pass for depth.
    tolerance_px = 4 if is_orb(a) else 2
    on_plane = solvers.plane_inliers(
        a["ray"].astype(float), b["ray"].astype(float), tolerance_px / focal_px
    )
    return bool(on_plane.sum() > 0.85 * len(a))


def _undisputed(solutions: list[Adjustment]) -> Adjustment | None:
    """The solution with most inliers, if it is precise and no other nearly as good disagrees."""
    if not solutions:
        return None
    best = max(solutions, key=lambda solution: solution.inliers.sum())
    rivals = [other for other in solutions if other.inliers.sum() >= 0.9 * best.inliers.sum()]
    if any(angle_rad(between(best.a_T_b, other.a_T_b)) > np.radians(2) for other in rivals):
        return None
    return best if _largest_sigma(best.covariance[3:, 3:]) <= _MAX_ROTATION_SIGMA else None


def triangulated(
    features: LocalFeatures, neighbour: LocalFeatures, own_T_neighbour: np.ndarray
) -> LocalFeatures | None:
    """`features` with depths from a nearby keyframe. The images give the motion, and odometry only its length."""
    pairs, baseline_m = match_features(features, neighbour), distance_m(own_T_neighbour)
    if (
        len(pairs) < _MIN_RAYS
        or baseline_m < 0.03
        or not (features.focal_px and neighbour.focal_px)
    ):
        return None
    a, b = features.points[pairs[:, 0]], neighbour.points[pairs[:, 1]]
    solution = _from_rays(a, b, (features.focal_px, neighbour.focal_px), _ALL)
    if solution is None:
        return None
    direction = solution.a_T_b[:3, 3] / max(distance_m(solution.a_T_b), 1e-9)
    if (
        angle_rad(between(solution.a_T_b, own_T_neighbour)) > np.radians(1.5)
        or direction @ own_T_neighbour[:3, 3] / baseline_m < np.cos(np.radians(20))
        or _largest_sigma(solution.covariance[:3, :3]) > 0.1
        or _is_planar(a[solution.inliers], b[solution.inliers], features.focal_px)
    ):
        return None
    points, scale = features.points.copy(), distance_m(solution.a_T_b) / baseline_m
    rows, inverse_depth = (
        pairs[solution.inliers, 0],
        solution.inverse_depth[solution.inliers] * scale,
    )
    points["inverse_depth"][rows] = inverse_depth
    sigma = solution.inverse_depth_sigma[solution.inliers] * scale
    scale_sigma = _ODOMETRY_SCALE_SIGMA + _ODOMETRY_SIGMA_M / baseline_m
    points["inverse_depth_sigma"][rows] = np.hypot(sigma, scale_sigma * inverse_depth)
    return LocalFeatures(points, features.focal_px, scale_sigma)


def _has_depth(points: np.ndarray) -> np.ndarray:
    return points["inverse_depth"] > 3 * points["inverse_depth_sigma"]


def _locate(structure: np.ndarray, seen: np.ndarray, focal_px: float) -> np.ndarray | None:
    """seen_T_structure, from the points with depth."""
    usable = _has_depth(structure)
    if usable.sum() < 10:
        return None
    rays = np.column_stack([structure["ray"][usable], np.ones(usable.sum())])
    points = rays / structure["inverse_depth"][usable, None]
    return solvers.camera_pose(
        points, seen["ray"][usable].astype(float), 3 / focal_px, min_inliers=8
    )


def _from_rays(
    a: np.ndarray, b: np.ndarray, focal_px: tuple[float, float], subset: slice
) -> Adjustment | None:
    """The motion that the images alone give, with a translation of about unit length.

    It is searched for among a subset of the matches, and then refined with all of them.
    """
    a_T_b = solvers.motion(
        a["ray"][subset].astype(float), b["ray"][subset].astype(float), 1 / focal_px[0]
    )
    return None if a_T_b is None else adjust(a, b, focal_px, a_T_b, metric=False)


def _largest_sigma(covariance: np.ndarray) -> float:
    return (
        float(np.sqrt(np.linalg.eigvalsh(covariance)[-1]))
        if np.isfinite(covariance).all()
        else np.inf
    )
