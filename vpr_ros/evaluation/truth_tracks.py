"""Truth that says where the camera was: trajectory files, and positions for each image."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vpr_ros.core import yaml_text
from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.altitude import with_altitude
from vpr_ros.evaluation.frames import Frames
from vpr_ros.evaluation.geodesy import local_metres
from vpr_ros.evaluation.image_names import NameIndex, with_names
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.truth import Track, position_track
from vpr_ros.io.bag import natural_key
from vpr_ros.io.file_names import is_image_name
from vpr_ros.io.tables import Table, cell_at, is_missing, is_number
from vpr_ros.io.trajectories import (
    EUROC_WIDTH,
    STAMP_NAMES,
    Form,
    form_of,
    is_kitti,
    kitti_poses,
    kitti_times,
    trajectory_of,
)

MIN_STAMP = 1e9  # a larger number is taken for a stamp: in Unix seconds, this is the year 2001
_M_PER_FOOT = 0.3048

# Patterns for the names of columns.
_SOURCE = r"((field|gps|gnss)_?)?"
_LATITUDE = rf"{_SOURCE}lat(itude)?(_deg(rees)?)?"
_LONGITUDE = rf"{_SOURCE}(lon|lng|long|longitude)(_deg(rees)?)?"
_X = r"(t|p|pos_)?x(_m)?|(utm_)?east(ing)?(_m)?"
_Y = r"(t|p|pos_)?y(_m)?|(utm_)?north(ing)?(_m)?"
_Z = r"(t|p|pos_)?z(_m)?"
_DATUM = r"(abs|absolute|rel|relative|a?msl|wgs_?84|ellipsoid(al)?|utm)"
_LEVEL = rf"{_SOURCE}({_DATUM}_)?(%s)(_{_DATUM})?(_(m|meters|metres|ft|feet))?"
_ALTITUDE = _LEVEL % "alt|altitude|ele|elev|elevation|up"
_HEIGHT = _LEVEL % "height|hgt|h"
_DOWN = _LEVEL % "down"
_IMAGE_NAME = r"(image|img|file)_?(name|path|file|id)?|name|path|key"


def from_trajectory(table: Table, frames: Frames, options: TruthOptions) -> Track:
    if is_kitti(table):
        has_times = kitti_times(table.path) is not None
        if not has_times or len(table) == len(frames.all_stamps):
            _check_one_per_image(table, frames)
            return Track(frames.all_stamps, kitti_poses(table), is_by_image=True)

    order = options.quaternion_order
    stamps, poses = trajectory_of(table, quaternion_order=order)
    track = Track(stamps + options.time_offset_ns, poses).without_dropouts()
    if table.width == EUROC_WIDTH:
        return _moved_to_euroc_camera(track, table.path)

    form = form_of(table)
    if form is Form.UNCLEAR and order is None:
        doubt = (
            f"{table.path} does not show whether w comes first in its quaternions: "
            "give --quaternion-order wxyz (as in VINS) or xyzw (as in TUM)"
        )
        if options.truth_T_camera is not None:
            raise InputError(doubt)
        # The angle between two orientations is the same in either order, so places are unaffected.
        track = replace(track, has_rotation=False, has_heading=True, is_camera=False)
        return track.with_note(f"poses are not scored, as {doubt}")
    if form is Form.VINS and options.truth_T_camera is None:
        return track.with_note(
            f"{table.path} is read as a table of VINS, with quaternions as {order or 'wxyz'}. "
            "Its poses are taken for the camera's; if they are the IMU's, give --truth-to-camera"
        )
    return track


def _moved_to_euroc_camera(track: Track, path: Path) -> Track:
    """EuRoC tracks the body, not the camera."""
    sensor = path.resolve().parents[1] / "cam0/sensor.yaml"
    if not sensor.is_file():
        return replace(track, is_camera=False)
    try:
        values = yaml_text.read(sensor)["T_BS"]["data"]
        body_T_camera = np.array(values, float).reshape(4, 4)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{sensor} has no readable T_BS: {error}") from None
    return replace(track, poses=track.poses @ body_T_camera)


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
    table: Table, frames: Frames, recording_path: Path | None, options: TruthOptions
) -> Track:
    """Rows are `[name, number or stamp] x y [z]`, or have named columns."""
    columns = position_columns(table)
    stamp_column = table.column(STAMP_NAMES)
    name_column = _name_column(table)
    if columns is None:
        first_column = "name" if name_column == 0 else _meaning_of_first_column(table)
        if first_column == "stamp":
            stamp_column = 0
        starts_with_x = first_column == "x" and stamp_column != 0
        columns = list(range(0 if starts_with_x else 1, table.width))
    if name_column is not None:
        frames = with_names(frames, recording_path)

    if stamp_column is not None and not _is_keyed_by_name(table, name_column, frames):
        table = table.with_values_in(stamp_column)
        stamps = table.stamps_ns(stamp_column) + options.time_offset_ns
        track = position_track(stamps, _positions(table, columns))
        track = with_altitude(track, _altitudes_m(table, columns), options.ignore_altitude)
        return track.without_dropouts()

    positions = _positions(table, columns)
    rows = _rows_of_images(table, name_column, frames)
    track = position_track(frames.all_stamps, positions[rows], is_by_image=True)
    return with_altitude(track, _altitudes_m(table, columns)[rows], options.ignore_altitude)


def _positions(table: Table, columns: list[int]) -> np.ndarray:
    values = np.column_stack([table.optional_numbers(column) for column in columns])
    if table.column(_LATITUDE) != columns[0] or not len(values):
        return values
    if len(columns) != 2:
        raise InputError(f"{table.path} needs two columns of degrees: a latitude and a longitude")
    return local_metres(values, str(table.path))


def _altitudes_m(table: Table, position_columns: list[int]) -> np.ndarray:
    """NaN where there is none, or where the positions have a z of their own."""
    is_image_size = table.column("(image_)?(width|w)") is not None
    patterns = [_ALTITUDE, _Z, _DOWN] if is_image_size else [_ALTITUDE, _Z, _HEIGHT, _DOWN]
    column = table.column(*patterns)
    if column is None or len(position_columns) > 2:
        return np.full(len(table), np.nan)

    sign = -1 if column == table.column(_DOWN) else 1
    unit_m = _M_PER_FOOT if table.header[column].endswith(("_ft", "_feet")) else 1
    return sign * unit_m * table.optional_numbers(column)


def _name_column(table: Table) -> int | None:
    """The column of the images' names: by its cells, by the header, or else a first one of text."""
    first_row = next(table.rows(list))
    for column, cell in enumerate(first_row):
        if is_image_name(cell):
            return column
    named = table.column(_IMAGE_NAME)
    if named is not None:
        return named
    return None if is_number(first_row[0]) or is_missing(first_row[0]) else 0


def _names(table: Table, column: int) -> list[str]:
    return list(table.rows(lambda cells: cell_at(cells, column)))


def _is_keyed_by_name(table: Table, name_column: int | None, frames: Frames) -> bool:
    """Whether each image is named in the table. Names then say more than stamps or row numbers."""
    if name_column is None or not frames.all_names:
        return False
    index = NameIndex(_names(table, name_column))
    return all(index.find(name) for name in frames.all_names)


def _meaning_of_first_column(table: Table) -> str:
    """Whether unnamed columns of numbers start with a "stamp", a row "number" or "x"."""
    values = table.optional_numbers(0)
    if table.width <= 2:
        return "x"
    if (values[np.isfinite(values)][:1] > MIN_STAMP).any():
        return "stamp"
    if (np.diff(values) == 1).all():
        return "number"
    return "stamp" if table.width == 4 else "x"


def _rows_of_images(table: Table, name_column: int | None, frames: Frames) -> list[int]:
    """By name if the images' are known. Otherwise the table has a row for each, in their order."""
    rows = list(range(len(table)))
    if name_column is not None:
        names = _names(table, name_column)
        are_text = not is_number(names[0])
        if frames.all_names and (are_text or _is_keyed_by_name(table, name_column, frames)):
            return _rows_by_name(names, frames, table.path)
        if are_text and frames.single_session:
            rows.sort(key=lambda row: natural_key(Path(names[row].replace("\\", "/"))))
    _check_one_per_image(table, frames)
    return rows


def _rows_by_name(names: list[str], frames: Frames, path: Path) -> list[int]:
    images = frames.all_names
    index = NameIndex(names)
    found = [index.find(image) for image in images]
    absent = [image for image, rows in zip(images, found, strict=True) if not rows]
    if absent:
        raise InputError(
            f"{path} has no position for {len(absent)} images, such as {Path(absent[0]).name}"
        )

    # If both sets have a name that is listed twice, the database's row is the first.
    database_count = len(images) - len(frames.queries)
    image_of_row: dict[int, str] = {}
    chosen = []
    for number, (image, rows) in enumerate(zip(images, found, strict=True)):
        row = rows[0] if number < database_count else rows[-1]
        is_shared = image_of_row.setdefault(row, image) != image and database_count > 0
        if is_shared or len({names[each] for each in rows}) > 1:
            raise InputError(
                f"{path} does not show which row is that of {image}: "
                "give each image a row, and put the name of its folder before its own"
            )
        chosen.append(row)
    return chosen


def _check_one_per_image(table: Table, frames: Frames) -> None:
    count = len(frames.all_stamps)
    if len(table) != count:
        raise InputError(
            f"{table.path} has {len(table)} rows and no stamps, but there are {count} images"
        )
