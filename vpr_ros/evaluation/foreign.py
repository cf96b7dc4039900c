"""Another system's results: a list of closures, or a similarity matrix."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.matrices import BINARY_SUFFIXES, matrix_of, read_matrix
from vpr_ros.evaluation.run import Matches, Run, read_closures
from vpr_ros.evaluation.truth import Frames, index_of
from vpr_ros.evaluation.truth_loading import distinct, table_kind
from vpr_ros.evaluation.truth_pairs import STAMP_TOLERANCE_NS, pair_columns, read_pairs
from vpr_ros.io.tables import Table

MAX_SCORED_ENTRIES = 25_000_000


def read_foreign(
    path: Path, truth_spec: str, stamps_ns: Sequence[int] | None, fps: float, two_sets: bool
) -> Run:
    """Without `stamps_ns`, a matrix's frames are 1 / fps apart, and a list's are those that the truth names.

    A matrix that is not square, or any with `two_sets`, has a row for each database image and a column for each query.
    """
    stamps = None if stamps_ns is None else distinct(np.array(stamps_ns, np.int64))
    table = None if path.suffix.lower() in BINARY_SUFFIXES else Table(path)
    if table is not None and (pair_columns(table) or table.width <= 3):
        stamps = _stamps_in_lists(table, Path(truth_spec)) if stamps is None else stamps
        frames = Frames(stamps, stamps)
        return Run(frames, read_closures(table, frames), info={"input": str(path)})
    matrix = read_matrix(path) if table is None else matrix_of(table)
    if matrix.size > MAX_SCORED_ENTRIES:
        raise InputError(
            f"{path} has {matrix.size:,} similarities; the limit is {MAX_SCORED_ENTRIES:,}"
        )
    rows, columns = matrix.shape
    two_sets = two_sets or rows != columns
    count = rows + columns if two_sets else rows
    stamps = np.round(np.arange(count) * 1e9 / fps).astype(np.int64) if stamps is None else stamps
    if len(stamps) != count:
        raise InputError(
            f"{path} is a {rows}x{columns} matrix, which needs {count} images, not {len(stamps)}"
        )
    scored = np.isfinite(matrix)
    if two_sets:
        frames, matrix, scored = (
            Frames(stamps[rows:], stamps[:rows], single_session=False),
            matrix.T,
            scored.T,
        )
    else:
        if not np.tril(scored & (matrix != 0), -1).any():  # only the upper triangle is filled
            matrix, scored = matrix.T, scored.T
        frames, scored = Frames(stamps, stamps), np.tril(scored, -1)
    queries, matches = (indices.astype(np.int32) for indices in np.nonzero(scored))
    return Run(
        frames,
        candidates=Matches(queries, matches, matrix[scored].astype(float)),
        info={"input": str(path)},
    )


def _stamps_in_lists(closures: Table, truth_path: Path) -> np.ndarray:
    truth_path = truth_path / "truth.csv" if truth_path.is_dir() else truth_path
    is_text = truth_path.is_file() and truth_path.suffix.lower() not in BINARY_SUFFIXES
    if is_text and table_kind(truth := Table(truth_path)) == "pairs":
        (listed, true_stamps), (found, found_stamps) = read_pairs(truth), read_pairs(closures)
        if true_stamps and found_stamps:
            known = index_of(listed.ravel(), found.ravel(), STAMP_TOLERANCE_NS) >= 0
            if listed.size and found.size and not known.any():
                raise InputError(
                    f"{closures.path} and {truth_path} have no stamp in common: check their clocks"
                )
            stamps = np.union1d(listed, found.ravel()[~known])
            return stamps if len(stamps) else np.zeros(1, np.int64)
    raise InputError(
        "recall depends on which images there were: give the recording with --input, or --frames N"
    )
