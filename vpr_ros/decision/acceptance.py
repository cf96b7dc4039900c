"""The rules that turn measurements and tracks into a closure, or into a reason for none."""

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.closure import PoseKind, RelativePose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.odometry import SIGHT_M, explains
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.transforms import distance_m
from vpr_ros.decision.candidates import CLEAR_CONTRAST, NEAR_AGREEMENT, Candidate, same_place
from vpr_ros.decision.sequence_filter import MAX_GEOMETRY, Query, Track
from vpr_ros.features.local import LocalFeatures

_MAX_ZOOM = 0.45
_AMBIGUOUS_WITHIN = 2.0  # evidence
_FEATURES_MEMORY = 12  # keyframes
_LEAD_IN_WAIT = 2  # keyframes


def geometry_evidence(config: Config, query: Query, candidate: Candidate, is_lost: bool) -> float:
    needed = config.min_inliers
    if candidate.inliers <= needed or candidate.outmatched:
        return 0.0
    # One image never closes a loop or overturns a fix. But a lost robot that stands still has no second one to offer.
    if config.localize_only and is_lost and candidate.inliers >= 4 * needed:
        return config.min_evidence
    return MAX_GEOMETRY * min(candidate.inliers / needed - 1, 1) * query.step


def is_close_view(config: Config, candidate: Candidate, advancing: bool) -> bool:
    """By local features. A place is in sight long before it is reached, so a match that stays put needs more."""
    if (
        not candidate.verification
        or candidate.outmatched
        or candidate.verification.zoom > _MAX_ZOOM
    ):
        return False
    if candidate.agreement < NEAR_AGREEMENT:
        share = 1.25 if advancing else 2.5
    else:  # Along a corridor of like doors, a few inliers are to be had from any of them.
        share = 1 if advancing or candidate.contrast > CLEAR_CONTRAST else 1.5
    return candidate.inliers >= share * config.min_inliers


def is_supported(config: Config, track: Track) -> bool:
    """Whether a track's latest image shows the matched place, from about the same spot."""
    candidate, advancing = track.candidate, track.progress > 0
    if not is_strong(config, candidate) and candidate.quality < 0.4 * track.level:
        return False  # A sudden drop: the robot may have left the mapped route, and only see it from afar.
    alike = (
        state.candidate
        for state in track.history()
        if state.candidate.keyframe is candidate.keyframe
    )
    if candidate.quality < 0.35 * max(other.quality for other in alike):
        return False  # The same keyframe, from much further away than before.
    stands_out = candidate.contrast > 0.4 and candidate.shortfall < 0.4
    # Where local features have just worked well, their silence speaks against a match. A bridge may still vouch for it.
    features_work = _features_work(config, track.history()[-_FEATURES_MEMORY:])
    return is_close_view(config, candidate, advancing) or (
        advancing and stands_out and not features_work
    )


def is_outshone(config: Config, waiting: Track, history: list[Track]) -> bool:
    """Whether another image of the track shows that a waiting one saw its match from afar, or saw a look-alike.

    On the way into or out of a mapped stretch, one keyframe is the best match from ever further away. And a weak match
    is doubtful if the camera moved on to a far better one that is hardly further along, or a strong one behind it.
    """
    own = waiting.candidate
    for state in history:
        other = state.candidate
        far_better = other.quality > 2 * own.quality
        if far_better and other.keyframe is own.keyframe:
            return True
        if state.query.keyframe.id > waiting.query.keyframe.id and not is_strong(config, own):
            advance, span = _advance(waiting, state)
            if (far_better and advance < 0.4 * span) or (
                is_strong(config, other) and advance < -0.5
            ):
                return True
    return False


def doubtful_lead_in(config: Config, history: list[Track]) -> list[Track]:
    """Weak states from before a track was confirmed, when the camera may only have been nearing the mapped stretch.

    They wait for the next images. If local features work well in those, they must also be in step with them.
    """
    confirmed = next(
        (n for n, state in enumerate(history) if state.evidence >= config.min_evidence), 0
    )
    weak = [state for state in history[:confirmed] if not is_strong(config, state.candidate)]
    following = history[confirmed : confirmed + _LEAD_IN_WAIT + 1]
    if len(following) <= _LEAD_IN_WAIT:
        return weak
    paces = {
        state: _advance(state, following[-1]) for state in weak if _features_work(config, following)
    }
    return [state for state, (advance, span) in paces.items() if advance < 0.6 * span]


def _advance(earlier: Track, later: Track) -> tuple[float, float]:
    """How far the match moved in the track's direction, and how far the camera moved."""
    offset = earlier.candidate.keyframe.offset_to(later.candidate.keyframe) or 0
    return offset * later.direction, later.query.keyframe.travel - earlier.query.keyframe.travel


def _features_work(config: Config, states: list[Track]) -> bool:
    return any(state.candidate.inliers >= 3 * config.min_inliers for state in states)


def is_strong(config: Config, candidate: Candidate) -> bool:
    return candidate.inliers >= 1.5 * config.min_inliers


def _is_steady(config: Config, track: Track) -> bool:
    """A track outlives its support for a while, and one weak match must not revive it."""
    lately = any(is_supported(config, state) for state in track.history()[-3:-1])
    return is_supported(config, track) and (lately or is_strong(config, track.candidate))


def _is_approaching(track: Track) -> bool:
    """Whether a loop's first match is still coming closer. Its closures wait, so that the farthest can be left out."""
    *earlier, now = track.history()
    if not earlier or any(state.query.match for state in earlier):
        return False
    last = earlier[-1].candidate
    return now.candidate.keyframe is last.keyframe and now.candidate.quality > 1.1 * last.quality


def is_too_far(pose: RelativePose, features: LocalFeatures) -> bool:
    """Seeing one wall from two ends of a hall is no revisit, and gives the least reliable poses."""
    inverse_depths = features.points["inverse_depth"][features.points["inverse_depth"] > 0]
    if pose.kind is not PoseKind.METRIC or not len(inverse_depths):
        return False
    return distance_m(pose.match_T_query) > max(SIGHT_M, 0.6 / float(np.median(inverse_depths)))


def odometry_allows(
    config: Config, query: Keyframe, match: Keyframe, pose: RelativePose | None = None
) -> bool:
    if query.session is not match.session or not (query.odometry and match.odometry):
        return True
    metric = pose.match_T_query if pose and pose.kind is PoseKind.METRIC else None
    return explains(query.odometry, match.odometry, config.max_odometry_drift, metric)


def choose(config: Config, query: Keyframe, tracks: list[Track]) -> tuple[Outcome, Track | None]:
    """The track on which the query closes a loop, if there is exactly one such place."""
    confirmed = [track for track in tracks if track.evidence >= config.min_evidence]
    if not confirmed:
        promising = tracks and tracks[0].evidence >= 0.3 * config.min_evidence
        return Outcome.UNCONFIRMED if promising else Outcome.NEW_PLACE, None
    supported = [track for track in confirmed if _is_steady(config, track)]
    possible = [
        track for track in supported if odometry_allows(config, query, track.candidate.keyframe)
    ]
    if not possible:
        return Outcome.ODOMETRY_CONFLICT if supported else Outcome.UNVERIFIED, None
    lead = possible[0]
    here = [
        track for track in possible if same_place(track.candidate.keyframe, lead.candidate.keyframe)
    ]
    best = max(here, key=lambda track: track.candidate.quality)
    followed = [
        other.candidate for other in tracks if other.evidence > lead.evidence - _AMBIGUOUS_WITHIN
    ]
    rivals = [rival for rival in followed if rival.quality > 0.6 * best.candidate.quality]
    rivals += [
        rival
        for rival in best.query.candidates
        if rival.inliers >= max(0.7 * best.candidate.inliers, 3 * config.min_inliers)
    ]
    for rival in rivals:
        elsewhere = not any(same_place(rival.keyframe, track.candidate.keyframe) for track in here)
        if elsewhere and odometry_allows(config, query, rival.keyframe):
            return Outcome.AMBIGUOUS, None
    if not config.localize_only and _is_approaching(best):
        return Outcome.UNCONFIRMED, None
    return Outcome.CLOSURE, best
