"""Camera models, as sensor_msgs/CameraInfo defines them."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from vpr_ros.core.errors import BadMessage

_COEFFICIENT_COUNTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}
MODELS = tuple(_COEFFICIENT_COUNTS)  # Stored maps depend on their order.

# cv2.undistortPoints stops pixels short in the corners of a wide lens, so Newton's method is used.
_NEWTON_ITERATIONS = 12
_DERIVATIVE_STEP = 1e-6  # on the plane z = 1
_MAX_ROUND_TRIP_PX = 0.1  # A point that projects further from its pixel is no solution.
_MIN_RADIUS = 1e-12  # prevents a division by zero on the optical axis


@dataclass(frozen=True)
class Calibration:
    """The calibration of the image as it is published, after binning and region of interest."""

    size: tuple[int, int]  # width, height
    matrix: np.ndarray  # 3x3
    model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()
    rectified_R_camera: np.ndarray | None = None  # raw stereo only
    # Where the right camera of a pair sits, in the rectified left frame.
    baseline_m: tuple[float, float] = (0.0, 0.0)

    @staticmethod
    def from_camera_info(info: Any, rectified: bool) -> "Calibration | None":
        """Read a ROS 1 or ROS 2 CameraInfo. None means that the camera is uncalibrated."""
        coefficients = _array(info, "d")
        intrinsics = _array(info, "k")
        rectification = _array(info, "r")
        projection = _array(info, "p")
        if intrinsics[0] == 0:
            return None

        intrinsics = intrinsics.reshape(3, 3)
        rectification = rectification.reshape(3, 3)
        projection = projection.reshape(3, 4)
        _check_usable(info, intrinsics, others=[coefficients, rectification, projection])

        has_projection = projection[0, 0] > 0 and projection[1, 1] > 0
        baseline_m = _baseline_m(projection) if has_projection else (0.0, 0.0)
        if rectified and has_projection:
            size, matrix = _as_published(info, projection[:, :3])
            return Calibration(size, matrix, baseline_m=baseline_m)

        model, distortion = checked_distortion(info.distortion_model, coefficients)
        size, matrix = _as_published(info, intrinsics)
        return Calibration(
            size=size,
            matrix=matrix,
            model=model,
            distortion=distortion,
            rectified_R_camera=rectification if rectification.any() else None,
            baseline_m=baseline_m,
        )

    @property
    def focal_px(self) -> float:
        focal_x, focal_y = self._focal_lengths
        return float(np.sqrt(focal_x * focal_y))

    @property
    def _focal_lengths(self) -> np.ndarray:
        return self.matrix.diagonal()[:2]

    @property
    def _principal_point(self) -> np.ndarray:
        return self.matrix[:2, 2]

    def normalize(self, pixels: np.ndarray) -> np.ndarray:
        """Undistort (N, 2) pixels to (N, 2) points on the plane z = 1.

        A point is NaN where the model has none for its pixel.
        """
        pixels = pixels.astype(float)
        distorted = (pixels - self._principal_point) / self._focal_lengths
        if not self.distortion or not len(pixels):
            return distorted

        if self.model == "equidistant":
            coefficients = np.array(self.distortion)
            points = cv2.fisheye.undistortPoints(pixels[:, None], self.matrix, coefficients)[:, 0]
        else:
            points = distorted.copy()
            with np.errstate(all="ignore"):
                for _ in range(_NEWTON_ITERATIONS):
                    points += self._newton_step(points, distorted)

        round_trip_px = np.linalg.norm(self.project(points) - pixels, axis=1)
        is_solved = round_trip_px < _MAX_ROUND_TRIP_PX
        points[~is_solved] = np.nan
        return points

    def project(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `normalize`."""
        return self._distort(points) * self._focal_lengths + self._principal_point

    def _newton_step(self, points: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The change of (N, 2) points after which they distort to `target`, to first order."""
        here = self._distort(points)
        step_x, step_y = _DERIVATIVE_STEP * np.eye(2)
        by_x = (self._distort(points + step_x) - here) / _DERIVATIVE_STEP
        by_y = (self._distort(points + step_y) - here) / _DERIVATIVE_STEP

        # Cramer's rule solves each point's two equations.
        error = target - here
        numerators = np.column_stack([_determinants(error, by_y), _determinants(by_x, error)])
        return numerators / _determinants(by_x, by_y)[:, None]

    def _distort(self, points: np.ndarray) -> np.ndarray:
        if not self.distortion:
            return points
        if self.model == "equidistant":
            return _distort_fisheye(points, self.distortion)
        return _distort_rational(points, self.distortion)


def _array(info: Any, name: str) -> np.ndarray:
    """ROS 1 spells these fields with a capital letter."""
    field = name if hasattr(info, name) else name.upper()
    return np.array(getattr(info, field), float)


def _check_usable(info: Any, intrinsics: np.ndarray, others: list[np.ndarray]) -> None:
    is_finite = all(np.isfinite(array).all() for array in [intrinsics, *others])
    smallest = min(intrinsics[0, 0], intrinsics[1, 1], info.width, info.height)
    if not is_finite or smallest <= 0:
        raise BadMessage("camera_info has a size, focal length or coefficient that is not usable")


def _baseline_m(projection: np.ndarray) -> tuple[float, float]:
    x = -projection[0, 3] / projection[0, 0]
    y = -projection[1, 3] / projection[1, 1]
    return x, y


def checked_distortion(model: str, coefficients: np.ndarray) -> tuple[str, tuple[float, ...]]:
    """The model of a raw image, and as many coefficients as it takes: none for a pinhole."""
    if not coefficients.any():
        if model == "equidistant":  # Zero coefficients still describe a fisheye.
            return model, (0.0,) * _COEFFICIENT_COUNTS[model]
        return "plumb_bob", ()

    if model not in _COEFFICIENT_COUNTS:
        known_models = ", ".join(_COEFFICIENT_COUNTS)
        raise BadMessage(f"distortion model {model!r} is not one of {known_models}")
    count = _COEFFICIENT_COUNTS[model]
    if coefficients[count:].any():
        raise BadMessage(f"{model} takes {count} coefficients, but there are {len(coefficients)}")

    padded = np.append(coefficients, np.zeros(count))
    return model, tuple(padded[:count].tolist())


def _as_published(info: Any, full_matrix: np.ndarray) -> tuple[tuple[int, int], np.ndarray]:
    """The image's size and camera matrix after the region of interest and binning."""
    binning_x = max(info.binning_x, 1)
    binning_y = max(info.binning_y, 1)
    width = (info.roi.width or info.width) // binning_x
    height = (info.roi.height or info.height) // binning_y

    matrix = full_matrix.copy()
    matrix[:2, 2] -= (info.roi.x_offset, info.roi.y_offset)
    matrix[0] /= binning_x
    matrix[1] /= binning_y
    return (width, height), matrix


def _determinants(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of the N matrices whose columns are the rows of two (N, 2) arrays."""
    first_x, first_y = first.T
    second_x, second_y = second.T
    return first_x * second_y - first_y * second_x


def _distort_fisheye(points: np.ndarray, coefficients: tuple[float, ...]) -> np.ndarray:
    x, y = points.T
    radius = np.maximum(np.sqrt(x * x + y * y), _MIN_RADIUS)
    angle = np.arctan(radius)
    polynomial = [*reversed(coefficients), 1]
    distorted_radius = angle * np.polyval(polynomial, angle**2)
    return points * (distorted_radius / radius)[:, None]


def _distort_rational(points: np.ndarray, coefficients: tuple[float, ...]) -> np.ndarray:
    """In OpenCV's notation. plumb_bob is this model without k4, k5 and k6."""
    padded = (*coefficients, 0, 0, 0)
    k1, k2, p1, p2, k3, k4, k5, k6 = padded[:8]
    x, y = points.T
    r2 = x * x + y * y

    numerator = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
    denominator = 1 + r2 * (k4 + r2 * (k5 + r2 * k6))
    radial = numerator / denominator

    tangential_x = 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
    tangential_y = p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
    return points * radial[:, None] + np.column_stack([tangential_x, tangential_y])
