"""Gives keypoints their rays and, from a depth image or a stereo pair, their depths.

Points are (N, 2) pixels, and sizes are (width, height). An inverse depth is 1 / z in 1 / metres,
or NaN where it is unknown.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from vpr_ros.core.camera import Calibration
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.offload import offloadable
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.resizing import by_area

# Resizing rounds an image's sides, so two aspect ratios may differ by this share.
_DEPTH_ASPECT_TOLERANCE = 0.02

# The numbers below were chosen on the test sequences.

# A point lies on a depth edge if the inverse depths around it spread over this share of its own.
_EDGE_SPREAD = 0.15
# The sigma of an inverse depth from a depth image is the sum of three parts.
_SIGMA_FLOOR = 0.003  # 1 / metres
_SIGMA_SHARE_OF_VALUE = 0.01
_SIGMA_SHARE_OF_SPREAD = 0.3

_STEREO_ENLARGEMENT = 2  # Stereo images are matched at up to this many times the points' scale.
FLOW_WINDOW_PX = 16  # OpenCV takes eight pixels at once, and twice as long for a window of 15.
FLOW_LEVELS = 4  # Each level of the pyramid doubles the disparity that can be followed.
# After so many steps, or one of so many pixels. That is a tenth of a disparity's sigma.
_FLOW_ENDS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
_MAX_ROUND_TRIP_PX = 0.5  # how far from its start a point may end when it is followed back
_MAX_EPIPOLAR_ERROR_PX = 1.5
_DISPARITY_SIGMA_PX = 0.3
MIN_POINTS_WITH_DEPTH = 12  # The median of fewer may be that of one object.
_MIN_DEPTHS_FOR_A_POSE = 20
MIN_WITNESSES = 20  # Fewer points say nothing about the pair itself.
# Of the points that were followed, a sound pair has nearly all on their epipolar lines.
_MIN_SHARE_ON_LINES = 0.5
_SAME_BASELINE_SHARE = 0.02  # Two cameras may state one baseline, each with its own focal length.


@dataclass(frozen=True)
class Flow:
    """Points that were followed from the left image into the right one."""

    size: tuple[int, int]  # of the images in which these are pixels
    left_xy: np.ndarray
    right_xy: np.ndarray
    followed: np.ndarray  # which of them lead back to their start


@dataclass(frozen=True)
class _Shifts:
    """A flow as one calibration reads it."""

    disparity: np.ndarray  # along the baseline, on the rectified plane z = 1
    is_on_line: np.ndarray
    left_rays: np.ndarray


def rescale(pixels: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """The same points in an image resized from one (width, height) to another."""
    scale = np.array(target) / source
    return (pixels + 0.5) * scale - 0.5


def check_size(calibration: Calibration, shape: tuple[int, ...]) -> None:
    if not calibration.fits(shape):
        width, height = calibration.size
        image_height, image_width = shape[:2]
        raise BadMessage(
            f"the calibration is for {width}x{height}, "
            f"and cannot be used for an image of {image_width}x{image_height}"
        )


def from_depth_image(
    xy: np.ndarray, size: tuple[int, int], depth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Inverse depths and their sigmas at points in an image of `size`. A depth edge gives none."""
    width, height = size
    depth_height, depth_width = depth.shape[:2]
    relative_aspect = depth_width * height / (depth_height * width)
    if abs(relative_aspect - 1) > _DEPTH_ASPECT_TOLERANCE:
        raise BadMessage(
            f"the {depth_width}x{depth_height} depth image "
            "does not cover the same view as the image"
        )

    around = _neighbourhoods(depth, rescale(xy, size, depth.shape[::-1]))
    inverse = 1 / np.where(around > 0, around, np.nan)
    spread = np.fmax.reduce(inverse, axis=1) - np.fmin.reduce(inverse, axis=1)
    middle = inverse[:, inverse.shape[1] // 2]

    inverse_depth = np.where(spread < _EDGE_SPREAD * middle, middle, np.nan)
    sigma = _SIGMA_FLOOR + _SIGMA_SHARE_OF_VALUE * inverse_depth + _SIGMA_SHARE_OF_SPREAD * spread
    return inverse_depth, sigma


def _neighbourhoods(image: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """(N, 9) values of the 3x3 pixels around each point, row by row."""
    height, width = image.shape[:2]
    x, y = np.rint(xy).astype(int).T
    rows = y[:, None] + np.repeat([-1, 0, 1], 3)
    columns = x[:, None] + np.tile([-1, 0, 1], 3)
    return image[rows.clip(0, height - 1), columns.clip(0, width - 1)]


def from_stereo(
    xy: np.ndarray,
    size: tuple[int, int],
    images: tuple[np.ndarray, np.ndarray],
    calibrations: tuple[Calibration, Calibration],
) -> tuple[np.ndarray, np.ndarray]:
    """Inverse depths and their sigmas, by following each point into the right image.

    `images` and `calibrations` hold the left camera's first. The images may be raw or rectified.
    """
    left_camera, right_camera = calibrations
    baseline = _stated_baseline(left_camera, right_camera)
    baseline_m = float(np.linalg.norm(baseline))
    check_size(right_camera, images[1].shape)

    flow = follow(xy, size, images)
    focal_px = _focal_px(left_camera, flow)
    shifts = _shifts(flow, calibrations)
    is_on_line = shifts.is_on_line
    _check_alignment(np.sum(flow.followed & np.isfinite(shifts.disparity)), is_on_line.sum())
    disparity = shifts.disparity * _side(baseline, shifts.disparity[is_on_line] * focal_px)

    good = is_on_line & (disparity > 0)
    inverse_depth = disparity / baseline_m * shifts.left_rays[:, 2]
    sigma = _DISPARITY_SIGMA_PX / (focal_px * baseline_m)
    return np.where(good, inverse_depth, np.nan), np.full(len(xy), sigma)


def count_on_lines(flow: Flow, calibrations: tuple[Calibration, Calibration]) -> int:
    """How many points this calibration puts on their epipolar lines. Raises BadMessage."""
    return int(_shifts(flow, calibrations).is_on_line.sum())


def _shifts(flow: Flow, calibrations: tuple[Calibration, Calibration]) -> _Shifts:
    left_camera, right_camera = calibrations
    baseline = _stated_baseline(left_camera, right_camera)
    along = baseline / np.linalg.norm(baseline)
    across = [along[1], -along[0]]

    left_rays = _rectified_rays(flow.left_xy, flow.size, left_camera)
    right_rays = _rectified_rays(flow.right_xy, flow.size, right_camera)
    shift = _on_image_plane(left_rays) - _on_image_plane(right_rays)
    error_px = np.abs(shift @ across) * _focal_px(left_camera, flow)
    is_on_line = flow.followed & (error_px < _MAX_EPIPOLAR_ERROR_PX)
    return _Shifts(shift @ along, is_on_line, left_rays)


def _focal_px(camera: Calibration, flow: Flow) -> float:
    return camera.focal_px * flow.size[0] / camera.size[0]


def _stated_baseline(left: Calibration, right: Calibration) -> np.ndarray:
    """From the left camera to the right one. Drivers disagree on its sign: see `_side`."""
    of_left = np.array(left.baseline_m)
    of_right = np.array(right.baseline_m)
    if not (of_left.any() or of_right.any()):
        raise BadMessage("neither camera_info has a baseline in P, so the right image is not used")

    tolerance_m = _SAME_BASELINE_SHARE * np.linalg.norm(of_right)
    if np.linalg.norm(of_right - of_left) < tolerance_m:
        return of_right
    if np.linalg.norm(of_right + of_left) < tolerance_m:
        raise BadMessage(
            "the two camera_infos have opposite baselines in P, each of which may be the whole or "
            "half, so the right image is not used: give the left one none, or give a Kalibr file "
            "as calibration:=FILE"
        )
    return of_right - of_left


def _check_alignment(followed_count: int, on_lines_count: int) -> None:
    """The few points that a wrong calibration leaves on their lines would get wrong depths."""
    if followed_count >= MIN_WITNESSES and on_lines_count < _MIN_SHARE_ON_LINES * followed_count:
        raise BadMessage(
            "the right image does not line up with the left one, and is not used: check that "
            "they are not swapped, their calibration, and the parameter rectified"
        )


def _side(baseline: np.ndarray, disparities_px: np.ndarray) -> int:
    """1 if the second camera lies along `baseline`, or -1 if against it.

    It is to the right, or below, unless the images show otherwise. If they do, P must agree, or
    each image may have the other's calibration.
    """
    usual = 1 if baseline[np.abs(baseline).argmax()] > 0 else -1
    usual_count = np.sum(usual * disparities_px > _MAX_EPIPOLAR_ERROR_PX)
    other_count = np.sum(usual * disparities_px < -_MAX_EPIPOLAR_ERROR_PX)
    if other_count <= usual_count:
        return usual
    if usual == 1 and other_count >= usual_count + MIN_WITNESSES:
        raise BadMessage("the left and the right image are swapped, so the right one is not used")
    return 1


def _flow_size(image: np.ndarray, points_width: int) -> tuple[int, int]:
    """The size at which points are followed from one image into the other."""
    height, width = image.shape[:2]
    scale = min(1.0, _STEREO_ENLARGEMENT * points_width / width)
    return round(width * scale), round(height * scale)


def follow(xy: np.ndarray, size: tuple[int, int], images: tuple[np.ndarray, np.ndarray]) -> Flow:
    """Find points of the left image, which are pixels at `size`, in the right one."""
    flow_size = _flow_size(images[0], points_width=size[0])
    left_xy = rescale(xy, size, flow_size).astype(np.float32)
    left, right = (by_area(each, flow_size) for each in images)
    gain = cv2.mean(left)[0] / max(cv2.mean(right)[0], 1)  # They may expose differently.
    right = cv2.convertScaleAbs(right, alpha=gain)

    right_xy, round_trip_px = there_and_back(left, right, left_xy)
    return Flow(flow_size, left_xy, right_xy, round_trip_px < _MAX_ROUND_TRIP_PX)


@offloadable
def there_and_back(
    left: np.ndarray, right: np.ndarray, xy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where points of `left` are in `right`, and how far from its start each ends on its way back.

    That is infinite for a point that was lost.
    """
    right_xy, found = _flow(left, right, xy)
    back_xy, _ = _flow(right, left, right_xy)
    return right_xy, np.where(found, np.linalg.norm(back_xy - xy, axis=1), np.inf)


def _flow(source: np.ndarray, target: np.ndarray, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    window = (FLOW_WINDOW_PX, FLOW_WINDOW_PX)
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        source, target, xy, None, winSize=window, maxLevel=FLOW_LEVELS, criteria=_FLOW_ENDS
    )
    return moved, status[:, 0] > 0


def _rectified_rays(xy: np.ndarray, size: tuple[int, int], camera: Calibration) -> np.ndarray:
    """(N, 3) rays in the rectified frame, through points in an image of `size`."""
    normalized = camera.normalize(rescale(xy, size, camera.size))
    rays = np.column_stack([normalized, np.ones(len(xy))])
    if camera.rectified_R_camera is None:
        return rays
    return rays @ camera.rectified_R_camera.T


def _on_image_plane(rays: np.ndarray) -> np.ndarray:
    return rays[:, :2] / rays[:, 2:]


def median_depth_m(points: np.ndarray) -> float:
    """NaN if too few of the points have a depth."""
    inverse_depths = points["inverse_depth"]
    known = inverse_depths[inverse_depths > 0]
    return 1 / float(np.median(known)) if len(known) >= MIN_POINTS_WITH_DEPTH else np.nan


def has_depth(features: LocalFeatures) -> bool:
    return int((features.points["inverse_depth"] > 0).sum()) >= _MIN_DEPTHS_FOR_A_POSE
