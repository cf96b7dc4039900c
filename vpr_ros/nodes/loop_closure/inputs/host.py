"""Keyframes that another SLAM system has chosen, as HostKeyframe messages."""

from dataclasses import replace
from typing import Any

import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import Frame
from vpr_ros.core.transforms import from_xyz_quat, inverse
from vpr_ros.io.pairing.timeline import pose_values

QUEUE_SIZE = 200  # which may wait: minutes of a host's keyframes, and 550 MB of raw 720p images


def image_of(message: Any) -> Any:
    """Of a message that has both an Image and a CompressedImage, the one that is meant."""
    return message.image if len(message.image.data) else message.compressed_image


def with_hosts_part(frame: Frame, keyframe: Any) -> Frame:
    """Add the key and the pose of a HostKeyframe to its image's frame. Raises BadMessage."""
    if not keyframe.key:
        raise BadMessage("a host's keyframe needs a key")
    frame = replace(frame, key=keyframe.key)
    if not keyframe.has_pose:
        return frame

    pose = from_xyz_quat(pose_values(keyframe.pose.position, keyframe.pose.orientation))
    mounting = frame.base_T_camera
    if keyframe.pose_is_of_camera:
        mounting = np.eye(4) if mounting is None else mounting
        pose = pose @ inverse(mounting)
    return replace(
        frame, odom_T_base=pose, base_T_camera=mounting, odom_covariance=None, odom_before=()
    )
