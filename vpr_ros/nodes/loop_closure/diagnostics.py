"""Counts what the node does, and says what is wrong, on /diagnostics and in the log."""

import math
import statistics
import threading
import time
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node

from vpr_ros.core.fault import Fault, FaultKind
from vpr_ros.core.keyframe import Chain
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.passwords import is_store
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.nodes.common.status import Status
from vpr_ros.nodes.loop_closure.inputs.sensors import Inputs
from vpr_ros.result import Result

_WINDOW_S = 5.0  # Rates, latencies and errors cover this time: several reports, but still current.
_MAX_FRAMES = 1000  # enough for the window at 200 Hz
_SILENCE_S = 3.0  # Even a slow camera should have sent an image by then.


@dataclass(frozen=True)
class _HandledFrame:
    finished_s: float
    latency_ms: float
    fault: str  # empty if there was none


class Diagnostics:
    """All its times are those of time.monotonic()."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._status = Status(node)

        self._received = 0
        self._closures = 0
        self._retractions = 0
        self._outcomes: Counter[str] = Counter()
        self._counting = threading.Lock()  # Several threads count outcomes.
        self._pose_kind = "none"
        self._arrivals_s: deque[float] = deque(maxlen=_MAX_FRAMES)
        self._handled: deque[_HandledFrame] = deque(maxlen=_MAX_FRAMES)

        self._heard_s = time.monotonic()
        self._logged_faults: set[tuple[Chain, FaultKind]] = set()
        self._heard_notes: list[str] = []  # at the previous report
        self._logged_notes: set[str] = set()
        self._error = ""
        self._error_s = -math.inf

    def listening(self) -> None:
        self._heard_s = time.monotonic()

    def received(self) -> None:
        self._received += 1
        self.listening()
        self._arrivals_s.append(self._heard_s)

    def count(self, outcome: Outcome) -> None:
        with self._counting:
            self._outcomes[outcome.value] += 1

    def handled(self, result: Result, arrived_s: float) -> None:
        self.count(result.outcome)
        self._closures += len(result.closures)
        self._retractions += len(result.retractions)
        if result.closures:
            self._pose_kind = result.closures[-1].pose.kind.value
        for fault in result.faults:
            if (fault.chain, fault.kind) not in self._logged_faults:
                self._logged_faults.add((fault.chain, fault.kind))
                self._node.get_logger().warning(fault.note)
        now = time.monotonic()
        latency_ms = 1e3 * (now - arrived_s)
        self._handled.append(_HandledFrame(now, latency_ms, result.detail))

    def failed(self, cause: str) -> None:
        self._error = cause
        self._error_s = time.monotonic()

    def publish(
        self,
        detector: LoopDetector | None,
        inputs: Inputs | None,
        extra: Mapping[str, object],
        extra_warnings: list[str],
    ) -> None:
        """Empty warnings are none."""
        if not (detector and inputs):
            self._status.publish(DiagnosticStatus.WARN, "not active", {})
            return
        now = time.monotonic()
        handled = list(self._handled)  # a copy, since the worker's thread adds to it
        recent = [frame for frame in handled if now - frame.finished_s < _WINDOW_S]

        values = {
            **self._speeds(recent, now),
            **self._totals(detector),
            "lost_in_transport": inputs.lost_frames,
            "zone": inputs.sync.zone or "",
            **dict(inputs.sync.counts),
            **extra,
        }
        uplink = detector.pipeline.maps.uplink
        if uplink:
            values["keyframes_not_pushed"] = uplink.waiting_keyframes

        self._log_notes(detector.notes)
        errors = self._errors(detector, inputs, now)
        faults = [frame.fault for frame in recent if frame.fault]
        warnings = [*faults[-1:], *inputs.problems().values()]
        warnings += [fault.note for fault in _lasting_faults(detector)]
        warnings += [detector.map_warning, *extra_warnings, uplink.problem if uplink else ""]
        warnings = list(filter(None, warnings))

        problems = "; ".join(errors + warnings)
        self._status.publish(_level(errors, warnings), problems or "running", values)
        if problems:
            self._status.log(problems)

    def _log_notes(self, notes: list[str]) -> None:
        """Each once, if it has lasted from one report to the next: camera_info may come late."""
        for note in notes:
            if note in self._heard_notes and note not in self._logged_notes:
                self._logged_notes.add(note)
                self._node.get_logger().warning(f"Note: {note}")
        self._heard_notes = notes

    def _speeds(self, recent: list[_HandledFrame], now: float) -> dict[str, object]:
        arrivals_s = list(self._arrivals_s)  # a copy, since the intake's thread adds to it
        arrivals_s = [then for then in arrivals_s if now - then < _WINDOW_S]
        latencies_ms = [frame.latency_ms for frame in recent] or [0.0]
        return {
            "input_rate_hz": round(len(arrivals_s) / _WINDOW_S, 1),
            "processed_rate_hz": round(len(recent) / _WINDOW_S, 1),
            "latency_median_ms": round(statistics.median(latencies_ms), 1),
            "latency_max_ms": round(max(latencies_ms), 1),
        }

    def _totals(self, detector: LoopDetector) -> dict[str, object]:
        database = detector.places.file.database
        where = database.path or "scratch (lost at exit unless saved with ~/save_map)"
        size_bytes = database.size_bytes
        if is_store(detector.config.map_path):
            where = detector.config.map_path
            size_bytes = 0  # on this robot
        outcomes = {outcome.value: self._outcomes[outcome.value] for outcome in Outcome}
        return {
            "received": self._received,
            **outcomes,
            "closures_published": self._closures,
            "closures_retracted": self._retractions,
            "last_pose_kind": self._pose_kind,
            "sensor_faults": " ".join(fault.kind.value for fault in _lasting_faults(detector)),
            "device": detector.device,
            "map": where,
            "keyframes": detector.searched.view_count,
            "map_bytes": size_bytes,
        }

    def _errors(self, detector: LoopDetector, inputs: Inputs, now: float) -> list[str]:
        errors = []
        map_problem = detector.places.file.database.problem
        if map_problem:
            errors.append(map_problem)
        store_problem = detector.store_problem
        if store_problem:
            errors.append(store_problem)
        if now - self._error_s < _WINDOW_S and self._error != store_problem:
            errors.append(self._error)
        if now - self._heard_s > _SILENCE_S and not inputs.has_host:
            errors.append(f"no images: {inputs.why_no_images()}")
        return errors


def _lasting_faults(detector: LoopDetector) -> list[Fault]:
    uid = detector.pipeline.current.session.uid
    return [each for each in detector.faults if each.session_uid == uid and each.until_ns is None]


def _level(errors: list[str], warnings: list[str]) -> bytes:
    if errors:
        return DiagnosticStatus.ERROR
    if warnings:
        return DiagnosticStatus.WARN
    return DiagnosticStatus.OK
