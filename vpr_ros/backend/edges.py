"""The constraints of a pose graph, independent of any optimizer."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.odometry import Odometry
from vpr_ros.core.transforms import angle_rad, between, distance_m

_SWAP = np.roll(np.eye(6), 3, axis=0)


@dataclass(frozen=True)
class Edge:
    a: Hashable
    b: Hashable
    a_T_b: np.ndarray
    covariance: np.ndarray  # ROS convention: translation then rotation, along a's axes

    def local_covariance(self) -> np.ndarray:
        """Translation then rotation, along b's axes."""
        turn = np.kron(np.eye(2), self.a_T_b[:3, :3].T)
        return turn @ self.covariance @ turn.T

    def gtsam_covariance(self) -> np.ndarray:
        """Rotation then translation, along b's axes."""
        return _SWAP @ self.local_covariance() @ _SWAP.T


def odometry_edge(a: Hashable, b: Hashable, start: Odometry, end: Odometry) -> Edge:
    """The error grows with the motion. A driver's own covariance is not used, since it is so often zero."""
    motion = between(start.odom_T_camera, end.odom_T_camera)
    if (
        start.segment != end.segment
    ):  # After a reset or a carry, only closures can tell where the robot is.
        return Edge(
            a,
            b,
            motion if distance_m(motion) < 1 else np.eye(4),
            np.diag([20.0**2] * 3 + [2.0**2] * 3),
        )
    metres = end.path_m - start.path_m
    translation = 0.002**2 + 0.02**2 * metres
    rotation = 0.001**2 + 0.004**2 * min(metres, metres**0.5) + 0.01**2 * angle_rad(motion)
    return Edge(a, b, motion, np.diag([translation] * 3 + [rotation] * 3))
