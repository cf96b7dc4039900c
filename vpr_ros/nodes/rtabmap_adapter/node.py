"""rtabmap_adapter_node: hands metric closures to RTAB-Map's add_link service."""

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data

import vpr_ros.msg as msg
from vpr_ros.backend.edges import Edge
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import BadMessage, ConfigError
from vpr_ros.core.keyframe import Chain
from vpr_ros.core.transforms import between, compose_covariance
from vpr_ros.filter.policy import LAG
from vpr_ros.io.pairing.timeline import PoseTimeline, Timeline, pose_values, stamp_ns
from vpr_ros.nodes.common import conversions, qos, runtime

# rtabmap::Link::kUserClosure. Type 0, the default, stops RTAB-Map with an assertion.
_USER_CLOSURE = 4
_MAX_OFFSET_NS = NS_PER_S  # from a keyframe to its node; RTAB-Map makes one a second by default
_TOLERANCE_NS = 50_000_000  # from a node to its odometry; a robot moves little in 50 ms
_ODOMETRY_CAPACITY = 4000  # 20 seconds at 200 Hz
_NODE_CAPACITY = 1_000_000  # in effect all of them, since a closure may reach back to any
_FORWARD_EVERY_S = 0.1  # short beside the time between two nodes
# The filter can retract a closure until its camera has had LAG more keyframes. DDS keeps no order
# between topics, so two more pass before that retraction is taken to have come.
_FINAL_AFTER = LAG + 2
_LOG_EVERY_S = 10.0  # Bad odometry must not flood the log.


@dataclass(frozen=True)
class _RtabmapNode:
    id: int
    odom_T_base: np.ndarray


class RtabmapAdapter(Node):
    """RTAB-Map links base frames at the stamps of its own nodes.

    So odometry carries each end of a closure to the nearest node. It has no service that removes
    a link, so a closure waits until the filter can no longer retract it.
    """

    def __init__(self, add_link: Any, info: Any, **options: Any) -> None:
        """`add_link` and `info` are the types AddLink and Info of rtabmap_msgs."""
        super().__init__("rtabmap_adapter_node", **options)
        self._request = add_link.Request
        self._client = self.create_client(add_link, "rtabmap/add_link")

        self._odometry = PoseTimeline(_ODOMETRY_CAPACITY)
        self._nodes: Timeline[_RtabmapNode] = Timeline(_NODE_CAPACITY)
        self._infos: deque[Any] = deque(maxlen=qos.STREAM_QUEUE)  # waiting for odometry
        self._closures: list[Any] = []  # waiting to become final, and for nodes
        self._linked: set[tuple[int, int]] = set()
        self._sent: dict[frozenset, str] = {}  # the name of each closure's link, by its ends
        self._retracted: set[frozenset] = set()  # the ends of each
        # For each session and camera, the numbers of its latest keyframes.
        self._latest: dict[Chain, deque[int]] = defaultdict(lambda: deque(maxlen=_FINAL_AFTER))

        self.create_subscription(info, "info", self._on_info, qos.STREAM_QUEUE)
        self.create_subscription(Odometry, "odom", self._on_odometry, qos_profile_sensor_data)
        self.create_subscription(
            msg.LoopClosure, "loop_closures", self._on_closure, qos.RESULT_QUEUE
        )
        self.create_subscription(
            msg.LoopClosure, "loop_retractions", self._on_retraction, qos.RESULT_QUEUE
        )
        self.create_subscription(msg.Keyframe, "keyframes", self._on_keyframe, qos.RESULT_QUEUE)
        runtime.steady_timer(self, _FORWARD_EVERY_S, self._forward)

    def _on_info(self, info: Any) -> None:
        self._infos.append(info)

    def _on_closure(self, closure: Any) -> None:
        if _is_usable(closure):
            self._closures.append(closure)

    def _on_retraction(self, closure: Any) -> None:
        ends = conversions.ends_of(closure)
        self._retracted.add(ends)
        if ends in self._sent:
            self.get_logger().error(
                "A closure that RTAB-Map already has was retracted: remove link "
                f"{self._sent[ends]} from its database"
            )

    def _on_keyframe(self, keyframe: Any) -> None:
        self._latest[keyframe.id.session_uid, keyframe.id.camera].append(keyframe.id.keyframe)

    def _is_final(self, closure: Any) -> bool:
        query = closure.query.id
        latest = self._latest[query.session_uid, query.camera]
        return len(latest) == _FINAL_AFTER and latest[0] > query.keyframe

    def _on_odometry(self, odometry: Odometry) -> None:
        pose = odometry.pose.pose
        try:
            values = pose_values(pose.position, pose.orientation)
            self._odometry.add(stamp_ns(odometry.header), values)
        except BadMessage as error:
            self.get_logger().warning(
                f"Ignoring odometry: {error}", throttle_duration_sec=_LOG_EVERY_S
            )

    def _forward(self) -> None:
        self._place_nodes()
        if not self._client.service_is_ready():
            return
        waiting = []
        for closure in self._closures:
            if self._is_final(closure) and self._nodes.reached(stamp_ns(closure.header)):
                self._link(closure)
            else:
                waiting.append(closure)
        self._closures = waiting

    def _place_nodes(self) -> None:
        """Give each announced node its pose, once odometry has reached its stamp."""
        while self._infos:
            stamp = stamp_ns(self._infos[0].header)
            if not self._odometry.reached(stamp):
                return
            node_id = self._infos.popleft().ref_id
            odom_T_base = self._odometry.pose_at(stamp, _TOLERANCE_NS)
            if odom_T_base is not None and node_id > 0:
                self._nodes.add(stamp, _RtabmapNode(node_id, odom_T_base))

    def _link(self, closure: Any) -> None:
        if conversions.ends_of(closure) in self._retracted:
            return
        start = self._nearest_node(closure.match)
        end = self._nearest_node(closure.query)
        if start is None or end is None:
            return
        if start.id == end.id or (start.id, end.id) in self._linked:
            return
        self._linked.add((start.id, end.id))
        self._sent[conversions.ends_of(closure)] = f"{start.id} -> {end.id}"

        edge = _edge_between(start, end, closure)
        request = self._request()
        request.link.from_id = start.id
        request.link.to_id = end.id
        request.link.type = _USER_CLOSURE
        request.link.transform = conversions.to_transform(edge.a_T_b)
        request.link.information = np.linalg.inv(edge.local_covariance()).ravel().tolist()
        self._client.call_async(request)
        self.get_logger().info(
            f"Sent link {start.id} -> {end.id}; only RTAB-Map's own log says if it refuses one"
        )

    def _nearest_node(self, keyframe: Any) -> _RtabmapNode | None:
        return self._nodes.nearest(conversions.to_ns(keyframe.id.stamp), _MAX_OFFSET_NS)


def _is_usable(closure: Any) -> bool:
    return bool(
        closure.pose_kind == closure.POSE_METRIC
        and closure.match.has_odometry
        and closure.query.has_odometry
        and closure.match.id.session_uid == closure.query.id.session_uid
    )


def _edge_between(start: _RtabmapNode, end: _RtabmapNode, closure: Any) -> Edge:
    odom_T_match = conversions.to_matrix(closure.match.odom_t_camera)
    odom_T_query = conversions.to_matrix(closure.query.odom_t_camera)
    start_T_match = between(start.odom_T_base, odom_T_match)
    query_T_end = between(odom_T_query, end.odom_T_base)

    match_T_query, covariance = conversions.to_matrices(closure.match_t_query)
    start_T_end = start_T_match @ match_T_query @ query_T_end
    covariance = compose_covariance(start_T_match, match_T_query, covariance, query_T_end)
    return Edge(start.id, end.id, start_T_end, covariance)


def _create() -> RtabmapAdapter:
    try:
        from rtabmap_msgs.msg import Info
        from rtabmap_msgs.srv import AddLink
    except ImportError as error:
        raise ConfigError("the adapter needs the package rtabmap_msgs") from error
    return RtabmapAdapter(AddLink, Info)


def main() -> int:
    return runtime.run(_create)
