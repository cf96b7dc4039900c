"""The simulated robot: its route, cameras and odometry."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration
from vpr_ros.simulation.world import ROUTE_RADIUS_M

LAP_S = 60.0
START_NS = 1_700_000_000 * 10**9


def route(laps: float = 1.5, frames_per_lap: int = 60) -> tuple[np.ndarray, np.ndarray]:
    """Stamps and world_T_base poses, anticlockwise. Later laps run up to 0.3 m beside the first, between its frames."""
    progress = np.arange(round(laps * frames_per_lap)) / frames_per_lap
    later = np.clip((progress - 0.6) / 0.4, 0, 1)
    angles = 2 * np.pi * (progress + 0.3 * later / frames_per_lap)
    radii = ROUTE_RADIUS_M + 0.15 * np.sin(3 * angles) + 0.3 * later * np.cos(1.3 * (progress - 1))
    headings = angles + np.pi / 2 + 0.05 * np.sin(4.5 * angles)
    positions = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), 0 * angles])
    poses = [
        transforms.rigid(_yaw(heading), position)
        for heading, position in zip(headings, positions, strict=True)
    ]
    return START_NS + np.round(progress * LAP_S * 1e3).astype(np.int64) * 10**6, np.array(poses)


def camera_mounting(yaw_deg: float = 0.0) -> np.ndarray:
    """base_T_camera of an off-centre optical frame. It looks ahead at 0 degrees, left at 90 and back at 180."""
    level = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
    return transforms.rigid(_yaw(np.radians(yaw_deg)) @ level, (0.2, 0.08, 1.1))


def pinhole(width: int = 480, height: int = 360, field_of_view_deg: float = 75.0) -> Calibration:
    focal = width / 2 / np.tan(np.radians(field_of_view_deg) / 2)
    return Calibration(
        (width, height),
        np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]),
    )


def stereo_pair(left: Calibration, baseline_m: float = 0.12) -> tuple[Calibration, np.ndarray]:
    """The calibration of the right camera of a rectified pair, and left_T_right."""
    return replace(left, baseline_m=(baseline_m, 0.0)), transforms.rigid(
        np.eye(3), (baseline_m, 0, 0)
    )


def drifting_odometry(world_T_base: np.ndarray, seed: int = 0) -> np.ndarray:
    """odom_T_base from the origin, as wheels give it: 1% long, turning 0.2 degrees a metre too far, and noisy."""
    rng, poses = np.random.default_rng(seed), [np.eye(4)]
    for step in map(transforms.between, world_T_base[:-1], world_T_base[1:]):
        metres = transforms.distance_m(step)
        error = rng.normal(0, (0.005, 0.005, 0, 0, 0, 0.002)) * np.sqrt(metres)
        error += (*0.01 * step[:3, 3], 0, 0, np.radians(0.2) * metres)
        poses.append(poses[-1] @ transforms.perturb(step, error))
    return np.array(poses)


def _yaw(radians: float) -> np.ndarray:
    return Rotation.from_rotvec((0, 0, radians)).as_matrix()
