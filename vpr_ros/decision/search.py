"""Finds a query's candidates and compares them: all by their patches, some by their points too."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.timing import timed
from vpr_ros.decision.candidates import Candidate, Query
from vpr_ros.decision.motion import DIRECTIONS
from vpr_ros.decision.position import Position
from vpr_ros.features.local import LocalFeatures
from vpr_ros.io.results import REPORTED_RANKS
from vpr_ros.maps.place_map import may_match
from vpr_ros.maps.places import Places, Ranking
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.matching.guided import FAILED_BELOW_INLIERS, guided_matches
from vpr_ros.matching.patches import compare_patches
from vpr_ros.matching.verification import Verification, verify

# These numbers only share out the time. They say what is measured, and not what it is worth.
WORD_CANDIDATES = 12  # The best few become candidates; the rest show what chance scores.
WORDS_POOLED = 4
_WORDS_VERIFIED = 3  # where the patches are missing or have failed
_WORDS_STAND_OUT = 1.25  # the best word score over the last
_LEADS = 3  # places that are followed into the next query's candidates
_FAINTEST_LEAD = 1e-4  # the least belief in one
_LIKELY_LEAD = 0.05  # from which its next match is worth the time of local features
# Travel ahead of a lead, just beyond which its next match may be. Only the best gets them all.
_AHEAD = (0.25, 0.75, 1.5, 2.5)
_AHEAD_OF_RIVALS = _AHEAD[:3]
_AHEAD_VERIFIED = 2
_PROMISING_AGREEMENT = 0.035  # twice what unrelated views reach
_WORKING_INLIERS = 60  # With so many, no other view of the place need be tried.
_DISPUTED_INLIERS = 20  # A rival of a match with so many gets its chance too...
_CLOSE_RIVAL = 0.5  # ...if it has this share of that match's agreement,
_GOOD_AGREEMENT = 0.1  # or this much, however good that match is.


@dataclass(frozen=True)
class Lead:
    """Where in the map the camera may have been at the previous query."""

    keyframe: Keyframe
    direction: int  # along the keyframe's chain: 1 or -1
    is_likely: bool


def leads_of(position: Position, keyframes: Sequence[Keyframe]) -> list[Lead]:
    """The best few places, also if the camera may only be at one that looks like them."""
    return [
        Lead(
            keyframe=keyframes[place.candidate],
            direction=DIRECTIONS[position.any_match[:, place.candidate].argmax()],
            is_likely=place.belief >= _LIKELY_LEAD,
        )
        for place in position.places(position.any_match.sum(0), _LEADS)
        if place.belief >= _FAINTEST_LEAD
    ]


class Search:
    def __init__(self, config: Config, places: Places) -> None:
        self._config = config
        self._places = places
        self._topology = places.topology

    @timed("retrieve")
    def by_descriptor(self, query: Query) -> Ranking:
        if query.descriptor is None:
            return {}
        count = max(self._config.candidates, REPORTED_RANKS)
        keyframe = query.keyframe
        return self._places.by_descriptor(
            query.descriptor, count, query.before, keyframe.fix, keyframe.zone
        )

    @timed("retrieve")
    def gather(
        self, query: Query, by_descriptor: Ranking, by_words: Ranking, leads: list[Lead]
    ) -> list[Candidate]:
        """Pool what the descriptor and the words propose with where the leads are heading."""
        by_looks = dict(list(by_descriptor.items())[: self._config.candidates])
        best_words = dict(list(by_words.items())[:WORDS_POOLED])
        ahead = []
        for rank, lead in enumerate(leads):
            ahead += self._ahead(lead, _AHEAD_OF_RIVALS if rank else _AHEAD)

        return [
            Candidate(
                keyframe,
                self._places.view(keyframe),
                descriptor_score=by_looks.get(keyframe, 0.0),
                word_score=best_words.get(keyframe, 0.0),
            )
            for keyframe in dict.fromkeys([*by_looks, *best_words, *_allowed(query, ahead)])
        ]

    def compare(
        self,
        query: Query,
        candidates: list[Candidate],
        by_words: Ranking,
        leads: list[Lead],
        foreseen: Mapping[Keyframe, Verification],
    ) -> list[Candidate]:
        """The candidates as measured, best first. `foreseen` is what `foresee` has returned."""
        if not candidates:
            return []
        candidates = _with_patches(query, candidates)
        candidates += _with_patches(query, self._flanks(query, candidates))

        pool = {candidate.keyframe: candidate for candidate in candidates}
        for keyframe in self._worth_verifying(query, pool, by_words, leads):
            candidate = pool[keyframe]
            if candidate.verification is None:
                known = foreseen.get(keyframe)
                verification = known or verify(query.view.features, candidate.view.features)
                pool[keyframe] = replace(candidate, verification=verification)

        hopeful = _worth_guiding(list(pool.values()), leads)
        if hopeful:
            guided = guided_matches(query.view, hopeful.view)
            pool[hopeful.keyframe] = replace(hopeful, guided=guided)
        return sorted(pool.values(), key=lambda candidate: -candidate.quality)

    def foresee(
        self, features: LocalFeatures, by_words: Ranking, leads: list[Lead]
    ) -> dict[Keyframe, Verification]:
        """Verify what `compare` will probably ask for. This needs no patches."""
        if not _is_following(leads) and not _words_stand_out(by_words):
            return {}
        return {
            keyframe: verify(features, self._places.view(keyframe).features)
            for keyframe in list(by_words)[:1]
        }

    def _ahead(self, lead: Lead, travels: Sequence[float]) -> list[Keyframe]:
        """A later pass keeps few views of its own, so the first pass is followed too."""
        # The lead itself, or the next view if a size limit has dropped its own.
        ahead: list[Keyframe | None] = [*self._places.along(lead.keyframe, range(1))]
        for start in dict.fromkeys([lead.keyframe, self._topology.anchor(lead.keyframe)]):
            ahead += [self._places.beyond(start, lead.direction * travel) for travel in travels]
        return [keyframe for keyframe in dict.fromkeys(ahead) if keyframe]

    def _flanks(self, query: Query, candidates: list[Candidate]) -> list[Candidate]:
        """The places just before and after the best candidate.

        A revisit stands out from them. A stretch that merely looks alike does not.
        """
        best = max(candidates, key=lambda candidate: candidate.agreement)
        if best.agreement < _PROMISING_AGREEMENT:
            return []
        known = {candidate.keyframe for candidate in candidates}
        around = [self._places.beyond(best.keyframe, side * SAME_PLACE) for side in (-1, 1)]
        flanks = _allowed(query, [each for each in around if each and each not in known])
        return [Candidate(keyframe, self._places.view(keyframe)) for keyframe in flanks]

    def _worth_verifying(
        self, query: Query, pool: Mapping[Keyframe, Candidate], by_words: Ranking, leads: list[Lead]
    ) -> Iterator[Keyframe]:
        """Local features cost ten times what patches do, so only a few candidates get them.

        The caller puts each result in `pool` before it asks for the next.
        """
        ranked = sorted(pool, key=lambda each: (-pool[each].agreement, -pool[each].word_score))
        best_words = list(by_words)[:_WORDS_VERIFIED]
        is_following = _is_following(leads)

        if query.view.patches is None:
            yield from best_words
        if is_following or pool[ranked[0]].agreement >= _PROMISING_AGREEMENT:
            yield ranked[0]
        if is_following or _words_stand_out(by_words):
            yield from best_words[:1]

        if is_following:
            ahead = self._ahead(leads[0], _AHEAD)
            expected = [keyframe for keyframe in ranked if keyframe in ahead]
            yield from expected[:1]
            if all(candidate.inliers < _WORKING_INLIERS for candidate in pool.values()):
                # A rolled or blurred image may have only its words left, or its place in the map.
                yield from expected[:_AHEAD_VERIFIED] + best_words

        yield from self._close_rival([pool[keyframe] for keyframe in ranked])

    def _close_rival(self, ranked: list[Candidate]) -> list[Keyframe]:
        """The other place that looks most alike, if it might dispute the one with most inliers."""
        winner = max(ranked, key=lambda candidate: candidate.inliers)
        if winner.inliers < _DISPUTED_INLIERS:
            return []
        (offsets,) = self._topology.offsets([winner.keyframe], [each.keyframe for each in ranked])
        for position in np.flatnonzero(np.abs(offsets) > SAME_PLACE):
            rival = ranked[position]
            needed = min(_CLOSE_RIVAL * winner.agreement, _GOOD_AGREEMENT)
            return [rival.keyframe] if rival.agreement >= needed else []
        return []


def _worth_guiding(candidates: list[Candidate], leads: list[Lead]) -> Candidate | None:
    """Guided points cost half as much as the network, so only a likely closure gets them."""
    if any(candidate.inliers >= FAILED_BELOW_INLIERS for candidate in candidates):
        return None
    best = max(candidates, key=lambda candidate: candidate.agreement)
    needed = _PROMISING_AGREEMENT if _is_following(leads) else _GOOD_AGREEMENT
    return best if best.agreement >= needed else None


def _allowed(query: Query, keyframes: list[Keyframe]) -> list[Keyframe]:
    """Those that are neither too recent nor ruled out by their zone or coarse position."""
    return [
        keyframe
        for keyframe in keyframes
        if keyframe.id < query.before and may_match(query.keyframe, keyframe)
    ]


def _with_patches(query: Query, candidates: list[Candidate]) -> list[Candidate]:
    patches = [each.view.patches for each in candidates if each.view.patches is not None]
    if query.view.patches is None or not patches:
        return candidates
    matches = compare_patches(query.view.patches, patches)
    return [replace(each, patches=match) for each, match in zip(candidates, matches, strict=True)]


def _is_following(leads: list[Lead]) -> bool:
    return any(lead.is_likely for lead in leads)


def _words_stand_out(by_words: Ranking) -> bool:
    scores = list(by_words.values())
    return len(scores) < WORD_CANDIDATES or scores[0] > _WORDS_STAND_OUT * scores[-1]
