"""Finds a query's candidates and measures them: all by their patches, the promising ones by local features too."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.candidates import (
    NEAR_AGREEMENT,
    NOISE_AGREEMENT,
    SAME_PLACE,
    Candidate,
    compare_appearance,
    compare_inliers,
    same_place,
)
from vpr_ros.decision.sequence_filter import Query, Track
from vpr_ros.features.appearance import unit
from vpr_ros.features.local import LocalFeatures
from vpr_ros.index.positions import may_coincide
from vpr_ros.maps.place_map import PlaceMap, Ranking
from vpr_ros.matching.patches import agreements
from vpr_ros.matching.verification import Verification, verify

WORD_CANDIDATES = 12  # The best few become candidates; the rest show what chance scores.
WORDS_POOLED = 4
_WORDS_STAND_OUT = 1.25


class Search:
    def __init__(self, config: Config, places: PlaceMap) -> None:
        self._config, self._places = config, places
        self._usual_agreement = 0.1  # of the best rival place; cautious until some have been seen

    def foresee(
        self, features: LocalFeatures, by_words: Ranking, leaders: list[Track]
    ) -> dict[Keyframe, Verification]:
        """Verify what `_worth_verifying` will probably ask for. This needs no patches, and changes no result."""
        likely = [keyframe for keyframe, _ in by_words[:1] if leaders or _words_stand_out(by_words)]
        if leaders and self._is_weak(leaders[0].candidate):
            likely += self._ahead(leaders[0], 3) + [keyframe for keyframe, _ in by_words[1:3]]
        return {k: verify(features, self._places.view(k).features) for k in dict.fromkeys(likely)}

    def gather(self, query: Query, by_words: Ranking, leaders: list[Track]) -> list[Candidate]:
        """Pool what both retrievers propose with where the strongest tracks are heading."""
        places, fix = self._places, query.keyframe.fix
        looks, words = {}, dict(by_words[:WORDS_POOLED])
        if query.descriptor is not None:
            looks = dict(
                places.by_descriptor(query.descriptor, self._config.candidates, query.before, fix)
            )
        ahead = [
            k
            for track in leaders
            for k in self._ahead(track, 4)
            if k.id < query.before and may_coincide(fix, k.fix)
        ]
        pooled = dict.fromkeys([*looks, *words, *ahead])
        return [Candidate(k, places.view(k), looks.get(k, 0.0), words.get(k, 0.0)) for k in pooled]

    def measure(
        self, query: Query, by_words: Ranking, leaders: list[Track], recent: Sequence[Query]
    ) -> None:
        if not query.candidates:
            return
        self._compare_patches(query, query.candidates, _recent_rivals(query, recent))
        for candidate in self._worth_verifying(query, _words_stand_out(by_words), leaders):
            _verify(query, candidate)
        compare_inliers(query.candidates)
        best = max(query.candidates, key=lambda candidate: candidate.agreement)
        self._usual_agreement += 0.1 * (
            best.agreement * math.exp(-best.contrast) - self._usual_agreement
        )

    def revisit(self, query: Query, keyframes: list[Keyframe], verified: int) -> list[Candidate]:
        """Measure an earlier query against keyframes that later ones suggest, and the best `verified` by features."""
        known, fix = (
            {candidate.keyframe: candidate for candidate in query.candidates},
            query.keyframe.fix,
        )
        allowed = [
            k for k in dict.fromkeys(keyframes) if k.id < query.before and may_coincide(fix, k.fix)
        ]
        chosen = [known.get(k) or Candidate(k, self._places.view(k)) for k in allowed]
        query.candidates += (
            fresh := [candidate for candidate in chosen if candidate.keyframe not in known]
        )
        if fresh:
            self._compare_patches(query, fresh, list(known.values()))
        for candidate in sorted(chosen, key=lambda candidate: -candidate.agreement)[:verified]:
            _verify(query, candidate)
        compare_inliers(query.candidates)
        return chosen

    def _ahead(self, track: Track, count: int) -> list[Keyframe]:
        return self._places.along(
            track.candidate.keyframe, range(0, count * track.direction, track.direction)
        )

    def _is_weak(self, candidate: Candidate) -> bool:
        return candidate.inliers < 3 * self._config.min_inliers

    def _compare_patches(
        self, query: Query, candidates: list[Candidate], rivals: list[Candidate]
    ) -> None:
        if query.view.patches is None:
            return
        _measure_patches(query.view.patches, candidates + rivals)
        best = max(candidates, key=lambda candidate: candidate.agreement)
        if best.agreement >= 2 * NOISE_AGREEMENT:
            # A revisit stands out from the places just before and after it. A look-alike stretch does not.
            flanks = (
                self._places.beyond(best.keyframe, travel) for travel in (-SAME_PLACE, SAME_PLACE)
            )
            known = {candidate.keyframe for candidate in candidates}
            beside = [Candidate(k, self._places.view(k)) for k in flanks if k and k not in known]
            _measure_patches(query.view.patches, beside)
            rivals = rivals + beside
        compare_appearance(candidates, rivals, self._usual_agreement)

    def _worth_verifying(
        self, query: Query, words_stand_out: bool, leaders: list[Track]
    ) -> Iterator[Candidate]:
        """Local features cost ten times what patches do. Each choice here looks at the results of the earlier ones."""
        ranked = sorted(query.candidates, key=lambda c: (-c.agreement, -c.word_score))
        best, by_words = ranked[0], sorted(ranked, key=lambda candidate: -candidate.word_score)
        if query.view.patches is None:
            yield from by_words[:3]
        if leaders or best.contrast > 0.3 or best.agreement >= NEAR_AGREEMENT:
            yield best
        if leaders or words_stand_out:
            yield by_words[0]
        if leaders and self._is_weak(best):
            # A rolled or blurred image may have nothing left but its words, or its place in the sequence.
            expected = self._ahead(leaders[0], 3)
            yield from (candidate for candidate in ranked if candidate.keyframe in expected)
            yield from by_words[1:3]
        winner = max(ranked, key=lambda candidate: candidate.inliers)
        if winner.inliers >= self._config.min_inliers:
            rival = next((c for c in ranked if not same_place(c.keyframe, winner.keyframe)), None)
            if rival and rival.agreement >= min(0.5 * winner.agreement, 2 * NEAR_AGREEMENT):
                yield rival


def _measure_patches(patches: np.ndarray, candidates: list[Candidate]) -> None:
    if fresh := {
        c: c.view.patches for c in candidates if not c.agreement and c.view.patches is not None
    }:
        for candidate, agreement in zip(
            fresh, agreements(patches, list(fresh.values())).tolist(), strict=True
        ):
            candidate.agreement = agreement


def _words_stand_out(by_words: Ranking) -> bool:
    return len(by_words) < WORD_CANDIDATES or by_words[0][1] > _WORDS_STAND_OUT * by_words[-1][1]


def _verify(query: Query, candidate: Candidate) -> None:
    known = candidate.verification or query.foreseen.get(candidate.keyframe)
    candidate.verification = known or verify(query.view.features, candidate.view.features)


def _recent_rivals(query: Query, recent: Sequence[Query]) -> list[Candidate]:
    """Places passed too recently to be matched still show what a look-alike scores around here."""
    passed = [
        earlier
        for earlier in recent
        if query.keyframe.travel - earlier.keyframe.travel > 2 * SAME_PLACE
    ]
    if query.descriptor is None or not passed:
        return []
    likeness = unit(np.array([earlier.descriptor for earlier in passed])) @ unit(query.descriptor)
    rival = passed[int(likeness.argmax())]
    return [Candidate(rival.keyframe, rival.view)]
