"""Tables whose rows name a query and a match, by stamp, frame number or file name."""

import re
from pathlib import Path

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.frames import Frames
from vpr_ros.io.tables.table import Table, cell_at, is_missing, is_number

PAIR_WIDTHS = (2, 3)  # without a header: the two frames, and perhaps a value
_MAX_FRAME_NUMBER = 10**7  # a larger whole number is taken for a stamp
_TIME_UNITS = ("s", "ms", "us", "ns")
# What may follow "query" or "match" in the name of a column. Stamps are preferred.
_FILE_ENDING = r"_((image|img|file)_?)?(name|path|file|img)"
_NAME_ENDINGS = (
    r"_(time_?)?stamp(_\w+)?",
    r"(_(time(_\w+)?|[mun]?s|id|idx|index|frame|image))?",
    _FILE_ENDING,
)


def pair_columns(table: Table) -> tuple[int, int] | None:
    """The columns of the query and of the match, if the header names them."""
    query = table.column(*(f"query{ending}" for ending in _NAME_ENDINGS))
    match = table.column(*(f"(match|ref|reference|db|database){end}" for end in _NAME_ENDINGS))
    if query is None or match is None:
        return None
    return query, match


def value_column(table: Table, *names: str) -> int | None:
    """The column with one of these names. Without a header, it is the third of three."""
    if table.header:
        return table.column(*names)
    return 2 if table.width == 3 else None


def holds_names(table: Table) -> bool:
    """Whether the queries and the matches are given as text, and so by their files' names."""
    cells = [cell_at(table.first_row, column) for column in pair_columns(table) or (0, 1)]
    is_fault = any(cell.startswith("#") for cell in cells)  # such as a spreadsheet's #REF!
    return not is_fault and not any(is_number(cell) or is_missing(cell) for cell in cells)


def may_hold_names(table: Table, frames: Frames) -> bool:
    """Whether numbers may be the names of files without their suffix, as `0042` is.

    The header may say so. For two sets of files, so do zeros in front.
    """
    columns = pair_columns(table)
    if columns and columns[0] == table.column(f"query{_FILE_ENDING}"):
        return True
    if frames.single_session or not frames.all_names:
        return False
    cells = table.rows(lambda cells: cells[columns[0] if columns else 0])
    return any(re.fullmatch(r"0\d+", cell) for cell in cells)


def read_pairs(table: Table) -> tuple[np.ndarray, bool]:
    """Return (N, 2) queries and matches, and whether they are stamps rather than frame numbers.

    Stamps are in nanoseconds.
    """
    columns = pair_columns(table) or (0, 1)
    query_name = table.header[columns[0]] if table.header else ""
    if not _names_a_time(query_name):
        values = table.numbers(columns)
        are_whole = (values == values.round()).all()
        if are_whole and (abs(values) < _MAX_FRAME_NUMBER).all():
            return values.astype(np.int64), False
    return np.column_stack([table.stamps_ns(column) for column in columns]), True


def later_first(pairs: np.ndarray) -> np.ndarray:
    """The (N, 2) pairs with the later frame of each as its query."""
    return np.sort(pairs, axis=1)[:, ::-1]


def check_frame_numbers(pairs: np.ndarray, frames: Frames, path: Path) -> None:
    counts = (len(frames.queries), len(frames.database))
    for numbers, count in zip(pairs.T, counts, strict=True):
        outside = numbers[(numbers < 0) | (numbers >= count)]
        if len(outside):
            raise InputError(
                f"{path} names frame {outside[0]}, but there are {count} images, numbered from 0"
            )


def _names_a_time(name: str) -> bool:
    last_word = name.split("_")[-1]
    return "stamp" in name or "time" in name or last_word in _TIME_UNITS
