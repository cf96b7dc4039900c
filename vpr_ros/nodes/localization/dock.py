"""The parameter initial_pose, which holds only for a robot that has not driven yet."""

import math
import time

import numpy as np

from vpr_ros.backend.fusion import Estimate
from vpr_ros.core.level_fit import LevelMove
from vpr_ros.core.transforms import diagonal_covariance

_COVARIANCE = diagonal_covariance(0.1**2, 0.05**2)  # A dock holds the robot about this exactly.
_WAIT_S = 1.0  # after the first odometry, for what the detector has latched
_PARKED_WITHIN_M = 0.5


class Dock:
    def __init__(self, x_y_yaw: list[float]) -> None:
        """Empty if there is none."""
        self._pose = LevelMove(*x_y_yaw).matrix if x_y_yaw else None
        self._is_taken = False
        self._due_s = math.inf
        self._first_position: np.ndarray | None = None

    def see_odometry(self, odom_T_base: np.ndarray) -> None:
        """Also takes that of the detector's keyframes, which go back to before a restart."""
        if self._pose is None:
            return
        if self._first_position is None:
            self._first_position = odom_T_base[:3, 3]
            self._due_s = time.monotonic() + _WAIT_S
        if math.dist(self._first_position, odom_T_base[:3, 3]) > _PARKED_WITHIN_M:
            self.leave()

    def take(self) -> Estimate | None:
        """The pose, once."""
        if self._pose is None or self._is_taken or time.monotonic() < self._due_s:
            return None
        self._is_taken = True
        return Estimate(self._pose, _COVARIANCE)

    def take_for_detector(self) -> Estimate | None:
        """The pose once more, after `take`. The detector may start much later."""
        pose = self._pose
        if pose is None or not self._is_taken:
            return None
        self.leave()
        return Estimate(pose, _COVARIANCE)

    def leave(self) -> None:
        self._pose = None
