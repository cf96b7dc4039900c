"""The form in which evaluator_node sends a bag's messages, and the parameters that announce it."""

import array
import struct
from contextlib import suppress
from typing import Any

from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image

from vpr_ros.config import Config
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.core.transforms import to_xyz_quat
from vpr_ros.features.pictures import load_pictures
from vpr_ros.features.stereo_reading import read_as_shown
from vpr_ros.io.bags.bag import BagMessage
from vpr_ros.io.bags.recording import PICTURE_ROLES, BagRecording
from vpr_ros.io.calibration.calibrator import Calibrator
from vpr_ros.io.images.decoding import decode_image
from vpr_ros.io.images.transports import COMPRESSED_IMAGE, IMAGE
from vpr_ros.io.pairing.timeline import stamp_ns
from vpr_ros.nodes.common import conversions
from vpr_ros.nodes.common.topics import STAMP_BYTES, TFMessage


def parameters(recording: BagRecording, detector: Config) -> dict[str, Any]:
    """Those that tell the detector in what form this bag's images come."""
    depths = [topic for (role, _), topic in recording.topics.items() if role == "depth"]
    is_depth_compressed = any(topic.msgtype == COMPRESSED_IMAGE for topic in depths)
    if is_depth_compressed and not all(topic.msgtype == COMPRESSED_IMAGE for topic in depths):
        raise InputError("the node takes all cameras' depth in one transport: use `vpr evaluate`")
    extra_cameras = [f"camera{number}/image" for number in range(1, len(recording.rectified))]
    changes: dict[str, Any] = {
        "image_transport": _image_transport(recording),
        "depth_transport": "compressedDepth" if is_depth_compressed else "raw",
        "rectified": "yes" if _is_rectified(recording, detector) else "no",
        "extra_cameras": " ".join(extra_cameras),
    }
    if TFMessage is None and ("tf_static", 0) in recording.topics:
        mountings = _first_mountings(recording)
        if any(mountings):
            changes["camera_mounting"] = ";".join(mountings)
    return changes


def serialized(message: BagMessage, sends_raw: bool) -> bytes:
    """In the form that the detector was told to expect. Raises BadMessage."""
    decoded = message.decode()
    if sends_raw and message.role in PICTURE_ROLES and message.topic.msgtype != IMAGE:
        data = bytes(serialize_message(_raw_image(decoded)))
    else:
        data = bytes(message.cdr())
    if message.role in (*PICTURE_ROLES, "depth") and data[STAMP_BYTES] == bytes(8):
        return _with_stamp(data, sent_stamp_ns(message))
    return data


def sent_stamp_ns(message: BagMessage) -> int:
    """As `vpr` reads it. The node would take even a true zero for a missing stamp."""
    return message.stamp_ns or 1


def _image_transport(recording: BagRecording) -> str:
    """Video and a mixture of transports are replayed as raw images.

    Packets could not be replayed in lock-step, as a picture may need later ones.
    """
    topics = [topic for (role, _), topic in recording.topics.items() if role in PICTURE_ROLES]
    is_compressed = all(topic.msgtype == COMPRESSED_IMAGE for topic in topics)
    return "compressed" if is_compressed and not recording.videos else "raw"


def _raw_image(message: Any) -> Image:
    pixels = decode_image(message)
    return Image(
        header=conversions.header(stamp_ns(message.header), message.header.frame_id),
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding="bgr8" if pixels.ndim == 3 else "mono8",
        step=pixels[0].nbytes,
        data=array.array("B", pixels.tobytes()),
    )


def _is_rectified(recording: BagRecording, detector: Config) -> bool:
    """As the command line would take the first image, since the node does not see its topic."""
    frame = next(frame for frame in recording.frames() if frame.camera == 0)
    calibrator = Calibrator(detector)
    frame = calibrator.calibrated(frame)
    with suppress(BadMessage):
        frame = read_as_shown(load_pictures(frame), calibrator).frame
    return frame.is_rectified


def _first_mountings(recording: BagRecording) -> list[str]:
    """Each camera's, as the parameter camera_mounting takes it. Empty where there is none."""
    mountings = [""] * recording.camera_count
    for frame in recording.frames():
        if frame.base_T_camera is not None and not mountings[frame.camera]:
            mountings[frame.camera] = " ".join(map(repr, to_xyz_quat(frame.base_T_camera)))
        if all(mountings):
            break
    return mountings


def _with_stamp(data: bytes, time_ns: int) -> bytes:
    is_little_endian = data[1] != 0
    layout = "<iI" if is_little_endian else ">iI"
    seconds, nanoseconds = divmod(time_ns, NS_PER_S)
    stamped = bytearray(data)
    stamped[STAMP_BYTES] = struct.pack(layout, seconds, nanoseconds)
    return bytes(stamped)
