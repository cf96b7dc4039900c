"""Between the pipeline's records and ROS messages."""

from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, PoseWithCovariance, Quaternion, Transform, Vector3
from std_msgs.msg import Header

import vpr_ros.msg as msg
from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.odometry import Odometry
from vpr_ros.core.transforms import from_xyz_quat, to_xyz_quat
from vpr_ros.decision.relocalization import Localization, State
from vpr_ros.maps.topology import Topology
from vpr_ros.result import Result

POSE_KINDS = (
    PoseKind.NONE,
    PoseKind.UP_TO_SCALE,
    PoseKind.METRIC,
)  # in the order of the messages' constants
STATES = (State.LOST, State.AMBIGUOUS, State.LOCALIZED)


def to_time(stamp_ns: int) -> Time:
    return Time(sec=stamp_ns // 10**9, nanosec=stamp_ns % 10**9)


def to_ns(time: Time) -> int:
    return int(time.sec * 10**9 + time.nanosec)


def header(stamp_ns: int, frame_id: str) -> Header:
    return Header(stamp=to_time(stamp_ns), frame_id=frame_id)


def to_pose(matrix: np.ndarray) -> Pose:
    x, y, z, qx, qy, qz, qw = to_xyz_quat(matrix)
    return Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=qx, y=qy, z=qz, w=qw))


def to_transform(matrix: np.ndarray) -> Transform:
    x, y, z = matrix[:3, 3].tolist()
    return Transform(translation=Vector3(x=x, y=y, z=z), rotation=to_pose(matrix).orientation)


def to_matrix(pose: Pose) -> np.ndarray:
    p, q = pose.position, pose.orientation
    return from_xyz_quat([p.x, p.y, p.z, q.x, q.y, q.z, q.w])


def with_covariance(matrix: np.ndarray, covariance: np.ndarray) -> PoseWithCovariance:
    return PoseWithCovariance(pose=to_pose(matrix), covariance=covariance.ravel().tolist())


def to_matrices(pose: PoseWithCovariance) -> tuple[np.ndarray, np.ndarray]:
    return to_matrix(pose.pose), np.reshape(pose.covariance, (6, 6))


def keyframe_id(keyframe: Keyframe) -> Any:
    session = keyframe.session
    names = {"robot": session.robot, "session_uid": session.uid, "session": session.number}
    return msg.KeyframeId(
        **names, camera=keyframe.camera, keyframe=keyframe.id, stamp=to_time(keyframe.stamp_ns)
    )


def key_of(identity: Any) -> tuple[int, int]:
    return identity.session_uid, identity.keyframe


def keyframe_message(keyframe: Keyframe, topology: Topology, odom_frame: str = "") -> Any:
    message = msg.Keyframe(id=keyframe_id(keyframe), frame_id=keyframe.frame_id)
    if keyframe.base_T_camera is not None:
        message.has_mounting, message.base_t_camera = True, to_pose(keyframe.base_T_camera)
    if odometry := keyframe.odometry:
        message.has_odometry, message.odom_t_camera = True, to_pose(odometry.odom_T_camera)
        message.odom_frame_id, message.odom_segment, message.odom_path_m = (
            odom_frame,
            odometry.segment,
            odometry.path_m,
        )
    map_T_camera = topology.pose(keyframe)
    if map_T_camera is not None:
        message.has_map_pose, message.map_t_camera = True, to_pose(map_T_camera)
    return message


def odometry_of(keyframe: Any) -> Odometry:
    return Odometry(
        to_matrix(keyframe.odom_t_camera), keyframe.odom_segment, keyframe.odom_path_m, 0.0
    )


def closure_message(closure: Closure, topology: Topology, odom_frame: str = "") -> Any:
    return msg.LoopClosure(
        header=header(closure.query.stamp_ns, closure.query.frame_id),
        match_stamp=to_time(closure.match.stamp_ns),
        query=keyframe_message(closure.query, topology, odom_frame),
        match=keyframe_message(closure.match, topology, odom_frame),
        score=closure.score,
        inliers=closure.inliers,
        pose_kind=POSE_KINDS.index(closure.pose.kind),
        match_t_query=with_covariance(closure.pose.match_T_query, closure.pose.covariance),
    )


def candidates_message(keyframe: Keyframe, result: Result) -> Any:
    entries = [
        msg.LoopCandidate(
            match=keyframe_id(c.keyframe),
            score=c.score,
            descriptor_score=c.descriptor_score,
            word_score=c.word_score,
        )
        for c in result.candidates
    ]
    head = header(keyframe.stamp_ns, keyframe.frame_id)
    return msg.LoopCandidates(header=head, query=keyframe_id(keyframe), candidates=entries)


def hypotheses_message(keyframe: Keyframe, localization: Localization, map_frame: str) -> Any:
    message = msg.RelocalizationHypotheses(
        header=header(keyframe.stamp_ns, map_frame), query=keyframe_id(keyframe)
    )
    message.state, message.not_in_map_probability = (
        STATES.index(localization.state),
        localization.not_in_map,
    )
    for hypothesis in localization.hypotheses:
        entry = msg.RelocalizationHypothesis(
            place=keyframe_id(hypothesis.keyframe), probability=hypothesis.probability
        )
        if pose := hypothesis.base_pose(keyframe.base_T_camera):
            entry.pose_kind = entry.POSE_METRIC if hypothesis.is_metric else entry.POSE_OF_KEYFRAME
            entry.map_t_base = with_covariance(*pose)
        message.hypotheses.append(entry)
    return message


def outcome_message(result: Result, frame_id: str) -> Any:
    keyframe = result.keyframe
    return msg.FrameOutcome(
        header=header(result.stamp_ns, frame_id),
        outcome=result.outcome.value,
        detail=result.detail,
        is_keyframe=keyframe is not None,
        id=keyframe_id(keyframe)
        if keyframe
        else msg.KeyframeId(camera=result.camera, stamp=to_time(result.stamp_ns)),
        closures=len(result.closures),
        processing_ms=float(result.ms),
        stages=list(result.stage_ms),
        stage_ms=list(result.stage_ms.values()),
    )
