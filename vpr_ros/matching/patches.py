"""Verification that survives day and night: do the network's patches match, and in the same arrangement?"""

from collections.abc import Sequence

import numpy as np

from vpr_ros.features.appearance import GRID, unit

_Y, _X = np.divmod(np.arange(GRID[0] * GRID[1], dtype=np.int16), GRID[1])
_NEIGHBOURS = (
    (np.abs(_X[:, None] - _X) <= 2) & (np.abs(_Y[:, None] - _Y) <= 2) & ~np.eye(len(_X), dtype=bool)
)
_FIRST, _SECOND = np.nonzero(np.triu(_NEIGHBOURS))
_SHARES = (1 / _NEIGHBOURS.sum(1)[_FIRST] + 1 / _NEIGHBOURS.sum(1)[_SECOND]).astype(np.float32)


def agreements(query: np.ndarray, matches: Sequence[np.ndarray]) -> np.ndarray:
    """0 to 1 for each match: the share of neighbouring patch pairs that both have a mutual match and moved alike.

    Unrelated views score under 0.02, the same place 0.05 to 0.6.
    """
    similarity = (unit(np.concatenate(matches)) @ unit(query).T).reshape(
        len(matches), len(_X), len(_X)
    )
    best = similarity.argmax(2)
    top = np.take_along_axis(similarity, best[..., None], 2)[..., 0]
    view, patch = np.nonzero((top >= np.take_along_axis(similarity.max(1), best, 1)) & (top > 0))
    partner = np.full((len(_X), len(matches)), -1)  # of each of the query's patches, in each match
    partner[best[view, patch], view] = patch
    found = partner >= 0
    paired = found.take(_FIRST, 0) & found.take(_SECOND, 0) & _alike(_Y[partner] - _Y[:, None])
    direct, mirrored = (
        _SHARES @ (paired & _alike(_X[partner] - sign * _X[:, None])) for sign in (1, -1)
    )
    # The network hardly tells left from right, and the two wings of a building are often mirror images.
    return np.where(mirrored < 0.8 * direct, direct / max(int(query.any(1).sum()), 1), 0.0)


def _alike(shifts: np.ndarray) -> np.ndarray:
    return np.abs(shifts.take(_FIRST, 0) - shifts.take(_SECOND, 0)) <= 1
