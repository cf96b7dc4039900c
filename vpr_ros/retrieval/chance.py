"""What unrelated images score. Nearly all pairs of a similarity matrix are unrelated."""

from dataclasses import dataclass

import numpy as np

_DEVIATIONS_PER_MEDIAN = 1.4826  # the standard over the median absolute deviation of a Gaussian
_TINY = 1e-6  # for a matrix that is the same everywhere


@dataclass(frozen=True)
class Chance:
    """A Gaussian, fitted so that the few true matches do not move it."""

    mean: float
    deviation: float

    @staticmethod
    def of(similarity: np.ndarray) -> "Chance":
        median = float(np.median(similarity))
        deviation = _DEVIATIONS_PER_MEDIAN * float(np.median(np.abs(similarity - median)))
        # The tree scores 0 for most pairs of a large set, which leaves no median deviation.
        return Chance(median, deviation or max(float(similarity.std()), _TINY))

    def deviations_above(self, similarity: np.ndarray) -> np.ndarray:
        return (similarity - self.mean) / self.deviation
