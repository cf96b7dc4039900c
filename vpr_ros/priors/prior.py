"""What is known of where the camera is, apart from its images.

Odometry, a position on Earth, external poses and a user's hint all answer in one form: by how many
standard deviations they miss each candidate. A zone rules a keyframe out before it is one.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from vpr_ros.core.closure import PoseKind, RelativePose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import between, distance_m
from vpr_ros.features.depth import has_depth
from vpr_ros.features.view import View
from vpr_ros.filter.cues import FREE_SIGMAS
from vpr_ros.index import positions
from vpr_ros.maps.places import Places
from vpr_ros.maps.topology import Topology
from vpr_ros.matching.candidates import Candidate, Query
from vpr_ros.poses.posing import measure_pose
from vpr_ros.poses.relative import MIN_INLIERS_IF_TRIANGULATED, relative_pose
from vpr_ros.priors.drift import Drift

HINT_HOLDS_FOR_TRAVEL = 3.0  # enough to localize, and too little to drive far

# Two cameras that show one place stand about as far apart as the camera moves in a step.
_MIN_REACH_M = 0.5
_REACH_QUERIES = 10  # The longest of so many steps counts, since a receiver may lag.
_LEAST_STEP = 0.25  # A shorter one would make much of a position's noise.
_LEAST_TRAVEL = 1.0  # in those steps together
_TRUST_IN_RECEIVER = 2  # Its sigma is multiplied by this: receivers understate their error.

_BESIDE_SIGMAS = 1.0  # A nearer match needs no pose to agree with odometry.
_FAR_SIGMAS = 4.0  # Beyond, no nearness is left to compute.
_POSE_INLIERS = 20  # Fewer seldom give a metric pose.
_CONFIRMING_SIGMAS = 1.5  # A look-alike seldom stands just where odometry expects the match.

# A hint may be wrong, so it only chooses among the places that the images allow.
_HINT_SIGMAS = 2.5
_PLAUSIBLE_SHARE = 0.25  # of the best quality; the viewpoint explains such a gap between twins
_VOUCHED_INLIERS = 60  # It vouches only for a match that is good by itself.


@dataclass(frozen=True)
class Prior:
    """Each array has an entry for each candidate."""

    sigmas: np.ndarray  # NaN where nothing is known
    # From 0 to 1: the two are at one spot, too exactly for the candidate to be a look-alike.
    nearness: np.ndarray


def prior_of(
    query: Query,
    candidates: Sequence[Candidate],
    earlier: Sequence[Query],
    drift: Drift,
    places: Places,
) -> Prior:
    """The source that misses a candidate most decides. A hint takes the place of odometry."""
    keyframes = [candidate.keyframe for candidate in candidates]
    way = [each.keyframe for each in [*earlier[-_REACH_QUERIES:], query]]
    pose_of = partial(_pose, query, places, {each.keyframe: each.view for each in earlier})
    prior = _by_hint(query, candidates, places.topology)
    prior = prior or _by_odometry(query, candidates, drift, pose_of)
    # These can only object. A frozen receiver would agree with every candidate.
    others = np.fmax(_by_receiver(way, keyframes), _by_external_poses(query, way, keyframes))
    objections = np.where(others > FREE_SIGMAS, others, np.nan)
    return Prior(np.fmax(prior.sigmas, objections), prior.nearness)


def _by_odometry(
    query: Query,
    candidates: Sequence[Candidate],
    drift: Drift,
    pose_of: Callable[[Candidate], RelativePose],
) -> Prior:
    """A camera may stand well beside the mapped route. Then only its measured pose can tell."""
    keyframe = query.keyframe
    sigmas = np.array([drift.sigmas(keyframe, each.keyframe) for each in candidates])
    nearness = np.zeros(len(candidates))
    for row, candidate in enumerate(candidates):
        if sigmas[row] <= _FAR_SIGMAS:
            nearness[row] = drift.nearness(keyframe, candidate.keyframe)
        if sigmas[row] > _BESIDE_SIGMAS and _is_worth_a_pose(query, candidate, drift):
            pose = pose_of(candidate)
            by_pose = drift.sigmas(keyframe, candidate.keyframe, pose)
            if pose.kind is PoseKind.METRIC and by_pose <= _CONFIRMING_SIGMAS:
                sigmas[row] = by_pose
                nearness[row] = 1
    return Prior(sigmas, nearness)


def _is_worth_a_pose(query: Query, candidate: Candidate, drift: Drift) -> bool:
    needed = _POSE_INLIERS if has_depth(query.view.features) else MIN_INLIERS_IF_TRIANGULATED
    match = candidate.keyframe
    may_close = match.id < query.before and not candidate.stayed_in_sight
    return candidate.inliers >= needed and may_close and drift.is_exact(query.keyframe, match)


def _pose(
    query: Query, places: Places, neighbours: Mapping[Keyframe, View], candidate: Candidate
) -> RelativePose:
    """With depth, the two views are enough, and quicker than their landmarks."""
    features = query.view.features
    if has_depth(features) and candidate.verification:
        return relative_pose(features, candidate.view.features, candidate.verification.pairs)
    return measure_pose(query, candidate, places, neighbours).by_points


def _by_receiver(way: list[Keyframe], keyframes: list[Keyframe]) -> list[float]:
    """`way` ends with the query."""

    def apart_m(a: Keyframe, b: Keyframe) -> float:
        if a.fix is None or b.fix is None or b.fix.is_unset:
            return math.nan
        return positions.distance_m(a.fix, b.fix)

    query = way[-1]
    if query.fix is None:
        return [math.nan] * len(keyframes)
    reach_m = _reach_m(way, [apart_m(*step) for step in itertools.pairwise(way)])
    sigmas = []
    for keyframe in keyframes:
        sigma_m = math.hypot(query.fix.sigma_m, keyframe.fix.sigma_m if keyframe.fix else 0)
        sigmas.append(apart_m(query, keyframe) / math.hypot(_TRUST_IN_RECEIVER * sigma_m, reach_m))
    return sigmas


def _by_external_poses(query: Query, way: list[Keyframe], keyframes: list[Keyframe]) -> list[float]:
    external_pose = query.external_pose
    if external_pose is None:
        return [math.nan] * len(keyframes)

    def apart_m(a: Keyframe, b: Keyframe) -> float:
        pose_a = external_pose(a)
        pose_b = external_pose(b)
        return math.nan if pose_a is None or pose_b is None else distance_m(between(pose_a, pose_b))

    reach_m = _reach_m(way, [apart_m(*step) for step in itertools.pairwise(way)])
    session = query.keyframe.session  # Another's stamps may be on another clock.
    return [
        apart_m(query.keyframe, keyframe) / reach_m if keyframe.session is session else math.nan
        for keyframe in keyframes
    ]


def _reach_m(way: list[Keyframe], moves_m: list[float]) -> float:
    """NaN until the camera has been seen to move, since nothing else tells the size of a place."""
    steps = np.diff([keyframe.travel for keyframe in way])
    if steps.sum() < _LEAST_TRAVEL:
        return math.nan
    longest_m = np.fmax.reduce(moves_m / steps.clip(min=_LEAST_STEP), initial=np.nan)
    return float(np.maximum(longest_m, _MIN_REACH_M))


def _by_hint(query: Query, candidates: Sequence[Candidate], topology: Topology) -> Prior | None:
    """None also if the hint is far from all good candidates."""
    hint = query.hint
    if hint is None:
        return None
    poses = [topology.pose(candidate.keyframe) for candidate in candidates]
    spots = np.array([np.full(2, np.nan) if pose is None else pose[:2, 3] for pose in poses])
    distances_m = np.linalg.norm(spots.reshape(-1, 2) - (hint.x_m, hint.y_m), axis=1)

    mounting = query.keyframe.base_T_camera
    arm_m = 0.0 if mounting is None else math.hypot(*mounting[:2, 3])
    sigmas = distances_m / math.hypot(hint.sigma_m, _MIN_REACH_M, arm_m)

    qualities = np.array([candidate.quality for candidate in candidates])
    inliers = np.array([candidate.inliers for candidate in candidates])
    is_near = sigmas <= _HINT_SIGMAS
    is_chosen = is_near & (qualities >= _PLAUSIBLE_SHARE * qualities.max(initial=0))
    if not is_chosen.any():
        return None
    return Prior(sigmas, 1.0 * is_near * (inliers[is_chosen] >= _VOUCHED_INLIERS).any())
