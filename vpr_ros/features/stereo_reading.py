"""Lets a stereo pair show whether its images are rectified, where camera_info leaves that open.

Only under the true reading do the points of one image lie on their epipolar lines in the other.
One keyframe shows that, while a single camera needs some ten motions.
"""

from dataclasses import replace

import cv2

from vpr_ros.core.camera import Calibration
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import Frame
from vpr_ros.features import depth
from vpr_ros.features.local import to_grey
from vpr_ros.features.pictures import Pictures
from vpr_ros.io.calibration import rectification
from vpr_ros.io.calibration.calibrator import Calibrator

# Corners from all over the working image, since the readings differ most at its edge.
_CORNERS = {"maxCorners": 300, "qualityLevel": 0.01, "minDistance": 10}
# The other reading wins if the present one puts under this share as many points on their lines.
# Chance moves the count by a few points.
_CLEARLY_FEWER = 0.75
_MIN_SHARE_ON_LINES = 0.8  # under the winner; otherwise something else is wrong


def read_as_shown(pictures: Pictures, calibrator: Calibrator) -> Pictures:
    """The pictures, with the calibration of the reading that the images so far have shown."""
    frame = pictures.frame
    if calibrator.asks_stereo(frame):
        is_contradicted = _is_contradicted(pictures)
        if is_contradicted is not None:
            calibrator.hear_stereo(frame, is_contradicted)
    shown = calibrator.as_shown(frame)
    return pictures if shown is frame else replace(pictures, frame=shown)


def _is_contradicted(pictures: Pictures) -> bool | None:
    """None if this pair of images cannot tell."""
    frame = pictures.frame
    assert frame.right_image
    corners = cv2.goodFeaturesToTrack(pictures.working, **_CORNERS)
    if corners is None:
        return None
    try:
        images = (pictures.grey, to_grey(frame.right_image()))
        flow = depth.follow(corners[:, 0], pictures.working.shape[::-1], images)
        present = depth.count_on_lines(flow, _pair(frame))
        other = depth.count_on_lines(flow, _pair(rectification.read_otherwise(frame)))
    except BadMessage:
        return None  # The keyframe's description reports it.

    if max(present, other) < max(depth.MIN_WITNESSES, _MIN_SHARE_ON_LINES * flow.followed.sum()):
        return None
    return present < _CLEARLY_FEWER * other


def _pair(frame: Frame) -> tuple[Calibration, Calibration]:
    assert frame.calibration and frame.right_calibration
    return frame.calibration, frame.right_calibration
