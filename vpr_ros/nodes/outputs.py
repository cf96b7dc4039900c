"""Publishes what the detector found in each frame."""

from typing import Any

from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node

import vpr_ros.msg as msg
from vpr_ros.config import Config
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.relocalization import Localization, State
from vpr_ros.maps.topology import Topology
from vpr_ros.nodes import conversions, qos
from vpr_ros.result import Result

_COARSE_FIXES = 3  # fixes to wait through for a measured pose, before the keyframe's own has to do
# If another camera was localized this recently, the robot was not lost, and one camera's recovery
# is no reason to reset the user's filter.
_STILL_LOCALIZED_NS = 3 * NS_PER_S


class Outputs:
    def __init__(self, node: Node, config: Config, topology: Topology) -> None:
        self._node = node
        self._config = config
        self._topology = topology

        self.closures = node.create_publisher(msg.LoopClosure, "loop_closures", qos.RESULT_QUEUE)
        self.retractions = node.create_publisher(
            msg.LoopClosure, "loop_retractions", qos.RESULT_QUEUE
        )
        self._keyframes = node.create_publisher(
            msg.Keyframe, "keyframes", qos.latched(qos.KEYFRAME_HISTORY)
        )
        self._candidates = node.create_publisher(
            msg.LoopCandidates, "loop_candidates", qos.STREAM_QUEUE
        )
        self._hypotheses = node.create_publisher(
            msg.RelocalizationHypotheses, "relocalization", qos.latched(qos.SHORT_QUEUE)
        )
        self._outcomes = node.create_publisher(msg.FrameOutcome, "frame_outcomes", qos.RESULT_QUEUE)
        self._initial_poses: Any = None
        if config.publish_initial_pose:
            self._initial_poses = node.create_publisher(
                PoseWithCovarianceStamped, "initialpose", qos.latched(1)
            )
        self.rearm()

    def rearm(self) -> None:
        """Forget earlier fixes, so that the next recovery gives an initial pose."""
        self._localized_ns: dict[int, int] = {}  # the stamp of each camera's latest fix
        self._initial_pose_is_due = False
        self._fixes_since_recovery = 0

    def publish(self, result: Result, frame_id: str, odom_frame: str = "") -> None:
        keyframe = result.keyframe
        if keyframe and result.localization:
            message = conversions.keyframe_message(keyframe, self._topology, odom_frame)
            self._keyframes.publish(message)
            if self._candidates.get_subscription_count():
                self._candidates.publish(conversions.candidates_message(keyframe, result))
            for closure in result.retractions:
                message = conversions.closure_message(closure, self._topology, odom_frame)
                self.retractions.publish(message)
            for closure in result.closures:
                message = conversions.closure_message(closure, self._topology, odom_frame)
                self.closures.publish(message)
            self._publish_position(keyframe, result.localization)
        self._outcomes.publish(conversions.outcome_message(result, frame_id))

    def _publish_position(self, keyframe: Keyframe, found: Localization) -> None:
        message = conversions.hypotheses_message(keyframe, found, self._config.map_frame)
        is_localized = found.state is State.LOCALIZED
        if self._config.localize_only or found.is_recovery or not is_localized:
            self._hypotheses.publish(message)
        if is_localized:
            self._count_fix(keyframe, found.is_recovery)
            self._publish_initial_pose(message)

    def _count_fix(self, keyframe: Keyframe, is_recovery: bool) -> None:
        if is_recovery:
            self._fixes_since_recovery = 0
            if not self._is_another_camera_localized(keyframe):
                self._initial_pose_is_due = True
        self._fixes_since_recovery += 1
        self._localized_ns[keyframe.camera] = keyframe.stamp_ns

    def _is_another_camera_localized(self, keyframe: Keyframe) -> bool:
        for camera, stamp_ns in self._localized_ns.items():
            is_recent = abs(keyframe.stamp_ns - stamp_ns) <= _STILL_LOCALIZED_NS
            if camera != keyframe.camera and is_recent:
                return True
        return False

    def _publish_initial_pose(self, message: Any) -> None:
        """Once for each recovery, as soon as the best hypothesis has a pose that will do."""
        best = message.hypotheses[0]
        if not (self._initial_poses and self._initial_pose_is_due):
            return
        if best.pose_kind == best.POSE_NONE:
            return
        if best.pose_kind == best.POSE_METRIC or self._fixes_since_recovery >= _COARSE_FIXES:
            pose = PoseWithCovarianceStamped(header=message.header, pose=best.map_t_base)
            self._initial_poses.publish(pose)
            self._initial_pose_is_due = False

    def destroy(self) -> None:
        for publisher in (
            self.closures,
            self.retractions,
            self._keyframes,
            self._candidates,
            self._hypotheses,
            self._outcomes,
            self._initial_poses,
        ):
            if publisher:
                self._node.destroy_publisher(publisher)
