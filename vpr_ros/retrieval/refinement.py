"""Steps on a similarity matrix."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.sparse import csr_matrix, identity

from vpr_ros.matching.patches import agreements
from vpr_ros.retrieval.chance import Chance

# The patches' agreement that counts as much as one deviation of a descriptor's chance scores.
# Unrelated views reach about twice this.
AGREEMENT_PER_DEVIATION = 0.01

# Milford and Wyeth's speeds (2012), in database images for each query.
_SPEEDS = (0.8, 0.9, 1.0, 1.1, 1.2)
_CONTRAST_WINDOW = 21  # database images; wider than the peak of one place
_TINY = 1e-6  # for a window that is the same everywhere


def combined(matrices: Sequence[np.ndarray]) -> np.ndarray:
    """A mean in which each matrix has the same spread, so that no descriptor drowns another."""
    if len(matrices) == 1:
        return matrices[0]
    weights = [1 / Chance.of(matrix).deviation for matrix in matrices]
    shares = [weight / sum(weights) for weight in weights]
    return np.sum([share * matrix for share, matrix in zip(shares, matrices, strict=True)], axis=0)


def with_neighbours(
    similarity: np.ndarray, within_database: np.ndarray, within_queries: np.ndarray, count: int
) -> np.ndarray:
    """Images that look alike within a set show one place, so they should match the same images."""
    over_database = _averaging(within_database, count) @ similarity
    return (_averaging(within_queries, count) @ over_database.T).T


def _averaging(within: np.ndarray, count: int) -> csr_matrix:
    """Each row gives half of its weight to its own image, and half to the most similar others."""
    size = len(within)
    count = min(count, size - 1)
    own = identity(size, np.float32, "csr")
    if not count:
        return own

    others = within.copy()
    np.fill_diagonal(others, -np.inf)
    nearest = np.concatenate([np.argsort(-row, kind="stable")[:count].copy() for row in others])
    rows = np.arange(size).repeat(count)
    weights = np.full(len(rows), 1 / count, np.float32)
    return (own + csr_matrix((weights, (rows, nearest)), (size, size))) / 2


def reranked(
    similarity: np.ndarray, database_patches: np.ndarray, query_patches: np.ndarray, count: int
) -> np.ndarray:
    """Each query's best few gain by how well their patches agree. No other pair overtakes them."""
    gain = Chance.of(similarity).deviation / AGREEMENT_PER_DEVIATION
    result = similarity.copy()
    for query, patches in enumerate(query_patches):
        best = np.argsort(-similarity[:, query], kind="stable")[:count]
        result[best, query] += gain * agreements(patches, list(database_patches[best]))
    return result


def seqslam(similarity: np.ndarray, length: int) -> np.ndarray:
    """For each pair, the mean along the best straight line through it.

    Both sets must be in the order of travel. Beyond their ends, a line finds chance scores.
    """
    enhanced = _contrast_enhanced(similarity)
    rows, columns = enhanced.shape
    margin = int(np.ceil(max(_SPEEDS) * length))
    padded = np.pad(enhanced, margin)

    best = np.full_like(enhanced, -np.inf)
    for speed in _SPEEDS:
        sums = np.zeros_like(enhanced)
        for offset in range(-(length // 2), length - length // 2):
            top = margin + round(speed * offset)
            left = margin + offset
            sums += padded[top : top + rows, left : left + columns]
        best = np.maximum(best, sums / length)
    return best


def _contrast_enhanced(similarity: np.ndarray) -> np.ndarray:
    """How far each score stands out from those of the database images around it."""
    centred = similarity - similarity.mean(axis=0)  # keeps the squares precise
    mean = uniform_filter1d(centred, _CONTRAST_WINDOW, axis=0)
    variance = uniform_filter1d(centred**2, _CONTRAST_WINDOW, axis=0) - mean**2
    return (centred - mean) / (np.sqrt(variance.clip(min=0)) + _TINY)
