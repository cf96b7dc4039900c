"""Publishes the fused pose: as our own topic, as AMCL's, and as a position on the Earth."""

import math
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node
from sensor_msgs.msg import NavSatFix, NavSatStatus

import vpr_ros.msg as msg
from vpr_ros.backend.fusion import Estimate
from vpr_ros.core.earth import EarthTie
from vpr_ros.nodes.common import conversions, qos

_UNKNOWN_HEIGHT_M2 = 1e6  # A map stores no altitude.


class PoseOutputs:
    def __init__(self, node: Node, map_frame: str) -> None:
        self._map_frame = map_frame
        self._tie: EarthTie | None = None
        self._poses = [
            node.create_publisher(PoseWithCovarianceStamped, name, qos.latched(1))
            for name in ("localized_pose", "amcl_pose")
        ]
        self._fixes = node.create_publisher(NavSatFix, "localized_fix", qos.SHORT_QUEUE)
        node.create_subscription(msg.EarthTie, "earth_tie", self._on_tie, qos.latched(1))

    def _on_tie(self, message: Any) -> None:
        self._tie = conversions.to_tie(message)

    def publish(self, estimate: Estimate, stamp_ns: int, base_frame: str) -> None:
        header = conversions.header(stamp_ns, self._map_frame)
        pose = conversions.with_covariance(estimate.map_T_base, estimate.covariance)
        for publisher in self._poses:
            publisher.publish(PoseWithCovarianceStamped(header=header, pose=pose))
        if self._tie and self._fixes.get_subscription_count():
            self._fixes.publish(_fix(self._tie, estimate, conversions.header(stamp_ns, base_frame)))


def _fix(tie: EarthTie, estimate: Estimate, header: Any) -> NavSatFix:
    ((latitude, longitude),) = tie.degrees_of(estimate.map_T_base[None, :2, 3]).tolist()
    turn = tie.local_T_map.matrix[:2, :2]
    covariance = np.diag([tie.sigma_m**2, tie.sigma_m**2, _UNKNOWN_HEIGHT_M2])
    covariance[:2, :2] += turn @ estimate.covariance[:2, :2] @ turn.T
    return NavSatFix(
        header=header,
        status=NavSatStatus(status=NavSatStatus.STATUS_FIX),
        latitude=latitude,
        longitude=longitude,
        altitude=math.nan,
        position_covariance=covariance.ravel().tolist(),
        position_covariance_type=NavSatFix.COVARIANCE_TYPE_APPROXIMATED,
    )
