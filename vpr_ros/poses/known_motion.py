"""Depths from keyframes whose poses the user has given.

The motion is not measured again, so this also works before a flat wall and in a narrow view.
The limits in this file were chosen on the test sequences.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from vpr_ros.features.local import LocalFeatures
from vpr_ros.geometry.bundle import adjust_points
from vpr_ros.matching.verification import match_features

_MIN_INLIERS = 15
_MIN_INLIER_SHARE = 0.7  # If fewer matches fit the external motion, it is not exact enough.
_POSE_ERROR_SHARE = 0.01  # of an inverse depth, for the error that the poses may still have
_MAX_SIGMA_SHARE = 0.1
_CONFLICT_SIGMAS = 3
_MIN_DEPTHS = 40


@dataclass(frozen=True)
class Neighbour:
    features: LocalFeatures
    own_T_neighbour: np.ndarray


def with_depths_from(
    features: LocalFeatures, neighbours: Iterable[Neighbour]
) -> LocalFeatures | None:
    """Each point gets its most exact depth, unless two contradict. None if too few have one."""
    count = len(features.points)
    best = np.full(count, np.nan)
    best_sigma = np.full(count, np.inf)
    is_disputed = np.zeros(count, bool)
    for neighbour in neighbours:
        inverse_depth, sigma = _inverse_depths(features, neighbour)
        is_disputed |= np.abs(inverse_depth - best) > _CONFLICT_SIGMAS * np.hypot(sigma, best_sigma)
        is_better = sigma < best_sigma
        best = np.where(is_better, inverse_depth, best)
        best_sigma = np.where(is_better, sigma, best_sigma)

    is_good = ~is_disputed & (best_sigma < _MAX_SIGMA_SHARE * best)
    if is_good.sum() < _MIN_DEPTHS:
        return None
    points = features.points.copy()
    points["inverse_depth"] = np.where(is_good, best, np.nan)
    points["inverse_depth_sigma"] = np.where(is_good, best_sigma, np.nan)
    return LocalFeatures(points, features.focal_px)


def _inverse_depths(features: LocalFeatures, neighbour: Neighbour) -> tuple[np.ndarray, np.ndarray]:
    """Of each point, with its sigma. NaN where this neighbour gives none."""
    inverse_depth = np.full(len(features.points), np.nan)
    sigma = inverse_depth.copy()
    other = neighbour.features
    rows, other_rows = match_features(features, other).T
    if len(rows) < _MIN_INLIERS or not other.focal_px:
        return inverse_depth, sigma

    focal_px = (features.focal_px, other.focal_px)
    solution = adjust_points(
        features.points[rows], other.points[other_rows], focal_px, neighbour.own_T_neighbour
    )
    if solution.inliers.sum() >= max(_MIN_INLIERS, _MIN_INLIER_SHARE * len(rows)):
        found = rows[solution.inliers]
        inverse_depth[found] = solution.inverse_depth[solution.inliers]
        own_sigma = solution.inverse_depth_sigma[solution.inliers]
        sigma[found] = np.hypot(own_sigma, _POSE_ERROR_SHARE * inverse_depth[found])
    return inverse_depth, sigma
