"""The way that one camera has come by odometry, in sums from which any stretch is read at once."""

import bisect
import math
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.keyframe import Keyframe, Session


@dataclass(frozen=True)
class Way:
    """Where a stretch's end lies from the spots along it, about which a wrong heading swings it."""

    lever_m: float  # the root mean square distance
    arm_m: np.ndarray | None  # the mean vector, if it is known


class OdometryPath:
    def __init__(self) -> None:
        self._session: Session | None = None
        self._origin = np.zeros(3)  # Squares of coordinates on Earth would lose the metres.
        self._paths_m: list[float] = []
        # Up to each keyframe: the integrals over the path of the position, and of its square.
        self._firsts: list[np.ndarray] = []
        self._seconds: list[float] = []

    def extend(self, keyframe: Keyframe) -> None:
        odometry = keyframe.odometry
        if odometry is None:
            return
        if self._session is None:
            self._session = keyframe.session
            self._origin = odometry.odom_T_camera[:3, 3]
            self._append(odometry.path_m, np.zeros(3), 0.0)

        position = odometry.odom_T_camera[:3, 3] - self._origin
        driven_m = odometry.path_m - self._paths_m[-1]
        first = self._firsts[-1] + driven_m * position
        second = self._seconds[-1] + driven_m * float(position @ position)
        self._append(odometry.path_m, first, second)

    def _append(self, path_m: float, first: np.ndarray, second: float) -> None:
        self._paths_m.append(path_m)
        self._firsts.append(first)
        self._seconds.append(second)

    def way(self, start: Keyframe, end: Keyframe) -> Way:
        """Between two keyframes with odometry. One that is not on this path counts as a circle."""
        assert start.odometry and end.odometry
        low_m, high_m = sorted([start.odometry.path_m, end.odometry.path_m])
        low = bisect.bisect_right(self._paths_m, low_m) - 1
        high = bisect.bisect_right(self._paths_m, high_m) - 1
        if end.session is not self._session or low < 0 or low == high:
            return Way(math.sqrt(2) * (high_m - low_m) / math.tau, None)

        length_m = self._paths_m[high] - self._paths_m[low]
        mean = (self._firsts[high] - self._firsts[low]) / length_m
        mean_square = (self._seconds[high] - self._seconds[low]) / length_m
        position = end.odometry.odom_T_camera[:3, 3] - self._origin
        lever_m = math.sqrt(max(mean_square - 2 * mean @ position + position @ position, 0))
        return Way(lever_m, position - mean)
