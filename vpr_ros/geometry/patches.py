"""Verification that survives day and night: do the network's patches match, and in the same arrangement?"""

import numpy as np

from vpr_ros.features.appearance import GRID, unit

_Y, _X = np.divmod(np.arange(GRID[0] * GRID[1], dtype=np.int16), GRID[1])
_NEIGHBOURS = (np.abs(_X[:, None] - _X) <= 2) & (np.abs(_Y[:, None] - _Y) <= 2) & ~np.eye(len(_X), dtype=bool)
_SHARES = (_NEIGHBOURS / _NEIGHBOURS.sum(1, keepdims=True)).astype(np.float32)


def agreement(query: np.ndarray, match: np.ndarray) -> float:
    """0 to 1: the share of neighbouring patch pairs that both have a mutual match and moved alike.

    `query` has unit float32 rows; `match` is as stored. Unrelated views score under 0.02, the same place 0.05 to 0.6.
    """
    similarity = query @ unit(match).T
    best = similarity.argmax(1)
    top = similarity[np.arange(len(best)), best]
    mutual = np.flatnonzero((top >= similarity.max(0)[best]) & (top > 0))
    shares = _SHARES[mutual][:, mutual] * _alike(_Y[best[mutual]] - _Y[mutual])
    direct, mirrored = (float((shares * _alike(_X[best[mutual]] - sign * _X[mutual])).sum()) for sign in (1, -1))
    # The network hardly tells left from right, and the two wings of a building are often mirror images.
    return direct / max(int(query.any(1).sum()), 1) if mirrored < 0.8 * direct else 0.0


def _alike(shifts: np.ndarray) -> np.ndarray:
    return np.abs(shifts[:, None] - shifts) <= 1
