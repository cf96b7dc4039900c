"""Verification with local features: how many matches does one camera motion explain?

Pixels are those of the working image. The limits in this file were chosen on the test sequences.
"""

from dataclasses import dataclass, field

import numpy as np

from vpr_ros.core.compiled import Floats1, compiled, helper
from vpr_ros.features.local import LocalFeatures
from vpr_ros.geometry import solvers
from vpr_ros.matching.nearest import Nearest, nearest_descriptors
from vpr_ros.matching.proof import Proof, prove

_RATIO = 0.85  # Lowe's test: the nearest descriptor's distance as a share of the second nearest's
_MIN_MATCHES = 12
_MIN_INLIERS = 8  # Any seven matches fit a fundamental matrix.
_EPIPOLAR_PX = 1.5

# Right matches turn and grow alike, to within these.
_TURN_TOLERANCE_RAD = np.radians(30)
_LOG_GROWTH_TOLERANCE = 0.55

_STILL_PX = 1.5  # A match that moved less has not moved.
_STILL_CAMERA_SHARE = 0.8  # With this share of unmoved matches, the camera has not moved either.
# Unmoved matches fill the view if they lie in this share of the cells that have keypoints, and in
# at least this many.
_CELL_PX = 25
_FILLED_SHARE = 0.6
_MIN_FILLED_CELLS = 30

_ROW_STRIDE = 4096  # wider than a working image, so that x + stride * y numbers a position
_NO_PAIRS = np.zeros((0, 2), int)


@dataclass(frozen=True)
class Verification:
    pairs: np.ndarray  # (N, 2) plausible matches: index in the query, index in the match
    inliers: int = 0
    roll_rad: float = 0.0  # |angle| by which one image is turned against the other
    proof: Proof = field(default_factory=Proof)
    is_copy: bool = False  # The two are one picture: nothing in it has moved.


def match_features(query: LocalFeatures, match: LocalFeatures, ratio: float = _RATIO) -> np.ndarray:
    """(N, 2) plausible matches: index in the query, index in the match.

    They are mutual and distinctive, are not fixed to the camera, and agree on the turn and the
    change of scale.
    """
    if _is_bare(query, match):
        return _NO_PAIRS
    return _plausible_pairs(query, match, nearest_descriptors(query, match), ratio)


def _is_bare(query: LocalFeatures, match: LocalFeatures) -> bool:
    return min(len(query.points), len(match.points)) < _MIN_MATCHES


def _plausible_pairs(
    query: LocalFeatures, match: LocalFeatures, nearest: Nearest, ratio: float
) -> np.ndarray:
    pairs = _without_overlay(query, match, _distinctive_pairs(nearest, ratio))
    if len(pairs) < _MIN_MATCHES:
        return _NO_PAIRS

    pairs = pairs[_largest_consensus(*_points_of(query, match, pairs))]
    return _one_for_each_corner(query, pairs)


def _points_of(
    query: LocalFeatures, match: LocalFeatures, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    in_query, in_match = pairs.T
    return query.points.take(in_query), match.points.take(in_match)


def _distinctive_pairs(nearest: Nearest, ratio: float) -> np.ndarray:
    """The mutual nearest neighbours that pass the ratio test."""
    # Between unit vectors, 1 - cosine is half the squared distance.
    is_distinctive = 1 - nearest.cosine < ratio**2 * (1 - nearest.second_cosine)
    rows = np.flatnonzero(nearest.is_mutual & is_distinctive)
    return np.column_stack([rows, nearest.index[rows]])


def _without_overlay(query: LocalFeatures, match: LocalFeatures, pairs: np.ndarray) -> np.ndarray:
    """Leave out the matches on things that are fixed to the camera."""
    a, b = _points_of(query, match, pairs)
    is_still = _is_still(a["xy"], b["xy"])
    if not is_still.any() or _is_same_picture(a["xy"][is_still], query.points["xy"]):
        return pairs
    return pairs[~is_still]


def _is_still(xy_a: np.ndarray, xy_b: np.ndarray) -> np.ndarray:
    return np.linalg.norm(xy_a - xy_b, axis=1) < _STILL_PX


def _is_same_picture(still_xy: np.ndarray, all_xy: np.ndarray) -> bool:
    """Whether unmoved matches fill the view, as when the camera is exactly where it was.

    An overlay fills only a part of it.
    """
    if len(still_xy) < _MIN_FILLED_CELLS:
        return False
    needed = max(_FILLED_SHARE * _occupied_cells(all_xy), _MIN_FILLED_CELLS)
    return _occupied_cells(still_xy) >= needed


def _occupied_cells(xy: np.ndarray) -> int:
    return len(np.unique(position_numbers(xy // _CELL_PX)))


def position_numbers(whole_xy: np.ndarray) -> np.ndarray:
    """One number for each of (N, 2) whole positions."""
    return whole_xy @ [1, _ROW_STRIDE]


def _largest_consensus(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(N,) bool: the largest set of matches that turn and grow like one of them."""
    turn = np.radians(a["angle_deg"].astype(np.float32) - b["angle_deg"])
    growth = np.log(a["size"].astype(np.float32) / b["size"])
    return _like_the_best(np.cos(turn), np.sin(turn), growth)


@compiled
def _like_the_best(cos: Floats1, sin: Floats1, growth: Floats1) -> np.ndarray:
    best = np.zeros(len(growth), np.bool_)
    most = 0
    for one in range(len(growth)):
        count = 0
        for other in range(len(growth)):
            count += _are_alike(cos, sin, growth, one, other)
        if count > most:
            most = count
            for other in range(len(growth)):
                best[other] = _are_alike(cos, sin, growth, one, other)
    return best


@helper
def _are_alike(cos: np.ndarray, sin: np.ndarray, growth: np.ndarray, a: int, b: int) -> bool:
    turn_alike = cos[a] * cos[b] + sin[a] * sin[b] > np.float32(np.cos(_TURN_TOLERANCE_RAD))
    return turn_alike & (abs(growth[a] - growth[b]) < np.float32(_LOG_GROWTH_TOLERANCE))


def _one_for_each_corner(query: LocalFeatures, pairs: np.ndarray) -> np.ndarray:
    """One corner often gives several keypoints, but it is one piece of evidence."""
    pixels = np.rint(query.points["xy"][pairs[:, 0]])
    _, first_at_each_pixel = np.unique(position_numbers(pixels), return_index=True)
    return pairs[first_at_each_pixel]


def verify(query: LocalFeatures, match: LocalFeatures) -> Verification:
    if _is_bare(query, match):
        return Verification(_NO_PAIRS)
    nearest = nearest_descriptors(query, match)
    pairs = _plausible_pairs(query, match, nearest, _RATIO)
    if len(pairs) < _MIN_MATCHES:
        return Verification(pairs)

    a, b = _points_of(query, match, pairs)
    if query.focal_px and match.focal_px:
        xy_a = a["ray"].astype(float) * query.focal_px
        xy_b = b["ray"].astype(float) * match.focal_px
    else:
        xy_a = a["xy"].astype(float)
        xy_b = b["xy"].astype(float)

    # Standing still is a motion too, but no fundamental matrix describes it.
    inliers = _is_still(xy_a, xy_b)
    is_copy = bool(inliers.mean() >= _STILL_CAMERA_SHARE)
    if not is_copy:
        inliers = solvers.epipolar_inliers(xy_a, xy_b, _EPIPOLAR_PX)
    if inliers.sum() < _MIN_INLIERS:
        return Verification(pairs)

    turns = np.radians(a["angle_deg"][inliers].astype(float) - b["angle_deg"][inliers])
    roll_rad = abs(float(np.angle(np.exp(1j * turns).sum())))

    most_alike = np.column_stack([np.arange(len(nearest.index)), nearest.index])
    most_alike = _without_overlay(query, match, most_alike)
    query_xy, match_xy = (each.points["xy"].astype(float) for each in (query, match))
    proof = prove(query_xy, match_xy, pairs[inliers], most_alike)
    return Verification(pairs, int(inliers.sum()), roll_rad, proof, is_copy)
