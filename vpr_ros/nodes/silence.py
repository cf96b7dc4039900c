"""Explains why no images come."""

from rclpy.node import Node

_TRANSPORTS = {"sensor_msgs/msg/Image": "raw", "sensor_msgs/msg/CompressedImage": "compressed"}


def explain(node: Node, topic: str, transport: str) -> str:
    transports = _published_images(node)
    names = ", ".join(sorted(transports)) or "none"
    return f"{_cause(topic, transport, transports)}. Image topics: {names}"


def _published_images(node: Node) -> dict[str, str]:
    """The transport of each image topic that has a publisher, without the match images."""
    transports = {}
    for name, _ in node.get_topic_names_and_types():
        if name.endswith("/match_image"):
            continue
        for publisher in node.get_publishers_info_by_topic(name):
            if publisher.topic_type in _TRANSPORTS:
                transports[name] = _TRANSPORTS[publisher.topic_type]
    return transports


def _cause(topic: str, own: str, transports: dict[str, str]) -> str:
    if transports.get(topic) == own:
        return (
            f"{topic} has a publisher, but no image arrives: the camera is silent, or large "
            "best-effort images are being lost (use config/fastdds_large_images.xml)"
        )

    base = topic.removesuffix("/compressed")
    for name in (base, f"{base}/compressed"):
        other = transports.get(name)
        if other and other != own:
            return f"{base} is published {other}, not {own}: set image_transport:={other}"
    return f"nothing publishes images on {topic}"
