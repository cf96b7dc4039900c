"""Standard ROS 2 messages, as rosbags writes them."""

from typing import Any

import cv2
import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.camera import Calibration
from vpr_ros.io.bag import typestore


def message(msgtype: str, *values: Any, **fields: Any) -> Any:
    """For example message("geometry_msgs/Point", 0, 0, 0)."""
    make: Any = typestore().types[msgtype.replace("/", "/msg/")]
    return make(*values, **fields)


def header(stamp_ns: int, frame_id: str) -> Any:
    return message(
        "std_msgs/Header",
        message("builtin_interfaces/Time", *divmod(int(stamp_ns), 10**9)),
        frame_id,
    )


def compressed_image(head: Any, bgr: np.ndarray) -> Any:
    data = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].ravel()
    return message("sensor_msgs/CompressedImage", head, "bgr8; jpeg compressed bgr8", data)


def compressed_depth(head: Any, metres: np.ndarray) -> Any:
    png = cv2.imencode(".png", np.round(np.nan_to_num(metres) * 1000).astype(np.uint16))[1].ravel()
    data = np.concatenate([np.zeros(12, np.uint8), png])
    return message("sensor_msgs/CompressedImage", head, "16UC1; compressedDepth png", data)


def camera_info(head: Any, calibration: Calibration) -> Any:
    matrix = calibration.matrix
    return message(
        "sensor_msgs/CameraInfo",
        header=head,
        width=calibration.size[0],
        height=calibration.size[1],
        distortion_model=calibration.model,
        d=np.array(calibration.distortion or (0,) * 5, float),
        k=matrix.ravel(),
        r=np.eye(3).ravel(),
        p=np.column_stack([matrix, -matrix @ (*calibration.baseline_m, 0)]).ravel(),
        binning_x=0,
        binning_y=0,
        roi=message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )


def odometry(head: Any, child_frame_id: str, odom_T_base: np.ndarray) -> Any:
    """With zero covariance, as many drivers publish it."""
    values = transforms.to_xyz_quat(odom_T_base)
    position, rotation = (
        message("geometry_msgs/Point", *values[:3]),
        message("geometry_msgs/Quaternion", *values[3:]),
    )
    still = message("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
    return message(
        "nav_msgs/Odometry",
        head,
        child_frame_id,
        message(
            "geometry_msgs/PoseWithCovariance",
            message("geometry_msgs/Pose", position, rotation),
            np.zeros(36),
        ),
        message(
            "geometry_msgs/TwistWithCovariance",
            message("geometry_msgs/Twist", still, still),
            np.zeros(36),
        ),
    )


def tf(head: Any, child_frame_id: str, parent_T_child: np.ndarray) -> Any:
    values = transforms.to_xyz_quat(parent_T_child)
    offset, rotation = (
        message("geometry_msgs/Vector3", *values[:3]),
        message("geometry_msgs/Quaternion", *values[3:]),
    )
    transform = message("geometry_msgs/Transform", offset, rotation)
    return message(
        "tf2_msgs/TFMessage",
        [message("geometry_msgs/TransformStamped", head, child_frame_id, transform)],
    )
