"""localization_node: fuses the detector's localizations with odometry, and can own map -> odom."""

import time
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from std_srvs.srv import Empty, Trigger

import vpr_ros.msg as msg
from vpr_ros.backend.fusion import Estimate, Fusion
from vpr_ros.backend.standing import Standing, State, Watch
from vpr_ros.config import Config, LocalizationConfig
from vpr_ros.core import durations
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import StampedPose
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.transforms import inverse
from vpr_ros.io.pairing.odometry_source import OdometrySource
from vpr_ros.io.pairing.tf_tree import TfTree
from vpr_ros.io.pairing.timeline import stamp_ns
from vpr_ros.nodes.common import conversions, qos, runtime, status
from vpr_ros.nodes.common.hints import checked_hint
from vpr_ros.nodes.common.map_to_odom import TF_PERIOD_S, MapToOdom
from vpr_ros.nodes.common.subscriptions import FOLLOW_EVERY_S, MatchedSubscription
from vpr_ros.nodes.common.topics import ODOMETRY_KINDS, TFMessage
from vpr_ros.nodes.localization.bond import Bond
from vpr_ros.nodes.localization.dock import Dock
from vpr_ros.nodes.localization.pose_outputs import PoseOutputs

_TF_TOLERANCE_NS = durations.to_ns(Config.sync_tolerance_s)
_SEED_LEAD_S = 0.15  # by which the detector's seed may overtake the localization that it repeats
_TF_LAG_POSES = 50  # of odometry, by which tf may lag
_LOG_EVERY_S = 10.0
# With these, an image shows nothing of the present. A driver that hangs may repeat its last.
_UNSEEN = {
    Outcome.BLANK,
    Outcome.BAD_IMAGE,
    Outcome.REPEATED_STAMP,
    Outcome.OUT_OF_ORDER,
    Outcome.DROPPED,
    Outcome.FAILED,
}
_LEVELS = {
    State.WAITING: DiagnosticStatus.WARN,
    State.LOCALIZED: DiagnosticStatus.OK,
    State.COASTING: DiagnosticStatus.WARN,
    State.LOST: DiagnosticStatus.ERROR,
}


class LocalizationNode(LifecycleNode):
    """It follows its inputs in every state, but publishes its pose only while it is active."""

    def __init__(self) -> None:
        super().__init__("localization_node")
        self._config = runtime.declare(self, LocalizationConfig)
        self._fusion = Fusion(self._config.planar)
        self._watch = Watch(self._config.max_sigma_m)
        self._status = status.Status(self)
        self._odometry = OdometrySource(self._config.base_frame, self._config.odom_frame)
        self._tree = TfTree()
        self._latest_ns: int | None = None  # of odometry
        self._waiting: deque[Any] = deque(
            maxlen=qos.SHORT_QUEUE
        )  # localizations, for their odometry
        self._localized_positions: deque[Any] = deque(maxlen=qos.STREAM_QUEUE)
        self._hint: Any = None  # the latest message on initialpose, until it is taken
        self._hint_s = 0.0
        dock_pose = self._config.dock()
        self._dock = Dock(dock_pose)
        if dock_pose:
            self._hints = self.create_publisher(PoseWithCovarianceStamped, "initialpose", 1)
        self._is_active = False

        self._outputs = PoseOutputs(self, self._config.map_frame)
        self._bond = Bond(self)
        self._relocalize = self.create_client(Trigger, "loop_closure_node/relocalize")
        self.create_service(Empty, "reinitialize_global_localization", self._on_reinitialize)
        self._inputs = [self._matched("odom", ODOMETRY_KINDS, self._on_odometry)]
        if TFMessage:
            self._inputs += [
                self._matched("/tf", [TFMessage], self._on_tf),
                self._matched("/tf_static", [TFMessage], self._on_static_tf, can_latch=True),
            ]
        self.create_subscription(
            msg.RelocalizationHypotheses,
            "relocalization",
            self._on_hypotheses,
            qos.latched(qos.SHORT_QUEUE),
        )
        self.create_subscription(
            msg.FrameOutcome, "frame_outcomes", self._on_outcome, qos.SHORT_QUEUE
        )
        self.create_subscription(PoseWithCovarianceStamped, "initialpose", self._on_hint, 1)

        runtime.steady_timer(self, FOLLOW_EVERY_S, self._follow_publishers)
        runtime.steady_timer(self, status.PERIOD_S, self._report)
        if self._config.publish_tf:
            tf = MapToOdom(self, self._config.map_frame, self._config.tf_tolerance_s)
            runtime.steady_timer(self, TF_PERIOD_S, partial(self._publish_tf, tf))
        if not self._config.managed:
            self.trigger_configure()
            self.trigger_activate()

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        self._is_active = True
        self._bond.start()
        self._publish_pose()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        self._is_active = False
        self._bond.stop()
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: Any) -> TransitionCallbackReturn:
        return self.on_deactivate(state)

    def _on_reinitialize(self, request: Any, response: Any) -> Any:
        """Forget the pose, and have the detector look anew."""
        self._fusion.forget()
        self._waiting.clear()
        self._hint = None
        self._dock.leave()
        if self._relocalize.service_is_ready():
            self._relocalize.call_async(Trigger.Request())
        return response

    def _matched(
        self, name: str, kinds: Any, callback: Any, can_latch: bool = False
    ) -> MatchedSubscription:
        topic = self.resolve_topic_name(name)
        return MatchedSubscription(
            self, topic, kinds, callback, depth=qos.STREAM_QUEUE, can_latch=can_latch
        )

    def _follow_publishers(self) -> None:
        for matched in self._inputs:
            matched.follow()
        self._take_hint()
        docked = self._dock.take() if self._latest_ns is not None else None
        if docked and not self._fusion.estimate:
            self._fusion.hint(docked)
            self._publish_pose()

    def _on_odometry(self, message: Any) -> None:
        try:
            self._odometry.add_message(message)
        except BadMessage as error:
            self._warn(f"Odometry is ignored: {error}")
            return
        pose = message.pose if isinstance(message, PoseStamped) else message.pose.pose
        self._move(StampedPose(stamp_ns(message.header), conversions.to_matrix(pose)))

    def _on_static_tf(self, message: Any) -> None:
        with suppress(BadMessage):  # The detector reports it.
            self._tree.add(message, static=True)

    def _on_tf(self, message: Any) -> None:
        if not (self._odometry.tf_frame or self._config.publish_tf):
            return
        with suppress(BadMessage):
            self._tree.add(message, static=False)
        for sample in self._odometry.add_tf(self._tree, message, _TF_TOLERANCE_NS):
            self._move(sample)

    def _move(self, sample: StampedPose) -> None:
        if self._fusion.move(sample.stamp_ns, sample.pose):
            if self._latest_ns is not None and sample.stamp_ns < self._latest_ns:
                self._waiting.clear()  # They are on the clock from before.
            self._latest_ns = sample.stamp_ns
            self._watch.odometry_ns = self._now_ns()
            self._dock.see_odometry(sample.pose)
            self._take_what_waits()
            self._publish_pose()

    def _on_outcome(self, message: Any) -> None:
        if message.outcome not in {outcome.value for outcome in _UNSEEN}:
            self._hear_camera(message.id)
            self._tell_detector_of_dock()

    def _tell_detector_of_dock(self) -> None:
        """As a hint, which tells the dock from its look-alikes."""
        docked = self._dock.take_for_detector()
        if docked:
            pose = conversions.with_covariance(docked.map_T_base, docked.covariance)
            self._localized_positions.append(pose.pose.position)  # It comes back to this node too.
            header = conversions.header(self._now_ns(), self._config.map_frame)
            self._hints.publish(PoseWithCovarianceStamped(header=header, pose=pose))

    def _hear_camera(self, keyframe_id: Any) -> None:
        self._watch.hear_camera(self._now_ns(), self._fusion.estimate, bool(keyframe_id.key))

    def _on_hypotheses(self, message: Any) -> None:
        self._hear_camera(message.query)
        if message.has_odometry:
            self._dock.see_odometry(conversions.to_matrix(message.odom_t_base))
        self._watch.has_missed = True  # until a localization from it is believed
        if message.state != message.LOCALIZED or not message.hypotheses:
            return
        if message.header.frame_id != self._config.map_frame:
            self._warn(f"A hypothesis is in frame {message.header.frame_id!r}, not in map_frame")
        elif message.hypotheses[0].pose_kind == msg.RelocalizationHypothesis.POSE_NONE:
            self._warn("A hypothesis has no pose: the map needs poses, and the camera a mounting")
        else:
            self._localized_positions.append(message.hypotheses[0].map_t_base.pose.position)
            self._waiting.append(message)
            self._dock.leave()
            if self._take_what_waits():
                self._publish_pose()

    def _on_hint(self, message: Any) -> None:
        self._dock.leave()
        self._hint = message
        self._hint_s = time.monotonic()

    def _take_hint(self) -> None:
        """The detector's own seed for AMCL is no hint. It repeats a localization."""
        message = self._hint
        if not message or self._latest_ns is None or time.monotonic() < self._hint_s + _SEED_LEAD_S:
            return
        self._hint = None
        if message.pose.pose.position in self._localized_positions:
            return
        try:
            self._fusion.hint(checked_hint(message, self._config.map_frame))
        except BadMessage as error:
            self._warn(str(error))
            return
        self._publish_pose()

    def _take_what_waits(self) -> bool:
        """Returns whether there was a localization that odometry has reached."""
        has_taken = False
        for message in list(self._waiting):
            if self._fusion.is_ready_for(stamp_ns(message.header)):
                self._waiting.remove(message)
                self._take_localization(message)
                has_taken = True
        return has_taken

    def _take_localization(self, message: Any) -> None:
        best = message.hypotheses[0]
        try:
            found = Estimate(*conversions.to_checked_matrices(best.map_t_base))
        except BadMessage as error:
            self._warn(f"A hypothesis is ignored: {error}")
            return
        stamp = stamp_ns(message.header)
        is_measured = best.pose_kind == best.POSE_METRIC
        is_believed = False
        if not self._fusion.is_too_late_for(stamp):
            is_believed = self._fusion.correct(stamp, found, is_measured)
        elif message.has_odometry:
            odom_T_base = conversions.to_matrix(message.odom_t_base)
            is_believed = self._fusion.recall(found, odom_T_base, is_measured)
        if is_believed:
            self._watch.take_localization(self._now_ns(), found.map_T_base)

    def _now_ns(self) -> int:
        return self.get_clock().now().nanoseconds

    def _standing(self) -> Standing:
        return self._watch.standing(self._now_ns(), self._fusion.estimate)

    def _report(self) -> None:
        standing = self._standing()
        causes = list(standing.causes)
        is_stalled = self._waiting and standing.state is State.WAITING
        if is_stalled:
            causes.append("hypotheses wait for odometry with their stamps, on odom or on tf")
        if not self._is_active:
            causes.append("the node is not active")
        if self._config.publish_tf and not (standing.may_drive and self._is_active):
            causes.append("map -> odom is not published")

        message = standing.state.value
        if causes:
            message += ": " + "; ".join(causes)
        values = {
            "state": standing.state.value,
            "sigma_m": round(standing.sigma_m, 3),
            "sigma_rad": round(standing.sigma_rad, 3),
            "fix_age_s": round(standing.fix_age_s, 1),
        }
        self._status.publish(_LEVELS[standing.state], message, values)
        if standing.state is State.LOST or is_stalled:
            self._status.log(message)

    def _publish_pose(self) -> None:
        estimate = self._fusion.estimate
        if estimate and self._latest_ns is not None and self._is_active:
            self._outputs.publish(estimate, self._latest_ns, self._odometry.base_frame)

    def _publish_tf(self, tf: MapToOdom) -> None:
        """The odometry on tf may be another than that on the topic, and is the one to correct."""
        map_T_odom = self._fusion.map_T_odom
        if map_T_odom is None or not self._is_active or not self._standing().may_drive:
            return
        odom_frame = self._odometry.odom_frame
        for recent in islice(self._fusion.recent_poses(), _TF_LAG_POSES):
            frames = (self._config.odom_frame, self._odometry.base_frame)
            odom_T_base = self._tree.lookup(*frames, recent.stamp_ns, _TF_TOLERANCE_NS)
            if odom_T_base is not None:
                map_T_odom = recent.pose @ inverse(odom_T_base)
                odom_frame = self._config.odom_frame
                break
        tf.publish(map_T_odom, odom_frame, self._now_ns())

    def _warn(self, text: str) -> None:
        self.get_logger().warning(text, throttle_duration_sec=_LOG_EVERY_S)


def main() -> int:
    return runtime.run(LocalizationNode)
