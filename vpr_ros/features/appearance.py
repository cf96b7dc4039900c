"""Turns the network's patch tokens into a global descriptor and small patch descriptors.

The constants here are part of the map format, since stored descriptors depend on them.
"""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np

# Rows and columns of patches. Every image is stretched to this grid, so that cameras compare.
GRID = (10, 14)
TOKEN_SIZE = 384  # components of one of DINOv2-small's tokens
PATCH_SIZE = 128  # components that a map keeps of each token

# The global descriptor pools the patches in a coarse grid of cells. The grid, and the width of
# each cell's Gaussian window, were chosen on the test sequences.
_CELL_ROWS = 2
_CELL_COLUMNS = 3
_WINDOW_SIGMA_CELLS = 0.4
DESCRIPTOR_SIZE = _CELL_ROWS * _CELL_COLUMNS * PATCH_SIZE

# A step is 0 where the mean cosine between two keyframes' tokens is _STILL_LIKENESS, and reaches 1
# where it is lower by _LIKENESS_RANGE. Both were chosen on the test sequences. They give the steps
# that released maps hold, whose noisier network saw any two keyframes as a little less alike.
_STILL_LIKENESS = 0.945
_LIKENESS_RANGE = 0.345
MIN_STEP = 0.05  # Above 0, so that every keyframe adds some travel.

_MEMORY = 30  # keyframes over which the running mean forgets; chosen on the test sequences
# The mean's starting value counts as this many keyframes. With none, the mean would equal the
# first keyframe, and leave nothing of it.
_PRIOR_KEYFRAMES = 3
_STEP_EXPONENT = 0.5  # A small step still counts for something. Stored maps depend on this.

_TINY = 1e-9  # keeps a vector of zeros from being divided by zero


@dataclass(frozen=True)
class Appearance:
    """How a keyframe looks to the network. Only the direction of each vector counts."""

    descriptor: np.ndarray  # (DESCRIPTOR_SIZE,) int8
    patches: np.ndarray  # (patches, PATCH_SIZE) int8; zero where masked
    step: float  # how far the view moved since the last keyframe: 0 not at all, 1 beyond telling


def unit(vectors: np.ndarray) -> np.ndarray:
    """The vectors along the last axis at length 1, in float32. Zero stays zero."""
    vectors = vectors.astype(np.float32, copy=False)
    lengths = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))
    return vectors / np.maximum(lengths, _TINY)[..., None]


def quantize(vectors: np.ndarray) -> np.ndarray:
    """The vectors along the last axis in int8, each scaled to fill the range."""
    largest = np.abs(vectors).max(axis=-1, keepdims=True)
    scale = 127 / np.maximum(largest, _TINY)
    return np.rint(vectors * scale).astype(np.int8)


@functools.cache
def projection(source: int, target: int) -> np.ndarray:
    """A fixed random (source, target) matrix with orthonormal columns or rows.

    Stored maps depend on it, so its signs come from a hash: NumPy's generators may change between
    versions.
    """
    seed = f"vpr_ros {source} {target}".encode()
    digest = hashlib.shake_128(seed).digest(source * target)
    bits = np.frombuffer(digest, np.uint8) & 1
    signs = bits.reshape(max(source, target), -1) * 2.0 - 1

    triangle = np.linalg.cholesky(signs.T @ signs)
    basis = np.linalg.solve(triangle, signs.T)
    if source >= target:
        basis = basis.T
    return np.ascontiguousarray(basis, np.float32)


def grid_descriptor(patches: np.ndarray) -> np.ndarray:
    """The direction of the mean of one image's (patches, PATCH_SIZE) patches, in each cell."""
    return unit(_pooling() @ patches).ravel()


class Standardizer:
    """Subtracts, for one camera, the running mean of each patch position.

    That removes what the last stretch has in common: the light, the season, the kind of
    surroundings, and whatever is fixed to the camera. What remains tells this place from its
    neighbours.
    """

    def __init__(self) -> None:
        self._seen = 0.0  # keyframes, each weighted by how far the view moved
        self._previous_directions: np.ndarray | None = None
        self._mean = np.zeros(0)
        self._custom_mean: np.ndarray | float = 0.0

    def __call__(
        self, tokens: np.ndarray, usable: np.ndarray, custom: np.ndarray | None = None
    ) -> Appearance:
        """The appearance of the next keyframe, from its (patches, TOKEN_SIZE) tokens.

        `usable` marks the patches outside the user's mask. `custom` is a plugged-in model's
        vector, which takes the place of the pooled patches.
        """
        directions = unit(tokens[usable])
        if self._previous_directions is None:
            step = 1.0
            mean_token = tokens[usable].mean(axis=0)
            self._mean = np.tile(mean_token, (len(tokens), 1))
        else:
            step = _step_between(directions, self._previous_directions)
        self._previous_directions = directions

        # Keyframes that hardly moved count less, so that lingering does not erase a place.
        weight = step**_STEP_EXPONENT
        self._seen += weight
        rate = weight / min(self._seen + _PRIOR_KEYFRAMES, _MEMORY)
        self._mean += rate * (tokens - self._mean)

        projected = (tokens - self._mean) @ projection(TOKEN_SIZE, PATCH_SIZE)
        patches = unit(projected) * usable[:, None]
        if custom is None:
            descriptor = grid_descriptor(patches)
        else:
            descriptor = self._standardize_custom(custom, rate)
        return Appearance(quantize(descriptor), quantize(patches), step)

    def _standardize_custom(self, custom: np.ndarray, rate: float) -> np.ndarray:
        vector = unit(np.ravel(custom))
        self._custom_mean = self._custom_mean + rate * (vector - self._custom_mean)
        return (vector - self._custom_mean) @ projection(len(vector), DESCRIPTOR_SIZE)


def _step_between(directions: np.ndarray, previous: np.ndarray) -> float:
    """How far the view moved, from the unit tokens of two keyframes."""
    sum_of_cosines = float(np.einsum("nd,nd->", directions, previous))
    likeness = sum_of_cosines / len(directions)
    step = (_STILL_LIKENESS - likeness) / _LIKENESS_RANGE
    return float(np.clip(step, MIN_STEP, 1))


@functools.cache
def _pooling() -> np.ndarray:
    """(cells, patches) weights. Cells overlap, so that a shifted view changes them gradually."""
    rows = _cell_windows(patches=GRID[0], cells=_CELL_ROWS)
    columns = _cell_windows(patches=GRID[1], cells=_CELL_COLUMNS)
    return np.kron(rows, columns).astype(np.float32)


def _cell_windows(patches: int, cells: int) -> np.ndarray:
    """(cells, patches) Gaussian weights along one axis of the image."""
    patch_centres = (np.arange(patches) + 0.5) * cells / patches
    cell_centres = np.arange(cells)[:, None] + 0.5
    sigmas_away = (patch_centres - cell_centres) / _WINDOW_SIGMA_CELLS
    return np.exp(-0.5 * sigmas_away**2)
