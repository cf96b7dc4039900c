"""What an odometry driver's covariance says about drift.

Only its growth does. Many drivers publish zeros, a constant or a placeholder, and a filter's
variance falls again at each correction.
"""

import numpy as np

# Drivers mark an axis that they do not measure with 99999, 1e6 or more.
_PLACEHOLDER_M2 = 9e4
# No drift adds a standard deviation of 10 m between two frames. Such a leap is to a placeholder,
# like the 9999 by which visual odometry says that it is lost.
_LEAP_M2 = 100.0
# One rise is only a change between two constants, as in drivers that have one for standing and one
# for driving. It takes this many, without a fall between them, to show growth.
_RISES = 2


class VarianceMeter:
    """Adds up the increases of the position's variance, along each axis of the odom frame."""

    def __init__(self) -> None:
        self._stamp_ns: int | None = None
        self._reported_m2 = np.full(3, np.nan)  # the latest that meant something
        self._added_m2 = np.zeros(3)
        self._rises = np.zeros(3, int)  # since the last fall
        self._has_grown = False

    @property
    def total_m2(self) -> np.ndarray | None:
        """(3,), or None while no axis has grown."""
        return self._added_m2.copy() if self._has_grown else None

    def follow(self, stamp_ns: int, covariance: np.ndarray) -> None:
        """Takes the (6, 6) covariance of a pose, as in ROS."""
        if self._stamp_ns is not None and stamp_ns < self._stamp_ns:
            return  # Another camera has been further already, and that rise must not count twice.
        self._stamp_ns = stamp_ns

        variances_m2 = np.diag(covariance)[:3]
        is_meant = (variances_m2 >= 0) & (variances_m2 < _PLACEHOLDER_M2)
        reported_m2 = np.where(is_meant, variances_m2, self._reported_m2)
        change_m2 = reported_m2 - self._reported_m2
        self._reported_m2 = reported_m2

        has_risen = (change_m2 > 0) & (change_m2 < _LEAP_M2)
        self._added_m2[has_risen] += change_m2[has_risen]
        self._rises[has_risen] += 1
        self._rises[change_m2 < 0] = 0
        if self._rises.max() >= _RISES:
            self._has_grown = True
