"""Every parameter of every node. docs/parameters.md is generated from this file.

The launch files import it in the system's Python, which has PyYAML but none of the libraries that
pip installs.
"""

import math
import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vpr_ros.core.errors import ConfigError
from vpr_ros.core.parameters import parameter
from vpr_ros.core.passwords import check_readable, is_store

if TYPE_CHECKING:
    import numpy as np

# These describe the sensors, not the detector, and may change while the node runs.
INPUT_PARAMETERS = (
    "image_transport",
    "depth_transport",
    "extra_cameras",
    "rectified",
    "camera_mounting",
    "odom_frame",
    "depth_scale",
    "sync_wait_s",
)
TOPIC_NAME = re.compile(r"(~/|/)?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)

_DEFAULT_MAX_THREADS = 4  # as the description of `threads` promises
_MOUNTING_LENGTH = 7  # x y z qx qy qz qw
_QUATERNION_TOLERANCE = 0.01  # of its length, so that rounded components pass


@dataclass(frozen=True)
class Config:
    """loop_closure_node and the vpr command."""

    exclude_recent_s: float = parameter(
        30.0,
        "Keyframes younger than this close no loop. Time spent standing still does not count.",
        (0, 86400),
    )
    keyframe_change: float = parameter(
        0.3,
        "Share of the image that must change before the camera counts as moved. 0 makes every "
        "frame a keyframe.",
        (0, 1),
    )
    keyframe_novelty: float = parameter(
        0.5,
        "Share of the view that must be new before a frame of video is stored. Higher stores "
        "fewer. 0 stores each that has changed.",
        (0, 0.9),
    )
    cpu_share: float = parameter(
        0.0,
        "Share of one core that the detector may use, which it keeps by taking fewer keyframes. 0 "
        "is no limit.",
        (0, 64),
    )
    min_evidence: float = parameter(
        4.6,
        "Log-odds that a closure needs: 4.6 is a probability of 0.99, and 6.9 of 0.999. Higher is "
        "safer and finds fewer.",
        (4, 50),
    )
    min_inliers: int = parameter(
        20,
        "The unit in which points count as evidence: at 40, twice as many are needed. Higher is "
        "safer.",
        (10, 500),
    )
    candidates: int = parameter(
        8, "Candidates taken from the global descriptor for each keyframe.", (2, 100)
    )
    max_matches: int = parameter(
        1,
        "Closures for each keyframe: 1 is single-best-match; more adds other passes of the same "
        "place.",
        (1, 10),
    )
    max_odometry_drift: float = parameter(
        0.15,
        "Scales the drift that odometry is expected to have. The default suits up to about 15% of "
        "the distance driven. 0 leaves odometry out of the decision.",
        (0, 10),
    )
    mask: str = parameter(
        "",
        "Image file, black where the view is to be ignored. For a rig, one for each camera, "
        "separated by `;`.",
    )

    global_descriptor: str = parameter(
        "dinov2",
        "`dinov2`, `none` (vocabulary tree alone), a `.pt2` file or an entry point's name.",
    )
    weights: str = parameter(
        "", "Folder with DINOv2-small's `model.safetensors`. Empty downloads it once."
    )
    device: str = parameter(
        "auto", "Where the network runs, and with it SIFT and matching.", choices="auto cpu cuda"
    )
    precision: str = parameter(
        "auto",
        "Number format of the network. `auto` takes the fastest.",
        choices="auto float32 float16 bfloat16 int8",
    )
    threads: int = parameter(0, "Most processor cores to compute on. 0 takes up to 4.", (0, 64))
    local_features: str = parameter(
        "sift", "Features for the tree, verification and poses.", choices="sift orb mser"
    )
    max_features: int = parameter(
        600, "Local features for each keyframe. More cost time and disk.", (100, 1023)
    )
    vocabulary: str = parameter("", "File from `vpr vocab train`. Empty grows a vocabulary online.")
    tree_branching: int = parameter(10, "Branch factor k of the growing vocabulary tree.", (2, 32))
    tree_depth: int = parameter(
        5, "Depth L of the growing vocabulary tree. A word takes up to 1 KB.", (1, 8)
    )
    tree_norm: int = parameter(1, "Norm of the tree's scores: 1 for L1, 2 for L2.", (1, 2))
    tree_stop_images: int = parameter(
        20000,
        "Stop list: ignore words seen in more keyframes. Higher also lets a query read more.",
        (10, 4000000),
    )

    map_path: str = parameter(
        "",
        "Map file to create or extend, or a store to localize in. Empty works on a scratch map, "
        "or in the node on one of `kept_maps`.",
    )
    kept_maps: int = parameter(
        5,
        "Node: without `map_path`, the maps of so many runs are kept under the ROS home folder. 0 "
        "works on a scratch map.",
        (0, 1000),
    )
    localize_only: bool = parameter(
        False, "Only relocalize against the map, which stays unchanged."
    )
    store: str = parameter(
        "", "A fleet store, as `postgresql://…`, to which the map is pushed while it grows."
    )
    max_map_mb: float = parameter(
        0.0,
        "Size that the map file stays under, by dropping its least valuable views. 0 is no limit.",
        (0, 10000000),
    )
    store_images: bool = parameter(False, "Keep a JPEG of each keyframe in the map.")
    store_grey_images: bool = parameter(
        True,
        "Keep a small grey image of each keyframe, for poses across light and seasons. It shows "
        "people, also to the fleet.",
    )
    robot: str = parameter(
        "", "This robot's name in closures and maps. Empty takes the node's namespace."
    )

    sync_tolerance_s: float = parameter(
        0.02, "Largest stamp difference between an image and its depth or pair.", (0, 1)
    )
    rectified: str = parameter(
        "auto",
        "Whether images are rectified; `auto` goes by topic name and `camera_info`.",
        choices="auto yes no",
    )
    base_frame: str = parameter("base_link", "The robot's frame when no odometry names it.")
    odom_frame: str = parameter(
        "odom", "Without an odometry topic, tf is asked for `base_frame` in this. `none` is off."
    )
    calibration: str = parameter(
        "", "A YAML file of ROS, Kalibr or a SLAM system, in place of `camera_info`."
    )
    planar: bool = parameter(False, "The base has no height, roll or pitch in the map.")
    camera_mounting: str = parameter(
        "",
        "The camera's optical frame in the base frame, as `x y z qx qy qz qw`. Empty asks tf. For "
        "a rig, one for each camera, separated by `;`.",
    )
    depth_scale: float = parameter(
        0.0,
        "Metres for each unit of depth. 0 takes integers as millimetres and floats as metres, and "
        "a TUM folder's own unit.",
        (0, 1000),
    )

    autostart: bool = parameter(True, "Node: configure and activate without a lifecycle manager.")
    image_transport: str = parameter(
        "raw",
        "Node: how images arrive. `compressed` also takes H.264 and H.265.",
        choices="raw compressed zstd ffmpeg foxglove",
    )
    depth_transport: str = parameter(
        "raw", "Node: how depth arrives.", choices="raw compressedDepth compressed zstd"
    )
    extra_cameras: str = parameter(
        "", "Node: image topics of further cameras, separated by spaces."
    )
    queue_size: int = parameter(
        2, "Node: frames, or moments of a rig, that wait; the oldest is dropped.", (1, 10000)
    )
    sync_wait_s: float = parameter(0.25, "Node: longest wait for a frame's other streams.", (0, 10))
    map_frame: str = parameter("map", "Node: the frame of stored poses.")
    map_poses_from_tf: bool = parameter(
        False, "Node: store `base_frame` in `map_frame`, as tf has it, as each keyframe's pose."
    )
    publish_initial_pose: bool = parameter(
        False, "Node: seed Nav2 on `initialpose`, once for each recovery."
    )
    fleet_topic: str = parameter(
        "", "Node: topic prefix shared with other robots, such as `/fleet`. Empty is off."
    )

    def __post_init__(self) -> None:
        for text in _by_camera(self.camera_mounting).values():
            _mounting_values(text)
        for address in filter(is_store, (self.store, self.map_path)):
            check_readable(address)
        if self.localize_only and not self.map_path:
            raise ConfigError("parameter localize_only needs a map_path")
        if self.store and not is_store(self.store):
            raise ConfigError("parameter store must start with postgresql://")
        if self.store and not self.map_path:
            raise ConfigError("parameter store needs a file to map into, as map_path or --map")
        if is_store(self.map_path) and not self.localize_only:
            raise ConfigError(
                "a store can only be localized in: map into a file, and give the store's address "
                "as the parameter store"
            )
        if self.fleet_topic and is_store(self.map_path):
            raise ConfigError("parameter fleet_topic needs a map of the robot's own, not a store")
        if self.fleet_topic and self.global_descriptor == "none":
            raise ConfigError("parameter fleet_topic needs a global descriptor")
        for name in ("extra_cameras", "fleet_topic"):
            topics = getattr(self, name)
            are_valid = all(TOPIC_NAME.fullmatch(topic) for topic in topics.split())
            is_several = name == "fleet_topic" and " " in topics
            if not are_valid or is_several:
                raise ConfigError(f"parameter {name} is not a valid topic name: {topics!r}")

    def thread_count(self) -> int:
        return self.threads or min(len(os.sched_getaffinity(0)), _DEFAULT_MAX_THREADS)

    def masks(self) -> dict[int, str]:
        """The files, by camera."""
        return _by_camera(self.mask)

    def mountings(self) -> "dict[int, np.ndarray]":
        """base_T_camera, by camera."""
        from vpr_ros.core.transforms import from_xyz_quat

        texts = _by_camera(self.camera_mounting)
        return {camera: from_xyz_quat(_mounting_values(text)) for camera, text in texts.items()}


def _by_camera(text: str) -> dict[int, str]:
    return {camera: part.strip() for camera, part in enumerate(text.split(";")) if part.strip()}


def _numbers(text: str) -> list[float]:
    """Spaces or commas may part them. Text that is no list of numbers gives one NaN."""
    try:
        return [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        return [math.nan]


def _mounting_values(text: str) -> list[float]:
    values = _numbers(text)
    is_complete = len(values) == _MOUNTING_LENGTH and all(map(math.isfinite, values))
    quaternion_length = math.hypot(*values[3:])
    if not is_complete or abs(quaternion_length - 1) > _QUATERNION_TOLERANCE:
        raise ConfigError(
            "parameter camera_mounting must be 'x y z qx qy qz qw' with a unit quaternion"
        )
    return values


@dataclass(frozen=True)
class PoseGraphConfig:
    """pose_graph_node."""

    publish_tf: bool = parameter(False, "Publish map→odom. Only one node may do so.")
    planar: bool = parameter(False, "The base has no height, roll or pitch in the map.")
    map_frame: str = parameter("map", "Frame of the corrected path.")
    period_s: float = parameter(1.0, "Shortest time between optimizations.", (0.05, 600))
    tf_tolerance_s: float = parameter(0.2, "How far into the future map→odom is stamped.", (0, 10))


@dataclass(frozen=True)
class LocalizationConfig:
    """localization_node."""

    publish_tf: bool = parameter(False, "Publish map→odom. Only one node may do so.")
    planar: bool = parameter(False, "The base has no height, roll or pitch in the map.")
    max_sigma_m: float = parameter(
        1.5,
        "Standard deviation of the position beyond which map→odom is no longer refreshed. A pose "
        "that is not measured has 1 m or more.",
        (0.01, 10000),
    )
    initial_pose: str = parameter(
        "", "The base's pose at the start, as `x y yaw` in metres and radians: that of the dock."
    )
    managed: bool = parameter(False, "Wait for a lifecycle manager, instead of activating itself.")
    map_frame: str = parameter("map", "Frame of the hypotheses, the hints and the pose.")
    odom_frame: str = parameter(
        "odom", "Without an odometry topic, tf is asked for `base_frame` in this. `none` is off."
    )
    base_frame: str = parameter("base_link", "The robot's frame when no odometry names it.")
    tf_tolerance_s: float = parameter(0.2, "How far into the future map→odom is stamped.", (0, 10))

    def dock(self) -> list[float]:
        """`initial_pose` as numbers, or else nothing. Raises ConfigError."""
        values = _numbers(self.initial_pose.strip("[], "))
        is_complete = len(values) == 3 and math.isfinite(sum(values))
        if values and not is_complete:
            raise ConfigError(
                f"parameter initial_pose takes `x y yaw`, and not {self.initial_pose!r}"
            )
        return values


@dataclass(frozen=True)
class EvaluatorConfig:
    """evaluator_node."""

    bag: str = parameter("", "The bag to replay.")
    truth: str = parameter("", "Ground truth: a file, a topic in the bag, or `same-index`.")
    out: str = parameter("out/evaluation", "Folder for the results.")
    rate: float = parameter(
        0.0, "Replay speed as a multiple of real time. 0 is lock-step.", (0, 1000)
    )
    options: str = parameter(
        "", "Input, truth and threshold options of `vpr evaluate`, such as `--min-recall 0.8`."
    )
    detector: str = parameter("loop_closure_node", "Name of the node under test.")
    timeout_s: float = parameter(
        120.0, "Longest wait for the node to start or to answer a frame.", (1, 3600)
    )
