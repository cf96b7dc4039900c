"""Camera models, as sensor_msgs/CameraInfo defines them."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from vpr_ros.core.errors import BadMessage

_COEFFICIENTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}


@dataclass(frozen=True)
class Calibration:
    """The calibration of the image as it is published, with binning and region of interest applied."""

    size: tuple[int, int]  # width, height
    matrix: np.ndarray  # 3x3
    model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()
    rectified_R_camera: np.ndarray | None = None  # raw stereo only
    baseline_m: tuple[float, float] = (
        0.0,
        0.0,
    )  # where the right camera of a pair sits, in the rectified left frame

    @staticmethod
    def from_camera_info(info: Any, rectified: bool) -> "Calibration | None":
        """Read a ROS 1 or ROS 2 CameraInfo. None means that the camera is uncalibrated."""
        d, k, r, p = (
            np.array(getattr(info, n if hasattr(info, n) else n.upper()), float) for n in "dkrp"
        )
        if k[0] == 0:
            return None
        k, r, p = k.reshape(3, 3), r.reshape(3, 3), p.reshape(3, 4)
        if (
            not all(np.isfinite(a).all() for a in (d, k, r, p))
            or min(k[0, 0], k[1, 1], info.width, info.height) <= 0
        ):
            raise BadMessage(
                "camera_info has a size, focal length or coefficient that is not usable"
            )
        has_p = p[0, 0] > 0 and p[1, 1] > 0
        rectified = rectified and has_p
        model = "plumb_bob"
        distortion: tuple[float, ...] = ()
        if d.any() and not rectified:
            model = info.distortion_model
            if model not in _COEFFICIENTS:
                raise BadMessage(
                    f"distortion model {model!r} is not one of {', '.join(_COEFFICIENTS)}"
                )
            if d[_COEFFICIENTS[model] :].any():
                raise BadMessage(
                    f"{model} takes {_COEFFICIENTS[model]} coefficients, camera_info has {len(d)}"
                )
            distortion = tuple(np.append(d, np.zeros(8))[: _COEFFICIENTS[model]].tolist())
        elif info.distortion_model == "equidistant" and not rectified:
            model, distortion = (
                "equidistant",
                (0.0,) * 4,
            )  # zero coefficients still describe a fisheye

        matrix = (p[:, :3] if rectified else k).copy()
        binning = max(info.binning_x, 1), max(info.binning_y, 1)
        matrix[:2, 2] -= info.roi.x_offset, info.roi.y_offset
        matrix[:2] /= np.array(binning)[:, None]
        return Calibration(
            size=(
                (info.roi.width or info.width) // binning[0],
                (info.roi.height or info.height) // binning[1],
            ),
            matrix=matrix,
            model=model,
            distortion=distortion,
            rectified_R_camera=r if r.any() and not rectified else None,
            baseline_m=(-p[0, 3] / p[0, 0], -p[1, 3] / p[1, 1]) if has_p else (0.0, 0.0),
        )

    @property
    def focal_px(self) -> float:
        return float(np.sqrt(self.matrix[0, 0] * self.matrix[1, 1]))

    def normalize(self, pixels: np.ndarray) -> np.ndarray:
        """Undistort (N, 2) pixels to (N, 2) points on the plane z = 1; NaN where the model has no such point."""
        pixels = pixels.astype(float)
        pinhole = (pixels - self.matrix[:2, 2]) / np.diag(self.matrix)[:2]
        if not self.distortion or not len(pixels):
            return pinhole
        points, distortion = pinhole.copy(), np.array(self.distortion)
        if self.model == "equidistant":
            points = cv2.fisheye.undistortPoints(pixels[:, None], self.matrix, distortion)[:, 0]
        else:
            with np.errstate(all="ignore"):
                for _ in range(
                    12
                ):  # Newton: cv2.undistortPoints stops pixels short in the corners of a wide lens.
                    here = self._distort(points)
                    dx, dy = (
                        (self._distort(points + step) - here) / 1e-6 for step in 1e-6 * np.eye(2)
                    )
                    ex, ey = (pinhole - here).T
                    step = np.column_stack(
                        [ex * dy[:, 1] - ey * dy[:, 0], ey * dx[:, 0] - ex * dx[:, 1]]
                    )
                    points += step / (dx[:, 0] * dy[:, 1] - dx[:, 1] * dy[:, 0])[:, None]
        points[~(np.linalg.norm(self.project(points) - pixels, axis=1) < 0.1)] = np.nan
        return points

    def project(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `normalize`."""
        return self._distort(points) * np.diag(self.matrix)[:2] + self.matrix[:2, 2]

    def _distort(self, points: np.ndarray) -> np.ndarray:
        if not self.distortion:
            return points
        x, y = points.T
        r2 = x * x + y * y
        if self.model == "equidistant":
            radius = np.maximum(np.sqrt(r2), 1e-12)
            theta = np.arctan(radius)
            return (
                points
                * (theta * np.polyval([*self.distortion[::-1], 1], theta**2) / radius)[:, None]
            )
        k1, k2, p1, p2, k3, k4, k5, k6 = (*self.distortion, 0, 0, 0)[:8]
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        tangential = [
            2 * p1 * x * y + p2 * (r2 + 2 * x * x),
            p1 * (r2 + 2 * y * y) + 2 * p2 * x * y,
        ]
        return points * radial[:, None] + np.column_stack(tangential)
