"""The constraints of a pose graph, independent of any optimizer."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.core.odometry import Driven, Odometry, flat_up
from vpr_ros.core.transforms import angle_rad, between, diagonal_covariance, distance_m, inverse

_SWAP = np.roll(np.eye(6), 3, axis=0)  # exchanges translation and rotation in a six-vector

# The assumed error of odometry, as standard deviations. These are chosen, not measured on a robot.
# Those that depend on the motion grow with its square root, as in a random walk.
_STILL_SIGMA_M = 0.002
_STILL_SIGMA_RAD = 0.001
_SIGMA_M_AFTER_A_METRE = 0.02
_SIGMA_RAD_AFTER_A_METRE = 0.004  # grows more slowly beyond the first metre
_SIGMA_RAD_AFTER_A_RADIAN = 0.01

# Between two segments, odometry says next to nothing. A larger leap than this is taken to be a
# reset, and not a motion.
_LOST_SIGMA_M = 20.0
_LOST_SIGMA_RAD = 2.0
_MAX_LOST_MOTION_M = 1
_YAW_PER_TILT = 0.3  # So much of a tilt that odometry lacks passes for a turn about its vertical.

# base_T_camera at an edge's two ends. From one camera of a rig to the next, nothing has turned.
Mountings = tuple[np.ndarray | None, np.ndarray | None]


@dataclass(frozen=True, eq=False, slots=True)
class Edge:
    a: Hashable
    b: Hashable
    a_T_b: np.ndarray
    covariance: np.ndarray  # ROS convention: translation then rotation, along a's axes
    is_coarse: bool = False

    def local_covariance(self) -> np.ndarray:
        """Translation then rotation, along b's axes."""
        turn = np.zeros((6, 6))
        turn[:3, :3] = self.a_T_b[:3, :3].T
        turn[3:, 3:] = turn[:3, :3]
        return turn @ self.covariance @ turn.T

    def gtsam_covariance(self) -> np.ndarray:
        """Rotation then translation, along b's axes."""
        return _SWAP @ self.local_covariance() @ _SWAP.T


def odometry_edge(
    a: Hashable, b: Hashable, start: Odometry, end: Odometry, mountings: Mountings = (None, None)
) -> Edge:
    """An edge whose error grows with the motion.

    A driver's own covariance is not used, since it is so often zero.
    """
    motion = between(start.odom_T_camera, end.odom_T_camera)
    if start.segment != end.segment:
        # After a reset, or after the robot was carried, only closures can tell where it is.
        guess = motion if distance_m(motion) < _MAX_LOST_MOTION_M else np.eye(4)
        return Edge(a, b, guess, diagonal_covariance(_LOST_SIGMA_M**2, _LOST_SIGMA_RAD**2))

    metres = abs(end.path_m - start.path_m)  # In a salvaged map, either may be the larger.
    translation_variance = _STILL_SIGMA_M**2 + _SIGMA_M_AFTER_A_METRE**2 * metres
    from_driving = _SIGMA_RAD_AFTER_A_METRE**2 * min(metres, metres**0.5)
    first, second = mountings
    of_base = motion if first is None or second is None else first @ motion @ inverse(second)
    from_turning = _SIGMA_RAD_AFTER_A_RADIAN**2 * angle_rad(of_base)
    rotation_variance = _STILL_SIGMA_RAD**2 + from_driving + from_turning
    return Edge(a, b, motion, diagonal_covariance(translation_variance, rotation_variance))


def as_flat_as_odometry(closure: Edge, a: Driven, b: Driven) -> Edge:
    """Widened by any height and tilt that flat odometry lacks, or the graph would refuse it."""
    up = flat_up(a, b)
    if up is None:
        return closure
    assert a.odometry and b.odometry
    driven = between(a.odometry.odom_T_camera, b.odometry.odom_T_camera)
    # Odometry's heading has drifted, so the tilt is that between the two verticals.
    seen_up = closure.a_T_b[:3, :3] @ driven[:3, :3].T @ up
    rise_m = up @ (closure.a_T_b[:3, 3] - driven[:3, 3])
    tilt_rad = float(np.linalg.norm(seen_up - up))
    assert b.base_T_camera is not None
    swing_m = tilt_rad * (distance_m(b.base_T_camera) + distance_m(closure.a_T_b))
    covariance = closure.covariance + diagonal_covariance(swing_m**2, tilt_rad**2)
    covariance[:3, :3] += rise_m**2 * np.outer(up, up)
    covariance[3:, 3:] -= (1 - _YAW_PER_TILT**2) * tilt_rad**2 * np.outer(up, up)
    return replace(closure, covariance=covariance)
