"""OpenCV's INTER_AREA, compiled. Its own takes one pixel at a time for most ratios."""

import functools

import cv2
import numpy as np

from vpr_ros.core.compiled import Bytes2, Floats2, Ints1, compiled, helper

_KEPT_SIZES = 64  # enough for all sides of all images of a rig


def by_area(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A grey or BGR image of bytes at this (width, height)."""
    height, width = image.shape[:2]
    new_width, new_height = size
    is_halved = (2 * new_width, 2 * new_height) == (width, height)
    if is_halved or new_width >= width or new_height >= height:
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA)

    rows = image.reshape(height, -1)
    channels = rows.shape[1] // width
    small = _shrunk(rows, channels, *_shares(height, new_height), *_shares(width, new_width))
    return small.reshape(new_height, new_width, *image.shape[2:])


@functools.lru_cache(_KEPT_SIZES)
def _shares(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel along an axis: its first old one, and its shares of those from there."""
    span = source / target
    count = min(int(span) + 2, source)
    starts = np.arange(target)[:, None] * span
    first = np.minimum(starts.astype(np.int32), source - count)
    edges = (first + np.arange(count + 1)).clip(starts, starts + span)
    return first[:, 0].copy(), (np.diff(edges) / span).astype(np.float32)


@compiled
def _shrunk(
    rows: Bytes2, channels: int, tops: Ints1, down: Floats2, lefts: Ints1, across: Floats2
) -> np.ndarray:
    columns = np.empty((rows.shape[1], len(tops)), np.float32)
    sums = np.empty(rows.shape[1], np.float32)
    for y in range(len(tops)):
        sums[:] = 0
        for n in range(down.shape[1]):
            _add_share(rows[tops[y] + n], down[y, n], sums)
        for x in range(len(sums)):
            columns[x, y] = sums[x]

    small = np.empty((len(tops), len(lefts) * channels), np.uint8)
    sums = np.empty(len(tops), np.float32)
    for x in range(len(lefts)):
        for channel in range(channels):
            sums[:] = 0.5
            for n in range(across.shape[1]):
                _add_share(columns[(lefts[x] + n) * channels + channel], across[x, n], sums)
            for y in range(len(sums)):
                small[y, x * channels + channel] = np.int32(sums[y])
    return small


@helper
def _add_share(values: np.ndarray, share: float, sums: np.ndarray) -> None:
    if share:
        for n in range(len(sums)):
            sums[n] += share * np.float32(values[n])
