"""Another system's results: a list of closures, or a similarity matrix."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.frames import STAMP_TOLERANCE_NS, Frames, distinct, index_of
from vpr_ros.evaluation.matches import Matches, read_closures
from vpr_ros.evaluation.matrices import is_binary, matrix_of, read_matrix
from vpr_ros.evaluation.pair_tables import PAIR_WIDTHS, pair_columns, read_pairs
from vpr_ros.evaluation.run import Run
from vpr_ros.evaluation.truth.kinds import PAIRS, formats_of
from vpr_ros.io.tables.table import Table

MAX_SCORED_ENTRIES = 25_000_000  # bounds the memory, as every entry becomes a candidate
_IMAGES_UNKNOWN = (
    "recall depends on which images there were: give the recording with --input, or --frames N"
)


def read_foreign(
    path: Path, truth_spec: str, stamps_ns: Sequence[int] | None, fps: float, two_sets: bool
) -> Run:
    """Read a list of closures or a similarity matrix as a run.

    Without `stamps_ns`, a matrix's frames are 1 / fps apart, and a list's are those that the truth
    names. A matrix that is not square, or any with `two_sets`, has a row for each database image
    and a column for each query.
    """
    stamps = None if stamps_ns is None else distinct(np.array(stamps_ns, np.int64))
    if is_binary(path):
        return _run_of_matrix(read_matrix(path), path, stamps, fps, two_sets)

    table = Table(path)
    is_list = pair_columns(table) or table.width <= max(PAIR_WIDTHS)
    if not is_list:
        return _run_of_matrix(matrix_of(table), path, stamps, fps, two_sets)

    if stamps is None:
        stamps = _stamps_in_lists(table, Path(truth_spec))
    frames = Frames(stamps, stamps)
    return Run(frames, read_closures(table, frames), info={"input": str(path)})


def _run_of_matrix(
    matrix: np.ndarray, path: Path, stamps: np.ndarray | None, fps: float, two_sets: bool
) -> Run:
    if matrix.size > MAX_SCORED_ENTRIES:
        raise InputError(
            f"{path} has {matrix.size:,} similarities; the limit is {MAX_SCORED_ENTRIES:,}"
        )
    rows, columns = matrix.shape
    two_sets = two_sets or rows != columns
    count = rows + columns if two_sets else rows
    if stamps is None:
        stamps = np.round(np.arange(count) * NS_PER_S / fps).astype(np.int64)
    if len(stamps) != count:
        raise InputError(
            f"{path} is a {rows}x{columns} matrix, which needs {count} images, not {len(stamps)}"
        )

    # Turn the matrix so that each row is a query.
    if two_sets:
        frames = Frames(queries=stamps[rows:], database=stamps[:rows], single_session=False)
        matrix = matrix.T
        scored = np.isfinite(matrix)
    else:
        frames = Frames(stamps, stamps)
        is_filled = np.isfinite(matrix) & (matrix != 0)
        if not np.tril(is_filled, -1).any():  # only the upper triangle is filled
            matrix = matrix.T
        scored = np.tril(np.isfinite(matrix), -1)

    queries, matches = (indices.astype(np.int32) for indices in np.nonzero(scored))
    candidates = Matches(queries, matches, matrix[scored].astype(float))
    return Run(frames, rankings={"similarity": candidates}, info={"input": str(path)})


def _stamps_in_lists(closures: Table, truth_path: Path) -> np.ndarray:
    """The stamps that the true pairs or the closures name. Both must be lists of stamps."""
    if truth_path.is_dir():
        truth_path = truth_path / "truth.csv"
    if not truth_path.is_file() or is_binary(truth_path):
        raise InputError(_IMAGES_UNKNOWN)
    truth = Table(truth_path)
    if formats_of(truth) != [PAIRS]:
        raise InputError(_IMAGES_UNKNOWN)
    true_pairs, true_are_stamps = read_pairs(truth)
    found_pairs, found_are_stamps = read_pairs(closures)
    if not (true_are_stamps and found_are_stamps):
        raise InputError(_IMAGES_UNKNOWN)

    listed = true_pairs.ravel()
    found = found_pairs.ravel()
    is_listed = index_of(listed, found, STAMP_TOLERANCE_NS) >= 0
    if listed.size and found.size and not is_listed.any():
        raise InputError(
            f"{closures.path} and {truth_path} have no stamp in common: check their clocks"
        )
    stamps = np.union1d(listed, found[~is_listed])
    return stamps if len(stamps) else np.zeros(1, np.int64)  # a run needs at least one frame
