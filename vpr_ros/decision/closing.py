"""Makes the closures of a confirmed track, each with its pose and checked against odometry."""

from collections.abc import Iterable, Sequence

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure, RelativePose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import between
from vpr_ros.decision.acceptance import (
    doubtful_lead_in,
    is_close_view,
    is_outshone,
    is_strong,
    is_supported,
    is_too_far,
    odometry_allows,
)
from vpr_ros.decision.bridging import bridges
from vpr_ros.decision.candidates import CLEAR_CONTRAST, SAME_PLACE, Candidate, same_stretch
from vpr_ros.decision.search import Search
from vpr_ros.decision.sequence_filter import MAX_WAITING, Query, Track
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.matching.pose import relative_pose, triangulated
from vpr_ros.matching.verification import verify

_MAX_GAP = 10  # keyframes with weak matches that two good ones may vouch for
_LOOK_BACK = 2  # keyframes before a closure that get a second look


class Closer:
    def __init__(
        self, config: Config, places: PlaceMap, search: Search, queries: Sequence[Query]
    ) -> None:
        """`queries` are the stream's latest, oldest first. The caller keeps them up to date."""
        self._config, self._places, self._search, self._queries = config, places, search, queries

    def close(self, track: Track) -> list[Closure]:
        """This keyframe's closure, and those of earlier ones that were waiting."""
        history, closures = track.history(), []
        doubtful = doubtful_lead_in(self._config, history)
        for state in history:
            if state.query.settled or state in doubtful or not is_supported(self._config, state):
                continue
            if state is track or not is_outshone(self._config, state, history):
                closures += self._settle(state.query, state.candidate)
        queries = list(self._queries)
        if closures:
            first = next(
                n for n, query in enumerate(queries) if query.keyframe is closures[0].query
            )
            closures += self.look_back(
                queries[max(first - _LOOK_BACK, 0) : first], closures[0].match
            )
        closures += self.bridge(queries[-len(history) :], _MAX_GAP)
        # What spoke against a match would drop out of the history before the match does, so a refusal becomes final.
        for state in history[: -MAX_WAITING // 2]:
            state.query.settled |= state not in doubtful
        return sorted(closures, key=lambda closure: closure.query.id)

    def look_back(self, queries: list[Query], match: Keyframe) -> list[Closure]:
        """Walk back from a closure at `match` for as long as local features vouch for each earlier query in turn."""
        closures = []
        for query in reversed(queries):
            # Keyframes that follow each other in the map may lie on the two sides of a gap.
            around = [
                other
                for other in self._places.along(match, range(-2, 3))
                if same_stretch(match, other)
            ]
            near = [] if query.settled else self._search.revisit(query, around, 3)
            close = [
                candidate
                for candidate in near
                if is_close_view(self._config, candidate, advancing=False)
                and is_strong(self._config, candidate)
            ]
            if not close:
                break
            closures += self._settle(
                query, best := max(close, key=lambda candidate: candidate.quality)
            )
            match = best.keyframe
        return closures

    def bridge(self, queries: list[Query], max_gap: int) -> list[Closure]:
        return [
            closure
            for pair in bridges(self._places, queries, max_gap)
            for closure in self._settle(*pair)
        ]

    def other_passes(self, track: Track) -> list[Closure]:
        """For multi-match output: the best view of this place from each other pass."""
        query, chosen = track.query, [track.candidate.keyframe]
        closures: list[Closure] = []
        for candidate in sorted(query.candidates, key=lambda c: -c.quality):
            keyframe = candidate.keyframe
            offset = chosen[0].offset_to(keyframe)
            if len(chosen) == self._config.max_matches or offset is None or abs(offset) > 2:
                continue
            if any(
                k.chain == keyframe.chain and abs(k.travel - keyframe.travel) <= SAME_PLACE
                for k in chosen
            ):
                continue
            self._search.revisit(query, [keyframe], 1)
            if (
                is_close_view(self._config, candidate, advancing=False)
                or candidate.contrast > CLEAR_CONTRAST
            ):
                chosen.append(keyframe)
                closures += self._measure(query, candidate)
        return closures

    def _settle(self, query: Query, candidate: Candidate) -> list[Closure]:
        query.settled = True
        if closures := self._measure(query, candidate):
            query.match, query.keyframe.anchor = (
                candidate.keyframe,
                candidate.keyframe.anchor or candidate.keyframe,
            )
        return closures

    def _measure(self, query: Query, candidate: Candidate) -> list[Closure]:
        """The closure, or none if its pose or odometry refuses it."""
        pose, match, own, other = (
            RelativePose(),
            candidate.keyframe,
            query.view.features,
            candidate.view.features,
        )
        if own.focal_px and other.focal_px:
            candidate.verification = candidate.verification or verify(own, other)
            if not (_has_depth(own) or _has_depth(other)):
                views = {earlier.keyframe: earlier.view for earlier in self._queries}
                own = _with_depth(
                    query.keyframe,
                    own,
                    ((k, views[k]) for k in _by_baseline(query.keyframe, views)),
                )
                around = _by_baseline(match, self._places.along(match, range(-3, 4)))
                other = _with_depth(match, other, ((k, self._places.view(k)) for k in around))
            pose = relative_pose(own, other, candidate.verification.pairs)
        query.is_too_far = is_too_far(pose, own)
        allowed = not query.is_too_far and odometry_allows(
            self._config, query.keyframe, match, pose
        )
        return (
            [Closure(query.keyframe, match, candidate.score, candidate.inliers, pose)]
            if allowed
            else []
        )


def _has_depth(features: LocalFeatures) -> bool:
    return int((features.points["inverse_depth"] > 0).sum()) >= 20


def _by_baseline(keyframe: Keyframe, others: Iterable[Keyframe]) -> list[Keyframe]:
    """The two that are closest to one step away: far enough to triangulate, near enough to match."""
    gaps = {other: abs(other.travel - keyframe.travel) for other in others if other is not keyframe}
    return sorted(
        (other for other in gaps if gaps[other] <= 3), key=lambda other: abs(gaps[other] - 1)
    )[:2]


def _with_depth(
    keyframe: Keyframe, features: LocalFeatures, neighbours: Iterable[tuple[Keyframe, View]]
) -> LocalFeatures:
    """Depths for a single camera with odometry, from the first neighbour that gives any."""
    if own := keyframe.odometry:
        for other, view in neighbours:
            if other.odometry and other.odometry.segment == own.segment:
                motion = between(own.odom_T_camera, other.odometry.odom_T_camera)
                if result := triangulated(features, view.features, motion):
                    return result
    return features
