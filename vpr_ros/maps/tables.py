"""The records as rows of the map file's tables."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vpr_ros.core.closure import Closure, PoseKind, RelativePose
from vpr_ros.core.errors import MapError
from vpr_ros.core.frame import Fix, Key
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.odometry import Odometry
from vpr_ros.maps.database import Statement


class KeyframeRow(NamedTuple):
    id: int
    session: int
    camera: int
    frame_id: str
    stamp_ns: int
    travel: float
    base_T_camera: bytes | None
    odom_T_camera: bytes | None = None
    segment: Any = None
    path_m: Any = None
    spacing_m: Any = None
    latitude_deg: Any = None
    longitude_deg: Any = None
    sigma_m: Any = None
    zone: str = ""  # A row of format 1 ends before this.
    variance_m2: bytes | None = None


class ClosureRow(NamedTuple):
    id: int
    query: int
    match: int
    score: float
    inliers: int
    pose_kind: str
    match_T_query: bytes | None
    covariance: bytes | None
    probability: float | None
    retracted: bool


def keyframe_row(keyframe: Keyframe) -> KeyframeRow:
    row = KeyframeRow(
        id=keyframe.id,
        session=keyframe.session.number,
        camera=keyframe.camera,
        frame_id=keyframe.frame_id,
        stamp_ns=keyframe.stamp_ns,
        travel=keyframe.travel,
        base_T_camera=to_blob(keyframe.base_T_camera),
        zone=keyframe.zone,
    )
    odometry = keyframe.odometry
    if odometry:
        row = row._replace(
            odom_T_camera=to_blob(odometry.odom_T_camera),
            segment=odometry.segment,
            path_m=odometry.path_m,
            spacing_m=odometry.spacing_m,
            variance_m2=to_blob(odometry.variance_m2),
        )
    fix = keyframe.fix
    if fix:
        row = row._replace(
            latitude_deg=fix.latitude_deg, longitude_deg=fix.longitude_deg, sigma_m=fix.sigma_m
        )
    return row


def keyframe_of(row: KeyframeRow, session: Session, key: Key | None) -> Keyframe:
    odometry = None
    if row.odom_T_camera:
        odometry = Odometry(
            odom_T_camera=to_matrix(row.odom_T_camera),
            segment=row.segment,
            path_m=row.path_m,
            spacing_m=row.spacing_m,
            variance_m2=_to_vector(row.variance_m2) if row.variance_m2 else None,
        )
    fix = None
    if row.latitude_deg is not None:
        fix = Fix(row.latitude_deg, row.longitude_deg, row.sigma_m)
    return Keyframe(
        id=row.id,
        session=session,
        camera=_integer(row.camera),
        frame_id=row.frame_id,
        stamp_ns=_integer(row.stamp_ns),
        travel=row.travel,
        odometry=odometry,
        base_T_camera=to_matrix(row.base_T_camera) if row.base_T_camera else None,
        fix=fix,
        key=key,
        zone=row.zone,
    )


def closure_row(number: int, closure: Closure) -> ClosureRow:
    pose = closure.pose
    has_pose = pose.kind is not PoseKind.NONE
    return ClosureRow(
        id=number,
        query=closure.query.id,
        match=closure.match.id,
        score=closure.score,
        inliers=closure.inliers,
        pose_kind=pose.kind.value,
        match_T_query=to_blob(pose.match_T_query) if has_pose else None,
        covariance=to_blob(pose.covariance) if has_pose else None,
        probability=None if math.isnan(closure.probability) else closure.probability,
        retracted=False,
    )


def closure_of(row: ClosureRow, keyframes: Sequence[Keyframe]) -> Closure:
    pose = RelativePose()
    if row.match_T_query and row.covariance:
        covariance = to_matrix(row.covariance, side=6)
        pose = RelativePose(PoseKind(row.pose_kind), to_matrix(row.match_T_query), covariance)
    return Closure(
        query=keyframes[row.query],
        match=keyframes[row.match],
        score=row.score,
        inliers=row.inliers,
        pose=pose,
        probability=math.nan if row.probability is None else row.probability,
    )


def insert(table: str, row: Sequence[Any]) -> Statement:
    values = [storable(value, table) for value in row]
    placeholders = ", ".join("?" * len(values))
    return Statement(f"INSERT OR REPLACE INTO {table} VALUES ({placeholders})", values)


def to_blob(matrix: np.ndarray | None) -> bytes | None:
    return None if matrix is None else matrix.astype("<f8").tobytes()


def to_matrix(blob: bytes, side: int = 4) -> np.ndarray:
    # A copy, because SciPy 1.8 and 1.11 refuse read-only matrices.
    return np.ndarray((side, side), "<f8", blob).copy()


def _to_vector(blob: bytes) -> np.ndarray:
    return np.ndarray(3, "<f8", blob).copy()


def storable(value: Any, table: str) -> Any:
    """Refuses now what SQLite would refuse later, when it would hold up the whole queue."""
    if isinstance(value, np.generic):
        value = value.item()  # SQLite would take a NumPy number for a blob.
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    is_too_large = isinstance(value, int) and abs(value) >= 2**63
    is_not_finite = isinstance(value, float) and not math.isfinite(value)
    if is_too_large or is_not_finite:
        raise MapError(f"the map cannot store the number {value} in its {table}")
    return value


def _integer(value: int | bytes) -> int:
    """Format 1 may hold a NumPy integer as a blob of its bytes."""
    return int.from_bytes(value, "little", signed=True) if isinstance(value, bytes) else value
