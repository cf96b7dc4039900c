"""Whether a map's rows hold what a writer can have put there. Each check raises ValueError.

SQLite finds damage to its own structure, but returns any bytes that lie in a cell.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vpr_ros.core.closure import PoseKind
from vpr_ros.core.fault import Fault
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.maps import tables
from vpr_ros.maps.tables import ClosureRow

_RIGID_WITHIN = 0.05  # Products of rounded matrices pass, and overwritten bytes hardly do.
_LARGEST = 1e100  # of any measure. A driver's placeholder passes, and its square is still a number.
_MAX_CAMERAS = 2**32  # as messages hold them


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is malformed")


def check_text(*values: Any) -> None:
    require(all(isinstance(value, str) for value in values), "a name")


def check_key(key: Any) -> None:
    require(isinstance(key, int | str), "a key")


def check_session(session: Session) -> None:
    require(_is_count(session.number) and _is_count(session.uid), "a session")
    check_text(session.robot)


def check_keyframes(keyframes: Sequence[Keyframe]) -> None:
    odometry = [each.odometry for each in keyframes if each.odometry]
    fixes = [each.fix for each in keyframes if each.fix]
    for keyframe in keyframes:
        is_camera = _is_count(keyframe.camera) and keyframe.camera < _MAX_CAMERAS
        is_timed = isinstance(keyframe.stamp_ns, int) and _is_size(keyframe.travel)
        require(is_camera and is_timed, f"keyframe {keyframe.id}")
        check_text(keyframe.frame_id, keyframe.zone)
    for each in odometry:
        require(_is_count(each.segment) and _is_size(each.path_m, each.spacing_m), "odometry")
        require(each.variance_m2 is None or _is_size(*each.variance_m2.tolist()), "odometry")
    for fix in fixes:
        is_sound = _is_number(fix.latitude_deg, fix.longitude_deg)
        require(is_sound and isinstance(fix.sigma_m, int | float), "a GNSS position")
    check_poses(each.base_T_camera for each in keyframes if each.base_T_camera is not None)
    check_poses(each.odom_T_camera for each in odometry)


def check_poses(poses: Iterable[np.ndarray]) -> None:
    stacked = np.array(list(poses)).reshape(-1, 4, 4)
    require((np.abs(stacked) < _LARGEST).all(), "a pose")
    rotations = stacked[:, :3, :3]
    skew = np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3))
    is_rotation = (skew < _RIGID_WITHIN).all() and (np.linalg.det(rotations) > 0).all()
    require(is_rotation and (np.abs(stacked[:, 3] - (0, 0, 0, 1)) < _RIGID_WITHIN).all(), "a pose")


def check_closure(row: ClosureRow) -> None:
    is_scored = _is_number(row.score, row.probability or 0) and _is_count(row.inliers)
    require(is_scored and row.retracted in (0, 1), f"closure {row.id}")
    kind = PoseKind(row.pose_kind)
    if kind is PoseKind.NONE:
        return
    check_poses([tables.to_matrix(row.match_T_query or b"")])
    covariance = tables.to_matrix(row.covariance or b"", side=6)
    require((np.abs(covariance) < _LARGEST).all(), f"closure {row.id}")
    if kind.is_in_metres:
        np.linalg.cholesky(covariance)


def check_fault(fault: Fault) -> None:
    effect = fault.effect
    stamps = [each for each in (fault.since_ns, fault.until_ns) if each is not None]
    sigmas = (effect.sigma_m, effect.sigma_rad, effect.shift_share, effect.turn_share)
    require(_is_count(fault.camera) and all(isinstance(each, int) for each in stamps), "a fault")
    require(_is_number(*sigmas, *effect.stated_R_true.ravel().tolist()), "a fault")
    require(_is_number(effect.lens.focal_ratio, effect.lens.distortion), "a fault")
    check_text(fault.text)


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value >= 0


def _is_number(*values: Any) -> bool:
    return all(isinstance(value, int | float) and abs(value) < _LARGEST for value in values)


def _is_size(*values: Any) -> bool:
    return _is_number(*values) and min(values) >= 0
