"""A ring-shaped gallery with painted walls and crates. The floor is z = 0."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.core.camera import Calibration
from vpr_ros.simulation import rendering
from vpr_ros.simulation.textures import mural

ROUTE_RADIUS_M = 5.5  # The way is clear for 0.8 m on both sides of this circle.
_INNER_RADIUS_M = 3.7
_OUTER_RADIUS_M = 7.8
_HEIGHT_M = 3.0
_INNER_WALLS = 9
_OUTER_WALLS = 16

# Crates stand along both walls, so that the scene has depth. A pair is the range of a uniform draw.
_OUTER_CRATES = 13
_OUTER_CRATES_RADIUS_M = _OUTER_RADIUS_M - 0.8
_INNER_CRATES = 6
_INNER_CRATES_RADIUS_M = _INNER_RADIUS_M + 0.3
_CRATE_SHIFT_RAD = (-0.15, 0.15)  # along its circle
_CRATE_HALF_DIAGONAL_M = (0.35, 0.6)
_CRATE_HEIGHT_M = (0.6, 2.3)


@dataclass(frozen=True)
class _Detail:
    px_per_m: float
    shapes_per_m2: float


# The camera looks at the walls. The floor and the ceiling are large, and seen at a slant.
_WALL_DETAIL = _Detail(px_per_m=130, shapes_per_m2=35)
_FLOOR_DETAIL = _Detail(px_per_m=60, shapes_per_m2=8)
_CEILING_DETAIL = _Detail(px_per_m=25, shapes_per_m2=0.5)


class World:
    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)
        self._faces: list[rendering.Face] = []

        self._add_floor()
        self._add_ceiling()
        clockwise_corners = _polygon(_OUTER_RADIUS_M, _OUTER_WALLS)[::-1]
        self._add_walls(clockwise_corners, _HEIGHT_M)
        self._add_walls(_polygon(_INNER_RADIUS_M, _INNER_WALLS), _HEIGHT_M)
        self._add_crates(_OUTER_CRATES_RADIUS_M, _OUTER_CRATES)
        self._add_crates(_INNER_CRATES_RADIUS_M, _INNER_CRATES)

    def render(
        self, world_T_camera: np.ndarray, calibration: Calibration
    ) -> tuple[np.ndarray, np.ndarray]:
        """The BGR image of an optical frame, and its float32 depth in metres.

        The depth is NaN where nothing is hit.
        """
        return rendering.render(self._faces, world_T_camera, calibration)

    def _add_floor(self) -> None:
        """Four squares, each with its own mural."""
        side = _OUTER_RADIUS_M
        across = (side, 0, 0)
        down = (0, -side, 0)
        for x in (-side, 0):
            for y in (0, side):
                self._add_face((x, y, 0), across, down, _FLOOR_DETAIL)

    def _add_ceiling(self) -> None:
        half_side = _OUTER_RADIUS_M
        self._add_face(
            origin=(-half_side, -half_side, _HEIGHT_M),
            across=(2 * half_side, 0, 0),
            down=(0, 2 * half_side, 0),
            detail=_CEILING_DETAIL,
        )

    def _add_crates(self, radius_m: float, count: int) -> None:
        shifts = self._rng.uniform(*_CRATE_SHIFT_RAD, count)
        for centre in _polygon(radius_m, count, shifts):
            half_diagonal_m = self._rng.uniform(*_CRATE_HALF_DIAGONAL_M)
            turn = self._rng.uniform(0, np.pi)
            height_m = self._rng.uniform(*_CRATE_HEIGHT_M)
            corners = centre + _polygon(half_diagonal_m, 4, turn)

            self._add_walls(corners, height_m)
            first, second, _, last = corners
            self._add_face(
                origin=(*first, height_m),
                across=(*(last - first), 0),
                down=(*(second - first), 0),
            )

    def _add_walls(self, corners: np.ndarray, height_m: float) -> None:
        """Anticlockwise (N, 2) corners give walls that face outwards."""
        next_corners = np.roll(corners, -1, axis=0)
        for start, end in zip(corners, next_corners, strict=True):
            self._add_face(
                origin=(*start, height_m),
                across=(*(end - start), 0),
                down=(0, 0, -height_m),
            )

    def _add_face(
        self, origin: tuple, across: tuple, down: tuple, detail: _Detail = _WALL_DETAIL
    ) -> None:
        width_m = float(np.linalg.norm(across))
        height_m = float(np.linalg.norm(down))
        face = rendering.Face(
            origin=np.array(origin, float),
            across=np.array(across, float),
            down=np.array(down, float),
            texture=mural(self._rng, (width_m, height_m), detail.px_per_m, detail.shapes_per_m2),
        )
        self._faces.append(face)


def _polygon(radius_m: float, sides: int, turn: float | np.ndarray = 0.0) -> np.ndarray:
    """(sides, 2) corners, anticlockwise about the origin. `turn` may differ for each corner."""
    angles = np.arange(sides) * 2 * np.pi / sides + turn
    return radius_m * np.column_stack([np.cos(angles), np.sin(angles)])
