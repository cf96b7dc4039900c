"""Finds the ground truth, reads it, and checks that it fits the images."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.errors import InputError
from vpr_ros.evaluation import truth_pairs, truth_tracks
from vpr_ros.evaluation.altitude import altitude_note
from vpr_ros.evaluation.frames import Frames, distinct, span
from vpr_ros.evaluation.matrices import is_binary, matrix_of, read_matrix
from vpr_ros.evaluation.options import DATA_SET_RADIUS_M, TruthOptions
from vpr_ros.evaluation.truth import PoseTruth, Track, Truth, is_known
from vpr_ros.evaluation.truth_archives import read_archive, refuse_pickle
from vpr_ros.evaluation.truth_kinds import table_kind
from vpr_ros.evaluation.truth_names import from_names
from vpr_ros.evaluation.truth_topics import from_topic
from vpr_ros.io.recording import find_bag
from vpr_ros.io.tables import Table

MIN_COVERAGE = 0.5  # truth for fewer of the images suggests another clock or another recording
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
        truth = truth_pairs.from_same_index(frames, options)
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
        return truth_pairs.from_matrix(read_matrix(path), path, frames, options)

    table = Table(path)
    kind = table_kind(table, len(frames.queries))
    if kind == "matrix":
        return truth_pairs.from_matrix(matrix_of(table), path, frames, options)
    if kind == "trajectory":
        track = truth_tracks.from_trajectory(table, frames, options)
        return _from_track(track, kind, str(path), frames, options)
    if kind == "positions":
        track = truth_tracks.from_positions(table, frames, recording_path, options)
        return _from_track(track, kind, str(path), frames, options)

    truth = truth_pairs.from_pair_list(table, frames, recording_path, options)
    beside = path.with_name("groundtruth.txt")
    are_sets_of_files = frames.database_names and not frames.single_session  # They have no poses.
    if beside.is_file() and beside != path and not are_sets_of_files:
        track = truth_tracks.from_trajectory(Table(beside), frames, options)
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
