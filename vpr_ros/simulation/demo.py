"""Writes the simulated loop as a bag with ground truth."""

import json
import shutil
from pathlib import Path
from typing import Any

from rosbags import interfaces
from rosbags.rosbag2 import StoragePlugin, Writer

from vpr_ros.core.errors import InputError
from vpr_ros.io.bag import typestore
from vpr_ros.io.trajectories import write_tum
from vpr_ros.simulation import messages
from vpr_ros.simulation.route import camera_mounting, drifting_odometry, pinhole, route, stereo_pair
from vpr_ros.simulation.world import World

LABEL = "SIMULATED: rendered by vpr_ros. Results on it say nothing about accuracy on real images."
CAMERA_FRAME, BASE_FRAME = "simulated_camera_optical", "base_link"


def write_demo(
    folder: Path,
    seed: int = 0,
    laps: float = 1.5,
    frames_per_lap: int = 60,
    size: tuple[int, int] = (480, 360),
    camera_yaw_deg: float = 0.0,
    depth: bool = True,
    stereo: bool = False,
) -> None:
    """Write bag/, groundtruth.txt, limits.json and SIMULATED.txt. An earlier demo in the folder is replaced."""
    if (folder / "bag").exists():
        if not (folder / "SIMULATED.txt").exists():
            raise InputError(f"{folder / 'bag'} exists and is not a demo: choose another folder")
        shutil.rmtree(folder / "bag")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "SIMULATED.txt").write_text(LABEL + "\n")
    (folder / "limits.json").write_text(
        json.dumps({"max_error_m": 0.3, "max_error_deg": 5.0}) + "\n"
    )
    world, calibration, base_T_camera = World(seed), pinhole(*size), camera_mounting(camera_yaw_deg)
    right_calibration, left_T_right = stereo_pair(calibration)
    stamps, world_T_base = route(laps, frames_per_lap)
    cameras = world_T_base @ base_T_camera
    write_tum(folder / "groundtruth.txt", stamps, cameras)

    with Writer(folder / "bag", version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        bag.set_custom_data("source", LABEL)
        connections: dict[str, interfaces.Connection] = {}

        def record(topic: str, stamp: int, msg: Any) -> None:
            if topic not in connections:
                qos = [_latched()] if topic == "/tf_static" else []
                connections[topic] = bag.add_connection(
                    topic, msg.__msgtype__, typestore=typestore(), offered_qos_profiles=qos
                )
            bag.write(
                connections[topic], int(stamp), typestore().serialize_cdr(msg, msg.__msgtype__)
            )

        record(
            "/tf_static",
            stamps[0],
            messages.tf(messages.header(stamps[0], BASE_FRAME), CAMERA_FRAME, base_T_camera),
        )
        for stamp, pose, odom_T_base in zip(
            stamps, cameras, drifting_odometry(world_T_base, seed), strict=True
        ):
            head, (image, metres) = (
                messages.header(stamp, CAMERA_FRAME),
                world.render(pose, calibration),
            )
            record(
                "/odom",
                stamp,
                messages.odometry(messages.header(stamp, "odom"), BASE_FRAME, odom_T_base),
            )
            record("/camera/camera_info", stamp, messages.camera_info(head, calibration))
            if depth:
                record(
                    "/camera/depth/image_raw/compressedDepth",
                    stamp,
                    messages.compressed_depth(head, metres),
                )
            if stereo:
                right, _ = world.render(pose @ left_T_right, right_calibration)
                record("/right/camera_info", stamp, messages.camera_info(head, right_calibration))
                record("/right/image_raw/compressed", stamp, messages.compressed_image(head, right))
            record("/camera/image_raw/compressed", stamp, messages.compressed_image(head, image))


def _latched() -> interfaces.Qos:
    """So that `ros2 bag play` offers /tf_static as tf listeners ask for it."""
    never = interfaces.QosTime(0, 0)
    return interfaces.Qos(
        history=interfaces.QosHistory.KEEP_LAST,
        depth=1,
        reliability=interfaces.QosReliability.RELIABLE,
        durability=interfaces.QosDurability.TRANSIENT_LOCAL,
        deadline=never,
        lifespan=never,
        liveliness=interfaces.QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=never,
        avoid_ros_namespace_conventions=False,
    )
