"""Turns an accepted match into closures, and checks what only their poses can show."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.transforms import distance_m
from vpr_ros.features.view import View
from vpr_ros.filter.policy import Verdict
from vpr_ros.health.weakening import weakened
from vpr_ros.maps.places import Places
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.matching.candidates import Candidate, Query
from vpr_ros.matching.guided import FAILED_BELOW_INLIERS
from vpr_ros.poses.posing import FAR_M, measure_pose
from vpr_ros.priors.drift import Drift

_MAX_SIGMAS = 4  # Odometry misses a right pose by more about once in a thousand times.
_OTHER_PASS_WITHIN = 2  # travel from the best match
_OTHER_PASS_QUALITY = 0.4  # of the best match's: less would add little to the graph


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

    if is_from_afar:
        return Outcome.UNVERIFIED
    if drift.sigmas(query.keyframe, candidate.keyframe, pose) > _MAX_SIGMAS:
        return Outcome.ODOMETRY_CONFLICT
    inliers = measured.inliers
    return Closure(query.keyframe, candidate.keyframe, candidate.score, inliers, pose, probability)


def passes(verdict: Verdict, candidates: Sequence[Candidate], count: int) -> list[Candidate]:
    """The accepted candidate, and the best view of its place from each other pass."""
    chosen = [candidates[verdict.candidate]]
    for candidate in _beside(verdict, candidates):
        is_good = candidate.quality >= _OTHER_PASS_QUALITY * chosen[0].quality
        is_new = not any(_same_pass(candidate.keyframe, other.keyframe) for other in chosen)
        if is_good and is_new:
            chosen.append(candidate)
    return chosen[:count]


def second_choices(verdict: Verdict, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The view of the same place that may give a metric pose, if the accepted one gives none."""
    accepted = candidates[verdict.candidate]
    best = max(_beside(verdict, candidates), key=lambda candidate: candidate.inliers)
    is_better = best.inliers > max(accepted.inliers, FAILED_BELOW_INLIERS)
    return [best] if is_better and best.view.features.focal_px else []


def _beside(verdict: Verdict, candidates: Sequence[Candidate]) -> Iterator[Candidate]:
    """The accepted candidate and those right next to it, unless they are too recent."""
    measurements = verdict.measurements
    is_near = abs(measurements.offsets[verdict.candidate]) <= _OTHER_PASS_WITHIN
    return itertools.compress(candidates, is_near & ~measurements.pairs["is_recent"])


def _same_pass(a: Keyframe, b: Keyframe) -> bool:
    return a.chain == b.chain and abs(a.travel - b.travel) <= SAME_PLACE
