"""One pose for a rig, from those that its cameras have measured at one moment.

Each is weighed by its covariance, which to first order is a fit to all their rays at once.
"""

from collections.abc import Sequence

import numpy as np

from vpr_ros.backend.edges import odometry_edge
from vpr_ros.core.closure import Closure, PoseKind, RelativePose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import (
    between,
    compose_covariance,
    diagonal_covariance,
    difference,
    perturb,
)
from vpr_ros.maps.topology import SAME_PLACE, Topology
from vpr_ros.poses.landmarks import known_motion

_TOGETHER_NS = 20_000_000  # Without odometry, only images this close are rigid to each other.
_MOUNTING_ERROR = diagonal_covariance(0.005**2, 0.005**2)  # between two cameras, by tf
_GATE = 22.5  # 99.9% of squared Mahalanobis distances in six dimensions are smaller.


def camera_motion(start: Keyframe, end: Keyframe, topology: Topology) -> np.ndarray | None:
    """start_T_end of two keyframes that lie near each other, also of two cameras."""
    if start is end:
        return np.eye(4)
    # Over a longer way, such as a lap, odometry has drifted.
    is_short = abs(start.travel - end.travel) <= SAME_PLACE
    if start.session is not end.session or not is_short:
        return None
    motion = known_motion(start, end, topology)
    are_together = abs(start.stamp_ns - end.stamp_ns) <= _TOGETHER_NS
    if motion is not None or not are_together:
        return motion
    if start.base_T_camera is None or end.base_T_camera is None:
        return None
    return between(start.base_T_camera, end.base_T_camera)


def joint_pose(closure: Closure, others: Sequence[Closure], topology: Topology) -> RelativePose:
    """The pose of `closure`, with those of the same moment's other cameras.

    A camera that contradicts most of the others is left out. Without a majority, the covariance
    covers them all.
    """
    metric = [each for each in (closure, *others) if each.pose.kind is PoseKind.METRIC]
    poses = list(filter(None, (_as_between(closure, each, topology) for each in metric)))
    if not poses:
        return closure.pose
    agreeing = max(([each for each in poses if _agree(pose, each)] for pose in poses), key=len)
    joint = _fused(agreeing)
    if 2 * len(agreeing) > len(poses):
        return joint
    doubts = np.array([difference(joint.match_T_query, each.match_T_query) for each in poses])
    return RelativePose(PoseKind.COARSE, joint.match_T_query, joint.covariance + doubts.T @ doubts)


def _as_between(closure: Closure, other: Closure, topology: Topology) -> RelativePose | None:
    """The pose that `other` gives to the two ends of `closure`."""
    if other is closure:
        return closure.pose
    before = camera_motion(closure.match, other.match, topology)
    after = camera_motion(other.query, closure.query, topology)
    if before is None or after is None:
        return None

    measured = other.pose.match_T_query
    covariance = compose_covariance(before, measured, other.pose.covariance, after)
    error = _MOUNTING_ERROR + _odometrys_error(closure.match, other.match, topology)
    covariance += compose_covariance(np.eye(4), before, error, measured @ after)
    return RelativePose(PoseKind.METRIC, before @ measured @ after, covariance)


def _odometrys_error(start: Keyframe, end: Keyframe, topology: Topology) -> np.ndarray:
    is_given = topology.has_external_pose(start) and topology.has_external_pose(end)
    if is_given or start.odometry is None or end.odometry is None:
        return np.zeros((6, 6))
    mountings = (start.base_T_camera, end.base_T_camera)
    return odometry_edge(start, end, start.odometry, end.odometry, mountings).covariance


def _agree(a: RelativePose, b: RelativePose) -> bool:
    miss = difference(a.match_T_query, b.match_T_query)
    return bool(miss @ np.linalg.solve(a.covariance + b.covariance, miss) <= _GATE)


def _fused(poses: Sequence[RelativePose]) -> RelativePose:
    first = poses[0].match_T_query
    informations = np.linalg.inv([each.covariance for each in poses])
    misses = np.array([difference(first, each.match_T_query) for each in poses])
    covariance = np.linalg.inv(informations.sum(0))
    change = covariance @ np.einsum("nij,nj->i", informations, misses)
    return RelativePose(PoseKind.METRIC, perturb(first, change), (covariance + covariance.T) / 2)
