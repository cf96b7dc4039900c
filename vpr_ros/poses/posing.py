"""Chooses the way to a closure's pose: by its points, by its neighbours' too, or coarsely."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.core.closure import PoseKind, RelativePose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import distance_m
from vpr_ros.features.depth import has_depth, median_depth_m
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.maps.places import Places
from vpr_ros.matching.candidates import Candidate, Query
from vpr_ros.matching.guided import FAILED_BELOW_INLIERS, guided_matches, searched_again
from vpr_ros.matching.verification import verify
from vpr_ros.poses.coarse import Station, coarse_pose
from vpr_ros.poses.landmarks import known_motion, landmarks_beside, with_triangulated_depth
from vpr_ros.poses.relative import guided_pose, relative_pose

_LANDMARKS_AROUND = range(-3, 4)  # keyframes around a match
# Their landmarks cost time, and add little to so many inliers from all over the view.
_RICH_INLIERS = 100
_RICH_COVERAGE = 0.8
_ROUTE_AROUND = range(-1, 2, 2)  # the keyframes before and after it
_ROUTE_TRAVEL = 2.0  # Further off, a neighbour lies beyond a gap or a row of waypoints.
# Seeing one wall from two ends of a hall is no revisit, and gives the least reliable poses. That
# is so if the cameras are further apart than both of these.
FAR_M = 2.5
_FAR_SHARE = 0.6  # of the distance to the scene


@dataclass(frozen=True)
class MeasuredPose:
    pose: RelativePose
    by_points: RelativePose  # the same, unless that is coarse
    inliers: int
    is_from_afar: bool


def measure_pose(
    query: Query, candidate: Candidate, places: Places, neighbours: Mapping[Keyframe, View]
) -> MeasuredPose:
    """`neighbours` holds the keyframes around the query, whose views the map may not have."""
    own = query.view
    other = candidate.view
    verification = candidate.verification or verify(own.features, other.features)
    inliers = verification.inliers

    besides = []
    is_calibrated = own.features.focal_px and other.features.focal_px
    if is_calibrated and has_depth(other.features):
        is_rich = inliers >= _RICH_INLIERS and verification.proof.coverage >= _RICH_COVERAGE
        around = [] if is_rich else places.along(candidate.keyframe, _LANDMARKS_AROUND)
        besides = landmarks_beside(candidate.keyframe, other.features, around, places.view)
    elif is_calibrated and not has_depth(own.features):
        own, other = _triangulated(query, candidate, places, neighbours)
    pose = relative_pose(own.features, other.features, verification.pairs, besides)

    if pose.kind is PoseKind.NONE and inliers < FAILED_BELOW_INLIERS:
        guided = candidate.guided or guided_matches(own, other)
        if guided and (has_depth(own.features) or has_depth(other.features)):
            guided = searched_again(own, other, guided)
            pose = guided_pose(own, other, guided)
        inliers = max(inliers, guided.inliers if guided else 0)

    if pose.kind is not PoseKind.METRIC:
        coarse = _in_metres(pose, query, candidate, places)
        return MeasuredPose(coarse, pose, inliers, is_from_afar=False)
    scene_m = _scene_m(own.features) or math.inf
    is_from_afar = distance_m(pose.match_T_query) > max(FAR_M, _FAR_SHARE * scene_m)
    return MeasuredPose(pose, pose, inliers, is_from_afar)


def _triangulated(
    query: Query, candidate: Candidate, places: Places, neighbours: Mapping[Keyframe, View]
) -> tuple[View, View]:
    """The query's view and the match's."""
    topology = places.topology
    around = places.along(candidate.keyframe, _LANDMARKS_AROUND)
    own = with_triangulated_depth(
        query.keyframe, query.view.features, neighbours, neighbours.__getitem__, topology
    )
    other = with_triangulated_depth(
        candidate.keyframe, candidate.view.features, around, places.view, topology
    )
    return replace(query.view, features=own), replace(candidate.view, features=other)


def _in_metres(
    measured: RelativePose, query: Query, candidate: Candidate, places: Places
) -> RelativePose:
    """A coarse pose, or `measured` if nothing tells how large a metre is."""
    match = candidate.keyframe
    route = [Station(candidate.view, np.eye(4))]
    spacings_m = [end.odometry.spacing_m for end in (query.keyframe, match) if end.odometry]
    for neighbour in places.along(match, _ROUTE_AROUND):
        motion = known_motion(match, neighbour, places.topology)
        travel = abs(neighbour.travel - match.travel)
        if motion is not None and 0 < travel <= _ROUTE_TRAVEL:
            route.append(Station(places.view(neighbour), motion))
            if match.odometry is None:
                spacings_m.append(distance_m(motion) / travel)

    scene_m = _scene_m(candidate.view.features) or _scene_m(query.view.features)
    if not spacings_m and not scene_m:
        return measured
    spacing_m = max(spacings_m, default=0.0)
    return coarse_pose(query.view, route, measured, scene_m=scene_m, spacing_m=spacing_m)


def _scene_m(features: LocalFeatures) -> float | None:
    """The median distance of what a view shows."""
    return median_depth_m(features.points) if has_depth(features) else None
