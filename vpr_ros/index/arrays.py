"""Arrays that grow a row at a time, and their highest entries."""

import numpy as np


def grown(array: np.ndarray, length: int) -> np.ndarray:
    """`array` with room for at least `length` rows. New rows are zero."""
    if length <= len(array):
        return array
    capacity = max(length, 2 * len(array))
    larger = np.zeros((capacity, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def highest(scores: np.ndarray, k: int) -> np.ndarray:
    """The places of the k highest scores, highest first."""
    best = np.arange(len(scores))
    if len(scores) > k:
        best = np.argpartition(-scores, k)[:k]
    return best[np.argsort(-scores[best], kind="stable")]
