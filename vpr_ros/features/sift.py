"""SIFT's orientations and descriptors, from a small grid of samples around each blob instead of from every pixel.

Angles and the order of components are OpenCV's, so the two can be matched with each other. Stored maps rely on that.
"""

import functools

import cv2
import numpy as np

from vpr_ros.features.scale_space import Blobs

_ANGLES = 72  # bins of the orientation histogram
_SECOND_PEAK = 0.9  # share of the highest at which another direction makes a keypoint too
_ORIENTATION_GRID = 9, 1.0  # samples along a side, and their spacing in sigmas
_DESCRIPTOR_GRID = 12, 1.2
_CELL_SIGMAS = 3.0


def orient(blobs: Blobs) -> tuple[Blobs, np.ndarray]:
    """Each blob once for each of its main gradient directions, and those in radians, from x towards y."""
    count = len(blobs.sigma)
    magnitude, direction = _gradients(blobs, np.zeros(count), *_ORIENTATION_GRID)
    window, smoothing = _orientation_weights()
    bins = (direction * (_ANGLES / 2 / np.pi)).astype(np.intp) + np.arange(count)[:, None] * (
        _ANGLES + 1
    )
    sums = np.bincount(bins.ravel(), (magnitude * window).ravel(), count * (_ANGLES + 1))
    histogram = sums.reshape(count, -1).astype(np.float32) @ smoothing
    before, here, after = histogram[:, :-2], histogram[:, 1:-1], histogram[:, 2:]
    rows, peak = np.nonzero(
        (here > before) & (here >= after) & (here >= _SECOND_PEAK * here.max(1, keepdims=True))
    )
    before, here, after = before[rows, peak], here[rows, peak], after[rows, peak]
    top = peak + (before - after) / (before + after - 2 * here) / 2
    return blobs[rows], top % _ANGLES * (2 * np.pi / _ANGLES)


def describe(blobs: Blobs, angle: np.ndarray) -> np.ndarray:
    """(N, 128) gradient histograms: 4 rows of 4 cells of 8 directions, each capped at 0.2 of the whole's length."""
    magnitude, direction = _gradients(blobs, angle, *_DESCRIPTOR_GRID)
    shares, cells = _descriptor_weights()
    rounded = cv2.convertScaleAbs(direction, alpha=255 / 2 / np.pi)
    histograms = np.stack(
        [(cv2.LUT(rounded, share) * magnitude) @ cells for share in shares], 2
    ).reshape(-1, 128)
    return np.minimum(histograms, 0.2 * np.linalg.norm(histograms, axis=1, keepdims=True))


def _gradients(
    blobs: Blobs, angle: np.ndarray, side: int, spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    """(N, side²) magnitudes and directions on a turned grid, each for the square that has a sample at its top left.

    The differences run along the diagonals, so a direction of 0 is 45° from the grid's x. Outside the image, all is 0.
    """
    order = np.argsort(blobs.level, kind="stable")
    u, v = (np.indices((side, side))[::-1].reshape(2, -1) - (side - 1) / 2) * spacing
    grid = np.array([u, v, np.ones_like(u)], np.float32)
    cos, sin = blobs.sigma * np.cos(angle), blobs.sigma * np.sin(angle)
    x = np.array([cos, -sin, blobs.xy[:, 0]], np.float32).T[order] @ grid
    y = np.array([sin, cos, blobs.xy[:, 1]], np.float32).T[order] @ grid
    samples = np.zeros((len(order) + 1, side * side), np.float32)
    ends = np.cumsum(np.bincount(blobs.level)).tolist()
    for level, start, end in zip(blobs.levels, [0, *ends], ends, strict=False):
        if start < end:
            where = x[start:end], y[start:end]
            samples[order[start:end]] = cv2.remap(
                level, *where, cv2.INTER_LINEAR, borderValue=np.nan
            )
    a, b, c, d = (
        samples.ravel()[shift : shift + x.size].reshape(x.shape) for shift in (0, 1, side, side + 1)
    )
    return cv2.cartToPolar(cv2.patchNaNs(d - a), cv2.patchNaNs(c - b))


def _square_centres(side: int, spacing: float) -> np.ndarray:
    """In sigmas, along one axis. The last sample starts no square, so it is put out of every window's reach."""
    return np.append((np.arange(side - 1) - (side - 2) / 2) * spacing, 1e3)


@functools.cache
def _orientation_weights() -> tuple[np.ndarray, np.ndarray]:
    """The window over the grid, and the matrix that smooths a histogram, turns it by 45° and wraps its two ends."""
    window = np.exp(-0.5 * (_square_centres(*_ORIENTATION_GRID) / 1.5) ** 2)
    source, target = np.arange(_ANGLES + 1) + 0.5 + _ANGLES / 8, np.arange(-1, _ANGLES + 1)
    degrees = ((source[:, None] - target) * 360 / _ANGLES + 180) % 360 - 180
    return np.kron(window, window).astype(np.float32), np.exp(-0.5 * (degrees / 11) ** 2).astype(
        np.float32
    )


@functools.cache
def _descriptor_weights() -> tuple[np.ndarray, np.ndarray]:
    """(8, 256) shares of each rounded direction in each bin, and (samples, 16) shares of each sample in each cell."""
    eighths = -(np.arange(256) * 8 / 255 + 1)  # OpenCV's bins count from x towards -y.
    shares = np.maximum(1 - np.abs((eighths - np.arange(8)[:, None] + 4) % 8 - 4), 0)
    position = _square_centres(*_DESCRIPTOR_GRID)[:, None] / _CELL_SIGMAS
    cells = np.maximum(1 - np.abs(position - (np.arange(4) - 1.5)), 0) * np.exp(
        -0.5 * (position / 2) ** 2
    )
    return shares.astype(np.float32), np.kron(cells, cells).astype(np.float32)
