"""Trajectories: reads a file of whole poses in any declared layout, and writes TUM's."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import InputError
from vpr_ros.io.poses import choosing
from vpr_ros.io.poses.layouts import unknown_mounting
from vpr_ros.io.poses.reading import PoseFile, read_table
from vpr_ros.io.tables.table import Table


def read_poses(
    path: Path | str, layout_name: str | None = None, keeps_body: bool = False
) -> PoseFile:
    """Raises InputError unless the file has orientations, and one layout fits it or is named.

    With `keeps_body`, the poses are not moved to the camera where the layout says how.
    """
    table = Table(Path(path))
    layouts = [choosing.by_name(table, layout_name)] if layout_name else choosing.fitting(table)
    oriented = [layout for layout in layouts if layout.has_rotation]
    if layouts and not oriented:
        raise InputError(f"{path} has {table.width} columns, with positions but no orientations")
    choosing.only(table, [layout.name for layout in oriented], "--poses-format")
    layout = replace(oriented[0], body_T_camera=unknown_mounting) if keeps_body else oriented[0]
    return read_table(table, layout)


def read_trajectory(path: Path | str) -> tuple[np.ndarray, np.ndarray]:
    """Return int64 stamps and (N, 4, 4) poses, in the file's order and without its rows of NaN."""
    file = read_poses(path)
    if file.stamps_ns is None:
        raise InputError(f"{path} has no stamps; a KITTI trajectory needs times.txt beside it")
    is_known = np.isfinite(file.poses[:, 0, 3])
    return file.stamps_ns[is_known], file.poses[is_known]


def write_tum(path: Path | str, stamps_ns: Iterable[int], poses: Iterable[np.ndarray]) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write("# timestamp tx ty tz qx qy qz qw\n")
        for stamp, pose in zip(stamps_ns, poses, strict=True):
            sign = "-" if stamp < 0 else ""
            seconds, nanoseconds = divmod(abs(int(stamp)), NS_PER_S)
            values = " ".join(f"{value:.9f}" for value in transforms.to_xyz_quat(pose))
            file.write(f"{sign}{seconds}.{nanoseconds:09d} {values}\n")
