"""A map's route from above. Each frame gets a plan of its own."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.maps.map_file import MapFile

# The ground is the plane that the camera moves in. A straight route leaves that open. Then the
# image's rows are taken to be level, and failing that the view. Each is to yield to the one before.
_ROWS_WEIGHT = 0.1
_VIEW_WEIGHT = 0.01
# An up direction this near an axis is that axis, so that the plan has the frame's own coordinates.
_AXIS_COSINE = math.cos(math.radians(10))
_AXES = np.eye(3)


@dataclass(frozen=True)
class Plan:
    name: str
    axes: list[str]  # the frame's, to the right and to the top; empty if the ground is aslant
    points: dict[Keyframe, list[float]]  # to the right and to the top, in metres
    headings: dict[Keyframe, float]  # of the view, in radians from the right towards the top


def plans_of(file: MapFile) -> list[Plan]:
    """The map's frame, and then the odometry of each session with keyframes that are not in it."""
    plans = []
    if file.poses:
        posed = {
            each: file.poses[each].map_T_camera for each in file.keyframes if each in file.poses
        }
        is_external = any(pose.is_external for pose in file.poses.values())
        # External poses are in a frame of their own, of which the mounting says nothing.
        is_z_up = not is_external and all(keyframe.has_up_axis for keyframe in posed)
        plans.append(_plan("The map's frame", posed, is_z_up))

    loose: dict[Session, dict[Keyframe, np.ndarray]] = defaultdict(dict)
    for keyframe in file.keyframes:
        if keyframe.odometry and keyframe not in file.poses:
            loose[keyframe.session][keyframe] = keyframe.odometry.odom_T_camera
    for session, poses in loose.items():
        name = f"Session {session.number} by its odometry, not in the map's frame"
        plans.append(_plan(name, poses, is_z_up=next(iter(poses)).has_up_axis))
    return plans


def _plan(name: str, poses: dict[Keyframe, np.ndarray], is_z_up: bool) -> Plan:
    keyframes = sorted(poses, key=lambda each: (each.chain, each.id))
    matrices = np.array([poses[keyframe] for keyframe in keyframes])
    up = _AXES[2] if is_z_up else _up_direction(keyframes, matrices)

    nearest = int(np.abs(up).argmax())
    is_on_axis = abs(up[nearest]) >= _AXIS_COSINE
    if is_on_axis:
        up = np.sign(up[nearest]) * _AXES[nearest]
    level = _AXES[1 if nearest == 0 else 0]
    right = level - (level @ up) * up
    right /= np.linalg.norm(right)
    top = np.cross(up, right)

    points = matrices[:, :3, 3] @ np.column_stack([right, top])
    axes = [_axis_name(right), _axis_name(top)] if is_on_axis else []
    views = matrices[:, :3, 2]
    headings = np.arctan2(views @ top, views @ right)
    return Plan(
        name,
        axes,
        points=dict(zip(keyframes, points.round(2).tolist(), strict=True)),
        headings=dict(zip(keyframes, headings.round(2).tolist(), strict=True)),
    )


def _up_direction(keyframes: list[Keyframe], poses: np.ndarray) -> np.ndarray:
    """From (N, 4, 4) poses of optical frames, chain by chain."""
    chains = np.array([(each.session.number, each.camera) for each in keyframes])
    is_within_chain = (chains[1:] == chains[:-1]).all(axis=1)
    steps = np.diff(poses[:, :3, 3], axis=0)[is_within_chain]
    lengths = np.linalg.norm(steps, axis=1)
    # Each metre counts alike, so neither a leap nor the jitter of standing still decides.
    moved = steps[lengths > 0] / np.sqrt(lengths[lengths > 0, None])

    rows = poses[:, :3, 0]
    views = poses[:, :3, 2]
    level = _spread(moved) + _ROWS_WEIGHT * _spread(rows) + _VIEW_WEIGHT * _spread(views)
    _, directions = np.linalg.eigh(level)
    normal = directions[:, 0]

    # Down is towards the bottom of the image, or else where the camera looks.
    down = (poses[:, :3, 1] + _ROWS_WEIGHT * views).sum(axis=0)
    return -normal if normal @ down > 0 else normal


def _spread(vectors: np.ndarray) -> np.ndarray:
    """(3, 3) with a trace of 1, or of 0 without vectors."""
    moments = vectors.T @ vectors
    return moments / (np.trace(moments) or 1)


def _axis_name(direction: np.ndarray) -> str:
    axis = int(np.abs(direction).argmax())
    return ("-" if direction[axis] < 0 else "") + "xyz"[axis]
