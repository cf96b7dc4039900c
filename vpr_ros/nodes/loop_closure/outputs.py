"""Publishes what the detector found in each frame."""

from typing import Any

from rclpy.node import Node

import vpr_ros.msg as msg
from vpr_ros.config import Config
from vpr_ros.core.earth import EarthTie
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.outcome import Outcome
from vpr_ros.decision.relocalization import Localization, State
from vpr_ros.maps.places import SearchedMap
from vpr_ros.nodes.common import conversions, qos
from vpr_ros.nodes.loop_closure.history import History
from vpr_ros.nodes.loop_closure.initial_pose import InitialPose
from vpr_ros.nodes.loop_closure.inputs.overflow import Label
from vpr_ros.result import Result


class Outputs:
    def __init__(self, node: Node, config: Config, places: SearchedMap, has_frame: bool) -> None:
        self._node = node
        self._config = config
        self._topology = places.topology
        self._map_has_frame = has_frame
        self.history = History(node, config.localize_only)
        self.initial_pose = InitialPose(node) if config.publish_initial_pose else None

        self._closures = node.create_publisher(msg.LoopClosure, "loop_closures", qos.RESULT_QUEUE)
        self._retractions = node.create_publisher(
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
        self._ties = node.create_publisher(msg.EarthTie, "earth_tie", qos.latched(1))

    def publish_tie(self, tie: EarthTie) -> None:
        self._ties.publish(conversions.tie_message(tie, self._config.map_frame))

    def publish(self, results: list[Result], frame_ids: list[str], odom_frame: str = "") -> None:
        """Those of one moment. Its keyframes come before the closures that name them."""
        for result in results:
            if result.keyframe and result.view:
                self._publish_keyframe(result.keyframe, odom_frame)
                if self._candidates.get_subscription_count():
                    self._candidates.publish(
                        conversions.candidates_message(result.keyframe, result)
                    )
        for result in results:
            for closure in result.retractions:
                self.retract(conversions.closure_message(closure, self._topology, odom_frame))
            for closure in result.closures:
                self.publish_closure(
                    conversions.closure_message(closure, self._topology, odom_frame)
                )
            if result.keyframe and result.localization:
                self._publish_localization(result.keyframe, result.localization)
        for result, frame_id in zip(results, frame_ids, strict=True):
            self._publish_outcome(result, frame_id)

    def publish_unprocessed(self, label: Label, outcome: Outcome, detail: str) -> None:
        result = Result(label.stamp_ns, label.camera, outcome, detail)
        self._publish_outcome(result, label.frame_id, label.key)

    def _publish_outcome(self, result: Result, frame_id: str, key: str = "") -> None:
        if self._outcomes.get_subscription_count():
            self._outcomes.publish(conversions.outcome_message(result, frame_id, key))

    def publish_closure(self, closure: Any) -> None:
        """Publish a LoopClosure."""
        self.history.publish("closures", self._closures, closure)

    def retract(self, closure: Any) -> None:
        self.history.publish("retractions", self._retractions, closure)

    def _publish_keyframe(self, keyframe: Keyframe, odom_frame: str) -> None:
        message = conversions.keyframe_message(keyframe, self._topology, odom_frame)
        message.map_has_frame = self._map_has_frame
        message.history_service = self.history.service_name
        self.history.publish("keyframes", self._keyframes, message)

    def _publish_localization(self, keyframe: Keyframe, found: Localization) -> None:
        message = conversions.hypotheses_message(keyframe, found, self._config.map_frame)
        if self._config.localize_only or found.is_recovery or found.state is not State.LOCALIZED:
            self._hypotheses.publish(message)
        if self.initial_pose:
            self.initial_pose.follow(keyframe, message, found.is_recovery)

    def destroy(self) -> None:
        self.history.destroy()
        if self.initial_pose:
            self.initial_pose.destroy()
        for publisher in (
            self._closures,
            self._retractions,
            self._keyframes,
            self._candidates,
            self._hypotheses,
            self._outcomes,
            self._ties,
        ):
            self._node.destroy_publisher(publisher)
