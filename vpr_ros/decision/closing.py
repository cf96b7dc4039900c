"""Turns an accepted match into closures, and checks what only their poses can show."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.transforms import distance_m
from vpr_ros.features.depth import has_depth
from vpr_ros.features.view import View
from vpr_ros.filter.policy import Verdict
from vpr_ros.health.weakening import weakened
from vpr_ros.maps.places import Places
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.matching.candidates import Candidate, Pair, Query
from vpr_ros.matching.guided import FAILED_BELOW_INLIERS
from vpr_ros.poses.posing import FAR_M, measure_pose
from vpr_ros.priors.drift import Drift

_MAX_SIGMAS = 4  # Odometry misses a right pose by more about once in a thousand times.
_OTHER_PASS_WITHIN = 2  # travel from the best match
_OTHER_PASS_QUALITY = 0.4  # of the best match's: less would add little to the graph
_GUIDED_CHOICES = 2  # Each costs as much as a closure's own pose.


def close(
    query: Query,
    candidate: Candidate,
    probability: float,
    *,
    places: Places,
    drift: Drift,
    neighbours: Mapping[Keyframe, View],
) -> Closure | Outcome:
    """The closure, or why its pose refutes it. Every closure passes through here.

    `neighbours` holds the keyframes around the query, whose views the map may not have.
    """
    measured = measure_pose(query, candidate, places, neighbours)
    pose = measured.pose
    is_from_afar = measured.is_from_afar

    query_faults = drift.faults_at(query.keyframe)
    match_faults = drift.faults_at(candidate.keyframe)
    if query_faults or match_faults:
        if measured.by_points.kind is PoseKind.UP_TO_SCALE:
            pose = measured.by_points  # The length that it was given rests on the faulty sensors.
        pose = weakened(pose, query, candidate, query_faults, match_faults)
        # Depth in a wrong unit makes cameras that stood nearer seem far apart.
        is_from_afar = is_from_afar and distance_m(pose.match_T_query) > FAR_M
    elif measured.by_points.kind is PoseKind.NONE:
        is_from_afar = drift.denies_turn(query.keyframe, candidate.keyframe, pose)

    if is_from_afar:
        return Outcome.UNVERIFIED
    if drift.sigmas(query.keyframe, candidate.keyframe, pose) > _MAX_SIGMAS:
        return Outcome.ODOMETRY_CONFLICT
    inliers = measured.inliers
    return Closure(query.keyframe, candidate.keyframe, candidate.score, inliers, pose, probability)


def passes(verdict: Verdict, compared: Sequence[Pair], count: int) -> list[Candidate]:
    """The accepted candidate, and the best view of its place from each other pass."""
    chosen = [compared[verdict.candidate].candidate]
    for candidate in _beside(verdict, compared):
        is_good = candidate.quality >= _OTHER_PASS_QUALITY * chosen[0].quality
        is_new = not any(_same_pass(candidate.keyframe, other.keyframe) for other in chosen)
        if is_good and is_new:
            chosen.append(candidate)
    return chosen[:count]


def second_choices(verdict: Verdict, compared: Sequence[Pair]) -> list[Candidate]:
    """The views of the same place that may give a metric pose, if the accepted one gives none."""
    accepted = compared[verdict.candidate].candidate
    beside = _beside(verdict, compared)
    best = max(beside, key=lambda candidate: candidate.inliers)
    if best.inliers > max(accepted.inliers, FAILED_BELOW_INLIERS):
        return [best] if best.view.features.focal_px else []
    if accepted.inliers >= FAILED_BELOW_INLIERS:
        return []
    # In other light, the patches often align a neighbour better than the view that agrees best.
    others = [each for each in beside if each is not accepted and has_depth(each.view.features)]
    return others[:_GUIDED_CHOICES]


def of_other_cameras(verdict: Verdict, compared: Sequence[Pair]) -> list[Pair]:
    """For each other camera of a rig, its best view of the place, if that may give a pose."""
    best: dict[Query, Pair] = {}
    for pair in sorted(_near(verdict, compared), key=lambda each: -each.candidate.inliers):
        if pair.candidate.inliers >= FAILED_BELOW_INLIERS:
            best.setdefault(pair.query, pair)
    best.pop(compared[verdict.candidate].query, None)
    return list(best.values())


def _beside(verdict: Verdict, compared: Sequence[Pair]) -> list[Candidate]:
    """Those of `_near` that the accepted candidate's camera has seen."""
    query = compared[verdict.candidate].query
    return [each.candidate for each in _near(verdict, compared) if each.query is query]


def _near(verdict: Verdict, compared: Sequence[Pair]) -> Iterator[Pair]:
    """The accepted candidate and those right next to it, unless they are too recent."""
    measurements = verdict.measurements
    is_near = abs(measurements.offsets[verdict.candidate]) <= _OTHER_PASS_WITHIN
    return itertools.compress(compared, is_near & ~measurements.pairs["is_recent"])


def _same_pass(a: Keyframe, b: Keyframe) -> bool:
    return a.session is b.session and abs(a.travel - b.travel) <= SAME_PLACE
