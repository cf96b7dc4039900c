"""Drives through the simulated warehouse, with the truth of which frames show one place."""

import functools
from dataclasses import dataclass

import numpy as np

from training.truth import Pairs
from training.variations import Shot
from vpr_ros import simulation
from vpr_ros.core.frame import Frame
from vpr_ros.simulation.warehouse import AISLE_SPACING_M, Warehouse, aisle_route

_IMAGE_SIZE = (320, 240)
_STEP_M = 0.7  # about one step of the view in an aisle
_INTERVAL_NS = 10**9
_VARIANCE_M2 = 2e-4  # that odometry reports for each frame: 2 cm after a metre
# Two frames must be matched within the first of these, and may be within the second, if no rack
# stands between them.
_HARD_M = 0.7
_HARD_COSINE = 0.95
_TOLERATED_M = 5.0
_TOLERATED_COSINE = 0.3
_RACK_BETWEEN_M = AISLE_SPACING_M / 2


@dataclass(frozen=True)
class Drive:
    aisles: tuple[int, ...]
    different_share: float  # of an aisle's boxes
    odometry_share: float  # of the route, from its start, for which there is odometry
    seed: int = 0
    is_drifting: bool = False  # Its odometry then reports no variance.


def drive(name: str, plan: Drive) -> tuple[list[Shot], Pairs]:
    world = Warehouse(max(plan.aisles) + 1, plan.different_share, plan.seed)
    calibration = simulation.pinhole(*_IMAGE_SIZE)
    mounting = simulation.camera_mounting()
    _, bases = aisle_route(plan.aisles, step_m=_STEP_M)

    @functools.cache
    def image(number: int) -> np.ndarray:
        return world.render(bases[number] @ mounting, calibration)[0]

    shots = []
    odometry = simulation.drifting_odometry(bases, plan.seed) if plan.is_drifting else bases
    for number, odom_T_base in enumerate(odometry):
        has_odometry = number < plan.odometry_share * len(bases)
        frame = Frame(
            stamp_ns=number * _INTERVAL_NS,
            image=functools.partial(image, number),
            odom_T_base=odom_T_base if has_odometry else None,
            odom_covariance=None if plan.is_drifting else np.eye(6) * _VARIANCE_M2 * number,
            base_T_camera=mounting,
        )
        shots.append(Shot(frame, name, frame.stamp_ns))
    return shots, _pairs(bases)


def _pairs(bases: np.ndarray) -> Pairs:
    positions = bases[:, :2, 3]
    headings = bases[:, :2, 0]
    offsets_m = np.abs(positions[:, None] - positions)
    distances_m = np.linalg.norm(offsets_m, axis=-1)
    cosines = headings @ headings.T

    is_across_aisles = np.abs(headings[:, 1]) > _TOLERATED_COSINE
    is_in_view = (offsets_m[..., 1] < _RACK_BETWEEN_M) | (
        is_across_aisles[:, None] & is_across_aisles
    )
    is_tolerated = is_in_view & (distances_m < _TOLERATED_M) & (cosines > _TOLERATED_COSINE)
    is_hard = (distances_m < _HARD_M) & (cosines > _HARD_COSINE)
    return {
        (query * _INTERVAL_NS, match * _INTERVAL_NS): bool(is_hard[query, match])
        for query, match in np.argwhere(np.tril(is_tolerated, -1)).tolist()
    }
