"""Finds the ground truth, reads it, and checks that it fits the images."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.frames import Frames, distinct, span
from vpr_ros.evaluation.matrices import is_binary, matrix_of, read_matrix
from vpr_ros.evaluation.options import DATA_SET_RADIUS_M, TruthOptions
from vpr_ros.evaluation.truth import kinds, pair_lists
from vpr_ros.evaluation.truth.altitude import altitude_note
from vpr_ros.evaluation.truth.archives import read_archive, refuse_pickle
from vpr_ros.evaluation.truth.labels import PoseTruth, Track, Truth, is_known
from vpr_ros.evaluation.truth.names import from_names
from vpr_ros.evaluation.truth.topics import from_topic
from vpr_ros.evaluation.truth.tracks import track_of
from vpr_ros.io.poses import choosing
from vpr_ros.io.poses.columns import pose_columns
from vpr_ros.io.poses.gpx import read_gpx
from vpr_ros.io.poses.layouts import Layout
from vpr_ros.io.poses.reading import read_table
from vpr_ros.io.recording import find_bag
from vpr_ros.io.tables.table import Table

MIN_COVERAGE = 0.5  # truth for fewer of the images suggests another clock or another recording
_LEAST_EXTENT_SHARE = 0.1  # of the radius; a smaller route suggests another unit
_FILES_IN_A_FOLDER = ("truth.csv", "groundtruth.txt", "mav0/state_groundtruth_estimate0/data.csv")
_ERROR_LIMITS = ("max_error_m", "max_error_deg")  # so named in Truth, TruthOptions and limits.json


def load_truth(
    spec: str,
    stamps_ns: Sequence[int] | np.ndarray,
    recording_path: Path | None = None,
    options: TruthOptions | None = None,
    map_stamps_ns: Sequence[int] | np.ndarray | None = None,
) -> Truth:
    """`spec` is a file, a folder, a topic of the bag, "same-index" or "names".

    Raises InputError if the truth does not fit the stamps.
    """
    queries = distinct(np.asarray(stamps_ns, np.int64))
    if map_stamps_ns is None:
        frames = Frames(queries, queries)
    else:
        database = distinct(np.asarray(map_stamps_ns, np.int64))
        frames = Frames(queries, database, single_session=False)
    return truth_for(spec, frames, recording_path, options or TruthOptions())


def truth_for(
    spec: str,
    frames: Frames,
    recording_path: Path | None,
    options: TruthOptions,
    camera_frame: str = "",
    database_path: Path | None = None,
) -> Truth:
    """As `load_truth`. The poses of a topic are moved to the tf frame `camera_frame`.

    Truth that goes by file names takes those of `frames`, or else those in the recording's folder.
    A topic is also read from `database_path`, if the database is a recording of its own.
    """
    if not len(frames.queries) or not len(frames.database):
        raise InputError("there are no images to evaluate")

    path = _truth_file(Path(spec))
    truth: Truth
    if spec.lower() == "same-index":
        truth = pair_lists.from_same_index(frames, options)
    elif spec.lower() == "names" and not path.is_file():
        truth = _from_names(frames, recording_path, None, options)
    elif path.is_dir():
        truth = _from_names(frames, recording_path, path, options)
    elif path.exists():
        truth = _from_file(path, frames, recording_path, options)
    else:
        truth = _from_bags(spec, frames, [recording_path, database_path], options, camera_frame)

    _set_error_limits(truth, path, options)
    truth.settings = {"source": spec, **truth.settings}
    return truth


def _truth_file(path: Path) -> Path:
    """The truth inside a data set's folder, or else the path itself."""
    if path.is_dir():
        for name in _FILES_IN_A_FOLDER:
            if (path / name).is_file():
                return path / name
    return path


def _from_bags(
    spec: str,
    frames: Frames,
    recording_paths: list[Path | None],
    options: TruthOptions,
    camera_frame: str,
) -> Truth:
    bags = [find_bag(path) for path in dict.fromkeys(recording_paths) if path]
    if not any(bags) or Path(spec).suffix:
        raise InputError(
            f"truth {spec} does not exist; "
            "give a file, a topic of the input bag, same-index or names"
        )
    wanted = np.concatenate([frames.queries, frames.database])
    track = from_topic(spec, [bag for bag in bags if bag], wanted, camera_frame, options)
    return _from_track(track, "topic", spec, frames, options)


def _from_names(
    frames: Frames, recording_path: Path | None, folder: Path | None, options: TruthOptions
) -> Truth:
    track = from_names(frames, recording_path, folder, options)
    # In a set that is no wider than the data sets' radius, every pair would be right.
    is_wide = _extent_m(track.poses) > DATA_SET_RADIUS_M
    radius_m = DATA_SET_RADIUS_M if is_wide and not frames.single_session else None
    return _from_track(track, "names", "the images' names", frames, options, radius_m)


def _from_file(
    path: Path, frames: Frames, recording_path: Path | None, options: TruthOptions
) -> Truth:
    if path.suffix.lower() == ".npz":
        archive = read_archive(path, frames)
        return _from_track(archive.track, "positions", str(path), frames, options, archive.radius_m)
    if path.suffix.lower() == ".npy":
        refuse_pickle(path)
    if is_binary(path):
        return pair_lists.from_matrix(read_matrix(path), path, frames, options)
    if (options.truth_format or path.suffix.lower().lstrip(".")) == kinds.GPX:
        track = track_of(read_gpx(path), frames, recording_path, options)
        return _from_track(track, "positions", str(path), frames, options)

    table = Table(path)
    formats = _formats(table, frames, options)
    if formats == [kinds.MATRIX]:
        return pair_lists.from_matrix(matrix_of(table), path, frames, options)
    if formats == [kinds.PAIRS]:
        return _from_pair_list(table, frames, recording_path, options)
    track = _track_in(table, formats, frames, recording_path, options)
    kind = "trajectory" if track.has_rotation or track.has_heading else "positions"
    return _from_track(track, kind, str(path), frames, options)


def _formats(table: Table, frames: Frames, options: TruthOptions) -> list[str | Layout]:
    name = options.truth_format
    if name is None:
        return kinds.formats_of(table, len(frames.all_stamps))
    if name not in kinds.FORMATS:
        raise InputError(f"{kinds.OPTION} is one of {', '.join(kinds.FORMATS)}, not {name!r}")
    return [name if name in (kinds.PAIRS, kinds.MATRIX) else choosing.by_name(table, name)]


def _track_in(
    table: Table,
    formats: Sequence[str | Layout],
    frames: Frames,
    recording_path: Path | None,
    options: TruthOptions,
) -> Track:
    """Layouts that differ only in their quaternion's order agree on the angle between two poses.

    So places can be scored without knowing which it is.
    """
    names = [each if isinstance(each, str) else each.name for each in formats]
    orders_differ = names == ["tum", "vins"]
    is_order_open = orders_differ and not options.quaternion_order
    if not orders_differ or (is_order_open and options.truth_T_camera):
        choosing.only(table, names, kinds.OPTION)

    layout = formats[-1]
    assert isinstance(layout, Layout)
    if options.quaternion_order and not pose_columns(table):
        layout = layout.in_order(options.quaternion_order)
    if orders_differ or options.truth_T_camera:
        layout = replace(layout, note="")
    track = track_of(read_table(table, layout), frames, recording_path, options)
    if not is_order_open:
        return track
    track = replace(track, has_rotation=False, has_heading=True, is_camera=False)
    doubt = choosing.ambiguity(names, f"{kinds.OPTION} or --quaternion-order")
    return track.with_note(f"poses are not scored, as {table.path} {doubt}")


def _from_pair_list(
    table: Table, frames: Frames, recording_path: Path | None, options: TruthOptions
) -> Truth:
    """The poses come from the groundtruth.txt beside it, if there is one."""
    truth = pair_lists.from_pair_list(table, frames, recording_path, options)
    beside = table.path.with_name("groundtruth.txt")
    are_sets_of_files = frames.database_names and not frames.single_session  # They have no poses.
    if beside.is_file() and beside != table.path and not are_sets_of_files:
        poses = Table(beside)
        track = _track_in(poses, choosing.fitting(poses), frames, recording_path, options)
        truth.track = _fitted(track, str(beside), frames, options)
        truth.settings["poses"] = str(beside)
        truth.notes += track.notes
    return truth


def _from_track(
    track: Track,
    kind: str,
    source: str,
    frames: Frames,
    options: TruthOptions,
    stated_radius_m: float | None = None,
) -> Truth:
    track = _fitted(track, source, frames, options)
    query_poses, database_poses = track.of_frames(frames)
    all_poses = query_poses if frames.single_session else np.vstack([database_poses, query_poses])
    # A map is judged by the route through it, and a set of files as a whole.
    extent_m = _extent_m(all_poses if frames.database_names else query_poses)
    limits = options.place_limits(extent_m, stated_radius_m)
    truth = PoseTruth(frames, kind, track, limits)
    truth.settings["route_extent_m"] = round(extent_m, 1)

    truth.notes += track.notes
    if 0 < extent_m < _LEAST_EXTENT_SHARE * limits.radius_m:
        truth.notes.append(
            f"the truth spans only {extent_m:.2g} m, so all images are at one place: "
            "if it is in degrees, name its columns lat and lon"
        )
    if track.has_altitude:
        truth.notes.append(altitude_note(all_poses[is_known(all_poses), :3, 3], limits.radius_m))
    unknown = int((~is_known(query_poses)).sum())
    if unknown:
        truth.notes.append(
            f"{unknown} of the {len(query_poses)} images have no true position, and are not scored"
        )
    if track.has_rotation and not track.is_camera:
        truth.notes.append(
            "the truth tracks another frame than the camera: give --truth-to-camera to score poses"
        )
    return truth


def _extent_m(poses: np.ndarray) -> float:
    """The diagonal of the box around the known ones of these (N, 4, 4) poses."""
    positions = poses[is_known(poses), :3, 3]
    return float(np.linalg.norm(np.ptp(positions, axis=0)))


def _fitted(track: Track, source: str, frames: Frames, options: TruthOptions) -> Track:
    """Check that the track covers the images, and move it to the camera if the options say how."""
    if np.isnan(track.poses[:, 0, 3]).all():
        raise InputError(f"{source} has no row with a complete position")
    if frames.share_stamps and not track.is_by_image:
        raise InputError(
            "the map and the queries share stamps, so one trajectory cannot tell them apart"
        )
    query_poses, database_poses = track.of_frames(frames)
    _check_coverage(track, source, frames.queries, query_poses, "images")
    if not frames.single_session:
        what = "database's images" if frames.database_names else "map's keyframes"
        _check_coverage(track, source, frames.database, database_poses, what)

    if options.truth_T_camera is None:
        return track
    if not track.has_rotation:
        raise InputError(f"--truth-to-camera needs orientations, and {source} has only positions")
    truth_T_camera = transforms.from_xyz_quat(options.truth_T_camera)
    return replace(track, poses=track.poses @ truth_T_camera, is_camera=True)


def _check_coverage(
    track: Track, source: str, stamps: np.ndarray, poses: np.ndarray, what: str
) -> None:
    covered = int(is_known(poses).sum())
    if covered < MIN_COVERAGE * len(stamps):
        raise InputError(
            f"{source} covers {covered} of the {len(stamps)} {what}: "
            f"it runs {span(track.stamps)}, they run {span(stamps)}; "
            "check the clock (--time-offset-s), or leave out the others, as --start and --end do"
        )


def _set_error_limits(truth: Truth, path: Path, options: TruthOptions) -> None:
    """Take each limit from the options, or else from the limits.json beside the truth's file."""
    from_file = {}
    if path.is_file() and truth.track:
        from_file = _read_limits(path.with_name("limits.json"))

    for name in _ERROR_LIMITS:
        limit = getattr(options, name)
        if limit is None:
            limit = from_file.get(name)
        if limit is None:
            continue
        if truth.camera_track:
            setattr(truth, name, limit)
            truth.settings[name] = limit
        else:
            truth.notes.append(
                f"{name} is not applied, as the truth does not give the poses of the camera"
            )


def _read_limits(path: Path) -> dict[str, float]:
    if not path.is_file():
        return {}
    try:
        limits = json.loads(path.read_text("utf-8-sig"))
        return {name: float(limits[name]) for name in _ERROR_LIMITS}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{path} must be JSON with the numbers max_error_m and max_error_deg"
        ) from None
