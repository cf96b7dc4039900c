"""Tells the evaluator when a zone that it has replayed is in force."""

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

from vpr_ros.io.bags.bag import BagMessage
from vpr_ros.nodes.common import qos


class ZoneWatch:
    """A zone has no stamp, and DDS keeps no order between topics.

    So the next image could overtake it. The detector's diagnostics show when it has arrived.
    """

    def __init__(self, node: Node, detector_name: str) -> None:
        self._detector_name = node.resolve_topic_name(detector_name, only_expand=True)
        self._sent = ""
        self._reported: str | None = ""  # None from a change until the next report
        node.create_subscription(
            DiagnosticArray, "/diagnostics", self._on_diagnostics, qos.SHORT_QUEUE
        )

    def sent(self, message: BagMessage) -> None:
        """Takes each message that has been published."""
        if message.role != "zone":
            return
        zone = message.decode().data
        if zone != self._sent:
            self._sent = zone
            self._reported = None

    def has_arrived(self) -> bool:
        return self._reported == self._sent

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            if status.name == self._detector_name and not self.has_arrived():
                values = {entry.key: entry.value for entry in status.values}
                self._reported = values.get("zone")
