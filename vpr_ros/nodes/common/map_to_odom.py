"""Publishes map -> odom."""

import numpy as np
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node

from vpr_ros.core import durations
from vpr_ros.core.errors import ConfigError
from vpr_ros.nodes.common import conversions, qos
from vpr_ros.nodes.common.topics import TFMessage

TF_PERIOD_S = 0.05  # 20 Hz, a usual rate for map -> odom


class MapToOdom:
    def __init__(self, node: Node, map_frame: str, tolerance_s: float) -> None:
        if TFMessage is None:
            raise ConfigError("parameter publish_tf needs tf2_msgs, which this environment lacks")
        self._publisher = node.create_publisher(TFMessage, "/tf", qos.STREAM_QUEUE)
        self._map_frame = map_frame
        self._tolerance_ns = durations.to_ns(tolerance_s)

    def publish(self, map_T_odom: np.ndarray, odom_frame: str, now_ns: int) -> None:
        transform = TransformStamped(
            header=conversions.header(now_ns + self._tolerance_ns, self._map_frame),
            child_frame_id=odom_frame,
            transform=conversions.to_transform(map_T_odom),
        )
        self._publisher.publish(TFMessage(transforms=[transform]))
