"""The simulated robot: its route, cameras and odometry."""

import itertools
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration
from vpr_ros.simulation.world import ROUTE_RADIUS_M

LAP_S = 60.0
START_NS = 1_700_000_000 * 10**9
_MS_PER_S = 1e3
_NS_PER_MS = 10**6

# The robot weaves about its circle, and its heading sways about the tangent.
_WEAVE_M = 0.15
_WEAVES_PER_LAP = 3
_SWAY_RAD = 0.05
_SWAYS_PER_LAP = 4.5

# No view may repeat exactly. So the robot moves aside over the last part of its first lap, and
# takes its later frames between the earlier ones.
_OFFSET_START_LAPS = 0.6
_OFFSET_RAMP_LAPS = 0.4
_OFFSET_FRAMES = 0.3
_OFFSET_M = 0.3
_OFFSET_PHASE_PER_LAP = 1.3  # in radians, so that each lap has another offset

_CAMERA_POSITION_M = (0.2, 0.08, 1.1)  # off-centre, so that a wrong mounting shows
_BASE_R_OPTICAL = np.array(
    [
        [0, 0, 1],
        [-1, 0, 0],
        [0, -1, 0],
    ]
)

# The errors of the wheels. The noise is a six-vector's standard deviation after one metre.
_SCALE_ERROR = 0.01
_YAW_ERROR_RAD_PER_M = np.radians(0.2)
_NOISE_SIGMAS = (0.005, 0.005, 0, 0, 0, 0.002)


def route(laps: float = 1.5, frames_per_lap: int = 60) -> tuple[np.ndarray, np.ndarray]:
    """(N,) stamps and (N, 4, 4) world_T_base poses, anticlockwise.

    Later laps run up to 0.3 m beside the first, between its frames.
    """
    laps_done = np.arange(round(laps * frames_per_lap)) / frames_per_lap
    offset_share = np.clip((laps_done - _OFFSET_START_LAPS) / _OFFSET_RAMP_LAPS, 0, 1)
    angles = 2 * np.pi * (laps_done + _OFFSET_FRAMES * offset_share / frames_per_lap)

    weave_m = _WEAVE_M * np.sin(_WEAVES_PER_LAP * angles)
    offset_m = _OFFSET_M * offset_share * np.cos(_OFFSET_PHASE_PER_LAP * (laps_done - 1))
    radii = ROUTE_RADIUS_M + weave_m + offset_m
    x = radii * np.cos(angles)
    y = radii * np.sin(angles)
    positions = np.column_stack([x, y, np.zeros_like(x)])

    sway = _SWAY_RAD * np.sin(_SWAYS_PER_LAP * angles)
    headings = angles + np.pi / 2 + sway
    poses = [
        transforms.rigid(_yaw(heading), position)
        for heading, position in zip(headings, positions, strict=True)
    ]

    elapsed_ms = np.round(laps_done * LAP_S * _MS_PER_S).astype(np.int64)
    return START_NS + elapsed_ms * _NS_PER_MS, np.array(poses)


def camera_mounting(yaw_deg: float = 0.0) -> np.ndarray:
    """base_T_camera of an off-centre optical frame.

    It looks ahead at 0 degrees, left at 90 and back at 180.
    """
    rotation = _yaw(np.radians(yaw_deg)) @ _BASE_R_OPTICAL
    return transforms.rigid(rotation, _CAMERA_POSITION_M)


def pinhole(width: int = 480, height: int = 360, field_of_view_deg: float = 75.0) -> Calibration:
    focal_px = width / 2 / np.tan(np.radians(field_of_view_deg) / 2)
    matrix = np.array(
        [
            [focal_px, 0, (width - 1) / 2],
            [0, focal_px, (height - 1) / 2],
            [0, 0, 1],
        ]
    )
    return Calibration((width, height), matrix)


def stereo_pair(left: Calibration, baseline_m: float = 0.12) -> tuple[Calibration, np.ndarray]:
    """The calibration of the right camera of a rectified pair, and left_T_right."""
    right = replace(left, baseline_m=(baseline_m, 0.0))
    left_T_right = transforms.rigid(np.eye(3), (baseline_m, 0, 0))
    return right, left_T_right


def drifting_odometry(world_T_base: np.ndarray, seed: int = 0) -> np.ndarray:
    """odom_T_base from the origin, as wheels give it: too long, turning too far, and noisy."""
    rng = np.random.default_rng(seed)
    poses = [np.eye(4)]
    for start, end in itertools.pairwise(world_T_base):
        step = transforms.between(start, end)
        metres = transforms.distance_m(step)

        noise = rng.normal(0, _NOISE_SIGMAS) * np.sqrt(metres)
        too_far = _SCALE_ERROR * step[:3, 3]
        bias = np.array([*too_far, 0, 0, _YAW_ERROR_RAD_PER_M * metres])
        poses.append(poses[-1] @ transforms.perturb(step, noise + bias))
    return np.array(poses)


def _yaw(radians: float) -> np.ndarray:
    return Rotation.from_rotvec((0, 0, radians)).as_matrix()
