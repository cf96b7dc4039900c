"""Turns the sequence filter's tracks into an answer to "where am I?"."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import compose_covariance, inverse
from vpr_ros.decision.candidates import same_place
from vpr_ros.decision.sequence_filter import Track

_MAX_HYPOTHESES = 5
_LOST_AFTER = 5.0  # travel without a closure


class State(str, Enum):
    LOST = "lost"
    AMBIGUOUS = "ambiguous"
    LOCALIZED = "localized"


@dataclass(frozen=True)
class Hypothesis:
    keyframe: Keyframe
    probability: float
    map_T_camera: np.ndarray | None
    covariance: np.ndarray  # of map_T_camera, taking the map's own poses as exact
    is_metric: bool  # measured, or else just the pose of the matching keyframe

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
    def __init__(self, min_evidence: float) -> None:
        self._prior = 0.6 * min_evidence  # log-odds of a new place against a track without evidence
        self._last: Closure | None = None

    def update(
        self, query: Keyframe, tracks: list[Track], closure: Closure | None, ambiguous: bool
    ) -> Localization:
        """`closure` is the query's own, if it has one."""
        places: list[Track] = []
        for track in tracks:
            if not any(
                same_place(track.candidate.keyframe, other.candidate.keyframe) for other in places
            ):
                places.append(track)
        entries = [
            (track.candidate.keyframe, track.evidence - self._prior)
            for track in places[:_MAX_HYPOTHESES]
        ]
        if closure:
            own = max(
                [odds for keyframe, odds in entries if same_place(keyframe, closure.match)],
                default=0.0,
            )
            others = [
                (k, min(odds, own) - 3) for k, odds in entries if not same_place(k, closure.match)
            ]
            entries = [
                (closure.match, own),
                *others,
            ]  # The others had their chance to dispute it on this image.
        elif ambiguous and len(entries) > 1:
            entries[1] = (
                entries[1][0],
                max(entries[1][1], entries[0][1] - 1),
            )  # This image cannot tell the two apart.
        weights = np.exp([0.0, *(odds for _, odds in entries)])
        weights /= weights.sum()
        hypotheses = [
            _hypothesis(k, float(p), closure)
            for (k, _), p in zip(entries, weights[1:], strict=True)
        ]

        is_recovery = False
        if closure:
            last, self._last = self._last, closure
            gap = query.travel - last.query.travel if last else np.inf
            is_recovery = (
                not last or gap > _LOST_AFTER or not _continues(last.match, closure.match, gap)
            )
        state = State.LOCALIZED if closure else State.AMBIGUOUS if ambiguous else State.LOST
        return Localization(state, hypotheses, float(weights[0]), is_recovery)


def _continues(before: Keyframe, now: Keyframe, gap: float) -> bool:
    offset = before.offset_to(now)
    return same_place(before, now) or (offset is not None and abs(offset) <= 5 + 3 * gap)


def _hypothesis(keyframe: Keyframe, probability: float, closure: Closure | None) -> Hypothesis:
    map_T_match = keyframe.map_T_camera
    if (
        map_T_match is not None
        and closure
        and closure.match is keyframe
        and closure.pose.kind is PoseKind.METRIC
    ):
        pose = closure.pose
        covariance = compose_covariance(map_T_match, pose.match_T_query, pose.covariance, np.eye(4))
        return Hypothesis(keyframe, probability, map_T_match @ pose.match_T_query, covariance, True)
    reach_m = max(1.0, 2 * keyframe.odometry.spacing_m if keyframe.odometry else 2.0)
    return Hypothesis(
        keyframe, probability, map_T_match, np.diag([reach_m**2] * 3 + [0.35**2] * 3), False
    )
