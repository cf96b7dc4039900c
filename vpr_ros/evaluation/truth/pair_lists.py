"""Truth that names pairs of frames: lists, loop matrices and aligned passes."""

from pathlib import Path

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.frames import STAMP_TOLERANCE_NS, Frames, index_of, span
from vpr_ros.evaluation.image_names import NameIndex, with_names
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.pair_tables import (
    check_frame_numbers,
    holds_names,
    later_first,
    may_hold_names,
    pair_columns,
    read_pairs,
    value_column,
)
from vpr_ros.evaluation.truth.labels import PairTruth
from vpr_ros.io.tables.table import Table, decimal

# These four are rules of thumb, not measurements.
_MIN_FOUND_SHARE = 0.1  # of the listed queries in the run's time; fewer suggest other images
_MAX_LOOP_SHARE = 0.9  # of a matrix; more suggest that it is inverted
_PAUSE_FACTOR = 5  # a step this many times as long as any other is the pause between two passes
_MAX_LENGTH_DIFFERENCE = 0.1  # between two passes, as a share of the queries

_HARD_WORDS = ("1", "true", "yes", "hard")
_SOFT_WORDS = ("0", "false", "no", "soft")


def from_pair_list(
    table: Table, frames: Frames, recording_path: Path | None, options: TruthOptions
) -> PairTruth:
    if holds_names(table) or _has_numbers_for_names(table, frames, recording_path):
        pairs = _pairs_by_name(table, with_names(frames, recording_path))
    else:
        pairs = _pairs_by_number(table, frames, options.time_offset_ns)
    hard = _read_hard_flags(table)

    used = (pairs >= 0).all(axis=1)
    truth = PairTruth(frames, "pair list", hard=pairs[used & hard], soft=pairs[used & ~hard])
    truth.lists_revisits = True
    if not used.all():
        truth.notes.append(
            f"{(~used).sum()} of the {len(pairs)} true pairs are not among this run's images"
        )
    return truth


def from_matrix(matrix: np.ndarray, path: Path, frames: Frames, options: TruthOptions) -> PairTruth:
    """The rows are the database frames, unless the shape fits only the other way round."""
    query_count = len(frames.queries)
    database_count = query_count if frames.single_session else len(frames.database)
    rows_are_database = matrix.shape == (database_count, query_count)
    if not rows_are_database and matrix.shape != (query_count, database_count):
        images = f"{database_count} database and {query_count} query images"
        if frames.single_session:
            images = f"{query_count} images"
        rows, columns = matrix.shape
        raise InputError(f"{path} is a {rows}x{columns} matrix, but there are {images}")

    marked = _marked_loops(matrix, path, frames.single_session)
    pairs = np.argwhere(marked.T if rows_are_database else marked)
    if frames.single_session:
        pairs = later_first(pairs)  # either triangle may be filled, or both

    tolerance = options.tolerance(is_route=frames.single_session or not frames.database_names)
    truth = PairTruth(frames, "loop matrix", pairs, tolerance=tolerance)
    truth.known_database = database_count
    truth.settings["tolerance_frames"] = tolerance
    if tolerance and options.tolerance_frames is None and not frames.single_session:
        truth.notes.append(
            f"a match up to {tolerance} frames off is not counted as wrong: "
            "give --tolerance-frames 0 if neighbouring images show unrelated places"
        )
    return truth


def from_same_index(frames: Frames, options: TruthOptions) -> PairTruth:
    """Frame i of the second pass shows the place of frame i of the first."""
    count = len(frames.queries)
    if count < 2:
        raise InputError("same-index needs at least two images")
    steps_ns = np.diff(frames.queries)
    period_ns = max(float(np.median(steps_ns)), 1)

    # `places` says which frame of the first pass each database frame is.
    if frames.single_session:
        second_start = _second_pass_start(steps_ns, period_ns)
        places = np.arange(second_start)
    else:
        second_start = 0
        places = _places_in_map(frames, period_ns)

    def band(reach: int) -> np.ndarray:
        """The pairs that are at most `reach` frames off the diagonal."""
        offsets = np.arange(-reach, reach + 1)
        queries = (places[:, None] + offsets).ravel() + second_start
        matches = np.arange(len(places)).repeat(len(offsets))
        in_second_pass = (second_start <= queries) & (queries < count)
        return np.column_stack([queries, matches])[in_second_pass]

    hard = band(options.hard_frames)
    soft = band(options.hard_frames + options.tolerance())
    truth = PairTruth(frames, "same index", hard, soft)
    truth.settings["hard_frames"] = options.hard_frames
    truth.settings["tolerance_frames"] = options.tolerance()
    if second_start:
        truth.settings["second_pass_starts_at_frame"] = second_start
    if frames.database_names and not frames.single_session and len(places) != count:
        truth.notes.append(
            f"the sets have {len(places)} and {count} images: "
            "same-index is right only if the missing ones are the last"
        )
    return truth


def _has_numbers_for_names(table: Table, frames: Frames, recording_path: Path | None) -> bool:
    if not len(table) or not may_hold_names(table, frames):
        return False
    index = NameIndex(with_names(frames, recording_path).query_names)
    query_column, _ = pair_columns(table) or (0, 1)
    return any(table.rows(lambda cells: index.find(cells[query_column])))


def _pairs_by_number(table: Table, frames: Frames, offset_ns: int) -> np.ndarray:
    pairs, are_stamps = read_pairs(table)
    if frames.single_session and pair_columns(table) is None:
        pairs = later_first(pairs)
    if are_stamps:
        return _numbered(pairs + offset_ns, frames, table.path)
    check_frame_numbers(pairs, frames, table.path)
    return pairs


def _pairs_by_name(table: Table, frames: Frames) -> np.ndarray:
    """(N, 2) frame numbers, with -1 for a name that is none of the images."""
    if not frames.all_names:
        raise InputError(f"{table.path} names files, but the images' names are not known")

    of_both = NameIndex(frames.all_names)

    def numbers(column: int, images: tuple[str, ...]) -> list[int]:
        index = NameIndex(images)

        def number(cells: list[str]) -> int:
            name = cells[column]
            found = index.find(name)
            if len(found) > 1:
                raise ValueError(f"{name!r} may be any of {len(found)} images")
            closest = [frames.all_names[each] for each in of_both.find(name)]
            if found and images[found[0]] not in closest:
                raise ValueError(f"{name!r} is of the other set: name the query, then its match")
            return found[0] if found else -1

        return list(table.rows(number))

    query_column, match_column = pair_columns(table) or (0, 1)
    queries = numbers(query_column, frames.query_names)
    matches = numbers(match_column, frames.database_names)
    pairs = np.column_stack([queries, matches])
    if not (pairs >= 0).all(axis=1).any():
        raise InputError(
            f"the pairs in {table.path} are not among the images: a row names a query, such as "
            f"{Path(frames.query_names[0]).name}, and then its match"
        )
    return later_first(pairs) if frames.single_session else pairs


def _read_hard_flags(table: Table) -> np.ndarray:
    column = value_column(table, "(is_)?hard")
    if column is None:
        return np.ones(len(table), bool)
    flags = table.rows(lambda cells: _is_hard(cells[column]))
    return np.array(list(flags), bool)


def _is_hard(cell: str) -> bool:
    word = cell.lower()
    if word in _HARD_WORDS:
        return True
    if word in _SOFT_WORDS:
        return False
    value = decimal(cell)
    if value not in (0, 1):
        raise ValueError(f"hard must be 0 or 1, not {cell!r}")
    return value == 1


def _numbered(stamp_pairs: np.ndarray, frames: Frames, path: Path) -> np.ndarray:
    """(N, 2) pairs of stamps as frame numbers, with -1 for a stamp that is none of the images."""
    query_stamps, match_stamps = stamp_pairs.T
    queries = index_of(frames.queries, query_stamps, STAMP_TOLERANCE_NS)
    matches = index_of(frames.database, match_stamps, STAMP_TOLERANCE_NS)

    during_run = (frames.queries.min() <= query_stamps) & (query_stamps <= frames.queries.max())
    few_queries_found = (queries >= 0).sum() < _MIN_FOUND_SHARE * during_run.sum()
    pair_found = (queries >= 0) & (matches >= 0)
    if len(stamp_pairs) and (few_queries_found or not pair_found.any()):
        raise InputError(
            f"the pairs in {path} are not among the images: "
            f"its queries run {span(query_stamps)}, the images {span(frames.queries)}"
        )
    return np.column_stack([queries, matches])


def _marked_loops(matrix: np.ndarray, path: Path, single_session: bool) -> np.ndarray:
    marked = matrix > np.nanmax(matrix) / 2
    if matrix.dtype.kind == "f":
        at_maximum = np.count_nonzero(matrix == matrix.max())
        if np.count_nonzero(matrix) > at_maximum:
            raise InputError(f"{path} is not a loop matrix: it has other values than 0 and 1")
    if single_session and np.count_nonzero(marked) > _MAX_LOOP_SHARE * marked.size:
        raise InputError(
            f"{path} marks nearly every pair as a loop: "
            "loops must be 1 or white, the rest 0 or black"
        )
    return marked


def _second_pass_start(steps_ns: np.ndarray, period_ns: float) -> int:
    """The frame after the recording's one long pause, or else the one in its middle."""
    count = len(steps_ns) + 1
    gaps_ns = abs(steps_ns)
    longest = int(np.argmax(gaps_ns))
    next_longest_ns = np.max(np.delete(gaps_ns, longest), initial=period_ns)
    if gaps_ns[longest] > _PAUSE_FACTOR * next_longest_ns:
        first_length = longest + 1
        allowed_difference = _MAX_LENGTH_DIFFERENCE * count
    else:
        first_length = count // 2
        allowed_difference = 0
    _check_equal_passes(first_length, count - first_length, allowed_difference)
    return first_length


def _places_in_map(frames: Frames, period_ns: float) -> np.ndarray:
    count = len(frames.queries)
    if len(frames.database) == count:
        return np.arange(count)

    if frames.database_names:
        places = np.arange(len(frames.database))
    else:  # A map holds only keyframes, so their stamps say which frames they were.
        elapsed_ns = frames.database - frames.database[0]
        places = np.round(elapsed_ns / period_ns).astype(np.int64)
    allowed_difference = max(_MAX_LENGTH_DIFFERENCE * count, 1)
    _check_equal_passes(places.max() + 1, count, allowed_difference)
    return places


def _check_equal_passes(first: int, second: int, allowed_difference: float) -> None:
    if abs(first - second) > allowed_difference:
        raise InputError(
            f"same-index needs two passes of equal length, not {first} and {second} images"
        )
