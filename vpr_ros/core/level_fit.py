"""Turns about the vertical and shifts along the floor, and the one that fits some points best."""

import math
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.transforms import perturb


@dataclass(frozen=True)
class LevelMove:
    x_m: float = 0.0
    y_m: float = 0.0
    yaw_rad: float = 0.0

    @property
    def matrix(self) -> np.ndarray:
        return perturb(np.eye(4), np.array([self.x_m, self.y_m, 0, 0, 0, self.yaw_rad]))

    def __call__(self, xy: np.ndarray) -> np.ndarray:
        """Moves (N, 2) points."""
        return xy @ self.matrix[:2, :2].T + (self.x_m, self.y_m)


def level_fit(
    source: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None
) -> LevelMove:
    """Takes (N, 2) points onto others, by least squares."""
    a, b = source @ [1, 1j], target @ [1, 1j]
    centre_a, centre_b = np.average(a, weights=weights), np.average(b, weights=weights)
    yaw_rad = float(np.angle(np.average((b - centre_b) * np.conj(a - centre_a), weights=weights)))
    shift = centre_b - centre_a * complex(math.cos(yaw_rad), math.sin(yaw_rad))
    return LevelMove(float(shift.real), float(shift.imag), yaw_rad)
