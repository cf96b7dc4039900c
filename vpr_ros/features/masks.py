"""Parts of the image to ignore: those that the user marks, and those fixed to the camera."""

from os.path import expanduser
from pathlib import Path

import cv2
import numpy as np

from vpr_ros.core.errors import BadMessage, ConfigError
from vpr_ros.features.local import to_grey
from vpr_ros.features.resizing import by_area
from vpr_ros.io.images.image_files import load_pixels

_MIN_USABLE_SHARE = 0.1  # A mask that leaves less has probably got black and white swapped.

# The numbers below find the fixed parts. They were chosen on the test sequences.
_WIDTH = 128  # of the small image in which edges are watched
_HEIGHT = 96
_MEMORY = 30  # keyframes over which the mean edges forget
_MIN_KEYFRAMES = 6  # Until the view has moved this far, the scene's own edges look fixed too.
_HALF_STRENGTH = 30  # the Sobel magnitude that counts as 0.5; the strongest edges approach 1
_MIN_AGREEMENT = 0.9  # length of a fixed edge's mean gradient, as a share of its mean strength
_MIN_STRENGTH = 0.6  # the least length of that mean gradient
_MIN_FIXED_SHARE = 0.003  # of the pixels; fewer are not worth a mask
_MARGIN = np.ones((5, 5), np.uint8)  # the pixels that are masked around a fixed one


def read_mask(path: str) -> np.ndarray:
    """255 where the image counts, 0 where it does not."""
    file = Path(expanduser(path))
    if not file.is_file():
        raise ConfigError(f"parameter mask: {path} is not an image file")
    try:
        mask = to_grey(load_pixels(file))
    except BadMessage as error:
        raise ConfigError(f"parameter mask: {path} is not an image file to use: {error}") from None

    usable = mask > mask.max() // 2
    if usable.mean() < _MIN_USABLE_SHARE:
        raise ConfigError(
            f"parameter mask: {path} hides over 90% of the view; black marks what to ignore"
        )
    return usable.astype(np.uint8) * 255


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The mask at another (width, height), still of 0 and 255 alone."""
    resized = by_area(mask, size)
    return (resized > 127).astype(np.uint8) * 255


class FixedParts:
    """Finds edges that stay put while the view changes: a lens rim, the robot's body, an overlay.

    Edges are kept as three planes: the gradient in x, the gradient in y, and its strength.
    """

    def __init__(self) -> None:
        self.had_mask = False  # when it was last asked
        self._seen = 0.0  # keyframes, each weighted by how far the view moved
        self._mean_edges = np.zeros((3, _HEIGHT, _WIDTH), np.float32)
        self._latest_edges = self._mean_edges

    def look(self, grey: np.ndarray) -> None:
        small = by_area(grey, (_WIDTH, _HEIGHT))
        dx = cv2.Sobel(small, cv2.CV_32F, 1, 0)
        dy = cv2.Sobel(small, cv2.CV_32F, 0, 1)
        strength = cv2.magnitude(dx, dy)
        self._latest_edges = np.stack([dx, dy, strength]) / (strength + _HALF_STRENGTH)

    def learn(self, step: float) -> None:
        """Learn from the image last looked at, once it is known how far the view moved."""
        self._seen += step
        rate = step / min(self._seen, _MEMORY)
        self._mean_edges += rate * (self._latest_edges - self._mean_edges)

    def mask(self, size: tuple[int, int]) -> np.ndarray | None:
        """A mask of `size` that is 0 around the fixed edges, or None if there are none."""
        if self._seen < _MIN_KEYFRAMES:
            return None

        # The gradients of passing edges point every way, and cancel in the mean.
        mean_dx, mean_dy, mean_strength = self._mean_edges
        steady = cv2.magnitude(mean_dx, mean_dy)
        keeps_direction = steady > _MIN_AGREEMENT * mean_strength
        is_strong = steady > _MIN_STRENGTH
        fixed = (keeps_direction & is_strong).astype(np.uint8)
        self.had_mask = bool(fixed.mean() >= _MIN_FIXED_SHARE)
        if not self.had_mask:
            return None

        usable = 1 - cv2.dilate(fixed, _MARGIN)
        return resize_mask(usable * 255, size)
