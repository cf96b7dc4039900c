"""The cameras of a Kalibr camchain. EuRoC's sensor.yaml describes one camera in the same words.

A faulty file raises KeyError, ValueError or TypeError.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration, pinhole_matrix
from vpr_ros.core.distortion import checked_distortion
from vpr_ros.core.errors import InputError
from vpr_ros.io.arrays import checked_transform


@dataclass(frozen=True)
class ChainCamera:
    name: str
    calibration: Calibration
    topic: str  # of the images that it was calibrated with; may be empty
    rig_T_camera: np.ndarray | None  # None if the file does not tie it to the others


def read_chain(values: dict[str, Any]) -> list[ChainCamera]:
    cameras: list[ChainCamera] = []
    names = (f"cam{number}" for number in itertools.count())
    for name in itertools.takewhile(values.__contains__, names):
        entry = dict(values[name])
        try:
            calibration = read_camera(entry)
            rig_T_camera = _pose(entry, cameras[-1] if cameras else None)
        except (InputError, ValueError) as error:
            raise ValueError(f"{name}: {error}") from error
        cameras.append(ChainCamera(name, calibration, str(entry.get("rostopic", "")), rig_T_camera))
    return cameras


def read_camera(entry: dict[str, Any]) -> Calibration:
    projection = entry.get("camera_model", "pinhole")
    if projection != "pinhole":
        raise ValueError(
            f"camera model {projection!r} is not supported: "
            "calibrate as pinhole-radtan, or a fisheye as pinhole-equi"
        )

    name = entry["distortion_model"]
    coefficients = np.zeros(0)
    if name != "none":
        key = (
            "distortion_coefficients" if "distortion_coefficients" in entry else "distortion_coeffs"
        )
        coefficients = np.array(entry[key], float).ravel()
    if not np.isfinite(coefficients).all():
        raise ValueError("a distortion coefficient is not a number")
    try:
        model, distortion = checked_distortion(name, coefficients)
    except InputError as error:
        raise ValueError(str(error)) from error

    size = np.array(entry["resolution"], float)
    if size.shape != (2,) or not np.isfinite(size).all() or size.min() < 1:
        raise ValueError("the resolution is not a width and a height")
    width, height = map(int, size)
    return Calibration((width, height), pinhole_matrix(entry["intrinsics"]), model, distortion)


def _pose(entry: dict[str, Any], previous: ChainCamera | None) -> np.ndarray | None:
    """The rig's frame is the IMU's if the file has one, and otherwise the first camera's."""

    def transform(key: str) -> np.ndarray | None:
        return checked_transform(entry.get(key), key)

    camera_T_previous = transform("T_cn_cnm1")
    if camera_T_previous is not None and previous and previous.rig_T_camera is not None:
        return previous.rig_T_camera @ transforms.inverse(camera_T_previous)
    camera_T_imu = transform("T_cam_imu")
    if camera_T_imu is not None:
        return transforms.inverse(camera_T_imu)
    imu_T_camera = transform("T_imu_cam")  # OpenVINS's files
    if imu_T_camera is not None or previous:
        return imu_T_camera
    return np.eye(4)
