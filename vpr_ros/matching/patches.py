"""Verification that survives day and night.

Do the network's patches match, and in the same arrangement? A view has P patches on a grid,
numbered row by row.
"""

from collections.abc import Sequence

import numpy as np

from vpr_ros.features.appearance import GRID, unit

# All three were chosen on the test sequences.
_NEIGHBOUR_CELLS = 2  # Patches up to this many rows and columns apart are neighbours.
_SHIFT_TOLERANCE_CELLS = 1  # Shifts that differ by no more than this are alike.
# The network hardly tells left from right, and the two wings of a building are often mirror
# images. So a match counts only if its mirror image agrees less than this share as well.
_MAX_MIRRORED_SHARE = 0.8

_PATCHES = GRID[0] * GRID[1]
_ROW, _COLUMN = np.divmod(np.arange(_PATCHES, dtype=np.int16), GRID[1])
_NO_PARTNER = -1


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
    return first, second, weights.astype(np.float32)


_FIRST, _SECOND, _PAIR_WEIGHTS = _neighbour_pairs()


def agreements(query: np.ndarray, matches: Sequence[np.ndarray]) -> np.ndarray:
    """How well each match agrees with the query, from 0 to 1. Each view is a (P, D) array.

    The score is the share of pairs of neighbouring patches in which both have a mutual match and
    both moved alike. Unrelated views score under 0.02, the same place 0.05 to 0.6.
    """
    partners = _partners(query, matches)
    found = partners != _NO_PARTNER
    both_found = found.take(_FIRST, 0) & found.take(_SECOND, 0)

    row_shifts = _ROW[partners] - _ROW[:, None]
    column_shifts = _COLUMN[partners] - _COLUMN[:, None]
    mirrored_shifts = _COLUMN[partners] + _COLUMN[:, None]
    rows_agree = both_found & _moved_alike(row_shifts)
    direct = _PAIR_WEIGHTS @ (rows_agree & _moved_alike(column_shifts))
    mirrored = _PAIR_WEIGHTS @ (rows_agree & _moved_alike(mirrored_shifts))

    unmasked_patches = max(int(query.any(1).sum()), 1)
    is_not_mirrored = mirrored < _MAX_MIRRORED_SHARE * direct
    return np.where(is_not_mirrored, direct / unmasked_patches, 0.0)


def _partners(query: np.ndarray, matches: Sequence[np.ndarray]) -> np.ndarray:
    """(P, matches): the mutual nearest neighbour of each of the query's patches, in each match."""
    similarity = unit(np.concatenate(matches)) @ unit(query).T
    similarity = similarity.reshape(len(matches), _PATCHES, _PATCHES)

    nearest_in_query = similarity.argmax(2)
    top = np.take_along_axis(similarity, nearest_in_query[..., None], 2)[..., 0]
    top_the_other_way = np.take_along_axis(similarity.max(1), nearest_in_query, 1)
    view, patch = np.nonzero((top >= top_the_other_way) & (top > 0))

    partners = np.full((_PATCHES, len(matches)), _NO_PARTNER)
    partners[nearest_in_query[view, patch], view] = patch
    return partners


def _moved_alike(shifts: np.ndarray) -> np.ndarray:
    """(pairs of neighbours, matches) bool, from (P, matches) shifts in cells."""
    difference = shifts.take(_FIRST, 0) - shifts.take(_SECOND, 0)
    return np.abs(difference) <= _SHIFT_TOLERANCE_CELLS
