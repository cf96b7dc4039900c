"""Collects what a loop_closure_node publishes, and writes it as a run folder."""

import time
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

import vpr_ros.msg as msg
from vpr_ros.backend.pose_graph import PoseGraph
from vpr_ros.io.results import ClosureRow, End, FrameRow, RunFiles
from vpr_ros.io.trajectories import write_tum
from vpr_ros.maps.poses import can_optimize
from vpr_ros.nodes import conversions
from vpr_ros.nodes.conversions import key_of, to_ns
from vpr_ros.nodes.pose_graph import add_closure, add_keyframe


class Recorder:
    def __init__(self, node: Node) -> None:
        self.files, self.device = RunFiles(), "unknown"
        self.heard_s = time.monotonic()
        self._sent_s: dict[tuple[int, int], deque[float]] = defaultdict(deque)
        self._keyframes: list[Any] = []
        self._graph = PoseGraph()
        self._owed = 0  # messages that outcomes have announced, but that have not come
        self.subscriptions = [
            node.create_subscription(msg.FrameOutcome, "frame_outcomes", self._on_outcome, 1000),
            node.create_subscription(msg.LoopClosure, "loop_closures", self._on_closure, 1000),
            node.create_subscription(
                msg.LoopCandidates, "loop_candidates", self._on_candidates, 1000
            ),
            node.create_subscription(msg.Keyframe, "keyframes", self._on_keyframe, 1000),
        ]
        node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)

    def expect(self, stamp_ns: int, camera: int) -> None:
        self._sent_s[stamp_ns, camera].append(time.monotonic())

    def is_up_to_date(self) -> bool:
        return not self._sent_s and self._owed <= 0

    def _on_outcome(self, outcome: Any) -> None:
        key, self.heard_s = (to_ns(outcome.header.stamp), outcome.id.camera), time.monotonic()
        if key not in self._sent_s:
            return
        latency_ms = 1e3 * (self.heard_s - self._sent_s[key].popleft())
        if not self._sent_s[key]:
            del self._sent_s[key]
        stages, end = (
            dict(zip(outcome.stages, outcome.stage_ms, strict=True)),
            _end(outcome.id) if outcome.is_keyframe else None,
        )
        ms = None if outcome.outcome in ("dropped", "failed") else outcome.processing_ms
        self.files.frames.append(FrameRow(*key, outcome.outcome, ms, stages, end, latency_ms))
        self._owed += outcome.closures + 2 * outcome.is_keyframe

    def _on_closure(self, closure: Any) -> None:
        self._owed -= 1
        facts = closure.score, closure.inliers, conversions.POSE_KINDS[closure.pose_kind].value
        matrices = conversions.to_matrices(closure.match_t_query)
        self.files.closures.append(
            ClosureRow(_end(closure.query.id), _end(closure.match.id), *facts, *matrices)
        )
        add_closure(self._graph, closure)

    def _on_candidates(self, message: Any) -> None:
        self._owed -= 1
        ranked = (
            (to_ns(candidate.match.stamp), candidate.score) for candidate in message.candidates[:10]
        )
        self.files.add_candidates(to_ns(message.header.stamp), ranked)

    def _on_keyframe(self, keyframe: Any) -> None:
        self._owed -= 1
        if add_keyframe(self._graph, keyframe) and keyframe.id.camera == 0:
            self._keyframes.append(keyframe)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            values = {entry.key: entry.value for entry in status.values}
            if "closures_published" in values:
                self.device = values["device"]

    def write(self, out: Path, settings: str, info: dict[str, Any]) -> None:
        lost = [
            FrameRow(*key, "lost_in_transport", None, {})
            for key, sent in self._sent_s.items()
            for _ in sent
        ]
        self.files.frames += lost
        self.files.write(out, settings, info | {"device": self.device})
        stamps = {key_of(keyframe.id): to_ns(keyframe.id.stamp) for keyframe in self._keyframes}
        if stamps:
            write_tum(
                out / "odometry.txt",
                stamps.values(),
                [conversions.to_matrix(k.odom_t_camera) for k in self._keyframes],
            )
        if stamps and can_optimize():
            poses = self._graph.optimize()
            placed = [key for key in stamps if key in poses]
            write_tum(
                out / "trajectory.txt",
                [stamps[key] for key in placed],
                [poses[key] for key in placed],
            )


def _end(identity: Any) -> End:
    return End(to_ns(identity.stamp), identity.keyframe, identity.session, identity.camera)
