"""pose_graph_node: a reference back end that corrects odometry with metric closures."""

from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped, TransformStamped
from nav_msgs.msg import Path
from rclpy.node import Node

import vpr_ros.msg as msg
from vpr_ros.backend.edges import Edge
from vpr_ros.backend.pose_graph import PoseGraph
from vpr_ros.config import PoseGraphConfig
from vpr_ros.core.errors import ConfigError
from vpr_ros.core.transforms import inverse
from vpr_ros.nodes import conversions, runtime
from vpr_ros.nodes.conversions import key_of, to_matrix
from vpr_ros.nodes.topics import TFMessage


def add_keyframe(graph: PoseGraph, keyframe: Any) -> bool:
    is_new = bool(keyframe.has_odometry) and key_of(keyframe.id) not in graph
    if is_new:
        graph.add_keyframe(
            key_of(keyframe.id), keyframe.id.session_uid, conversions.odometry_of(keyframe)
        )
    return is_new


def add_closure(graph: PoseGraph, closure: Any) -> bool:
    """Raises ValueError if its pose or covariance is not valid."""
    if closure.pose_kind != closure.POSE_METRIC:
        return False
    match_T_query, covariance = conversions.to_matrices(closure.match_t_query)
    if not (
        np.isfinite(match_T_query).all()
        and np.isfinite(covariance).all()
        and np.linalg.eigvalsh(covariance)[0] > 0
    ):
        raise ValueError("the pose is not finite, or the covariance not positive definite")
    match, query = closure.match, closure.query
    if match.has_map_pose and key_of(match.id) not in graph and match.id.robot == query.id.robot:
        graph.fix(key_of(match.id), to_matrix(match.map_t_camera))  # a keyframe of a stored map
    graph.add_closure(Edge(key_of(match.id), key_of(query.id), match_T_query, covariance))
    return True


class PoseGraphNode(Node):
    def __init__(self) -> None:
        super().__init__("pose_graph_node")
        self._config = runtime.declare(self, PoseGraphConfig)
        self._graph = PoseGraph()
        self._graph.optimize()  # fails now if GTSAM is missing
        self._keyframes: list[Any] = []
        self._path: list[PoseStamped] = []
        self._map_T_odom: dict[int, np.ndarray] = {}  # by session
        self._needs_optimizing = False
        self._paths = self.create_publisher(Path, "corrected_path", runtime.latched(1))
        self.create_subscription(
            msg.Keyframe, "keyframes", self._on_keyframe, runtime.latched(10000)
        )
        self.create_subscription(msg.LoopClosure, "loop_closures", self._on_closure, 1000)
        runtime.steady_timer(self, self._config.period_s, self._update)
        if self._config.publish_tf:
            if TFMessage is None:
                raise ConfigError(
                    "parameter publish_tf needs tf2_msgs, which this environment lacks"
                )
            self._tf = self.create_publisher(TFMessage, "/tf", 100)
            runtime.steady_timer(self, 0.05, self._publish_tf)

    def _on_keyframe(self, keyframe: Any) -> None:
        if add_keyframe(self._graph, keyframe):
            previous = self._keyframes[-1] if self._keyframes else keyframe
            awaited = any(edge.b == key_of(keyframe.id) for edge in self._graph.closures[-50:])
            self._needs_optimizing |= awaited or previous.odom_segment != keyframe.odom_segment
            self._keyframes.append(keyframe)

    def _on_closure(self, closure: Any) -> None:
        try:
            self._needs_optimizing |= add_closure(self._graph, closure)
        except ValueError as error:
            self.get_logger().warning(f"Ignoring a closure: {error}")

    def _update(self) -> None:
        optimized = {}
        if self._needs_optimizing:
            optimized, self._needs_optimizing, self._path, self._map_T_odom = (
                self._graph.optimize(),
                False,
                [],
                {},
            )
        if not (fresh := self._keyframes[len(self._path) :]):
            return
        for keyframe in fresh:
            session, odom_T_camera = keyframe.id.session_uid, to_matrix(keyframe.odom_t_camera)
            if key_of(keyframe.id) in optimized:
                self._map_T_odom[session] = optimized[key_of(keyframe.id)] @ inverse(odom_T_camera)
            map_T_base = (
                self._map_T_odom.get(session, np.eye(4))
                @ odom_T_camera
                @ inverse(to_matrix(keyframe.base_t_camera))
            )
            head = conversions.header(conversions.to_ns(keyframe.id.stamp), self._config.map_frame)
            self._path.append(PoseStamped(header=head, pose=conversions.to_pose(map_T_base)))
        self._paths.publish(Path(header=self._path[-1].header, poses=self._path))

    def _publish_tf(self) -> None:
        if self._keyframes:
            latest = self._keyframes[-1]
            stamp_ns = self.get_clock().now().nanoseconds + round(self._config.tf_tolerance_s * 1e9)
            transform = TransformStamped(
                header=conversions.header(stamp_ns, self._config.map_frame)
            )
            transform.child_frame_id = latest.odom_frame_id
            transform.transform = conversions.to_transform(
                self._map_T_odom.get(latest.id.session_uid, np.eye(4))
            )
            self._tf.publish(TFMessage(transforms=[transform]))


def main() -> int:
    return runtime.run(PoseGraphNode)
