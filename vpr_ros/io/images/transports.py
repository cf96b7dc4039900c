"""The forms in which image_transport sends a camera's images. Each adds its name to the topic."""

import re

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
COMPRESSED_VIDEO = "foxglove_msgs/msg/CompressedVideo"
THEORA_PACKET = "theora_image_transport/msg/Packet"  # is not read

VIDEO_TYPES = (FFMPEG_PACKET, COMPRESSED_VIDEO)
# By transport. The first of a type is the usual one.
MESSAGE_TYPES = {
    "raw": IMAGE,
    "compressed": COMPRESSED_IMAGE,
    "compressedDepth": COMPRESSED_IMAGE,
    "zstd": COMPRESSED_IMAGE,
    "ffmpeg": FFMPEG_PACKET,
    "foxglove": COMPRESSED_VIDEO,
}

# Drivers that encode video themselves name the topic after the codec.
_SUFFIX = re.compile(r"/(compressed(Depth)?|zstd|ffmpeg|foxglove|theora|h26[45]|hevc)$")


def base_topic(name: str) -> str:
    """The name without its transport."""
    return _SUFFIX.sub("", name)
