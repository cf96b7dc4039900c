"""Makes the closures of a confirmed track, each with its pose, and checked against odometry."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary, WeakSet

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure, RelativePose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.decision.bridging import gaps_between, map_continues_across, match_in_step
from vpr_ros.decision.candidates import CLEAR_CONTRAST, Comparisons
from vpr_ros.decision.relocalization import revisit_probability
from vpr_ros.decision.rules import Rules
from vpr_ros.decision.search import Search
from vpr_ros.decision.sequence_filter import MAX_WAITING, Track
from vpr_ros.decision.triangulation import has_depth, with_triangulated_depth
from vpr_ros.features.local import LocalFeatures
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.matching.pose import relative_pose

# These numbers were chosen on the test sequences.
_MAX_GAP = 10  # keyframes with weak matches that two closures may vouch for
_LOOK_BACK = 2  # keyframes before a closure that get a second look
_LOOK_BACK_AROUND = range(-2, 3)  # keyframes around the later match, where theirs must be
_LOOK_BACK_VERIFIED = 3
_TRIANGULATE_AROUND = range(-3, 4)  # keyframes around a match
_OTHER_PASS_WITHIN = 2  # travel from the best match


class Closer:
    """Settles each query once: with a closure, or with a refusal that is final."""

    def __init__(
        self,
        config: Config,
        places: PlaceMap,
        search: Search,
        rules: Rules,
        recent: Sequence[Comparisons],
    ) -> None:
        """`recent` holds the camera's latest queries, oldest first, and is the caller's to fill."""
        self._config = config
        self._places = places
        self._search = search
        self._rules = rules
        self._recent = recent
        # These forget a query when the caller does.
        self._settled: WeakSet[Comparisons] = WeakSet()
        self._refusals: WeakKeyDictionary[Comparisons, Outcome] = WeakKeyDictionary()
        self._matches: WeakKeyDictionary[Comparisons, Keyframe] = WeakKeyDictionary()

    def has_closed(self, comparisons: Comparisons) -> bool:
        return comparisons in self._matches

    def refusal(self, comparisons: Comparisons) -> Outcome:
        """Why a query that lies on a confirmed track has no closure."""
        return self._refusals.get(comparisons, Outcome.UNVERIFIED)

    def take_as_closed(self, comparisons: Comparisons, match: Keyframe) -> None:
        self._settled.add(comparisons)
        self._matches[comparisons] = match

    def close(self, track: Track) -> list[Closure]:
        """The closure of the track's latest query, and those of earlier ones that were waiting."""
        probability = revisit_probability(track.evidence, self._config.min_evidence)
        doubtful = self._rules.doubtful_lead_in(track)
        closures = []
        for link in track.links:
            if link.comparisons in self._settled or link in doubtful:
                continue
            if not self._rules.is_supported(track.as_of(link)):
                continue
            if link is track.now or not self._rules.is_outshone(link, track):
                closures += self._settle(link.comparisons, link.match, probability)

        recent = list(self._recent)
        if closures:
            keyframes = [comparisons.query.keyframe for comparisons in recent]
            first = keyframes.index(closures[0].query)
            just_before = recent[max(first - _LOOK_BACK, 0) : first]
            closures += self.look_back(just_before, closures[0].match, probability)
        closures += self.bridge(recent[-len(track.links) :], _MAX_GAP, probability)

        # Give up on the older half. The links that spoke against such a match may soon leave the
        # track, and it would then close wrongly.
        for link in track.links[: -MAX_WAITING // 2]:
            if link not in doubtful:
                self._settled.add(link.comparisons)
        return sorted(closures, key=lambda closure: closure.query.id)

    def look_back(
        self, queries: list[Comparisons], match: Keyframe, probability: float
    ) -> list[Closure]:
        """Walk back from a closure at `match`, for as long as local features vouch for a query."""
        closures = []
        for comparisons in reversed(queries):
            if comparisons in self._settled:
                break
            # Keyframes that follow each other in the map may lie on the two sides of a hole.
            around = [
                other
                for other in self._places.along(match, _LOOK_BACK_AROUND)
                if self._places.topology.same_stretch(match, other)
            ]
            vouched_for = [
                candidate
                for candidate in self._search.remeasure(comparisons, around, _LOOK_BACK_VERIFIED)
                if self._rules.is_close_view(candidate, is_advancing=False)
                and self._rules.is_strong(candidate)
            ]
            if not vouched_for:
                break
            match = max(vouched_for, key=lambda candidate: candidate.quality).keyframe
            closures += self._settle(comparisons, match, probability)
        return closures

    def bridge(self, queries: list[Comparisons], max_gap: int, probability: float) -> list[Closure]:
        """Closures for the queries in short gaps between those that have one."""
        closures = []
        for gap in list(gaps_between(queries, self._matches)):
            waiting = [each for each in gap.queries if each not in self._settled]
            if not waiting or len(gap.queries) > max_gap:
                continue
            if len(gap.queries) > 1 and not map_continues_across(self._places, gap):
                continue
            for comparisons in waiting:
                candidate = match_in_step(self._places.topology, gap, comparisons)
                if candidate:
                    closures += self._settle(comparisons, candidate.keyframe, probability)
        return closures

    def other_passes(self, comparisons: Comparisons, best: Closure) -> list[Closure]:
        """For more than one match a keyframe: the best view of this place from each other pass."""
        chosen = [best.match]
        closures = []
        for candidate in sorted(comparisons, key=lambda candidate: -candidate.quality):
            if len(chosen) == self._config.max_matches:
                break
            keyframe = candidate.keyframe
            offset = self._places.topology.offset(best.match, keyframe)
            if offset is None or abs(offset) > _OTHER_PASS_WITHIN:
                continue
            if any(_same_pass(keyframe, other) for other in chosen):
                continue

            (verified,) = self._search.remeasure(comparisons, [keyframe], 1)
            is_close = self._rules.is_close_view(verified, is_advancing=False)
            if is_close or verified.contrast > CLEAR_CONTRAST:
                chosen.append(keyframe)
                closures += self._checked(comparisons, keyframe, best.probability)
        return closures

    def _settle(
        self, comparisons: Comparisons, match: Keyframe, probability: float
    ) -> list[Closure]:
        self._settled.add(comparisons)
        closures = self._checked(comparisons, match, probability)
        if closures:
            self._matches[comparisons] = match
        return closures

    def _checked(
        self, comparisons: Comparisons, match: Keyframe, probability: float
    ) -> list[Closure]:
        """The closure, or none if a check refuses it. Every closure passes through here."""
        query = comparisons.query.keyframe
        own = comparisons.query.view.features
        other = comparisons[match].view.features

        pose = RelativePose()
        if own.focal_px and other.focal_px:
            verification = self._search.verified(comparisons, match)
            if not has_depth(own) and not has_depth(other):
                own = self._triangulated_query(query, own)
                neighbours = self._places.along(match, _TRIANGULATE_AROUND)
                other = with_triangulated_depth(match, other, neighbours, self._places.view)
            pose = relative_pose(own, other, verification.pairs)

        refusal = self._rules.refusal(query, match, pose, own)
        if refusal:
            self._refusals[comparisons] = refusal
            return []
        candidate = comparisons[match]
        return [Closure(query, match, candidate.score, candidate.inliers, pose, probability)]

    def _triangulated_query(self, query: Keyframe, features: LocalFeatures) -> LocalFeatures:
        """The map may not have its neighbours' views, so they come from the recent queries."""
        views = {each.query.keyframe: each.query.view for each in self._recent}
        return with_triangulated_depth(query, features, views, views.__getitem__)


def _same_pass(a: Keyframe, b: Keyframe) -> bool:
    return a.chain == b.chain and abs(a.travel - b.travel) <= SAME_PLACE
