"""rtabmap_adapter_node: hands metric closures to RTAB-Map's add_link service."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data

import vpr_ros.msg as msg
from vpr_ros.backend.edges import Edge
from vpr_ros.core.errors import BadMessage, ConfigError
from vpr_ros.core.transforms import between, compose_covariance
from vpr_ros.io.timeline import PoseTimeline, Timeline, pose_values, stamp_ns
from vpr_ros.nodes import conversions, runtime

_USER_CLOSURE = (
    4  # rtabmap::Link::kUserClosure. Type 0, the default, stops RTAB-Map with an assertion.
)
_MAX_OFFSET_NS = 10**9
_TOLERANCE_NS = 50_000_000


@dataclass(frozen=True)
class _RtabmapNode:
    id: int
    odom_T_base: np.ndarray


class RtabmapAdapter(Node):
    """RTAB-Map links base frames at its own nodes' stamps. Odometry carries a closure's ends to the nearest nodes."""

    def __init__(self, add_link: Any, info: Any, **options: Any) -> None:
        """`add_link` and `info` are the types rtabmap_msgs/srv/AddLink and rtabmap_msgs/msg/Info."""
        super().__init__("rtabmap_adapter_node", **options)
        self._request = add_link.Request
        self._client = self.create_client(add_link, "rtabmap/add_link")
        self._odometry = PoseTimeline(4000)
        self._nodes: Timeline[_RtabmapNode] = Timeline(1_000_000)
        self._infos: deque[Any] = deque(maxlen=100)
        self._closures: deque[Any] = deque(maxlen=1000)
        self._linked: set[tuple[int, int]] = set()
        self.create_subscription(info, "info", lambda message: self._infos.append(message), 100)
        self.create_subscription(Odometry, "odom", self._on_odometry, qos_profile_sensor_data)
        self.create_subscription(
            msg.LoopClosure, "loop_closures", lambda message: self._closures.append(message), 1000
        )
        runtime.steady_timer(self, 0.1, self._forward)

    def _on_odometry(self, odometry: Odometry) -> None:
        pose = odometry.pose.pose
        try:
            self._odometry.add(
                stamp_ns(odometry.header), pose_values(pose.position, pose.orientation)
            )
        except BadMessage as error:
            self.get_logger().warning(f"Ignoring odometry: {error}", throttle_duration_sec=10)

    def _forward(self) -> None:
        while self._infos and self._odometry.reached(stamp := stamp_ns(self._infos[0].header)):
            node_id, pose = (
                self._infos.popleft().ref_id,
                self._odometry.pose_at(stamp, _TOLERANCE_NS),
            )
            if pose is not None and node_id > 0:
                self._nodes.add(stamp, _RtabmapNode(node_id, pose))
        while (
            self._closures
            and self._client.service_is_ready()
            and self._nodes.reached(stamp_ns(self._closures[0].header))
        ):
            self._send(self._closures.popleft())

    def _send(self, closure: Any) -> None:
        ends = closure.match, closure.query
        start, end = (
            self._nodes.nearest(conversions.to_ns(keyframe.id.stamp), _MAX_OFFSET_NS)
            for keyframe in ends
        )
        usable = closure.pose_kind == closure.POSE_METRIC and all(
            keyframe.has_odometry for keyframe in ends
        )
        same_run = closure.match.id.session_uid == closure.query.id.session_uid
        if (
            not (usable and same_run and start and end)
            or start.id == end.id
            or (start.id, end.id) in self._linked
        ):
            return
        self._linked.add((start.id, end.id))
        start_T_match = between(
            start.odom_T_base, conversions.to_matrix(closure.match.odom_t_camera)
        )
        query_T_end = between(conversions.to_matrix(closure.query.odom_t_camera), end.odom_T_base)
        match_T_query, covariance = conversions.to_matrices(closure.match_t_query)
        covariance = compose_covariance(start_T_match, match_T_query, covariance, query_T_end)
        edge = Edge(start.id, end.id, start_T_match @ match_T_query @ query_T_end, covariance)

        request = self._request()
        request.link.from_id, request.link.to_id, request.link.type = (
            start.id,
            end.id,
            _USER_CLOSURE,
        )
        request.link.transform = conversions.to_transform(edge.a_T_b)
        request.link.information = np.linalg.inv(edge.local_covariance()).ravel().tolist()
        self._client.call_async(request)
        self.get_logger().info(
            f"Sent link {start.id} -> {end.id}; only RTAB-Map's own log says if it refuses one"
        )


def _create() -> RtabmapAdapter:
    try:
        from rtabmap_msgs.msg import Info
        from rtabmap_msgs.srv import AddLink
    except ImportError as error:
        raise ConfigError("the adapter needs the package rtabmap_msgs") from error
    return RtabmapAdapter(AddLink, Info)


def main() -> int:
    return runtime.run(_create)
