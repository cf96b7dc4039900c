"""A frame's image, in the forms that the later stages need."""

from dataclasses import dataclass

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
    working: np.ndarray  # grey, and scaled to the size at which local features are found


def load_pictures(frame: Frame) -> Pictures:
    """Raises BadMessage."""
    with timed("decode"):
        image = frame.image()
    height, width = image.shape[:2]
    shorter, longer = sorted((height, width))
    if shorter < _MIN_SIDE_PX or longer > _MAX_ASPECT_RATIO * shorter:
        raise BadMessage(f"an image of {width}x{height} is too small or narrow")
    grey = to_grey(image)
    if image.ndim == 2:
        image = without_dots(grey)
    return Pictures(frame, image, grey, working_image(image if image.ndim == 2 else grey))
