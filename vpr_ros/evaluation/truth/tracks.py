"""Ties the rows of a file of poses to the images: by their names, their stamps or their order."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.frames import Frames
from vpr_ros.evaluation.image_names import NameIndex, with_names
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.truth.altitude import with_altitude
from vpr_ros.evaluation.truth.labels import Track
from vpr_ros.io.bags.bag import natural_key
from vpr_ros.io.folders.name_stamps import stamps_in_names
from vpr_ros.io.poses.reading import PoseFile
from vpr_ros.io.tables.table import is_number

_NO_ROW = -1


def track_of(
    file: PoseFile, frames: Frames, recording_path: Path | None, options: TruthOptions
) -> Track:
    if file.names:
        frames = with_names(frames, recording_path)
    stamps_ns = None if _is_by_image(file, frames) else stamps_of(file)
    if stamps_ns is None:
        rows = _rows_of_images(file, frames)
        track = Track(frames.all_stamps, _at_rows(file.poses, rows), is_by_image=True)
    else:
        rows = np.argsort(stamps_ns, kind="stable")
        track = Track(stamps_ns[rows] + options.time_offset_ns, file.poses[rows])

    track = replace(
        track, has_rotation=file.has_rotation, is_camera=file.is_camera, notes=file.notes
    )
    if file.altitudes_m is not None:
        track = with_altitude(track, _at_rows(file.altitudes_m, rows), options.ignore_altitude)
    return track if track.is_by_image else track.without_dropouts()


def stamps_of(file: PoseFile) -> np.ndarray | None:
    """Its own, or else those in the names of its images."""
    if file.stamps_ns is not None or not file.names:
        return file.stamps_ns
    named = stamps_in_names(file.names)
    return np.array(named.stamps_ns, np.int64) if named and not named.odd_names else None


def _is_by_image(file: PoseFile, frames: Frames) -> bool:
    """Whether the file knows the images themselves, which says more than stamps do."""
    if file.has_stamps_beside:
        return len(file.poses) == len(frames.all_stamps)
    if not file.names or not frames.all_names:
        return False
    index = NameIndex(file.names)
    are_named = [bool(index.find(name)) for name in frames.all_names]
    return all(are_named) if file.stamps_ns is not None else any(are_named)


def _at_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    taken = values[rows]
    taken[rows == _NO_ROW] = np.nan
    return taken


def _rows_of_images(file: PoseFile, frames: Frames) -> np.ndarray:
    """By name if the images' are known. Otherwise the file has a row for each, in their order."""
    rows = list(range(len(file.poses)))
    names = file.names
    if names:
        are_text = not is_number(names[0])
        index = NameIndex(names)
        if frames.all_names and (are_text or all(map(index.find, frames.all_names))):
            return _rows_by_name(file, names, frames)
        if are_text and frames.single_session:
            rows.sort(key=lambda row: natural_key(Path(names[row].replace("\\", "/"))))

    count = len(frames.all_stamps)
    if len(rows) != count:
        raise InputError(
            f"{file.path} has {len(rows)} rows and no stamps, but there are {count} images"
        )
    return np.array(rows)


def _rows_by_name(file: PoseFile, names: list[str], frames: Frames) -> np.ndarray:
    """A reconstruction has no pose for the images that it could not register."""
    images = frames.all_names
    index = NameIndex(names)
    found = [index.find(image) for image in images]
    absent = [image for image, rows in zip(images, found, strict=True) if not rows]
    if absent and (not file.has_rotation or len(absent) == len(images)):
        raise InputError(
            f"{file.path} has no position for {len(absent)} images, such as {Path(absent[0]).name}"
        )

    # If both sets have a name that is listed twice, the database's row is the first.
    database_count = len(images) - len(frames.queries)
    image_of_row: dict[int, str] = {}
    chosen = np.full(len(images), _NO_ROW)
    for number, (image, rows) in enumerate(zip(images, found, strict=True)):
        if not rows:
            continue
        row = rows[0] if number < database_count else rows[-1]
        is_shared = image_of_row.setdefault(row, image) != image and database_count > 0
        if is_shared or len({names[each] for each in rows}) > 1:
            raise InputError(
                f"{file.path} does not show which row is that of {image}: "
                "give each image a row, and put the name of its folder before its own"
            )
        chosen[number] = row
    return chosen
