"""Decides, for the keyframes of one camera, which of them close a loop. It only reads the map."""

from collections import deque
from dataclasses import dataclass, field

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.timing import timed
from vpr_ros.decision.candidates import Candidate, Comparisons, Query
from vpr_ros.decision.closing import Closer
from vpr_ros.decision.relocalization import Localization, Relocalizer
from vpr_ros.decision.rules import Choice, Rules
from vpr_ros.decision.search import Search
from vpr_ros.decision.sequence_filter import MAX_WAITING, SequenceFilter, Track
from vpr_ros.features.local import LocalFeatures
from vpr_ros.maps.place_map import PlaceMap, Ranking
from vpr_ros.matching.verification import Verification

# Those of the longest track, and some before them to look back at and to triangulate with.
_REMEMBERED_QUERIES = MAX_WAITING + 8
_LOST_BELOW = 0.5  # of min_evidence: a track that is halfway confirmed must not be overturned


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    candidates: list[Candidate]  # best first
    closures: list[Closure]  # also those of earlier keyframes that were waiting
    localization: Localization
    retractions: list[Closure] = field(default_factory=list)  # closures of earlier decisions


class Decider:
    def __init__(self, config: Config, places: PlaceMap, is_localizing: bool = False) -> None:
        """While it is localizing, one very good image may give a lost camera its place."""
        self._min_evidence = config.min_evidence
        self._topology = places.topology
        self._recent: deque[Comparisons] = deque(maxlen=_REMEMBERED_QUERIES)
        self._search = Search(config, places)
        self._rules = Rules(config, places.topology, is_localizing)
        self._closer = Closer(config, places, self._search, self._rules, self._recent)
        self._foreseen: dict[Keyframe, Verification] = {}
        self.forget_position()

    def forget_position(self) -> None:
        self._filter = SequenceFilter(self._min_evidence, self._topology)
        self._relocalizer = Relocalizer(self._min_evidence, self._topology)

    def is_following_a_track(self) -> bool:
        return bool(self._filter.leaders())

    def prepare(self, features: LocalFeatures, by_words: Ranking) -> None:
        """Do some of the next `decide`'s work ahead. This is optional, and changes no result."""
        self._foreseen = self._search.foresee(features, by_words, self._filter.leaders())

    def decide(self, query: Query, by_words: Ranking) -> Decision:
        """`by_words` is what the vocabulary tree has found for the query."""
        leaders = self._filter.leaders()
        comparisons = self._search.gather(query, self._step_to(query), by_words, leaders)

        earlier = [each.query for each in self._recent]
        self._search.measure(comparisons, by_words, leaders, earlier, self._foreseen)
        self._foreseen = {}
        self._recent.append(comparisons)

        choice = self._follow_tracks(comparisons, leaders)

        closures = self._close(choice.track) if choice.track else []
        own = _own_closure(query, closures)

        outcome = self._outcome(comparisons, choice, own)
        is_ambiguous = outcome is Outcome.AMBIGUOUS
        localization = self._relocalizer.update(self._filter.tracks, own, is_ambiguous)
        candidates = sorted(comparisons, key=lambda candidate: -candidate.quality)
        return Decision(outcome, candidates, closures, localization)

    def _step_to(self, query: Query) -> float:
        if not self._recent:
            return 1.0
        travel = query.keyframe.travel - self._recent[-1].query.keyframe.travel
        return min(max(travel, 0), 1)

    @timed("filter")
    def _follow_tracks(self, comparisons: Comparisons, leaders: list[Track]) -> Choice:
        is_lost = all(track.evidence < _LOST_BELOW * self._min_evidence for track in leaders)
        geometry = [
            self._rules.geometry_evidence(candidate, comparisons.step, is_lost)
            for candidate in comparisons
        ]
        self._filter.update(comparisons, geometry)
        keyframe = comparisons.query.keyframe
        return self._rules.choose(keyframe, self._filter.tracks, self._closer.has_closed)

    @timed("pose")
    def _close(self, track: Track) -> list[Closure]:
        comparisons = track.now.comparisons
        closures = self._closer.close(track)
        own = _own_closure(comparisons.query, closures)
        if own:
            closures += self._closer.other_passes(comparisons, own)
        return closures

    def _outcome(self, comparisons: Comparisons, choice: Choice, own: Closure | None) -> Outcome:
        if not comparisons:
            return Outcome.NO_CANDIDATES
        if own or choice.track is None:
            return choice.outcome
        return self._closer.refusal(comparisons)


def _own_closure(query: Query, closures: list[Closure]) -> Closure | None:
    """The query's best one, among those of the keyframes that were waiting."""
    own = [closure for closure in closures if closure.query is query.keyframe]
    return own[0] if own else None
