"""Decides, for the keyframes of one camera, which of them close a loop. It only reads the map."""

from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.timing import timed
from vpr_ros.decision import comparing
from vpr_ros.decision.closing import close, passes, second_choices
from vpr_ros.decision.outcomes import why_no_closure
from vpr_ros.decision.relocalization import Localization, Relocalizer, on_the_floor
from vpr_ros.decision.search import WORD_CANDIDATES, Lead, Search, leads_of
from vpr_ros.decision.table import Tabulator
from vpr_ros.features.local import LocalFeatures
from vpr_ros.filter import weights
from vpr_ros.filter.measurements import Measurements
from vpr_ros.filter.policy import LAG, Policy, Verdict, Verdicts, threshold
from vpr_ros.filter.posterior import Posterior
from vpr_ros.health.audit import Audit
from vpr_ros.maps.places import Places, Ranking
from vpr_ros.matching.candidates import Candidate, Query
from vpr_ros.matching.guided import FAILED_BELOW_INLIERS
from vpr_ros.priors.drift import Drift
from vpr_ros.priors.prior import prior_of
from vpr_ros.priors.route_check import RouteCheck

# A place is certain if it has this probability, and so many keyframes before it have closures too.
# A closure that is retracted has seldom had either.
_CERTAIN = 0.999
_CERTAIN_AFTER = 3
_MATCHED = 0.1  # A query with this probability is no proof against the closures before it.


@dataclass(frozen=True)
class Link:
    """Two keyframes that show one place."""

    query: Keyframe
    match: Keyframe


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    by_descriptor: Ranking
    candidates: list[Candidate]  # best first
    closures: list[Closure]  # also those of earlier keyframes that were waiting
    retractions: list[Closure]  # closures of earlier decisions
    # Like the two above, with a match that is too recent for a closure. Only the map hears of them.
    links: list[Link]
    unlinks: list[Link]
    localization: Localization
    measurements: Measurements
    certain_match: Candidate | None  # if the query's place is certain


@dataclass
class _Remembered:
    query: Query
    candidates: list[Candidate]  # in the order of its measurements
    measurements: Measurements
    closures: list[Closure] = field(default_factory=list)  # those that stand, the best first
    link: Link | None = None  # in their place, if its match is too recent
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
        self._route_check = RouteCheck(self._drift, places)
        self._tabulator = Tabulator(places, is_localizing)
        self._policy = Policy(config, weights.shipped())
        self._relocalizer = Relocalizer(places.topology)
        self._recent: deque[_Remembered] = deque(maxlen=LAG)
        self._leads: list[Lead] = []

    def forget_position(self) -> None:
        self._leads = []
        self._drift.forget_closure()
        self._route_check.forget()
        self._tabulator.forget_position()
        self._relocalizer = Relocalizer(self._places.topology)

    def is_following_a_track(self) -> bool:
        return any(lead.is_likely for lead in self._leads)

    def prepare(self, features: LocalFeatures, by_words: Ranking) -> None:
        """Do some of the next `decide`'s work ahead. This is optional, and changes no result."""
        comparing.prepare(features, by_words, self._places, self.is_following_a_track())

    def decide(self, query: Query, by_words: Ranking | None = None) -> Decision:
        """`by_words` is what the vocabulary tree has found for the query, if it has been asked."""
        if by_words is None:
            keyframe = query.keyframe
            by_words = self._places.by_words(
                query.view.features, WORD_CANDIDATES, query.before, keyframe.fix, keyframe.zone
            )
        earlier = [each.query for each in self._recent]
        topology = self._places.topology
        retrieved = self._search.retrieve(query, by_words, self._leads)

        with timed("verify"):
            candidates = comparing.compare(query, retrieved, earlier, topology)
            self._drift.follow(query, candidates)
            prior = prior_of(query, candidates, earlier, self._drift, topology)
            measurements = self._tabulator.table(query, candidates, prior, self._has_match(-1))
            self._recent.append(_Remembered(query, candidates, measurements))

        with timed("filter"):
            posterior = self._policy.observe(measurements)
            verdicts = self._policy.decide()
            self._leads = leads_of(posterior, [each.keyframe for each in candidates])

        return self._decision(retrieved.by_descriptor, posterior, verdicts)

    def _decision(
        self, by_descriptor: Ranking, posterior: Posterior, verdicts: Verdicts
    ) -> Decision:
        """Turns the verdicts into closures, and says what has become of the latest query."""
        undone = [self._remembered(verdict) for verdict in verdicts.retracted]
        unlinks = [each.link for each in undone if each.link]
        retractions = [closure for each in undone for closure in self._retract(each)]
        links = [self._link(each) for each in verdicts.accepted if each.is_recent]
        old_enough = [each for each in verdicts.accepted if not each.is_recent]
        closures = [closure for each in old_enough for closure in self._close(each)]
        retractions += self._refuted_by_the_route(posterior)

        latest = self._recent[-1]
        own = latest.closures[0] if latest.closures else None
        outcome = Outcome.CLOSURE if own else latest.refusal
        if outcome is None:
            was_on_loop = len(self._recent) > 1 and bool(self._recent[-2].closures)
            outcome = why_no_closure(posterior, threshold(self._config), was_on_loop)

        candidates = _with_probabilities(latest.candidates, posterior.probabilities)
        return Decision(
            outcome=outcome,
            by_descriptor=by_descriptor,
            candidates=[each for each in candidates if each.keyframe.id < latest.query.before],
            closures=closures,
            retractions=retractions,
            links=links,
            unlinks=unlinks,
            localization=self._localization(posterior, own, outcome),
            measurements=latest.measurements,
            certain_match=self._certain_match(candidates),
        )

    def _localization(
        self, posterior: Posterior, closure: Closure | None, outcome: Outcome
    ) -> Localization:
        latest = self._recent[-1]
        keyframes = [candidate.keyframe for candidate in latest.candidates]
        is_ambiguous = outcome is Outcome.AMBIGUOUS
        localization = self._relocalizer.update(posterior, keyframes, closure, is_ambiguous)
        mounting = latest.query.keyframe.base_T_camera
        if self._config.planar and mounting is not None:
            return on_the_floor(localization, mounting)
        return localization

    def _certain_match(self, candidates: list[Candidate]) -> Candidate | None:
        if not all(self._has_match(-back) for back in range(1, _CERTAIN_AFTER + 2)):
            return None
        latest = self._recent[-1]
        match = (latest.link or latest.closures[0]).match
        candidate = next(each for each in candidates if each.keyframe is match)
        return candidate if candidate.probability >= _CERTAIN else None

    def _link(self, verdict: Verdict) -> Link:
        remembered = self._remembered(verdict)
        match = remembered.candidates[verdict.candidate].keyframe
        remembered.link = Link(remembered.query.keyframe, match)
        return remembered.link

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
        for closure in remembered.closures:
            self._route_check.take(closure, chosen[0].inliers >= FAILED_BELOW_INLIERS)
        return list(remembered.closures)

    def _retract(self, remembered: _Remembered) -> list[Closure]:
        retracted = remembered.closures
        remembered.closures = []
        remembered.link = None
        for closure in retracted:
            self._route_check.drop(closure)
        self._drift.forget_closure()
        return retracted

    def _refuted_by_the_route(self, posterior: Posterior) -> list[Closure]:
        has_match = posterior.probabilities.max(initial=0) >= _MATCHED
        refuted = self._route_check.refuted(self._recent[-1].query, has_match)
        undone = {closure.query for closure in refuted}
        for remembered in self._recent:
            if remembered.query.keyframe in undone:
                self._retract(remembered)
        return refuted

    def _remembered(self, verdict: Verdict) -> _Remembered:
        return next(each for each in self._recent if each.measurements is verdict.measurements)

    def _has_match(self, index: int) -> bool:
        """Whether the remembered query at this negative index has a closure or a link."""
        if len(self._recent) < -index:
            return False
        return bool(self._recent[index].closures or self._recent[index].link)


def _is_metric(closure: Closure | Outcome) -> bool:
    return isinstance(closure, Closure) and closure.pose.kind is PoseKind.METRIC


def _with_probabilities(candidates: list[Candidate], probabilities: np.ndarray) -> list[Candidate]:
    return [
        replace(candidate, probability=probability)
        for candidate, probability in zip(candidates, probabilities.tolist(), strict=True)
    ]
