"""Explains why no images come."""

from rclpy.node import Node

from vpr_ros.io.images.transports import MESSAGE_TYPES, THEORA_PACKET, base_topic
from vpr_ros.nodes.common.topics import Stream

_IMAGE_TYPES = (*MESSAGE_TYPES.values(), THEORA_PACKET)
_TRANSPORTS = [name for name in MESSAGE_TYPES if name != "compressedDepth"]


def explain(node: Node, stream: Stream, transport: str) -> str:
    types = _published_images(node)
    names = ", ".join(sorted(types)) or "none"
    return f"{_cause(stream, transport, types)}. Image topics: {names}"


def _published_images(node: Node) -> dict[str, str]:
    """The type of each image topic that has a publisher, without the match images."""
    types = {}
    for name, _ in node.get_topic_names_and_types():
        if name.endswith("/match_image"):
            continue
        for publisher in node.get_publishers_info_by_topic(name):
            if publisher.topic_type in _IMAGE_TYPES:
                types[name] = publisher.topic_type
    return types


def _cause(stream: Stream, own: str, types: dict[str, str]) -> str:
    for topic in (stream.topic, stream.bare_topic):
        if types.get(topic) == MESSAGE_TYPES[own]:
            return (
                f"{topic} has a publisher, but no image arrives: the camera is silent, or large "
                "best-effort images are being lost (use config/fastdds_large_images.xml)"
            )

    given = stream.bare_topic or stream.topic
    base = base_topic(given)
    offered = [name for name in sorted(types) if base_topic(name) == base]
    for other in _TRANSPORTS:
        usual = base if other == "raw" else f"{base}/{other}"
        if types.get(usual) == MESSAGE_TYPES[other]:
            return _advice(base, other, own, is_given=given in (base, usual))
    # depthai-ros, for one, publishes FFMPEGPacket on a topic that ends in /compressed.
    for name in offered:
        fitting = [other for other in _TRANSPORTS if MESSAGE_TYPES[other] == types[name]]
        if fitting and not name.endswith("/compressedDepth"):
            return _advice(name, fitting[0], own, is_given=name == given)
    if any(types[name] == THEORA_PACKET for name in offered):
        return f"{base} is published only as Theora, which is not supported"
    return f"nothing publishes images on {stream.topic}"


def _advice(topic: str, transport: str, own: str, is_given: bool) -> str:
    settings = [] if is_given else [f"image:={topic}"]
    if transport == own:
        return f"the camera is published on {topic}: set image:={topic}"
    settings.append(f"image_transport:={transport}")
    return f"{topic} is published {transport}, not {own}: set {' '.join(settings)}"
