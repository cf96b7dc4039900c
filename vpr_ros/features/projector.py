"""Takes the dots of a depth camera's projector out of its infrared image.

They travel with the camera, and are stronger than any corner of the scene. Each image is judged by
itself, since the dots shift with the scene's distance, and a projector may be on in every other.
"""

import cv2
import numpy as np

_RADIUS_PX = 3  # A dot is smaller.
_MIN_CONTRAST = 12  # grey levels between a dot and all of the ring around it
_CELLS = (8, 6)
# A scene has about as many dark specks as bright ones. So an image is dotted if bright ones
# prevail by this share of the pixels, in all but so many of its cells. The test sequences' grey
# images stay under half of that.
_MIN_DOTTED_SHARE = 0.006
_UNDOTTED_PERCENT = 35
_CORE_CONTRAST = 25  # grey levels above the darkest around it
_FILL_SIGMA_PX = 1.2
_FLOOR_WEIGHT = 0.01  # Amid a cluster of dots, the darkest around it fills in.

_SIDE_PX = 2 * _RADIUS_PX + 1
_RING = cv2.circle(np.zeros((_SIDE_PX, _SIDE_PX), np.uint8), (_RADIUS_PX,) * 2, _RADIUS_PX, 1)
_DISC = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_SIDE_PX, _SIDE_PX))
_HALO = np.ones((3, 3), np.uint8)


def without_dots(grey: np.ndarray) -> np.ndarray:
    """The image itself, if it has none."""
    bright = _share_by_cell(cv2.subtract(grey, cv2.dilate(grey, _RING)))
    if np.percentile(bright, _UNDOTTED_PERCENT) < _MIN_DOTTED_SHARE:
        return grey
    dark = _share_by_cell(cv2.subtract(cv2.erode(grey, _RING), grey))
    if np.percentile(bright - dark, _UNDOTTED_PERCENT) < _MIN_DOTTED_SHARE:
        return grey
    return _filled_in(grey)


def _filled_in(grey: np.ndarray) -> np.ndarray:
    """Each dot and its halo get the mean of the clear pixels nearby. The rest keeps its detail."""
    floor = cv2.morphologyEx(grey, cv2.MORPH_OPEN, _DISC)
    is_core = (cv2.subtract(grey, floor) > _CORE_CONTRAST).astype(np.uint8)
    is_clear = 1 - cv2.dilate(is_core, _HALO).astype(np.float32)

    weights = cv2.GaussianBlur(is_clear, (0, 0), _FILL_SIGMA_PX) + _FLOOR_WEIGHT
    sums = cv2.GaussianBlur(is_clear * grey, (0, 0), _FILL_SIGMA_PX) + _FLOOR_WEIGHT * floor
    return np.where(is_clear, grey, np.rint(sums / weights)).astype(np.uint8)


def _share_by_cell(contrast: np.ndarray) -> np.ndarray:
    is_speck = (contrast > _MIN_CONTRAST).astype(np.float32)
    return cv2.resize(is_speck, _CELLS, interpolation=cv2.INTER_AREA)
