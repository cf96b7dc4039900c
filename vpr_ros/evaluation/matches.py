"""Candidates and closures, as read from a table."""

import math
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.frames import STAMP_TOLERANCE_NS, Frames, index_of, span
from vpr_ros.evaluation.pair_tables import (
    PAIR_WIDTHS,
    check_frame_numbers,
    later_first,
    pair_columns,
    read_pairs,
    value_column,
)
from vpr_ros.io.poses.columns import pose_columns
from vpr_ros.io.poses.reading import poses_of
from vpr_ros.io.tables.table import Table, cell_at, number

POSE_KINDS = ("none", "up_to_scale", "metric", "coarse")
_IDENTITY = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)  # x, y, z, qx, qy, qz, qw
_COVARIANCE_SIZE = 6 * 6


@dataclass(frozen=True)
class Matches:
    """Parallel arrays. Queries and matches are indices into a run's frames."""

    queries: np.ndarray
    matches: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Closures(Matches):
    kinds: np.ndarray  # of POSE_KINDS
    poses: np.ndarray  # (N, 4, 4) match_T_query
    covariances: np.ndarray  # (N, 6, 6), NaN where there is none
    cameras: np.ndarray  # (N, 2): of the query and of the match
    retracted: np.ndarray  # bool


def read_matches(table: Table, frames: Frames) -> Matches:
    has_names = pair_columns(table) is not None
    has_pair_shape = len(table) > 0 and table.width in PAIR_WIDTHS
    if not has_names and not has_pair_shape:
        raise InputError(
            f"{table.path} needs the columns query_stamp_ns and match_stamp_ns, or query and match"
        )

    pairs, are_stamps = read_pairs(table)
    if not has_names and frames.single_session:
        pairs = later_first(pairs)
    queries, matches = pairs.T
    if are_stamps:
        queries = frame_numbers(table, frames.queries, queries)
        matches = frame_numbers(table, frames.database, matches)
    else:
        check_frame_numbers(pairs, frames, table.path)

    score_column = value_column(table, "score", "similarity")
    if score_column is None:
        return Matches(queries, matches, np.ones(len(table)))
    return Matches(queries, matches, table.numbers([score_column])[:, 0])


def read_closures(table: Table, frames: Frames) -> Closures:
    found = read_matches(table, frames)
    kinds, pose_values = _read_poses(table)
    query_cameras = table.optional_numbers(table.column("query_camera"))
    match_cameras = table.optional_numbers(table.column("match_camera"))
    cameras = np.column_stack([query_cameras, match_cameras])
    return Closures(
        queries=found.queries,
        matches=found.matches,
        scores=found.scores,
        kinds=kinds,
        poses=poses_of(pose_values, table.path),
        covariances=_read_covariances(table),
        cameras=np.nan_to_num(cameras).astype(int),
        retracted=_read_retracted(table),
    )


def frame_numbers(table: Table, stamps: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of the table's `wanted` stamps is among the images' `stamps`. All must be."""
    found = index_of(stamps, wanted, STAMP_TOLERANCE_NS)
    absent = wanted[found < 0]
    if len(absent):
        images = f"which run {span(stamps)}" if len(stamps) else "as there are none"
        raise InputError(f"{table.path}: the stamp {absent[0]} is not one of the images, {images}")
    return found


def _read_poses(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The kind of each row's pose, and its (N, 7) position and quaternion."""
    columns = pose_columns(table)
    kind_column = table.column("pose_kind")

    def pose(cells: list[str]) -> tuple[str, list[float]]:
        implied_kind = "metric" if columns and cell_at(cells, columns[0]) else "none"
        kind = cell_at(cells, kind_column).lower() or implied_kind
        if kind not in POSE_KINDS:
            raise ValueError(f"pose_kind must be one of {', '.join(POSE_KINDS)}, not {kind!r}")
        if kind == "none":
            return kind, list(_IDENTITY)
        if not columns:
            raise ValueError(f"a pose of kind {kind} needs the columns x, y, z, qx, qy, qz and qw")
        return kind, [number(cells[column]) for column in columns]

    kinds = []
    rows = []
    for kind, values in table.rows(pose):
        kinds.append(kind)
        rows.append(values)
    return np.array(kinds, str), np.array(rows).reshape(-1, 7)


def _read_retracted(table: Table) -> np.ndarray:
    column = table.column("retracted")

    def is_retracted(cells: list[str]) -> bool:
        text = cell_at(cells, column)
        if text not in ("", "0", "1"):
            raise ValueError(f"retracted must be 0 or 1, not {text!r}")
        return text == "1"

    return np.array(list(table.rows(is_retracted)), bool)


def _read_covariances(table: Table) -> np.ndarray:
    column = table.column("covariance")

    def covariance(cells: list[str]) -> np.ndarray:
        values = [number(word) for word in cell_at(cells, column).split()]
        if not values:
            return np.full(_COVARIANCE_SIZE, math.nan)
        if len(values) != _COVARIANCE_SIZE:
            raise ValueError(f"a covariance has {_COVARIANCE_SIZE} numbers, not {len(values)}")
        return np.array(values)

    return np.array(list(table.rows(covariance))).reshape(-1, 6, 6)
