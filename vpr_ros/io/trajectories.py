"""Trajectory files: TUM, EuRoC and KITTI."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from vpr_ros.core import transforms
from vpr_ros.core.errors import InputError
from vpr_ros.io.tables import Table

STAMP_NAMES = r"(time_?)?stamps?(_\w+)?|t(_[mun]?s)?|time(_\w+)?"


def read_trajectory(
    path: Path | str, stamps_ns: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return int64 stamps and (N, 4, 4) poses, in the file's order.

    A KITTI file has no stamps. They come from NAME_times.txt or times.txt beside it, or else from `stamps_ns`.
    """
    return trajectory_of(Table(Path(path)), stamps_ns)


def trajectory_of(
    table: Table, stamps_ns: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    if is_kitti(table):
        poses, times = kitti_poses(table), kitti_times(table.path)
        stamps_ns = stamps_ns if times is None else times
        if stamps_ns is None:
            raise InputError(f"{table.path} is a KITTI trajectory, which needs times.txt beside it")
        if len(stamps_ns) != len(poses):
            raise InputError(f"{table.path} has {len(poses)} poses for {len(stamps_ns)} stamps")
        return np.asarray(stamps_ns, np.int64), poses
    columns = pose_columns(table)
    if columns is None and table.width not in (8, 17):
        found = f"{table.width} columns" if len(table) else "no rows of numbers"
        raise InputError(
            f"{table.path} has {found}; a trajectory has 8 (TUM), 12 (KITTI) or 17 (EuRoC)"
        )
    columns = columns or [1, 2, 3, *((5, 6, 7, 4) if table.width == 17 else (4, 5, 6, 7))]
    stamps = table.stamps_ns(table.column(STAMP_NAMES) or 0, "ns" if table.width == 17 else "")
    return stamps, poses_of(table.numbers(columns), table.path)


def pose_columns(table: Table) -> list[int] | None:
    """The columns of x, y, z, qx, qy, qz and qw, if the header names them."""
    position = [table.column(rf"(t_?|p_?|p_rs_r_|\w*pos(ition)?_)?{axis}(_m)?") for axis in "xyz"]
    rotation = [
        table.column(rf"(q_?|q_rs_|\w*(orientation|rotation|quat)_){axis}") for axis in "xyzw"
    ]
    columns = [column for column in position + rotation if column is not None]
    return columns if len(columns) == 7 else None


def poses_of(xyz_quat: np.ndarray, source: Path | str) -> np.ndarray:
    """(N, 7) to (N, 4, 4)."""
    poses = np.tile(np.eye(4), (len(xyz_quat), 1, 1))
    bad = np.flatnonzero(~(abs(np.linalg.norm(xyz_quat[:, 3:], axis=1) - 1) < 0.05))
    if len(bad):
        raise InputError(f"{source}: the quaternion of pose {bad[0] + 1} is not of unit length")
    if len(poses):
        poses[:, :3, :3], poses[:, :3, 3] = (
            Rotation.from_quat(xyz_quat[:, 3:]).as_matrix(),
            xyz_quat[:, :3],
        )
    return poses


def is_kitti(table: Table) -> bool:
    return table.width == 12 and pose_columns(table) is None


def kitti_poses(table: Table) -> np.ndarray:
    poses = np.tile(np.eye(4), (len(table), 1, 1))
    poses[:, :3] = table.numbers(range(12)).reshape(-1, 3, 4)
    rotations = poses[:, :3, :3]
    if not np.allclose(rotations @ rotations.transpose(0, 2, 1), np.eye(3), atol=0.02):
        raise InputError(f"{table.path} has 12 columns, but they are not KITTI's 3x4 pose matrices")
    return poses


def kitti_times(path: Path) -> np.ndarray | None:
    files = (path.with_name(f"{path.stem}_times.txt"), path.with_name("times.txt"))
    return next((Table(file).stamps_ns(0, "s") for file in files if file.is_file()), None)


def write_tum(path: Path | str, stamps_ns: Iterable[int], poses: Iterable[np.ndarray]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write("# timestamp tx ty tz qx qy qz qw\n")
        for stamp, pose in zip(stamps_ns, poses, strict=True):
            seconds, nanoseconds = divmod(abs(int(stamp)), 10**9)
            values = " ".join(f"{value:.9f}" for value in transforms.to_xyz_quat(pose))
            file.write(f"{'-' if stamp < 0 else ''}{seconds}.{nanoseconds:09d} {values}\n")
