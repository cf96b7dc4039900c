"""Text tables of numbers, as programs write them and as spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

import numpy as np

from vpr_ros.core.errors import InputError

T = TypeVar("T")

MAX_TABLE_BYTES = 2**29
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,3})?|[-+]?(?i:nan|inf)")
# A header is told from a title by having one of these.
_COLUMN_NAME = re.compile(
    r"(\w+_|[tpq])?[xy](_m)?|(query|match|time|stamp|lat|lon|east|north|utm)\w*"
)
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}


class Table:
    """Skips titles, comments and empty rows. `header` is in lower case with underscores, and may be empty."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(
                f"{path} " + ("is a folder, not a file" if path.is_dir() else "does not exist")
            )
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(
                f"{path} is above the limit of {MAX_TABLE_BYTES >> 20} MiB for a text table"
            )
        self.path = path
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if "\0" in text:
            raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8")
        lines = [
            (n, line.strip())
            for n, line in enumerate(text.split("\n"), 1)
            if re.search(r'[^\s,;"\x1a]', line)
        ]
        lines = [(n, line) for n, line in lines if not line.lower().startswith("sep=")]
        start = next((i for i, (_, line) in enumerate(lines) if _is_data(line)), len(lines))
        sample = lines[min(start, len(lines) - 1)][1] if lines else ""
        self._delimiter = _delimiter(sample)
        self.width = len(self._cells(sample)) if start < len(lines) else 0
        self.header: list[str] = []
        header_line = ""
        for index, (_, line) in reversed(list(enumerate(lines[:start]))):
            names = [
                re.sub(r"[\W_]+", "_", cell.lower()).strip("_")
                for cell in self._cells(line.lstrip("#% "))
            ]
            if len(names) >= self.width and any(map(_COLUMN_NAME.fullmatch, names)):
                self.header, header_line = names, line
                # Below the header, a row with a digit is data, even if it is faulty. One without gives the units.
                start = next(
                    (i for i in range(index + 1, start) if re.search(r"\d", lines[i][1])), start
                )
                break
        self._lines = [
            (n, line) for n, line in lines[start:] if not _is_comment(line) and line != header_line
        ]
        self.width = self.width or (len(self.header) if self._lines else 0)

    def __len__(self) -> int:
        return len(self._lines)

    def column(self, *patterns: str) -> int | None:
        """The first column whose whole name matches a pattern, trying them in order."""
        return next(
            (i for p in patterns for i, name in enumerate(self.header) if re.fullmatch(p, name)),
            None,
        )

    def rows(self, convert: Callable[[list[str]], T]) -> Iterator[T]:
        """Convert each row; a ValueError or a missing cell becomes an error that names the line."""
        for number, line in self._lines:
            try:
                cells = self._cells(line)
                if self.header and len(cells) > len(self.header):
                    raise ValueError(f"{len(cells)} values under a header of {len(self.header)}")
                yield convert(cells)
            except IndexError:
                raise InputError(
                    f"{self.path}, line {number}: too few values in {line[:60]!r}"
                ) from None
            except ValueError as error:
                raise InputError(f"{self.path}, line {number}: {error}") from None

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """(rows, columns) finite floats."""
        rows = self.rows(lambda cells: [number(cells[i]) for i in columns])
        return np.fromiter((value for row in rows for value in row), float).reshape(
            len(self), len(columns)
        )

    def optional_numbers(self, column: int | None) -> np.ndarray:
        """NaN where a cell is empty or NaN, or there is no such column."""

        def convert(cells: list[str]) -> float:
            text = cell_at(cells, column)
            return np.nan if text.lower() in ("", "nan") else number(text)

        return (
            np.full(len(self), np.nan) if column is None else np.fromiter(self.rows(convert), float)
        )

    def stamps_ns(self, column: int, unit: str = "") -> np.ndarray:
        """Exact stamps. The unit is the one in the column's name, else `unit`, else the one that suits their size."""
        values = list(self.rows(lambda cells: decimal(cells[column])))
        named = self.header[column].rpartition("_")[2] if column < len(self.header) else ""
        size = max(map(abs, values), default=Decimal(0))
        by_size = "ns" if size > 1e17 else "us" if size > 1e14 else "ms" if size > 1e11 else "s"
        scale = _UNITS[named if named in _UNITS else unit or by_size]
        if size * scale >= 2**63:
            raise InputError(f"{self.path}: {size} is too large for a time stamp")
        for value in values:
            if value > 1e9 and int(value.as_tuple().exponent) + len(str(scale)) > 10:
                raise InputError(
                    f"{self.path}: the stamp {value} has lost digits; save that column as text"
                )
        return np.array([int((value * scale).to_integral_value()) for value in values], np.int64)

    def _cells(self, line: str) -> list[str]:
        return _split(line, self._delimiter)


def cell_at(cells: list[str], column: int | None) -> str:
    """Empty if the row ends before that column."""
    return cells[column] if column is not None and column < len(cells) else ""


def decimal(cell: str) -> Decimal:
    if not _NUMBER.fullmatch(cell) or not (value := Decimal(cell.replace(",", "."))).is_finite():
        raise ValueError(f"{cell[:40]!r} is not a finite number")
    return value


def number(cell: str) -> float:
    """A comma inside a cell is a decimal comma."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        raise ValueError(f"{cell[:40]!r} is not a number") from None
    if value - value != 0:
        raise ValueError(f"{cell[:40]!r} is not a finite number")
    return value


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _delimiter(line: str) -> str:
    if found := next((mark for mark in ";\t|" if mark in line), ""):
        return " " if found == "\t" and re.search(r"\d +[-\d]", line) and "," not in line else found
    words = line.split()
    decimal_commas = (
        len(words) > 1
        and all(map(is_number, words[1:]))
        and ("," not in words[0] or is_number(words[0]))
    )
    decimal_commas = decimal_commas and not words[0].endswith(",")
    return "," if "," in line and not decimal_commas else " "


def _split(line: str, delimiter: str) -> list[str]:
    if '"' in line and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split(None if delimiter == " " else delimiter)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_comment(line: str) -> bool:
    return bool(
        re.match(r'"?(#(?!N/A|[A-Z/0]+[!?])|%|//)', line)
    )  # #DIV/0! and the like are faulty cells


def _is_data(line: str) -> bool:
    """A row starts with a number and holds no prose, or is a name followed by numbers."""
    cells = _split(line, _delimiter(line))
    if _is_comment(line) or not cells:
        return False
    numeric = [is_number(cell) for cell in cells if cell]
    if numeric[0]:
        return len(numeric) == 1 or sum(numeric) >= 2 or "." in cells[-1] or _delimiter(line) != " "
    return len(numeric) >= 3 and numeric[1] and numeric[2]
