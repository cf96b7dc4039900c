"""Recognizes the kind of ground truth, reads it, and checks that it fits the images."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.errors import InputError
from vpr_ros.evaluation import truth_pairs, truth_tracks
from vpr_ros.evaluation.matrices import BINARY_SUFFIXES, matrix_of, read_matrix
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.truth import Frames, PoseTruth, Track, Truth
from vpr_ros.evaluation.truth_topics import from_topic
from vpr_ros.io.recording import find_bag
from vpr_ros.io.tables import Table, is_number
from vpr_ros.io.trajectories import pose_columns

MIN_COVERAGE = 0.5


def load_truth(
    spec: str,
    stamps_ns: Sequence[int] | np.ndarray,
    recording_path: Path | None = None,
    options: TruthOptions | None = None,
    map_stamps_ns: Sequence[int] | np.ndarray | None = None,
) -> Truth:
    """`spec` is a file, a topic of the bag, or "same-index". Raises InputError if it does not fit the stamps."""
    queries = distinct(np.asarray(stamps_ns, np.int64))
    database = queries if map_stamps_ns is None else distinct(np.asarray(map_stamps_ns, np.int64))
    return truth_for(
        spec,
        Frames(queries, database, map_stamps_ns is None),
        recording_path,
        options or TruthOptions(),
    )


def distinct(stamps: np.ndarray) -> np.ndarray:
    """Without repeats, in the order given."""
    return stamps[np.sort(np.unique(stamps, return_index=True)[1])]


def truth_for(
    spec: str,
    frames: Frames,
    recording_path: Path | None,
    options: TruthOptions,
    camera_frame: str = "",
) -> Truth:
    if not len(frames.queries) or not len(frames.database):
        raise InputError("there are no images to evaluate")
    path = Path(spec)
    truth: Truth
    if path.is_dir():
        inside = (
            path / name
            for name in (
                "truth.csv",
                "groundtruth.txt",
                "mav0/state_groundtruth_estimate0/data.csv",
            )
        )
        path = next((file for file in inside if file.is_file()), path)
    if spec.lower() == "same-index":
        truth = truth_pairs.from_same_index(frames, options)
    elif (
        not path.exists()
        and recording_path
        and (bag := find_bag(recording_path))
        and not path.suffix
    ):
        wanted = np.concatenate([frames.queries, frames.database])
        track = from_topic(spec, bag, wanted, camera_frame, round(options.time_offset_s * 1e9))
        truth = _from_track(track, "topic", spec, frames, options)
    elif not path.exists():
        raise InputError(
            f"truth {spec} does not exist; give a file, a topic of the input bag, or same-index"
        )
    else:
        truth = _from_file(path, frames, recording_path, options)
    limits = _read_limits(path.with_name("limits.json")) if path.is_file() and truth.track else {}
    for name in ("max_error_m", "max_error_deg"):
        limit = limits.get(name) if getattr(options, name) is None else getattr(options, name)
        if limit is not None and truth.track and truth.track.is_camera:
            setattr(truth, name, limit)
            truth.settings[name] = limit
        elif limit is not None:
            truth.notes.append(
                f"{name} is not applied, as the truth does not give the poses of the camera"
            )
    truth.settings = {"source": spec, **truth.settings}
    return truth


def _from_file(
    path: Path, frames: Frames, recording_path: Path | None, options: TruthOptions
) -> Truth:
    if path.suffix.lower() in BINARY_SUFFIXES:
        return truth_pairs.from_matrix(read_matrix(path), path, frames, options)
    table, offset_ns = Table(path), round(options.time_offset_s * 1e9)
    kind = table_kind(table, len(frames.queries))
    if kind == "matrix":
        return truth_pairs.from_matrix(matrix_of(table), path, frames, options)
    if kind == "trajectory":
        return _from_track(
            truth_tracks.from_trajectory(table, frames, offset_ns), kind, str(path), frames, options
        )
    if kind == "positions":
        track = truth_tracks.from_positions(table, frames, recording_path, offset_ns)
        return _from_track(track, kind, str(path), frames, options)
    truth = truth_pairs.from_pair_list(table, frames, options)
    if (beside := path.with_name("groundtruth.txt")).is_file() and beside != path:
        track = truth_tracks.from_trajectory(Table(beside), frames, offset_ns)
        truth.track = _fitted(track, str(beside), frames, options)
        truth.settings["poses"] = str(beside)
    return truth


def table_kind(table: Table, frame_count: int = -1) -> str:
    """One of pairs, trajectory, positions and matrix."""
    if truth_pairs.pair_columns(table):
        return "pairs"
    if not len(table):
        raise InputError(
            f"{table.path} has no rows of numbers; for a route without loops, write only: query,match"
        )
    if pose_columns(table):
        return "trajectory"
    if truth_tracks.position_columns(table):
        return "positions"
    first = next(table.rows(list))
    if table.width > 4 and all(set(cells) <= {"0", "1"} for cells in table.rows(list)):
        return "matrix"
    if table.width in (8, 12, 17) and is_number(first[0]):
        return "trajectory"
    if table.width > 4 and is_number(first[0]) and (table.width > 17 or len(table) == table.width):
        return "matrix"
    if table.width in (2, 3) and is_number(first[0]):
        values = table.numbers(range(table.width))
        could_be_pairs = (values[:, :2] >= 0).all() and np.isin(values[:, 2:], (0, 1)).all()
        if could_be_pairs and (values[:, :2] > 1e9).all():
            return "pairs"
        if could_be_pairs and (values == values.round()).all():
            if len(table) == frame_count:
                raise InputError(
                    f"{table.path} could be pairs or positions: add the header query,match or x,y"
                )
            return "pairs"
    if 2 <= table.width <= 4:
        return "positions"
    raise InputError(
        f"{table.path} has {table.width} columns, which fits no kind of truth: a trajectory has 8, 12 or 17, "
        "positions 2 to 4, and a pair list 2 or 3"
    )


def _from_track(
    track: Track, kind: str, source: str, frames: Frames, options: TruthOptions
) -> Truth:
    track = _fitted(track, source, frames, options)
    positions = track.at(frames.queries)[:, :3, 3]
    extent_m = float(np.linalg.norm(np.nanmax(positions, axis=0) - np.nanmin(positions, axis=0)))
    truth = PoseTruth(frames, kind, track, options.place_limits(extent_m))
    truth.settings["route_extent_m"] = round(extent_m, 1)
    if unknown := int(np.isnan(positions[:, 0]).sum()):
        truth.notes.append(
            f"{unknown} of the {len(positions)} images have no true position, and are not scored"
        )
    if track.has_rotation and not track.is_camera:
        truth.notes.append(
            "the truth tracks another frame than the camera: give --truth-to-camera to score poses"
        )
    return truth


def _fitted(track: Track, source: str, frames: Frames, options: TruthOptions) -> Track:
    if np.isnan(track.poses[:, 0, 3]).all():
        raise InputError(f"{source} has no row with a complete position")
    if not frames.single_session and np.isin(frames.database, frames.queries).any():
        raise InputError(
            "the map and the queries share stamps, so one trajectory cannot tell them apart"
        )
    for what, stamps in (("images", frames.queries), ("map's keyframes", frames.database))[
        : 2 - frames.single_session
    ]:
        covered = int(np.isfinite(track.at(stamps)[:, 0, 3]).sum())
        if covered < MIN_COVERAGE * len(stamps):
            raise InputError(
                f"{source} covers {covered} of the {len(stamps)} {what}: it runs {truth_pairs.span(track.stamps)}, "
                f"they run {truth_pairs.span(stamps)}; check the clock (--time-offset-s), or use --start and --end"
            )
    if options.truth_T_camera is None:
        return track
    if not track.has_rotation:
        raise InputError(f"--truth-to-camera needs orientations, and {source} has only positions")
    return replace(
        track, poses=track.poses @ transforms.from_xyz_quat(options.truth_T_camera), is_camera=True
    )


def _read_limits(path: Path) -> dict[str, float]:
    if not path.is_file():
        return {}
    try:
        limits = json.loads(path.read_text("utf-8-sig"))
        return {name: float(limits[name]) for name in ("max_error_m", "max_error_deg")}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{path} must be JSON with the numbers max_error_m and max_error_deg"
        ) from None
