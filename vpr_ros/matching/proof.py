"""Accounts for all that two views share: which parts do their keypoints confirm?

Inliers only count what agrees, and a poster gives as many as a room. Here they align the views,
and every keypoint in the overlap is asked for. Pixels are those of the working image.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

# These numbers were chosen on the test sequences.
_CELL_PX = 57  # about 7 by 5 cells in a view
_MIN_CELL_POINTS = 4  # A cell with fewer is too bare to tell.
_CONFIRMING_SHARE = 0.15  # of a cell's points; chance confirms about 0.02
_MIN_CELLS = 3  # One or two confirmed cells are no whole view.
_REACH_PX = 21  # from where the alignment expects a point
_PARALLAX_PX = 42  # An inlier's own shift counts for the points this near it.
_AFFINE_WEIGHT = 0.1  # in inliers: where there is none, the affine map holds

# From the best that a look-alike has had in the test sequences, to clearly better.
_AMPLE_CONFIRMED = (170, 240)
_AMPLE_COVERAGE = (0.7, 0.85)
_AMPLE_CONTRADICTED = (0.2, 0.3)  # Here less is better.


@dataclass(frozen=True)
class Proof:
    confirmed: int = 0  # keypoints whose most alike one lies where the alignment expects it
    coverage: float = 0.0  # the share of the overlap's cells that they confirm, bare ones left out


@dataclass(frozen=True)
class _Alignment:
    """Where the (N, 2) keypoints of one view should be in the other."""

    expected: np.ndarray
    is_shared: np.ndarray  # (N,): that spot is in view


def prove(
    query_xy: np.ndarray, match_xy: np.ndarray, inliers: np.ndarray, most_alike: np.ndarray
) -> Proof:
    """`inliers` and `most_alike` are (N, 2) pairs: index in the query, index in the match."""
    forwards = _aligned(query_xy, match_xy, inliers)
    backwards = _aligned(match_xy, query_xy, inliers[:, ::-1])

    in_query, in_match = most_alike.T
    misses_px = np.linalg.norm(forwards.expected[in_query] - match_xy[in_match], axis=1)
    in_query, in_match = most_alike[misses_px < _REACH_PX].T
    of_query = _coverage(query_xy, forwards.is_shared, in_query)
    of_match = _coverage(match_xy, backwards.is_shared, in_match)
    return Proof(len(in_query), (of_query + of_match) / 2)


def ampleness(confirmed: ArrayLike, coverage: ArrayLike, contradicted: ArrayLike) -> np.ndarray:
    """From 0 to 1: whether one pair of images is proof enough. The last is by their patches."""
    return (
        np.interp(np.asarray(confirmed), _AMPLE_CONFIRMED, (0, 1))
        * np.interp(np.asarray(coverage), _AMPLE_COVERAGE, (0, 1))
        * np.interp(np.asarray(contradicted), _AMPLE_CONTRADICTED, (1, 0))
    )


def _aligned(xy: np.ndarray, other_xy: np.ndarray, inliers: np.ndarray) -> _Alignment:
    """An affine map, and what the inliers around a cell add to it, so that parallax is followed."""
    own, other = inliers.T
    padded = np.column_stack([xy, np.ones(len(xy))])
    affine, *_ = np.linalg.lstsq(padded[own], other_xy[other], rcond=None)
    expected = padded @ affine

    cells = _cells(xy)
    counts = np.maximum(np.bincount(cells), 1)
    x, y = (np.bincount(cells, axis) / counts for axis in xy.T)
    squared_px = (x[:, None] - xy[own, 0]) ** 2 + (y[:, None] - xy[own, 1]) ** 2
    weights = np.exp(-squared_px / (2 * _PARALLAX_PX**2))
    weights /= weights.sum(1, keepdims=True) + _AFFINE_WEIGHT
    expected += (weights @ (other_xy[other] - expected[own]))[cells]

    # The outermost keypoints stand in for the image's edges, which a view need not keep.
    is_shared = ((expected >= other_xy.min(0)) & (expected <= other_xy.max(0))).all(1)
    return _Alignment(expected, is_shared)


def _cells(xy: np.ndarray) -> np.ndarray:
    """The number of each point's cell."""
    column, row = ((xy - xy.min(0)) // _CELL_PX).astype(int).T
    return row * (column.max() + 1) + column


def _coverage(xy: np.ndarray, is_shared: np.ndarray, confirmed: np.ndarray) -> float:
    cells = _cells(xy)
    points = np.bincount(cells, is_shared)
    found = np.bincount(cells[confirmed], minlength=len(points))
    can_tell = points >= _MIN_CELL_POINTS
    is_confirmed = can_tell & (found >= _CONFIRMING_SHARE * points)
    return float(is_confirmed.sum() / max(can_tell.sum(), _MIN_CELLS))
