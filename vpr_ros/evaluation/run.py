"""The results of a run, as read from its folder."""

import json
import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.truth import Frames, index_of
from vpr_ros.evaluation.truth_loading import distinct
from vpr_ros.evaluation.truth_pairs import (
    STAMP_TOLERANCE_NS,
    check_frame_numbers,
    pair_columns,
    read_pairs,
    span,
)
from vpr_ros.io.tables import Table, cell_at, number
from vpr_ros.io.trajectories import pose_columns, poses_of, read_trajectory

DEFAULT_EXCLUDE_RECENT_S = 30.0
POSE_KINDS = ("none", "up_to_scale", "metric")


@dataclass
class Matches:
    """Parallel arrays. Queries and matches are indices into a run's frames."""

    queries: np.ndarray
    matches: np.ndarray
    scores: np.ndarray


@dataclass
class Closures(Matches):
    kinds: np.ndarray  # of POSE_KINDS
    poses: np.ndarray  # (N, 4, 4) match_T_query
    covariances: np.ndarray  # (N, 6, 6), NaN where there is none
    cameras: np.ndarray  # (N, 2): of the query and of the match


@dataclass
class Localization:
    queries: np.ndarray
    states: np.ndarray
    matches: np.ndarray  # -1 for none
    positions: np.ndarray  # (N, 3) in the map, NaN where unknown


@dataclass
class Run:
    frames: Frames
    closures: Closures | None = None
    candidates: Matches | None = None
    localization: Localization | None = None
    keyframes: np.ndarray | None = None  # a mask of the queries
    outcomes: Counter[str] = field(default_factory=Counter)
    outcome_at: dict[int, str] = field(default_factory=dict)  # by stamp
    times_ms: dict[str, np.ndarray] = field(
        default_factory=dict
    )  # by stage; NaN where it did not run
    trajectories: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    descriptors: tuple[np.ndarray, np.ndarray] | None = None  # stamps, unit rows
    info: dict[str, Any] = field(default_factory=dict)
    parameters: str = ""


def read_run(folder: Path) -> Run:
    names = ("frames", "closures", "candidates", "localization")
    tables = {
        name: Table(folder / f"{name}.csv") for name in names if (folder / f"{name}.csv").exists()
    }
    if "frames" not in tables or len(tables) == 1:
        raise InputError(f"{folder} is not a run folder: it needs frames.csv and closures.csv")
    stamps = tables["frames"].stamps_ns(_column(tables["frames"], "stamp_ns"))
    queries = distinct(stamps)
    if (folder / "map_stamps.txt").exists():
        frames = Frames(
            queries,
            distinct(Table(folder / "map_stamps.txt").stamps_ns(0, "ns")),
            single_session=False,
        )
    else:  # a match that is none of the frames belongs to an earlier session
        matched = [
            read_pairs(tables[name])[0][:, 1]
            for name in ("closures", "candidates")
            if name in tables
        ]
        frames = Frames(queries, distinct(np.concatenate([queries, *matched])))
    run = Run(frames, info=_read_info(folder / "run.json"))
    _add_frame_columns(run, tables["frames"], stamps)
    if "closures" in tables:
        run.closures = read_closures(tables["closures"], frames)
    if "candidates" in tables:
        run.candidates = read_matches(tables["candidates"], frames)
    if "localization" in tables:
        run.localization = _read_localization(tables["localization"], frames)
    for name in ("odometry", "trajectory"):
        if (path := folder / f"{name}.txt").exists() and len(Table(path)):
            run.trajectories[name] = read_trajectory(path)
    if (folder / "descriptors.npz").exists():
        try:
            with np.load(folder / "descriptors.npz", allow_pickle=False) as file:
                run.descriptors = file["stamps_ns"], file["descriptors"]
        except (KeyError, ValueError, EOFError, BadZipFile):
            raise InputError(
                f"{folder / 'descriptors.npz'} must hold the arrays stamps_ns and descriptors"
            ) from None
    if (folder / "params.yaml").exists():
        run.parameters = (folder / "params.yaml").read_text("utf-8-sig", errors="replace")
    return run


def read_matches(table: Table, frames: Frames) -> Matches:
    if pair_columns(table) is None and not (len(table) and table.width in (2, 3)):
        raise InputError(
            f"{table.path} needs the columns query_stamp_ns and match_stamp_ns, or query and match"
        )
    pairs, are_stamps = read_pairs(table)
    if pair_columns(table) is None and frames.single_session:
        pairs = np.sort(pairs, axis=1)[:, ::-1]
    if are_stamps:
        pairs = np.column_stack(
            [_find(table, frames.queries, pairs[:, 0]), _find(table, frames.database, pairs[:, 1])]
        )
    else:
        check_frame_numbers(pairs, (len(frames.queries), len(frames.database)), table.path)
    column = (
        table.column("score", "similarity") if table.header else 2 if table.width == 3 else None
    )
    return Matches(
        pairs[:, 0],
        pairs[:, 1],
        np.ones(len(table)) if column is None else table.numbers([column])[:, 0],
    )


def read_closures(table: Table, frames: Frames) -> Closures:
    found, columns = read_matches(table, frames), pose_columns(table) or []
    kind_column, covariance_column = table.column("pose_kind"), table.column("covariance")

    def pose(cells: list[str]) -> tuple[str, list[float]]:
        implied = "metric" if columns and cell_at(cells, columns[0]) else "none"
        kind = cell_at(cells, kind_column).lower() or implied
        if kind not in POSE_KINDS:
            raise ValueError(f"pose_kind must be one of {', '.join(POSE_KINDS)}, not {kind!r}")
        if kind != "none" and not columns:
            raise ValueError(f"a pose of kind {kind} needs the columns x, y, z, qx, qy, qz and qw")
        return kind, [0.0] * 6 + [1.0] if kind == "none" else [
            number(cells[column]) for column in columns
        ]

    def covariance(cells: list[str]) -> np.ndarray:
        values = [number(word) for word in cell_at(cells, covariance_column).split()] or [
            math.nan
        ] * 36
        if len(values) != 36:
            raise ValueError(f"a covariance has 36 numbers, not {len(values)}")
        return np.array(values)

    posed = list(table.rows(pose))
    cameras = [table.optional_numbers(table.column(f"{end}_camera")) for end in ("query", "match")]
    return Closures(
        found.queries,
        found.matches,
        found.scores,
        kinds=np.array([kind for kind, _ in posed], str),
        poses=poses_of(np.array([values for _, values in posed]).reshape(-1, 7), table.path),
        covariances=np.array(list(table.rows(covariance))).reshape(-1, 6, 6),
        cameras=np.nan_to_num(np.column_stack(cameras)).astype(int),
    )


def _add_frame_columns(run: Run, table: Table, stamps: np.ndarray) -> None:
    outcome = _column(table, "outcome")
    outcomes = list(table.rows(lambda cells: cells[outcome]))
    run.outcomes, run.outcome_at = (
        Counter(outcomes),
        dict(zip(stamps.tolist()[::-1], outcomes[::-1], strict=True)),
    )
    for column, name in enumerate(table.header):
        if name == "ms" or name.endswith("_ms"):
            stage = {"ms": "total", "latency_ms": "end_to_end"}.get(name, name.removesuffix("_ms"))
            run.times_ms[stage] = table.optional_numbers(column)
    if table.column("keyframe") is not None:
        run.keyframes = np.isin(
            run.frames.queries, stamps[table.optional_numbers(table.column("keyframe")) >= 0]
        )


def _read_localization(table: Table, frames: Frames) -> Localization:
    state, match = _column(table, "state"), _column(table, "match_stamp_ns")
    matched = np.array(list(table.rows(lambda cells: int(cell_at(cells, match) or -1))), np.int64)
    return Localization(
        queries=_find(table, frames.queries, table.stamps_ns(_column(table, "stamp_ns"))),
        states=np.array(list(table.rows(lambda cells: cells[state].lower())), str),
        matches=index_of(frames.database, matched),
        positions=np.column_stack([table.optional_numbers(table.column(axis)) for axis in "xyz"]),
    )


def _read_info(path: Path) -> dict[str, Any]:
    try:
        info = dict(json.loads(path.read_text("utf-8-sig"))) if path.exists() else {}
        info["notes"] = list(map(str, info.get("notes", [])))
        info["exclude_recent_s"] = float(info.get("exclude_recent_s", DEFAULT_EXCLUDE_RECENT_S))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    return info


def _find(table: Table, stamps: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    found = index_of(stamps, wanted, STAMP_TOLERANCE_NS)
    if (found < 0).any():
        images = f"which run {span(stamps)}" if len(stamps) else "as there are none"
        raise InputError(
            f"{table.path}: the stamp {wanted[found < 0][0]} is not one of the images, {images}"
        )
    return found


def _column(table: Table, name: str) -> int:
    if (column := table.column(name)) is None:
        raise InputError(f"{table.path} has no column {name}")
    return column
