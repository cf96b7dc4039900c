"""Truth that says where the camera was: trajectory files, and positions for each image."""

from pathlib import Path

import numpy as np

from vpr_ros.core import yaml_text
from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.truth import Frames, Track
from vpr_ros.io.bag import natural_key
from vpr_ros.io.folders import read_layout
from vpr_ros.io.recording import find_bag
from vpr_ros.io.tables import Table, is_number
from vpr_ros.io.trajectories import STAMP_NAMES, is_kitti, kitti_poses, kitti_times, trajectory_of

_EARTH_RADIUS_M, _ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3  # WGS 84


def from_trajectory(table: Table, frames: Frames, offset_ns: int) -> Track:
    if is_kitti(table) and (
        kitti_times(table.path) is None or len(table) == len(_all_stamps(frames))
    ):
        return Track(_one_per_image(table, frames), kitti_poses(table))
    stamps, poses = trajectory_of(table)
    if table.width != 17:
        return Track(stamps + offset_ns, poses)
    sensor = (
        table.path.resolve().parents[1] / "cam0/sensor.yaml"
    )  # EuRoC tracks the body, not the camera
    if not sensor.is_file():
        return Track(stamps + offset_ns, poses, is_camera=False)
    try:
        values = yaml_text.read(sensor)["T_BS"]["data"]
        return Track(stamps + offset_ns, poses @ np.array(values, float).reshape(4, 4))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{sensor} has no readable T_BS: {error}") from None


def position_columns(table: Table) -> list[int] | None:
    """The columns of latitude and longitude, or of x, y and perhaps z, if the header names them."""
    for patterns in (
        (r"lat(itude)?(_deg)?", r"(lon|lng|long|longitude)(_deg)?"),
        (
            r"(t|p|pos_)?x(_m)?|(utm_)?east(ing)?(_m)?",
            r"(t|p|pos_)?y(_m)?|(utm_)?north(ing)?(_m)?",
            r"(t|p|pos_)?z(_m)?",
        ),
    ):
        columns = [table.column(pattern) for pattern in patterns]
        if None not in columns[:2]:
            return [column for column in columns if column is not None]
    return None


def from_positions(
    table: Table, frames: Frames, recording_path: Path | None, offset_ns: int
) -> Track:
    """Rows are `[name, number or stamp] x y [z]`, or have named columns."""
    columns, stamp_column = position_columns(table), table.column(STAMP_NAMES)
    names = list(table.rows(lambda cells: cells[table.column(r"(image|file)?_?(name|path)?") or 0]))
    are_names = not is_number(names[0])
    if columns is None:
        first = np.zeros(0) if are_names else table.numbers([0])[:, 0]
        is_counter = table.width > 2 and bool((np.diff(first) == 1).all())
        if (
            not are_names
            and table.width > 2
            and (first[0] > 1e9 or (table.width == 4 and not is_counter))
        ):
            stamp_column = 0
        columns = list(range(are_names or is_counter or stamp_column == 0, table.width))
    positions = np.column_stack([table.optional_numbers(column) for column in columns])
    if table.header and table.header[columns[0]].startswith("lat"):
        positions = local_metres(positions, str(table.path))
    if stamp_column is not None:
        return position_track(table.stamps_ns(stamp_column) + offset_ns, positions)
    if are_names:
        positions = _in_image_order(table, names, positions, frames, recording_path)
        if len(positions) == len(_all_stamps(frames)) != len(table):
            return position_track(_all_stamps(frames), positions)
    return position_track(_one_per_image(table, frames), positions)


def position_track(stamps: np.ndarray, positions: np.ndarray) -> Track:
    poses = np.tile(np.eye(4), (len(stamps), 1, 1))
    poses[:, : positions.shape[1], 3] = positions
    poses[np.isnan(positions).any(axis=1)] = np.nan
    return Track(stamps, poses, has_rotation=False, is_camera=False)


def local_metres(degrees: np.ndarray, source: str) -> np.ndarray:
    """Latitudes and longitudes as metres east and north of the first, on the plane that touches the Earth there."""
    if (abs(degrees) > (90, 360)).any():
        raise InputError(f"{source} has a latitude or longitude that is out of range")
    first = np.isfinite(degrees).all(axis=1).argmax()
    latitude, longitude = np.radians(degrees - (0, degrees[first, 1])).T
    normal = _EARTH_RADIUS_M / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)
    x, z = (
        normal * np.cos(latitude) * np.cos(longitude),
        normal * (1 - _ECCENTRICITY_SQUARED) * np.sin(latitude),
    )
    north = (z - z[first]) * np.cos(latitude[first]) - (x - x[first]) * np.sin(latitude[first])
    return np.column_stack([normal * np.cos(latitude) * np.sin(longitude), north])


def _in_image_order(
    table: Table,
    names: list[str],
    positions: np.ndarray,
    frames: Frames,
    recording_path: Path | None,
) -> np.ndarray:
    """By file name if the images are in a folder, else in the natural order of the names."""
    paths = [Path(name.replace("\\", "/")) for name in names]
    if (
        recording_path
        and recording_path.is_dir()
        and not find_bag(recording_path)
        and frames.single_session
    ):
        files = [file for _, file in read_layout(recording_path).images]
        rows = {path.stem.lower(): row for row, path in enumerate(paths)}
        if len(files) == len(frames.queries):
            if absent := [file.name for file in files if file.stem.lower() not in rows]:
                raise InputError(
                    f"{table.path} has no position for {len(absent)} images, such as {absent[0]}"
                )
            return positions[[rows[file.stem.lower()] for file in files]]
    if not frames.single_session:
        return positions
    return positions[sorted(range(len(paths)), key=lambda row: natural_key(paths[row]))]


def _all_stamps(frames: Frames) -> np.ndarray:
    return (
        frames.queries
        if frames.single_session
        else np.concatenate([frames.database, frames.queries])
    )


def _one_per_image(table: Table, frames: Frames) -> np.ndarray:
    stamps = _all_stamps(frames)
    if len(table) != len(stamps):
        raise InputError(
            f"{table.path} has {len(table)} rows and no stamps, but there are {len(stamps)} images"
        )
    return stamps
