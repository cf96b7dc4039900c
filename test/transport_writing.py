"""Messages as the image_transport plugins write them, and real H.264 and H.265 streams."""

import gzip
import io
import struct
from dataclasses import dataclass
from functools import cache

import av
import cv2
import numpy as np
from bag_writing import head

from vpr_ros.simulation.messages import message

WIDTH = 96
HEIGHT = 64
PERIOD_S = 0.1
_X265 = "log-level=none:pools=none:frame-threads=1:scenecut=0:keyint=10:min-keyint=10:"
_X264 = "scenecut=0:keyint=10:min-keyint=10:"
# The encoder and its settings, by a name for the kind of stream.
STREAMS = {
    "h264": ("libx264", _X264 + "bframes=0"),
    "h264 b-frames": ("libx264", _X264 + "bframes=3:b-adapt=0"),
    "h264 open groups": ("libx264", _X264 + "bframes=3:b-adapt=0:open-gop=1"),
    "h264 long groups": ("libx264", "scenecut=0:keyint=33:bframes=0:cqm=jvt"),
    "h264 gradual refresh": ("libx264", _X264 + "bframes=0:intra-refresh=1:ref=1"),
    "h265": ("libx265", _X265 + "bframes=0:open-gop=0"),
    "h265 b-frames": ("libx265", _X265 + "bframes=3:b-adapt=0:open-gop=0"),
    "h265 open groups": ("libx265", _X265 + "bframes=3:b-adapt=0:open-gop=1"),
}


def compressed(header, form, data):
    data = np.frombuffer(bytes(data), np.uint8)
    return message("sensor_msgs/CompressedImage", header, form, data)


def zstd(image, pack=gzip.compress):
    encoding = image.encoding.encode()
    fields = (image.height, image.width, image.is_bigendian, image.step, len(encoding))
    data = struct.pack("<IIBII", *fields) + encoding + pack(image.data.tobytes())
    return compressed(image.header, "zstd", data)


def rvl(pixels):
    """Pixel by pixel, as the paper describes it."""
    digits = []

    def put(number):
        while number > 7:
            digits.append(8 + number % 8)
            number //= 8
        digits.append(number)

    values = pixels.ravel().tolist()
    previous = 0
    at = 0
    while at < len(values):
        first = next((i for i in range(at, len(values)) if values[i]), len(values))
        end = next((i for i in range(first, len(values)) if not values[i]), len(values))
        put(first - at)
        put(end - first)
        for value in values[first:end]:
            change = value - previous
            put(2 * change if change >= 0 else -2 * change - 1)
            previous = value
        at = end
    text = "".join(f"{digit:x}" for digit in digits)
    words = [int(text[i : i + 8].ljust(8, "0"), 16) for i in range(0, len(text), 8)]
    return struct.pack(f"<II{len(words)}I", pixels.shape[1], pixels.shape[0], *words)


def scene(number, size=(WIDTH, HEIGHT)):
    """A view that slides over a texture, so that every picture differs from all others."""
    blobs = np.random.default_rng(0).integers(0, 256, (16, 96, 3), dtype=np.uint8)
    wall = cv2.resize(blobs, (6 * size[0], size[1]), interpolation=cv2.INTER_CUBIC)
    return np.ascontiguousarray(wall[:, 5 * number : 5 * number + size[0]])


@dataclass(frozen=True)
class Coded:
    number: int  # of its picture
    data: bytes
    is_key: bool


@cache
def encoded(kind, count=40, size=(WIDTH, HEIGHT)):
    """In the order of sending."""
    name, settings = STREAMS[kind]
    encoder = av.CodecContext.create(name, "w")
    encoder.width, encoder.height = size
    encoder.pix_fmt = "yuv420p"
    encoder.thread_count = 1
    encoder.options = {"preset": "veryfast", "crf": "18", f"{name[3:]}-params": settings}
    packets = []
    for number in range(count):
        frame = av.VideoFrame.from_ndarray(scene(number, size), "bgr24").reformat(format="yuv420p")
        frame.pts = number
        packets += encoder.encode(frame)
    packets += encoder.encode(None)
    return [Coded(each.pts, bytes(each), each.is_keyframe) for each in packets]


@cache
def played(kind):
    """The pictures of the whole stream, as FFmpeg plays it from a file."""
    file = io.BytesIO(b"".join(each.data for each in encoded(kind)))
    with av.open(file, format="h264" if "h264" in kind else "hevc") as container:
        return [frame.to_ndarray(format="bgr24") for frame in container.decode()]


def as_compressed(coded, label="h264", period_s=PERIOD_S):
    return compressed(head(coded.number * period_s), label, coded.data)


def as_foxglove(coded, label="h264"):
    header = head(coded.number * PERIOD_S)
    data = np.frombuffer(coded.data, np.uint8)
    return message("foxglove_msgs/CompressedVideo", header.stamp, header.frame_id, data, label)


def as_ffmpeg(coded, label="libx264"):
    return message(
        "ffmpeg_image_transport_msgs/FFMPEGPacket",
        header=head(coded.number * PERIOD_S),
        width=WIDTH,
        height=HEIGHT,
        encoding=label,
        pts=coded.number,
        flags=int(coded.is_key),
        is_bigendian=False,
        data=np.frombuffer(coded.data, np.uint8),
    )
