"""Truth that names pairs of frames: lists, loop matrices and aligned passes."""

from pathlib import Path

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.truth import Frames, PairTruth, index_of
from vpr_ros.io.tables import Table, decimal

STAMP_TOLERANCE_NS = 10**6  # other programs print stamps to the micro- or millisecond
_MAX_FRAME_NUMBER = 10**7
_FLAGS = {
    "1": True,
    "true": True,
    "yes": True,
    "hard": True,
    "0": False,
    "false": False,
    "no": False,
    "soft": False,
}


def pair_columns(table: Table) -> tuple[int, int] | None:
    endings = (r"_(time_?)?stamp(_\w+)?", r"(_(time(_\w+)?|[mun]?s|id|idx|index|frame|image))?")
    query = table.column(*(f"query{ending}" for ending in endings))
    match = table.column(*(f"(match|ref|reference|db|database){ending}" for ending in endings))
    return None if query is None or match is None else (query, match)


def read_pairs(table: Table) -> tuple[np.ndarray, bool]:
    """Return (N, 2) queries and matches, and whether they are stamps in nanoseconds rather than frame numbers."""
    columns = pair_columns(table) or (0, 1)
    name = table.header[columns[0]] if table.header else ""
    if (
        "stamp" not in name
        and "time" not in name
        and name.rpartition("_")[2] not in ("s", "ms", "us", "ns")
    ):
        values = table.numbers(columns)
        if (values == values.round()).all() and (abs(values) < _MAX_FRAME_NUMBER).all():
            return values.astype(np.int64), False
    return np.column_stack([table.stamps_ns(column) for column in columns]), True


def check_frame_numbers(pairs: np.ndarray, counts: tuple[int, int], path: Path) -> None:
    for numbers, count in zip(pairs.T, counts, strict=True):
        if len(bad := numbers[(numbers < 0) | (numbers >= count)]):
            raise InputError(
                f"{path} names frame {bad[0]}, but there are {count} images, numbered from 0"
            )


def from_pair_list(table: Table, frames: Frames, options: TruthOptions) -> PairTruth:
    pairs, are_stamps = read_pairs(table)
    column = table.column("(is_)?hard") if table.header else 2 if table.width == 3 else None
    hard = np.ones(len(table), bool)
    if column is not None:
        hard = np.array(list(table.rows(lambda cells: _flag(cells[column]))), bool)
    if frames.single_session and pair_columns(table) is None:
        pairs = np.sort(pairs, axis=1)[:, ::-1]  # the later frame is the query
    if are_stamps:
        stamps = pairs + round(options.time_offset_s * 1e9)
        ends = zip((frames.queries, frames.database), stamps.T, strict=True)
        pairs = np.column_stack(
            [index_of(ours, theirs, STAMP_TOLERANCE_NS) for ours, theirs in ends]
        )
        inside = (frames.queries.min() <= stamps[:, 0]) & (stamps[:, 0] <= frames.queries.max())
        if len(pairs) and (
            not (pairs >= 0).all(axis=1).any() or (pairs[:, 0] >= 0).sum() < 0.1 * inside.sum()
        ):
            raise InputError(
                f"the pairs in {table.path} are not among the images: its queries run {span(stamps[:, 0])}, "
                f"the images {span(frames.queries)}"
            )
    else:
        check_frame_numbers(pairs, (len(frames.queries), len(frames.database)), table.path)
    used = (pairs >= 0).all(axis=1)
    truth = PairTruth(frames, "pair list", pairs[used & hard], pairs[used & ~hard])
    truth.lists_revisits = True
    if not used.all():
        truth.notes.append(
            f"{(~used).sum()} of the {len(pairs)} true pairs are not among this run's images"
        )
    return truth


def from_matrix(matrix: np.ndarray, path: Path, frames: Frames, options: TruthOptions) -> PairTruth:
    queries = len(frames.queries)
    database = queries if frames.single_session else len(frames.database)
    if matrix.shape not in ((database, queries), (queries, database)):
        images = (
            f"{queries} images"
            if frames.single_session
            else f"{database} database and {queries} query images"
        )
        raise InputError(
            f"{path} is a {matrix.shape[0]}x{matrix.shape[1]} matrix, but there are {images}"
        )
    marked = matrix > np.nanmax(matrix) / 2
    if matrix.dtype.kind == "f" and np.count_nonzero(matrix) > np.count_nonzero(
        matrix == matrix.max()
    ):
        raise InputError(f"{path} is not a loop matrix: it has other values than 0 and 1")
    if frames.single_session and np.count_nonzero(marked) > 0.9 * marked.size:
        raise InputError(
            f"{path} marks nearly every pair as a loop: loops must be 1 or white, the rest 0 or black"
        )
    pairs = np.argwhere(marked.T if matrix.shape == (database, queries) else marked)
    if frames.single_session:
        pairs = np.sort(pairs, axis=1)[:, ::-1]  # either triangle, or both
    truth = PairTruth(frames, "loop matrix", pairs, tolerance=options.tolerance_frames)
    truth.known_database = database
    truth.settings["tolerance_frames"] = options.tolerance_frames
    return truth


def from_same_index(frames: Frames, options: TruthOptions) -> PairTruth:
    """Frame i of the second pass shows the place of frame i of the first."""
    count, steps = len(frames.queries), np.diff(frames.queries)
    if count < 2:
        raise InputError("same-index needs at least two images")
    period = max(float(np.median(steps)), 1)
    second, places = 0, np.arange(len(frames.database))
    if frames.single_session:
        pause = int(np.argmax(abs(steps)))
        is_clear = abs(steps[pause]) > 5 * np.max(np.delete(abs(steps), pause), initial=period)
        second = pause + 1 if is_clear else count // 2
        if abs(count - 2 * second) > (0.1 * count if is_clear else 0):
            raise InputError(
                f"same-index needs two passes of equal length, not {second} and {count - second} images"
            )
        places = places[:second]
    elif (
        len(places) != count
    ):  # a map holds only keyframes, so their stamps say which frames they were
        places = np.round((frames.database - frames.database[0]) / period).astype(np.int64)
        if abs(places.max() + 1 - count) > max(0.1 * count, 1):
            raise InputError(
                f"same-index needs two passes of equal length, not {places.max() + 1} and {count} images"
            )

    def band(reach: int) -> np.ndarray:
        queries = (places[:, None] + np.arange(-reach, reach + 1)).ravel() + second
        pairs = np.column_stack([queries, np.arange(len(places)).repeat(2 * reach + 1)])
        return pairs[(second <= queries) & (queries < count)]

    hard, soft = band(options.hard_frames), band(options.hard_frames + options.tolerance_frames)
    truth = PairTruth(frames, "same index", hard, soft)
    truth.settings |= {
        "hard_frames": options.hard_frames,
        "tolerance_frames": options.tolerance_frames,
    }
    if second:
        truth.settings["second_pass_starts_at_frame"] = second
    return truth


def span(stamps: np.ndarray) -> str:
    return f"from {stamps.min() / 1e9:.3f} to {stamps.max() / 1e9:.3f} s"


def _flag(cell: str) -> bool:
    if cell.lower() in _FLAGS:
        return _FLAGS[cell.lower()]
    if decimal(cell) not in (0, 1):
        raise ValueError(f"hard must be 0 or 1, not {cell!r}")
    return decimal(cell) == 1
