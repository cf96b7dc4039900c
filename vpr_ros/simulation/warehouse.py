"""A warehouse whose aisles look alike, and routes through it. The floor is z = 0.

Aisle n runs east, from x = 0 to AISLE_LENGTH_M, along y = n * AISLE_SPACING_M. A cross-aisle joins
all aisles at each end. South of aisle 0 runs the lane, by which a robot gets back to the other end.
The cross-aisles and the lane look different everywhere.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration
from vpr_ros.core.errors import InputError
from vpr_ros.simulation import rendering
from vpr_ros.simulation.rendering import Face
from vpr_ros.simulation.route import START_NS
from vpr_ros.simulation.textures import mural

AISLE_SPACING_M = 3.0
AISLE_LENGTH_M = 18.0
LANE = -1  # the lane's number among the aisles

# These numbers only shape the building and its pictures.
_HALF_WIDTH_M = 1.1  # from an aisle's middle to its posts
_HEIGHT_M = 3.0  # The racks reach the ceiling, so no aisle is seen from another.
_CROSS_AISLE_M = 3.0
_BAYS = 9
_BAY_M = AISLE_LENGTH_M / _BAYS
_SHELVES = 4
_BOXES_PER_SHELF = 3
_POST_WIDTH_M = 0.1
_POST_DEPTH_M = 0.3
_SETBACK_M = (0.05, 0.28)  # of a bay's boxes behind the posts, so that a rack is no plane
_BOX_FILL = (0.7, 0.95)  # of its slot's width and height
_BEAM_PX = 10
_BEAM_BGR = (20, 110, 235)
_POST_BGR = (140, 70, 25)
_SHADOW_BGR = (35, 35, 35)
_PX_PER_M = 130
_SHAPES_PER_M2 = 35
_SLANTED_PX_PER_M = 40  # The floor and the ceiling are large, and seen at a slant.
_SLANTED_SHAPES_PER_M2 = 3

_FRAME_NS = 500_000_000  # With the default step, the robot drives at 1 m/s.
_TURN_RAD = math.radians(15)  # for each frame: most of the view stays in sight
# No view may repeat exactly. Each pass of an aisle runs this far beside its middle, in turn, and
# takes its frames this share of a step later than the pass before.
_OFFSETS_M = (0.0, 0.2, -0.15, 0.1, -0.25)
_STAGGER = 0.37


class Warehouse:
    def __init__(self, aisles: int = 4, different_share: float = 0.0, seed: int = 0) -> None:
        """Each aisle has `different_share` of the common boxes replaced by boxes of its own.

        At 0 the aisles are identical, apart from the end wall that is seen through each. At 1 they
        share only their racks, floor and ceiling.
        """
        if aisles < 1 or not 0 <= different_share <= 1:
            raise InputError("a warehouse needs an aisle, and a different_share from 0 to 1")
        common = _Builder(np.random.default_rng([seed, 0]))
        own = _Builder(np.random.default_rng([seed, 1]))
        boxes = _Builder(np.random.default_rng([seed, 2]))

        self._ends: list[Face] = []
        for aisle in range(LANE, aisles):
            self._ends += _moved(own.ends(), aisle)
        self._ends += own.outer_walls(aisles)

        shell = [*common.floor_and_ceiling(0, AISLE_LENGTH_M), *_posts()]
        bays = common.bays()
        self._aisles = {LANE: _moved(own.lane(), LANE)}
        for aisle in range(aisles):
            restocked = [boxes.restocked(bay, different_share) for bay in bays]
            self._aisles[aisle] = _moved(shell + restocked, aisle)

    def render(
        self, world_T_camera: np.ndarray, calibration: Calibration
    ) -> tuple[np.ndarray, np.ndarray]:
        """The BGR image of an optical frame, and its float32 depth in metres.

        The depth is NaN where nothing is hit.
        """
        x, y = world_T_camera[:2, 3]
        nearest = round(y / AISLE_SPACING_M)
        # What is nearest comes first, so that hidden faces need no colours.
        faces = list(self._aisles.get(nearest, []))
        if not 0 < x < AISLE_LENGTH_M:
            for aisle in self._aisles.keys() - {nearest}:
                faces += self._aisles[aisle]
        return rendering.render(faces + self._ends, world_T_camera, calibration)


@dataclass(frozen=True)
class _Builder:
    """Makes faces with pictures from one generator, as they would stand in aisle 0."""

    rng: np.random.Generator

    def floor_and_ceiling(self, west: float, east: float) -> list[Face]:
        size_m = (east - west, AISLE_SPACING_M)
        faces = []
        for height_m, side in ((0, 1), (_HEIGHT_M, -1)):
            origin = np.array([west, side * AISLE_SPACING_M / 2, height_m])
            across = np.array([east - west, 0.0, 0.0])
            down = np.array([0, -side * AISLE_SPACING_M, 0])
            texture = mural(self.rng, size_m, _SLANTED_PX_PER_M, _SLANTED_SHAPES_PER_M2)
            faces.append(Face(origin, across, down, texture))
        return faces

    def ends(self) -> list[Face]:
        """An aisle's part of both cross-aisles, with the ends of the racks on both its sides."""
        half = AISLE_SPACING_M / 2
        west_wall = -_CROSS_AISLE_M
        east_wall = AISLE_LENGTH_M + _CROSS_AISLE_M
        faces = [
            *self.floor_and_ceiling(west_wall, 0),
            *self.floor_and_ceiling(AISLE_LENGTH_M, east_wall),
            self._painted((west_wall, -half), (west_wall, half)),
            self._painted((east_wall, half), (east_wall, -half)),
        ]
        for south, north in ((-half, -_HALF_WIDTH_M), (_HALF_WIDTH_M, half)):
            faces.append(self._painted((0, north), (0, south)))
            faces.append(self._painted((AISLE_LENGTH_M, south), (AISLE_LENGTH_M, north)))
        return faces

    def outer_walls(self, aisles: int) -> list[Face]:
        """They close the cross-aisles to the north and to the south."""
        south = (LANE - 0.5) * AISLE_SPACING_M
        north = (aisles - 0.5) * AISLE_SPACING_M
        faces = []
        for west in (-_CROSS_AISLE_M, AISLE_LENGTH_M):
            east = west + _CROSS_AISLE_M
            faces.append(self._painted((west, north), (east, north)))
            faces.append(self._painted((east, south), (west, south)))
        return faces

    def lane(self) -> list[Face]:
        faces = self.floor_and_ceiling(0, AISLE_LENGTH_M)
        for west in np.arange(_BAYS) * _BAY_M:
            east = west + _BAY_M
            faces.append(self._painted((west, _HALF_WIDTH_M), (east, _HALF_WIDTH_M)))
            faces.append(self._painted((east, -_HALF_WIDTH_M), (west, -_HALF_WIDTH_M)))
        return faces

    def bays(self) -> list[Face]:
        shape = (round(_HEIGHT_M * _PX_PER_M), round(_BAY_M * _PX_PER_M), 3)
        unstocked = np.zeros(shape, np.uint8)
        faces = []
        for west in np.arange(_BAYS) * _BAY_M:
            east = west + _BAY_M
            north = _HALF_WIDTH_M + self.rng.uniform(*_SETBACK_M)
            south = -_HALF_WIDTH_M - self.rng.uniform(*_SETBACK_M)
            faces.append(_wall((west, north), (east, north), unstocked))
            faces.append(_wall((east, south), (west, south), unstocked))
        return [self.restocked(face, share=1) for face in faces]

    def restocked(self, bay: Face, share: float) -> Face:
        """The bay with new boxes in about this share of its slots."""
        texture = bay.texture.copy()
        for shelf in np.array_split(texture, _SHELVES):
            shelf[-_BEAM_PX:] = _BEAM_BGR
            for slot in np.array_split(shelf[:-_BEAM_PX], _BOXES_PER_SHELF, axis=1):
                if self.rng.random() < share:
                    self._put_box(slot)
        return replace(bay, texture=texture)

    def _put_box(self, slot: np.ndarray) -> None:
        slot_height, slot_width = slot.shape[:2]
        width_m = self.rng.uniform(*_BOX_FILL) * slot_width / _PX_PER_M
        height_m = self.rng.uniform(*_BOX_FILL) * slot_height / _PX_PER_M
        box = mural(self.rng, (width_m, height_m), _PX_PER_M, _SHAPES_PER_M2)
        height, width = box.shape[:2]
        left = (slot_width - width) // 2
        slot[:] = _SHADOW_BGR
        slot[-height:, left : left + width] = box

    def _painted(self, left: tuple, right: tuple) -> Face:
        size_m = (math.dist(left, right), _HEIGHT_M)
        return _wall(left, right, mural(self.rng, size_m, _PX_PER_M, _SHAPES_PER_M2))


def _wall(left: tuple, right: tuple, texture: np.ndarray) -> Face:
    """`left` and `right` are its ends on the floor, for someone who faces it."""
    origin = np.array([*left, _HEIGHT_M])
    across = np.array([*right, _HEIGHT_M]) - origin
    return Face(origin, across, np.array([0, 0, -_HEIGHT_M]), texture)


def _posts() -> list[Face]:
    paint = np.full((1, 1, 3), _POST_BGR, np.uint8)
    front = _HALF_WIDTH_M
    back = _HALF_WIDTH_M + _POST_DEPTH_M
    faces = []
    for middle in np.arange(_BAYS + 1) * _BAY_M:
        west = max(middle - _POST_WIDTH_M / 2, 0)
        east = min(middle + _POST_WIDTH_M / 2, AISLE_LENGTH_M)
        north_post = [(west, back), (west, front), (east, front), (east, back)]
        south_post = [(east, -back), (east, -front), (west, -front), (west, -back)]
        for corners in (north_post, south_post):
            faces += [_wall(left, right, paint) for left, right in itertools.pairwise(corners)]
    return faces


def _moved(faces: list[Face], aisle: int) -> list[Face]:
    shift = np.array([0, aisle * AISLE_SPACING_M, 0])
    return [replace(face, origin=face.origin + shift) for face in faces]


def aisle_route(
    aisles: Sequence[int], eastwards: Sequence[bool] | None = None, step_m: float = 0.5
) -> tuple[np.ndarray, np.ndarray]:
    """(N,) stamps and (N, 4, 4) world_T_base poses of a robot that drives these aisles in turn.

    `eastwards` has the direction of each. Without it the first runs east, and each next one back.
    Between two of the same direction, the robot returns by the lane. It turns on the spot.
    """
    if eastwards is None:
        eastwards = [number % 2 == 0 for number in range(len(aisles))]
    if not aisles or len(eastwards) != len(aisles) or not step_m > 0:
        raise InputError("a route needs aisles, a direction for each, and a step above 0")

    corners = _corners(aisles, eastwards)
    poses = []
    heading = 0.0 if eastwards[0] else math.pi
    for number, (start, end) in enumerate(itertools.pairwise(corners)):
        way = end - start
        turn = math.remainder(math.atan2(way[1], way[0]) - heading, math.tau)
        turn_frames = round(abs(turn) / _TURN_RAD)
        for turned in np.linspace(0, turn, turn_frames, endpoint=False):
            poses.append(_pose(start, heading + turned))
        heading += turn

        length_m = math.hypot(*way)
        first_m = step_m * (number * _STAGGER % 1)
        for driven_m in np.arange(first_m, length_m, step_m):
            poses.append(_pose(start + way * driven_m / length_m, heading))
    return START_NS + _FRAME_NS * np.arange(len(poses), dtype=np.int64), np.array(poses)


def _corners(aisles: Sequence[int], eastwards: Sequence[bool]) -> list[np.ndarray]:
    """Where each pass of an aisle or of the lane starts and ends, in the cross-aisles."""
    ends_m = (-_CROSS_AISLE_M / 2, AISLE_LENGTH_M + _CROSS_AISLE_M / 2)
    passed: Counter[int] = Counter()
    corners: list[np.ndarray] = []

    def drive(aisle: int, is_eastwards: bool) -> None:
        y = aisle * AISLE_SPACING_M + _OFFSETS_M[passed[aisle] % len(_OFFSETS_M)]
        passed[aisle] += 1
        for x in ends_m if is_eastwards else reversed(ends_m):
            corners.append(np.array([x, y]))

    for number, aisle in enumerate(aisles):
        if number and eastwards[number] == eastwards[number - 1]:
            drive(LANE, not eastwards[number])
        drive(aisle, eastwards[number])
    return corners


def _pose(position: np.ndarray, heading: float) -> np.ndarray:
    rotation = Rotation.from_rotvec((0, 0, heading)).as_matrix()
    return transforms.rigid(rotation, (*position, 0))
