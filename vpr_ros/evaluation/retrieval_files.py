"""The folder of one method of `vpr retrieve`: how it is written, and how it is read as a run."""

import csv
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.foreign import MAX_SCORED_ENTRIES
from vpr_ros.evaluation.frames import Frames, index_of
from vpr_ros.evaluation.matches import Closures, Matches
from vpr_ros.evaluation.matrices import read_matrix
from vpr_ros.evaluation.run import Run, read_info, read_parameters
from vpr_ros.io.results import write_csv

_SIMILARITY = "similarity.npy"
_SET_COLUMNS = ("number", "stamp_ns", "image")
_PAIR_COLUMNS = ("query_stamp_ns", "match_stamp_ns", "score", "query_file", "match_file")


@dataclass(frozen=True)
class Retrieved:
    frames: Frames
    similarity: np.ndarray  # (database, queries); NaN for an image that is not usable
    threshold: float
    best: Matches  # of each usable query
    is_closure: np.ndarray  # for each of those


def is_retrieval(folder: Path) -> bool:
    return (folder / "queries.csv").exists() and (folder / _SIMILARITY).exists()


def write_retrieval(
    folder: Path, retrieved: Retrieved, parameters: str, info: dict[str, Any]
) -> None:
    """`folder` is an empty one, from OutputFolder.replacing."""
    frames = retrieved.frames
    info = info | {"threshold": retrieved.threshold}
    (folder / "run.json").write_text(json.dumps(info, indent=2) + "\n")
    (folder / "params.yaml").write_text(parameters)
    np.save(folder / _SIMILARITY, retrieved.similarity)
    _write_set(folder / "database.csv", frames.database, frames.database_names)
    _write_set(folder / "queries.csv", frames.queries, frames.query_names)

    def cells(query: int, match: int) -> list[Any]:
        stamps = [frames.queries[query], frames.database[match]]
        score = f"{retrieved.similarity[match, query]:.6g}"
        return [*stamps, score, frames.query_names[query], frames.database_names[match]]

    best = retrieved.best
    best_rows = list(map(cells, best.queries, best.matches))
    flags = np.column_stack([best.scores >= retrieved.threshold, retrieved.is_closure]).astype(int)
    flagged = ([*row, *flag] for row, flag in zip(best_rows, flags.tolist(), strict=True))
    write_csv(folder / "best_matches.csv", (*_PAIR_COLUMNS, "above_threshold", "closure"), flagged)

    closures = ([*best_rows[i], "none"] for i in np.flatnonzero(retrieved.is_closure))
    write_csv(folder / "closures.csv", (*_PAIR_COLUMNS, "pose_kind"), closures)

    queries, matches = np.nonzero(retrieved.threshold <= retrieved.similarity.T)
    write_csv(
        folder / "multi_matches.csv", _PAIR_COLUMNS, map(cells, queries.tolist(), matches.tolist())
    )


def read_retrieval(folder: Path) -> Run:
    database, database_names = _read_set(folder / "database.csv")
    queries, query_names = _read_set(folder / "queries.csv")
    frames = Frames(queries, database, False, query_names, database_names)
    similarity = read_matrix(folder / _SIMILARITY)
    if similarity.shape != (len(database), len(queries)):
        raise InputError(f"{folder / _SIMILARITY} does not fit database.csv and queries.csv")

    info = read_info(folder / "run.json")
    if not {"database", "input", "method", "threshold"} <= info.keys():
        raise InputError(f"{folder / 'run.json'} is missing, or is not that of vpr retrieve")
    depth = MAX_SCORED_ENTRIES // len(queries)
    if depth < len(database):
        info["notes"].append(f"only each query's best {depth:,} database images are scored")
    return Run(
        frames=frames,
        closures=_read_closures(folder / "closures.csv", frames),
        rankings={info["method"]: ranking_of(similarity, depth)},
        ranks_every_query=True,
        info=info,
        parameters=read_parameters(folder),
    )


def ranking_of(similarity: np.ndarray, depth: int) -> Matches:
    """The best `depth` database images of each query."""
    by_query = similarity.T
    best = np.array([np.argsort(-row, kind="stable")[:depth].astype(np.int32) for row in by_query])
    scores = np.take_along_axis(by_query, best, axis=1)
    is_known = np.isfinite(scores)
    queries, _ = np.nonzero(is_known)
    return Matches(queries.astype(np.int32), best[is_known], scores[is_known].astype(float))


def _write_set(path: Path, stamps_ns: np.ndarray, names: Sequence[str]) -> None:
    """The names are absolute paths, which no spreadsheet takes for formulas."""
    write_csv(path, _SET_COLUMNS, zip(range(len(names)), stamps_ns, names, strict=True))


def _read_set(path: Path) -> tuple[np.ndarray, tuple[str, ...]]:
    stamps_ns = np.array(_read_column(path, "stamp_ns", np.int64))
    return stamps_ns, tuple(_read_column(path, "image", str))


def _read_closures(path: Path, frames: Frames) -> Closures:
    query_stamps = np.array(_read_column(path, "query_stamp_ns", np.int64), np.int64)
    match_stamps = np.array(_read_column(path, "match_stamp_ns", np.int64), np.int64)
    queries = index_of(frames.queries, query_stamps)
    matches = index_of(frames.database, match_stamps)
    if (queries < 0).any() or (matches < 0).any():
        raise InputError(f"{path} has a stamp that is not in queries.csv or database.csv")
    count = len(queries)
    return Closures(
        queries=queries,
        matches=matches,
        scores=np.array(_read_column(path, "score", float)),
        kinds=np.full(count, "none"),
        poses=np.tile(np.eye(4), (count, 1, 1)),
        covariances=np.full((count, 6, 6), np.nan),
        cameras=np.zeros((count, 2), int),
        retracted=np.zeros(count, bool),
    )


def _read_column(path: Path, name: str, kind: Callable[[str], Any]) -> list[Any]:
    """`Table` guesses a delimiter, and a file's name may hold any."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            return [kind(row[name]) for row in csv.DictReader(file)]
    except (KeyError, ValueError, TypeError, OverflowError, csv.Error):
        raise InputError(f"{path}: the column {name} is missing or damaged") from None
