"""How the camera's position in the map may change from one query to the next."""

import numpy as np

from vpr_ros.filter.measurements import Measurements

DIRECTIONS = (1, -1)  # along the map's chains
# A match advances by about the camera's step. It misses that by a fixed travel, because keyframes
# lie apart, and by a share of the step, because two passes measure theirs differently.
_MISS = 0.18
_MISS_PER_STEP = 0.24
# A camera that is swung about, or that takes another line, misses it by this many times more.
_LEAP = 5
_CELL = 0.5  # travel: the map is searched no more finely than this, however dense it is
_CELLS_AROUND = np.arange(-16, 21)  # enough to hold nearly all of a leap's probability


def paces(measurements: Measurements) -> np.ndarray:
    """(directions, previous candidates, candidates): the probability of each move that keeps pace.

    A row adds up to less than 1 where the map has a hole, or a keyframe was not a candidate.
    """
    return _moves(measurements, width=1)


def leaps(measurements: Measurements) -> np.ndarray:
    """The same, for a move that does not."""
    return _moves(measurements, width=_LEAP)


def shares(measurements: Measurements) -> np.ndarray:
    """Candidates that lie on one spot, such as those of several passes, share its probability."""
    overlaps = np.maximum(1 - np.abs(measurements.offsets) / _CELL, 0)
    return 1 / overlaps.sum(1)


def _moves(measurements: Measurements, width: float) -> np.ndarray:
    step = min(measurements.step, 1)
    miss = width * (_MISS + _MISS_PER_STEP * step)

    def density(ahead: np.ndarray) -> np.ndarray:
        return np.exp(-np.abs(ahead - step) / miss)

    cell = np.maximum(measurements.pairs["spacing"], _CELL)
    whole = density(np.multiply.outer(cell, _CELLS_AROUND)).sum(1)
    ahead = np.multiply.outer(DIRECTIONS, measurements.moves)
    probabilities = density(ahead) * shares(measurements) / whole
    return probabilities / np.maximum(probabilities.sum(-1, keepdims=True), 1)
