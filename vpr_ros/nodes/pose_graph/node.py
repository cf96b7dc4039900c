"""pose_graph_node: a back end that corrects odometry with closures."""

from functools import partial
from typing import Any

from nav_msgs.msg import Path
from rclpy.node import Node

import vpr_ros.msg as msg
from vpr_ros.backend.optimizer import import_gtsam
from vpr_ros.config import TOPIC_NAME, PoseGraphConfig
from vpr_ros.nodes.common import qos, runtime
from vpr_ros.nodes.common.conversions import ends_of
from vpr_ros.nodes.common.graph_messages import link_of, vertex_of
from vpr_ros.nodes.common.map_to_odom import TF_PERIOD_S, MapToOdom
from vpr_ros.nodes.pose_graph.graph_solver import Answer, News, SolverProcess
from vpr_ros.nodes.pose_graph.history_reader import HistoryReader

_MAX_HISTORIES = 64  # bounds what other robots can make this node follow
_LOG_EVERY_S = 5.0
_REMIND_EVERY_S = 60.0


class PoseGraphNode(Node):
    def __init__(self) -> None:
        super().__init__("pose_graph_node")
        config = runtime.declare(self, PoseGraphConfig)
        import_gtsam()  # fails now if it is missing
        self._tf = None
        if config.publish_tf:
            self._tf = MapToOdom(self, config.map_frame, config.tf_tolerance_s)
        self._solver = SolverProcess(config)
        self._news = News()
        self._latest: Any = None  # keyframe with odometry
        self._answer: Answer | None = None
        self._path: bytes | None = None  # the latest, serialized
        self._subscribers = 0
        self._histories: dict[str, HistoryReader] = {}  # by service

        self._paths = self.create_publisher(Path, "corrected_path", qos.latched(1))
        self.create_subscription(
            msg.Keyframe, "keyframes", self._on_keyframe, qos.latched(qos.KEYFRAME_HISTORY)
        )
        self.create_subscription(
            msg.LoopClosure, "loop_closures", self._on_closure, qos.RESULT_QUEUE
        )
        self.create_subscription(
            msg.LoopClosure, "loop_retractions", self._on_retraction, qos.RESULT_QUEUE
        )
        runtime.steady_timer(self, config.period_s, self._update)
        runtime.steady_timer(self, TF_PERIOD_S, self._publish)

    def _on_keyframe(self, keyframe: Any) -> None:
        self._follow(keyframe.history_service, is_own=True)
        if self._add_keyframe(keyframe, is_own=True):
            self._latest = keyframe

    def _add_keyframe(self, keyframe: Any, is_own: bool) -> bool:
        try:
            vertex = vertex_of(keyframe, is_own)
        except ValueError as error:
            self._ignore(error)
            return False
        if vertex:
            self._news.vertices.append(vertex)
        return vertex is not None

    def _on_closure(self, closure: Any) -> None:
        try:
            link = link_of(closure)
        except ValueError as error:
            self._ignore(error)
            return
        if link:
            self._news.links.append(link)

    def _on_retraction(self, closure: Any) -> None:
        self._news.retractions.append(ends_of(closure))

    def _ignore(self, error: ValueError) -> None:
        self.get_logger().warning(f"Ignored: {error}", throttle_duration_sec=_LOG_EVERY_S)

    def _follow(self, service: str, is_own: bool) -> None:
        has_room = len(self._histories) < _MAX_HISTORIES
        if service not in self._histories and has_room and TOPIC_NAME.fullmatch(service):
            self._histories[service] = HistoryReader(self, service, partial(self._on_page, is_own))

    def _on_page(self, is_own: bool, page: Any) -> None:
        for keyframe in page.keyframes:
            self._add_keyframe(keyframe, is_own)
        for closure in page.closures:
            self._on_closure(closure)
        for closure in page.retractions:
            self._on_retraction(closure)
        for service in page.peers:
            self._follow(service, is_own=False)

    def _update(self) -> None:
        for history in self._histories.values():
            history.poll()
        self._repeat_path_for_newcomers()
        if self._latest is None or self._solver.is_busy or not self._knows_enough():
            return
        self._news.session = self._latest.id.session_uid
        self._solver.start(self._news)
        self._news = News()

    def _repeat_path_for_newcomers(self) -> None:
        """While the robot stands, no new path comes, and not every subscriber asks for the last."""
        subscribers = self._paths.get_subscription_count()
        if self._path and subscribers > self._subscribers:
            self._paths.publish(self._path)
        self._subscribers = subscribers

    def _knows_enough(self) -> bool:
        """A first answer without the closures so far would be plain odometry."""
        if self._answer:
            return True
        if any(history.is_worth_waiting_for() for history in self._histories.values()):
            return False
        for service, history in self._histories.items():
            if not history.has_caught_up:
                self.get_logger().warning(f"{service} is silent, so earlier closures are missing")
        return True

    def _publish(self) -> None:
        answer = self._solver.answer()
        if answer:
            self._answer = answer
        if answer and answer.map_T_odom is None:
            text = "No path yet: waiting for a closure with the stored map"
            self.get_logger().info(text, throttle_duration_sec=_REMIND_EVERY_S)
        if answer and answer.path:
            self._path = answer.path
            self._paths.publish(answer.path)

        answer = self._answer
        is_current = answer and answer.session == self._latest.id.session_uid
        if self._tf and answer and is_current and answer.map_T_odom is not None:
            now_ns = self.get_clock().now().nanoseconds
            self._tf.publish(answer.map_T_odom, self._latest.odom_frame_id, now_ns)


def main() -> int:
    return runtime.run(PoseGraphNode)
