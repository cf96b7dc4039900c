"""Trajectory files: TUM, EuRoC, VINS and KITTI."""

from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from vpr_ros.core import transforms
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import InputError
from vpr_ros.io.tables import Table

STAMP_NAMES = r"(time_?)?stamps?(_\w+)?|t(_[mun]?s)?|time(_\w+)?"

# A format is recognized by its number of columns.
_POSE_WIDTH = 8  # TUM's, and VINS's after closing loops
_VINS_WIDTH = 11  # with velocities
_KITTI_WIDTH = 12
EUROC_WIDTH = 17
TRAJECTORY_WIDTHS = (_POSE_WIDTH, _VINS_WIDTH, _KITTI_WIDTH, EUROC_WIDTH)
# The columns of x, y, z, qx, qy, qz and qw where no header names them, by the quaternion's order.
POSE_COLUMNS = {"xyzw": [1, 2, 3, 4, 5, 6, 7], "wxyz": [1, 2, 3, 5, 6, 7, 4]}
# Stamps that are this far apart are in ns: 200 poses a second, where us would give one in 5 s.
_LEAST_STEP_NS = 5e6
_LEAST_DATE_NS = 1e17  # as a date in any other unit, it would be millennia away

# Loose enough for numbers that were rounded to a few digits. They only need to catch columns that
# hold no rotation.
_QUATERNION_NORM_TOLERANCE = 0.05
_ROTATION_MATRIX_TOLERANCE = 0.02


class Form(Enum):
    """What shows the order of a table's quaternions."""

    STATED = auto()  # by a header, or it holds matrices
    TUM = auto()  # w comes last
    EUROC = auto()  # w comes first
    VINS = auto()  # w comes first
    UNCLEAR = auto()  # Programs write such tables in either order.


def read_trajectory(
    path: Path | str, stamps_ns: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return int64 stamps and (N, 4, 4) poses, in the file's order and without its rows of NaN.

    A KITTI file has no stamps. They come from NAME_times.txt or times.txt beside it, or else
    from `stamps_ns`.
    """
    stamps, poses = trajectory_of(Table(Path(path)), stamps_ns)
    is_known = np.isfinite(poses[:, 0, 3])
    return stamps[is_known], poses[is_known]


def trajectory_of(
    table: Table, stamps_ns: np.ndarray | None = None, quaternion_order: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Like `read_trajectory`, for a file that has been read. A row of NaN gives a pose of NaN.

    `quaternion_order` is a key of POSE_COLUMNS, for a table without a header. Without it, a table
    whose form is unclear is read as TUM's.
    """
    if is_kitti(table):
        return _kitti_trajectory(table, stamps_ns)

    form = form_of(table)
    is_w_first = form in (Form.EUROC, Form.VINS)
    usual_order = "wxyz" if is_w_first else "xyzw"
    columns = pose_columns(table) or POSE_COLUMNS[quaternion_order or usual_order]
    stamp_column = table.column(STAMP_NAMES) or 0
    unit = "ns" if is_w_first or table.width == EUROC_WIDTH else ""

    table = table.with_values_in(stamp_column)
    stamps = table.stamps_ns(stamp_column, unit)
    return stamps, poses_of(table.numbers_or_gaps(columns), table.path)


def form_of(table: Table) -> Form:
    """VINS writes stamps in nanoseconds, and a comma after each value, even after the last."""
    if pose_columns(table) or is_kitti(table):
        return Form.STATED
    if table.width == EUROC_WIDTH:
        return Form.EUROC
    if table.width not in TRAJECTORY_WIDTHS:
        found = f"{table.width} columns" if len(table) else "no rows of numbers"
        raise InputError(
            f"{table.path} has {found}; "
            "a trajectory has 8 (TUM), 8 or 11 (VINS), 12 (KITTI) or 17 (EuRoC)"
        )

    has_mark_of_vins = table.width == _VINS_WIDTH or table.has_trailing_commas
    is_in_ns = (has_mark_of_vins or table.has_commas) and _has_stamps_in_ns(table)
    if has_mark_of_vins and is_in_ns:
        return Form.VINS
    return Form.UNCLEAR if has_mark_of_vins or is_in_ns else Form.TUM


def _has_stamps_in_ns(table: Table) -> bool:
    """A simulation's stamps count from its start, so that only their steps show the unit."""
    stamps = table.with_values_in(0).numbers([0])[:, 0]
    if (stamps > _LEAST_DATE_NS).any():
        return True
    return len(stamps) > 1 and bool(np.median(np.diff(stamps)) >= _LEAST_STEP_NS)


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
    """Turn N rows of x, y, z, qx, qy, qz, qw into (N, 4, 4) poses. Errors name `source`.

    A row with a NaN gives a pose of NaN.
    """
    is_known = ~np.isnan(xyz_quat).any(axis=1)
    norms = np.linalg.norm(xyz_quat[:, 3:], axis=1)
    is_unit = abs(norms - 1) < _QUATERNION_NORM_TOLERANCE
    bad = np.flatnonzero(is_known & ~is_unit)
    if len(bad):
        raise InputError(f"{source}: the quaternion of pose {bad[0] + 1} is not of unit length")

    poses = np.tile(np.eye(4), (len(xyz_quat), 1, 1))
    if is_known.any():
        poses[is_known, :3, :3] = Rotation.from_quat(xyz_quat[is_known, 3:]).as_matrix()
    poses[:, :3, 3] = xyz_quat[:, :3]
    poses[~is_known] = np.nan
    return poses


def is_kitti(table: Table) -> bool:
    return table.width == _KITTI_WIDTH and pose_columns(table) is None


def kitti_poses(table: Table) -> np.ndarray:
    """Return (N, 4, 4) poses. Each row of the table is the top three rows of one."""
    poses = np.tile(np.eye(4), (len(table), 1, 1))
    poses[:, :3] = table.numbers_or_gaps(range(_KITTI_WIDTH)).reshape(-1, 3, 4)

    rotations = poses[np.isfinite(poses[:, 0, 3]), :3, :3]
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
