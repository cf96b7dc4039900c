"""Standard ROS 2 messages, as rosbags writes them."""

from typing import Any

import cv2
import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.io.bags.bag import typestore

_MM_PER_M = 1000
_JPEG_QUALITY = 90
_DEPTH_HEADER_BYTES = 12  # compressedDepth puts these before the PNG; 16UC1 does not use them.
_NO_DISTORTION = (0, 0, 0, 0, 0)


def message(msgtype: str, *values: Any, **fields: Any) -> Any:
    """For example message("geometry_msgs/Point", 0, 0, 0)."""
    make: Any = typestore().types[msgtype.replace("/", "/msg/")]
    return make(*values, **fields)


def header(stamp_ns: int, frame_id: str) -> Any:
    seconds, nanoseconds = divmod(int(stamp_ns), NS_PER_S)
    stamp = message("builtin_interfaces/Time", seconds, nanoseconds)
    return message("std_msgs/Header", stamp, frame_id)


def compressed_image(head: Any, bgr: np.ndarray) -> Any:
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return message("sensor_msgs/CompressedImage", head, "bgr8; jpeg compressed bgr8", jpeg.ravel())


def compressed_depth(head: Any, metres: np.ndarray) -> Any:
    millimetres = np.round(np.nan_to_num(metres) * _MM_PER_M).astype(np.uint16)
    _, png = cv2.imencode(".png", millimetres)
    data = np.concatenate([np.zeros(_DEPTH_HEADER_BYTES, np.uint8), png.ravel()])
    return message("sensor_msgs/CompressedImage", head, "16UC1; compressedDepth png", data)


def camera_info(head: Any, calibration: Calibration) -> Any:
    width, height = calibration.size
    matrix = calibration.matrix
    projection = np.column_stack([matrix, -matrix @ (*calibration.baseline_m, 0)])
    return message(
        "sensor_msgs/CameraInfo",
        header=head,
        width=width,
        height=height,
        distortion_model=calibration.model,
        d=np.array(calibration.distortion or _NO_DISTORTION, float),
        k=matrix.ravel(),
        r=np.eye(3).ravel(),
        p=projection.ravel(),
        binning_x=0,
        binning_y=0,
        roi=message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )


def odometry(head: Any, child_frame_id: str, odom_T_base: np.ndarray) -> Any:
    """With zero covariance, as many drivers publish it."""
    values = transforms.to_xyz_quat(odom_T_base)
    position = message("geometry_msgs/Point", *values[:3])
    rotation = message("geometry_msgs/Quaternion", *values[3:])
    pose = message("geometry_msgs/Pose", position, rotation)

    still = message("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
    twist = message("geometry_msgs/Twist", still, still)
    return message(
        "nav_msgs/Odometry",
        header=head,
        child_frame_id=child_frame_id,
        pose=message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
        twist=message("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
    )


def tf(head: Any, child_frame_id: str, parent_T_child: np.ndarray) -> Any:
    values = transforms.to_xyz_quat(parent_T_child)
    offset = message("geometry_msgs/Vector3", *values[:3])
    rotation = message("geometry_msgs/Quaternion", *values[3:])
    transform = message("geometry_msgs/Transform", offset, rotation)
    stamped = message("geometry_msgs/TransformStamped", head, child_frame_id, transform)
    return message("tf2_msgs/TFMessage", [stamped])
