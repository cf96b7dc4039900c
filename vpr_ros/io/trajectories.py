"""Trajectory files: TUM, EuRoC and KITTI."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from vpr_ros.core import transforms
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import InputError
from vpr_ros.io.tables import Table

STAMP_NAMES = r"(time_?)?stamps?(_\w+)?|t(_[mun]?s)?|time(_\w+)?"

# A format is recognized by its number of columns.
_TUM_WIDTH = 8
_KITTI_WIDTH = 12
_EUROC_WIDTH = 17
# The columns of x, y, z, qx, qy, qz and qw, where no header names them.
_TUM_POSE_COLUMNS = [1, 2, 3, 4, 5, 6, 7]
_EUROC_POSE_COLUMNS = [1, 2, 3, 5, 6, 7, 4]

# Loose enough for numbers that were rounded to a few digits. They only need to catch columns that
# hold no rotation.
_QUATERNION_NORM_TOLERANCE = 0.05
_ROTATION_MATRIX_TOLERANCE = 0.02


def read_trajectory(
    path: Path | str, stamps_ns: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return int64 stamps and (N, 4, 4) poses, in the file's order.

    A KITTI file has no stamps. They come from NAME_times.txt or times.txt beside it, or else
    from `stamps_ns`.
    """
    return trajectory_of(Table(Path(path)), stamps_ns)


def trajectory_of(
    table: Table, stamps_ns: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Like `read_trajectory`, for a file that has been read."""
    if is_kitti(table):
        return _kitti_trajectory(table, stamps_ns)

    columns = pose_columns(table) or _usual_pose_columns(table)
    stamp_column = table.column(STAMP_NAMES) or 0
    unit = "ns" if table.width == _EUROC_WIDTH else ""
    stamps = table.stamps_ns(stamp_column, unit)
    return stamps, poses_of(table.numbers(columns), table.path)


def _kitti_trajectory(table: Table, stamps_ns: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    poses = kitti_poses(table)
    times = kitti_times(table.path)
    if times is not None:
        stamps_ns = times

    if stamps_ns is None:
        raise InputError(f"{table.path} is a KITTI trajectory, which needs times.txt beside it")
    if len(stamps_ns) != len(poses):
        raise InputError(f"{table.path} has {len(poses)} poses for {len(stamps_ns)} stamps")
    return np.asarray(stamps_ns, np.int64), poses


def _usual_pose_columns(table: Table) -> list[int]:
    if table.width == _TUM_WIDTH:
        return _TUM_POSE_COLUMNS
    if table.width == _EUROC_WIDTH:
        return _EUROC_POSE_COLUMNS
    found = f"{table.width} columns" if len(table) else "no rows of numbers"
    raise InputError(
        f"{table.path} has {found}; a trajectory has 8 (TUM), 12 (KITTI) or 17 (EuRoC)"
    )


def pose_columns(table: Table) -> list[int] | None:
    """The columns of x, y, z, qx, qy, qz and qw, if the header names them."""
    position_names = [rf"(t_?|p_?|p_rs_r_|\w*pos(ition)?_)?{axis}(_m)?" for axis in "xyz"]
    rotation_names = [rf"(q_?|q_rs_|\w*(orientation|rotation|quat)_){axis}" for axis in "xyzw"]

    columns = []
    for pattern in position_names + rotation_names:
        column = table.column(pattern)
        if column is None:
            return None
        columns.append(column)
    return columns


def poses_of(xyz_quat: np.ndarray, source: Path | str) -> np.ndarray:
    """Turn N rows of x, y, z, qx, qy, qz, qw into (N, 4, 4) poses. Errors name `source`."""
    positions = xyz_quat[:, :3]
    quaternions = xyz_quat[:, 3:]

    norms = np.linalg.norm(quaternions, axis=1)
    is_unit = abs(norms - 1) < _QUATERNION_NORM_TOLERANCE
    bad = np.flatnonzero(~is_unit)
    if len(bad):
        raise InputError(f"{source}: the quaternion of pose {bad[0] + 1} is not of unit length")

    poses = np.tile(np.eye(4), (len(xyz_quat), 1, 1))
    if len(poses):
        poses[:, :3, :3] = Rotation.from_quat(quaternions).as_matrix()
        poses[:, :3, 3] = positions
    return poses


def is_kitti(table: Table) -> bool:
    return table.width == _KITTI_WIDTH and pose_columns(table) is None


def kitti_poses(table: Table) -> np.ndarray:
    """Return (N, 4, 4) poses. Each row of the table is the top three rows of one."""
    poses = np.tile(np.eye(4), (len(table), 1, 1))
    poses[:, :3] = table.numbers(range(_KITTI_WIDTH)).reshape(-1, 3, 4)

    rotations = poses[:, :3, :3]
    products = rotations @ rotations.transpose(0, 2, 1)
    if not np.allclose(products, np.eye(3), atol=_ROTATION_MATRIX_TOLERANCE):
        raise InputError(f"{table.path} has 12 columns, but they are not KITTI's 3x4 pose matrices")
    return poses


def kitti_times(path: Path) -> np.ndarray | None:
    """The stamps in ns from NAME_times.txt or times.txt beside a trajectory, if there is one."""
    for name in (f"{path.stem}_times.txt", "times.txt"):
        file = path.with_name(name)
        if file.is_file():
            return Table(file).stamps_ns(0, "s")
    return None


def write_tum(path: Path | str, stamps_ns: Iterable[int], poses: Iterable[np.ndarray]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write("# timestamp tx ty tz qx qy qz qw\n")
        for stamp, pose in zip(stamps_ns, poses, strict=True):
            sign = "-" if stamp < 0 else ""
            seconds, nanoseconds = divmod(abs(int(stamp)), NS_PER_S)
            values = " ".join(f"{value:.9f}" for value in transforms.to_xyz_quat(pose))
            file.write(f"{sign}{seconds}.{nanoseconds:09d} {values}\n")
