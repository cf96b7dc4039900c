"""Depths for an image's points from a depth sensor that stands beside its camera."""

import numpy as np

from vpr_ros.core.camera import Calibration
from vpr_ros.core.frame import DepthSensor
from vpr_ros.core.transforms import apply
from vpr_ros.features.depth import check_size, from_depth_image, rescale

_SAMPLED_PIXELS = 100_000  # of a depth image; about as many as a working image has
# The depths are drawn on a grid this much coarser than their samples, so that they leave no holes.
_CELL_SAMPLES = 1.4
_MAX_RAY = 2.0  # on the plane z = 1; points further off the axis get no depth


def from_beside(
    rays: np.ndarray, depth: np.ndarray, sensor: DepthSensor
) -> tuple[np.ndarray, np.ndarray]:
    """Inverse depths and their sigmas along (N, 2) rays of the image's camera."""
    check_size(sensor.calibration, depth.shape)
    stride = max(round((depth.size / _SAMPLED_PIXELS) ** 0.5), 1)
    directions = _directions(sensor.calibration, depth.shape, stride)
    points = apply(sensor.image_T_depth, directions * depth[::stride, ::stride].reshape(-1, 1))
    points = points[points[:, 2] > 0]

    sample_px = stride * sensor.calibration.size[0] / depth.shape[1]
    cell = _CELL_SAMPLES * sample_px / sensor.calibration.focal_px
    corner = rays.min(0).clip(min=-_MAX_RAY) - 2 * cell
    width, height = ((rays.max(0).clip(max=_MAX_RAY) - corner) / cell + 3).clip(min=3).astype(int)
    x, y = np.rint((points[:, :2] / points[:, 2:] - corner) / cell).T
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)

    # What is nearer hides the rest. A cell on the grid's rim stays empty for the points beyond it.
    cells = (y * width + x)[is_inside].astype(int)
    nearest = np.full((height, width), np.nan)
    np.fmin.at(nearest.reshape(-1), cells, points[is_inside, 2])
    nearest[[0, -1]] = np.nan
    nearest[:, [0, -1]] = np.nan
    return from_depth_image((rays - corner) / cell, (width, height), nearest)


def _directions(calibration: Calibration, shape: tuple[int, ...], stride: int) -> np.ndarray:
    """(N, 3) with z = 1, of the sampled pixels row by row."""
    y, x = np.mgrid[: shape[0] : stride, : shape[1] : stride]
    pixels = rescale(np.column_stack([x.ravel(), y.ravel()]), shape[::-1], calibration.size)
    return np.column_stack([calibration.normalize(pixels), np.ones(len(pixels))])
