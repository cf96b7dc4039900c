"""Fuses localizations in a map with odometry, in a Kalman filter on the pose of the robot's base.

The numbers in this file are chosen, not measured on a robot.
"""

import bisect
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.core.durations import NS_PER_S, to_seconds
from vpr_ros.core.frame import StampedPose
from vpr_ros.core.odometry import Odometer
from vpr_ros.core.transforms import (
    angle_rad,
    between,
    compose_covariance,
    diagonal_covariance,
    difference,
    distance_m,
    flattened,
    interpolate,
    inverse,
    perturb,
)

# The variances that odometry adds. They are generous, since real drift is steady and no noise.
_M2_PER_M = 0.04**2
_RAD2_PER_M = 0.015**2
_RAD2_PER_RAD = 0.02**2
_PER_S = diagonal_covariance(0.003**2, 0.001**2)  # Even a parked robot may be nudged.
_AT_A_RESET = diagonal_covariance(1.0, 0.5**2)

# That of the map's poses, which is added to each localization's.
_MAP_ERROR = diagonal_covariance(0.02**2, 0.005**2)
_GATE = 22.5  # 99.9% of squared Mahalanobis distances in six dimensions are smaller.
_HISTORY_NS = 10 * NS_PER_S  # A localization may come this long after its image.
_RECALL_WITHIN_M = 2.0  # Odometry hardly drifts over this, and a reset mostly leaps further.
# So many stamps in a row that lie this far back mean that the clock was set back.
_STRAYS_OF_A_RESET = 3
_STRAY_NS = NS_PER_S
_PLANAR = np.array([1, 1, 0, 0, 0, 1], bool)  # x, y and yaw
_FLAT_VARIANCE = 1e-9  # of the other three; above 0, so that a covariance can be inverted


@dataclass(frozen=True)
class Estimate:
    map_T_base: np.ndarray
    covariance: np.ndarray  # as in ROS


@dataclass(frozen=True)
class _Measurement:
    estimate: Estimate
    is_measured: bool


@dataclass(frozen=True)
class _Moment:
    stamp_ns: int
    odom_T_base: np.ndarray
    segment: int
    estimate: Estimate | None = None
    challenger: Estimate | None = (
        None  # follows the last localization, if that contradicted `estimate`
    )
    is_hint: bool = False  # No localization has confirmed `estimate` yet.
    measurements: tuple[
        _Measurement, ...
    ] = ()  # with this stamp; another camera's earlier one may still come


class Fusion:
    def __init__(self, planar: bool) -> None:
        """With `planar`, the base has no height, roll or pitch in the map."""
        self._planar = planar
        self._odometer = Odometer()
        self._moments: list[_Moment] = []
        self._strays = 0

    @property
    def estimate(self) -> Estimate | None:
        """At the latest odometry. None before the first localization or hint."""
        estimate = self._moments[-1].estimate if self._moments else None
        return estimate and self._constrained(estimate)

    @property
    def map_T_odom(self) -> np.ndarray | None:
        estimate = self.estimate
        if estimate is None:
            return None
        return estimate.map_T_base @ inverse(self._moments[-1].odom_T_base)

    def recent_poses(self) -> Iterator[StampedPose]:
        """map_T_base at the stamps of odometry, the latest first."""
        for moment in reversed(self._moments):
            if moment.estimate:
                yield StampedPose(moment.stamp_ns, self._constrained(moment.estimate).map_T_base)

    def move(self, stamp_ns: int, odom_T_base: np.ndarray) -> bool:
        """Takes each pose by odometry. Returns False for one that has been overtaken."""
        is_stray = bool(self._moments) and stamp_ns < self._moments[-1].stamp_ns - _STRAY_NS
        self._strays = self._strays + 1 if is_stray else 0
        if self._strays >= _STRAYS_OF_A_RESET:
            self._strays = 0
            self._moments = [replace(self._moments[-1], stamp_ns=stamp_ns - 1, is_hint=True)]
        if self._moments and stamp_ns <= self._moments[-1].stamp_ns:
            return False

        moment = _Moment(
            stamp_ns, odom_T_base, self._odometer.follow(stamp_ns, odom_T_base).segment
        )
        self._moments.append(_moved(self._moments[-1], moment) if self._moments else moment)
        del self._moments[: max(self._position(stamp_ns - _HISTORY_NS) - 1, 0)]
        return True

    def is_too_late_for(self, stamp_ns: int) -> bool:
        return bool(self._moments) and stamp_ns < self._moments[0].stamp_ns

    def is_ready_for(self, stamp_ns: int) -> bool:
        """Whether odometry has come far enough for a localization with this stamp."""
        return bool(self._moments) and stamp_ns <= self._moments[-1].stamp_ns

    def correct(self, stamp_ns: int, measurement: Estimate, is_measured: bool) -> bool:
        """Returns whether it was believed. One that is not measured is only a keyframe's pose."""
        position = self._insert(stamp_ns)
        if position is None:
            return False
        known = self._constrained(
            Estimate(measurement.map_T_base, measurement.covariance + _MAP_ERROR)
        )
        taken = _Measurement(known, is_measured)
        moment = self._moments[position]
        corrected = _corrected(replace(moment, measurements=(*moment.measurements, taken)), taken)

        self._moments[position] = corrected
        for later in range(position + 1, len(self._moments)):
            moved = _moved(self._moments[later - 1], self._moments[later])
            self._moments[later] = functools.reduce(_corrected, moved.measurements, moved)
        return corrected.challenger is None

    def recall(self, measurement: Estimate, odom_T_base: np.ndarray, is_measured: bool) -> bool:
        """Takes a localization from before odometry was heard, and odometry's pose at that time.

        A robot that stands still gets no new one. One that has driven far soon does, and its
        odometry may have been reset meanwhile. Returns whether it was used.
        """
        latest = self._moments[-1]
        is_needed = latest.estimate is None or (latest.is_hint and is_measured)
        if is_needed and distance_m(between(odom_T_base, latest.odom_T_base)) < _RECALL_WITHIN_M:
            then = _Moment(latest.stamp_ns, odom_T_base, latest.segment, measurement, is_hint=True)
            self._moments[-1] = _moved(then, latest)
            return True
        return False

    def hint(self, hint: Estimate) -> None:
        """Where the user says that the robot is now. The next localization may overrule it."""
        known = Estimate(hint.map_T_base, hint.covariance + _MAP_ERROR)
        latest = self._moments[-1]
        self._moments = [replace(latest, estimate=known, challenger=None, is_hint=True)]

    def forget(self) -> None:
        """The next localization is believed, if it is of an image from now on."""
        self._moments = [_Moment(m.stamp_ns, m.odom_T_base, m.segment) for m in self._moments[-1:]]

    def _position(self, stamp_ns: int) -> int:
        return bisect.bisect_left(self._moments, stamp_ns, key=lambda moment: moment.stamp_ns)

    def _insert(self, stamp_ns: int) -> int | None:
        """The position of the moment with this stamp, or None if odometry does not cover it."""
        position = self._position(stamp_ns)
        if position == len(self._moments):
            return None
        after = self._moments[position]
        if after.stamp_ns == stamp_ns:
            return position
        before = self._moments[position - 1]
        if position == 0 or before.segment != after.segment:
            return None

        fraction = (stamp_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
        pose = interpolate(before.odom_T_base, after.odom_T_base, fraction)
        self._moments.insert(position, _moved(before, _Moment(stamp_ns, pose, before.segment)))
        return position

    def _constrained(self, estimate: Estimate) -> Estimate:
        if not self._planar:
            return estimate
        kept = estimate.covariance * np.outer(_PLANAR, _PLANAR)
        return Estimate(flattened(estimate.map_T_base), kept + np.diag(_FLAT_VARIANCE * ~_PLANAR))


def _moved(before: _Moment, after: _Moment) -> _Moment:
    """`after`, with what was believed at `before` carried on by odometry."""
    motion = between(before.odom_T_base, after.odom_T_base)
    metres = distance_m(motion)
    turn_variance = _RAD2_PER_M * metres + _RAD2_PER_RAD * angle_rad(motion)
    noise = diagonal_covariance(_M2_PER_M * metres, turn_variance)
    if before.segment != after.segment:
        motion = np.eye(4)
        noise = _AT_A_RESET
    noise = noise + _PER_S * to_seconds(after.stamp_ns - before.stamp_ns)

    def carried(estimate: Estimate | None) -> Estimate | None:
        if estimate is None:
            return None
        swung = compose_covariance(np.eye(4), estimate.map_T_base, estimate.covariance, motion)
        return Estimate(estimate.map_T_base @ motion, swung + noise)

    return replace(
        after,
        estimate=carried(before.estimate),
        challenger=carried(before.challenger),
        is_hint=before.is_hint,
    )


def _corrected(moment: _Moment, measurement: _Measurement) -> _Moment:
    believed = _fused(moment.estimate, measurement) if moment.estimate else None
    if believed is None and moment.challenger:
        believed = _fused(moment.challenger, measurement)
    if believed is None and (moment.estimate is None or moment.is_hint):
        believed = measurement.estimate
    if believed is None:
        return replace(moment, challenger=measurement.estimate)
    return replace(moment, estimate=believed, challenger=None, is_hint=False)


def _fused(prior: Estimate, taken: _Measurement) -> Estimate | None:
    """None if the two contradict each other."""
    measurement = taken.estimate
    innovation = difference(prior.map_T_base, measurement.map_T_base)
    information = np.linalg.inv(prior.covariance + measurement.covariance)
    if innovation @ information @ innovation > _GATE:
        return None
    # Keyframes along a route all miss the robot by the same step, so many are no better than one.
    knows_better = prior.covariance[:2, :2].trace() < measurement.covariance[:2, :2].trace()
    if knows_better and not taken.is_measured:
        return prior

    gain = prior.covariance @ information
    covariance = gain @ measurement.covariance
    return Estimate(perturb(prior.map_T_base, gain @ innovation), (covariance + covariance.T) / 2)
