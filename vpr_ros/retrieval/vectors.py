"""Steps on (images, dimensions) vectors, and the ways to compare them."""

import numpy as np
from scipy.spatial.distance import cdist

from vpr_ros.features.appearance import projection, unit
from vpr_ros.index.vocabulary import cluster_centres, nearest_centre

# The statistics of all images count as this many of a group's own. Otherwise, nothing would be
# left of a group of one.
_PRIOR_IMAGES = 3
# Of the mean deviation. It is added to each, so that a nearly constant dimension stays small.
_DEVIATION_FLOOR = 0.1
_TINY = 1e-9  # for images that are all the same
_CLUSTER_ITERATIONS = 10
# The ridge's penalty. A direction that many more images than this share is damped. Chosen on the
# two-pass sequences, where 20 does nearly as well.
_RIDGE_IMAGES = 10


def standardized(group: np.ndarray, everything: np.ndarray) -> np.ndarray:
    """Takes away what the images of a group have in common, such as the light or the season."""
    mean = _blended(group.mean(axis=0), everything.mean(axis=0), len(group))
    deviation = np.sqrt(_blended(group.var(axis=0), everything.var(axis=0), len(group)))
    return (group - mean) / (deviation + _DEVIATION_FLOOR * deviation.mean() + _TINY)


def centred_sets(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two sets of arrays of any shape, each less its mean."""
    overall = (first.sum(axis=0) + second.sum(axis=0)) / (len(first) + len(second))
    return (
        first - _blended(first.mean(axis=0), overall, len(first)),
        second - _blended(second.mean(axis=0), overall, len(second)),
    )


def _blended(own: np.ndarray, overall: np.ndarray, images: int) -> np.ndarray:
    return (images * own + _PRIOR_IMAGES * overall) / (images + _PRIOR_IMAGES)


def standardized_by_cluster(vectors: np.ndarray, everything: np.ndarray, count: int) -> np.ndarray:
    """For a set with several conditions, which differ more than its places do."""
    centred = vectors - vectors.mean(axis=0)
    outermost = centred[np.argmax(np.linalg.norm(centred, axis=1))]
    in_line = vectors[np.argsort(centred @ outermost)]  # so that the first centres lie far apart
    clusters = nearest_centre(vectors, cluster_centres(in_line, count, _CLUSTER_ITERATIONS))

    result = np.empty_like(vectors)
    for cluster in np.unique(clusters):
        members = clusters == cluster
        result[members] = standardized(vectors[members], everything)
    return result


def principal_components(
    database: np.ndarray, queries: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Both sets along the database's main axes. It has no more of those than it has images."""
    mean = database.mean(axis=0)
    _, _, axes = np.linalg.svd(database - mean, full_matrices=False)
    basis = axes[:count].T
    return (database - mean) @ basis, (queries - mean) @ basis


def randomly_projected(vectors: np.ndarray, count: int) -> np.ndarray:
    dimensions = vectors.shape[1]
    return vectors @ projection(dimensions, count) if count < dimensions else vectors


def sequences(vectors: np.ndarray, length: int) -> np.ndarray:
    """Each vector joined with those before and after it. The first and the last are repeated."""
    offsets = np.arange(length) - length // 2
    members = np.clip(np.arange(len(vectors))[:, None] + offsets, 0, len(vectors) - 1)
    return vectors[members].reshape(len(vectors), -1)


def place_classifiers(database: np.ndarray) -> np.ndarray:
    """For each image, the weights of a ridge regression that gives 1 for it and 0 for the others.

    They stress what tells a place from the rest of the database, which must therefore be complete.
    """
    vectors = unit(database)
    count, dimensions = vectors.shape
    penalty = _RIDGE_IMAGES * np.eye(min(count, dimensions), dtype=np.float32)
    # The two forms give the same weights. Each solves the smaller system.
    if count <= dimensions:
        return np.linalg.solve(vectors @ vectors.T + penalty, vectors)
    return np.linalg.solve(vectors.T @ vectors + penalty, vectors.T).T


def cosines(database: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return unit(database) @ unit(queries).T


def negated_differences(database: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Minus the mean absolute difference."""
    sums = cdist(database, queries, "cityblock").astype(np.float32)
    return sums / -database.shape[1]
