"""Counts what the node does, and says what is wrong, on /diagnostics and in the log."""

import math
import statistics
import time
from collections import Counter, deque
from collections.abc import Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from vpr_ros.core.outcome import Outcome
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.nodes.inputs import Inputs
from vpr_ros.result import Result

_WINDOW_S = 5.0
_SILENCE_S = 3.0


class Diagnostics:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._received, self._closures, self._outcomes = 0, 0, Counter[str]()
        self._arrivals: deque[float] = deque(maxlen=1000)
        self._handled: deque[tuple[float, float, str]] = deque(
            maxlen=1000
        )  # when, latency in ms, any fault
        self._heard_s = time.monotonic()
        self._pose_kind, self._logged_s = "none", -1e9
        self._error = ""
        self._error_s = -math.inf

    def listening(self) -> None:
        self._heard_s = time.monotonic()

    def received(self) -> None:
        self._received += 1
        self.listening()
        self._arrivals.append(self._heard_s)

    def handled(self, result: Result, arrived_s: float) -> None:
        self._outcomes[result.outcome.value] += 1
        self._closures += len(result.closures)
        if result.closures:
            self._pose_kind = result.closures[-1].pose.kind.value
        if result.outcome is not Outcome.DROPPED:
            self._handled.append(
                (time.monotonic(), 1e3 * (time.monotonic() - arrived_s), result.detail)
            )

    def failed(self, cause: str) -> None:
        self._error = cause
        self._error_s = time.monotonic()

    def publish(
        self, detector: LoopDetector | None, inputs: Inputs | None, extra: Mapping[str, object]
    ) -> None:
        status = DiagnosticStatus(name=self._node.get_fully_qualified_name(), hardware_id="camera")
        status.level, status.message = DiagnosticStatus.WARN, "not active"
        values: dict[str, object] = {}
        if detector and inputs:
            now, database = time.monotonic(), detector.places.file.database
            recent = [entry for entry in list(self._handled) if now - entry[0] < _WINDOW_S]
            latencies = [latency for _, latency, _ in recent] or [0.0]
            values = {
                "input_rate_hz": round(
                    sum(now - then < _WINDOW_S for then in self._arrivals) / _WINDOW_S, 1
                ),
                "processed_rate_hz": round(len(recent) / _WINDOW_S, 1),
                "latency_median_ms": round(statistics.median(latencies), 1),
                "latency_max_ms": round(max(latencies), 1),
                "received": self._received,
                **{outcome.value: self._outcomes[outcome.value] for outcome in Outcome},
                "closures_published": self._closures,
                "last_pose_kind": self._pose_kind,
                "device": detector.device,
                "map": database.path or "scratch (lost at exit unless saved with ~/save_map)",
                "keyframes": len(detector.places.viewed),
                "map_bytes": database.size_bytes,
                **dict(inputs.sync.counts),
                **extra,
            }
            errors = [database.problem] if database.problem else []
            if now - self._error_s < _WINDOW_S:
                errors.append(self._error)
            if now - self._heard_s > _SILENCE_S:
                errors.append(f"no images: {inputs.why_no_images()}")
            faults = [fault for _, _, fault in recent if fault and fault not in errors]
            warnings = [*faults[-1:], *inputs.problems().values()]
            status.level = (
                DiagnosticStatus.ERROR
                if errors
                else DiagnosticStatus.WARN
                if warnings
                else DiagnosticStatus.OK
            )
            status.message = "; ".join(errors + warnings) or "running"
            if (errors or warnings) and now - self._logged_s > 30:
                self._node.get_logger().warning(status.message)
                self._logged_s = now
        status.values = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)
