"""A map's poses: optimized from its odometry and closures, around those that were given."""

import importlib.util
from collections import Counter

import numpy as np

from vpr_ros.backend.edges import Edge, as_flat_as_odometry
from vpr_ros.backend.pose_graph import ANCHOR_KEYFRAMES, PoseGraph
from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.core.earth import EarthTie, FittedTie, fit_tie
from vpr_ros.core.errors import InputError
from vpr_ros.core.fault import FaultKind
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import on_floor
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import StoredPose

_OF_THE_CAMERA = (FaultKind.CALIBRATION, FaultKind.DEPTH)  # These leave odometry sound.


def can_optimize() -> bool:
    return importlib.util.find_spec("gtsam") is not None


def pose_graph(file: MapFile, keyframes: list[Keyframe] | None = None) -> PoseGraph:
    """Of the whole map, or of some of its keyframes."""
    graph = PoseGraph()
    for keyframe in file.keyframes if keyframes is None else keyframes:
        if keyframe.odometry:
            graph.add_keyframe(
                keyframe.id, keyframe.session.uid, keyframe.odometry, keyframe.base_T_camera
            )
        if keyframe.odometry and keyframe.fix and has_usable_fix(keyframe):
            graph.add_fix(keyframe.id, keyframe.fix)
        stored = file.poses.get(keyframe)
        if stored and stored.is_external:
            graph.pin(keyframe.id, stored.map_T_camera)

    for closure in file.closures():
        pose = closure.pose
        if pose.kind.is_in_metres:
            ends = (closure.match.id, closure.query.id)
            is_coarse = pose.kind is PoseKind.COARSE
            edge = Edge(*ends, pose.match_T_query, pose.covariance, is_coarse)
            graph.add_closure(as_flat_as_odometry(edge, closure.match, closure.query))
    return graph


def optimize(file: MapFile) -> PoseGraph:
    """Update all poses but the given ones. A keyframe that nothing ties to the map gets none."""
    graph = pose_graph(file)
    optimized = graph.optimize()
    changes: dict[Keyframe, StoredPose | None] = {}
    for keyframe in file.keyframes:
        stored = file.poses.get(keyframe)
        if stored and stored.is_external:
            continue
        if keyframe.id in optimized:
            changes[keyframe] = StoredPose(optimized[keyframe.id], is_external=False)
        elif stored:
            changes[keyframe] = None
    file.set_poses(changes)
    return graph


def flatten(file: MapFile) -> None:
    """Put the base of each keyframe on the floor, unless its pose is external."""
    lowered = {
        keyframe: StoredPose(on_floor(pose.map_T_camera, keyframe.base_T_camera), False)
        for keyframe, pose in file.poses.items()
        if not pose.is_external and keyframe.has_up_axis
    }
    file.set_poses(lowered)


def has_usable_fix(keyframe: Keyframe) -> bool:
    """Without a mounting, nothing says which way is up in its frame."""
    return keyframe.fix is not None and not keyframe.fix.is_unset and keyframe.has_up_axis


def fitted_tie(file: MapFile) -> FittedTie | None:
    """The best, even if it has a fault. None without a keyframe with a pose and a GNSS position."""
    located = {each: each.fix for each in file.poses if each.fix and has_usable_fix(each)}
    if not located:
        return None
    map_xy = np.array([file.poses[each].map_T_camera[:2, 3] for each in located])
    return fit_tie(map_xy, list(located.values()))


def earth_tie(file: MapFile) -> EarthTie | None:
    fitted = fitted_tie(file)
    return fitted.tie if fitted and not fitted.fault else None


def retract_untenable(file: MapFile, closures: list[Closure]) -> list[Closure]:
    """Retracts and returns those that the pose graph cannot hold together with sound odometry."""
    faulty = {fault.session_uid for fault in file.faults if fault.kind not in _OF_THE_CAMERA}
    closures = [
        each for each in closures if not faulty & {each.query.session.uid, each.match.session.uid}
    ]
    if not can_optimize() or not any(each.pose.kind is PoseKind.METRIC for each in closures):
        return []
    graph = pose_graph(file)
    graph.optimize()
    rejected = {(edge.a, edge.b) for edge in graph.rejected if not edge.is_coarse}
    untenable = [each for each in closures if (each.match.id, each.query.id) in rejected]
    for closure in untenable:
        file.retract(closure)
    return untenable


def complete(file: MapFile) -> None:
    """Optimize a map whose node has not stored its poses. Raises InputError if it has none."""
    if is_outdated(file) and can_optimize():
        optimize(file)
    if not file.poses:
        raise InputError("the map has no poses, and so no positions: see `vpr map poses`")


def has_frame(file: MapFile) -> bool:
    """Whether a new session must find its place in the map. A false start sets no frame."""
    sizes = Counter(keyframe.session for keyframe in file.poses)
    is_long = any(size >= ANCHOR_KEYFRAMES for size in sizes.values())
    return is_long or any(pose.is_external for pose in file.poses.values())


def is_outdated(file: MapFile) -> bool:
    """Whether keyframes with odometry came after the last optimization, as after a power cut."""
    for keyframe in reversed(file.keyframes):
        if keyframe.odometry:
            return keyframe not in file.poses
    return False
