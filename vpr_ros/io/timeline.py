"""Bounded buffers of stamped values, and the interpolation of poses in them."""

import math
from bisect import bisect_left
from typing import Any, Generic, TypeVar

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.errors import BadMessage

T = TypeVar("T")

JUMP_NS = 10**9  # a stamp this far behind the newest one means that the clock was set back
MAX_GAP_NS = 1_500_000_000  # poses further apart are not interpolated


def stamp_ns(header: Any) -> int:
    return int(header.stamp.sec) * 10**9 + int(header.stamp.nanosec)


def pose_values(position: Any, rotation: Any) -> tuple[float, ...]:
    """(x, y, z, qx, qy, qz, qw) of a message's two fields."""
    values = (position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w)
    if not math.isfinite(sum(values)) or not 0.5 < math.hypot(*values[3:]) < 2:
        raise BadMessage("a pose is not finite, or its quaternion is not of unit length")
    return values


class Timeline(Generic[T]):
    """The newest `capacity` values, in order of stamp."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.stamps: list[int] = []
        self.values: list[T] = []

    def clear(self) -> None:
        self.stamps, self.values = [], []

    def add(self, stamp: int, value: T) -> None:
        if self.stamps and stamp < self.stamps[-1] - JUMP_NS:
            self.clear()
        index = bisect_left(self.stamps, stamp)
        end = index + (self.stamps[index : index + 1] == [stamp])
        self.stamps[index:end], self.values[index:end] = [stamp], [value]
        del self.stamps[: -self.capacity], self.values[: -self.capacity]

    def nearest(self, stamp: int, tolerance_ns: int) -> T | None:
        index = bisect_left(self.stamps, stamp)
        near = [i for i in (index - 1, index) if 0 <= i < len(self.stamps)]
        best = min(near, key=lambda i: abs(self.stamps[i] - stamp), default=None)
        return (
            None
            if best is None or abs(self.stamps[best] - stamp) > tolerance_ns
            else self.values[best]
        )

    def reached(self, stamp: int, slack_ns: int = 0) -> bool:
        """Whether waiting would bring nothing nearer. Values from before a jump back in time do not count."""
        if not self.stamps or self.stamps[0] > stamp + MAX_GAP_NS:
            return False
        if len(self.stamps) > 1:
            slack_ns = min(slack_ns, (self.stamps[-1] - self.stamps[-2]) // 2)
        return self.stamps[-1] >= stamp - slack_ns


class PoseTimeline(Timeline[tuple[float, ...]]):
    def pose_at(self, stamp: int, tolerance_ns: int) -> np.ndarray | None:
        index = bisect_left(self.stamps, stamp)
        if 0 < index < len(self.stamps) and self.stamps[index] != stamp:
            before, after = self.stamps[index - 1 : index + 1]
            start, end = map(transforms.from_xyz_quat, self.values[index - 1 : index + 1])
            if after - before <= MAX_GAP_NS and not _is_reset(start, end, (after - before) / 1e9):
                return transforms.interpolate(start, end, (stamp - before) / (after - before))
        values = self.nearest(stamp, tolerance_ns)
        return None if values is None else transforms.from_xyz_quat(values)


def _is_reset(start: np.ndarray, end: np.ndarray, seconds: float) -> bool:
    """Motion that no vehicle makes, or a leap to the origin."""
    motion = transforms.between(start, end)
    metres = transforms.distance_m(motion)
    to_origin = metres > 0.5 and transforms.distance_m(end) < 0.02
    return (
        to_origin
        or metres > 0.5 + 60 * seconds
        or transforms.angle_rad(motion) > 0.3 + 10 * seconds
    )
