"""Text tables of numbers, as programs write them and as spreadsheets save them."""

import copy
import math
import re
from collections.abc import Callable, Container, Iterator, Sequence
from decimal import Decimal
from itertools import chain, compress
from pathlib import Path
from typing import TypeVar

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.io.tables import table_lines
from vpr_ros.io.tables.units import METRES_PER_UNIT, NS_PER_UNIT

T = TypeVar("T")

# A present-day stamp is about 1e9 in seconds, 1e12 in ms, 1e15 in us and 1e18 in ns. Each unit is
# assumed from a tenth of that size.
_LEAST_STAMP_IN_UNIT = {"ns": 1e17, "us": 1e14, "ms": 1e11}
_LEAST_DATE_STAMP = 1e9  # smaller stamps count from the start of a recording, and may be round
MAX_STAMP_NS = 2**63  # stamps are int64
# An empty cell, or NaN or infinity as C, Python and Windows print them.
_MISSING = re.compile(r"([-+]?(nan(\(ind\))?|inf))?", re.IGNORECASE)

# How much of a faulty line or cell an error quotes.
_QUOTED_LINE_LENGTH = 60
_QUOTED_CELL_LENGTH = 40


class Table:
    """The rows of a file, without titles, comments and empty rows.

    `header` holds the columns' names in lower case with underscores, and may be empty. `width` is
    the number of columns.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = table_lines.read_lines(path)
        start = table_lines.first_data_index(lines)

        if start < len(lines):
            first_row = lines[start].text
            self._delimiter = table_lines.guess_delimiter(first_row)
            self.width = table_lines.row_width(lines[start:], self._delimiter)
        else:
            self._delimiter = table_lines.guess_delimiter(lines[-1].text if lines else "")
            self.width = 0

        header = table_lines.find_header(lines[:start], self._delimiter, self.width)
        if header is None:
            header = table_lines.Header(names=[], text="", data_start=start)
        self.header = header.names

        self._lines = [
            line
            for line in lines[header.data_start :]
            if not table_lines.is_comment(line.text) and line.text != header.text
        ]
        if self._lines and not self.width:
            self.width = len(self.header)

    def __len__(self) -> int:
        return len(self._lines)

    @property
    def first_row(self) -> list[str]:
        return next(self.rows(list), [])

    @property
    def is_csv(self) -> bool:
        return self._delimiter in ",;"

    @property
    def has_trailing_delimiters(self) -> bool:
        return self.is_csv and all(line.text.endswith(self._delimiter) for line in self._lines)

    def head(self, count: int) -> "Table":
        return self._of_lines(self._lines[:count])

    def where(self, is_kept: Callable[[list[str]], bool]) -> "Table":
        """This table with only some rows, and without its header, which the others may not fit."""
        cells = (table_lines.split_cells(line.text, self._delimiter) for line in self._lines)
        kept = self._of_lines(list(compress(self._lines, map(is_kept, cells))))
        kept.header = []
        return kept

    def with_values_in(self, column: int) -> "Table":
        """This table without the rows in which that cell is empty or NaN."""
        have_values = self.rows(lambda cells: not is_missing(cell_at(cells, column)))
        return self._of_lines(list(compress(self._lines, have_values)))

    def _of_lines(self, lines: list[table_lines.Line]) -> "Table":
        part = copy.copy(self)
        part._lines = lines
        return part

    def column(self, *patterns: str) -> int | None:
        """The first column whose whole name matches a pattern, trying them in order."""
        for pattern in patterns:
            for index, name in enumerate(self.header):
                if re.fullmatch(pattern, name):
                    return index
        return None

    def rows(self, convert: Callable[[list[str]], T]) -> Iterator[T]:
        """Convert each row. A ValueError or a missing cell becomes an error that names the line."""
        for line in self._lines:
            try:
                cells = table_lines.split_cells(line.text, self._delimiter)
                if self.header and len(cells) > len(self.header):
                    raise ValueError(f"{len(cells)} values under a header of {len(self.header)}")
                yield convert(cells)
            except IndexError:
                quoted = line.text[:_QUOTED_LINE_LENGTH]
                raise InputError(
                    f"{self.path}, line {line.number}: too few values in {quoted!r}"
                ) from None
            except ValueError as error:
                raise InputError(f"{self.path}, line {line.number}: {error}") from None

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """The cells of these columns as finite floats, of shape (rows, columns)."""
        rows = self.rows(lambda cells: [number(cells[column]) for column in columns])
        values = np.fromiter(chain.from_iterable(rows), float)
        return values.reshape(len(self), len(columns))

    def numbers_or_gaps(self, columns: Sequence[int]) -> np.ndarray:
        """Like `numbers`, but a row is all NaN if it has a NaN, or nothing after its first cell."""

        def convert(cells: list[str]) -> list[float]:
            if len(cells) == 1 or any(is_missing(cells[column]) for column in columns):
                return [np.nan] * len(columns)
            return [number(cells[column]) for column in columns]

        values = np.fromiter(chain.from_iterable(self.rows(convert)), float)
        return values.reshape(len(self), len(columns))

    def optional_numbers(self, column: int | None) -> np.ndarray:
        """NaN where a cell is empty or NaN, or there is no such column."""
        if column is None:
            return np.full(len(self), np.nan)

        def convert(cells: list[str]) -> float:
            text = cell_at(cells, column)
            return np.nan if is_missing(text) else number(text)

        return np.fromiter(self.rows(convert), float)

    def stamps_ns(self, column: int, unit: str = "") -> np.ndarray:
        """Exact int64 stamps.

        The unit is the one in the column's name, else `unit`, else the one that suits their size.
        """
        values = list(self.rows(lambda cells: decimal(cells[column])))
        largest = max(map(abs, values), default=Decimal(0))
        unit = self._unit_in_name(column, NS_PER_UNIT) or unit or _unit_by_size(largest)
        ns_per_unit = NS_PER_UNIT[unit]

        if largest * ns_per_unit >= MAX_STAMP_NS:
            raise InputError(f"{self.path}: {largest} is too large for a time stamp")
        for value in values:
            if _has_lost_digits(value, ns_per_unit):
                raise InputError(
                    f"{self.path}: the stamp {value} has lost digits; save that column as text"
                )

        stamps = [int((value * ns_per_unit).to_integral_value()) for value in values]
        return np.array(stamps, np.int64)

    def has_unit(self, column: int) -> bool:
        return bool(self._unit_in_name(column, METRES_PER_UNIT))

    def metres_per_unit(self, column: int) -> float:
        return METRES_PER_UNIT.get(self._unit_in_name(column, METRES_PER_UNIT), 1.0)

    def _unit_in_name(self, column: int, units: Container[str]) -> str:
        """The one of these that a column's name ends in, as in `stamp_ns`, or else nothing."""
        last_word = cell_at(self.header, column).split("_")[-1]
        return last_word if last_word in units else ""


def cell_at(cells: list[str], column: int | None) -> str:
    """Empty if the row ends before that column."""
    return cells[column] if column is not None and column < len(cells) else ""


def decimal(cell: str) -> Decimal:
    """Like `number`, but exact."""
    if is_number(cell):
        value = Decimal(cell.replace(",", "."))
        if value.is_finite():
            return value
    raise ValueError(f"{cell[:_QUOTED_CELL_LENGTH]!r} is not a finite number")


def number(cell: str) -> float:
    """A comma inside a cell is a decimal comma."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        raise ValueError(f"{cell[:_QUOTED_CELL_LENGTH]!r} is not a number") from None
    if not math.isfinite(value):
        raise ValueError(f"{cell[:_QUOTED_CELL_LENGTH]!r} is not a finite number")
    return value


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_number(cell: str) -> bool:
    return bool(table_lines.NUMBER.fullmatch(cell))


def _unit_by_size(stamp: Decimal) -> str:
    for unit, least_stamp in _LEAST_STAMP_IN_UNIT.items():
        if stamp > least_stamp:
            return unit
    return "s"


def _has_lost_digits(stamp: Decimal, ns_per_unit: int) -> bool:
    """Whether a date's last digit is worth more than a second, as in a spreadsheet's 1.4E+18."""
    if stamp <= _LEAST_DATE_STAMP:
        return False
    last_digit_ns = 10 ** int(stamp.as_tuple().exponent) * ns_per_unit
    return last_digit_ns > NS_PER_UNIT["s"]
