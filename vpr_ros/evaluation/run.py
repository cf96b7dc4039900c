"""The results of a run, as read from its folder."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.frames import Frames, distinct, index_of
from vpr_ros.evaluation.matches import Closures, Matches, frame_numbers, read_closures, read_matches
from vpr_ros.evaluation.pair_tables import read_pairs
from vpr_ros.io.output_folder import RANKING_FILES
from vpr_ros.io.tables.table import Table, cell_at
from vpr_ros.io.trajectories import read_trajectory

DEFAULT_EXCLUDE_RECENT_S = 30.0  # for a run that does not state its own value
_TABLE_FILES = {
    "frames": "frames.csv",
    "closures": "closures.csv",
    "localization": "localization.csv",
    **RANKING_FILES,
}
_TRAJECTORY_FILES = {"odometry": "odometry.txt", "optimized": "trajectory.txt"}
_STAGE_OF_COLUMN = {"ms": "total", "latency_ms": "end_to_end"}  # the others are STAGE_ms


@dataclass(frozen=True)
class Localization:
    """Parallel arrays, with one entry for each answer of the relocalizer."""

    queries: np.ndarray
    states: np.ndarray
    matches: np.ndarray  # -1 for none
    positions: np.ndarray  # (N, 3) in the map, NaN where unknown


@dataclass(frozen=True)
class Trajectory:
    stamps: np.ndarray
    positions: np.ndarray  # (N, 3) in metres


@dataclass(frozen=True)
class Descriptors:
    stamps: np.ndarray
    vectors: np.ndarray  # a row of unit length for each stamp


@dataclass
class Run:
    frames: Frames
    closures: Closures | None = None
    # The ranked matches of each stage, by its name. The first stage is the one called retrieval.
    rankings: dict[str, Matches] = field(default_factory=dict)
    ranks_every_query: bool = False  # If so, a query without a match is a miss.
    localization: Localization | None = None
    keyframes: np.ndarray | None = None  # a mask of the queries
    outcomes: Counter[str] = field(default_factory=Counter)
    outcome_at: dict[int, str] = field(default_factory=dict)  # by stamp
    # By stage; NaN where it did not run.
    times_ms: dict[str, np.ndarray] = field(default_factory=dict)
    trajectories: dict[str, Trajectory] = field(default_factory=dict)  # "odometry", "optimized"
    descriptors: Descriptors | None = None
    info: dict[str, Any] = field(default_factory=dict)  # from run.json
    parameters: str = ""  # the text of params.yaml

    def measured_times_ms(self) -> dict[str, np.ndarray]:
        """The times of the stages that ran at least once."""
        return {stage: ms for stage, ms in self.times_ms.items() if np.isfinite(ms).any()}


def read_run(folder: Path) -> Run:
    tables = _read_tables(folder)
    stamps = tables["frames"].stamps_ns(_column(tables["frames"], "stamp_ns"))
    frames = _read_frames(folder, tables, distinct(stamps))

    run = Run(frames, info=read_info(folder / "run.json"))
    _add_frame_columns(run, tables["frames"], stamps)
    if "closures" in tables:
        run.closures = read_closures(tables["closures"], frames)
    for stage in RANKING_FILES:
        if len(tables.get(stage, ())):
            run.rankings[stage] = read_matches(tables[stage], frames)
    if "localization" in tables:
        run.localization = _read_localization(tables["localization"], frames)
    run.trajectories = _read_trajectories(folder)
    run.descriptors = _read_descriptors(folder / "descriptors.npz")
    run.parameters = read_parameters(folder)
    return run


def read_parameters(folder: Path) -> str:
    file = folder / "params.yaml"
    return file.read_text("utf-8-sig", errors="replace") if file.exists() else ""


def _read_tables(folder: Path) -> dict[str, Table]:
    tables = {}
    for name, file_name in _TABLE_FILES.items():
        if (folder / file_name).exists():
            tables[name] = Table(folder / file_name)
    if "frames" not in tables or len(tables) == 1:
        raise InputError(f"{folder} is not a run folder: it needs frames.csv and closures.csv")
    return tables


def _read_frames(folder: Path, tables: dict[str, Table], queries: np.ndarray) -> Frames:
    map_file = folder / "map_stamps.txt"
    if map_file.exists():
        map_stamps = Table(map_file).stamps_ns(0, "ns")
        return Frames(queries, distinct(map_stamps), single_session=False)

    # A match that is none of the frames belongs to an earlier session. It follows the queries.
    database = [queries]
    for name in ("closures", *RANKING_FILES):
        if name in tables:
            pairs, _ = read_pairs(tables[name])
            _, matches = pairs.T
            database.append(matches)
    return Frames(queries, distinct(np.concatenate(database)))


def _add_frame_columns(run: Run, table: Table, stamps: np.ndarray) -> None:
    """Take the outcomes, times and keyframes from frames.csv. `stamps` has one for each row."""
    outcome_column = _column(table, "outcome")
    outcomes = list(table.rows(lambda cells: cells[outcome_column]))
    run.outcomes = Counter(outcomes)
    for stamp, outcome in zip(stamps.tolist(), outcomes, strict=True):
        run.outcome_at.setdefault(stamp, outcome)

    for column, name in enumerate(table.header):
        if name == "ms" or name.endswith("_ms"):
            stage = _STAGE_OF_COLUMN.get(name, name.removesuffix("_ms"))
            run.times_ms[stage] = table.optional_numbers(column)

    keyframe_column = table.column("keyframe")
    if keyframe_column is not None:
        is_keyframe = table.optional_numbers(keyframe_column) >= 0
        run.keyframes = np.isin(run.frames.queries, stamps[is_keyframe])


def _read_localization(table: Table, frames: Frames) -> Localization:
    state_column = _column(table, "state")
    match_column = _column(table, "match_stamp_ns")

    def match_stamp(cells: list[str]) -> int:
        return int(cell_at(cells, match_column) or -1)

    match_stamps = np.array(list(table.rows(match_stamp)), np.int64)
    query_stamps = table.stamps_ns(_column(table, "stamp_ns"))
    queries = frame_numbers(table, frames.queries, query_stamps)
    states = list(table.rows(lambda cells: cells[state_column].lower()))
    coordinates = [table.optional_numbers(table.column(axis)) for axis in "xyz"]
    return Localization(
        queries=queries,
        states=np.array(states, str),
        matches=index_of(frames.database, match_stamps),
        positions=np.column_stack(coordinates),
    )


def _read_trajectories(folder: Path) -> dict[str, Trajectory]:
    trajectories = {}
    for name, file_name in _TRAJECTORY_FILES.items():
        path = folder / file_name
        if path.exists() and len(Table(path)):
            stamps, poses = read_trajectory(path)
            trajectories[name] = Trajectory(stamps, poses[:, :3, 3])
    return trajectories


def _read_descriptors(path: Path) -> Descriptors | None:
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as file:
            return Descriptors(file["stamps_ns"], file["descriptors"])
    except (KeyError, ValueError, EOFError, BadZipFile):
        raise InputError(f"{path} must hold the arrays stamps_ns and descriptors") from None


def read_info(path: Path) -> dict[str, Any]:
    try:
        info = dict(json.loads(path.read_text("utf-8-sig"))) if path.exists() else {}
        info["notes"] = [str(note) for note in info.get("notes", [])]
        info["exclude_recent_s"] = float(info.get("exclude_recent_s", DEFAULT_EXCLUDE_RECENT_S))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    return info


def _column(table: Table, name: str) -> int:
    column = table.column(name)
    if column is None:
        raise InputError(f"{table.path} has no column {name}")
    return column
