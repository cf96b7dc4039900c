"""A map's poses: optimized from its odometry and closures, or given by the user's SLAM system."""

import importlib.util
from collections import Counter

import numpy as np

from vpr_ros.backend.edges import Edge
from vpr_ros.backend.pose_graph import ANCHOR_KEYFRAMES, PoseGraph
from vpr_ros.core.closure import PoseKind
from vpr_ros.core.errors import InputError
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import interpolate
from vpr_ros.io.trajectories import read_trajectory
from vpr_ros.maps.given import check_one_frame
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import StoredPose

_MAX_GAP_NS = 2 * 10**9  # Across a longer gap in a trajectory, the robot may have turned.
_NEAR_NS = 20_000_000  # Beside a gap, a pose this near still counts: within a frame at 50 Hz.
# A SLAM system sends its whole path again and again. Poses that moved less are not written anew.
_UNCHANGED = 1e-4


def can_optimize() -> bool:
    return importlib.util.find_spec("gtsam") is not None


def pose_graph(file: MapFile, keyframes: list[Keyframe] | None = None) -> PoseGraph:
    """Of the whole map, or of some of its keyframes."""
    graph = PoseGraph()
    for keyframe in file.keyframes if keyframes is None else keyframes:
        if keyframe.odometry:
            graph.add_keyframe(keyframe.id, keyframe.session.uid, keyframe.odometry)
        stored = file.poses.get(keyframe)
        if stored and stored.is_given:
            graph.fix(keyframe.id, stored.map_T_camera)

    for closure in file.closures():
        pose = closure.pose
        if pose.kind.is_in_metres:
            ends = (closure.match.id, closure.query.id)
            is_coarse = pose.kind is PoseKind.COARSE
            graph.add_closure(Edge(*ends, pose.match_T_query, pose.covariance, is_coarse))
    return graph


def optimize(file: MapFile) -> None:
    """Update all poses but the given ones. A keyframe that nothing ties to the map gets none."""
    optimized = pose_graph(file).optimize()
    changes: dict[Keyframe, StoredPose | None] = {}
    for keyframe in file.keyframes:
        stored = file.poses.get(keyframe)
        if stored and stored.is_given:
            continue
        if keyframe.id in optimized:
            changes[keyframe] = StoredPose(optimized[keyframe.id], is_given=False)
        elif stored:
            changes[keyframe] = None
    file.set_poses(changes)


def has_frame(file: MapFile) -> bool:
    """Whether a new session must find its place in the map. A false start sets no frame."""
    sizes = Counter(keyframe.session for keyframe in file.poses)
    is_long = any(size >= ANCHOR_KEYFRAMES for size in sizes.values())
    return is_long or any(pose.is_given for pose in file.poses.values())


def is_outdated(file: MapFile) -> bool:
    """Whether keyframes with odometry came after the last optimization, as after a power cut."""
    for keyframe in reversed(file.keyframes):
        if keyframe.odometry:
            return keyframe not in file.poses
    return False


def give_poses(
    file: MapFile,
    keyframes: list[Keyframe],
    stamps_ns: np.ndarray,
    poses: np.ndarray,
    of_base: bool,
) -> int:
    """Take (N, 4, 4) poses in the map frame, of the base or else of the main camera.

    Returns how many of the keyframes the trajectory covers. Raises ContradictedPoses, and then
    changes nothing.
    """
    order = np.argsort(stamps_ns, kind="stable")
    stamps_ns = stamps_ns[order]
    poses = poses[order]

    covered = 0
    changes = {}
    for keyframe in keyframes:
        pose = _pose_at(stamps_ns, poses, keyframe.stamp_ns)
        map_T_camera = None if pose is None else _camera_pose(keyframe, pose, of_base)
        if map_T_camera is None:
            continue
        covered += 1
        if not _is_already_given(file.poses.get(keyframe), map_T_camera):
            changes[keyframe] = StoredPose(map_T_camera, is_given=True)

    after = {**file.poses, **changes}
    given = {keyframe: each.map_T_camera for keyframe, each in after.items() if each.is_given}
    if changes and len({keyframe.session for keyframe in given}) > 1:
        check_one_frame(given, {keyframe.session for keyframe in changes}, file.closures())
    file.set_poses(changes)
    return covered


def give_trajectory(file: MapFile, keyframes: list[Keyframe], path: str, of_base: bool) -> None:
    """Like `give_poses`, from a file. Raises InputError if it covers no keyframe."""
    stamps_ns, poses = read_trajectory(path)
    if give_poses(file, keyframes, stamps_ns, poses, of_base):
        return
    cause = "its stamps are on another clock"
    if of_base:
        cause += ", or the camera's mounting is not known"
    raise InputError(f"{path} gives a pose to none of the {len(keyframes)} keyframes: {cause}")


def _camera_pose(keyframe: Keyframe, pose: np.ndarray, of_base: bool) -> np.ndarray | None:
    if not of_base:
        return pose if keyframe.camera == 0 else None
    return None if keyframe.base_T_camera is None else pose @ keyframe.base_T_camera


def _is_already_given(stored: StoredPose | None, map_T_camera: np.ndarray) -> bool:
    if stored is None or not stored.is_given:
        return False
    return bool(np.abs(stored.map_T_camera - map_T_camera).max() <= _UNCHANGED)


def _pose_at(stamps_ns: np.ndarray, poses: np.ndarray, stamp_ns: int) -> np.ndarray | None:
    after = int(np.searchsorted(stamps_ns, stamp_ns))
    before = after - 1
    if 0 < after < len(stamps_ns):
        gap_ns = stamps_ns[after] - stamps_ns[before]
        if gap_ns <= _MAX_GAP_NS:
            fraction = (stamp_ns - stamps_ns[before]) / gap_ns
            return interpolate(poses[before], poses[after], fraction)

    for number in (after, before):
        if 0 <= number < len(stamps_ns) and abs(stamps_ns[number] - stamp_ns) <= _NEAR_NS:
            return poses[number]
    return None
