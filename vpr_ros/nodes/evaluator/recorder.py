"""Collects what a loop_closure_node publishes, and writes it as a run folder."""

import time
from collections import defaultdict, deque
from functools import partial
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

import vpr_ros.msg as msg
from vpr_ros.backend.live_graph import LiveGraph
from vpr_ros.io.results import ClosureRow, End, FrameRow, Ranked, RunFiles
from vpr_ros.io.trajectories import write_tum
from vpr_ros.maps.poses import can_optimize
from vpr_ros.nodes.common import conversions, qos
from vpr_ros.nodes.common.conversions import ends_of, key_of, to_ns
from vpr_ros.nodes.common.graph_messages import link_of, vertex_of


class Recorder:
    def __init__(self, node: Node) -> None:
        self.files = RunFiles()
        self.device = "unknown"
        self.heard_s = time.monotonic()
        # When each image that has no outcome yet was sent, by stamp and camera.
        self._sent_s: dict[tuple[int, int], deque[float]] = defaultdict(deque)
        self._keyframes: list[Any] = []  # the main camera's
        self._closures: list[Any] = []
        self._retracted: set[frozenset] = set()  # the ends of each; it may overtake its closure
        self._graph = LiveGraph()
        self._owed = 0  # messages that outcomes have announced, but that have not come

        subscribe = partial(node.create_subscription, qos_profile=qos.RESULT_QUEUE)
        self.subscriptions = [
            subscribe(msg.FrameOutcome, "frame_outcomes", self._on_outcome),
            subscribe(msg.LoopClosure, "loop_closures", self._on_closure),
            subscribe(msg.LoopClosure, "loop_retractions", self._on_retraction),
            subscribe(msg.LoopCandidates, "loop_candidates", self._on_candidates),
            subscribe(msg.Keyframe, "keyframes", self._on_keyframe),
        ]
        node.create_subscription(
            DiagnosticArray, "/diagnostics", self._on_diagnostics, qos.SHORT_QUEUE
        )

    def expect(self, stamp_ns: int, camera: int) -> None:
        self._sent_s[stamp_ns, camera].append(time.monotonic())

    def is_up_to_date(self, waiting: int = 0) -> bool:
        """But for so many images that wait for the rest of their rig."""
        return sum(map(len, self._sent_s.values())) <= waiting and self._owed <= 0

    def _on_outcome(self, outcome: Any) -> None:
        self.heard_s = time.monotonic()
        stamp_ns = to_ns(outcome.header.stamp)
        camera = outcome.id.camera
        sent_s = self._sent_s.get((stamp_ns, camera))
        if sent_s is None:
            return
        latency_ms = 1e3 * (self.heard_s - sent_s.popleft())
        if not sent_s:
            del self._sent_s[stamp_ns, camera]

        was_processed = outcome.outcome not in ("dropped", "failed")
        row = FrameRow(
            stamp_ns=stamp_ns,
            camera=camera,
            outcome=outcome.outcome,
            ms=outcome.processing_ms if was_processed else None,
            stage_ms=dict(zip(outcome.stages, outcome.stage_ms, strict=True)),
            end=_end(outcome.id) if outcome.is_keyframe else None,
            latency_ms=latency_ms,
        )
        self.files.frames.append(row)

        self._owed += outcome.closures + outcome.retractions
        if outcome.is_keyframe:
            self._owed += 2  # the keyframe and its candidates

    def _on_closure(self, closure: Any) -> None:
        self._owed -= 1
        self._closures.append(closure)
        link = link_of(closure)
        if link:
            self._graph.add_closure(link)

    def _on_retraction(self, closure: Any) -> None:
        self._owed -= 1
        self._retracted.add(ends_of(closure))
        self._graph.retract(ends_of(closure))

    def _closure_row(self, closure: Any) -> ClosureRow:
        match_T_query, covariance = conversions.to_matrices(closure.match_t_query)
        return ClosureRow(
            query=_end(closure.query.id),
            match=_end(closure.match.id),
            score=closure.score,
            inliers=closure.inliers,
            pose_kind=conversions.POSE_KINDS[closure.pose_kind].value,
            match_T_query=match_T_query,
            covariance=covariance,
            probability=closure.probability,
            is_retracted=ends_of(closure) in self._retracted,
        )

    def _on_candidates(self, message: Any) -> None:
        self._owed -= 1
        ranked = [
            Ranked(to_ns(each.match.stamp), each.score, each.probability)
            for each in message.candidates
        ]
        stamp_ns = to_ns(message.header.stamp)
        self.files.add_ranking("verified", stamp_ns, ranked)
        for stage, found in (("descriptor", message.by_descriptor), ("tree", message.by_words)):
            ranked = [Ranked(to_ns(each.match.stamp), each.score) for each in found]
            self.files.add_ranking(stage, stamp_ns, ranked)

    def _on_keyframe(self, keyframe: Any) -> None:
        self._owed -= 1
        vertex = vertex_of(keyframe)
        if vertex and self._graph.add_keyframe(vertex) and keyframe.id.camera == 0:
            self._keyframes.append(keyframe)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            values = {entry.key: entry.value for entry in status.values}
            if "closures_published" in values:
                self.device = values["device"]

    def write(self, out: Path, settings: str, info: dict[str, Any]) -> None:
        for (stamp_ns, camera), unanswered in self._sent_s.items():
            lost = FrameRow(stamp_ns, camera, "lost_in_transport", ms=None, stage_ms={})
            self.files.frames += [lost] * len(unanswered)
        self.files.closures = [self._closure_row(closure) for closure in self._closures]
        self.files.write(out, settings, info | {"device": self.device})
        if self._keyframes:
            self._write_trajectories(out)

    def _write_trajectories(self, out: Path) -> None:
        stamps = {key_of(keyframe.id): to_ns(keyframe.id.stamp) for keyframe in self._keyframes}
        driven = [conversions.to_matrix(keyframe.odom_t_camera) for keyframe in self._keyframes]
        write_tum(out / "odometry.txt", stamps.values(), driven)

        if can_optimize():
            self._graph.solve()
            poses = self._graph.poses
            placed = [key for key in stamps if key in poses]
            write_tum(
                out / "trajectory.txt",
                [stamps[key] for key in placed],
                [poses[key] for key in placed],
            )


def _end(identity: Any) -> End:
    return End(to_ns(identity.stamp), identity.keyframe, identity.session, identity.camera)
