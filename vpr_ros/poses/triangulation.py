"""Depths for the pose of a closure, where there is only one camera and its known motion."""

from collections.abc import Callable, Iterable

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import between
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.maps.topology import Topology
from vpr_ros.poses.known_motion import Neighbour, with_depths_from
from vpr_ros.poses.relative import triangulated

_MIN_MEASURED_DEPTHS = 20  # With fewer, a depth sensor has seen too little to give a pose.
# A neighbour one step away is far enough to triangulate with, and near enough to match.
_BEST_BASELINE = 1
_MAX_BASELINE = 3
_NEIGHBOURS_TRIED = 2  # Each try costs about as much as the pose itself.


def has_depth(features: LocalFeatures) -> bool:
    measured = features.points["inverse_depth"] > 0
    return int(measured.sum()) >= _MIN_MEASURED_DEPTHS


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
    """`features` with depths from its neighbours, or else as they are."""
    usable = _by_baseline(keyframe, neighbours)
    if topology.has_external_pose(keyframe):
        posed = [each for each in usable if topology.has_external_pose(each)]
        motions = {each: known_motion(keyframe, each, topology) for each in posed}
        result = with_depths_from(
            features,
            [Neighbour(view_of(each).features, m) for each, m in motions.items() if m is not None],
        )
        if result:
            return result

    for neighbour in usable[:_NEIGHBOURS_TRIED]:
        motion = known_motion(keyframe, neighbour, topology)
        if motion is None:
            continue
        result = triangulated(features, view_of(neighbour).features, motion)
        if result:
            return result
    return features


def _by_baseline(keyframe: Keyframe, neighbours: Iterable[Keyframe]) -> list[Keyframe]:
    def baseline(other: Keyframe) -> float:
        return abs(other.travel - keyframe.travel)

    others = [other for other in neighbours if other is not keyframe]
    usable = [other for other in others if baseline(other) <= _MAX_BASELINE]
    usable.sort(key=lambda other: abs(baseline(other) - _BEST_BASELINE))
    return usable
