"""Reads the model's belief as an answer to "where am I?"."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.frame import Key
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import compose_covariance, inverse, on_floor
from vpr_ros.filter.posterior import Posterior
from vpr_ros.maps.topology import SAME_PLACE, Topology
from vpr_ros.matching.candidates import Pair
from vpr_ros.poses.rig import camera_motion

_MAX_HYPOTHESES = 5
_LOST_AFTER = 5.0  # travel without a closure
_MAX_PACE = 3  # A match that moves this many times as far as the camera is still on its way.
# How far the camera may be from a keyframe that it matches without a measured pose.
_REACH_SPACINGS = 2
_MIN_REACH_M = 1.0
_REACH_WITHOUT_ODOMETRY_M = 2.0
_REACH_RAD = 0.35


class State(str, Enum):
    LOST = "lost"
    AMBIGUOUS = "ambiguous"
    LOCALIZED = "localized"


@dataclass(frozen=True)
class Hypothesis:
    """Says that the camera may be at the place of a keyframe."""

    keyframe: Keyframe
    probability: float
    map_T_camera: np.ndarray | None  # None if the map has no pose there
    covariance: np.ndarray  # (6, 6), of map_T_camera, taking the map's own poses as exact
    is_metric: bool  # The pose is measured, and not just that of the keyframe.
    label: str = ""  # the name that a user has given to the place

    @property
    def stamp_ns(self) -> int:
        return self.keyframe.stamp_ns

    @property
    def key(self) -> Key | None:
        return self.keyframe.key

    def base_pose(self, base_T_camera: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
        """map_T_base and its covariance."""
        if self.map_T_camera is None or base_T_camera is None:
            return None
        camera_T_base = inverse(base_T_camera)
        covariance = compose_covariance(
            np.eye(4), self.map_T_camera, self.covariance, camera_T_base
        )
        return self.map_T_camera @ camera_T_base, covariance


@dataclass(frozen=True)
class Localization:
    state: State
    hypotheses: list[Hypothesis]  # most probable first
    not_in_map: float  # the remaining probability
    is_recovery: bool  # localized after being lost, or somewhere else than before


class Relocalizer:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._last: Closure | None = None

    def update(
        self,
        posterior: Posterior,
        compared: Sequence[Pair],
        camera: Keyframe,
        closure: Closure | None,
        is_ambiguous: bool,
    ) -> Localization:
        """Of the latest moment, whose own is `closure`. The poses are those of `camera`."""
        keyframes = [each.candidate.keyframe for each in compared]
        state = State.AMBIGUOUS if is_ambiguous else State.LOST
        first = None
        if closure:
            state = State.LOCALIZED
            first = keyframes.index(closure.match)

        hypotheses = [
            self._hypothesis(compared[place.candidate], camera, place.belief, closure)
            for place in posterior.places(posterior.whereabouts, _MAX_HYPOTHESES, first)
            if not posterior.measurements.pairs["is_recent"][place.candidate]
        ]
        hypotheses.sort(key=lambda hypothesis: -hypothesis.probability)
        not_in_map = max(1.0 - sum(hypothesis.probability for hypothesis in hypotheses), 0.0)

        is_recovery = closure is not None and not self._follows_last(closure)
        self._last = closure or self._last
        return Localization(state, hypotheses, not_in_map, is_recovery)

    def _follows_last(self, closure: Closure) -> bool:
        """Whether the camera has come here from its last closure, without being lost."""
        last = self._last
        if last is None:
            return False
        travel = closure.query.travel - last.query.travel
        if travel > _LOST_AFTER:
            return False
        offset = self._topology.offsets([last.match], [closure.match]).item()
        return abs(offset) <= SAME_PLACE + _MAX_PACE * travel

    def _hypothesis(
        self, pair: Pair, camera: Keyframe, probability: float, closure: Closure | None
    ) -> Hypothesis:
        keyframe = pair.candidate.keyframe
        map_T_match = self._topology.pose(keyframe)
        label = self._topology.label(keyframe)
        pose = closure.pose if closure and closure.match is keyframe else None
        if map_T_match is None or pose is None or pose.kind is not PoseKind.METRIC:
            in_rig = camera_motion(pair.query.keyframe, camera, self._topology)
            guess = None if map_T_match is None or in_rig is None else map_T_match @ in_rig
            reach = _reach(keyframe)
            return Hypothesis(keyframe, probability, guess, reach, is_metric=False, label=label)

        map_T_camera = map_T_match @ pose.match_T_query
        covariance = compose_covariance(map_T_match, pose.match_T_query, pose.covariance, np.eye(4))
        return Hypothesis(
            keyframe, probability, map_T_camera, covariance, is_metric=True, label=label
        )


def on_the_floor(localization: Localization, base_T_camera: np.ndarray) -> Localization:
    """With each pose moved so that the base has no height, roll or pitch."""

    def lowered(hypothesis: Hypothesis) -> Hypothesis:
        if hypothesis.map_T_camera is None:
            return hypothesis
        return replace(hypothesis, map_T_camera=on_floor(hypothesis.map_T_camera, base_T_camera))

    return replace(localization, hypotheses=[lowered(each) for each in localization.hypotheses])


def _reach(keyframe: Keyframe) -> np.ndarray:
    """The covariance of a camera that is only known to see a keyframe's place."""
    reach_m = _REACH_WITHOUT_ODOMETRY_M
    if keyframe.odometry:
        reach_m = max(_MIN_REACH_M, _REACH_SPACINGS * keyframe.odometry.spacing_m)
    return np.diag([reach_m**2] * 3 + [_REACH_RAD**2] * 3)
