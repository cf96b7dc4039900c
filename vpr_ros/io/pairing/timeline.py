"""Bounded buffers of stamped values, and the interpolation of poses in them."""

import math
from bisect import bisect_left
from typing import Any, Generic, TypeVar

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.durations import NS_PER_S, to_seconds
from vpr_ros.core.errors import BadMessage

T = TypeVar("T")

JUMP_NS = NS_PER_S  # a stamp this far behind the newest one means that the clock was set back
MAX_GAP_NS = 1_500_000_000  # poses further apart are not interpolated

# A quaternion of a length between these is taken for a rotation. The bounds are wide, as they only
# need to catch one that was never filled in or is garbage.
_MIN_QUATERNION_NORM = 0.5
_MAX_QUATERNION_NORM = 2

# Odometry counts as reset between two poses if it moves faster than any vehicle, or leaps to the
# origin. The allowances let through small jumps between poses that are close in time.
_MAX_SPEED_M_PER_S = 60
_MAX_TURN_RAD_PER_S = 10
_JUMP_ALLOWANCE_M = 0.5
_JUMP_ALLOWANCE_RAD = 0.3
_AT_ORIGIN_M = 0.02  # the first pose after a reset may already have moved a little


def stamp_ns(header: Any) -> int:
    return int(header.stamp.sec) * NS_PER_S + int(header.stamp.nanosec)


def pose_values(position: Any, rotation: Any) -> tuple[float, ...]:
    """(x, y, z, qx, qy, qz, qw) of a message's two fields."""
    xyz = (position.x, position.y, position.z)
    quaternion = (rotation.x, rotation.y, rotation.z, rotation.w)
    values = xyz + quaternion
    is_finite = math.isfinite(sum(values))
    if not is_finite or not _MIN_QUATERNION_NORM < math.hypot(*quaternion) < _MAX_QUATERNION_NORM:
        raise BadMessage("a pose is not finite, or its quaternion is not of unit length")
    return values


class Timeline(Generic[T]):
    """The newest `capacity` values, in order of stamp."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.stamps: list[int] = []
        self.values: list[T] = []

    def clear(self) -> None:
        self.stamps = []
        self.values = []

    def add(self, stamp: int, value: T) -> None:
        """A value replaces an earlier one with the same stamp."""
        if self.stamps and stamp < self.stamps[-1] - JUMP_NS:
            self.clear()

        index = bisect_left(self.stamps, stamp)
        if index < len(self.stamps) and self.stamps[index] == stamp:
            self.values[index] = value
        else:
            self.stamps.insert(index, stamp)
            self.values.insert(index, value)

        del self.stamps[: -self.capacity]
        del self.values[: -self.capacity]

    def nearest(self, stamp: int, tolerance_ns: int) -> T | None:
        if not self.stamps:
            return None
        index = bisect_left(self.stamps, stamp)
        before = max(index - 1, 0)
        after = min(index, len(self.stamps) - 1)

        best = min(before, after, key=lambda i: abs(self.stamps[i] - stamp))
        if abs(self.stamps[best] - stamp) > tolerance_ns:
            return None
        return self.values[best]

    def reached(self, stamp: int, slack_ns: int = 0) -> bool:
        """Whether waiting would bring nothing nearer to `stamp`.

        The newest value may fall short of it by `slack_ns`, but by no more than half the stream's
        period, as the next value would then be nearer. Values from before a jump back in time do
        not count.
        """
        if not self.stamps or self.stamps[0] > stamp + MAX_GAP_NS:
            return False
        if len(self.stamps) > 1:
            period_ns = self.stamps[-1] - self.stamps[-2]
            slack_ns = min(slack_ns, period_ns // 2)
        return self.stamps[-1] >= stamp - slack_ns


class PoseTimeline(Timeline[tuple[float, ...]]):
    """A timeline of what `pose_values` returns."""

    def pose_at(self, stamp: int, tolerance_ns: int) -> np.ndarray | None:
        """The 4x4 pose: interpolated if possible, or else the nearest within the tolerance."""
        pose = self._interpolated(stamp)
        if pose is not None:
            return pose
        values = self.nearest(stamp, tolerance_ns)
        return None if values is None else transforms.from_xyz_quat(values)

    def _interpolated(self, stamp: int) -> np.ndarray | None:
        """None unless the stamp lies between two poses that no gap or reset separates."""
        index = bisect_left(self.stamps, stamp)
        if not 0 < index < len(self.stamps) or self.stamps[index] == stamp:
            return None

        start_ns = self.stamps[index - 1]
        gap_ns = self.stamps[index] - start_ns
        start = transforms.from_xyz_quat(self.values[index - 1])
        end = transforms.from_xyz_quat(self.values[index])
        if gap_ns > MAX_GAP_NS or _is_reset(start, end, to_seconds(gap_ns)):
            return None
        return transforms.interpolate(start, end, (stamp - start_ns) / gap_ns)


def _is_reset(start: np.ndarray, end: np.ndarray, seconds: float) -> bool:
    """Motion that no vehicle makes, or a leap to the origin."""
    motion = transforms.between(start, end)
    metres = transforms.distance_m(motion)
    if metres > _JUMP_ALLOWANCE_M and transforms.distance_m(end) < _AT_ORIGIN_M:
        return True
    if metres > _JUMP_ALLOWANCE_M + _MAX_SPEED_M_PER_S * seconds:
        return True
    return transforms.angle_rad(motion) > _JUMP_ALLOWANCE_RAD + _MAX_TURN_RAD_PER_S * seconds
