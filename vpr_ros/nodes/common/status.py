"""One node's line on /diagnostics."""

import math
import time
from collections.abc import Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from vpr_ros.nodes.common import qos

PERIOD_S = 1.0  # the usual one of /diagnostics
_LOG_EVERY_S = 30.0  # A lasting problem must not flood the log.


class Status:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", qos.SHORT_QUEUE)
        self._logged_s = -math.inf

    def publish(self, level: bytes, message: str, values: Mapping[str, object]) -> None:
        status = DiagnosticStatus(
            level=level,
            name=self._node.get_fully_qualified_name(),
            message=message,
            hardware_id="camera",
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(array)

    def log(self, problem: str) -> None:
        if time.monotonic() - self._logged_s > _LOG_EVERY_S:
            self._node.get_logger().warning(problem)
            self._logged_s = time.monotonic()
