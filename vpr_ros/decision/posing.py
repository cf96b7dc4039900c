"""The pose of a closure, of the best kind that its two keyframes and their neighbours allow."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.closure import PoseKind, RelativePose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import distance_m
from vpr_ros.decision.candidates import Candidate, Query
from vpr_ros.decision.triangulation import has_depth, with_triangulated_depth
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.matching.pose import relative_pose
from vpr_ros.matching.verification import verify

_TRIANGULATE_AROUND = range(-3, 4)  # keyframes around a match
# Seeing one wall from two ends of a hall is no revisit, and gives the least reliable poses. That
# is so if the cameras are further apart than both of these.
_FAR_M = 4.0
_FAR_SHARE = 0.6  # of the distance to the scene


@dataclass(frozen=True)
class MeasuredPose:
    pose: RelativePose
    inliers: int
    is_from_afar: bool


def measure_pose(
    query: Query, candidate: Candidate, places: PlaceMap, neighbours: Mapping[Keyframe, View]
) -> MeasuredPose:
    """`neighbours` holds the keyframes around the query, whose views the map may not have."""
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
    return MeasuredPose(pose, verification.inliers, _is_from_afar(pose, own))


def _is_from_afar(pose: RelativePose, features: LocalFeatures) -> bool:
    inverse_depths = features.points["inverse_depth"]
    inverse_depths = inverse_depths[inverse_depths > 0]
    if pose.kind is not PoseKind.METRIC or not len(inverse_depths):
        return False
    limit_m = max(_FAR_M, _FAR_SHARE / float(np.median(inverse_depths)))
    return distance_m(pose.match_T_query) > limit_m
