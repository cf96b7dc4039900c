"""Verification that survives day and night.

Do the network's patches match, and in the same arrangement? A view has P patches on a grid,
numbered row by row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vpr_ros.core.compiled import Flags1, Floats3, SignedBytes2, SignedBytes3, compiled, helper
from vpr_ros.core.offload import offloadable
from vpr_ros.core.products import COLUMNS, invert_3x3, multiply
from vpr_ros.features.appearance import GRID, unit

# These were chosen on the test sequences.
NOISE_AGREEMENT = 0.018  # what unrelated views reach
PROMISING_AGREEMENT = 0.035  # twice that
_NEIGHBOUR_CELLS = 2  # Patches up to this many rows and columns apart are neighbours.
_SHIFT_TOLERANCE_CELLS = 1  # Shifts that differ by no more than this are alike.

# The alignment of two views is drawn towards a plain shift with this weight, which is about that
# of one well-matched patch at the edge of the view.
_STIFFNESS = np.diag([2.0, 2.0, 1e-6])
# A patch is contradicted by how far its cosine falls short of what the best of the view reach. That
# yardstick takes the light into account. At the second share it is not at all, at the first fully.
_TOP_SHARE = 0.1
_CONTRADICTED_SHARES = (0.35, 0.65)
_BARE_SHARE = 0.4  # of a view's patches, by their keypoints. A bare wall matches any other.
_LEAST_TOP = 0.1  # keeps a pair without any likeness from dividing by zero

_PATCHES = GRID[0] * GRID[1]
_WIDTH = _PATCHES + -_PATCHES % COLUMNS  # of a product, whose other patches are zeros
_ROW, _COLUMN = np.divmod(np.arange(_PATCHES), GRID[1])
_NO_PARTNER = -1
_TINY = np.float32(1e-9)
_ALL = np.ones(_PATCHES, bool)
# (P, 3): each patch's row and column from the centre of the grid, and a 1.
_CENTRED = np.column_stack([_ROW - _ROW.mean(), _COLUMN - _COLUMN.mean(), np.ones(_PATCHES)])


@dataclass(frozen=True)
class PatchMatch:
    # The share of pairs of neighbouring patches in which both have a mutual match and both moved
    # alike. Unrelated views score under 0.02, the same place 0.05 to 0.6.
    agreement: float = 0.0
    likeness: float = 0.0  # the median cosine of the patches that lie on each other once aligned
    # The share of those that are far less alike than the best. It is high if only a part of the
    # view is the same, such as a poster or the floor.
    contradicted: float = 0.0
    # The agreement with the match's mirror image. The network hardly tells left from right, and the
    # two wings of a building are often mirror images.
    mirrored: float = 0.0


def _neighbour_pairs() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first and second patch of each pair of neighbours, and the pair's weight.

    Each patch shares a weight of 1 equally among its pairs.
    """
    rows_are_near = np.abs(_ROW[:, None] - _ROW) <= _NEIGHBOUR_CELLS
    columns_are_near = np.abs(_COLUMN[:, None] - _COLUMN) <= _NEIGHBOUR_CELLS
    are_neighbours = rows_are_near & columns_are_near & ~np.eye(_PATCHES, dtype=bool)

    first, second = np.nonzero(np.triu(are_neighbours))
    shares = 1 / are_neighbours.sum(1)
    weights = shares[first] + shares[second]
    return first.copy(), second.copy(), weights  # Numba keeps only contiguous constants.


_FIRST, _SECOND, _PAIR_WEIGHTS = _neighbour_pairs()


class _Motion(NamedTuple):
    """How the query's patches have moved in one match."""

    shifts: np.ndarray  # (P, 2): in rows and columns
    support: np.ndarray  # (P,): the weight of each patch's neighbours that moved alike
    mirrored: float  # the whole of that weight, for the match's mirror image


def compare_patches(
    query: np.ndarray, matches: Sequence[np.ndarray], can_tell: np.ndarray = _ALL
) -> list[PatchMatch]:
    """Each view is a (P, D) int8 array, which is zero where it is masked.

    Only the query's patches that `can_tell` marks may contradict.
    """
    unmasked = max(int(query.any(1).sum()), 1)
    rows, _ = _compared(similarities(np.array(matches), query), can_tell)
    return [
        PatchMatch(support / unmasked, likeness, contradicted, mirrored / unmasked)
        for support, likeness, contradicted, mirrored in rows.tolist()
    ]


def textured(xy: np.ndarray, size: Sequence[float]) -> np.ndarray:
    """(P,) bool: the patches that are not bare, by the keypoints of an image of this size."""
    column, row = (xy / size * GRID[::-1]).astype(int).T
    patch = row.clip(0, GRID[0] - 1) * GRID[1] + column.clip(0, GRID[1] - 1)
    counts = np.bincount(patch, minlength=_PATCHES)
    return counts >= max(np.sort(counts)[round(_BARE_SHARE * _PATCHES)], 1)


def agreements(query: np.ndarray, matches: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([each.agreement for each in compare_patches(query, matches)])


def alignment(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The (3, 3) affine map that takes (x, y, 1) in one view to the same spot in another.

    x and y run from -0.5 to 0.5 across a view.
    """
    _, (shifts,) = _compared((unit(target) @ unit(source).T)[None], _ALL)
    in_cells = np.eye(3)
    in_cells[:2] += shifts
    to_cells = np.array([[0, GRID[0], 0], [GRID[1], 0, 0], [0, 0, 1]])
    return np.linalg.solve(to_cells, in_cells @ to_cells)


@offloadable
def similarities(matches: np.ndarray, query: np.ndarray) -> np.ndarray:
    """(matches, the match's patches, the query's) cosines. More than P of either are filler.

    What all of a view's patches share is taken off. That would make any two of one scene alike.
    """
    return _similarities(matches, query)


@compiled
def _similarities(matches: SignedBytes3, query: SignedBytes2) -> np.ndarray:
    columns = _centred(query).T.copy()
    cosines = np.empty((len(matches), _WIDTH, _WIDTH), np.float32)
    for match in range(len(matches)):
        multiply(_centred(matches[match]), columns, cosines[match])
    return cosines


@helper
def _centred(view: np.ndarray) -> np.ndarray:
    size = view.shape[1]
    patches = np.zeros((_WIDTH, size), np.float32)
    total = np.zeros(size, np.float32)
    is_visible = np.zeros(_PATCHES, np.bool_)
    visible = np.float32(0)
    for patch in range(_PATCHES):
        for n in range(size):
            patches[patch, n] = view[patch, n]
        is_visible[patch] = _make_unit(patches, patch) > 0
        visible += np.float32(is_visible[patch])
        for n in range(size):
            total[n] += patches[patch, n]

    for patch in range(_PATCHES):
        if is_visible[patch]:
            for n in range(size):
                patches[patch, n] -= total[n] / visible
            _make_unit(patches, patch)
    return patches


@helper
def _make_unit(patches: np.ndarray, patch: int) -> float:
    """Returns the length that it had."""
    squares = np.float32(0)
    for n in range(patches.shape[1]):
        squares += patches[patch, n] * patches[patch, n]
    length = np.sqrt(squares)
    for n in range(patches.shape[1]):
        patches[patch, n] /= length + _TINY
    return length


@compiled
def _compared(cosines: Floats3, can_tell: Flags1) -> tuple[np.ndarray, np.ndarray]:
    """For each match, PatchMatch's fields with the agreements as sums, and `_affine_fit`."""
    rows = np.zeros((len(cosines), 4))
    affines = np.zeros((len(cosines), 2, 3))
    for match in range(len(cosines)):
        motion = _motion(_partners(cosines[match]))
        _affine_fit(motion, affines[match])
        likeness, contradicted = _likeness(_aligned(cosines[match], affines[match]), can_tell)
        rows[match, 0] = motion.support.sum()
        rows[match, 1] = likeness
        rows[match, 2] = contradicted
        rows[match, 3] = motion.mirrored
    return rows, affines


@helper
def _partners(cosines: np.ndarray) -> np.ndarray:
    """(P,): the mutual nearest neighbour of each of the query's patches."""
    ranks = cosines.view(np.int32)  # Positive floats are in the order of their bits.
    partners = np.zeros(_PATCHES, np.int32)
    of_query = np.zeros(_PATCHES, np.int32)
    of_match = np.zeros(_PATCHES, np.int32)
    for row in range(_PATCHES):
        highest = np.int32(0)
        for patch in range(_PATCHES):
            rank = ranks[row, patch]
            highest = max(highest, rank)
            best, partner = of_query[patch], partners[patch]  # Read first, the loop uses vectors.
            partners[patch] = np.int32(row) if rank > best else partner
            of_query[patch] = max(best, rank)
        of_match[row] = highest

    for patch in range(_PATCHES):
        if of_query[patch] == 0 or of_query[patch] < of_match[partners[patch]]:
            partners[patch] = _NO_PARTNER
        else:
            of_match[partners[patch]] += 1  # Of patches that tie, only the first gets it.
    return partners


@helper
def _motion(partners: np.ndarray) -> _Motion:
    shifts = np.zeros((_PATCHES, 2))
    for patch in range(_PATCHES):
        shifts[patch, 0] = _ROW[partners[patch]] - _ROW[patch]
        shifts[patch, 1] = _COLUMN[partners[patch]] - _COLUMN[patch]

    support = np.zeros(_PATCHES)
    mirrored = 0.0
    for pair in range(len(_PAIR_WEIGHTS)):
        a, b = _FIRST[pair], _SECOND[pair]
        if partners[a] == _NO_PARTNER or partners[b] == _NO_PARTNER:
            continue
        weight = _PAIR_WEIGHTS[pair] * _is_alike(shifts[a, 0] - shifts[b, 0])
        in_columns = shifts[a, 1] - shifts[b, 1]
        support[a] += weight / 2 * _is_alike(in_columns)
        support[b] += weight / 2 * _is_alike(in_columns)
        mirrored += weight * _is_alike(in_columns + 2 * (_COLUMN[a] - _COLUMN[b]))
    return _Motion(shifts, support, mirrored)


@helper
def _is_alike(difference_of_shifts: float) -> bool:
    return abs(difference_of_shifts) <= _SHIFT_TOLERANCE_CELLS


@helper
def _affine_fit(motion: _Motion, affine: np.ndarray) -> None:
    """Fills a (2, 3) map from _CENTRED to the shifts, of which each counts by its support.

    A second fit discounts the shifts that the first one missed.
    """
    covariance = np.empty((3, 3))
    for is_second in range(2):
        information = _STIFFNESS.copy()
        moments = np.zeros((2, 3))
        for patch in range(_PATCHES):
            if not motion.support[patch]:
                continue
            down = _shift(affine, 0, patch) - motion.shifts[patch, 0]
            across = _shift(affine, 1, patch) - motion.shifts[patch, 1]
            weight = motion.support[patch] ** 2 / (1 + is_second * (down**2 + across**2))
            for n in range(3):
                for m in range(3):
                    information[n, m] += weight * _CENTRED[patch, n] * _CENTRED[patch, m]
                for axis in range(2):
                    moments[axis, n] += weight * _CENTRED[patch, n] * motion.shifts[patch, axis]

        invert_3x3(information, covariance)
        affine[:] = 0
        for axis in range(2):
            for n in range(3):
                for m in range(3):
                    affine[axis, n] += covariance[n, m] * moments[axis, m]


@helper
def _shift(affine: np.ndarray, axis: int, patch: int) -> float:
    by_position = affine[axis, 0] * _CENTRED[patch, 0] + affine[axis, 1] * _CENTRED[patch, 1]
    return by_position + affine[axis, 2]


@helper
def _aligned(cosines: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """(P,): each patch's best cosine within a cell of where it should be, and at least 0.

    It is NaN outside the overlap, and for a masked patch, whose cosines are exactly 0.
    """
    aligned = np.empty(_PATCHES, np.float32)
    for patch in range(_PATCHES):
        row = int(np.rint(_ROW[patch] + _shift(affine, 0, patch)))
        column = int(np.rint(_COLUMN[patch] + _shift(affine, 1, patch)))
        aligned[patch] = np.nan
        if 0 <= row < GRID[0] and 0 <= column < GRID[1]:
            best = np.float32(-1)
            for y in range(max(row - 1, 0), min(row + 2, GRID[0])):
                for x in range(max(column - 1, 0), min(column + 2, GRID[1])):
                    best = max(best, cosines[y * GRID[1] + x, patch])
            if best:
                aligned[patch] = max(best, np.float32(0))
    return aligned


@helper
def _likeness(aligned: np.ndarray, can_tell: np.ndarray) -> tuple[float, float]:
    """The likeness and the contradicted share."""
    median = _reached_by(1 / 2, aligned)
    for patch in range(_PATCHES):
        if not can_tell[patch]:
            aligned[patch] = np.nan

    top = max(_reached_by(_TOP_SHARE, aligned), _LEAST_TOP)
    fully, not_at_all = _CONTRADICTED_SHARES
    contradicted = 0.0
    count = 0
    for cosine in aligned:
        if not np.isnan(cosine):
            contradicted += min(max((not_at_all - cosine / top) / (not_at_all - fully), 0), 1)
            count += 1
    return median, contradicted / max(count, 1)


@helper
def _reached_by(share: float, cosines: np.ndarray) -> float:
    """The cosine that this share of the patches reach, of those that are not NaN."""
    count = 0
    for patch in range(_PATCHES):
        count += cosines[patch] >= 0
    reached = np.float32(np.inf if count else 0)
    for cosine in cosines:
        if cosine < reached:
            higher = 0
            for patch in range(_PATCHES):
                higher += cosines[patch] > cosine
            if higher <= int(share * count):
                reached = cosine
    return float(reached)
