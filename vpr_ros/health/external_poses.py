"""Tests external poses against the motion that their own session's sensors have measured.

Any sensor may be the wrong one. So poses are contradicted only by all that can tell.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from vpr_ros.core.closure import PoseKind, RelativePose
from vpr_ros.core.fault import FaultKind
from vpr_ros.core.keyframe import Chain, Keyframe, Session
from vpr_ros.core.transforms import angle_rad, between, distance_m
from vpr_ros.features.view import View
from vpr_ros.maps.external_poses import ContradictedPoses
from vpr_ros.maps.map_file import MapFile
from vpr_ros.matching.verification import verify
from vpr_ros.poses.relative import relative_pose

_MAX_STEPS = 48  # of a session. Each takes about 5 ms to measure.
_MIN_STEPS = 4  # that can tell, of which more than half must contradict
_MIN_RUN = 6  # So many in a row show a wrong part. A SLAM system's slip spoils one or two.
_MIN_TRAVEL = 0.5  # of a step, so that the camera has moved by more than the noise

# A SLAM system errs by far less than these over one step, and a wrong convention by far more.
_TURN_MARGIN_RAD = math.radians(3)
_TURN_SHARE = 0.3  # of the turn itself, beside that margin
_MAX_HEADING_RAD = math.radians(40)  # between the two directions of travel
_MAX_LENGTH_RATIO = 1.3  # Odometry that slips is off by half as much.
_MIN_LENGTH_M = 0.05  # A shorter step has no direction or length to speak of.
_SIGMAS = 3

_AGAINST_IMAGES = {FaultKind.CALIBRATION, FaultKind.DEPTH}
_AGAINST_ODOMETRY = {FaultKind.MOUNTING, FaultKind.TIME, FaultKind.ODOMETRY}


class Confirmed(IntEnum):
    NOTHING = 0
    SHAPE = 1  # but not the scale
    ALL = 2


@dataclass(frozen=True)
class _Step:
    start: Keyframe
    end: Keyframe


@dataclass(frozen=True)
class _Testimony:
    """What one sensor says of the steps that it can judge."""

    sensor: str
    is_misshapen: list[bool]  # The external motion turns or heads another way.
    is_turn: list[bool]  # of the same steps
    length_ratios: list[float]  # the given length over the sensor's

    def on_shape(self) -> str | None:
        """Its objection. Empty if it has none, and None if it cannot tell."""
        if len(self.is_misshapen) < _MIN_STEPS:
            return None
        # On a route that is mostly straight, a wrong convention may show only in the turns.
        in_turns = list(itertools.compress(self.is_misshapen, self.is_turn))
        for name, verdicts in (("steps", self.is_misshapen), ("turns", in_turns)):
            if len(verdicts) >= _MIN_STEPS and 2 * sum(verdicts) > len(verdicts):
                return f"{self.sensor} in {sum(verdicts)} of {len(verdicts)} {name}"
        runs = [len(list(run)) for is_bad, run in itertools.groupby(self.is_misshapen) if is_bad]
        longest = max(runs, default=0)
        return f"{self.sensor} in {longest} steps in a row" if longest >= _MIN_RUN else ""

    def on_scale(self) -> str | None:
        """Like `on_shape`."""
        if len(self.length_ratios) < _MIN_STEPS:
            return None
        ratio = float(np.median(self.length_ratios))
        fits = 1 / _MAX_LENGTH_RATIO <= ratio <= _MAX_LENGTH_RATIO
        return "" if fits else f"{ratio:.3g} times as far as by {self.sensor}"


class PoseCheck:
    """For one map. It keeps what it has measured, since a SLAM system sends poses repeatedly."""

    def __init__(self, file: MapFile) -> None:
        self._file = file
        self._by_images = functools.lru_cache(4 * _MAX_STEPS)(self._measure)

    def confirms(self, session: Session, external: Mapping[Keyframe, np.ndarray]) -> Confirmed:
        """Takes map_T_camera. Says how much the sensors could tell. Raises ContradictedPoses."""
        steps = self._steps([keyframe for keyframe in external if keyframe.session == session])
        claimed = {step: between(external[step.start], external[step.end]) for step in steps}
        by_images = {step: self._by_images(step) for step in self._sound(steps, _AGAINST_IMAGES)}
        by_odometry = {step: _by_odometry(step) for step in self._sound(steps, _AGAINST_ODOMETRY)}
        testimonies = [
            _testimony("the images", claimed, by_images),
            _testimony("odometry", claimed, by_odometry),
        ]

        refusal = f"the poses given for session {session.number} are not stored, since they"
        on_shape = [each for each in map(_Testimony.on_shape, testimonies) if each is not None]
        if on_shape and all(on_shape):
            raise ContradictedPoses(
                f"{refusal} turn or head otherwise than {' and '.join(on_shape)}: check that they "
                "are not inverted, that w is the quaternion's last component, and whether they "
                "are those of the camera's optical frame or of the base"
            )
        on_scale = [each for each in map(_Testimony.on_scale, testimonies) if each is not None]
        if on_scale and all(on_scale):
            raise ContradictedPoses(f"{refusal} move {' and '.join(on_scale)}: give them in metres")
        if not on_shape:
            return Confirmed.NOTHING
        return Confirmed.ALL if on_scale else Confirmed.SHAPE

    def _steps(self, keyframes: list[Keyframe]) -> list[_Step]:
        """Spread over the session. As that grows, most of them stay the same."""
        ends: dict[Chain, list[Keyframe]] = defaultdict(list)
        for keyframe in sorted(keyframes, key=lambda each: each.id):
            chain = ends[keyframe.chain]
            is_of_use = keyframe.odometry or self._file.has_view(keyframe)
            if is_of_use and (not chain or keyframe.travel >= chain[-1].travel + _MIN_TRAVEL):
                chain.append(keyframe)

        steps = [_Step(*pair) for chain in ends.values() for pair in itertools.pairwise(chain)]
        while len(steps) > _MAX_STEPS:
            steps = steps[::2]
        return steps

    def _sound(self, steps: list[_Step], kinds: set[FaultKind]) -> list[_Step]:
        faults = [fault for fault in self._file.faults if fault.kind in kinds]
        return [step for step in steps if not any(fault.covers(step.end) for fault in faults)]

    def _measure(self, step: _Step) -> RelativePose:
        stored = [self._file.view_bytes(keyframe) for keyframe in (step.start, step.end)]
        if not all(stored):
            return RelativePose()
        start, end = (View.from_bytes(data).features for data in stored)
        return relative_pose(end, start, verify(end, start).pairs)


def _by_odometry(step: _Step) -> RelativePose:
    start = step.start.odometry
    end = step.end.odometry
    if start is None or end is None or start.segment != end.segment:
        return RelativePose()
    return RelativePose(PoseKind.METRIC, between(start.odom_T_camera, end.odom_T_camera))


def _testimony(
    sensor: str, claimed: Mapping[_Step, np.ndarray], measured: Mapping[_Step, RelativePose]
) -> _Testimony:
    is_misshapen = []
    is_turn = []
    length_ratios = []
    for step, pose in measured.items():
        if pose.kind is PoseKind.NONE:
            continue
        motion = pose.match_T_query
        sigma = math.sqrt(pose.covariance[:3, :3].trace())
        has_moved = distance_m(motion) > _MIN_LENGTH_M + _SIGMAS * sigma
        if has_moved and pose.kind is PoseKind.METRIC:
            length_ratios.append(distance_m(claimed[step]) / distance_m(motion))
        has_turned = angle_rad(motion) > _TURN_MARGIN_RAD
        if has_moved or has_turned:
            is_turn.append(has_turned)
            heads_otherwise = has_moved and _heads_otherwise(claimed[step], motion)
            is_misshapen.append(heads_otherwise or _turns_otherwise(claimed[step], motion))
    return _Testimony(sensor, is_misshapen, is_turn, length_ratios)


def _turns_otherwise(claimed: np.ndarray, measured: np.ndarray) -> bool:
    allowed_rad = _TURN_MARGIN_RAD + _TURN_SHARE * angle_rad(measured)
    return angle_rad(between(measured, claimed)) > allowed_rad


def _heads_otherwise(claimed: np.ndarray, measured: np.ndarray) -> bool:
    along = claimed[:3, 3] @ measured[:3, 3]
    return bool(along <= math.cos(_MAX_HEADING_RAD) * distance_m(claimed) * distance_m(measured))
