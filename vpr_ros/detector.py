"""Decides, for one stream of keyframes, which of them close a loop."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from vpr_ros.closing import Seen, measure, odometry_allows
from vpr_ros.config import Config
from vpr_ros.features.appearance import unit
from vpr_ros.geometry.patches import agreement
from vpr_ros.geometry.verification import verify
from vpr_ros.maps.keyframe import Closure, Keyframe, View
from vpr_ros.maps.place_map import PlaceMap, Ranking
from vpr_ros.outcomes import Outcome, Result
from vpr_ros.relocalization import Relocalizer
from vpr_ros.retrieval.bridging import bridges
from vpr_ros.retrieval.candidates import (
    NOISE_AGREEMENT,
    SAME_PLACE,
    Candidate,
    compare_appearance,
    compare_inliers,
    same_place,
)
from vpr_ros.retrieval.positions import may_coincide
from vpr_ros.retrieval.sequence_filter import Query, SequenceFilter, Track
from vpr_ros.stopwatch import Stopwatch

WORD_CANDIDATES = 12  # The best few become candidates; the rest show what chance scores.
_WORDS_POOLED = 4
_WORDS_STAND_OUT = 1.25
_NEAR_AGREEMENT = 0.05  # below this, views that share features were taken far apart
_MAX_ZOOM = 0.45
_MAX_GAP = 4  # keyframes with weak matches that two good ones may vouch for
_AMBIGUOUS_WITHIN = 2.0  # evidence


class Detector:
    def __init__(self, config: Config, places: PlaceMap) -> None:
        self._config, self._places = config, places
        self._recent: deque[tuple[Query, np.ndarray | None]] = deque(maxlen=64)
        self._usual_agreement = 0.1  # of the best rival place; cautious until some have been seen
        self._words_stand_out = True
        self.forget_position()

    def forget_position(self) -> None:
        self._filter = SequenceFilter(self._config.min_evidence)
        self._relocalizer = Relocalizer(self._config.min_evidence)

    def query(
        self, keyframe: Keyframe, view: View, descriptor: np.ndarray | None, by_words: Ranking, before: int
    ) -> Result:
        """Match a keyframe against those with an id under `before`."""
        watch = Stopwatch()
        step = float(np.clip(keyframe.travel - self._recent[-1][0].keyframe.travel, 0, 1)) if self._recent else 1.0
        query = Query(keyframe, view, step)
        query.candidates = candidates = self._gather(query, descriptor, by_words, before)
        watch.lap("retrieve")

        self._compare(query, candidates, self._recent_rivals(query, descriptor))
        watch.lap("verify")

        self._filter.update(query, candidates, [self._geometry_evidence(query, c) for c in candidates])
        self._recent.append((query, descriptor))
        outcome, track = self._choose(keyframe) if candidates else (Outcome.NO_CANDIDATES, None)
        watch.lap("filter")

        closures = self._close(track) if track else []
        own = next((closure for closure in closures if closure.query is keyframe), None)
        if track and not own:
            outcome = Outcome.ODOMETRY_CONFLICT
        if track and own:
            closures += self._other_passes(track, candidates)
        watch.lap("pose")

        result = Result(keyframe.stamp_ns, keyframe.camera, outcome, "", keyframe, descriptor, closures=closures)
        result.candidates, result.stage_ms = sorted(candidates, key=lambda c: -c.quality), watch.ms
        result.localization = self._relocalizer.update(keyframe, self._filter.tracks, own, outcome is Outcome.AMBIGUOUS)
        return result

    def compare(self, keyframe: Keyframe, others: list[Keyframe]) -> Query:
        """Compare a stored keyframe with some others, and decide nothing."""
        query = Query(keyframe, self._places.view(keyframe), 1.0, [Candidate(k, self._places.view(k)) for k in others])
        self._compare(query, query.candidates, [])
        return query

    def _gather(self, query: Query, descriptor: np.ndarray | None, by_words: Ranking, before: int) -> list[Candidate]:
        """Pool what both retrievers propose with where the strongest tracks are heading."""
        places, fix = self._places, query.keyframe.fix
        looks = (
            {} if descriptor is None else dict(places.by_descriptor(descriptor, self._config.candidates, before, fix))
        )
        words = dict(by_words[:_WORDS_POOLED])
        self._words_stand_out = len(by_words) < WORD_CANDIDATES or by_words[0][1] > _WORDS_STAND_OUT * by_words[-1][1]
        ahead = [
            keyframe
            for track in self.leaders()
            for keyframe in places.along(track.candidate.keyframe, range(0, 4 * track.direction, track.direction))
            if keyframe.id < before and may_coincide(fix, keyframe.fix)
        ]
        pooled = dict.fromkeys([*looks, *words, *ahead])
        return [Candidate(k, places.view(k), looks.get(k, 0.0), words.get(k, 0.0)) for k in pooled]

    def leaders(self) -> list[Track]:
        return [track for track in self._filter.tracks[:2] if track.evidence > 0.5]

    def _recent_rivals(self, query: Query, descriptor: np.ndarray | None) -> list[Candidate]:
        """Places passed too recently to be matched still show what a look-alike scores around here."""
        passed = [
            (earlier, vector)
            for earlier, vector in self._recent
            if query.keyframe.travel - earlier.keyframe.travel > 2 * SAME_PLACE
        ]
        if descriptor is None or not passed:
            return []
        earlier = passed[int((unit(np.array([vector for _, vector in passed])) @ unit(descriptor)).argmax())][0]
        return [Candidate(earlier.keyframe, earlier.view)]

    def _compare(self, query: Query, candidates: list[Candidate], rivals: list[Candidate]) -> None:
        if query.view.patches is not None:
            patches = unit(query.view.patches)
            for candidate in candidates + rivals:
                assert candidate.view.patches is not None
                candidate.agreement = agreement(patches, candidate.view.patches)
            for flank in self._flanks(candidates):
                assert flank.view.patches is not None
                flank.agreement = agreement(patches, flank.view.patches)
                rivals.append(flank)
            compare_appearance(candidates, rivals, self._usual_agreement)
        for candidate in self._worth_verifying(query, candidates):
            candidate.verification = verify(query.view.features, candidate.view.features)
        compare_inliers(candidates)
        if query.view.patches is not None and candidates:
            best = max(candidates, key=lambda candidate: candidate.agreement)
            self._usual_agreement += 0.1 * (best.agreement * np.exp(-best.contrast) - self._usual_agreement)

    def _flanks(self, candidates: list[Candidate]) -> list[Candidate]:
        """The places just before and after the best candidate's. A revisit stands out; a look-alike does not."""
        best = max(candidates, key=lambda candidate: candidate.agreement, default=None)
        if best is None or best.agreement < 2 * NOISE_AGREEMENT:
            return []
        beyond = (self._places.beyond(best.keyframe, travel) for travel in (-SAME_PLACE, SAME_PLACE))
        return [Candidate(keyframe, self._places.view(keyframe)) for keyframe in beyond if keyframe]

    def _worth_verifying(self, query: Query, candidates: list[Candidate]) -> Iterator[Candidate]:
        """Local features cost ten times what patches do, so only a few candidates get them. Lazy on purpose."""
        ranked = sorted(candidates, key=lambda c: (-c.agreement, -c.word_score))
        if not ranked:
            return
        best = ranked[0]
        if best.contrast > 0.3 or best.agreement >= _NEAR_AGREEMENT or self.leaders():
            yield best
        by_words = max(ranked, key=lambda candidate: candidate.word_score)
        wanted = [by_words] if self._words_stand_out or self.leaders() else []
        if best.inliers < 3 * self._config.min_inliers and (leaders := self.leaders()):
            # A rolled or blurred image may have nothing left but its place in the sequence.
            lead = leaders[0]
            expected = self._places.along(lead.candidate.keyframe, range(0, 3 * lead.direction, lead.direction))
            wanted += [c for c in ranked if c.keyframe in expected]
            wanted += sorted(ranked, key=lambda candidate: -candidate.word_score)[1:3]
            wanted += [c for c in ranked[:3] if c.agreement >= max(_NEAR_AGREEMENT, 0.7 * best.agreement)]
        if query.view.patches is None:
            wanted += ranked[:3]
        yield from (candidate for candidate in wanted if not candidate.verification)
        winner = max(ranked, key=lambda candidate: candidate.inliers)
        if winner.inliers >= self._config.min_inliers:
            rival = next((c for c in ranked if not same_place(c.keyframe, winner.keyframe)), None)
            if rival and not rival.verification and rival.agreement >= 0.5 * winner.agreement:
                yield rival

    def _geometry_evidence(self, query: Query, candidate: Candidate) -> float:
        needed, threshold = self._config.min_inliers, self._config.min_evidence
        if candidate.inliers <= needed or candidate.outmatched:
            return 0.0
        # Mapping never trusts one image. A robot that starts up standing still has no second one to offer.
        if self._config.localize_only and candidate.inliers >= 4 * needed and candidate.contrast > 0.7:
            return threshold
        return min(3 * (candidate.inliers - needed) / needed, 3.0) * query.step

    def _supports(self, track: Track) -> bool:
        """Whether this one image shows the matched place, from about the same spot."""
        candidate, advancing = track.candidate, track.progress > 0
        if candidate.inliers < 1.5 * self._config.min_inliers and candidate.quality < 0.3 * track.level:
            return False  # A sudden drop: the robot may have left the mapped route, and only see it from afar.
        stands_out = candidate.contrast > 0.4 and candidate.shortfall < 0.4
        return self.is_close_view(candidate, advancing) or (advancing and stands_out)

    def is_close_view(self, candidate: Candidate, advancing: bool) -> bool:
        """By local features. A place is in sight long before it is reached, so a match that stays put needs more."""
        if not candidate.verification or candidate.outmatched or candidate.verification.zoom > _MAX_ZOOM:
            return False
        near = candidate.agreement >= _NEAR_AGREEMENT
        share = 1 if near else 1.25 if advancing else 2.5
        return candidate.inliers >= share * self._config.min_inliers

    def _is_steady(self, track: Track) -> bool:
        """A track outlives its support for a while, and one weak match must not revive it."""
        recently = track.history()[-3:-1]
        strong = track.candidate.inliers >= 1.5 * self._config.min_inliers
        return self._supports(track) and (strong or any(map(self._supports, recently)))

    def _choose(self, keyframe: Keyframe) -> tuple[Outcome, Track | None]:
        threshold, drift = self._config.min_evidence, self._config.max_odometry_drift
        tracks = self._filter.tracks
        confirmed = [track for track in tracks if track.evidence >= threshold]
        if not confirmed:
            return Outcome.UNCONFIRMED if tracks and tracks[0].evidence >= 0.3 * threshold else Outcome.NEW_PLACE, None
        supported = [track for track in confirmed if self._is_steady(track)]
        possible = [track for track in supported if odometry_allows(keyframe, track.candidate.keyframe, drift)]
        if not possible:
            return Outcome.ODOMETRY_CONFLICT if supported else Outcome.UNVERIFIED, None
        lead = possible[0]
        here = [track for track in possible if same_place(track.candidate.keyframe, lead.candidate.keyframe)]
        best = max(here, key=lambda track: track.candidate.quality)
        for other in tracks:
            if (
                other.evidence > lead.evidence - _AMBIGUOUS_WITHIN
                and other.candidate.quality > 0.6 * best.candidate.quality
                and not any(same_place(other.candidate.keyframe, track.candidate.keyframe) for track in here)
                and odometry_allows(keyframe, other.candidate.keyframe, drift)
            ):
                return Outcome.AMBIGUOUS, None
        return Outcome.CLOSURE, best

    def _close(self, track: Track) -> list[Closure]:
        """The closures of a confirmed track: this keyframe's, and those of earlier ones that were waiting."""
        history, closures = track.history(), []
        for state in history:
            if state.query.settled or not self._supports(state):
                continue
            # On the way into or out of a mapped stretch, one keyframe is the best match from ever further away.
            alike = [other.candidate for other in history if other.candidate.keyframe is state.candidate.keyframe]
            if state is track or state.candidate.quality >= 0.5 * max(other.quality for other in alike):
                closures += self.settle(state.query, state.candidate)
        for query, candidate in bridges([query for query, _ in self._recent][-len(history) :], _MAX_GAP):
            closures += self.settle(query, candidate)
        return sorted(closures, key=lambda closure: closure.query.id)

    def settle(self, query: Query, candidate: Candidate) -> list[Closure]:
        query.settled = True
        if not (closure := self._measure(query, candidate)):
            return []
        query.match, closure.query.anchor = closure.match, closure.match.anchor or closure.match
        return [closure]

    def _measure(self, query: Query, candidate: Candidate) -> Closure | None:
        if not candidate.verification and query.view.features.focal_px:
            candidate.verification = verify(query.view.features, candidate.view.features)
        around = self._places.along(candidate.keyframe, range(-3, 4))
        near_match = ((k, self._places.view(k)) for k in _by_baseline(candidate.keyframe, around))
        recent = {earlier.keyframe: earlier.view for earlier, _ in self._recent}
        near_query: Iterator[Seen] = ((k, recent[k]) for k in _by_baseline(query.keyframe, list(recent)))
        closure = measure((query.keyframe, query.view), candidate, near_query, near_match)
        allowed = odometry_allows(closure.query, closure.match, self._config.max_odometry_drift, closure.pose)
        return closure if allowed else None

    def _other_passes(self, track: Track, candidates: list[Candidate]) -> list[Closure]:
        """For multi-match output: the best view of this place from each other pass."""
        chosen = [track.candidate.keyframe]
        closures: list[Closure] = []
        for candidate in sorted(candidates, key=lambda c: -c.quality):
            keyframe = candidate.keyframe
            offset = chosen[0].offset_to(keyframe)
            if len(chosen) == self._config.max_matches or offset is None or abs(offset) > 2:
                continue
            if any(k.chain == keyframe.chain and abs(k.travel - keyframe.travel) <= SAME_PLACE for k in chosen):
                continue
            candidate.verification = candidate.verification or verify(
                track.query.view.features, candidate.view.features
            )
            if candidate.inliers >= self._config.min_inliers or candidate.contrast > 0.7:
                chosen.append(keyframe)
                closures += filter(None, [self._measure(track.query, candidate)])
        return closures


def _by_baseline(keyframe: Keyframe, others: list[Keyframe]) -> list[Keyframe]:
    """The two that are closest to one step away: far enough to triangulate, near enough to match."""
    gaps = {other: abs(other.travel - keyframe.travel) for other in others if other is not keyframe}
    return sorted((other for other in gaps if gaps[other] <= 3), key=lambda other: abs(gaps[other] - 1))[:2]
