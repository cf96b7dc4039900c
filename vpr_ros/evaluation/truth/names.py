"""Truth in the images' own names, which start with `@east@north@`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from vpr_ros.core.errors import InputError
from vpr_ros.core.geodesy import degrees_of_utm, local_metres
from vpr_ros.evaluation.frames import Frames
from vpr_ros.evaluation.image_names import with_names
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.truth.altitude import with_altitude
from vpr_ros.evaluation.truth.labels import Track, position_track
from vpr_ros.io.folders.file_names import NamedPosition, names_hold_positions, position_in_name
from vpr_ros.io.folders.plain import image_files

_SET_FOLDERS = ("database", "queries")  # as the data sets with such names call them


def from_names(
    frames: Frames, recording_path: Path | None, folder: Path | None, options: TruthOptions
) -> Track:
    """`folder` is the one that was given as the truth, if any."""
    frames = _named(frames, recording_path, folder)
    if not frames.query_names:
        raise InputError(
            "the names of the images are not known: give their folder as the input or as --truth"
        )
    if not frames.database_names:
        raise InputError(
            "a map does not keep its images' names: give the folder that it was made from as "
            "--truth, and read both folders with the same --fps"
        )

    places = []
    for name in frames.all_names:
        place = position_in_name(name)
        if place is None:
            raise InputError(f"{name} has no position in its name, as in @east@north@.jpg")
        places.append(place)

    track = position_track(frames.all_stamps, _positions(places), is_by_image=True)
    heights_m = np.array([place.height_m for place in places], float)
    track = with_altitude(track, heights_m, options.ignore_altitude)
    return _with_headings(track, np.array([place.heading_deg for place in places], float))


def _named(frames: Frames, recording_path: Path | None, folder: Path | None) -> Frames:
    if folder is None or (frames.query_names and frames.database_names):
        return with_names(frames, recording_path)

    map_folder, query_folder = (folder / name for name in _SET_FOLDERS)
    if not frames.single_session and map_folder.is_dir() and query_folder.is_dir():
        if recording_path and recording_path.is_file():
            return _named_as_matrix(frames, map_folder, query_folder)
        return with_names(frames, query_folder, map_folder)

    if not any(names_hold_positions([file.name]) for file in image_files(folder)):
        raise InputError(
            f"{folder} is a folder without truth: it has no truth.csv, no groundtruth.txt, "
            "and no images named as in @east@north@.jpg"
        )
    if frames.single_session:
        frames = with_names(frames, folder)
        if not frames.query_names:
            raise InputError(f"the images in {folder} are not those of this run")
        return frames
    is_query_folder = recording_path and recording_path.resolve() == folder.resolve()
    return with_names(frames, recording_path, None if is_query_folder else folder)


def _named_as_matrix(frames: Frames, map_folder: Path, query_folder: Path) -> Frames:
    """A similarity matrix has a row or a column for each file, in natural order."""

    def names(folder: Path, count: int) -> tuple[str, ...]:
        files = image_files(folder)
        if len(files) != count:
            raise InputError(f"{folder} has {len(files)} images, but the results have {count}")
        return tuple(map(str, files))

    return replace(
        frames,
        query_names=names(query_folder, len(frames.queries)),
        database_names=names(map_folder, len(frames.database)),
    )


def _positions(places: list[NamedPosition]) -> np.ndarray:
    """Each UTM zone has coordinates of its own, so several are brought into one frame."""
    metres = np.array([(place.east_m, place.north_m) for place in places])
    zones = [place.zone for place in places if place.zone]
    if len(set(zones)) <= 1:
        return metres
    if len(zones) < len(places):
        raise InputError(
            f"the images lie in several UTM zones, and {len(places) - len(zones)} names give none"
        )
    numbers = np.array([zone.number for zone in zones])
    is_northern = np.array([zone.is_northern for zone in zones])
    return local_metres(degrees_of_utm(metres, numbers, is_northern), "an image's name")


def _with_headings(track: Track, headings_deg: np.ndarray) -> Track:
    missing = int(np.isnan(headings_deg).sum())
    if missing == len(headings_deg):
        return track
    if missing:
        return track.with_note(f"headings are left out, as {missing} names have none")

    poses = track.poses.copy()
    turns = np.outer(headings_deg, (0, 0, -1))  # A compass counts clockwise.
    poses[:, :3, :3] = Rotation.from_rotvec(turns, degrees=True).as_matrix()
    return replace(track, poses=poses, has_heading=True)
