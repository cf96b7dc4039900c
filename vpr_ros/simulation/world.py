"""A ring-shaped gallery with painted walls and crates, and a renderer for it. The floor is z = 0."""

from dataclasses import dataclass

import cv2
import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration
from vpr_ros.simulation.textures import mural

ROUTE_RADIUS_M = 5.5  # the way is clear for 0.8 m on both sides of this circle
_INNER_RADIUS_M, _OUTER_RADIUS_M, _HEIGHT_M = 3.7, 7.8, 3.0
_NEAR_M = 0.05
_OVERSAMPLING = 2


@dataclass(frozen=True)
class _Face:
    """A rectangle, seen from the side on which `across` points right and `down` points down."""

    origin: np.ndarray
    across: np.ndarray
    down: np.ndarray
    texture: np.ndarray


class World:
    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self._faces: list[_Face] = []
        edge = _OUTER_RADIUS_M
        for x in (-edge, 0):
            for y in (0, edge):
                self._add_face((x, y, 0), (edge, 0, 0), (0, -edge, 0), px_per_m=60, shapes_per_m2=8)
        self._add_face(
            (-edge, -edge, _HEIGHT_M),
            (2 * edge, 0, 0),
            (0, 2 * edge, 0),
            px_per_m=25,
            shapes_per_m2=0.5,
        )
        self._add_walls(_polygon(_OUTER_RADIUS_M, 16)[::-1], _HEIGHT_M)
        self._add_walls(_polygon(_INNER_RADIUS_M, 9), _HEIGHT_M)
        for radius_m, count in ((_OUTER_RADIUS_M - 0.8, 13), (_INNER_RADIUS_M + 0.3, 6)):
            for centre in _polygon(radius_m, count, self._rng.uniform(-0.15, 0.15, count)):
                corners = centre + _polygon(
                    self._rng.uniform(0.35, 0.6), 4, self._rng.uniform(0, np.pi)
                )
                height_m = self._rng.uniform(0.6, 2.3)
                self._add_walls(corners, height_m)
                self._add_face(
                    (*corners[0], height_m),
                    (*corners[3] - corners[0], 0),
                    (*corners[1] - corners[0], 0),
                )

    def render(
        self, world_T_camera: np.ndarray, calibration: Calibration
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the BGR image of an optical frame, and its float32 depth in metres (NaN where nothing is hit)."""
        if not calibration.distortion:
            return self._render_pinhole(world_T_camera, calibration.matrix, calibration.size)
        width, height = calibration.size
        pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(-1, 2)
        rays = calibration.normalize(pixels).reshape(height, width, 2)
        rays[~(abs(rays).max(axis=2) < 3)] = np.nan
        focal = calibration.focal_px
        half = np.ceil(np.nanmax(abs(rays), axis=(0, 1)) * focal).astype(int) + 2
        matrix = np.array([[focal, 0, half[0]], [0, focal, half[1]], [0, 0, 1]])
        image, depth = self._render_pinhole(
            world_T_camera, matrix, (2 * int(half[0]), 2 * int(half[1]))
        )
        source = np.nan_to_num(rays * focal + half, nan=-9).astype(np.float32)
        depth = cv2.remap(depth, source, None, cv2.INTER_NEAREST, borderValue=np.nan)
        return cv2.remap(image, source, None, cv2.INTER_LINEAR), depth

    def _render_pinhole(
        self, world_T_camera: np.ndarray, matrix: np.ndarray, size: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        n, shift = _OVERSAMPLING, (_OVERSAMPLING - 1) / 2
        projection = np.array([[n, 0, shift], [0, n, shift], [0, 0, 1]]) @ matrix
        projection = projection @ transforms.inverse(world_T_camera)[:3]
        image = np.zeros((size[1] * n, size[0] * n, 3), np.uint8)
        nearness = np.zeros(
            image.shape[:2], np.float32
        )  # 1 / depth, which is linear across a plane's image
        for face in self._faces:
            if np.cross(face.down, face.across) @ (world_T_camera[:3, 3] - face.origin) > 1e-6:
                _paint(face, projection, image, nearness)
        mean, sample = cv2.resize(nearness, size, interpolation=cv2.INTER_AREA), nearness[::n, ::n]
        nearness = np.where(
            abs(mean - sample) < 0.01 * sample, mean, sample
        )  # no depth between two surfaces
        nearness[nearness == 0] = np.nan
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA), 1 / nearness

    def _add_walls(self, corners: np.ndarray, height_m: float) -> None:
        """Anticlockwise corners give walls that face outwards."""
        for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
            self._add_face((*start, height_m), (*end - start, 0), (0, 0, -height_m))

    def _add_face(
        self,
        origin: tuple,
        across: tuple,
        down: tuple,
        px_per_m: float = 130,
        shapes_per_m2: float = 35,
    ) -> None:
        size_m = float(np.linalg.norm(across)), float(np.linalg.norm(down))
        texture = mural(self._rng, size_m, px_per_m, shapes_per_m2)
        self._faces.append(
            _Face(np.array(origin, float), np.array(across, float), np.array(down, float), texture)
        )


def _polygon(radius_m: float, sides: int, turn: float | np.ndarray = 0.0) -> np.ndarray:
    angles = np.arange(sides) * 2 * np.pi / sides + turn
    return radius_m * np.column_stack([np.cos(angles), np.sin(angles)])


def _paint(face: _Face, projection: np.ndarray, image: np.ndarray, nearness: np.ndarray) -> None:
    """Draw a face wherever it is nearer than what is there."""
    pixel_H_face = projection @ np.array([[*face.across, 0], [*face.down, 0], [*face.origin, 1]]).T
    corners = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]) @ pixel_H_face.T
    height, width = nearness.shape
    for plane in (
        (0, 0, 1, -_NEAR_M),
        (1, 0, 1, 0),
        (0, 1, 1, 0),
        (-1, 0, width, 0),
        (0, -1, height, 0),
    ):
        corners = _clip(corners, corners @ plane[:3] + plane[3])
        if len(corners) < 3:
            return
    pixels = corners[:, :2] / corners[:, 2:]
    left, top = np.maximum(np.floor(pixels.min(axis=0)), 0).astype(int).tolist()
    right, bottom = (
        np.minimum(np.ceil(pixels.max(axis=0)) + 1, (width, height)).astype(int).tolist()
    )
    if right <= left or bottom <= top:
        return
    face_H_box = np.linalg.inv(pixel_H_face) @ np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
    x, y = (
        np.arange(right - left, dtype=np.float32),
        np.arange(bottom - top, dtype=np.float32)[:, None],
    )
    u, v, w = (a * x + (b * y + c) for a, b, c in face_H_box.tolist())
    box = np.s_[top:bottom, left:right]
    seen = (w > nearness[box]) & (u >= -1e-5) & (u <= w + 1e-5) & (v >= -1e-5) & (v <= w + 1e-5)
    if seen.any():
        rows, columns = face.texture.shape[:2]
        texel_H_box = np.array([[columns, 0, -0.5], [0, rows, -0.5], [0, 0, 1]]) @ face_H_box
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        colours = cv2.warpPerspective(
            face.texture, texel_H_box, seen.shape[::-1], None, flags, cv2.BORDER_REPLICATE
        )
        image[box] = cv2.copyTo(colours, seen.view(np.uint8), image[box].copy())
        np.copyto(nearness[box], w, where=seen)


def _clip(corners: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The part of a convex polygon where the distance is positive."""
    kept = []
    for i, (corner, distance) in enumerate(zip(corners, distances, strict=True)):
        if (distance > 0) != (distances[i - 1] > 0):
            kept.append(
                corner + (corners[i - 1] - corner) * distance / (distance - distances[i - 1])
            )
        if distance > 0:
            kept.append(corner)
    return np.array(kept)
