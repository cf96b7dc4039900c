"""Finds, for each descriptor of one view, the nearest of another view's."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.core.compiled import Bytes2, compiled, helper
from vpr_ros.core.offload import offloadable
from vpr_ros.core.products import COLUMNS, ROWS, multiply
from vpr_ros.features.local import LocalFeatures

_ONE = 1 << 24  # a cosine of 1. The largest of some integers is found faster than that of floats.


@dataclass(frozen=True)
class Nearest:
    """For each of the query's descriptors, the nearest of the match's."""

    index: np.ndarray
    cosine: np.ndarray
    second_cosine: np.ndarray  # that of the next nearest
    is_mutual: np.ndarray


@offloadable
def nearest_descriptors(query: LocalFeatures, match: LocalFeatures) -> Nearest:
    found, of_match = _nearest(query.descriptors, match.descriptors)
    index, top, second = found[:, : len(query.points)]
    return Nearest(index, top / _ONE, second / _ONE, top >= of_match[index])


@compiled
def _nearest(query: Bytes2, match: Bytes2) -> tuple[np.ndarray, np.ndarray]:
    """The query's index, cosine and second cosine as rows, and the match's highest cosines."""
    query_quads, query_scales = _as_quads(query)
    match_quads, match_scales = _as_quads(match)
    columns = query_quads.T.copy()
    found = np.zeros((3, len(query_quads)), np.int32)
    index, top, second = found[0], found[1], found[2]
    of_match = np.zeros(len(match), np.int32)
    products = np.empty((ROWS, len(query_quads)), np.int32)
    for row in range(len(match)):
        if row % ROWS == 0:
            multiply(match_quads[row : row + ROWS], columns, products)
        sums = products[row % ROWS]
        scale = match_scales[row] * np.float32(_ONE)
        highest = np.int32(0)
        for n in range(len(sums)):
            cosine = np.int32(np.float32(sums[n]) * query_scales[n] * scale)
            highest = max(highest, cosine)
            best, best_row = top[n], index[n]  # Read first, the loop uses vectors.
            second[n] = max(second[n], min(cosine, best))
            index[n] = np.int32(row) if cosine > best else best_row
            top[n] = max(best, cosine)
        of_match[row] = highest
    return found, of_match


@helper
def _as_quads(descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Also one over each one's length. Rows of zeros fill both up to a product's size."""
    count, dimension = descriptors.shape
    levels = np.zeros((count + -count % COLUMNS, dimension), np.uint8)
    scales = np.zeros(len(levels), np.float32)
    for row in range(count):
        squares = np.float32(0)
        for n in range(dimension):
            level = np.uint8(descriptors[row, n] >> 4)  # The low bits say nothing.
            levels[row, n] = level
            squares += np.float32(level) * np.float32(level)
        scales[row] = 1 / np.sqrt(max(squares, np.float32(1)))
    return levels.view(np.int32), scales
