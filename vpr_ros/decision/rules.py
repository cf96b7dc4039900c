"""The rules that turn measurements and tracks into a closure, or into a reason for none.

Their numbers were chosen on the test sequences, most against a false closure that was seen there.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.closure import PoseKind, RelativePose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.odometry import SIGHT_M, explains
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.transforms import distance_m
from vpr_ros.decision.candidates import (
    CLEAR_CONTRAST,
    NEAR_AGREEMENT,
    WORKING_FEATURES,
    Candidate,
    Comparisons,
)
from vpr_ros.decision.sequence_filter import MAX_GEOMETRY, Link, Track
from vpr_ros.features.local import LocalFeatures
from vpr_ros.maps.topology import Topology

# Numbers of inliers, as multiples of min_inliers.
_STRONG = 1.5  # More than like doors in a corridor give, so such a match needs no neighbour's help.
_CONCLUSIVE = 4  # So far beyond chance that one image may localize a lost robot.
# If the patches hardly agree, the place may only be in sight, and more inliers are needed: a few
# more if the match advances with the camera, and many more if it stays put.
_DISTANT_ADVANCING = 1.25
_DISTANT_STALLED = 2.5

# Signs that a place is seen from afar, and not visited.
_MAX_ZOOM = 0.45  # The scene is over 1.6 times as large in one image (this is the logarithm).
_SUDDEN_DROP = 0.4  # The quality is less than this share of the track's level.
_MUCH_FURTHER = 0.35  # It is less than this share of what the same match had before.
_FAR_BETTER = 2  # Another image has this many times the quality.
_COMING_CLOSER = 1.1  # The same match keeps gaining this factor in quality with each keyframe.
_FAR_SHARE = 0.6  # The cameras are further apart than this share of the distance to the scene.

# A match without inliers must beat other places, and be near the best of its own stretch, by a
# factor of 1.5 in agreement. These are its logarithm.
_STANDS_OUT_CONTRAST = 0.4
_STANDS_OUT_SHORTFALL = 0.4

# On a true revisit, the match advances about as fast as the camera. A weak match is doubted if a
# far better one has advanced less than the first of these shares of the camera's travel, and at the
# start of a loop if the later ones have advanced less than the second.
_HARDLY_FURTHER = 0.4
_IN_STEP = 0.6
_BEHIND = -0.5  # It is also doubted if a later, strong match lies this much travel behind it.
_LEAD_IN_WAIT = 2  # keyframes after confirmation: the fewest that show the pace of the matches
_FEATURES_MEMORY = 12  # Light changes slowly, so features that worked go on for as many keyframes.

# A rival makes the place ambiguous if it comes this near the best, by its track or by its inliers.
_AMBIGUOUS_WITHIN = 2.0  # evidence: less than one good step adds
_RIVAL_QUALITY = 0.6
_RIVAL_INLIERS = 0.7

_PROMISING = 0.3  # of min_evidence. It only decides between `unconfirmed` and `new_place`.


@dataclass(frozen=True)
class Choice:
    outcome: Outcome
    track: Track | None = None  # the one on which the query closes a loop


@dataclass(frozen=True)
class _Pace:
    """The travel between two links of a track."""

    match: float  # in the track's direction
    camera: float


class Rules:
    def __init__(self, config: Config, topology: Topology, is_localizing: bool) -> None:
        self._config = config
        self._topology = topology
        self._is_localizing = is_localizing

    def geometry_evidence(self, candidate: Candidate, step: float, is_lost: bool) -> float:
        needed = self._config.min_inliers
        if candidate.inliers <= needed or candidate.outmatched:
            return 0.0
        # One image is never enough to close a loop. But a lost robot that stands still has no
        # second one to offer.
        if self._is_localizing and is_lost and self._has_inliers(candidate, _CONCLUSIVE):
            return self._config.min_evidence
        return MAX_GEOMETRY * min(candidate.inliers / needed - 1, 1) * step

    def choose(
        self, query: Keyframe, tracks: list[Track], has_closed: Callable[[Comparisons], bool]
    ) -> Choice:
        """The track on which the query closes a loop, if there is exactly one such place."""
        min_evidence = self._config.min_evidence
        confirmed = [track for track in tracks if track.evidence >= min_evidence]
        if not confirmed:
            is_promising = tracks and tracks[0].evidence >= _PROMISING * min_evidence
            return Choice(Outcome.UNCONFIRMED if is_promising else Outcome.NEW_PLACE)

        supported = [track for track in confirmed if self._is_steady(track)]
        possible = [track for track in supported if self.odometry_allows(query, track.now.match)]
        if not possible:
            return Choice(Outcome.ODOMETRY_CONFLICT if supported else Outcome.UNVERIFIED)

        lead = possible[0]
        same_place = self._topology.same_place
        here = [track for track in possible if same_place(track.now.match, lead.now.match)]
        best = max(here, key=lambda track: track.candidate.quality)
        for rival in self._rivals(tracks, lead, best):
            is_here = any(same_place(rival.keyframe, track.now.match) for track in here)
            if not is_here and self.odometry_allows(query, rival.keyframe):
                return Choice(Outcome.AMBIGUOUS)

        if not self._is_localizing and _is_approaching(best, has_closed):
            return Choice(Outcome.UNCONFIRMED)
        return Choice(Outcome.CLOSURE, best)

    def _rivals(self, tracks: list[Track], lead: Track, best: Track) -> list[Candidate]:
        """The candidates that come near the best one, by their tracks or by their inliers."""
        rivals = [
            track.candidate
            for track in tracks
            if track.evidence > lead.evidence - _AMBIGUOUS_WITHIN
            and track.candidate.quality > _RIVAL_QUALITY * best.candidate.quality
        ]
        rivals += [
            candidate
            for candidate in best.now.comparisons
            if candidate.inliers >= _RIVAL_INLIERS * best.candidate.inliers
            and self._has_inliers(candidate, WORKING_FEATURES)
        ]
        return rivals

    def _is_steady(self, track: Track) -> bool:
        """A track outlives its support for a while, and one weak match must not revive it."""
        if not self.is_supported(track):
            return False
        two_before = track.links[-3:-1]
        was_supported = any(self.is_supported(track.as_of(link)) for link in two_before)
        return was_supported or self.is_strong(track.candidate)

    def is_supported(self, track: Track) -> bool:
        """Whether a track's latest image shows the matched place, from about the same spot."""
        candidate = track.candidate
        # After a sudden drop, the robot may have left the mapped route, and see it only from afar.
        if not self.is_strong(candidate) and candidate.quality < _SUDDEN_DROP * track.now.level:
            return False
        same_match = [link for link in track.links if link.match is candidate.keyframe]
        if candidate.quality < _MUCH_FURTHER * max(link.candidate.quality for link in same_match):
            return False

        is_advancing = track.now.progress > 0
        if self.is_close_view(candidate, is_advancing):
            return True
        # Where local features have just worked well, their silence speaks against a match.
        if not is_advancing or self._features_work(track.links[-_FEATURES_MEMORY:]):
            return False
        return (
            candidate.contrast > _STANDS_OUT_CONTRAST
            and candidate.shortfall < _STANDS_OUT_SHORTFALL
        )

    def is_close_view(self, candidate: Candidate, is_advancing: bool) -> bool:
        """By local features.

        A place is in sight long before it is reached, so a match that stays put needs more.
        """
        verification = candidate.verification
        if not verification or candidate.outmatched or verification.zoom > _MAX_ZOOM:
            return False
        if candidate.agreement < NEAR_AGREEMENT:
            needed = _DISTANT_ADVANCING if is_advancing else _DISTANT_STALLED
            return self._has_inliers(candidate, needed)
        if is_advancing or candidate.contrast > CLEAR_CONTRAST:
            return self._has_inliers(candidate, 1)
        # Along a corridor of like doors, a few inliers are to be had from any of them.
        return self.is_strong(candidate)

    def is_outshone(self, waiting: Link, track: Track) -> bool:
        """Whether another image of the track shows that a waiting one's match is doubtful.

        On the way into or out of a mapped stretch, one keyframe is the best match from ever further
        away. And a weak match may be a look-alike if the camera moved on to a far better one that
        is hardly further along, or to a strong one behind it.
        """
        own = waiting.candidate
        for link in track.links:
            is_far_better = link.candidate.quality > _FAR_BETTER * own.quality
            if is_far_better and link.match is waiting.match:
                return True
            if link.keyframe.id <= waiting.keyframe.id or self.is_strong(own):
                continue
            pace = self._pace(waiting, link)
            if is_far_better and pace.match < _HARDLY_FURTHER * pace.camera:
                return True
            if self.is_strong(link.candidate) and pace.match < _BEHIND:
                return True
        return False

    def doubtful_lead_in(self, track: Track) -> list[Link]:
        """Weak matches from before the track was confirmed, which must not close yet.

        The camera may only have been nearing the mapped stretch, so they wait for the next images.
        If local features work well in those, the weak matches must also be in step with them.
        """
        is_confirmed = [link.evidence >= self._config.min_evidence for link in track.links]
        first = is_confirmed.index(True) if any(is_confirmed) else 0
        weak = [link for link in track.links[:first] if not self.is_strong(link.candidate)]
        following = track.links[first : first + _LEAD_IN_WAIT + 1]
        if len(following) <= _LEAD_IN_WAIT:
            return weak
        if not self._features_work(following):
            return []
        paces = {link: self._pace(link, following[-1]) for link in weak}
        return [link for link, pace in paces.items() if pace.match < _IN_STEP * pace.camera]

    def refusal(
        self, query: Keyframe, match: Keyframe, pose: RelativePose, features: LocalFeatures
    ) -> Outcome | None:
        """The last checks on every closure. `features` are the query's."""
        if _is_too_far(pose, features):
            return Outcome.UNVERIFIED
        if not self.odometry_allows(query, match, pose):
            return Outcome.ODOMETRY_CONFLICT
        return None

    def is_strong(self, candidate: Candidate) -> bool:
        return self._has_inliers(candidate, _STRONG)

    def odometry_allows(
        self, query: Keyframe, match: Keyframe, pose: RelativePose | None = None
    ) -> bool:
        if query.session is not match.session or not query.odometry or not match.odometry:
            return True
        metric = pose.match_T_query if pose and pose.kind is PoseKind.METRIC else None
        return explains(query.odometry, match.odometry, self._config.max_odometry_drift, metric)

    def _has_inliers(self, candidate: Candidate, multiple: float) -> bool:
        return candidate.inliers >= multiple * self._config.min_inliers

    def _features_work(self, links: Sequence[Link]) -> bool:
        return any(self._has_inliers(link.candidate, WORKING_FEATURES) for link in links)

    def _pace(self, earlier: Link, later: Link) -> _Pace:
        offset = self._topology.offset(earlier.match, later.match) or 0
        return _Pace(offset * later.direction, later.keyframe.travel - earlier.keyframe.travel)


def _is_too_far(pose: RelativePose, features: LocalFeatures) -> bool:
    """Seeing one wall from two ends of a hall is no revisit, and gives the least reliable poses."""
    inverse_depths = features.points["inverse_depth"]
    inverse_depths = inverse_depths[inverse_depths > 0]
    if pose.kind is not PoseKind.METRIC or not len(inverse_depths):
        return False
    limit_m = max(SIGHT_M, _FAR_SHARE / float(np.median(inverse_depths)))
    return distance_m(pose.match_T_query) > limit_m


def _is_approaching(track: Track, has_closed: Callable[[Comparisons], bool]) -> bool:
    """Whether a loop's first match is still coming closer.

    Its closures then wait, so that the farthest can be left out.
    """
    earlier = track.links[:-1]
    if not earlier or any(has_closed(link.comparisons) for link in earlier):
        return False
    last = earlier[-1]
    is_better = track.candidate.quality > _COMING_CLOSER * last.candidate.quality
    return track.now.match is last.match and is_better
