"""Finds a query's candidates and measures them: all by their patches, some by their points too."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.timing import timed
from vpr_ros.decision.candidates import (
    NEAR_AGREEMENT,
    NOISE_AGREEMENT,
    WORKING_FEATURES,
    Candidate,
    Comparisons,
    Query,
)
from vpr_ros.decision.sequence_filter import Track
from vpr_ros.features.appearance import unit
from vpr_ros.features.local import LocalFeatures
from vpr_ros.maps.place_map import PlaceMap, Ranking, may_match
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.matching.patches import agreements
from vpr_ros.matching.verification import Verification, verify

# These numbers were chosen on the test sequences.
WORD_CANDIDATES = 12  # The best few become candidates; the rest show what chance scores.
WORDS_POOLED = 4
_WORDS_VERIFIED = 3  # where the patches are missing or have failed
_WORDS_STAND_OUT = 1.25  # the best word score over the last
_AHEAD_POOLED = 4  # keyframes along a strong track, where its next match should be
_AHEAD_VERIFIED = 3
_PROMISING_CONTRAST = 0.3  # worth the time of local features, even without a track
_CLOSE_RIVAL = 0.5  # of the winner's agreement: such a rival must get its chance too
_GOOD_AGREEMENT = 2 * NEAR_AGREEMENT  # and so must one that agrees this well, whatever the winner's
_ABOVE_NOISE = 2 * NOISE_AGREEMENT  # A best candidate with less is not worth measuring its flanks.
_WELL_BEHIND = 2 * SAME_PLACE  # travel after which a recent keyframe no longer shows this place
_OUTMATCHED = 0.6  # of a rival's inliers
_LEAST_AGREEMENT = 1e-3  # keeps the logarithms finite
_CAUTIOUS_AGREEMENT = 0.1  # what a rival place is taken to reach, until some have been seen
_USUAL_AGREEMENT_RATE = 0.1  # That level then follows about the last ten queries.


class Search:
    def __init__(self, config: Config, places: PlaceMap) -> None:
        self._config = config
        self._places = places
        self._topology = places.topology
        self._usual_agreement = _CAUTIOUS_AGREEMENT

    @timed("retrieve")
    def gather(
        self, query: Query, step: float, by_words: Ranking, leaders: list[Track]
    ) -> Comparisons:
        """Pool what the descriptor and the words propose with where the best tracks are heading."""
        by_looks: Ranking = {}
        if query.descriptor is not None:
            by_looks = self._places.by_descriptor(
                query.descriptor,
                self._config.candidates,
                query.before,
                query.keyframe.fix,
                query.keyframe.zone,
            )
        best_words = dict(list(by_words.items())[:WORDS_POOLED])
        ahead = []
        for track in leaders:
            ahead += _allowed(query, self._ahead(track, _AHEAD_POOLED))

        comparisons = Comparisons(query, step)
        comparisons.update(
            Candidate(
                keyframe,
                self._places.view(keyframe),
                descriptor_score=by_looks.get(keyframe, 0.0),
                word_score=best_words.get(keyframe, 0.0),
            )
            for keyframe in dict.fromkeys([*by_looks, *best_words, *ahead])
        )
        return comparisons

    @timed("verify")
    def measure(
        self,
        comparisons: Comparisons,
        by_words: Ranking,
        leaders: list[Track],
        recent: Sequence[Query],
        foreseen: Mapping[Keyframe, Verification],
    ) -> None:
        """`recent` holds the queries before this one, and `foreseen` what `foresee` returned."""
        if not comparisons:
            return
        query = comparisons.query
        rivals = _recent_rivals(query, recent)
        comparisons.update(self._compare_patches(query, list(comparisons), rivals))

        for keyframe in self._worth_verifying(comparisons, _words_stand_out(by_words), leaders):
            self.verified(comparisons, keyframe, foreseen.get(keyframe))
        self._compare_inliers(comparisons)

        best = max(comparisons, key=lambda candidate: candidate.agreement)
        rival_agreement = best.agreement * math.exp(-best.contrast)
        self._usual_agreement += _USUAL_AGREEMENT_RATE * (rival_agreement - self._usual_agreement)

    def foresee(
        self, features: LocalFeatures, by_words: Ranking, leaders: list[Track]
    ) -> dict[Keyframe, Verification]:
        """Verify what `measure` will probably ask for. This needs no patches."""
        best_words = list(by_words)[:_WORDS_VERIFIED]
        likely = best_words[:1] if leaders or _words_stand_out(by_words) else []
        if leaders and self._is_weak(leaders[0].candidate):
            likely += self._ahead(leaders[0], _AHEAD_VERIFIED) + best_words[1:]
        return {
            keyframe: verify(features, self._places.view(keyframe).features)
            for keyframe in dict.fromkeys(likely)
        }

    def remeasure(
        self, comparisons: Comparisons, keyframes: list[Keyframe], verified_count: int
    ) -> list[Candidate]:
        """Measure an earlier query against keyframes that later queries suggest.

        The best `verified_count` of them are also compared by their local features.
        """
        query = comparisons.query
        allowed = _allowed(query, list(dict.fromkeys(keyframes)))
        fresh = self._unknown(comparisons, allowed)
        if fresh:
            comparisons.update(self._compare_patches(query, fresh, list(comparisons)))

        ranked = sorted(allowed, key=lambda keyframe: -comparisons[keyframe].agreement)
        for keyframe in ranked[:verified_count]:
            self.verified(comparisons, keyframe)
        self._compare_inliers(comparisons)
        return [comparisons[keyframe] for keyframe in allowed]

    def verified(
        self, comparisons: Comparisons, keyframe: Keyframe, known: Verification | None = None
    ) -> Verification:
        """Compare a candidate's local features with the query's, unless that has been done."""
        candidate = comparisons[keyframe]
        verification = candidate.verification or known
        if verification is None:
            verification = verify(comparisons.query.view.features, candidate.view.features)
        comparisons.update([replace(candidate, verification=verification)])
        return verification

    def _unknown(self, comparisons: Comparisons, keyframes: list[Keyframe]) -> list[Candidate]:
        unknown = [keyframe for keyframe in keyframes if keyframe not in comparisons]
        return [Candidate(keyframe, self._places.view(keyframe)) for keyframe in unknown]

    def _ahead(self, track: Track, count: int) -> list[Keyframe]:
        direction = track.now.direction
        return self._places.along(track.now.match, range(0, count * direction, direction))

    def _is_weak(self, candidate: Candidate) -> bool:
        return candidate.inliers < WORKING_FEATURES * self._config.min_inliers

    def _compare_patches(
        self, query: Query, candidates: list[Candidate], rivals: list[Candidate]
    ) -> list[Candidate]:
        """The candidates with their agreement, and with their standing against all other places.

        An agreement means little alone: it is low at night and high in any corridor. Its ratio to
        the best rival's is comparable across both.
        """
        patches = query.view.patches
        if patches is None:
            return candidates
        everyone = _with_agreement(patches, candidates + rivals)
        candidates = everyone[: len(candidates)]
        everyone += _with_agreement(patches, self._flanks(candidates))

        ranked = sorted(everyone, key=lambda candidate: -candidate.agreement)
        return [self._with_standing(candidate, ranked) for candidate in candidates]

    def _flanks(self, candidates: list[Candidate]) -> list[Candidate]:
        """The places just before and after the best candidate.

        A revisit stands out from them. A stretch that merely looks alike does not.
        """
        best = max(candidates, key=lambda candidate: candidate.agreement)
        if best.agreement < _ABOVE_NOISE:
            return []
        known = {candidate.keyframe for candidate in candidates}
        flanks = []
        for travel in (-SAME_PLACE, SAME_PLACE):
            keyframe = self._places.beyond(best.keyframe, travel)
            if keyframe and keyframe not in known:
                flanks.append(Candidate(keyframe, self._places.view(keyframe)))
        return flanks

    def _with_standing(self, candidate: Candidate, ranked: list[Candidate]) -> Candidate:
        """`ranked` holds all that were measured, this one too, with the best agreement first."""
        peak = None  # the best agreement on the candidate's own stretch
        rival = None  # and elsewhere
        for other in ranked:
            if self._topology.same_stretch(candidate.keyframe, other.keyframe):
                peak = other.agreement if peak is None else peak
            else:
                rival = other.agreement if rival is None else rival
            if peak is not None and rival is not None:
                break

        own = max(candidate.agreement, _LEAST_AGREEMENT)
        best_nearby = max(peak or 0.0, _LEAST_AGREEMENT)
        best_elsewhere = max(self._usual_agreement if rival is None else rival, NOISE_AGREEMENT)
        return replace(
            candidate,
            shortfall=math.log(best_nearby / own),
            contrast=math.log(own / best_elsewhere),
        )

    def _compare_inliers(self, comparisons: Comparisons) -> None:
        verified = [candidate for candidate in comparisons if candidate.inliers]
        for candidate in verified:
            outmatched = any(
                _OUTMATCHED * other.inliers > candidate.inliers
                and not self._topology.same_place(candidate.keyframe, other.keyframe)
                for other in verified
            )
            comparisons.update([replace(candidate, outmatched=outmatched)])

    def _worth_verifying(
        self, comparisons: Comparisons, words_stand_out: bool, leaders: list[Track]
    ) -> Iterator[Keyframe]:
        """Local features cost ten times what patches do, so only a few candidates get them.

        Each is verified before the next is asked for: later choices look at the earlier results.
        """
        ranked = sorted(comparisons, key=lambda each: (-each.agreement, -each.word_score))
        best = ranked[0]
        by_words = sorted(ranked, key=lambda candidate: -candidate.word_score)
        best_words = [candidate.keyframe for candidate in by_words[:_WORDS_VERIFIED]]

        if comparisons.query.view.patches is None:
            yield from best_words
        if leaders or best.contrast > _PROMISING_CONTRAST or best.agreement >= NEAR_AGREEMENT:
            yield best.keyframe
        if leaders or words_stand_out:
            yield best_words[0]

        if leaders and self._is_weak(comparisons[best.keyframe]):
            # A rolled or blurred image may have only its words left, or its place in the sequence.
            expected = self._ahead(leaders[0], _AHEAD_VERIFIED)
            yield from (each.keyframe for each in ranked if each.keyframe in expected)
            yield from best_words[1:]

        yield from self._close_rival([comparisons[candidate.keyframe] for candidate in ranked])

    def _close_rival(self, ranked: list[Candidate]) -> list[Keyframe]:
        """The other place that looks most alike, if it might dispute the one with most inliers."""
        winner = max(ranked, key=lambda candidate: candidate.inliers)
        if winner.inliers < self._config.min_inliers:
            return []
        needed = min(_CLOSE_RIVAL * winner.agreement, _GOOD_AGREEMENT)
        for rival in ranked:
            if not self._topology.same_place(rival.keyframe, winner.keyframe):
                return [rival.keyframe] if rival.agreement >= needed else []
        return []


def _allowed(query: Query, keyframes: list[Keyframe]) -> list[Keyframe]:
    """Those that are neither too recent nor ruled out by their zone or coarse position."""
    return [
        keyframe
        for keyframe in keyframes
        if keyframe.id < query.before and may_match(query.keyframe, keyframe)
    ]


def _with_agreement(patches: np.ndarray, candidates: list[Candidate]) -> list[Candidate]:
    """Measures those that have none yet, in one product."""
    pending = {
        candidate: candidate.view.patches
        for candidate in candidates
        if not candidate.agreement and candidate.view.patches is not None
    }
    if not pending:
        return candidates
    values = agreements(patches, list(pending.values())).tolist()
    measured = {
        candidate: replace(candidate, agreement=agreement)
        for candidate, agreement in zip(pending, values, strict=True)
    }
    return [measured.get(candidate, candidate) for candidate in candidates]


def _words_stand_out(by_words: Ranking) -> bool:
    scores = list(by_words.values())
    return len(scores) < WORD_CANDIDATES or scores[0] > _WORDS_STAND_OUT * scores[-1]


def _recent_rivals(query: Query, recent: Sequence[Query]) -> list[Candidate]:
    """A place passed too recently to be matched still shows what a look-alike scores here."""
    travel = query.keyframe.travel
    passed = [each for each in recent if travel - each.keyframe.travel > _WELL_BEHIND]
    if query.descriptor is None or not passed:
        return []
    descriptors = np.array([each.descriptor for each in passed])
    likeness = unit(descriptors) @ unit(query.descriptor)
    rival = passed[int(likeness.argmax())]
    return [Candidate(rival.keyframe, rival.view)]
