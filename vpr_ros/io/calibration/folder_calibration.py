"""The calibration files of the TUM RGB-D, KITTI odometry and EuRoC data sets.

A size is (width, height) in pixels. A faulty file raises KeyError, ValueError or TypeError.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration, pinhole_matrix, stereo_pair
from vpr_ros.io.calibration import kalibr


def kinect_default() -> Calibration:
    return Calibration((640, 480), pinhole_matrix([525, 525, 319.5, 239.5]))


def tum_camera(intrinsics: np.ndarray, size: tuple[int, int]) -> Calibration:
    """`intrinsics` starts with fx, fy, cx and cy."""
    return Calibration(size, pinhole_matrix(intrinsics[:4]))


def kitti_projection(calib_text: str, camera: int) -> np.ndarray:
    """A camera's 3x4 projection matrix, from the contents of calib.txt."""
    entries = {}
    for line in calib_text.splitlines():
        name, _, values = line.partition(":")
        entries[name] = values
    return np.array(entries[f"P{camera}"].split(), float).reshape(3, 4)


def kitti_stereo(
    left: np.ndarray, right: np.ndarray, size: tuple[int, int]
) -> tuple[Calibration, Calibration]:
    """The left and the right camera of a rectified pair, from their projection matrices."""
    left_matrix = _pinhole_of_projection(left)
    right_matrix = _pinhole_of_projection(right)

    # Entry (0, 3) is the camera's position along x, times minus the focal length.
    focal_px = right[0, 0]
    baseline_m = (left[0, 3] - right[0, 3]) / focal_px
    return (
        Calibration(size, left_matrix),
        Calibration(size, right_matrix, baseline_m=(baseline_m, 0.0)),
    )


def euroc_camera(
    sensor: Any,
    rectified_R_camera: np.ndarray | None = None,
    baseline_m: float = 0.0,
) -> Calibration:
    """`sensor` is the contents of a sensor.yaml."""
    camera = kalibr.read_camera(dict(sensor))
    return replace(camera, rectified_R_camera=rectified_R_camera, baseline_m=(baseline_m, 0.0))


def euroc_stereo(left_sensor: Any, right_sensor: Any) -> tuple[Calibration, Calibration]:
    """The left and the right camera of a raw pair, each with the rotation that rectifies it."""
    left_T_right = transforms.between(
        euroc_body_T_camera(left_sensor), euroc_body_T_camera(right_sensor)
    )
    pair = stereo_pair(euroc_camera(left_sensor), euroc_camera(right_sensor), left_T_right)
    if pair is None:
        raise ValueError("its two cameras have no baseline")
    return pair


def euroc_body_T_camera(sensor: Any) -> np.ndarray:
    return np.array(sensor["T_BS"]["data"], float).reshape(4, 4)


def _pinhole_of_projection(projection: np.ndarray) -> np.ndarray:
    return pinhole_matrix(projection[[0, 1, 0, 1], [0, 1, 2, 2]])
