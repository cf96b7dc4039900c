"""Finds a query's candidates: by its looks, by its words, and where the camera is expected."""

from collections.abc import Sequence
from dataclasses import dataclass

from vpr_ros.config import Config
from vpr_ros.core.closure import REPORTED_RANKS
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.timing import timed
from vpr_ros.filter.posterior import Posterior
from vpr_ros.filter.transitions import DIRECTIONS
from vpr_ros.maps.place_map import may_match
from vpr_ros.maps.places import Places, Ranking
from vpr_ros.matching.candidates import Candidate, Pair, Query

# These numbers only share out the time. They say what is measured, and not what it is worth.
WORD_CANDIDATES = 12  # The best few become candidates; the rest show what chance scores.
WORDS_POOLED = 4
_RECENT_RANKS = 3  # A recent keyframe is a candidate only if it is among so many best of all.
_LEADS = 3  # places that are followed into the next query's candidates
_FAINTEST_LEAD = 1e-4  # the least belief in one
_LIKELY_LEAD = 0.002  # from which its next match is worth the time of local features
# Travel ahead of a lead, just beyond which its next match may be. Only the best gets them all.
_AHEAD = (0.25, 0.75, 1.5, 2.5)
_AHEAD_OF_RIVALS = _AHEAD[:3]


@dataclass(frozen=True)
class Lead:
    """Where in the map the camera may have been at the previous query."""

    keyframe: Keyframe
    direction: int  # along the keyframe's chain: 1 or -1
    is_likely: bool
    camera: int  # that saw it


@dataclass(frozen=True)
class Retrieved:
    by_descriptor: Ranking
    by_words: Ranking
    candidates: list[Candidate]
    expected: list[Keyframe]  # where a likely track goes on


def leads_of(posterior: Posterior, pairs: Sequence[Pair]) -> list[Lead]:
    """The best few places, also if the camera may only be at one that looks like them."""
    return [
        Lead(
            keyframe=pairs[place.candidate].candidate.keyframe,
            direction=DIRECTIONS[posterior.any_match[:, place.candidate].argmax()],
            is_likely=place.belief >= _LIKELY_LEAD,
            camera=pairs[place.candidate].query.keyframe.camera,
        )
        for place in posterior.places(posterior.any_match.sum(0), _LEADS)
        if place.belief >= _FAINTEST_LEAD
    ]


class Search:
    def __init__(self, config: Config, places: Places) -> None:
        self._config = config
        self._places = places
        self._topology = places.topology

    @timed("retrieve")
    def retrieve(self, query: Query, by_words: Ranking, leads: list[Lead]) -> Retrieved:
        """Pool what the descriptor and the words propose with where the leads are heading."""
        count = max(self._config.candidates, REPORTED_RANKS)
        by_descriptor = self._by_descriptor(query, count, query.before)
        by_looks = dict(list(by_descriptor.items())[: self._config.candidates])
        best_words = dict(list(by_words.items())[:WORDS_POOLED])

        leads = [lead for lead in leads if lead.camera == query.keyframe.camera]
        ahead = [
            self._ahead(lead, _AHEAD_OF_RIVALS if rank else _AHEAD)
            for rank, lead in enumerate(leads)
        ]
        others = [each for of_lead in ahead for each in of_lead] + self._recent(query)
        allowed = [each for each in others if self._is_allowed(query, each)]
        candidates = [
            Candidate(
                keyframe,
                self._places.view(keyframe),
                descriptor_score=by_looks.get(keyframe, 0.0),
                word_score=best_words.get(keyframe, 0.0),
            )
            for keyframe in dict.fromkeys([*by_looks, *best_words, *allowed])
        ]
        expected = ahead[0] if leads and leads[0].is_likely else []
        return Retrieved(by_descriptor, by_words, candidates, expected)

    def _by_descriptor(self, query: Query, count: int, before: int) -> Ranking:
        if query.descriptor is None:
            return {}
        keyframe = query.keyframe
        return self._places.by_descriptor(
            query.descriptor, count, before, keyframe.fix, keyframe.zone
        )

    def _recent(self, query: Query) -> list[Keyframe]:
        if query.behind <= query.before:
            return []
        best = self._by_descriptor(query, _RECENT_RANKS, query.behind)
        return [self._topology.anchor(each) for each in best if each.id >= query.before]

    def _is_allowed(self, query: Query, keyframe: Keyframe) -> bool:
        """A recent keyframe that has been linked to an earlier one leaves its place to that."""
        is_first_visit = self._topology.anchor(keyframe) is keyframe
        is_behind = keyframe.id < query.behind and is_first_visit
        return (keyframe.id < query.before or is_behind) and may_match(query.keyframe, keyframe)

    def _ahead(self, lead: Lead, travels: Sequence[float]) -> list[Keyframe]:
        """A later pass keeps few views of its own, so the first pass is followed too."""
        # The lead itself, or the next view if a size limit has dropped its own.
        ahead: list[Keyframe | None] = [*self._places.along(lead.keyframe, range(1))]
        for start in dict.fromkeys([lead.keyframe, self._topology.anchor(lead.keyframe)]):
            ahead += [self._places.beyond(start, lead.direction * travel) for travel in travels]
        return [keyframe for keyframe in dict.fromkeys(ahead) if keyframe]
