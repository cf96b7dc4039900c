"""The landmarks around one keyframe: its points and its neighbours', each triangulated once.

They are made from the stored views when a pose needs them, so a map keeps nothing of them.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import between
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.geometry.tracks import Sightings, follow, triangulate
from vpr_ros.maps.topology import Topology
from vpr_ros.matching.verification import match_features
from vpr_ros.poses.relative import Beside
from vpr_ros.poses.steps import Step, step_by_depth, step_by_odometry

# A neighbour one step away is far enough to triangulate with, and near enough to match.
_BEST_BASELINE = 1
_MAX_BASELINE = 3
_NEIGHBOURS_MEASURED = 2  # Each costs about as much as a closure's own pose.

# For poses that the user has given. These limits were chosen on the test sequences.
_MIN_FITTING = 15
_MIN_FITTING_SHARE = 0.7  # If fewer matches fit the motion, it is not exact enough.
_MAX_SIGMA_SHARE = 0.1  # of an inverse depth
_MIN_DEPTHS = 40

_MAX_RAY = 2  # on the plane z = 1: a landmark further off the keyframe's axis is left out
_STEP_ERROR_SIZE = 12  # A neighbour's landmark is placed about as exactly as a keypoint this large.


def known_motion(start: Keyframe, end: Keyframe, topology: Topology) -> np.ndarray | None:
    """start_T_end of two neighbours: by the poses that the user has given, or by odometry."""
    map_T_start = topology.pose(start)
    map_T_end = topology.pose(end)
    if topology.has_external_pose(start) and topology.has_external_pose(end):
        assert map_T_start is not None and map_T_end is not None
        return between(map_T_start, map_T_end)
    if start.odometry and end.odometry and start.odometry.segment == end.odometry.segment:
        return between(start.odometry.odom_T_camera, end.odometry.odom_T_camera)
    return None


def with_triangulated_depth(
    keyframe: Keyframe,
    features: LocalFeatures,
    neighbours: Iterable[Keyframe],
    view_of: Callable[[Keyframe], View],
    topology: Topology,
) -> LocalFeatures:
    """For a camera without depth: `features` with those of its landmarks, or else as they are."""
    usable = _by_baseline(keyframe, neighbours)
    motions = {each: known_motion(keyframe, each, topology) for each in usable}
    known = {each: motion for each, motion in motions.items() if motion is not None}
    if topology.has_external_pose(keyframe):
        posed = filter(topology.has_external_pose, known)
        given = [_given_step(features, view_of(each).features, known[each]) for each in posed]
        result = _with_depths(features, list(filter(None, given)), _MAX_SIGMA_SHARE)
        if np.isfinite(result.points["inverse_depth"]).sum() >= _MIN_DEPTHS:
            return result

    # Odometry errs anew in each baseline, so two neighbours would not agree on a depth.
    for neighbour in filter(known.__contains__, usable[:_NEIGHBOURS_MEASURED]):
        step = step_by_odometry(
            keyframe, features, neighbour, view_of(neighbour).features, known[neighbour]
        )
        if step:
            return _with_depths(features, [step], np.inf)
    return features


def _given_step(own: LocalFeatures, other: LocalFeatures, own_T_other: np.ndarray) -> Step | None:
    """The motion is not measured again, so this also works before a flat wall."""
    pairs = match_features(own, other)
    if len(pairs) < _MIN_FITTING or not other.focal_px:
        return None
    matched = follow([own, other], {(0, 1): pairs}).matched()
    fits = triangulate(matched, np.array([np.eye(4), own_T_other])).is_sound
    if fits.sum() < max(_MIN_FITTING, _MIN_FITTING_SHARE * len(pairs)):
        return None
    return Step(other, own_T_other, pairs)


def _with_depths(features: LocalFeatures, steps: Sequence[Step], max_share: float) -> LocalFeatures:
    """`max_share` is the largest sigma that an inverse depth may have, as a share of it."""
    if not steps:
        return features
    sightings = _followed(features, steps).matched()
    landmarks = triangulate(sightings, _poses(steps))

    is_good = landmarks.has_depth_within(max_share)
    rows = sightings.row[sightings.first][is_good]
    inverse_depths = landmarks.inverse_depths[is_good]
    scale_sigma = max(step.scale_sigma for step in steps)
    points = features.points.copy()
    points["inverse_depth"][rows] = inverse_depths
    sigmas = np.hypot(landmarks.inverse_depth_sigmas[is_good], scale_sigma * inverse_depths)
    points["inverse_depth_sigma"][rows] = sigmas
    return LocalFeatures(points, features.focal_px, scale_sigma)


def landmarks_beside(
    keyframe: Keyframe,
    features: LocalFeatures,
    neighbours: Iterable[Keyframe],
    view_of: Callable[[Keyframe], View],
) -> list[Beside]:
    """For a camera with depth: what its neighbours add to a keyframe's view."""
    nearest = sorted(
        _by_baseline(keyframe, neighbours), key=lambda each: abs(each.id - keyframe.id)
    )
    others = [view_of(each).features for each in nearest[:_NEIGHBOURS_MEASURED]]
    steps = list(filter(None, (step_by_depth(features, other) for other in others)))
    if not steps:
        return []
    sightings = _followed(features, steps)
    poses = _poses(steps)
    landmarks = triangulate(sightings, poses)

    positions = landmarks.positions(poses)
    inverse_depths = 1 / positions[:, 2]
    rays = positions[:, :2] * inverse_depths[:, None]
    is_usable = landmarks.has_depth_within(_MAX_SIGMA_SHARE) & (inverse_depths > 0)
    is_usable &= np.linalg.norm(rays, axis=1) < _MAX_RAY
    sigmas = landmarks.inverse_depth_sigmas * inverse_depths / landmarks.inverse_depths

    besides = []
    for number, step in enumerate(steps, 1):
        seen = sightings.landmark[sightings.view == number]
        moved = step.features.points.copy()
        moved["ray"] = np.where(is_usable[seen, None], rays[seen], np.nan)
        moved["inverse_depth"] = inverse_depths[seen]
        moved["inverse_depth_sigma"] = sigmas[seen]
        moved["size"][landmarks.view[seen] > 0] = _STEP_ERROR_SIZE
        besides.append(Beside(step.features, moved))
    return besides


def _followed(features: LocalFeatures, steps: Sequence[Step]) -> Sightings:
    matches = {(0, number): step.pairs for number, step in enumerate(steps, 1)}
    return follow([features, *(step.features for step in steps)], matches)


def _poses(steps: Sequence[Step]) -> np.ndarray:
    return np.array([np.eye(4), *(step.own_T_other for step in steps)])


def _by_baseline(keyframe: Keyframe, neighbours: Iterable[Keyframe]) -> list[Keyframe]:
    def baseline(other: Keyframe) -> float:
        return abs(other.travel - keyframe.travel)

    others = [each for each in neighbours if each is not keyframe and each.chain == keyframe.chain]
    usable = [other for other in others if baseline(other) <= _MAX_BASELINE]
    usable.sort(key=lambda other: abs(baseline(other) - _BEST_BASELINE))
    return usable
