"""A frame's image, in the forms that the later stages need."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import Frame
from vpr_ros.core.timing import timed
from vpr_ros.features.local import to_grey, working_image
from vpr_ros.features.projector import without_dots

# Smaller or narrower images leave the working image too few rows or columns.
_MIN_SIDE_PX = 32
_MAX_ASPECT_RATIO = 50


@dataclass(frozen=True)
class Pictures:
    frame: Frame
    image: np.ndarray  # grey or BGR, as it came but for a projector's dots
    grey: np.ndarray  # with those dots, which help to match a stereo pair

    @functools.cached_property
    def working(self) -> np.ndarray:
        """Grey, and scaled to the size at which local features are found."""
        grey = self.image if self.image.ndim == 2 else self.grey
        return self.frame.once(("working", grey.shape), lambda: working_image(grey))


def load_pictures(frame: Frame) -> Pictures:
    """Raises BadMessage."""
    with timed("decode"):
        image = frame.image()
    if _is_side_by_side(frame, image.shape):
        image, right = (np.ascontiguousarray(half) for half in np.hsplit(image, 2))
        frame = replace(frame, right_image=lambda: right)
    height, width = image.shape[:2]
    shorter, longer = sorted((height, width))
    if shorter < _MIN_SIDE_PX or longer > _MAX_ASPECT_RATIO * shorter:
        raise BadMessage(f"an image of {width}x{height} is too small or narrow")
    grey = frame.once(("grey", width), lambda: to_grey(image))
    if image.ndim == 2:
        return Pictures(frame, frame.once(("undotted", width), lambda: without_dots(grey)), grey)
    return Pictures(frame, image, grey)


def _is_side_by_side(frame: Frame, shape: tuple[int, ...]) -> bool:
    """Whether the image holds a stereo pair: it has two calibrations, and each fits one half."""
    height, width = shape[:2]
    left, right = frame.calibration, frame.right_calibration
    if left is None or right is None or frame.right_image or width % 2:
        return False
    return left.fits((height, width // 2)) and right.fits((height, width // 2))
