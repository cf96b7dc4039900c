"""Odometry as a witness: where it can be trusted, and which closures its drift cannot explain."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.transforms import angle_rad, between, distance_m

SIGHT_M = 4.0  # Cameras this far apart often see the same things.
_TOP_SPEED_M_S = 60.0


@dataclass(frozen=True, slots=True)
class Odometry:
    odom_T_camera: np.ndarray
    segment: int  # Poses compare only within a segment: a reset or a carried robot starts the next.
    path_m: float  # distance driven so far
    spacing_m: (
        float  # distance that the robot drives, hereabouts, while its view changes by one step
    )


class Odometer:
    """Follows one session's odometry. It needs no covariance, which many drivers leave at zero."""

    def __init__(self) -> None:
        self._segment, self._path_m = 0, 0.0
        self._last: tuple[int, np.ndarray] | None = None
        self._speeds = deque([_TOP_SPEED_M_S], maxlen=10)
        self._keyframes: dict[int, deque[tuple[float, float]]] = {}

    def follow(self, stamp_ns: int, odom_T_base: np.ndarray) -> tuple[int, float]:
        """Take any frame's odometry. Returns the segment and the distance so far."""
        if self._last is not None:
            elapsed_s = max(abs(stamp_ns - self._last[0]) / 1e9, 1e-3)
            motion = between(self._last[1], odom_T_base)
            moved_m = distance_m(motion)
            zeroed = is_still(odom_T_base) and (moved_m > 0.3 or angle_rad(motion) > 0.3)
            if zeroed or moved_m > 0.5 + 3 * max(self._speeds) * elapsed_s + 2 * elapsed_s**2:
                self._segment += 1
            else:
                # Across a gap in the images, the robot may have driven further than the straight line.
                self._path_m += max(
                    moved_m, self._speeds[-1] * (elapsed_s - 5) * (len(self._speeds) > 1)
                )
                self._speeds.append(moved_m / elapsed_s)
        self._last = stamp_ns, odom_T_base
        return self._segment, self._path_m

    def lose_track(self) -> tuple[int, float]:
        """Start a new segment, because the robot has moved without its odometry. Returns what `follow` does."""
        self._segment += 1
        return self._segment, self._path_m

    def at_keyframe(
        self, camera: int, travel: float, odom_T_camera: np.ndarray, reading: tuple[int, float]
    ) -> Odometry:
        """`reading` is what `follow` returned for this keyframe's frame."""
        segment, path_m = reading
        earlier = self._keyframes.setdefault(camera, deque(maxlen=10))
        spacing_m = (path_m - earlier[0][1]) / (travel - earlier[0][0]) if earlier else 0.0
        earlier.append((travel, path_m))
        return Odometry(odom_T_camera, segment, path_m, spacing_m)


def is_still(motion: np.ndarray) -> bool:
    return distance_m(motion) < 0.01 and angle_rad(motion) < 0.01


def explains(
    query: Odometry, match: Odometry, max_drift: float, match_T_query: np.ndarray | None
) -> bool:
    """Whether drift can account for a closure within one session, which may have a metric pose.

    The allowance grows with the distance driven, so even an unnoticed fault does not block closures for good.
    """
    if query.segment != match.segment or not max_drift:
        return True
    predicted, drift_m = (
        between(match.odom_T_camera, query.odom_T_camera),
        max_drift * abs(query.path_m - match.path_m),
    )
    if match_T_query is None:
        return distance_m(predicted) <= drift_m + _sight_m(query, match)
    error = between(predicted, match_T_query)
    return distance_m(error) <= drift_m + 1 and angle_rad(error) <= 0.5 + drift_m / 3


def are_near(a: Odometry, b: Odometry) -> bool:
    """Whether two keyframes of one session were taken so close together that they may see the same things."""
    return a.segment == b.segment and distance_m(
        between(a.odom_T_camera, b.odom_T_camera)
    ) <= _sight_m(a, b)


def _sight_m(a: Odometry, b: Odometry) -> float:
    return max(SIGHT_M, 3 * a.spacing_m, 3 * b.spacing_m)
