"""Decides, for the keyframes of one camera or rig, which of them close a loop.

It only reads the map. A rig has one belief, over the candidates of all its cameras.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.timing import timed
from vpr_ros.decision import comparing
from vpr_ros.decision.closing import close, of_other_cameras, passes, second_choices
from vpr_ros.decision.outcomes import why_no_closure
from vpr_ros.decision.relocalization import Localization, Relocalizer, on_the_floor
from vpr_ros.decision.search import WORD_CANDIDATES, Lead, Retrieved, Search, leads_of
from vpr_ros.decision.table import Tabulator
from vpr_ros.features.local import LocalFeatures
from vpr_ros.filter import weights
from vpr_ros.filter.measurements import Measurements
from vpr_ros.filter.policy import LAG, Policy, Verdict, Verdicts, threshold
from vpr_ros.filter.posterior import Posterior
from vpr_ros.health.audit_log import AuditLog
from vpr_ros.maps.places import Places, Ranking
from vpr_ros.matching.candidates import Candidate, Pair, Query
from vpr_ros.matching.guided import FAILED_BELOW_INLIERS
from vpr_ros.poses.rig import joint_pose
from vpr_ros.priors.drift import Drift
from vpr_ros.priors.prior import Prior, prior_of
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
    keyframe: Keyframe  # that speaks for the moment: the one with a closure, or else the first
    by_descriptor: list[Ranking]  # for each query
    compared: list[Pair]  # best first, and without the candidates that are too recent
    closures: list[Closure]  # also those of earlier keyframes that were waiting
    retractions: list[Closure]  # closures of earlier decisions
    # Like the two above, with a match that is too recent for a closure. Only the map hears of them.
    links: list[Link]
    unlinks: list[Link]
    localization: Localization
    measurements: Measurements
    certain_matches: dict[Keyframe, Candidate]  # of the queries, if their place is certain


@dataclass
class _Remembered:
    queries: Sequence[Query]  # of one moment
    compared: list[Pair]  # in the order of its measurements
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
        audits: Mapping[int, AuditLog] | None = None,
    ) -> None:
        """While it is localizing, one very good image may give a lost camera its place.

        It shows each query to its camera's audit, which is one of its own without `audits`.
        """
        self._config = config
        self._places = places
        self._search = Search(config, places)
        self._drift = Drift(config.max_odometry_drift, places, audits)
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

    def decide(self, *queries: Query, by_words: Sequence[Ranking] = ()) -> Decision:
        """Takes one query for each camera that has one at this moment.

        `by_words` is what the vocabulary tree has found for each, if it has been asked.
        """
        rankings = by_words or [self._by_words(query) for query in queries]
        retrieved = [
            self._search.retrieve(query, ranking, self._leads)
            for query, ranking in zip(queries, rankings, strict=True)
        ]

        with timed("verify"):
            compared = self._compare(queries, retrieved)
            self._drift.follow(queries, compared)
            prior = self._prior(queries, compared)
            measurements = self._tabulator.table(queries, compared, prior, self._has_match(-1))
            self._recent.append(_Remembered(queries, compared, measurements))

        with timed("filter"):
            posterior = self._policy.observe(measurements)
            verdicts = self._policy.decide()
            self._leads = leads_of(posterior, compared)

        return self._decision([each.by_descriptor for each in retrieved], posterior, verdicts)

    def _by_words(self, query: Query) -> Ranking:
        keyframe = query.keyframe
        return self._places.by_words(
            query.view.features, WORD_CANDIDATES, query.before, keyframe.fix, keyframe.zone
        )

    def _earlier(self, query: Query) -> list[Query]:
        """The remembered queries of the same camera."""
        queries = (each for remembered in self._recent for each in remembered.queries)
        return [each for each in queries if each.keyframe.camera == query.keyframe.camera]

    def _compare(self, queries: Sequence[Query], retrieved: Sequence[Retrieved]) -> list[Pair]:
        """Best first. A keyframe that two cameras have found stays with the one that it fits."""
        topology = self._places.topology
        pairs = [
            Pair(query, candidate)
            for query, found in zip(queries, retrieved, strict=True)
            for candidate in comparing.compare(query, found, self._earlier(query), topology)
        ]
        best: dict[Keyframe, Pair] = {}
        for pair in sorted(pairs, key=lambda each: -each.candidate.quality):
            best.setdefault(pair.candidate.keyframe, pair)
        return list(best.values())

    def _prior(self, queries: Sequence[Query], compared: Sequence[Pair]) -> Prior:
        prior = Prior(np.zeros(len(compared)), np.zeros(len(compared)))
        for query in queries:
            rows = [row for row, each in enumerate(compared) if each.query is query]
            candidates = [compared[row].candidate for row in rows]
            earlier = self._earlier(query)
            own = prior_of(query, candidates, earlier, self._drift, self._places)
            prior.sigmas[rows] = own.sigmas
            prior.nearness[rows] = own.nearness
        return prior

    def _decision(
        self, by_descriptor: list[Ranking], posterior: Posterior, verdicts: Verdicts
    ) -> Decision:
        """Turns the verdicts into closures, and says what has become of the latest moment."""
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
        if outcome is Outcome.UNVERIFIED:
            # The same things are seen from elsewhere, which must not vouch for a look-alike.
            self._tabulator.end_tracks()
        if outcome is None:
            was_on_loop = len(self._recent) > 1 and bool(self._recent[-2].closures)
            outcome = why_no_closure(posterior, threshold(self._config), was_on_loop)

        compared = _with_probabilities(latest.compared, posterior.probabilities)
        keyframe = own.query if own else latest.queries[0].keyframe
        return Decision(
            outcome=outcome,
            keyframe=keyframe,
            by_descriptor=by_descriptor,
            compared=[each for each in compared if each.candidate.keyframe.id < each.query.before],
            closures=closures,
            retractions=retractions,
            links=links,
            unlinks=unlinks,
            localization=self._localization(posterior, keyframe, own, outcome),
            measurements=latest.measurements,
            certain_matches=self._certain_matches(compared),
        )

    def _localization(
        self, posterior: Posterior, keyframe: Keyframe, closure: Closure | None, outcome: Outcome
    ) -> Localization:
        compared = self._recent[-1].compared
        is_ambiguous = outcome is Outcome.AMBIGUOUS
        found = self._relocalizer.update(posterior, compared, keyframe, closure, is_ambiguous)
        if self._config.planar and keyframe.base_T_camera is not None:
            return on_the_floor(found, keyframe.base_T_camera)
        return found

    def _certain_matches(self, compared: list[Pair]) -> dict[Keyframe, Candidate]:
        """The camera that has closed the loop keeps its match, and any other gets its best."""
        if not all(self._has_match(-back) for back in range(1, _CERTAIN_AFTER + 2)):
            return {}
        latest = self._recent[-1]
        own = latest.link or latest.closures[0]
        return {
            each.query.keyframe: each.candidate
            for each in reversed(compared)
            if each.candidate.probability >= _CERTAIN
            and (each.query.keyframe is not own.query or each.candidate.keyframe is own.match)
        }

    def _link(self, verdict: Verdict) -> Link:
        remembered = self._remembered(verdict)
        pair = remembered.compared[verdict.candidate]
        remembered.link = Link(pair.query.keyframe, pair.candidate.keyframe)
        return remembered.link

    @timed("pose")
    def _close(self, verdict: Verdict) -> list[Closure]:
        remembered = self._remembered(verdict)
        compared = remembered.compared
        query = compared[verdict.candidate].query
        close_with = partial(self._closure, verdict, query)

        chosen = passes(verdict, compared, self._config.max_matches)
        for candidate in chosen:
            closure = close_with(candidate)
            if len(chosen) == 1 and isinstance(closure, Closure) and not _is_metric(closure):
                others = map(close_with, second_choices(verdict, compared))
                closure = next(filter(_is_metric, others), closure)
            if isinstance(closure, Closure):
                remembered.closures.append(closure)
            elif not remembered.closures:
                remembered.refusal = closure
                return []
        joint = self._of_whole_rig(verdict, remembered.closures[0])
        if isinstance(joint, Outcome):
            remembered.closures = []
            remembered.refusal = joint
            return []
        remembered.closures[0] = joint

        self._drift.take_closure(remembered.closures[0])
        for closure in remembered.closures:
            self._route_check.take(closure, chosen[0].inliers >= FAILED_BELOW_INLIERS)
        return list(remembered.closures)

    def _closure(self, verdict: Verdict, query: Query, candidate: Candidate) -> Closure | Outcome:
        self._drift.audit_of(query.keyframe).before_closure()
        return close(
            query,
            candidate,
            verdict.probability,
            places=self._places,
            drift=self._drift,
            neighbours={each.keyframe: each.view for each in self._earlier(query)},
        )

    def _of_whole_rig(self, verdict: Verdict, closure: Closure) -> Closure | Outcome:
        """A camera with a better match than the accepted one may refute it."""
        others = []
        for pair in of_other_cameras(verdict, self._remembered(verdict).compared):
            other = self._closure(verdict, pair.query, pair.candidate)
            if isinstance(other, Closure):
                others.append(other)
            elif pair.candidate.inliers > closure.inliers:
                return other
        # Only the mountings and odometry can carry a pose from one camera to another.
        if not others or any(map(self._drift.faults_at, (closure.query, closure.match))):
            return closure
        return replace(closure, pose=joint_pose(closure, others, self._places.topology))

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
        refuted = self._route_check.refuted(
            self._drift.watched(self._recent[-1].queries), has_match
        )
        undone = {closure.query for closure in refuted}
        for remembered in self._recent:
            if any(each.keyframe in undone for each in remembered.queries):
                self._retract(remembered)
        return refuted

    def _remembered(self, verdict: Verdict) -> _Remembered:
        return next(each for each in self._recent if each.measurements is verdict.measurements)

    def _has_match(self, index: int) -> bool:
        """Whether the remembered moment at this negative index has a closure or a link."""
        if len(self._recent) < -index:
            return False
        return bool(self._recent[index].closures or self._recent[index].link)


def _is_metric(closure: Closure | Outcome) -> bool:
    return isinstance(closure, Closure) and closure.pose.kind is PoseKind.METRIC


def _with_probabilities(compared: list[Pair], probabilities: np.ndarray) -> list[Pair]:
    return [
        Pair(each.query, replace(each.candidate, probability=probability))
        for each, probability in zip(compared, probabilities.tolist(), strict=True)
    ]
