"""Truth that was recorded in the bag: a pose, odometry, tf or NavSatFix topic."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.evaluation.truth import Track
from vpr_ros.evaluation.truth_tracks import local_metres, position_track
from vpr_ros.io.bag import Bag
from vpr_ros.io.tf_tree import TfTree
from vpr_ros.io.timeline import MAX_GAP_NS, pose_values, stamp_ns
from vpr_ros.io.trajectories import poses_of

_TYPES = (
    "Odometry",
    "PoseStamped",
    "PoseWithCovarianceStamped",
    "TransformStamped",
    "PointStamped",
    "NavSatFix",
)
_TOLERANCE_NS = 20 * 10**6


def from_topic(
    spec: str, bag_path: Path, wanted: np.ndarray, camera_frame: str, offset_ns: int
) -> Track:
    """`spec` is TOPIC, or TOPIC:PARENT:CHILD for tf. Poses move to the camera if /tf_static says where that is."""
    bag, (name, *tf_frames) = Bag(bag_path), spec.split(":")
    usable = bag.names(*_TYPES, "TFMessage")
    topic = next((topic for topic in usable if topic.strip("/") == name.strip("/")), None)
    if topic is None:
        raise InputError(
            f"truth {spec} is not a file, nor a pose topic of the bag: {', '.join(usable) or 'it has none'}"
        )
    tree = TfTree(capacity=5000)
    for _, msg in _decoded(
        bag, [name for name in bag.names("TFMessage") if name.endswith("tf_static")]
    ):
        with suppress(BadMessage):
            tree.add(msg, static=True)
    if topic in bag.names("TFMessage"):
        if len(tf_frames) != 2:
            raise InputError(f"name the two frames of the truth, as in {topic}:map:base_link")
        stamps, child = np.unique(wanted) - offset_ns, tf_frames[1]
        poses = _tf_poses(bag, topic, tree, tf_frames, stamps)
    else:
        stamps, values, child = _samples(bag, topic)
        if values.shape[1] < 7:
            return position_track(
                stamps + offset_ns, local_metres(values, topic) if values.shape[1] == 2 else values
            )
        poses = poses_of(values, topic)
    child_T_camera = tree.lookup(child, camera_frame, 0, 0)
    if child_T_camera is None:
        return Track(stamps + offset_ns, poses, is_camera=False)
    return Track(stamps + offset_ns, poses @ child_T_camera)


def _decoded(bag: Bag, names: list[str]) -> Iterator[tuple[int, Any]]:
    for message in bag.messages(names):
        with suppress(BadMessage):
            yield message.stamp_ns, message.decode()


def _samples(bag: Bag, topic: str) -> tuple[np.ndarray, np.ndarray, str]:
    stamps, rows, child = [], [], ""
    for stamp, msg in _decoded(bag, [topic]):
        with suppress(BadMessage):
            values = _values(msg)
            if np.isfinite(values).all():
                stamps.append(stamp)
                rows.append(values)
                child = getattr(msg, "child_frame_id", "")
    if not rows:
        raise InputError(f"{topic} has no valid position")
    return np.array(stamps, np.int64), np.array(rows), child


def _values(msg: Any) -> tuple[float, ...]:
    if hasattr(msg, "latitude"):
        return (msg.latitude if msg.status.status >= 0 else np.nan), msg.longitude
    if hasattr(msg, "point"):
        return msg.point.x, msg.point.y, msg.point.z
    if hasattr(msg, "transform"):
        return pose_values(msg.transform.translation, msg.transform.rotation)
    pose = getattr(msg.pose, "pose", msg.pose)
    return pose_values(pose.position, pose.orientation)


def _tf_poses(
    bag: Bag, topic: str, tree: TfTree, frames: list[str], stamps: np.ndarray
) -> np.ndarray:
    """Look each stamp up once the stream has passed it, so that the tree stays small."""
    poses, done = np.full((len(stamps), 4, 4), np.nan), 0

    def look_up_before(limit_ns: float) -> None:
        nonlocal done
        while done < len(stamps) and stamps[done] < limit_ns:
            pose = tree.lookup(frames[0], frames[1], int(stamps[done]), _TOLERANCE_NS)
            poses[done] = np.nan if pose is None else pose
            done += 1

    for _, msg in _decoded(bag, [topic]):
        with suppress(BadMessage):
            tree.add(msg, static=False)
        look_up_before(
            min((stamp_ns(link.header) for link in msg.transforms), default=0) - 2 * MAX_GAP_NS
        )
    look_up_before(np.inf)
    if np.isnan(poses).all():
        known = ", ".join(sorted({*tree.parents, *tree.parents.values()})[:20])
        raise InputError(
            f"{topic} does not connect {frames[0]} to {frames[1]} at the images' stamps; it has {known}"
        )
    return poses
