"""The cameras in the settings of ORB-SLAM3, stella_vslam and VINS.

These systems rectify images themselves, so each file describes its images as they come. A faulty
file raises KeyError, ValueError or TypeError.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.core import transforms, yaml_text
from vpr_ros.core.camera import Calibration, pinhole_matrix
from vpr_ros.core.distortion import checked_distortion
from vpr_ros.io.arrays import checked_transform
from vpr_ros.io.calibration.kalibr import ChainCamera


@dataclass(frozen=True)
class _Model:
    """A lens model, and the names of its numbers in a file."""

    ours: str
    coefficients: str  # in our order; one that a file leaves out is zero
    intrinsics: str = "fx fy cx cy"


_STANDARD = _Model("plumb_bob", "k1 k2 p1 p2 k3 k4 k5 k6")
_FISHEYE = _Model("equidistant", "k1 k2 k3 k4")
_ORB_SLAM_MODELS = {
    "pinhole": _STANDARD,
    "rectified": _Model("plumb_bob", ""),
    "kannalabrandt8": _FISHEYE,
}
_STELLA_MODELS = {"perspective": _STANDARD, "fisheye": _FISHEYE}
_VINS_MODELS = {
    "pinhole": _STANDARD,
    "pinhole_full": _STANDARD,
    "kannala_brandt": _Model("equidistant", "k2 k3 k4 k5", "mu mv u0 v0"),
}


def numbers(matrix: Any) -> np.ndarray:
    """The entries of a list, or of a matrix as OpenCV and ROS write one."""
    return np.array(matrix["data"] if isinstance(matrix, dict) else matrix, float).ravel()


def read_orb_slam(values: dict[str, Any]) -> list[ChainCamera]:
    """Both the settings of release 1.0, with Camera1, and the earlier ones."""

    def under(prefix: str) -> dict[str, Any]:
        keys = [key for key in values if str(key).startswith(prefix)]
        return {key.removeprefix(prefix): values[key] for key in keys}

    camera = under("Camera.") | under("Camera1.")
    size = (values["Camera.width"], values["Camera.height"])
    model = _model(camera.get("type", "PinHole"), _ORB_SLAM_MODELS)
    left = _lens(camera, model, size)

    if "LEFT.K" in values:
        sides = [under("LEFT."), under("RIGHT.")]
        raw_size = (sides[0].get("width", size[0]), sides[0].get("height", size[1]))
        return _raw_pair(sides, model, raw_size, camera["bf"] / camera["fx"])
    left_T_right = values.get("Stereo.T_c1_c2", values.get("Tlr"))
    if left_T_right:
        right = _lens(under("Camera2."), model, size)
        return _cameras([left, right], [np.eye(4), _transform(left_T_right)])
    # The settings of a depth camera name a baseline too, which no second camera has.
    has_depth = "DepthMapFactor" in values or "RGBD.DepthMapFactor" in values
    baseline_m = values.get("Stereo.b", camera.get("bf", 0) / camera["fx"])
    return _rectified(left, 0 if has_depth else baseline_m)


def read_stella(values: dict[str, Any]) -> list[ChainCamera]:
    camera = dict(values["Camera"])
    size = (camera["cols"], camera["rows"])
    left = _lens(camera, _model(camera["model"], _STELLA_MODELS), size)
    is_stereo = camera.get("setup") == "stereo"
    baseline_m = camera["focal_x_baseline"] / camera["fx"] if is_stereo else 0

    rectifier = dict(values.get("StereoRectifier", {}))
    if not rectifier:
        return _rectified(left, baseline_m)
    model = _model(rectifier.get("model", "perspective"), _STELLA_MODELS)
    sides = [{key: rectifier[f"{key}_{side}"] for key in "KDR"} for side in ("left", "right")]
    return _raw_pair(sides, model, size, baseline_m)


def read_vins(values: dict[str, Any]) -> list[ChainCamera]:
    """One camera's file, which VINS-Mono's settings include."""
    model = _model(values["model_type"], _VINS_MODELS)
    camera = dict(values.get("distortion_parameters", {})) | dict(values["projection_parameters"])
    return _rectified(_lens(camera, model, (values["image_width"], values["image_height"])), 0)


def read_vins_fusion(values: dict[str, Any], path: Path) -> list[ChainCamera]:
    """Its settings name a file beside them for each camera."""
    cameras = []
    for number in range(min(int(values.get("num_of_cam", 1)), 2)):
        file = path.parent / str(values[f"cam{number}_calib"])
        try:
            (camera,) = read_vins(dict(yaml_text.read(file)))
        except ValueError as error:
            raise ValueError(f"{file.name}: {error}") from error
        body_T_camera = values.get(f"body_T_cam{number}")
        topic = str(values.get(f"image{number}_topic", ""))
        rig_T_camera = _transform(body_T_camera) if body_T_camera else None
        cameras.append(replace(camera, name=f"cam{number}", topic=topic, rig_T_camera=rig_T_camera))
    if not cameras:
        raise ValueError("its num_of_cam is not 1 or 2")
    return cameras


def _model(name: Any, models: dict[str, _Model]) -> _Model:
    if str(name).lower() not in models:
        raise ValueError(f"camera model {name!r} is not one of {', '.join(models)}")
    return models[str(name).lower()]


def _lens(camera: Mapping[str, Any], model: _Model, size: tuple[Any, Any]) -> Calibration:
    intrinsics = [camera[name] for name in model.intrinsics.split()]
    coefficients = [camera.get(name, 0) for name in model.coefficients.split()]
    return _calibration(numbers(intrinsics), model, numbers(coefficients), size)


def _calibration(
    intrinsics: np.ndarray, model: _Model, coefficients: np.ndarray, size: tuple[Any, Any]
) -> Calibration:
    width, height = map(int, size)
    if min(width, height) < 1 or not np.isfinite(coefficients).all():
        raise ValueError("its size or a distortion coefficient is not usable")
    lens = checked_distortion(model.ours, coefficients)
    return Calibration((width, height), pinhole_matrix(intrinsics), *lens)


def _transform(matrix: Any) -> np.ndarray:
    """From three or four rows."""
    rows = numbers(matrix).reshape(-1, 4)[:3]
    transform = checked_transform(np.vstack([rows, (0, 0, 0, 1)]), "the pose of a camera")
    assert transform is not None
    return transform


def _rectified(left: Calibration, baseline_m: float) -> list[ChainCamera]:
    """One camera, and with a baseline another like it to its right."""
    if not 0 <= baseline_m < np.inf:
        raise ValueError(f"its baseline of {baseline_m} m is no length")
    if not baseline_m:
        return _cameras([left], [np.eye(4)])
    left_T_right = transforms.rigid(np.eye(3), np.array([float(baseline_m), 0, 0]))
    return _cameras([left, left], [np.eye(4), left_T_right])


def _raw_pair(
    sides: list[dict[str, Any]], model: _Model, size: tuple[Any, Any], baseline_m: float
) -> list[ChainCamera]:
    """Each side has its K and D, and the R that rectifies it."""
    lenses = []
    poses = []
    for side, x_m in zip(sides, (0, baseline_m), strict=True):
        intrinsics = numbers(side["K"]).reshape(3, 3)[[0, 1, 0, 1], [0, 1, 2, 2]]
        lenses.append(_calibration(intrinsics, model, numbers(side["D"]), size))
        poses.append(_transform(np.column_stack([numbers(side["R"]).reshape(3, 3), (x_m, 0, 0)])))
    return _cameras(lenses, poses)


def _cameras(lenses: list[Calibration], rig_T_cameras: list[np.ndarray]) -> list[ChainCamera]:
    names = ("the left camera", "the right camera") if len(lenses) > 1 else ("the camera",)
    cameras = zip(names, lenses, rig_T_cameras, strict=True)
    return [ChainCamera(name, lens, "", pose) for name, lens, pose in cameras]
