"""Small real bags, in each of the formats."""

import numpy as np
from rosbags import rosbag1, rosbag2

from vpr_ros.core import transforms
from vpr_ros.io.bags.bag import typestore
from vpr_ros.simulation import messages, pinhole

T0 = 1_700_000_000 * 10**9


def ns(seconds):
    return T0 + round(seconds * 1e9)


def head(seconds, frame="camera"):
    return messages.header(ns(seconds), frame)


def at(x, y=0.0, z=0.0, yaw=0.0):
    quaternion = [0, 0, np.sin(yaw / 2), np.cos(yaw / 2)]
    return transforms.from_xyz_quat([x, y, z, *quaternion])


def raw_image(header, pixels, encoding, padding=0, big_endian=False):
    dtype = pixels.dtype.newbyteorder(">" if big_endian else "<")
    rows = pixels.astype(dtype).reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
    size = pixels.shape[:2]
    return messages.message(
        "sensor_msgs/Image", header, *size, encoding, int(big_endian), rows.shape[1], rows.ravel()
    )


def grey(seconds, level=0, frame="camera", size=(24, 32)):
    pixels = np.random.default_rng(level).integers(0, 255, size, dtype=np.uint8)
    pixels[0, 0] = level
    return raw_image(head(seconds, frame), pixels, "mono8")


def depth(seconds, metres=1.0, frame="camera"):
    return raw_image(head(seconds, frame), np.full((24, 32), metres, np.float32), "32FC1")


def info(seconds):
    return messages.camera_info(head(seconds), pinhole(32, 24))


def odom(seconds, x, yaw=0.0):
    return messages.odometry(head(seconds, "odom"), "base", at(x, yaw=yaw))


def tf(seconds, parent, child, pose):
    return messages.tf(head(seconds, parent), child, pose)


def fix(seconds, latitude, longitude=8.0, status=0):
    state = messages.message("sensor_msgs/NavSatStatus", status, 1)
    covariance = np.diag([4.0, 9.0, 100.0]).ravel()
    return messages.message(
        "sensor_msgs/NavSatFix", head(seconds), state, latitude, longitude, 0.0, covariance, 2
    )


def write_bag(path, records, kind="mcap", compression=None):
    """`records` are (topic, seconds of arrival, message or (msgtype, bytes))."""
    if kind == "ros1":
        path = path.with_suffix(".bag")
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 20_000
        if compression:
            writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[kind.upper()])
        if compression:
            writer.set_compression(
                rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
            )
    connections = {}
    with writer:
        for topic, seconds, msg in records:
            if isinstance(msg, tuple):
                msgtype, data = msg
            else:
                msgtype = msg.__msgtype__
                data = serialized(msg)
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, msgtype, typestore=typestore(kind == "ros1")
                )
            if kind == "ros1":
                data = typestore().cdr_to_ros1(data, msgtype)
            writer.write(connections[topic], ns(seconds), data)
    return path


def serialized(msg):
    return bytes(typestore().serialize_cdr(msg, msg.__msgtype__))


def robot_records(count=30, start=0):
    """Images at 10 Hz that arrive 40 ms late, and depth that arrives later still.

    Odometry comes at 50 Hz, between the images' stamps, and moves at 1 m/s.
    """
    times = [i / 10 for i in range(start, start + count)]
    mounting = tf(0, "base", "camera", at(0.2, 0.1))
    records = [("/tf_static", times[0] + 0.3, mounting)]
    for t in times:
        records.append(("/cam/image_raw", t + 0.04, grey(t, round(t * 10))))
        records.append(("/cam/camera_info", t + 0.05, info(t)))
        records.append(("/cam/depth/image", t + 0.25, depth(t + 0.003, 1 + t)))
        for odom_t in t + np.arange(-0.05, 0.04, 0.02):
            records.append(("/odom", odom_t, odom(odom_t, 5 + odom_t)))
    return sorted(records, key=lambda record: record[1])
