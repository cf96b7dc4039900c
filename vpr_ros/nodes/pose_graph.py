"""pose_graph_node: a reference back end that corrects odometry with closures."""

from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped, TransformStamped
from nav_msgs.msg import Path
from rclpy.node import Node

import vpr_ros.msg as msg
from vpr_ros.backend.edges import Edge
from vpr_ros.backend.pose_graph import PoseGraph
from vpr_ros.config import PoseGraphConfig
from vpr_ros.core import durations
from vpr_ros.core.errors import ConfigError
from vpr_ros.core.transforms import inverse
from vpr_ros.nodes import conversions, qos, runtime
from vpr_ros.nodes.conversions import key_of, to_matrix
from vpr_ros.nodes.topics import TFMessage

_TF_PERIOD_S = 0.05  # 20 Hz, a usual rate for map -> odom
# A closure can arrive before its keyframe, but only just. So only the latest ones are searched.
_RECENT_CLOSURES = 50


def add_keyframe(graph: PoseGraph, keyframe: Any) -> bool:
    """Returns whether it was added, for which it must be new and have odometry."""
    key = key_of(keyframe.id)
    if not keyframe.has_odometry or key in graph:
        return False
    graph.add_keyframe(key, keyframe.id.session_uid, conversions.odometry_of(keyframe))
    return True


def add_closure(graph: PoseGraph, closure: Any) -> bool:
    """Returns whether it was added. Raises ValueError if its pose or covariance is not valid."""
    if closure.pose_kind not in (closure.POSE_METRIC, closure.POSE_COARSE):
        return False
    match_T_query, covariance = conversions.to_matrices(closure.match_t_query)
    is_finite = np.isfinite(match_T_query).all() and np.isfinite(covariance).all()
    if not (is_finite and np.linalg.eigvalsh(covariance).min() > 0):
        raise ValueError("the pose is not finite, or the covariance not positive definite")

    match = closure.match
    query = closure.query
    map_T_match = None
    if match.has_map_pose and match.id.robot == query.id.robot:
        map_T_match = to_matrix(match.map_t_camera)
    is_coarse = closure.pose_kind == closure.POSE_COARSE
    edge = Edge(key_of(match.id), key_of(query.id), match_T_query, covariance, is_coarse)
    return graph.add_closure(edge, map_T_match)


def retract(graph: PoseGraph, closure: Any) -> bool:
    """Returns whether the graph had the closure. If not, it will be refused when it comes."""
    return graph.retract(key_of(closure.match.id), key_of(closure.query.id))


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
        runtime.steady_timer(self, self._config.period_s, self._update)
        if self._config.publish_tf:
            if TFMessage is None:
                raise ConfigError(
                    "parameter publish_tf needs tf2_msgs, which this environment lacks"
                )
            self._tf = self.create_publisher(TFMessage, "/tf", qos.STREAM_QUEUE)
            runtime.steady_timer(self, _TF_PERIOD_S, self._publish_tf)

    def _on_keyframe(self, keyframe: Any) -> None:
        if not add_keyframe(self._graph, keyframe):
            return
        key = key_of(keyframe.id)
        is_awaited = any(edge.b == key for edge in self._graph.closures[-_RECENT_CLOSURES:])
        previous = self._keyframes[-1] if self._keyframes else keyframe
        if is_awaited or previous.odom_segment != keyframe.odom_segment:
            self._needs_optimizing = True
        self._keyframes.append(keyframe)

    def _on_closure(self, closure: Any) -> None:
        try:
            if add_closure(self._graph, closure):
                self._needs_optimizing = True
        except ValueError as error:
            self.get_logger().warning(f"Ignoring a closure: {error}")

    def _on_retraction(self, closure: Any) -> None:
        if retract(self._graph, closure):
            self._needs_optimizing = True

    def _update(self) -> None:
        """Extend the path by the new keyframes, or make it anew after an optimization."""
        optimized = {}
        if self._needs_optimizing:
            optimized = self._graph.optimize()
            self._needs_optimizing = False
            self._path = []
            self._map_T_odom = {}

        fresh = self._keyframes[len(self._path) :]
        if not fresh:
            return
        for keyframe in fresh:
            self._extend_path(keyframe, optimized.get(key_of(keyframe.id)))
        self._paths.publish(Path(header=self._path[-1].header, poses=self._path))

    def _extend_path(self, keyframe: Any, map_T_camera: np.ndarray | None) -> None:
        """Without an optimized pose, the keyframe gets its session's latest correction."""
        session = keyframe.id.session_uid
        odom_T_camera = to_matrix(keyframe.odom_t_camera)
        if map_T_camera is not None:
            self._map_T_odom[session] = map_T_camera @ inverse(odom_T_camera)

        map_T_odom = self._map_T_odom.get(session, np.eye(4))
        camera_T_base = inverse(to_matrix(keyframe.base_t_camera))
        map_T_base = map_T_odom @ odom_T_camera @ camera_T_base
        header = conversions.header(conversions.to_ns(keyframe.id.stamp), self._config.map_frame)
        self._path.append(PoseStamped(header=header, pose=conversions.to_pose(map_T_base)))

    def _publish_tf(self) -> None:
        if not self._keyframes:
            return
        latest = self._keyframes[-1]
        map_T_odom = self._map_T_odom.get(latest.id.session_uid, np.eye(4))
        now_ns = self.get_clock().now().nanoseconds
        valid_until_ns = now_ns + durations.to_ns(self._config.tf_tolerance_s)
        transform = TransformStamped(
            header=conversions.header(valid_until_ns, self._config.map_frame),
            child_frame_id=latest.odom_frame_id,
            transform=conversions.to_transform(map_T_odom),
        )
        self._tf.publish(TFMessage(transforms=[transform]))


def main() -> int:
    return runtime.run(PoseGraphNode)
