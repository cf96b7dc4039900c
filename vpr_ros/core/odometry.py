"""Where odometry can be trusted: how far the robot has driven, and where its odometry broke.

The limits in this file are chosen, not measured. They are to catch faults, not ordinary drift.
"""

from collections import deque
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.frame import StampedPose
from vpr_ros.core.transforms import angle_rad, between, distance_m, inverse
from vpr_ros.core.variance import VarianceMeter

_MIN_ELAPSED_S = 1e-3  # Two cameras may give the same stamp.
_RECENT_SPEEDS = 10  # frames whose highest speed bounds the next motion
_RECENT_KEYFRAMES = 10  # over which the spacing is averaged

# A motion below both of these is standing still.
_STILL_M = 0.01
_STILL_RAD = 0.01
# A leap of more than either of these that ends at the origin is a reset.
_RESET_M = 0.3
_RESET_RAD = 0.3
# A motion is a jump if it exceeds the sum of a fixed margin, a multiple of what the recent speed
# covers, and what hard acceleration adds.
_JUMP_MARGIN_M = 0.5
_JUMP_SPEED_FACTOR = 3
_MAX_ACCELERATION_M_S2 = 4
_TOP_SPEED_M_S = 60.0  # assumed until the robot's own speeds have replaced it
_FLAT_WITHIN = 1e-6  # metres and radians: a measured height or tilt never repeats so exactly
_GAP_S = 5  # After this long without a frame, the robot is taken to have kept its speed.


@dataclass(frozen=True, slots=True)
class Odometry:
    odom_T_camera: np.ndarray
    segment: int  # Poses compare only within a segment: a reset or a carried robot starts the next.
    path_m: float  # distance driven so far
    spacing_m: float  # distance that the robot drives here while its view changes by one step
    # (3,), along the odom frame's axes: all that the driver has added to its position's variance in
    # this session. None until it has reported growth, and 0 along an axis that has had none.
    variance_m2: np.ndarray | None = None


class Driven(Protocol):
    """A camera on a robot, at one moment."""

    @property
    def odometry(self) -> Odometry | None: ...

    @property
    def base_T_camera(self) -> np.ndarray | None: ...


def flat_up(start: Driven, end: Driven) -> np.ndarray | None:
    """The vertical along the axes of `start`, if odometry has only x, y and yaw between the two.

    Most wheeled robots' has. It then says nothing of how the body has risen, pitched or rolled.
    """
    levels = []
    for each in (start, end):
        if each.odometry is None or each.base_T_camera is None:
            return None
        levels.append(each.odometry.odom_T_camera[2] @ inverse(each.base_T_camera))
    assert start.odometry
    is_flat = np.abs(levels[0] - levels[1]).max() < _FLAT_WITHIN
    return start.odometry.odom_T_camera[2, :3] if is_flat else None


def off_the_floor(change: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The part of (..., 6) changes of a pose that is height, pitch and roll."""
    shift, turn = change[..., :3], change[..., 3:]
    rise = (shift * up).sum(-1, keepdims=True) * up
    yaw = (turn * up).sum(-1, keepdims=True) * up
    return np.concatenate([rise, turn - yaw], axis=-1)


@dataclass(frozen=True, slots=True)
class Reading:
    """The state of an odometer at one frame. The fields are those of `Odometry`."""

    segment: int
    path_m: float
    variance_m2: np.ndarray | None = None


@dataclass(frozen=True, slots=True)
class _Progress:
    """How far the robot had come at a keyframe, in steps of its view and in metres."""

    travel: float
    path_m: float


class Odometer:
    """Follows one session's odometry. It needs no covariance, which many drivers leave at zero."""

    def __init__(self) -> None:
        self._segment = 0
        self._path_m = 0.0
        self._last: StampedPose | None = None
        self._speeds = deque([_TOP_SPEED_M_S], maxlen=_RECENT_SPEEDS)
        self._variance = VarianceMeter()

    def follow(
        self,
        stamp_ns: int,
        odom_T_base: np.ndarray,
        is_sparse: bool = False,
        covariance: np.ndarray | None = None,
    ) -> Reading:
        """Take any frame's odometry.

        `is_sparse` says that frames come only when the robot moves, so a pause is no gap.
        """
        if self._last is not None:
            elapsed_ns = abs(stamp_ns - self._last.stamp_ns)
            elapsed_s = max(elapsed_ns / NS_PER_S, _MIN_ELAPSED_S)
            motion = between(self._last.pose, odom_T_base)
            moved_m = distance_m(motion)
            if _is_reset(motion, odom_T_base) or moved_m > self._reach_m(elapsed_s):
                self._segment += 1
            else:
                self._drive(moved_m, elapsed_s, is_sparse)

        if covariance is not None:
            self._variance.follow(stamp_ns, covariance)
        self._last = StampedPose(stamp_ns, odom_T_base)
        return self._reading()

    def _reading(self) -> Reading:
        return Reading(self._segment, self._path_m, self._variance.total_m2)

    def _reach_m(self, elapsed_s: float) -> float:
        """The furthest that the robot can have driven in this time."""
        by_speed_m = _JUMP_SPEED_FACTOR * max(self._speeds) * elapsed_s
        by_acceleration_m = _MAX_ACCELERATION_M_S2 / 2 * elapsed_s**2
        return _JUMP_MARGIN_M + by_speed_m + by_acceleration_m

    def _drive(self, moved_m: float, elapsed_s: float, is_sparse: bool) -> None:
        driven_m = moved_m
        has_measured_speed = len(self._speeds) > 1
        if has_measured_speed and not is_sparse:
            # Across a gap in the images, the robot may have driven further than the straight line.
            driven_m = max(moved_m, self._speeds[-1] * (elapsed_s - _GAP_S))
        self._path_m += driven_m
        self._speeds.append(moved_m / elapsed_s)

    def lose_track(self) -> Reading:
        """Start a new segment, because the robot has moved without its odometry."""
        self._segment += 1
        return self._reading()


class SpacingMeter:
    """Gives each keyframe of one session its Odometry, with the spacing of the last few."""

    def __init__(self) -> None:
        self._keyframes: dict[int, deque[_Progress]] = {}  # of each camera

    def at_keyframe(
        self, camera: int, travel: float, odom_T_camera: np.ndarray, reading: Reading
    ) -> Odometry:
        """`reading` is the odometer's at this keyframe's frame."""
        recent = self._keyframes.setdefault(camera, deque(maxlen=_RECENT_KEYFRAMES))
        spacing_m = 0.0
        if recent:
            oldest = recent[0]
            spacing_m = (reading.path_m - oldest.path_m) / (travel - oldest.travel)
        recent.append(_Progress(travel, reading.path_m))
        return Odometry(
            odom_T_camera, reading.segment, reading.path_m, spacing_m, reading.variance_m2
        )


def _is_reset(motion: np.ndarray, odom_T_base: np.ndarray) -> bool:
    is_at_origin = is_still(odom_T_base)
    return is_at_origin and (distance_m(motion) > _RESET_M or angle_rad(motion) > _RESET_RAD)


def is_still(motion: np.ndarray) -> bool:
    return distance_m(motion) < _STILL_M and angle_rad(motion) < _STILL_RAD
