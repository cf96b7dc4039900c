"""Decides, for the keyframes of one camera, which of them close a loop. It only reads the map."""

from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.timing import timed
from vpr_ros.decision import weights
from vpr_ros.decision.audit import Audit
from vpr_ros.decision.candidates import Candidate, Query
from vpr_ros.decision.closing import close, passes, second_choices
from vpr_ros.decision.drift import Drift
from vpr_ros.decision.measurements import Measurements
from vpr_ros.decision.measuring import Measurer
from vpr_ros.decision.outcomes import why_no_closure
from vpr_ros.decision.policy import LAG, Policy, Verdict, threshold
from vpr_ros.decision.relocalization import Localization, Relocalizer, on_the_floor
from vpr_ros.decision.search import Lead, Search, leads_of
from vpr_ros.features.local import LocalFeatures
from vpr_ros.maps.places import Places, Ranking
from vpr_ros.matching.verification import Verification

# A place is certain if it has this probability, and so many keyframes before it have closures too.
# A closure that is retracted has seldom had either.
_CERTAIN = 0.999
_CERTAIN_AFTER = 3


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    by_descriptor: Ranking
    candidates: list[Candidate]  # best first
    closures: list[Closure]  # also those of earlier keyframes that were waiting
    retractions: list[Closure]  # closures of earlier decisions
    localization: Localization
    measurements: Measurements
    is_certain: bool  # of the query's place


@dataclass
class _Remembered:
    query: Query
    candidates: list[Candidate]  # in the order of its measurements
    measurements: Measurements
    closures: list[Closure] = field(default_factory=list)  # those that stand, the best first
    refusal: Outcome | None = None  # if its match was accepted, but failed the checks of its pose


class Decider:
    def __init__(
        self,
        config: Config,
        places: Places,
        is_localizing: bool = False,
        audit: Audit | None = None,
    ) -> None:
        """While it is localizing, one very good image may give a lost camera its place.

        It shows each query to `audit`, or else to one of its own.
        """
        self._config = config
        self._places = places
        self._search = Search(config, places)
        self._drift = Drift(config.max_odometry_drift, places, audit)
        self._measurer = Measurer(places, self._drift, is_localizing)
        self._policy = Policy(config, weights.shipped(places.has_patches))
        self._relocalizer = Relocalizer(places.topology)
        self._recent: deque[_Remembered] = deque(maxlen=LAG)
        self._leads: list[Lead] = []
        self._foreseen: dict[Keyframe, Verification] = {}

    def forget_position(self) -> None:
        self._leads = []
        self._drift.forget_closure()
        self._measurer.forget_position()
        self._relocalizer = Relocalizer(self._places.topology)

    def is_following_a_track(self) -> bool:
        return any(lead.is_likely for lead in self._leads)

    def prepare(self, features: LocalFeatures, by_words: Ranking) -> None:
        """Do some of the next `decide`'s work ahead. This is optional, and changes no result."""
        self._foreseen = self._search.foresee(features, by_words, self._leads)
        if self._recent and by_words:
            self._measurer.prepare(features, self._recent[-1].query)

    def decide(self, query: Query, by_words: Ranking) -> Decision:
        """`by_words` is what the vocabulary tree has found for the query."""
        by_descriptor = self._search.by_descriptor(query)
        candidates = self._search.gather(query, by_descriptor, by_words, self._leads)
        latest = self._measure(query, candidates, by_words)

        with timed("filter"):
            position = self._policy.observe(latest.measurements)
            verdicts = self._policy.decide()
            keyframes = [candidate.keyframe for candidate in latest.candidates]
            self._leads = leads_of(position, keyframes)

        retractions = [each for verdict in verdicts.retracted for each in self._retract(verdict)]
        closures = [each for verdict in verdicts.accepted for each in self._close(verdict)]

        own = latest.closures[0] if latest.closures else None
        outcome = Outcome.CLOSURE if own else latest.refusal
        if outcome is None:
            by_images = self._policy.by_images_alone()
            was_on_loop = self._has_closed(count=1)
            outcome = why_no_closure(position, by_images, threshold(self._config), was_on_loop)

        is_ambiguous = outcome is Outcome.AMBIGUOUS
        localization = self._relocalizer.update(position, keyframes, own, is_ambiguous)
        if self._config.planar and query.keyframe.base_T_camera is not None:
            localization = on_the_floor(localization, query.keyframe.base_T_camera)
        return Decision(
            outcome=outcome,
            by_descriptor=by_descriptor,
            candidates=_with_probabilities(latest.candidates, position.probabilities),
            closures=closures,
            retractions=retractions,
            localization=localization,
            measurements=latest.measurements,
            is_certain=bool(
                own and own.probability >= _CERTAIN and self._has_closed(_CERTAIN_AFTER)
            ),
        )

    @timed("verify")
    def _measure(self, query: Query, candidates: list[Candidate], by_words: Ranking) -> _Remembered:
        candidates = self._search.compare(query, candidates, by_words, self._leads, self._foreseen)
        self._foreseen = {}
        self._drift.audit.observe(query)
        earlier = [each.query for each in self._recent]
        is_placed = bool(self._recent and self._recent[-1].closures)
        measurements = self._measurer.measure(query, candidates, earlier, is_placed)
        self._recent.append(_Remembered(query, candidates, measurements))
        return self._recent[-1]

    @timed("pose")
    def _close(self, verdict: Verdict) -> list[Closure]:
        self._drift.audit.before_closure()
        remembered = self._remembered(verdict)
        neighbours = {each.query.keyframe: each.query.view for each in self._recent}

        def close_with(candidate: Candidate) -> Closure | Outcome:
            return close(
                remembered.query,
                candidate,
                verdict.probability,
                places=self._places,
                drift=self._drift,
                neighbours=neighbours,
            )

        chosen = passes(verdict, remembered.candidates, self._config.max_matches)
        for candidate in chosen:
            closure = close_with(candidate)
            if len(chosen) == 1 and isinstance(closure, Closure) and not _is_metric(closure):
                others = map(close_with, second_choices(verdict, remembered.candidates))
                closure = next(filter(_is_metric, others), closure)
            if isinstance(closure, Closure):
                remembered.closures.append(closure)
            elif not remembered.closures:
                remembered.refusal = closure
                return []
        self._drift.take_closure(remembered.closures[0])
        return list(remembered.closures)

    def _retract(self, verdict: Verdict) -> list[Closure]:
        remembered = self._remembered(verdict)
        retracted = remembered.closures
        remembered.closures = []
        self._drift.forget_closure()
        return retracted

    def _remembered(self, verdict: Verdict) -> _Remembered:
        return next(each for each in self._recent if each.measurements is verdict.measurements)

    def _has_closed(self, count: int) -> bool:
        """Whether so many queries just before the latest all have a closure."""
        before = list(self._recent)[-count - 1 : -1]
        return len(before) == count and all(each.closures for each in before)


def _is_metric(closure: Closure | Outcome) -> bool:
    return isinstance(closure, Closure) and closure.pose.kind is PoseKind.METRIC


def _with_probabilities(candidates: list[Candidate], probabilities: np.ndarray) -> list[Candidate]:
    return [
        replace(candidate, probability=probability)
        for candidate, probability in zip(candidates, probabilities.tolist(), strict=True)
    ]
