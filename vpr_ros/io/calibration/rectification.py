"""Whether images on an image_rect topic are rectified, if their camera_info has distortion.

The camera_info alone cannot tell, since image_proc leaves it as the driver wrote it. A *reading* is
one of the two answers, with the calibration that follows from it.
"""

from dataclasses import replace

import numpy as np

from vpr_ros.core.camera import Calibration
from vpr_ros.core.fault import Lens
from vpr_ros.core.frame import Frame

_REALSENSE_NAME = "image_rect_raw"  # Its camera_info describes the images as they are.
_IMAGE_PROC_NAMES = {"image_rect", "image_rect_color", "image_rect_mono"}
_SAME_WITHIN_PX = 0.01  # lets through a matrix that went through float32
# A fitted lens has two numbers, and only roughly follows a true one. So the other reading wins if
# it misses by this share of what the present one does.
_CLEARLY_NEARER = 0.5
_COMPARED_AT = np.linspace(0.1, 0.9, 7)  # shares of the image's sides; few points lie further out


def counts_as_rectified(topic: str, setting: str) -> bool:
    """By the parameter rectified and the topic's name, before camera_info is looked at."""
    if setting == "auto":
        return any(part.startswith("image_rect") for part in topic.split("/"))
    return setting == "yes"


def is_in_doubt(frame: Frame) -> bool:
    return bool(frame.calibration and frame.calibration.alternative)


def is_likely(frame: Frame) -> bool:
    """Whether the images are likely to be rectified, by their topic's name and camera_info."""
    parts = (frame.topic or "").split("/")
    if _REALSENSE_NAME in parts:
        return False
    return not _IMAGE_PROC_NAMES.isdisjoint(parts) or _was_prepared(frame)


def _was_prepared(frame: Frame) -> bool:
    """Whether R and P were made for rectifying. Most drivers only copy K into P."""
    assert frame.calibration and frame.calibration.alternative
    readings = (frame.calibration, frame.calibration.alternative)
    difference_px = np.abs(readings[0].matrix - readings[1].matrix).max()
    return difference_px > _SAME_WITHIN_PX or any(each.is_turned for each in readings)


def read_otherwise(frame: Frame) -> Frame:
    return replace(
        frame,
        is_rectified=not frame.is_rectified,
        calibration=_swapped(frame.calibration),
        right_calibration=_swapped(frame.right_calibration),
    )


def _swapped(calibration: Calibration | None) -> Calibration | None:
    if calibration is None or calibration.alternative is None:
        return calibration
    return replace(calibration.alternative, alternative=replace(calibration, alternative=None))


def is_contradicted(frame: Frame, fitted: Lens) -> bool:
    """Whether the lens that the images' motion shows is that of the other reading."""
    assert frame.calibration and frame.calibration.alternative
    shares = np.stack(np.meshgrid(_COMPARED_AT, _COMPARED_AT), axis=-1).reshape(-1, 2)
    pixels = shares * frame.calibration.size
    stated = _centred_rays(frame.calibration, pixels)
    shown = fitted.true_rays(stated)
    other = _centred_rays(frame.calibration.alternative, pixels)

    def miss(rays: np.ndarray) -> float:
        return float(np.nanmean(np.linalg.norm(rays - shown, axis=1)))

    return miss(other) < _CLEARLY_NEARER * miss(stated)


def _centred_rays(calibration: Calibration, pixels: np.ndarray) -> np.ndarray:
    """Less the ray of the image's centre, since a fitted lens has no principal point."""
    centre = np.array([calibration.size]) / 2
    return calibration.normalize(pixels) - calibration.normalize(centre)


def assumptions(frame: Frame, evidence: str) -> list[str]:
    """`evidence` is what has shown the frame's reading, if anything has."""
    images = f"the images on {frame.topic}" if frame.topic else "the images"
    reading = "rectified" if frame.is_rectified else "distorted"
    if evidence:
        setting = "yes" if frame.is_rectified else "no"
        return [
            f"{images} are {reading}, as {evidence} has shown, and have since been read so: "
            f"rectified:={setting} does that from the start"
        ]
    if not frame.is_rectified:
        return [
            f"{images} are taken to be distorted although they are named image_rect, since their "
            "calibration has distortion, as a RealSense D405's has: if not, set rectified:=yes"
        ]
    if _was_prepared(frame):
        return []
    return [
        f"{images} are taken to be rectified, as image_proc's are, although their calibration has "
        "distortion and no P of its own: if not, set rectified:=no"
    ]
