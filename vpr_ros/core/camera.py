"""Camera models, as sensor_msgs/CameraInfo defines them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from vpr_ros.core.distortion import checked_distortion, distort, distort_standard
from vpr_ros.core.errors import BadMessage

# cv2.undistortPoints stops pixels short in the corners of a wide lens, so Newton's method is used.
_NEWTON_ITERATIONS = 12
_SETTLED_STEP = 1e-5  # The next would be about its square.
_MAX_ROUND_TRIP_PX = 0.1  # A point that projects further from its pixel is no solution.
_ASPECT_TOLERANCE = 0.01  # Resizing rounds an image's sides, so its aspect ratio changes a little.
_UNTURNED_WITHIN = 1e-6  # of a rotation's entries
_MIN_BASELINE_M = 1e-6  # across the view; prevents a division by zero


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
    # The calibration if images that are taken to be rectified are distorted, or the reverse.
    alternative: "Calibration | None" = None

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
        if rectified and (has_projection or coefficients.any()):
            size, matrix = _as_published(info, projection[:, :3] if has_projection else intrinsics)
            raw = None
            with suppress(BadMessage):  # Rectified images need no model that is known here.
                raw = Calibration.from_camera_info(info, False) if coefficients.any() else None
            return Calibration(size, matrix, baseline_m=baseline_m, alternative=raw)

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
    def is_turned(self) -> bool:
        """Whether rectifying rotates the camera."""
        rotation = self.rectified_R_camera
        return rotation is not None and np.abs(rotation - np.eye(3)).max() > _UNTURNED_WITHIN

    def fits(self, image_shape: tuple[int, ...]) -> bool:
        """A resized image keeps its calibration; a cropped one does not."""
        width, height = self.size
        image_height, image_width = image_shape[:2]
        relative_aspect = image_width * height / max(image_height * width, 1)
        return abs(relative_aspect - 1) <= _ASPECT_TOLERANCE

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
                    step = self._newton_step(points, distorted)
                    points += step
                    if np.abs(step).max() < _SETTLED_STEP:
                        break

        round_trip_px = np.linalg.norm(self.project(points) - pixels, axis=1)
        is_solved = round_trip_px < _MAX_ROUND_TRIP_PX
        points[~is_solved] = np.nan
        return points

    def project(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `normalize`."""
        distorted = distort(points, self.model, self.distortion)
        return distorted * self._focal_lengths + self._principal_point

    def _newton_step(self, points: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The change of (N, 2) points after which they distort to `target`, to first order."""
        here, changes = distort_standard(points, self.distortion)
        by_x, by_y = changes.transpose(2, 0, 1)

        # Cramer's rule solves each point's two equations.
        error = target - here
        numerators = np.column_stack([_determinants(error, by_y), _determinants(by_x, error)])
        return numerators / _determinants(by_x, by_y)[:, None]


def pinhole_matrix(intrinsics: Any) -> np.ndarray:
    """From fx, fy, cx and cy. Raises ValueError."""
    if len(intrinsics) != 4:
        raise ValueError(f"it has {len(intrinsics)} intrinsics, not fx, fy, cx and cy")
    fx, fy, cx, cy = intrinsics
    is_positive = fx > 0 and fy > 0
    if not is_positive or not np.isfinite([fx, fy, cx, cy]).all():
        raise ValueError("the focal length is not a positive number")
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def stereo_pair(
    left: Calibration, right: Calibration, left_T_right: np.ndarray
) -> tuple[Calibration, Calibration] | None:
    """Both cameras, each with the rotation that rectifies it. None if they have no baseline."""
    position = left_T_right[:3, 3]
    across_m = np.hypot(*position[:2])
    if not across_m > _MIN_BASELINE_M:
        return None

    # The rectified frame's x runs along the baseline, and its y is square to the left optical axis.
    baseline_m = float(np.linalg.norm(position))
    along = position / baseline_m
    down = np.cross([0, 0, 1], position) / across_m
    rectified_R_left = np.array([along, down, np.cross(along, down)])
    rectified_R_right = rectified_R_left @ left_T_right[:3, :3]
    return (
        replace(left, rectified_R_camera=rectified_R_left),
        replace(right, rectified_R_camera=rectified_R_right, baseline_m=(baseline_m, 0.0)),
    )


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
