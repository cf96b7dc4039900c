"""Turns an accepted match into closures, and checks what only their poses can show."""

from collections.abc import Mapping, Sequence

import numpy as np

from vpr_ros.core.closure import Closure, PoseKind, RelativePose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.transforms import distance_m
from vpr_ros.decision.candidates import Candidate, Query
from vpr_ros.decision.drift import Drift
from vpr_ros.decision.policy import Verdict
from vpr_ros.decision.triangulation import has_depth, with_triangulated_depth
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.matching.pose import relative_pose
from vpr_ros.matching.verification import verify

_TRIANGULATE_AROUND = range(-3, 4)  # keyframes around a match
# Seeing one wall from two ends of a hall is no revisit, and gives the least reliable poses. That
# is so if the cameras are further apart than both of these.
_FAR_M = 4.0
_FAR_SHARE = 0.6  # of the distance to the scene
_MAX_SIGMAS = 4  # Odometry misses a right pose by more about once in a thousand times.
_OTHER_PASS_WITHIN = 2  # travel from the best match
_OTHER_PASS_QUALITY = 0.4  # of the best match's: less would add little to the graph


def close(
    query: Query,
    candidate: Candidate,
    probability: float,
    *,
    places: PlaceMap,
    drift: Drift,
    neighbours: Mapping[Keyframe, View],
) -> Closure | Outcome:
    """The closure, or why its pose refutes it. Every closure passes through here.

    `neighbours` holds the keyframes around the query, whose views the map may not have.
    """
    own = query.view.features
    other = candidate.view.features
    verification = candidate.verification or verify(own, other)

    pose = RelativePose()
    if own.focal_px and other.focal_px:
        if not has_depth(own) and not has_depth(other):
            own = with_triangulated_depth(query.keyframe, own, neighbours, neighbours.__getitem__)
            around = places.along(candidate.keyframe, _TRIANGULATE_AROUND)
            other = with_triangulated_depth(candidate.keyframe, other, around, places.view)
        pose = relative_pose(own, other, verification.pairs)

    if _is_from_afar(pose, own):
        return Outcome.UNVERIFIED
    if drift.sigmas(query.keyframe, candidate.keyframe, pose) > _MAX_SIGMAS:
        return Outcome.ODOMETRY_CONFLICT
    inliers = verification.inliers
    return Closure(query.keyframe, candidate.keyframe, candidate.score, inliers, pose, probability)


def passes(verdict: Verdict, candidates: Sequence[Candidate], count: int) -> list[Candidate]:
    """The accepted candidate, and the best view of its place from each other pass."""
    chosen = [candidates[verdict.candidate]]
    offsets = verdict.measurements.offsets[verdict.candidate]
    for candidate, offset in zip(candidates, offsets, strict=True):
        is_good = candidate.quality >= _OTHER_PASS_QUALITY * chosen[0].quality
        is_new = not any(_same_pass(candidate.keyframe, other.keyframe) for other in chosen)
        if abs(offset) <= _OTHER_PASS_WITHIN and is_good and is_new:
            chosen.append(candidate)
    return chosen[:count]


def _same_pass(a: Keyframe, b: Keyframe) -> bool:
    return a.chain == b.chain and abs(a.travel - b.travel) <= SAME_PLACE


def _is_from_afar(pose: RelativePose, features: LocalFeatures) -> bool:
    inverse_depths = features.points["inverse_depth"]
    inverse_depths = inverse_depths[inverse_depths > 0]
    if pose.kind is not PoseKind.METRIC or not len(inverse_depths):
        return False
    limit_m = max(_FAR_M, _FAR_SHARE / float(np.median(inverse_depths)))
    return distance_m(pose.match_T_query) > limit_m
