"""Parts of the image to ignore: those that the user marks, and those found to be fixed to the camera."""

from os.path import expanduser
from pathlib import Path

import cv2
import numpy as np

from vpr_ros.core.errors import ConfigError

_SIZE = (128, 96)
_MEMORY = 30  # keyframes
_MIN_KEYFRAMES = 6


def read_mask(path: str) -> np.ndarray:
    """255 where the image counts, 0 where it does not."""
    file = Path(expanduser(path))
    mask = cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) if file.is_file() else None
    if mask is None:
        raise ConfigError(f"parameter mask: {path} is not an image file")
    usable = mask > mask.max() // 2
    if usable.mean() < 0.1:
        raise ConfigError(
            f"parameter mask: {path} hides over 90% of the view; black marks what to ignore"
        )
    return usable.astype(np.uint8) * 255


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return (cv2.resize(mask, size, interpolation=cv2.INTER_AREA) > 127).astype(np.uint8) * 255


class FixedParts:
    """Finds edges that stay where they are while the view changes: a lens rim, the robot's body, an overlay."""

    def __init__(self) -> None:
        self._seen = 0.0
        self._sums = np.zeros(
            (3, *_SIZE[::-1]), np.float32
        )  # mean edge direction in x and y, and mean strength
        self._edges = self._sums  # the same, of the latest image alone

    def look(self, grey: np.ndarray) -> None:
        small = cv2.resize(grey, _SIZE, interpolation=cv2.INTER_AREA)
        dx, dy = cv2.Sobel(small, cv2.CV_32F, 1, 0), cv2.Sobel(small, cv2.CV_32F, 0, 1)
        strength = cv2.magnitude(dx, dy)
        self._edges = np.stack([dx, dy, strength]) / (strength + 30)

    def learn(self, step: float) -> None:
        """From the image last looked at, once it is known how far the view moved."""
        self._seen += step
        self._sums += step / min(self._seen, _MEMORY) * (self._edges - self._sums)

    def mask(self, size: tuple[int, int]) -> np.ndarray | None:
        """0 around the fixed edges, or None if there are none."""
        if self._seen < _MIN_KEYFRAMES:
            return None
        steady = cv2.magnitude(self._sums[0], self._sums[1])
        fixed = ((steady > 0.9 * self._sums[2]) & (steady > 0.6)).astype(np.uint8)
        if fixed.mean() < 0.003:
            return None
        return resize_mask((1 - cv2.dilate(fixed, np.ones((5, 5), np.uint8))) * 255, size)
