"""Keyframe selection: a cheap test, on a thumbnail, of whether the view has changed."""

import cv2
import numpy as np

from vpr_ros.features.masks import resize_mask

_SIZE, _BLOCK = (96, 72), 12
_NOISE = 2.0  # grey levels in a thumbnail


def thumbnail(grey: np.ndarray) -> np.ndarray:
    """(blocks, pixels)."""
    return _blocks(cv2.resize(grey, _SIZE, interpolation=cv2.INTER_AREA).astype(np.float32))


def _blocks(image: np.ndarray) -> np.ndarray:
    return (
        image.reshape(-1, _BLOCK, _SIZE[0] // _BLOCK, _BLOCK).swapaxes(1, 2).reshape(-1, _BLOCK**2)
    )


def usable_blocks(mask: np.ndarray | None) -> np.ndarray | slice:
    if mask is None:
        return slice(None)
    share = _blocks(resize_mask(mask, _SIZE)).mean(1)
    return share >= min(share.max(), 230)


def is_blank(blocks: np.ndarray) -> bool:
    """Black, white or evenly grey but for noise and a few small marks. A bare wall still has shading."""
    levels = np.sort(blocks.astype(np.uint8), None, "stable")  # a counting sort
    return bool(levels[-len(levels) // 50] - levels[len(levels) // 50] < 3 * _NOISE)


def changed_share(before: np.ndarray, after: np.ndarray, elapsed_s: float) -> float:
    """The share of blocks with texture whose pattern differs. Exposure and noise change none, a passer-by few.

    Right after a keyframe it takes a larger difference, so that a fast camera does not fill the map.
    """
    before, after = before - before.mean(1, keepdims=True), after - after.mean(1, keepdims=True)
    power_before, power_after = (before**2).mean(1), (after**2).mean(1)
    textured = np.maximum(power_before, power_after) > _NOISE**2
    slack = _NOISE**2
    correlation = ((before * after).mean(1) + slack) / np.sqrt(
        (power_before + slack) * (power_after + slack)
    )
    return float(
        (correlation[textured] < min(0.75 + 0.2 * elapsed_s, 0.92)).sum() / max(textured.sum(), 4)
    )
