"""A cheap test, on a thumbnail, of whether the view has changed.

The numbers here were chosen on the test sequences.
"""

import numpy as np

from vpr_ros.features.masks import resize_mask
from vpr_ros.features.resizing import by_area

_WIDTH = 96  # of a thumbnail
_HEIGHT = 72
_BLOCK_PX = 12  # side of the square blocks that are compared
_NOISE = 2.0  # grey levels in a thumbnail
_NOISE_VARIANCE = _NOISE**2
_MIN_MASK_LEVEL = 230  # A block counts if the mask leaves about 90% of it.

_BLANK_RANGE = 3 * _NOISE  # grey levels that a blank image spans at most
_MARKS_ONE_IN = 50  # One pixel in this many, at each end of the range, may be a small mark.

# A block has changed if its correlation is under a limit, which rises after each keyframe.
_FIRST_LIMIT = 0.75
_LIMIT_RISE_PER_S = 0.2
_FINAL_LIMIT = 0.92
_MIN_TEXTURED_BLOCKS = 4  # so that one block in a bare view is not the whole view


def thumbnail(grey: np.ndarray) -> np.ndarray:
    """A small float32 copy of the image, as (blocks, pixels in a block)."""
    small = by_area(grey, (_WIDTH, _HEIGHT))
    return _blocks(small.astype(np.float32))


def _blocks(image: np.ndarray) -> np.ndarray:
    tiled = image.reshape(-1, _BLOCK_PX, _WIDTH // _BLOCK_PX, _BLOCK_PX)
    return tiled.swapaxes(1, 2).reshape(-1, _BLOCK_PX**2)


def usable_blocks(mask: np.ndarray | None) -> np.ndarray | slice:
    """An index of the thumbnail's blocks that the mask leaves, or else of those it hides least."""
    if mask is None:
        return slice(None)
    small = resize_mask(mask, (_WIDTH, _HEIGHT))
    levels = _blocks(small).mean(axis=1)
    return levels >= min(levels.max(), _MIN_MASK_LEVEL)


def edge_strips(mask: np.ndarray | None) -> list[np.ndarray]:
    """The outer third of each usable block along the image's edge, or the mask's.

    Each of the four sides is (strips, pixels) positions in the flattened usable blocks.
    """
    usable = np.zeros((_HEIGHT // _BLOCK_PX, _WIDTH // _BLOCK_PX), bool)
    usable.flat[usable_blocks(mask)] = True
    around = np.pad(usable, 1)
    pixels = np.arange(_BLOCK_PX**2).reshape(_BLOCK_PX, _BLOCK_PX)
    neighbours = (around[:-2, 1:-1], around[1:-1, 2:], around[2:, 1:-1], around[1:-1, :-2])

    strips = []
    for turns, has_neighbour in enumerate(neighbours):  # above, right, below and left
        outer = np.rot90(pixels, turns)[: _BLOCK_PX // 3].ravel()
        blocks = np.flatnonzero(~has_neighbour[usable])
        strips.append(blocks[:, None] * pixels.size + outer)
    return strips


def textured_share(blocks: np.ndarray) -> float:
    return float((blocks.var(axis=1) > _NOISE_VARIANCE).mean())


def is_blank(blocks: np.ndarray) -> bool:
    """Whether the image is black, white or evenly grey, but for noise and a few small marks.

    A bare wall is not blank, because it still has shading.
    """
    levels = np.sort(blocks.astype(np.uint8), axis=None, kind="stable")  # a counting sort
    dark = levels[len(levels) // _MARKS_ONE_IN]
    bright = levels[-len(levels) // _MARKS_ONE_IN]
    return bool(bright - dark < _BLANK_RANGE)


def changed_share(before: np.ndarray, after: np.ndarray, elapsed_s: float) -> float:
    """The share of textured blocks whose pattern differs between two thumbnails.

    Exposure and noise change none, and a passer-by few. Right after a keyframe it takes a larger
    difference, so that a fast camera does not fill the map.
    """
    before = before - before.mean(axis=1, keepdims=True)
    after = after - after.mean(axis=1, keepdims=True)
    variance_before = (before**2).mean(axis=1)
    variance_after = (after**2).mean(axis=1)
    covariance = (before * after).mean(axis=1)

    # Adding the noise to each term draws the correlation of faint blocks towards 1.
    variances = (variance_before + _NOISE_VARIANCE) * (variance_after + _NOISE_VARIANCE)
    correlation = (covariance + _NOISE_VARIANCE) / np.sqrt(variances)

    textured = np.maximum(variance_before, variance_after) > _NOISE_VARIANCE
    limit = min(_FIRST_LIMIT + _LIMIT_RISE_PER_S * elapsed_s, _FINAL_LIMIT)
    changed = correlation[textured] < limit
    return float(changed.sum() / max(textured.sum(), _MIN_TEXTURED_BLOCKS))
