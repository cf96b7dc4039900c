"""Reads a table of poses by its layout, into one form: metres, nanoseconds and world_T_camera."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import InputError
from vpr_ros.core.geodesy import local_metres
from vpr_ros.io.folders.file_names import is_image_name
from vpr_ros.io.poses.columns import (
    LEAST_DATE,
    NS_PER_FRACTION,
    POSITION,
    QUATERNION,
    ROTATION_ROLES,
    Columns,
)
from vpr_ros.io.poses.layouts import COLMAP, Layout, is_colmap_image
from vpr_ros.io.tables.table import Table, cell_at

_ANGLES = ("roll", "pitch", "yaw")
_MATRIX = tuple(f"r{row}{column}" for row in range(3) for column in range(3))
# Loose enough for numbers that were rounded to a few digits. They only need to catch columns that
# hold no rotation.
_QUATERNION_NORM_TOLERANCE = 0.05
_ROTATION_MATRIX_TOLERANCE = 0.02


@dataclass(frozen=True)
class PoseFile:
    """What a file says. Without stamps or names, it has a row for each image, in their order."""

    path: Path
    poses: np.ndarray  # (N, 4, 4); NaN where unknown
    stamps_ns: np.ndarray | None = None
    has_stamps_beside: bool = False  # They are from another file, which may be another run's.
    names: list[str] | None = None
    has_rotation: bool = False
    is_camera: bool = False  # whether these are the poses of the optical frame
    altitudes_m: np.ndarray | None = None  # apart from `poses`, since they may be far less exact
    notes: tuple[str, ...] = ()


def read_table(table: Table, layout: Layout) -> PoseFile:
    columns = layout.columns
    if layout.name == COLMAP.name:
        table = table.where(is_colmap_image)
    stamp_column = columns.get("stamp", columns.get("sec"))
    names_images = "name" in columns and is_image_name(cell_at(table.first_row, columns["name"]))
    if stamp_column is not None and not names_images:
        table = table.with_values_in(stamp_column)

    rotations = _rotations(table, columns)
    poses = poses_at(_positions_m(table, columns), rotations)
    if layout.is_inverse:
        known = np.isfinite(poses[:, 0, 3])
        poses[known] = np.linalg.inv(poses[known])
    body_T_camera = None if rotations is None else layout.body_T_camera(table.path)

    stamps_ns = None
    with suppress(InputError) if names_images else nullcontext():  # Its names will do.
        stamps_ns = _stamps_ns(table, layout)
    return PoseFile(
        path=table.path,
        poses=poses if body_T_camera is None else poses @ body_T_camera,
        stamps_ns=stamps_ns,
        has_stamps_beside=stamps_ns is not None and stamp_column is None,
        names=_names(table, layout),
        has_rotation=rotations is not None,
        is_camera=body_T_camera is not None,
        altitudes_m=_altitudes_m(table, columns),
        notes=(f"{table.path} {layout.note}",) if layout.note else (),
    )


def poses_at(positions: np.ndarray, rotations: np.ndarray | None = None) -> np.ndarray:
    """(N, 4, 4), from (N, 1 to 3) positions and (N, 3, 3) rotations. A NaN fills its whole pose."""
    poses = np.tile(np.eye(4), (len(positions), 1, 1))
    poses[:, : positions.shape[1], 3] = positions
    if rotations is not None:
        poses[:, :3, :3] = rotations
    poses[~np.isfinite(poses).all(axis=(1, 2))] = np.nan
    return poses


def poses_of(xyz_quat: np.ndarray, source: Path | str) -> np.ndarray:
    """Turn N rows of x, y, z, qx, qy, qz, qw into (N, 4, 4) poses. Errors name `source`."""
    return poses_at(xyz_quat[:, :3], _of_quaternions(xyz_quat[:, 3:], source))


def _values(table: Table, columns: Columns, roles: tuple[str, ...]) -> np.ndarray:
    """A row of a whole pose that ends early was cut off. One of a position may have had no fix."""
    wanted = [columns[role] for role in roles]
    if columns.keys().isdisjoint(ROTATION_ROLES):
        return np.column_stack([table.optional_numbers(column) for column in wanted])
    return table.numbers_or_gaps(wanted)


def _positions_m(table: Table, columns: Columns) -> np.ndarray:
    if "lat" in columns:
        degrees = _values(table, columns, ("lat", "lon"))
        return local_metres(degrees, str(table.path))

    roles = tuple(role for role in POSITION if role in columns)
    units_m = [table.metres_per_unit(columns[role]) for role in roles]
    if len(set(units_m)) > 1 and not all(map(table.has_unit, (columns[role] for role in roles))):
        raise InputError(f"{table.path} gives a unit to some of x, y and z: give one to each")
    positions = _values(table, columns, roles) * units_m
    if (abs(positions) > LEAST_DATE).any():
        raise InputError(f"{table.path} has a position that is as large as a time stamp")
    return positions * _values(table, columns, ("scale",)) if "scale" in columns else positions


def _altitudes_m(table: Table, columns: Columns) -> np.ndarray | None:
    for role, sign in (("alt", 1), ("down", -1)):
        if role in columns:
            column = columns[role]
            return sign * table.metres_per_unit(column) * table.optional_numbers(column)
    return None


def _rotations(table: Table, columns: Columns) -> np.ndarray | None:
    if "qw" in columns:
        return _of_quaternions(_values(table, columns, QUATERNION), table.path)
    if "yaw" in columns:
        angles = _values(table, columns, _ANGLES)
        turns = Rotation.from_euler("xyz", np.nan_to_num(angles)).as_matrix()
        return np.where(np.isnan(angles[:, :1, None]), np.nan, turns)
    if "r00" not in columns:
        return None
    turns = _values(table, columns, _MATRIX).reshape(-1, 3, 3)
    if (abs(turns @ turns.transpose(0, 2, 1) - np.eye(3)) > _ROTATION_MATRIX_TOLERANCE).any():
        raise InputError(f"{table.path} has 12 columns, but they are not KITTI's 3x4 pose matrices")
    return turns


def _of_quaternions(quaternions: np.ndarray, source: Path | str) -> np.ndarray:
    norms = np.linalg.norm(quaternions, axis=1)
    bad = np.flatnonzero(abs(norms - 1) >= _QUATERNION_NORM_TOLERANCE)
    if len(bad):
        raise InputError(f"{source}: the quaternion of pose {bad[0] + 1} is not of unit length")
    is_known = np.isfinite(norms)
    turns = np.full((len(norms), 3, 3), np.nan)
    if is_known.any():
        turns[is_known] = Rotation.from_quat(quaternions[is_known]).as_matrix()
    return turns


def _stamps_ns(table: Table, layout: Layout) -> np.ndarray | None:
    columns = layout.columns
    if "stamp" in columns:
        return table.stamps_ns(columns["stamp"], layout.stamp_unit)
    if "sec" not in columns:
        return _stamps_beside(table.path, len(table)) if "r00" in columns else None

    role = next(role for role in NS_PER_FRACTION if role in columns)
    whole_ns = table.stamps_ns(columns["sec"], "s")
    fractions_ns = NS_PER_FRACTION[role] * table.numbers([columns[role]])[:, 0]
    is_fraction = (fractions_ns >= 0) & (fractions_ns < NS_PER_S) & (fractions_ns % 1 == 0)
    if not is_fraction.all() or (whole_ns % NS_PER_S).any():
        raise InputError(f"{table.path} has a stamp that is not whole seconds and their fraction")
    return whole_ns + fractions_ns.astype(np.int64)


def _stamps_beside(path: Path, count: int) -> np.ndarray | None:
    """KITTI keeps them in a file of their own."""
    for name in (f"{path.stem}_times.txt", "times.txt"):
        if path.with_name(name).is_file():
            stamps_ns = Table(path.with_name(name)).stamps_ns(0, "s")
            return stamps_ns if len(stamps_ns) == count else None
    return None


def _names(table: Table, layout: Layout) -> list[str] | None:
    column = layout.columns.get("name")
    if column is None:
        return None
    if layout.name == COLMAP.name:
        return list(table.rows(lambda cells: " ".join(cells[column:])))
    return list(table.rows(lambda cells: cell_at(cells, column)))
