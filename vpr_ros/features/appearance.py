"""From the network's patch tokens to what a keyframe keeps: a global descriptor and small patch descriptors."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np

GRID = (
    10,
    14,
)  # rows and columns of patches; every image is stretched to it, so that cameras compare
TOKEN_SIZE = 384
PATCH_SIZE = 128
_CELLS = (2, 3)
DESCRIPTOR_SIZE = _CELLS[0] * _CELLS[1] * PATCH_SIZE
MIN_STEP = 0.05
_MEMORY = 30  # keyframes over which the running mean forgets


@dataclass(frozen=True)
class Appearance:
    descriptor: np.ndarray  # (DESCRIPTOR_SIZE,) int8; only its direction counts
    patches: np.ndarray  # (patches, PATCH_SIZE) int8, likewise for each row; zero where masked
    step: float  # how far the view moved since the last keyframe: 0 not at all, 1 as far as can be told


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32, copy=False)
    return (
        vectors
        / np.maximum(np.sqrt(np.einsum("...d,...d->...", vectors, vectors)), 1e-9)[..., None]
    )


def quantize(vectors: np.ndarray) -> np.ndarray:
    return np.rint(
        vectors * (127 / np.maximum(np.abs(vectors).max(-1, keepdims=True), 1e-9))
    ).astype(np.int8)


@functools.cache
def projection(source: int, target: int) -> np.ndarray:
    """A fixed random projection with orthonormal columns or rows.

    Stored maps depend on it, so its signs come from a hash: NumPy's generators may change between versions.
    """
    digest = hashlib.shake_128(f"vpr_ros {source} {target}".encode()).digest(source * target)
    signs = (np.frombuffer(digest, np.uint8) & 1).reshape(max(source, target), -1) * 2.0 - 1
    basis = np.linalg.solve(np.linalg.cholesky(signs.T @ signs), signs.T)
    return np.ascontiguousarray(basis.T if source >= target else basis, np.float32)


class Standardizer:
    """Subtracts, for one camera, the running mean of each patch position.

    That removes what the last stretch has in common: the light, the season, the kind of surroundings, and whatever is
    fixed to the camera. What remains tells this place from its neighbours.
    """

    def __init__(self) -> None:
        self._seen = 0.0
        self._previous: np.ndarray | None = None
        self._mean = np.zeros(0)
        self._custom_mean: np.ndarray | float = 0.0

    def __call__(
        self, tokens: np.ndarray, usable: np.ndarray, custom: np.ndarray | None = None
    ) -> Appearance:
        """`usable` marks the patches outside the user's mask; `custom` is a plugged-in model's vector."""
        directions = unit(tokens[usable])
        step = 1.0
        if self._previous is None:
            self._mean = np.tile(tokens[usable].mean(0), (len(tokens), 1))
        else:
            likeness = float(np.einsum("nd,nd->", directions, self._previous)) / len(directions)
            step = float(np.clip((0.92 - likeness) / 0.32, MIN_STEP, 1))
        self._previous = directions
        self._seen += step**0.5
        rate = step**0.5 / min(self._seen + 3, _MEMORY)
        self._mean += rate * (tokens - self._mean)
        patches = unit((tokens - self._mean) @ projection(TOKEN_SIZE, PATCH_SIZE)) * usable[:, None]
        if custom is None:
            descriptor = unit(_pooling() @ patches).ravel()
        else:
            vector = unit(np.ravel(custom))
            self._custom_mean = self._custom_mean + rate * (vector - self._custom_mean)
            descriptor = (vector - self._custom_mean) @ projection(len(vector), DESCRIPTOR_SIZE)
        return Appearance(quantize(descriptor), quantize(patches), step)


@functools.cache
def _pooling() -> np.ndarray:
    """(cells, patches) weights. Cells overlap softly, so that a shifted view changes them gradually."""
    rows, columns = (
        np.exp(
            -0.5
            * (((np.arange(n) + 0.5) * cells / n - (np.arange(cells)[:, None] + 0.5)) / 0.4) ** 2
        )
        for n, cells in zip(GRID, _CELLS, strict=True)
    )
    return np.kron(rows, columns).astype(np.float32)
