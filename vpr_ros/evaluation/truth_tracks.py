"""Truth that says where the camera was: trajectory files, and positions for each image."""

from pathlib import Path

import numpy as np

from vpr_ros.core import yaml_text
from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.frames import Frames
from vpr_ros.evaluation.truth import Track
from vpr_ros.io.bag import natural_key
from vpr_ros.io.folders import read_layout
from vpr_ros.io.recording import find_bag
from vpr_ros.io.tables import Table, is_number
from vpr_ros.io.trajectories import STAMP_NAMES, is_kitti, kitti_poses, kitti_times, trajectory_of

EUROC_WIDTH = 17  # the columns of its ground truth
MIN_STAMP = 1e9  # a larger number is taken for a stamp: in Unix seconds, this is the year 2001

# The ellipsoid of WGS 84.
_EARTH_RADIUS_M = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3

# Patterns for the names of columns.
_LATITUDE = r"lat(itude)?(_deg)?"
_LONGITUDE = r"(lon|lng|long|longitude)(_deg)?"
_X = r"(t|p|pos_)?x(_m)?|(utm_)?east(ing)?(_m)?"
_Y = r"(t|p|pos_)?y(_m)?|(utm_)?north(ing)?(_m)?"
_Z = r"(t|p|pos_)?z(_m)?"
_IMAGE_NAME = r"(image|file)?_?(name|path)?"


def from_trajectory(table: Table, frames: Frames, offset_ns: int) -> Track:
    if is_kitti(table):
        has_times = kitti_times(table.path) is not None
        if not has_times or len(table) == len(_all_stamps(frames)):
            return Track(_one_per_image(table, frames), kitti_poses(table))

    stamps, poses = trajectory_of(table)
    stamps = stamps + offset_ns
    if table.width != EUROC_WIDTH:
        return Track(stamps, poses)

    # EuRoC tracks the body, not the camera.
    sensor = table.path.resolve().parents[1] / "cam0/sensor.yaml"
    if not sensor.is_file():
        return Track(stamps, poses, is_camera=False)
    try:
        values = yaml_text.read(sensor)["T_BS"]["data"]
        body_T_camera = np.array(values, float).reshape(4, 4)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{sensor} has no readable T_BS: {error}") from None
    return Track(stamps, poses @ body_T_camera)


def position_columns(table: Table) -> list[int] | None:
    """The columns of latitude and longitude, or of x, y and perhaps z, if the header names them."""
    latitude = table.column(_LATITUDE)
    longitude = table.column(_LONGITUDE)
    if latitude is not None and longitude is not None:
        return [latitude, longitude]

    x = table.column(_X)
    y = table.column(_Y)
    z = table.column(_Z)
    if x is None or y is None:
        return None
    return [x, y] if z is None else [x, y, z]


def from_positions(
    table: Table, frames: Frames, recording_path: Path | None, offset_ns: int
) -> Track:
    """Rows are `[name, number or stamp] x y [z]`, or have named columns."""
    columns = position_columns(table)
    stamp_column = table.column(STAMP_NAMES)
    name_column = table.column(_IMAGE_NAME) or 0
    names = list(table.rows(lambda cells: cells[name_column]))
    are_names = not is_number(names[0])
    if columns is None:
        first_column = "name" if are_names else _meaning_of_first_column(table)
        if first_column == "stamp":
            stamp_column = 0
        starts_with_x = first_column == "x" and stamp_column != 0
        columns = list(range(0 if starts_with_x else 1, table.width))

    positions = np.column_stack([table.optional_numbers(column) for column in columns])
    if table.header and table.header[columns[0]].startswith("lat"):
        positions = local_metres(positions, str(table.path))
    if stamp_column is not None:
        return position_track(table.stamps_ns(stamp_column) + offset_ns, positions)

    if are_names:
        positions = _in_image_order(table, names, positions, frames, recording_path)
        stamps = _all_stamps(frames)
        if len(positions) == len(stamps):  # the table itself may list further images
            return position_track(stamps, positions)
    return position_track(_one_per_image(table, frames), positions)


def position_track(stamps: np.ndarray, positions: np.ndarray) -> Track:
    """A track without orientations, from (N, 2) or (N, 3) positions in metres."""
    poses = np.tile(np.eye(4), (len(stamps), 1, 1))
    dimensions = positions.shape[1]
    poses[:, :dimensions, 3] = positions
    poses[np.isnan(positions).any(axis=1)] = np.nan
    return Track(stamps, poses, has_rotation=False, is_camera=False)


def local_metres(degrees: np.ndarray, source: str) -> np.ndarray:
    """(N, 2) latitudes and longitudes as metres east and north of the first that is known.

    The result lies on the plane that touches the Earth there.
    """
    if degrees.shape[1] != 2:
        raise InputError(f"{source} needs two columns of degrees: a latitude and a longitude")
    if (abs(degrees) > (90, 360)).any():
        raise InputError(f"{source} has a latitude or longitude that is out of range")
    origin = np.isfinite(degrees).all(axis=1).argmax()
    origin_longitude = degrees[origin, 1]
    latitude, longitude = np.radians(degrees - (0, origin_longitude)).T

    # Coordinates from the Earth's centre: x to the origin's meridian, y east, z to the north pole.
    sine = np.sin(latitude)
    normal_radius = _EARTH_RADIUS_M / np.sqrt(1 - _ECCENTRICITY_SQUARED * sine**2)
    from_axis = normal_radius * np.cos(latitude)
    x = from_axis * np.cos(longitude)
    east = from_axis * np.sin(longitude)
    z = normal_radius * (1 - _ECCENTRICITY_SQUARED) * sine

    dx = x - x[origin]
    dz = z - z[origin]
    north = dz * np.cos(latitude[origin]) - dx * np.sin(latitude[origin])
    return np.column_stack([east, north])


def _meaning_of_first_column(table: Table) -> str:
    """Whether unnamed columns of numbers start with a "stamp", a row "number" or "x"."""
    values = table.numbers([0])[:, 0]
    if table.width <= 2:
        return "x"
    if values[0] > MIN_STAMP:
        return "stamp"
    if (np.diff(values) == 1).all():
        return "number"
    return "stamp" if table.width == 4 else "x"


def _in_image_order(
    table: Table,
    names: list[str],
    positions: np.ndarray,
    frames: Frames,
    recording_path: Path | None,
) -> np.ndarray:
    """By file name if the images are in a folder, else in the natural order of the names."""
    if not frames.single_session:
        return positions

    paths = [Path(name.replace("\\", "/")) for name in names]
    files = _image_files(recording_path)
    if len(files) != len(frames.queries):
        order = sorted(range(len(paths)), key=lambda row: natural_key(paths[row]))
        return positions[order]

    row_of = {path.stem.lower(): row for row, path in enumerate(paths)}
    absent = [file.name for file in files if file.stem.lower() not in row_of]
    if absent:
        raise InputError(
            f"{table.path} has no position for {len(absent)} images, such as {absent[0]}"
        )
    order = [row_of[file.stem.lower()] for file in files]
    return positions[order]


def _image_files(recording_path: Path | None) -> list[Path]:
    """The recording's images in order, or none unless it is a folder of images."""
    if not recording_path or not recording_path.is_dir() or find_bag(recording_path):
        return []
    return [file for _, file in read_layout(recording_path).images]


def _all_stamps(frames: Frames) -> np.ndarray:
    if frames.single_session:
        return frames.queries
    return np.concatenate([frames.database, frames.queries])


def _one_per_image(table: Table, frames: Frames) -> np.ndarray:
    """The stamps for a table that has none of its own, and so needs a row for each image."""
    stamps = _all_stamps(frames)
    if len(table) != len(stamps):
        raise InputError(
            f"{table.path} has {len(table)} rows and no stamps, but there are {len(stamps)} images"
        )
    return stamps
