"""Gives keypoints their rays and, from a depth image or a stereo pair, their depths."""

import cv2
import numpy as np

from vpr_ros.core.camera import Calibration
from vpr_ros.core.errors import BadMessage

_DISPARITY_SIGMA_PX = 0.3


def rescale(pixels: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """The same points in an image resized from one (width, height) to another."""
    return (pixels + 0.5) * (np.array(target) / source) - 0.5


def check_size(calibration: Calibration, shape: tuple[int, ...]) -> None:
    """A resized image keeps its calibration; a cropped one does not."""
    width, height = calibration.size
    if abs(shape[1] * height / max(shape[0] * width, 1) - 1) > 0.01:
        raise BadMessage(
            f"camera_info is for {width}x{height}, but the image is {shape[1]}x{shape[0]}"
        )


def from_depth_image(
    xy: np.ndarray, size: tuple[int, int], depth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Inverse depths and their sigmas at pixels of an image of `size`. A point on a depth edge gets none."""
    if abs(depth.shape[1] * size[1] / (depth.shape[0] * size[0]) - 1) > 0.02:
        raise BadMessage(
            f"the {depth.shape[1]}x{depth.shape[0]} depth image does not cover the same view as the image"
        )
    x, y = np.rint(rescale(xy, size, depth.shape[::-1])).astype(int).T
    dy, dx = np.divmod(np.arange(9), 3)
    around = depth[
        (y[:, None] + dy - 1).clip(0, len(depth) - 1),
        (x[:, None] + dx - 1).clip(0, depth.shape[1] - 1),
    ]
    inverse = 1 / np.where(around > 0, around, np.nan)
    spread = np.fmax.reduce(inverse, 1) - np.fmin.reduce(inverse, 1)
    centre = np.where(spread < 0.15 * inverse[:, 4], inverse[:, 4], np.nan)
    return centre, 0.003 + 0.01 * centre + 0.3 * spread


def from_stereo(
    xy: np.ndarray,
    size: tuple[int, int],
    images: tuple[np.ndarray, np.ndarray],
    calibrations: tuple[Calibration, Calibration],
) -> tuple[np.ndarray, np.ndarray]:
    """Inverse depths and their sigmas, by following each point into the right image, raw or rectified."""
    baseline = np.subtract(calibrations[1].baseline_m, calibrations[0].baseline_m)
    length = float(np.linalg.norm(baseline))
    if not length:
        raise BadMessage("the right camera_info has no baseline in P")
    check_size(calibrations[1], images[1].shape)
    scale = min(1.0, 2 * size[0] / images[0].shape[1])
    shape = round(images[0].shape[1] * scale), round(images[0].shape[0] * scale)
    left, right = (cv2.resize(image, shape, interpolation=cv2.INTER_AREA) for image in images)
    right = cv2.convertScaleAbs(
        right, alpha=left.mean() / max(right.mean(), 1)
    )  # The two may expose differently.

    start = rescale(xy, size, shape).astype(np.float32)
    end, found, _ = cv2.calcOpticalFlowPyrLK(left, right, start, None, winSize=(15, 15), maxLevel=4)
    back, _, _ = cv2.calcOpticalFlowPyrLK(right, left, end, None, winSize=(15, 15), maxLevel=4)
    rays = []
    for pixels, calibration in zip((start, end), calibrations, strict=True):
        ray = np.column_stack(
            [calibration.normalize(rescale(pixels, shape, calibration.size)), np.ones(len(pixels))]
        )
        rays.append(
            ray
            if calibration.rectified_R_camera is None
            else ray @ calibration.rectified_R_camera.T
        )
    shift = rays[0][:, :2] / rays[0][:, 2:] - rays[1][:, :2] / rays[1][:, 2:]
    along, across = shift @ baseline / length, shift @ [baseline[1], -baseline[0]] / length
    focal_px = calibrations[0].focal_px * shape[0] / calibrations[0].size[0]
    good = (
        (found[:, 0] > 0)
        & (np.linalg.norm(back - start, axis=1) < 0.5)
        & (np.abs(across) * focal_px < 1.5)
    )
    inverse = np.where(good & (along > 0), along / length * rays[0][:, 2], np.nan)
    return inverse, np.full(len(xy), _DISPARITY_SIGMA_PX / (focal_px * length))
