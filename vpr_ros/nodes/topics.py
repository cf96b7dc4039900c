"""The names and types of the input topics, shared by the node that listens and the evaluator that replays."""

import importlib
import importlib.util
from dataclasses import dataclass
from typing import Any

from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, NavSatFix

from vpr_ros.config import Config

# Every ROS installation has tf2_msgs; the wheels that `make setup` uses do not.
TFMessage: Any = (
    importlib.import_module("tf2_msgs.msg").TFMessage
    if importlib.util.find_spec("tf2_msgs")
    else None
)


@dataclass(frozen=True)
class Stream:
    topic: str
    kind: Any  # the message class


def input_streams(node: Node, config: Config) -> dict[tuple[str, int], Stream]:
    """By role and camera. Names follow image_transport: a transport is a suffix, and camera_info lies beside."""

    def remapped(name: str, otherwise: str) -> str:
        resolved = node.resolve_topic_name(name)
        return str(
            resolved if resolved != node.resolve_topic_name(name, only_expand=True) else otherwise
        )

    def image(name: str, transport: str) -> Stream:
        if transport == "raw":
            return Stream(node.resolve_topic_name(name), Image)
        base = node.resolve_topic_name(name).removesuffix(f"/{transport}")
        return Stream(remapped(f"{name}/{transport}", f"{base}/{transport}"), CompressedImage)

    def beside(stream: Stream) -> str:
        return stream.topic.removesuffix("/compressed").rsplit("/", 1)[0] + "/camera_info"

    streams = {}
    for camera, name in enumerate(["image", *config.extra_cameras.split()]):
        streams["image", camera] = stream = image(name, config.image_transport)
        streams["camera_info", camera] = Stream(
            beside(stream) if camera else remapped("camera_info", beside(stream)), CameraInfo
        )
    streams["right_image", 0] = right = image("right/image", config.image_transport)
    streams["right_camera_info", 0] = Stream(
        remapped("right/camera_info", beside(right)), CameraInfo
    )
    streams["depth", 0] = image("depth", config.depth_transport)
    streams["odom", 0] = Stream(node.resolve_topic_name("odom"), Odometry)
    streams["fix", 0] = Stream(node.resolve_topic_name("fix"), NavSatFix)
    for role in ("tf", "tf_static") if TFMessage else ():
        streams[role, 0] = Stream(node.resolve_topic_name(f"/{role}"), TFMessage)
    return streams
