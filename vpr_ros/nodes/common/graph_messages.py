"""From Keyframe and LoopClosure messages to the records of a pose graph."""

from typing import Any

import numpy as np

from vpr_ros.backend.edges import Edge, as_flat_as_odometry
from vpr_ros.backend.frames import Link, Vertex
from vpr_ros.nodes.common import conversions
from vpr_ros.nodes.common.conversions import key_of, to_matrix


def vertex_of(keyframe: Any, is_own: bool = True) -> Vertex | None:
    """None if it has no odometry. Raises ValueError if a pose is not valid."""
    if not keyframe.has_odometry:
        return None
    odometry = conversions.odometry_of(keyframe)
    base_T_camera = to_matrix(keyframe.base_t_camera)
    if not np.isfinite(odometry.odom_T_camera + base_T_camera + odometry.path_m).all():
        raise ValueError("a keyframe's pose is not finite")
    return Vertex(
        key=key_of(keyframe.id),
        stamp_ns=conversions.to_ns(keyframe.id.stamp),
        odometry=odometry,
        base_T_camera=base_T_camera,
        robot=keyframe.id.robot,
        is_own=is_own,
        map_has_frame=keyframe.map_has_frame,
    )


def link_of(closure: Any) -> Link | None:
    """None if it has no pose in metres. Raises ValueError if its pose is not valid."""
    if closure.pose_kind not in (closure.POSE_METRIC, closure.POSE_COARSE):
        return None
    match_T_query, covariance = conversions.to_matrices(closure.match_t_query)
    is_finite = np.isfinite(match_T_query).all() and np.isfinite(covariance).all()
    if not (is_finite and np.linalg.eigvalsh(covariance).min() > 0):
        raise ValueError("a closure's pose is not finite, or its covariance not positive definite")

    match = key_of(closure.match.id)
    query = key_of(closure.query.id)
    map_T_match = to_matrix(closure.match.map_t_camera) if closure.match.has_map_pose else None
    owner = closure.match.id.robot if closure.between_robots else closure.query.id.robot
    edge = Edge(match, query, match_T_query, covariance, closure.pose_kind == closure.POSE_COARSE)
    a, b = vertex_of(closure.match), vertex_of(closure.query)
    if a and b:
        edge = as_flat_as_odometry(edge, a, b)
    return Link(match, query, edge, map_T_match, owner)
