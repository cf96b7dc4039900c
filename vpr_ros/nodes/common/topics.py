"""The input topics, for the node that listens to them and the evaluator that replays them."""

import importlib
import importlib.util
from dataclasses import dataclass
from typing import Any

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, NavSatFix
from std_msgs.msg import String

from vpr_ros.config import Config
from vpr_ros.core.errors import ConfigError
from vpr_ros.io.images import transports
from vpr_ros.io.images.video_stream import import_av
from vpr_ros.msg import HostKeyframe

# Every ROS installation has tf2_msgs; the wheels that `make setup` uses do not.
TFMessage: Any = None
if importlib.util.find_spec("tf2_msgs"):
    TFMessage = importlib.import_module("tf2_msgs.msg").TFMessage

StreamKey = tuple[str, int]  # a role, such as "depth", and a camera's number
MAIN_IMAGE: StreamKey = ("image", 0)
HOST: StreamKey = ("host_keyframes", 0)
ODOMETRY_KINDS = (Odometry, PoseStamped)
# In a serialized message with a header, the stamp follows four bytes that give the byte order.
STAMP_BYTES = slice(4, 12)


@dataclass(frozen=True)
class Stream:
    topic: str
    kind: Any  # the message class
    bare_topic: str = ""  # without the transport, which some drivers leave out


def check_transport(config: Config) -> None:
    """Raises ConfigError, and names the package, if images cannot be received that way here."""
    _message_class(config.image_transport)
    if transports.MESSAGE_TYPES[config.image_transport] in transports.VIDEO_TYPES:
        import_av()


def input_streams(node: Node, config: Config) -> dict[StreamKey, Stream]:
    """Names follow image_transport: a transport is a suffix, and camera_info lies beside."""
    streams = {}
    for camera, name in enumerate(["image", *config.extra_cameras.split()]):
        for role, stream in _camera_streams(node, config, name, camera).items():
            streams[role, camera] = stream

    streams["odom", 0] = Stream(node.resolve_topic_name("odom"), Odometry)
    streams[HOST] = Stream(node.resolve_topic_name("host_keyframes"), HostKeyframe)
    streams["fix", 0] = Stream(node.resolve_topic_name("fix"), NavSatFix)
    streams["zone", 0] = Stream(node.resolve_topic_name("zone"), String)
    if TFMessage:
        # The static links come first, since odometry on tf may need them.
        streams["tf_static", 0] = Stream(node.resolve_topic_name("/tf_static"), TFMessage)
        streams["tf", 0] = Stream(node.resolve_topic_name("/tf"), TFMessage)
    return streams


def _camera_streams(node: Node, config: Config, name: str, camera: int) -> dict[str, Stream]:
    """By role. The names of a further camera's other streams begin with camera1/ or the like."""
    prefix = f"camera{camera}/" if camera else ""
    image = _image_stream(node, name, config.image_transport)
    right = _image_stream(node, f"{prefix}right/image", config.image_transport)
    depth = _image_stream(node, f"{prefix}depth", config.depth_transport)

    def info(name: str, otherwise: str) -> Stream:
        return Stream(_remapped(node, f"{prefix}{name}camera_info", otherwise), CameraInfo)

    image_info = info("", _info_beside(image))
    beside_depth = _info_beside(depth)
    if beside_depth in (image_info.topic, _info_beside(image)):
        beside_depth = node.resolve_topic_name(f"{prefix}depth/camera_info")
    return {
        "image": image,
        "camera_info": image_info,
        "right_image": right,
        "right_camera_info": info("right/", _info_beside(right)),
        "depth": depth,
        "depth_camera_info": info("depth/", beside_depth),
    }


def _remapped(node: Node, name: str, otherwise: str) -> str:
    """The topic that the user has remapped `name` to, or `otherwise` if there is none."""
    resolved = node.resolve_topic_name(name)
    if resolved == node.resolve_topic_name(name, only_expand=True):
        return otherwise
    return str(resolved)


def _message_class(transport: str) -> Any:
    package, _, name = transports.MESSAGE_TYPES[transport].split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError):
        raise ConfigError(
            f"the transport {transport} needs {name} from the ROS package {package}: "
            f"apt install ros-$ROS_DISTRO-{package.replace('_', '-')}"
        ) from None


def _image_stream(node: Node, name: str, transport: str) -> Stream:
    topic = node.resolve_topic_name(name)
    kind = _message_class(transport)
    if transport == "raw":
        return Stream(topic, kind)
    suffix = f"/{transport}"
    with_suffix = topic.removesuffix(suffix) + suffix
    return Stream(_remapped(node, name + suffix, otherwise=with_suffix), kind, bare_topic=topic)


def _info_beside(image: Stream) -> str:
    base = transports.base_topic(image.bare_topic or image.topic)
    if not image.topic.startswith(f"{base}/"):  # The transport's own topic is remapped.
        base = transports.base_topic(image.topic)
    namespace, _, _ = base.rpartition("/")
    return f"{namespace}/camera_info"
