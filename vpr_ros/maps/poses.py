"""The poses that a map stores: optimized from its odometry and closures, or given by the user's SLAM system."""

import importlib.util

import numpy as np

from vpr_ros.backend.edges import Edge
from vpr_ros.backend.pose_graph import PoseGraph
from vpr_ros.core.closure import PoseKind
from vpr_ros.core.errors import InputError
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import interpolate
from vpr_ros.maps.map_file import MapFile

_NEAR_NS = 20_000_000
_MAX_GAP_NS = 2 * 10**9


def can_optimize() -> bool:
    return importlib.util.find_spec("gtsam") is not None


def pose_graph(file: MapFile, keyframes: list[Keyframe] | None = None) -> PoseGraph:
    graph = PoseGraph()
    for keyframe in file.keyframes if keyframes is None else keyframes:
        if keyframe.odometry:
            graph.add_keyframe(keyframe.id, keyframe.session.uid, keyframe.odometry)
        if keyframe.pose_is_given and keyframe.map_T_camera is not None:
            graph.fix(keyframe.id, keyframe.map_T_camera)
    for closure in file.closures():
        if closure.pose.kind is PoseKind.METRIC:
            graph.add_closure(
                Edge(
                    closure.match.id,
                    closure.query.id,
                    closure.pose.match_T_query,
                    closure.pose.covariance,
                )
            )
    return graph


def optimize(file: MapFile) -> int:
    """Update the poses, in the file too if it is writable. Returns how many keyframes have one."""
    poses = pose_graph(file).optimize()
    changed = [
        k
        for k in file.keyframes
        if not k.pose_is_given and (k.id in poses or k.map_T_camera is not None)
    ]
    for keyframe in changed:
        keyframe.map_T_camera = poses.get(keyframe.id)
    if file.database.writable:
        file.save_poses(changed)
    return len(poses)


def is_outdated(file: MapFile) -> bool:
    """Whether keyframes with odometry came after the last optimization, as they do when a robot loses power."""
    last = next((keyframe for keyframe in reversed(file.keyframes) if keyframe.odometry), None)
    return last is not None and last.map_T_camera is None


def give_poses(
    file: MapFile,
    keyframes: list[Keyframe],
    stamps_ns: np.ndarray,
    poses: np.ndarray,
    of_base: bool,
) -> int:
    """Take poses from a trajectory of the base, or of the main camera. Returns how many keyframes it covers."""
    order = np.argsort(stamps_ns, kind="stable")
    stamps_ns, poses, covered, changed = stamps_ns[order], poses[order], 0, []
    for keyframe in keyframes:
        pose, mounting = _pose_at(stamps_ns, poses, keyframe.stamp_ns), keyframe.base_T_camera
        if pose is None or (mounting is None if of_base else keyframe.camera):
            continue
        pose = pose @ mounting if of_base and mounting is not None else pose
        covered += 1
        if (
            not keyframe.pose_is_given
            or keyframe.map_T_camera is None
            or abs(keyframe.map_T_camera - pose).max() > 1e-4
        ):
            keyframe.map_T_camera, keyframe.pose_is_given = pose, True
            changed.append(keyframe)
    if changed:
        file.save_poses(changed)
    return covered


def give_trajectory(file: MapFile, keyframes: list[Keyframe], path: str, of_base: bool) -> int:
    from vpr_ros.io.trajectories import read_trajectory

    if not (covered := give_poses(file, keyframes, *read_trajectory(path), of_base)):
        cause = "its stamps are on another clock" + (
            ", or the camera's mounting is not known" if of_base else ""
        )
        raise InputError(f"{path} gives a pose to none of the {len(keyframes)} keyframes: {cause}")
    return covered


def _pose_at(stamps_ns: np.ndarray, poses: np.ndarray, stamp_ns: int) -> np.ndarray | None:
    after = int(np.searchsorted(stamps_ns, stamp_ns))
    if (
        0 < after < len(stamps_ns)
        and (gap_ns := stamps_ns[after] - stamps_ns[after - 1]) <= _MAX_GAP_NS
    ):
        return interpolate(
            poses[after - 1], poses[after], (stamp_ns - stamps_ns[after - 1]) / gap_ns
        )
    near = (
        n
        for n in (after, after - 1)
        if 0 <= n < len(stamps_ns) and abs(stamps_ns[n] - stamp_ns) <= _NEAR_NS
    )
    return next((poses[n] for n in near), None)
