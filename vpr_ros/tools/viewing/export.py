"""Writes a map's poses, keyframes, closures and landmarks in formats that other tools read."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.backend.g2o import write_g2o
from vpr_ros.core.closure import Closure
from vpr_ros.core.durations import to_seconds
from vpr_ros.core.errors import InputError
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.io import results
from vpr_ros.io.trajectories import write_tum
from vpr_ros.maps import poses
from vpr_ros.maps.map_file import MapFile
from vpr_ros.tools.viewing import landmark_files
from vpr_ros.tools.viewing.output import output_folder
from vpr_ros.tools.viewing.summary import NOT_OPTIMIZED, listed, printable, summarize_sessions

_FILES = ("trajectory.txt", "keyframes.csv", "closures.csv", "graph.g2o", *landmark_files.FILES)
_SESSION_FILE = re.compile(r"(trajectory|odometry)_session_\d+(_camera_\d+)?\.txt")
_LANDMARKS_UNASKED_UP_TO = 5000  # views, each of which takes some 8 ms
_KEYFRAME_COLUMNS = (
    "keyframe",
    "session",
    "camera",
    "stamp_ns",
    *results.POSE_COLUMNS,
    "pose_given",
    "waypoint",
    "latitude_deg",
    "longitude_deg",
    "robot",
    "zone",
    "label",
    "key",
    "frame_id",
)

Trajectory = dict[Keyframe, np.ndarray]  # of one camera in one session


def export(file: MapFile, folder: Path, with_landmarks: bool | None = None) -> list[str]:
    """Returns notes for the user. `file` must be read-only, and may get poses in memory."""
    if (folder / "run.json").exists():
        raise InputError(f"{folder} holds a run, whose results have the same names: choose another")
    output_folder(file, folder, _FILES)  # It refuses before the optimizer's work.
    closures = file.closures_by_id()
    notes = _complete_poses(file, closures)

    if with_landmarks is None:
        with_landmarks = file.view_count <= _LANDMARKS_UNASKED_UP_TO
        if not with_landmarks:
            notes.append("so large a map's landmarks take minutes: --landmarks writes them too")

    by_name = _session_trajectories(file)
    earlier = [path.name for path in folder.glob("*.txt") if _SESSION_FILE.fullmatch(path.name)]
    with output_folder(file, folder, {*_FILES, *by_name, *earlier}).replacing() as draft:
        rows = (_keyframe_cells(file, keyframe) for keyframe in file.keyframes)
        results.write_csv(draft / "keyframes.csv", _KEYFRAME_COLUMNS, rows)
        _write_closures(draft / "closures.csv", closures)
        for name, trajectory in by_name.items():
            _write_trajectory(draft / name, trajectory)
        if file.poses:
            notes += _write_whole_trajectory(draft / "trajectory.txt", file)
            _write_graph(draft / "graph.g2o", file)
        if file.poses and with_landmarks:
            landmark_files.write_landmarks(draft, file)
    return notes + _notes_on_missing_poses(file)


def _complete_poses(file: MapFile, closures: Mapping[int, Closure]) -> list[str]:
    """A node stores optimized poses only when it exits."""
    sessions = summarize_sessions(file, closures.values())
    tied = {session.number for session in sessions if session.tied}
    has_grown = any(
        each.odometry and each.session.number in tied and each not in file.poses
        for each in file.keyframes
    )
    if not has_grown and all(session.why_not_tied != NOT_OPTIMIZED for session in sessions):
        return []
    if not poses.can_optimize():
        return ["the map lacks poses that optimizing would give. That needs: pip install gtsam"]
    poses.optimize(file)
    return ["the map lacks poses, so it was optimized for these files. `vpr map poses` stores them"]


def _notes_on_missing_poses(file: MapFile) -> list[str]:
    if not file.poses:
        return [
            "the map has no poses, so there is no trajectory.txt and no graph.g2o. "
            "Map with odometry, or give a trajectory to `vpr map poses`"
        ]
    missing = [keyframe for keyframe in file.keyframes if keyframe not in file.poses]
    if not missing:
        return []
    sessions = sorted({keyframe.session.number for keyframe in missing})
    return [
        f"trajectory.txt and graph.g2o leave out {len(missing)} keyframes that have no pose in "
        f"the map's frame, of sessions {listed(sessions)}"
    ]


def _session_trajectories(file: MapFile) -> dict[str, Trajectory]:
    """By file name. A session that is not tied to the map's frame has only its odometry."""
    tied = {keyframe.session for keyframe in file.poses}
    by_name: dict[str, Trajectory] = defaultdict(dict)
    for keyframe in file.keyframes:
        camera = f"_camera_{keyframe.camera}" if keyframe.camera else ""
        ending = f"session_{keyframe.session.number}{camera}.txt"
        if keyframe in file.poses:
            by_name[f"trajectory_{ending}"][keyframe] = file.poses[keyframe].map_T_camera
        elif keyframe.odometry and keyframe.session not in tied:
            by_name[f"odometry_{ending}"][keyframe] = keyframe.odometry.odom_T_camera
    return by_name


def _write_whole_trajectory(path: Path, file: MapFile) -> list[str]:
    """One camera can be at one place at a time, so sessions that overlap in time cannot mix."""
    camera = min(keyframe.camera for keyframe in file.poses)
    sessions: dict[int, Trajectory] = defaultdict(dict)
    for keyframe, pose in file.poses.items():
        if keyframe.camera == camera:
            sessions[keyframe.session.number][keyframe] = pose.map_T_camera

    whole: Trajectory = {}
    spans_ns: list[range] = []
    left_out = []
    for number, trajectory in sorted(sessions.items()):
        stamps_ns = [keyframe.stamp_ns for keyframe in trajectory]
        span = range(min(stamps_ns), max(stamps_ns) + 1)
        if any(span.start < other.stop and other.start < span.stop for other in spans_ns):
            left_out.append(number)
        else:
            spans_ns.append(span)
            whole.update(trajectory)
    _write_trajectory(path, whole)

    if not left_out:
        return []
    return [
        f"trajectory.txt leaves out sessions {listed(left_out)}, whose stamps overlap those of "
        "an earlier one. Each has its own trajectory_session_N.txt"
    ]


def _write_trajectory(path: Path, trajectory: Trajectory) -> None:
    """evo needs stamps that rise even as floats. Of keyframes with one stamp, the first stays."""
    by_time: dict[float, Keyframe] = {}
    for keyframe in sorted(trajectory, key=lambda each: (each.stamp_ns, each.id)):
        by_time.setdefault(to_seconds(keyframe.stamp_ns), keyframe)
    kept = by_time.values()
    write_tum(path, [each.stamp_ns for each in kept], [trajectory[each] for each in kept])


def _write_graph(path: Path, file: MapFile) -> None:
    graph = poses.pose_graph(file)
    vertices: dict[Any, np.ndarray] = {
        each.id: file.poses[each].map_T_camera for each in file.keyframes if each in file.poses
    }
    edges = graph.odometry + graph.weighed_closures()
    write_g2o(path, vertices, [edge for edge in edges if edge.a in vertices and edge.b in vertices])


def _write_closures(path: Path, closures: Mapping[int, Closure]) -> None:
    rows = (
        [*results.closure_cells(results.closure_row(closure, is_retracted=False)), number]
        for number, closure in closures.items()
    )
    results.write_csv(path, (*results.CLOSURE_COLUMNS, "id"), rows)


def _keyframe_cells(file: MapFile, keyframe: Keyframe) -> list[Any]:
    pose = file.poses.get(keyframe)
    fix = keyframe.fix
    return [
        keyframe.id,
        keyframe.session.number,
        keyframe.camera,
        keyframe.stamp_ns,
        *results.pose_cells(pose.map_T_camera if pose else None),
        int(pose.is_external) if pose else "",
        int(not file.has_view(keyframe)),
        fix.latitude_deg if fix else "",
        fix.longitude_deg if fix else "",
        _text_cell(keyframe.session.robot),
        _text_cell(keyframe.zone),
        _text_cell(file.labels.get(keyframe, "")),
        _text_cell("" if keyframe.key is None else str(keyframe.key)),
        _text_cell(keyframe.frame_id),
    ]


def _text_cell(text: str) -> str:
    return results.text_cell(printable(text))
