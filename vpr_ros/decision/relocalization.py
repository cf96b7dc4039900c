"""Turns the sequence filter's tracks into an answer to "where am I?"."""

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.frame import Key
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import compose_covariance, inverse
from vpr_ros.decision.sequence_filter import Track
from vpr_ros.maps.topology import SAME_PLACE, Topology

# These numbers were chosen on the test sequences, and the probabilities are not calibrated.
_MAX_HYPOTHESES = 5
_EVEN_ODDS = 0.6  # of min_evidence: a track with this much is as likely as a new place
_OVERRULED = 3  # log-odds that other places lose to a closure, which they had their chance to stop
_CLOSE_SECOND = 1  # log-odds between two places that an image cannot tell apart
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


@dataclass(frozen=True)
class _Place:
    keyframe: Keyframe
    log_odds: float  # against a new place


def revisit_probability(evidence: float, min_evidence: float) -> float:
    """That a track with this evidence is a revisit, and not a new place."""
    return 1 / (1 + math.exp(_EVEN_ODDS * min_evidence - evidence))


class Relocalizer:
    def __init__(self, min_evidence: float, topology: Topology) -> None:
        self._even_odds = _EVEN_ODDS * min_evidence
        self._topology = topology
        self._last: Closure | None = None

    def update(
        self, tracks: list[Track], closure: Closure | None, is_ambiguous: bool
    ) -> Localization:
        """`closure` is the latest query's own, if it has one."""
        places = self._distinct_places(tracks)
        if closure:
            state = State.LOCALIZED
            places = self._led_by(closure.match, places)
        elif is_ambiguous:
            state = State.AMBIGUOUS
            places = _with_close_second(places)
        else:
            state = State.LOST

        weights = np.exp([0.0] + [place.log_odds for place in places])
        not_in_map, *probabilities = (weights / weights.sum()).tolist()
        hypotheses = [
            self._hypothesis(place.keyframe, probability, closure)
            for place, probability in zip(places, probabilities, strict=True)
        ]

        is_recovery = closure is not None and not self._follows_last(closure)
        self._last = closure or self._last
        return Localization(state, hypotheses, not_in_map, is_recovery)

    def _distinct_places(self, tracks: list[Track]) -> list[_Place]:
        places: list[_Place] = []
        for track in tracks:
            match = track.now.match
            if not any(self._topology.same_place(match, place.keyframe) for place in places):
                places.append(_Place(match, track.evidence - self._even_odds))
        return places[:_MAX_HYPOTHESES]

    def _led_by(self, match: Keyframe, places: list[_Place]) -> list[_Place]:
        here = [place for place in places if self._topology.same_place(place.keyframe, match)]
        lead = max((place.log_odds for place in here), default=0.0)
        others = [
            replace(place, log_odds=min(place.log_odds, lead) - _OVERRULED)
            for place in places
            if place not in here
        ]
        return [_Place(match, lead), *others]

    def _follows_last(self, closure: Closure) -> bool:
        """Whether the camera has come here from its last closure, without being lost."""
        last = self._last
        if last is None:
            return False
        travel = closure.query.travel - last.query.travel
        if travel > _LOST_AFTER:
            return False
        if self._topology.same_place(last.match, closure.match):
            return True
        offset = self._topology.offset(last.match, closure.match)
        return offset is not None and abs(offset) <= SAME_PLACE + _MAX_PACE * travel

    def _hypothesis(
        self, keyframe: Keyframe, probability: float, closure: Closure | None
    ) -> Hypothesis:
        map_T_match = self._topology.pose(keyframe)
        pose = closure.pose if closure and closure.match is keyframe else None
        if map_T_match is None or pose is None or pose.kind is not PoseKind.METRIC:
            own_copy = None if map_T_match is None else map_T_match.copy()
            return Hypothesis(keyframe, probability, own_copy, _reach(keyframe), is_metric=False)

        map_T_camera = map_T_match @ pose.match_T_query
        covariance = compose_covariance(map_T_match, pose.match_T_query, pose.covariance, np.eye(4))
        return Hypothesis(keyframe, probability, map_T_camera, covariance, is_metric=True)


def _with_close_second(places: list[_Place]) -> list[_Place]:
    if len(places) < 2:
        return places
    first, second, *rest = places
    log_odds = max(second.log_odds, first.log_odds - _CLOSE_SECOND)
    return [first, replace(second, log_odds=log_odds), *rest]


def _reach(keyframe: Keyframe) -> np.ndarray:
    """The covariance of a camera that is only known to see a keyframe's place."""
    reach_m = _REACH_WITHOUT_ODOMETRY_M
    if keyframe.odometry:
        reach_m = max(_MIN_REACH_M, _REACH_SPACINGS * keyframe.odometry.spacing_m)
    return np.diag([reach_m**2] * 3 + [_REACH_RAD**2] * 3)
