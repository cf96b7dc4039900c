"""Writes the simulated loop as a bag with ground truth."""

import json
import shutil
from pathlib import Path
from typing import Any, Final

import numpy as np
from rosbags import interfaces
from rosbags.rosbag2 import StoragePlugin, Writer

from vpr_ros.core.camera import Calibration
from vpr_ros.core.errors import InputError
from vpr_ros.io.bags.bag import typestore
from vpr_ros.io.trajectories import write_tum
from vpr_ros.simulation import messages
from vpr_ros.simulation.route import camera_mounting, drifting_odometry, pinhole, route, stereo_pair
from vpr_ros.simulation.world import World

LABEL = "SIMULATED: rendered by vpr_ros. Results on it say nothing about accuracy on real images."
CAMERA_FRAME = "simulated_camera_optical"
BASE_FRAME = "base_link"

_LIMITS = {"max_error_m": 0.3, "max_error_deg": 5.0}  # of a closure's pose, for evaluation
_BAG_VERSION: Final = 8  # of rosbag2's format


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
    """Write bag/, groundtruth.txt, limits.json and SIMULATED.txt.

    An earlier demo in the folder is replaced.
    """
    _prepare(folder)
    world = World(seed)
    calibration = pinhole(*size)
    base_T_camera = camera_mounting(camera_yaw_deg)

    stamps, world_T_base = route(laps, frames_per_lap)
    camera_poses = world_T_base @ base_T_camera
    odometry = drifting_odometry(world_T_base, seed)
    write_tum(folder / "groundtruth.txt", stamps, camera_poses)

    with Writer(folder / "bag", version=_BAG_VERSION, storage_plugin=StoragePlugin.MCAP) as bag:
        bag.set_custom_data("source", LABEL)
        recorder = _Recorder(bag, world, calibration)
        recorder.mounting(stamps[0], base_T_camera)
        for stamp_ns, pose, odom_T_base in zip(stamps, camera_poses, odometry, strict=True):
            recorder.odometry(stamp_ns, odom_T_base)
            recorder.images(stamp_ns, pose, depth=depth, stereo=stereo)


def _prepare(folder: Path) -> None:
    """Remove an earlier demo's bag, and write the files that are the same in every demo."""
    bag = folder / "bag"
    marker = folder / "SIMULATED.txt"
    if bag.exists():
        if not marker.exists():
            raise InputError(f"{bag} exists and is not a demo: choose another folder")
        shutil.rmtree(bag)

    folder.mkdir(parents=True, exist_ok=True)
    marker.write_text(LABEL + "\n")
    (folder / "limits.json").write_text(json.dumps(_LIMITS) + "\n")


class _Recorder:
    """Writes what the simulated robot's sensors publish."""

    def __init__(self, bag: Writer, world: World, calibration: Calibration) -> None:
        self._bag = bag
        self._world = world
        self._calibration = calibration
        self._connections: dict[str, interfaces.Connection] = {}

    def mounting(self, stamp_ns: int, base_T_camera: np.ndarray) -> None:
        head = messages.header(stamp_ns, BASE_FRAME)
        self._write("/tf_static", stamp_ns, messages.tf(head, CAMERA_FRAME, base_T_camera))

    def odometry(self, stamp_ns: int, odom_T_base: np.ndarray) -> None:
        head = messages.header(stamp_ns, "odom")
        self._write("/odom", stamp_ns, messages.odometry(head, BASE_FRAME, odom_T_base))

    def images(self, stamp_ns: int, world_T_camera: np.ndarray, depth: bool, stereo: bool) -> None:
        head = messages.header(stamp_ns, CAMERA_FRAME)
        image, metres = self._world.render(world_T_camera, self._calibration)

        self._write("/camera/camera_info", stamp_ns, messages.camera_info(head, self._calibration))
        if depth:
            depth_message = messages.compressed_depth(head, metres)
            self._write("/camera/depth/image_raw/compressedDepth", stamp_ns, depth_message)
        if stereo:
            self._right_image(stamp_ns, world_T_camera)
        image_message = messages.compressed_image(head, image)
        self._write("/camera/image_raw/compressed", stamp_ns, image_message)

    def _right_image(self, stamp_ns: int, world_T_left: np.ndarray) -> None:
        head = messages.header(stamp_ns, CAMERA_FRAME)
        calibration, left_T_right = stereo_pair(self._calibration)
        image, _ = self._world.render(world_T_left @ left_T_right, calibration)

        self._write("/right/camera_info", stamp_ns, messages.camera_info(head, calibration))
        self._write("/right/image_raw/compressed", stamp_ns, messages.compressed_image(head, image))

    def _write(self, topic: str, stamp_ns: int, message: Any) -> None:
        msgtype = message.__msgtype__
        if topic not in self._connections:
            qos = [_latched()] if topic == "/tf_static" else []
            self._connections[topic] = self._bag.add_connection(
                topic, msgtype, typestore=typestore(), offered_qos_profiles=qos
            )
        data = typestore().serialize_cdr(message, msgtype)
        self._bag.write(self._connections[topic], int(stamp_ns), data)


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
