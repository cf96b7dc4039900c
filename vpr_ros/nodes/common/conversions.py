"""Between the pipeline's records and ROS messages."""

import array
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, PoseWithCovariance, Quaternion, Transform, Vector3
from sensor_msgs.msg import Image
from std_msgs.msg import Header

import vpr_ros.msg as msg
from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.earth import EarthTie
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.level_fit import LevelMove
from vpr_ros.core.odometry import Odometry
from vpr_ros.core.transforms import from_xyz_quat, inverse, to_xyz_quat
from vpr_ros.decision.relocalization import Localization, State
from vpr_ros.io.pairing.timeline import pose_values
from vpr_ros.maps.places import Ranking
from vpr_ros.maps.topology import Topology
from vpr_ros.result import Result

# Both are in the order of the messages' constants.
POSE_KINDS = (PoseKind.NONE, PoseKind.UP_TO_SCALE, PoseKind.METRIC, PoseKind.COARSE)
STATES = (State.LOST, State.AMBIGUOUS, State.LOCALIZED)
_ROUNDING = 1e-9  # by which a variance of 0 may come out negative


def to_time(stamp_ns: int) -> Time:
    seconds, nanoseconds = divmod(stamp_ns, NS_PER_S)
    return Time(sec=seconds, nanosec=nanoseconds)


def to_ns(time: Time) -> int:
    return int(time.sec * NS_PER_S + time.nanosec)


def header(stamp_ns: int, frame_id: str) -> Header:
    return Header(stamp=to_time(stamp_ns), frame_id=frame_id)


def image_message(stamp_ns: int, frame_id: str, image: np.ndarray) -> Image:
    """The image is uint8, grey (H, W) or BGR (H, W, 3)."""
    message = Image(header=header(stamp_ns, frame_id))
    message.encoding = "bgr8" if image.ndim == 3 else "mono8"
    message.height, message.width = image.shape[:2]
    message.step = image[0].nbytes
    message.data = array.array("B", image.tobytes())
    return message


def to_pose(matrix: np.ndarray) -> Pose:
    x, y, z, qx, qy, qz, qw = to_xyz_quat(matrix)
    position = Point(x=x, y=y, z=z)
    orientation = Quaternion(x=qx, y=qy, z=qz, w=qw)
    return Pose(position=position, orientation=orientation)


def to_transform(matrix: np.ndarray) -> Transform:
    x, y, z = matrix[:3, 3].tolist()
    return Transform(translation=Vector3(x=x, y=y, z=z), rotation=to_pose(matrix).orientation)


def to_matrix(pose: Pose) -> np.ndarray:
    position = pose.position
    rotation = pose.orientation
    xyz = [position.x, position.y, position.z]
    quaternion = [rotation.x, rotation.y, rotation.z, rotation.w]
    return from_xyz_quat(xyz + quaternion)


def with_covariance(matrix: np.ndarray, covariance: np.ndarray) -> PoseWithCovariance:
    return PoseWithCovariance(pose=to_pose(matrix), covariance=covariance.ravel().tolist())


def to_matrices(pose: PoseWithCovariance) -> tuple[np.ndarray, np.ndarray]:
    """The 4x4 pose and its 6x6 covariance."""
    return to_matrix(pose.pose), np.reshape(pose.covariance, (6, 6))


def to_checked_matrices(pose: PoseWithCovariance) -> tuple[np.ndarray, np.ndarray]:
    """Like `to_matrices`, for what another program has sent. Raises BadMessage."""
    matrix = from_xyz_quat(pose_values(pose.pose.position, pose.pose.orientation))
    covariance = np.reshape(pose.covariance, (6, 6))
    if not np.isfinite(covariance).all() or np.linalg.eigvalsh(covariance).min() < -_ROUNDING:
        raise BadMessage("its covariance is not finite, or has a negative variance")
    return matrix, covariance


def keyframe_id(keyframe: Keyframe) -> Any:
    return msg.KeyframeId(
        robot=keyframe.session.robot,
        session_uid=keyframe.session.uid,
        session=keyframe.session.number,
        camera=keyframe.camera,
        keyframe=keyframe.id,
        stamp=to_time(keyframe.stamp_ns),
        key="" if keyframe.key is None else str(keyframe.key),
    )


def key_of(identity: Any) -> tuple[int, int]:
    """The part of a KeyframeId that tells it from those of all robots and sessions."""
    return identity.session_uid, identity.keyframe


def ends_of(closure: Any) -> frozenset[tuple[int, int]]:
    """What a LoopClosure and its retraction have in common."""
    return frozenset((key_of(closure.query.id), key_of(closure.match.id)))


def keyframe_message(keyframe: Keyframe, topology: Topology, odom_frame: str = "") -> Any:
    message = msg.Keyframe(id=keyframe_id(keyframe), frame_id=keyframe.frame_id, zone=keyframe.zone)
    if keyframe.base_T_camera is not None:
        message.has_mounting = True
        message.base_t_camera = to_pose(keyframe.base_T_camera)

    odometry = keyframe.odometry
    if odometry:
        message.has_odometry = True
        message.odom_t_camera = to_pose(odometry.odom_T_camera)
        message.odom_frame_id = odom_frame
        message.odom_segment = odometry.segment
        message.odom_path_m = odometry.path_m

    map_T_camera = topology.pose(keyframe)
    if map_T_camera is not None:
        message.has_map_pose = True
        message.map_t_camera = to_pose(map_T_camera)
    return message


def odometry_of(keyframe: Any) -> Odometry:
    return Odometry(
        odom_T_camera=to_matrix(keyframe.odom_t_camera),
        segment=keyframe.odom_segment,
        path_m=keyframe.odom_path_m,
        spacing_m=0.0,  # The message does not carry it.
    )


def closure_message(closure: Closure, topology: Topology, odom_frame: str = "") -> Any:
    return msg.LoopClosure(
        header=header(closure.query.stamp_ns, closure.query.frame_id),
        match_stamp=to_time(closure.match.stamp_ns),
        query=keyframe_message(closure.query, topology, odom_frame),
        match=keyframe_message(closure.match, topology, odom_frame),
        score=closure.score,
        probability=float(closure.probability),
        inliers=closure.inliers,
        pose_kind=POSE_KINDS.index(closure.pose.kind),
        match_t_query=with_covariance(closure.pose.match_T_query, closure.pose.covariance),
    )


def candidates_message(keyframe: Keyframe, result: Result) -> Any:
    entries = [
        msg.LoopCandidate(
            match=keyframe_id(candidate.keyframe),
            score=candidate.score,
            descriptor_score=candidate.descriptor_score,
            word_score=candidate.word_score,
            probability=float(candidate.probability),
        )
        for candidate in result.candidates
    ]
    return msg.LoopCandidates(
        header=header(keyframe.stamp_ns, keyframe.frame_id),
        query=keyframe_id(keyframe),
        candidates=entries,
        by_descriptor=_ranked_keyframes(result.by_descriptor),
        by_words=_ranked_keyframes(result.by_words),
    )


def _ranked_keyframes(ranking: Ranking) -> list[Any]:
    return [
        msg.RankedKeyframe(match=keyframe_id(keyframe), score=score)
        for keyframe, score in ranking.items()
    ]


def hypotheses_message(keyframe: Keyframe, localization: Localization, map_frame: str) -> Any:
    message = msg.RelocalizationHypotheses(
        header=header(keyframe.stamp_ns, map_frame),
        query=keyframe_id(keyframe),
        state=STATES.index(localization.state),
        not_in_map_probability=localization.not_in_map,
    )
    if keyframe.odometry and keyframe.base_T_camera is not None:
        message.has_odometry = True
        odom_T_camera = keyframe.odometry.odom_T_camera
        message.odom_t_base = to_pose(odom_T_camera @ inverse(keyframe.base_T_camera))
    for hypothesis in localization.hypotheses:
        entry = msg.RelocalizationHypothesis(
            place=keyframe_id(hypothesis.keyframe),
            probability=hypothesis.probability,
            label=hypothesis.label,
        )
        kind = entry.POSE_METRIC if hypothesis.is_metric else entry.POSE_OF_KEYFRAME
        if hypothesis.map_T_camera is not None:
            entry.camera_pose_kind = kind
            entry.map_t_camera = with_covariance(hypothesis.map_T_camera, hypothesis.covariance)
        base_pose = hypothesis.base_pose(keyframe.base_T_camera)
        if base_pose:
            map_T_base, covariance = base_pose
            entry.pose_kind = kind
            entry.map_t_base = with_covariance(map_T_base, covariance)
        message.hypotheses.append(entry)
    return message


def tie_message(tie: EarthTie, map_frame: str) -> Any:
    return msg.EarthTie(
        header=header(0, map_frame),
        latitude_deg=float(tie.latitude_deg),
        longitude_deg=float(tie.longitude_deg),
        sigma_m=float(tie.sigma_m),
        **vars(tie.local_T_map),
    )


def to_tie(message: Any) -> EarthTie:
    local_T_map = LevelMove(message.x_m, message.y_m, message.yaw_rad)
    return EarthTie(message.latitude_deg, message.longitude_deg, local_T_map, message.sigma_m)


def outcome_message(result: Result, frame_id: str, key: str = "") -> Any:
    """`key` is that of a host's keyframe that could not be used."""
    keyframe = result.keyframe
    if keyframe:
        identity = keyframe_id(keyframe)
    else:
        identity = msg.KeyframeId(camera=result.camera, stamp=to_time(result.stamp_ns), key=key)
    return msg.FrameOutcome(
        header=header(result.stamp_ns, frame_id),
        outcome=result.outcome.value,
        detail=result.detail,
        is_keyframe=keyframe is not None,
        id=identity,
        closures=len(result.closures),
        retractions=len(result.retractions),
        processing_ms=float(result.ms),
        stages=list(result.stage_ms),
        stage_ms=list(result.stage_ms.values()),
    )
