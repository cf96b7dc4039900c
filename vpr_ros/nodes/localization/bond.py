"""The heartbeat by which Nav2's lifecycle manager knows that an active node lives."""

import importlib
import importlib.util
import uuid
from typing import Any

from rclpy.node import Node

from vpr_ros.nodes.common import qos, runtime

# These are those of Nav2's own nodes.
_PERIOD_S = 0.1
_TIMEOUT_S = 4.0


class Bond:
    """It does nothing without the package `bond`, which comes with Nav2 and with bondpy."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._instance = ""  # empty while there is no bond
        self._publisher: Any = None
        if importlib.util.find_spec("bond"):
            self._status = importlib.import_module("bond.msg").Status
            self._publisher = node.create_publisher(self._status, "bond", qos.SHORT_QUEUE)
            runtime.steady_timer(node, _PERIOD_S, self._beat)

    def start(self) -> None:
        self._instance = str(uuid.uuid4())

    def stop(self) -> None:
        self._beat(is_active=False)
        self._instance = ""

    def _beat(self, is_active: bool = True) -> None:
        if not (self._publisher and self._instance):
            return
        status = self._status(
            id=self._node.get_name(),
            instance_id=self._instance,
            active=is_active,
            heartbeat_timeout=_TIMEOUT_S,
            heartbeat_period=_PERIOD_S,
        )
        status.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(status)
