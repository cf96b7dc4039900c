"""Publishes what the pipeline found in each frame."""

from typing import Any

from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node

import vpr_ros.msg as msg
from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.relocalization import Localization, State
from vpr_ros.maps.topology import Topology
from vpr_ros.nodes import conversions
from vpr_ros.nodes.runtime import latched
from vpr_ros.result import Result

_COARSE_FIXES = 3  # fixes to wait through for a measured pose, before the keyframe's own has to do
_STILL_LOCALIZED_NS = 3 * 10**9


class Outputs:
    def __init__(self, node: Node, config: Config, topology: Topology) -> None:
        self._topology = topology
        self._node, self._config = node, config
        self.closures = node.create_publisher(msg.LoopClosure, "loop_closures", 1000)
        self._keyframes = node.create_publisher(msg.Keyframe, "keyframes", latched(10000))
        self._candidates = node.create_publisher(msg.LoopCandidates, "loop_candidates", 100)
        self._hypotheses = node.create_publisher(
            msg.RelocalizationHypotheses, "relocalization", latched(10)
        )
        self._outcomes = node.create_publisher(msg.FrameOutcome, "frame_outcomes", 1000)
        self._seeds: Any = None
        if config.publish_initial_pose:
            self._seeds = node.create_publisher(
                PoseWithCovarianceStamped, "initialpose", latched(1)
            )
        self.rearm()

    def rearm(self) -> None:
        self._localized_ns: dict[int, int] = {}
        self._seed_is_due, self._coarse_fixes = False, 0

    def publish(self, result: Result, frame_id: str, odom_frame: str = "") -> None:
        if (keyframe := result.keyframe) and result.localization:
            self._keyframes.publish(
                conversions.keyframe_message(keyframe, self._topology, odom_frame)
            )
            if self._candidates.get_subscription_count():
                self._candidates.publish(conversions.candidates_message(keyframe, result))
            for closure in result.closures:
                self.closures.publish(
                    conversions.closure_message(closure, self._topology, odom_frame)
                )
            self._publish_position(keyframe, result.localization)
        self._outcomes.publish(conversions.outcome_message(result, frame_id))

    def _publish_position(self, keyframe: Keyframe, found: Localization) -> None:
        message = conversions.hypotheses_message(keyframe, found, self._config.map_frame)
        if self._config.localize_only or found.is_recovery or found.state is not State.LOCALIZED:
            self._hypotheses.publish(message)
        if found.state is not State.LOCALIZED:
            return
        others = [
            stamp_ns for camera, stamp_ns in self._localized_ns.items() if camera != keyframe.camera
        ]
        self._seed_is_due |= found.is_recovery and all(
            abs(keyframe.stamp_ns - s) > _STILL_LOCALIZED_NS for s in others
        )
        self._localized_ns[keyframe.camera] = keyframe.stamp_ns
        best = message.hypotheses[0]
        self._coarse_fixes = 1 if found.is_recovery else self._coarse_fixes + 1
        worth_sending = best.pose_kind == best.POSE_METRIC or (
            best.pose_kind and self._coarse_fixes >= _COARSE_FIXES
        )
        if self._seeds and self._seed_is_due and worth_sending:
            self._seeds.publish(
                PoseWithCovarianceStamped(header=message.header, pose=best.map_t_base)
            )
            self._seed_is_due = False

    def destroy(self) -> None:
        for publisher in (
            self.closures,
            self._keyframes,
            self._candidates,
            self._hypotheses,
            self._outcomes,
            self._seeds,
        ):
            if publisher:
                self._node.destroy_publisher(publisher)
