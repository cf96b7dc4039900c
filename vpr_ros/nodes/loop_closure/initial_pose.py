"""Seeds another localizer, such as Nav2's AMCL, on initialpose."""

from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovariance, PoseWithCovarianceStamped
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.nodes.common import qos

_COARSE_WAIT = (
    3  # localizations to wait through for a measured pose, before the keyframe's own has to do
)
# If another camera was localized this recently, the robot was not lost, and one camera's recovery
# is no reason to reset the user's filter.
_STILL_LOCALIZED_NS = 3 * NS_PER_S
_OWN_NODES = ("loop_closure_node", "localization_node")


class InitialPose:
    """Once for each recovery, and once for each subscriber that comes too late to have heard it."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(
            PoseWithCovarianceStamped, "initialpose", qos.latched(1)
        )
        self._subscribers: set[bytes] = set()
        self._has_newcomer = False
        self._last_sent: Any = None
        self.rearm()

    def rearm(self) -> None:
        """Forget earlier localizations, so that the next recovery gives an initial pose."""
        self._localized_ns: dict[int, int] = {}  # the stamp of each camera's latest localization
        self._is_due = False
        self._since_recovery = 0
        self._current: Any = None  # the localization of the latest keyframe, if it has one

    def follow(self, keyframe: Keyframe, hypotheses: Any, is_recovery: bool) -> None:
        """Takes the RelocalizationHypotheses of every keyframe."""
        self._current = None
        if hypotheses.state != hypotheses.LOCALIZED:
            return
        if is_recovery:
            self._since_recovery = 0
            self._is_due |= not self._is_another_camera_localized(keyframe)
        self._since_recovery += 1
        self._localized_ns[keyframe.camera] = keyframe.stamp_ns

        best = hypotheses.hypotheses[0]
        will_do = best.pose_kind == best.POSE_METRIC or self._since_recovery >= _COARSE_WAIT
        if will_do and best.pose_kind != best.POSE_NONE:
            seed = _uncorrelated(best.map_t_base)
            self._current = PoseWithCovarianceStamped(header=hypotheses.header, pose=seed)
        self._send_if_due()

    def look_for_subscribers(self) -> None:
        """Call this now and then. A newcomer is served at the next call, when it can hear us.

        AMCL does not ask for latched messages, and the robot may have moved on since that seed.
        """
        self._is_due |= self._has_newcomer
        self._send_if_due()
        subscribers = {
            bytes(each.endpoint_gid)
            for each in self._node.get_subscriptions_info_by_topic(self._publisher.topic_name)
            if each.qos_profile.durability != DurabilityPolicy.TRANSIENT_LOCAL
            and each.node_name not in _OWN_NODES
        }
        self._has_newcomer = bool(self._last_sent and subscribers - self._subscribers)
        self._subscribers = subscribers

    def has_sent(self, message: Any) -> bool:
        return self._last_sent is not None and message.header == self._last_sent.header

    def _send_if_due(self) -> None:
        if self._is_due and self._current:
            self._is_due = False
            self._last_sent = self._current
            self._publisher.publish(self._current)

    def _is_another_camera_localized(self, keyframe: Keyframe) -> bool:
        for camera, stamp_ns in self._localized_ns.items():
            is_recent = abs(keyframe.stamp_ns - stamp_ns) <= _STILL_LOCALIZED_NS
            if camera != keyframe.camera and is_recent:
                return True
        return False

    def destroy(self) -> None:
        self._node.destroy_publisher(self._publisher)


def _uncorrelated(pose: PoseWithCovariance) -> PoseWithCovariance:
    """From Lyrical on, AMCL rejects a covariance with any negative entry."""
    variances = np.reshape(pose.covariance, (6, 6)).diagonal()
    return PoseWithCovariance(pose=pose.pose, covariance=np.diag(variances).ravel().tolist())
