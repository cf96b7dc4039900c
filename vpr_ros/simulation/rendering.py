"""Renders textured rectangles, with their depth.

`a_H_b` is a homography that maps points on plane b to plane a. *Nearness* is 1 / depth, which is
linear across the image of a plane.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration

_NEAR_M = 0.05  # Nothing closer to the camera is drawn.
_OVERSAMPLING = 2  # against aliasing
_EDGE_ON = 1e-6  # A face that is seen more nearly edge-on than this has no usable homography.
_SEAM_OVERLAP = 1e-5  # so that rounding opens no gap between two faces
# A pixel whose samples differ by more than this share of their nearness shows two surfaces.
_SAME_SURFACE = 0.01

# A distorted image is resampled from a pinhole image, which wide rays would make huge.
_MAX_RAY = 3  # on the plane z = 1
_MARGIN_PX = 2  # for interpolation
_OUTSIDE_PX = -9  # where pixels without a ray are looked up, so that they stay empty

_UNIT_SQUARE = np.array(
    [
        [0, 0, 1],
        [1, 0, 1],
        [1, 1, 1],
        [0, 1, 1],
    ]
)


@dataclass(frozen=True)
class Face:
    """A rectangle, seen from the side on which `across` points right and `down` points down."""

    origin: np.ndarray
    across: np.ndarray
    down: np.ndarray
    texture: np.ndarray

    def is_seen_from(self, position: np.ndarray) -> bool:
        normal = np.cross(self.down, self.across)
        return bool(normal @ (position - self.origin) > _EDGE_ON)


@dataclass(frozen=True)
class _Box:
    """A part of the image. `right` and `bottom` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int


def render(
    faces: list[Face], world_T_camera: np.ndarray, calibration: Calibration
) -> tuple[np.ndarray, np.ndarray]:
    """The BGR image, and its float32 depth in metres, which is NaN where nothing is hit."""
    if not calibration.distortion:
        return _render_pinhole(faces, world_T_camera, calibration.matrix, calibration.size)

    rays = _pixel_rays(calibration)
    focal_px = calibration.focal_px
    widest_ray = np.nanmax(abs(rays), axis=(0, 1))
    centre = np.ceil(widest_ray * focal_px).astype(int) + _MARGIN_PX
    centre_x, centre_y = centre.tolist()
    matrix = _scale_and_shift(focal_px, focal_px, centre_x, centre_y)
    size = (2 * centre_x, 2 * centre_y)
    image, depth = _render_pinhole(faces, world_T_camera, matrix, size)

    source = np.nan_to_num(rays * focal_px + centre, nan=_OUTSIDE_PX).astype(np.float32)
    image = cv2.remap(image, source, None, cv2.INTER_LINEAR)
    depth = cv2.remap(depth, source, None, cv2.INTER_NEAREST, borderValue=np.nan)
    return image, depth


def _pixel_rays(calibration: Calibration) -> np.ndarray:
    """(H, W, 2) points on the plane z = 1, and NaN for pixels that are not to be drawn."""
    width, height = calibration.size
    grid = np.meshgrid(np.arange(width), np.arange(height))
    pixels = np.stack(grid, axis=-1).reshape(-1, 2)
    rays = calibration.normalize(pixels).reshape(height, width, 2)

    is_usable = abs(rays).max(axis=2) < _MAX_RAY
    rays[~is_usable] = np.nan
    return rays


def _render_pinhole(
    faces: list[Face], world_T_camera: np.ndarray, matrix: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    shift = (_OVERSAMPLING - 1) / 2
    fine_matrix = _scale_and_shift(_OVERSAMPLING, _OVERSAMPLING, shift, shift) @ matrix
    projection = fine_matrix @ transforms.inverse(world_T_camera)[:3]

    width, height = size
    fine_shape = (height * _OVERSAMPLING, width * _OVERSAMPLING)
    image = np.zeros((*fine_shape, 3), np.uint8)
    nearness = np.zeros(fine_shape, np.float32)
    for face in faces:
        if face.is_seen_from(world_T_camera[:3, 3]):
            _paint(face, projection, image, nearness)

    image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return image, _depth(nearness, size)


def _depth(fine_nearness: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """At an edge, a pixel takes one of its samples, so that no depth lies between two surfaces."""
    mean = cv2.resize(fine_nearness, size, interpolation=cv2.INTER_AREA)
    sample = fine_nearness[::_OVERSAMPLING, ::_OVERSAMPLING]
    is_one_surface = abs(mean - sample) < _SAME_SURFACE * sample
    nearness = np.where(is_one_surface, mean, sample)
    nearness[nearness == 0] = np.nan
    return 1 / nearness


def _paint(face: Face, projection: np.ndarray, image: np.ndarray, nearness: np.ndarray) -> None:
    """Draw a face wherever it is nearer than what is there. In its plane, it is a unit square."""
    columns = [
        [*face.across, 0],
        [*face.down, 0],
        [*face.origin, 1],
    ]
    pixel_H_face = projection @ np.array(columns).T
    height, width = nearness.shape
    box = _bounding_box(pixel_H_face, width, height)
    if box is None:
        return

    face_H_box = np.linalg.inv(pixel_H_face) @ _scale_and_shift(1, 1, box.left, box.top)
    face_nearness, is_on_face = _sample_plane(face_H_box, box)
    region = np.s_[box.top : box.bottom, box.left : box.right]
    is_seen = is_on_face & (face_nearness > nearness[region])
    if not is_seen.any():
        return

    colours = _warped(face.texture, face_H_box, size=is_seen.shape[::-1])
    image[region] = cv2.copyTo(colours, is_seen.view(np.uint8), image[region].copy())
    np.copyto(nearness[region], face_nearness, where=is_seen)


def _bounding_box(pixel_H_face: np.ndarray, width: int, height: int) -> _Box | None:
    """The part of the image in which the face may appear, if there is any."""
    corners = _UNIT_SQUARE @ pixel_H_face.T  # homogeneous pixels, whose third part is the depth
    corners = _clip(corners, corners[:, 2] - _NEAR_M)
    # The left and top edges have a margin of one pixel.
    left_edge = (1, 0, 1)
    top_edge = (0, 1, 1)
    right_edge = (-1, 0, width)
    bottom_edge = (0, -1, height)
    for edge in (left_edge, top_edge, right_edge, bottom_edge):
        if len(corners) < 3:
            return None
        corners = _clip(corners, corners @ edge)
    if len(corners) < 3:
        return None

    pixels = corners[:, :2] / corners[:, 2:]
    start = np.maximum(np.floor(pixels.min(axis=0)), 0)
    end = np.minimum(np.ceil(pixels.max(axis=0)) + 1, (width, height))
    left, top = start.astype(int).tolist()
    right, bottom = end.astype(int).tolist()
    if right <= left or bottom <= top:
        return None
    return _Box(left, top, right, bottom)


def _clip(corners: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The part of a convex polygon where the distance is positive."""
    kept = []
    for number, corner in enumerate(corners):
        distance = distances[number]
        previous_distance = distances[number - 1]
        if (distance > 0) != (previous_distance > 0):
            side = corners[number - 1] - corner
            kept.append(corner + side * distance / (distance - previous_distance))
        if distance > 0:
            kept.append(corner)
    return np.array(kept)


def _sample_plane(face_H_box: np.ndarray, box: _Box) -> tuple[np.ndarray, np.ndarray]:
    """At each pixel of the box: the nearness of the face's plane, and whether the face is there."""
    x = np.arange(box.right - box.left, dtype=np.float32)
    y = np.arange(box.bottom - box.top, dtype=np.float32)[:, None]

    def linear(by_x: float, by_y: float, constant: float) -> np.ndarray:
        return by_x * x + (by_y * y + constant)

    # A pixel shows the point (u, v) / nearness of the plane.
    u, v, nearness = (linear(*row) for row in face_H_box.tolist())
    far_edge = nearness + _SEAM_OVERLAP
    is_within_width = (u >= -_SEAM_OVERLAP) & (u <= far_edge)
    is_within_height = (v >= -_SEAM_OVERLAP) & (v <= far_edge)
    return nearness, is_within_width & is_within_height


def _warped(texture: np.ndarray, face_H_box: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    rows, columns = texture.shape[:2]
    # A texel's coordinates are those of its centre, so the face begins half a texel earlier.
    texel_H_face = _scale_and_shift(columns, rows, -0.5, -0.5)
    return cv2.warpPerspective(
        texture,
        texel_H_face @ face_H_box,
        size,
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def _scale_and_shift(scale_x: float, scale_y: float, shift_x: float, shift_y: float) -> np.ndarray:
    return np.array(
        [
            [scale_x, 0, shift_x],
            [0, scale_y, shift_y],
            [0, 0, 1],
        ]
    )
