"""Truth that was recorded in the bag: a pose, odometry, tf or NavSatFix topic."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.core.geodesy import local_metres
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.truth.altitude import with_altitude
from vpr_ros.evaluation.truth.labels import NEAR_NS, Track, position_track
from vpr_ros.io.bags.bag import Bag
from vpr_ros.io.bags.stamps import Stamper
from vpr_ros.io.pairing.tf_tree import TfTree
from vpr_ros.io.pairing.timeline import MAX_GAP_NS, pose_values, stamp_ns
from vpr_ros.io.poses.reading import poses_of

_TYPES = (
    "Odometry",
    "PoseStamped",
    "PoseWithCovarianceStamped",
    "TransformStamped",
    "PointStamped",
    "NavSatFix",
    "TFMessage",
)
_LOOKUP_DELAY_NS = 2 * MAX_GAP_NS  # by then, the poses on both sides of a stamp have come
_TF_CAPACITY = 5000  # poses kept for each link; they must span that delay, even at a high rate
_MAX_LISTED_FRAMES = 20  # keeps an error message short


@dataclass(frozen=True)
class _Samples:
    stamps: np.ndarray
    # A row is a latitude, a longitude and an altitude; or x, y, z and perhaps qx, qy, qz, qw.
    values: np.ndarray
    child_frame: str  # "" if the messages do not name it


def from_topic(
    spec: str,
    bag_paths: Sequence[Path],
    wanted: np.ndarray,
    camera_frame: str,
    options: TruthOptions,
) -> Track:
    """`spec` is TOPIC, or TOPIC:PARENT:CHILD for tf, which is looked up at the `wanted` stamps.

    Each bag must have the topic. The poses move to the camera if the first bag's /tf_static says
    where that is.
    """
    offset_ns = options.time_offset_ns
    name, *tf_frames = spec.split(":")
    topics = {bag: _find_topic(bag, name, spec) for bag in map(Bag, bag_paths)}
    bag, topic = next(iter(topics.items()))

    if topic in bag.names("TFMessage"):
        if len(tf_frames) != 2:
            raise InputError(f"name the two frames of the truth, as in {topic}:map:base_link")
        parent, child = tf_frames
        stamps = np.unique(wanted) - offset_ns
        poses = np.full((len(stamps), 4, 4), np.nan)
        for each_bag, each_topic in topics.items():
            found = _tf_poses(each_bag, each_topic, parent=parent, child=child, stamps=stamps)
            poses = np.where(np.isnan(poses), found, poses)
    else:
        samples = _joined([_read_samples(*source) for source in topics.items()], topic)
        stamps = samples.stamps
        if topic in bag.names("NavSatFix"):
            ground = position_track(stamps + offset_ns, local_metres(samples.values[:, :2], topic))
            return with_altitude(ground, samples.values[:, 2], options.ignore_altitude)
        if samples.values.shape[1] == 3:
            return position_track(stamps + offset_ns, samples.values)
        child = samples.child_frame
        poses = poses_of(samples.values, topic)

    child_T_camera = _static_tree(bag).lookup(child, camera_frame, 0, 0)  # at any time
    if child_T_camera is None:
        return Track(stamps + offset_ns, poses, is_camera=False)
    return Track(stamps + offset_ns, poses @ child_T_camera)


def _find_topic(bag: Bag, name: str, spec: str) -> str:
    usable = bag.names(*_TYPES)
    for topic in usable:
        if topic.strip("/") == name.strip("/"):
            return topic
    listed = ", ".join(usable) or "it has none"
    raise InputError(f"truth {spec} is not a file, nor a pose topic of the bag: {listed}")


def _static_tree(bag: Bag) -> TfTree:
    tree = TfTree(capacity=_TF_CAPACITY)
    topics = [name for name in bag.names("TFMessage") if name.endswith("tf_static")]
    for _, msg in _decoded(bag, topics):
        with suppress(BadMessage):
            tree.add(msg, static=True)
    return tree


def _decoded(bag: Bag, topics: list[str]) -> Iterator[tuple[int, Any]]:
    stamper = Stamper(bag)
    for message in bag.messages(topics):
        with suppress(BadMessage):
            yield stamper(message).stamp_ns, message.decode()


def _read_samples(bag: Bag, topic: str) -> _Samples:
    stamps = []
    rows = []
    child_frame = ""
    for stamp, msg in _decoded(bag, [topic]):
        with suppress(BadMessage):
            values = _values(msg)
            needed = values[:2] if hasattr(msg, "altitude") else values
            if np.isfinite(needed).all():
                stamps.append(stamp)
                rows.append(values)
                child_frame = getattr(msg, "child_frame_id", "")
    if not rows:
        raise InputError(f"{topic} has no valid position")
    return _Samples(np.array(stamps, np.int64), np.array(rows), child_frame)


def _joined(parts: list[_Samples], topic: str) -> _Samples:
    if len({part.values.shape[1] for part in parts}) > 1:
        raise InputError(f"{topic} has another type in each bag")
    stamps = np.concatenate([part.stamps for part in parts])
    return _Samples(stamps, np.vstack([part.values for part in parts]), parts[0].child_frame)


def _values(msg: Any) -> tuple[float, ...]:
    if hasattr(msg, "latitude"):
        has_fix = msg.status.status >= 0
        latitude = msg.latitude if has_fix else np.nan
        return latitude, msg.longitude, msg.altitude
    if hasattr(msg, "point"):
        return msg.point.x, msg.point.y, msg.point.z
    if hasattr(msg, "transform"):
        return pose_values(msg.transform.translation, msg.transform.rotation)
    pose = getattr(msg.pose, "pose", msg.pose)  # one level deeper if it has a covariance
    return pose_values(pose.position, pose.orientation)


def _tf_poses(bag: Bag, topic: str, *, parent: str, child: str, stamps: np.ndarray) -> np.ndarray:
    """(N, 4, 4) parent_T_child at the rising stamps; NaN where the two are not connected.

    Each stamp is looked up once the stream has passed it, so that the tree stays small.
    """
    tree = _static_tree(bag)
    poses = np.full((len(stamps), 4, 4), np.nan)
    done = 0

    def look_up_before(limit_ns: float) -> None:
        nonlocal done
        while done < len(stamps) and stamps[done] < limit_ns:
            pose = tree.lookup(parent, child, int(stamps[done]), NEAR_NS)
            if pose is not None:
                poses[done] = pose
            done += 1

    for _, msg in _decoded(bag, [topic]):
        with suppress(BadMessage):
            tree.add(msg, static=False)
        reached_ns = min((stamp_ns(link.header) for link in msg.transforms), default=0)
        look_up_before(reached_ns - _LOOKUP_DELAY_NS)
    look_up_before(np.inf)

    if np.isnan(poses).all():
        names = sorted({*tree.parents, *tree.parents.values()})
        listed = ", ".join(names[:_MAX_LISTED_FRAMES])
        raise InputError(
            f"{topic} does not connect {parent} to {child} at the images' stamps; it has {listed}"
        )
    return poses
