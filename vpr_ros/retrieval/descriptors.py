"""One vector for each image. Patches come as (images, patches, PATCH_SIZE), of unit length."""

import functools

import cv2
import numpy as np

from vpr_ros.features.appearance import GRID, PATCH_SIZE, grid_descriptor, projection, unit
from vpr_ros.index.vocabulary import cluster_centres, nearest_centre
from vpr_ros.retrieval.method import HDC_SIZE, THUMBNAIL_SIZE

# Anchors down and across the image. Patches further apart than two anchors do not match.
_HDC_ANCHORS = (4, 5)
_HDC_SEED = 0

_VLAD_TRAINING_IMAGES = 300  # They have over a thousand patches for each word, by default.
_VLAD_ITERATIONS = 10

_THUMBNAIL_PATCH_PX = 8  # as in SeqSLAM
_MIN_CONTRAST = 1.0  # in grey levels; keeps the noise of a flat patch small


def grid(patches: np.ndarray) -> np.ndarray:
    return np.array([grid_descriptor(image) for image in patches])


def hdc(patches: np.ndarray) -> np.ndarray:
    """Multiplying by a code of signs binds a patch to its position, and a sum bundles them."""
    spread = projection(PATCH_SIZE, HDC_SIZE)
    codes = position_codes()
    return np.array([np.einsum("pd,pd->d", image @ spread, codes) for image in patches])


@functools.cache
def position_codes() -> np.ndarray:
    """(patches, HDC_SIZE) signs. The nearer two patches lie, the more of their signs agree."""
    rng = np.random.default_rng(_HDC_SEED)
    rows = _axis_codes(GRID[0], _HDC_ANCHORS[0], rng)
    columns = _axis_codes(GRID[1], _HDC_ANCHORS[1], rng)
    return (rows[:, None] * columns).reshape(-1, HDC_SIZE)


def _axis_codes(positions: int, anchors: int, rng: np.random.Generator) -> np.ndarray:
    """A position takes its signs from the two anchors around it, more from the nearer."""
    anchor_codes = rng.choice(np.array([-1, 1], np.float32), (anchors, HDC_SIZE))
    places = (np.arange(positions) + 0.5) / positions * (anchors - 1)
    before = places.astype(int)
    takes_next = rng.random(HDC_SIZE) < (places - before)[:, None]
    return np.where(takes_next, anchor_codes[before + 1], anchor_codes[before])


def vlad_words(patches: np.ndarray, count: int) -> np.ndarray:
    """(count, PATCH_SIZE) centres. They do not depend on the order of the images."""
    by_content = np.argsort(patches[:, :, 0].sum(axis=1, dtype=float))
    stride = -(-len(patches) // _VLAD_TRAINING_IMAGES)
    sample = patches[by_content[::stride]].reshape(-1, PATCH_SIZE)
    return cluster_centres(sample, count, _VLAD_ITERATIONS)


def vlad(patches: np.ndarray, words: np.ndarray) -> np.ndarray:
    """For each word, the direction in which the patches nearest to it differ from it."""
    vectors = []
    for image in patches:
        nearest = nearest_centre(image, words)
        membership = (nearest == np.arange(len(words))[:, None]).astype(np.float32)
        residuals = membership @ (image - words[nearest])
        vectors.append(unit(residuals).ravel())
    return np.array(vectors)


def thumbnail(grey: np.ndarray) -> np.ndarray:
    """A tiny copy of one image, in which each square patch has zero mean and unit deviation."""
    small = cv2.resize(grey, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
    side = _THUMBNAIL_PATCH_PX
    patches = small.reshape(len(small) // side, side, -1, side)
    centred = patches - patches.mean(axis=(1, 3), keepdims=True)
    contrast = np.maximum(centred.std(axis=(1, 3), keepdims=True), _MIN_CONTRAST)
    return (centred / contrast).ravel()
