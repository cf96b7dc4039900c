"""The calibration files of the TUM RGB-D, KITTI odometry and EuRoC data sets.

A size is (width, height) in pixels. A faulty file raises KeyError, ValueError or TypeError.
"""

from typing import Any

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration

_EUROC_MODELS = {
    "radial-tangential": "plumb_bob",
    "radtan": "plumb_bob",
    "equidistant": "equidistant",
}


def kinect_default() -> Calibration:
    return Calibration((640, 480), _pinhole(fx=525, fy=525, cx=319.5, cy=239.5))


def tum_camera(intrinsics: np.ndarray, size: tuple[int, int]) -> Calibration:
    """`intrinsics` starts with fx, fy, cx and cy."""
    return Calibration(size, _pinhole_of(intrinsics[:4]))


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
    model = _EUROC_MODELS.get(sensor["distortion_model"])
    if model is None:
        raise ValueError(f"distortion model {sensor['distortion_model']!r} is not supported")

    # EuRoC gives four coefficients, and plumb_bob has a fifth.
    coefficients = (*map(float, sensor["distortion_coefficients"]), 0.0)
    coefficient_count = 5 if model == "plumb_bob" else 4

    width, height = sensor["resolution"]
    return Calibration(
        size=(width, height),
        matrix=_pinhole_of(sensor["intrinsics"]),
        model=model,
        distortion=coefficients[:coefficient_count],
        rectified_R_camera=rectified_R_camera,
        baseline_m=(baseline_m, 0.0),
    )


def euroc_stereo(left_sensor: Any, right_sensor: Any) -> tuple[Calibration, Calibration]:
    """The left and the right camera of a raw pair, each with the rotation that rectifies it."""
    left_T_right = transforms.between(_body_T_camera(left_sensor), _body_T_camera(right_sensor))
    baseline_m = transforms.distance_m(left_T_right)

    # The rectified frame's x runs along the baseline, and its y is square to the left optical axis.
    along = left_T_right[:3, 3] / baseline_m
    down = np.cross([0, 0, 1], along) / np.hypot(*along[:2])
    forward = np.cross(along, down)
    rectified_R_left = np.array([along, down, forward])
    rectified_R_right = rectified_R_left @ left_T_right[:3, :3]

    return (
        euroc_camera(left_sensor, rectified_R_left),
        euroc_camera(right_sensor, rectified_R_right, baseline_m),
    )


def _body_T_camera(sensor: Any) -> np.ndarray:
    return np.array(sensor["T_BS"]["data"], float).reshape(4, 4)


def _pinhole_of_projection(projection: np.ndarray) -> np.ndarray:
    return _pinhole(
        fx=projection[0, 0],
        fy=projection[1, 1],
        cx=projection[0, 2],
        cy=projection[1, 2],
    )


def _pinhole_of(intrinsics: Any) -> np.ndarray:
    if len(intrinsics) != 4:
        raise ValueError(f"it has {len(intrinsics)} intrinsics, not fx, fy, cx and cy")
    return _pinhole(*intrinsics)


def _pinhole(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    is_positive = fx > 0 and fy > 0
    if not is_positive or not np.isfinite([fx, fy, cx, cy]).all():
        raise ValueError("the focal length is not a positive number")
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)
