"""Checks the arrays and numbers that a caller of the Python interface gives."""

import math
import numbers
from typing import Any

import cv2
import numpy as np

from vpr_ros.core.camera import Calibration
from vpr_ros.core.distortion import checked_distortion
from vpr_ros.core.errors import InputError
from vpr_ros.core.frame import Fix, Key, Loader

_MM_PER_M = 1000
# Lets through rotations that were printed with two or three digits.
_ROTATION_TOLERANCE = 1e-2


def checked_stamp(stamp_ns: Any) -> int:
    if not _is_integer(stamp_ns) or not 0 <= stamp_ns < 2**63:
        raise InputError(f"stamp_ns must be a whole number of nanoseconds, not {stamp_ns!r}")
    return int(stamp_ns)


def checked_camera(camera: Any) -> int:
    if not _is_integer(camera) or not 0 <= camera < 2**32:
        raise InputError(f"camera must be a whole number from 0, not {camera!r}")
    return int(camera)


def by_camera(images: Any, **others: Any) -> dict[int, tuple[Any, ...]]:
    """For each camera that has an image: that, and its entry in each of the other lists."""
    if not isinstance(images, list | tuple) or all(image is None for image in images):
        raise InputError("images must be a list with at least one image")
    columns = []
    for name, entries in others.items():
        if entries is not None and (not hasattr(entries, "__len__") or len(entries) != len(images)):
            raise InputError(f"{name} must have an entry for each of the {len(images)} cameras")
        columns.append([None] * len(images) if entries is None else entries)
    rows = enumerate(zip(images, *columns, strict=True))
    return {camera: row for camera, row in rows if row[0] is not None}


def checked_key(key: Any) -> Key | None:
    if key is None:
        return None
    if isinstance(key, str):
        if key.encode(errors="replace").decode() != key:  # The map could not store it as it is.
            raise InputError(f"key {key!r} is not valid Unicode")
        return str(key)
    if not _is_integer(key) or abs(int(key)) >= 2**63:
        raise InputError(f"key must be text or a whole number under 2**63, not {key!r}")
    return int(key)


def checked_zone(zone: Any) -> str:
    if zone is None:
        return ""
    if not isinstance(zone, str):
        raise InputError(f"zone must be text, such as 'floor 2', not {zone!r}")
    if zone.encode(errors="replace").decode() != zone:  # The map could not store it as it is.
        raise InputError(f"zone {zone!r} is not valid Unicode")
    return str(zone)


def image_loader(image: Any, name: str = "image") -> Loader:
    """Takes uint8 of shape (H, W), (H, W, 1), (H, W, 3) for BGR or (H, W, 4) for BGRA."""
    if not isinstance(image, np.ndarray):
        raise InputError(f"{name} must be a NumPy array, not {type(image).__name__}")
    is_colour = image.ndim == 3 and image.shape[2] in (1, 3, 4)
    if image.dtype != np.uint8 or not (image.ndim == 2 or is_colour) or not image.size:
        raise InputError(
            f"{name} must be uint8, and grey (H, W), BGR (H, W, 3) or BGRA (H, W, 4), "
            f"not {image.dtype} of shape {image.shape}"
        )

    def load() -> np.ndarray:
        pixels = np.ascontiguousarray(image)
        if pixels.ndim == 2 or pixels.shape[2] == 3:
            return pixels
        if pixels.shape[2] == 1:
            return pixels[:, :, 0]
        return cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR)

    return load


def depth_loader(depth: Any, depth_scale: float = 0.0) -> Loader | None:
    """Takes (H, W) metres as floats or millimetres as uint16, with 0 or NaN where unknown.

    A `depth_scale` other than 0 gives the metres for each unit of either.
    """
    if depth is None:
        return None
    is_array = isinstance(depth, np.ndarray) and depth.ndim == 2 and depth.size > 0
    if not is_array or not (depth.dtype == np.uint16 or depth.dtype.kind == "f"):
        raise InputError("depth must be an (H, W) array of metres as floats, or of uint16 mm")

    def load() -> np.ndarray:
        metres = depth.astype(np.float32)
        if depth_scale:
            metres *= depth_scale
        elif depth.dtype == np.uint16:
            metres /= _MM_PER_M
        metres[~(np.isfinite(metres) & (metres > 0))] = np.nan
        return metres

    return load


def checked_calibration(calibration: Any, image: np.ndarray) -> Calibration | None:
    """Takes a Calibration, or the 3x3 camera matrix of an image without distortion."""
    if calibration is None:
        return None
    if not isinstance(calibration, Calibration):
        height, width = image.shape[:2]
        return Calibration((width, height), _camera_matrix(calibration))

    size = np.ravel(calibration.size)
    if len(size) != 2 or size.dtype.kind not in "iu" or size.min() <= 0:
        raise InputError(f"a calibration's size is its width and height, not {calibration.size}")
    coefficients = np.ravel(calibration.distortion)
    if coefficients.dtype.kind not in "iuf" or not np.isfinite(coefficients).all():
        raise InputError("a calibration's distortion must be finite numbers")
    model, distortion = checked_distortion(calibration.model, coefficients)
    width, height = size.tolist()
    return Calibration((width, height), _camera_matrix(calibration.matrix), model, distortion)


def _camera_matrix(value: Any) -> np.ndarray:
    matrix = _matrix(value, 3)
    if matrix is None or min(matrix[0, 0], matrix[1, 1]) <= 0 or matrix[2].tolist() != [0, 0, 1]:
        raise InputError(
            "calibration needs a matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], with fx and fy > 0"
        )
    return matrix


def checked_fix(fix: Any) -> Fix | None:
    """A receiver without reception gives NaN, which counts as no position."""
    if fix is None:
        return None
    if not isinstance(fix, Fix):
        raise InputError(f"fix must be a Fix, not {type(fix).__name__}")
    if math.isnan(fix.latitude_deg) or math.isnan(fix.longitude_deg):
        return None
    is_on_earth = abs(fix.latitude_deg) <= 90 and abs(fix.longitude_deg) <= 360
    if not is_on_earth or not 0 <= fix.sigma_m < math.inf:
        raise InputError(f"{fix} is not a position on Earth with a standard deviation")
    return fix


def checked_transform(transform: Any, name: str) -> np.ndarray | None:
    """Returns a copy, since the caller may go on to change its own."""
    if transform is None:
        return None
    matrix = _matrix(transform, 4)
    if matrix is None or not _is_rigid(matrix):
        raise InputError(f"{name} must be a 4x4 matrix of a rotation and a translation")
    return matrix


def checked_covariance(covariance: Any) -> np.ndarray | None:
    """Takes 6x6 numbers, or 36 as ROS has them. They may be a driver's placeholders, or NaN."""
    if covariance is None:
        return None
    refusal = InputError("odom_covariance must be a 6x6 matrix of numbers, with translation first")
    try:
        matrix = np.array(covariance, float)
    except (TypeError, ValueError):
        raise refusal from None
    if matrix.shape not in ((6, 6), (36,)):
        raise refusal
    return matrix.reshape(6, 6)


def _is_rigid(matrix: np.ndarray) -> bool:
    rotation = matrix[:3, :3]
    is_orthonormal = np.allclose(rotation @ rotation.T, np.eye(3), atol=_ROTATION_TOLERANCE)
    is_right_handed = np.linalg.det(rotation) > 0
    return bool(is_orthonormal and is_right_handed and np.allclose(matrix[3], [0, 0, 0, 1]))


def _matrix(value: Any, side: int) -> np.ndarray | None:
    """None unless it is a square matrix of finite numbers."""
    try:
        matrix = np.array(value, float)
    except (TypeError, ValueError):
        return None
    return matrix if matrix.shape == (side, side) and np.isfinite(matrix).all() else None


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
