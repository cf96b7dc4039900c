"""Verification that survives day and night.

Do the network's patches match, and in the same arrangement? A view has P patches on a grid,
numbered row by row.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from vpr_ros.features.appearance import GRID, unit

# These were chosen on the test sequences.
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
_ROW, _COLUMN = np.divmod(np.arange(_PATCHES, dtype=np.int16), GRID[1])
_NO_PARTNER = -1
_TINY = 1e-9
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
    return first, second, weights.astype(np.float32)


def _surroundings() -> np.ndarray:
    """(9, P): each patch and those that touch it. At the edge of the grid, some are repeated."""
    row_steps, column_steps = np.mgrid[-1:2, -1:2].reshape(2, -1, 1)
    rows = np.clip(_ROW + row_steps, 0, GRID[0] - 1)
    columns = np.clip(_COLUMN + column_steps, 0, GRID[1] - 1)
    return rows * GRID[1] + columns


_FIRST, _SECOND, _PAIR_WEIGHTS = _neighbour_pairs()
_SURROUNDINGS = _surroundings()
# (P, pairs of neighbours): shares a pair's weight between its two patches.
_IS_IN_PAIR = (np.arange(_PATCHES)[:, None] == _FIRST) | (np.arange(_PATCHES)[:, None] == _SECOND)
_PATCH_WEIGHTS = csr_matrix(_IS_IN_PAIR * _PAIR_WEIGHTS / 2)


@dataclass(frozen=True)
class _Motion:
    """How the query's patches have moved in each of several matches."""

    similarity: np.ndarray  # (matches, P of the match, P of the query)
    shifts: np.ndarray  # (matches, 2, P): in rows and columns
    support: np.ndarray  # (matches, P): the weight of each patch's neighbours that moved alike
    mirrored: np.ndarray  # (matches,): the whole of that weight, for the match's mirror image


def compare_patches(
    query: np.ndarray, matches: Sequence[np.ndarray], can_tell: np.ndarray | bool = True
) -> list[PatchMatch]:
    """Each view is a (P, D) array, which is zero where it is masked.

    Only the query's patches that `can_tell` marks may contradict.
    """
    motion = _motion(_centred(query), _centred(np.array(matches)))
    unmasked = _unmasked(query)
    likeness = _likeness(motion.similarity, _affine_fit(motion) @ _CENTRED.T, can_tell)
    rows = np.column_stack([motion.support.sum(1) / unmasked, likeness, motion.mirrored / unmasked])
    return [PatchMatch(*row) for row in rows.tolist()]


def textured(xy: np.ndarray, size: Sequence[float]) -> np.ndarray:
    """(P,) bool: the patches that are not bare, by the keypoints of an image of this size."""
    column, row = (xy / size * GRID[::-1]).astype(int).T
    patch = row.clip(0, GRID[0] - 1) * GRID[1] + column.clip(0, GRID[1] - 1)
    counts = np.bincount(patch, minlength=_PATCHES)
    return counts >= max(np.sort(counts)[round(_BARE_SHARE * _PATCHES)], 1)


def agreements(query: np.ndarray, matches: Sequence[np.ndarray]) -> np.ndarray:
    """Only the `agreement` of each of `compare_patches`' results, which takes less time."""
    motion = _motion(_centred(query), _centred(np.array(matches)))
    return motion.support.sum(1) / _unmasked(query)


def _unmasked(patches: np.ndarray) -> int:
    return max(int(patches.any(1).sum()), 1)


def alignment(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The (3, 3) affine map that takes (x, y, 1) in one view to the same spot in another.

    x and y run from -0.5 to 0.5 across a view.
    """
    (shifts,) = _affine_fit(_motion(unit(source), unit(target)[None]))
    in_cells = np.eye(3)
    in_cells[:2] += shifts
    to_cells = np.array([[0, GRID[0], 0], [GRID[1], 0, 0], [0, 0, 1]])
    return np.linalg.solve(to_cells, in_cells @ to_cells)


def _centred(views: np.ndarray) -> np.ndarray:
    """Less what all of a view's patches share. That would make any two of one scene seem alike."""
    patches = views.astype(np.float32)
    lengths = _lengths(patches)
    is_visible = lengths > 0
    patches *= is_visible / (lengths + _TINY)
    shares = is_visible / np.maximum(is_visible.sum(-2, keepdims=True), 1).astype(np.float32)
    patches -= shares.swapaxes(-1, -2) @ patches
    patches *= is_visible / (_lengths(patches) + _TINY)
    return patches


def _lengths(patches: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...d,...d->...", patches, patches))[..., None]


def _motion(query: np.ndarray, matches: np.ndarray) -> _Motion:
    """Takes patches of unit length."""
    similarity = matches.reshape(-1, query.shape[1]) @ query.T
    similarity = similarity.reshape(len(matches), _PATCHES, _PATCHES)
    partners = _partners(similarity)
    found = partners != _NO_PARTNER
    both_found = found.take(_FIRST, 0) & found.take(_SECOND, 0)

    row_shifts = _ROW[partners] - _ROW[:, None]
    column_shifts = _COLUMN[partners] - _COLUMN[:, None]
    mirrored_shifts = _COLUMN[partners] + _COLUMN[:, None]
    rows_agree = both_found & _moved_alike(row_shifts)
    support = _PATCH_WEIGHTS @ (rows_agree & _moved_alike(column_shifts))
    mirrored = _PAIR_WEIGHTS @ (rows_agree & _moved_alike(mirrored_shifts))

    shifts = np.stack([row_shifts.T, column_shifts.T], axis=1)
    return _Motion(similarity, shifts, np.ascontiguousarray(support.T), mirrored)


def _affine_fit(motion: _Motion) -> np.ndarray:
    """(matches, 2, 3): from _CENTRED to the shifts, of which each counts by its support.

    A second fit discounts the shifts that the first one missed.
    """
    shifts = motion.shifts.astype(float)

    def fit(weights: np.ndarray) -> np.ndarray:
        weighted = _CENTRED.T * weights[:, None]
        moments = weighted @ shifts.swapaxes(1, 2)
        return np.linalg.solve(weighted @ _CENTRED + _STIFFNESS, moments).swapaxes(1, 2)

    weights = motion.support**2
    misses = fit(weights) @ _CENTRED.T - shifts
    return fit(weights / (1 + (misses**2).sum(1)))


def _likeness(
    similarity: np.ndarray, shifts: np.ndarray, can_tell: np.ndarray | bool
) -> np.ndarray:
    """(matches, 2): the likeness and the contradicted share, of the patches in the overlap."""
    rows = np.rint(_ROW + shifts[:, 0]).astype(int)
    columns = np.rint(_COLUMN + shifts[:, 1]).astype(int)
    is_inside = (rows >= 0) & (rows < GRID[0]) & (columns >= 0) & (columns < GRID[1])
    around = _SURROUNDINGS.take(np.where(is_inside, rows * GRID[1] + columns, 0), axis=1)

    # Indices into the flattened similarities are faster than one index for each axis.
    in_first_row = np.arange(len(similarity))[:, None] * _PATCHES**2 + np.arange(_PATCHES)
    cosines = similarity.take(in_first_row + around * _PATCHES).max(0)
    counts = is_inside & (cosines != 0)  # A masked patch has a cosine of exactly 0.
    median = _reached_by(1 / 2, cosines, counts)

    counts &= can_tell
    top = np.maximum(_reached_by(_TOP_SHARE, cosines, counts), _LEAST_TOP)
    is_contradicted = counts * np.interp(cosines / top[:, None], _CONTRADICTED_SHARES, (1, 0))
    return np.column_stack([median, is_contradicted.sum(1) / np.maximum(counts.sum(1), 1)])


def _reached_by(share: float, cosines: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each match, the cosine that this share of the patches reach, of those that count."""
    best_first = -np.sort(-np.where(counts, cosines.clip(min=0), 0), axis=1)
    ranks = (share * counts.sum(1, keepdims=True)).astype(int)
    return np.take_along_axis(best_first, ranks, axis=1)[:, 0]


def _partners(similarity: np.ndarray) -> np.ndarray:
    """(P, matches): the mutual nearest neighbour of each of the query's patches, in each match."""
    nearest_in_query = similarity.argmax(2)
    top = np.take_along_axis(similarity, nearest_in_query[..., None], 2)[..., 0]
    top_the_other_way = np.take_along_axis(similarity.max(1), nearest_in_query, 1)
    view, patch = np.nonzero((top >= top_the_other_way) & (top > 0))

    partners = np.full((_PATCHES, len(similarity)), _NO_PARTNER)
    partners[nearest_in_query[view, patch], view] = patch
    return partners


def _moved_alike(shifts: np.ndarray) -> np.ndarray:
    """(pairs of neighbours, matches) bool, from (P, matches) shifts in cells."""
    difference = shifts.take(_FIRST, 0) - shifts.take(_SECOND, 0)
    return np.abs(difference) <= _SHIFT_TOLERANCE_CELLS
