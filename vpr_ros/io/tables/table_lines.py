"""The lines of a text table: how they are delimited, and which hold data or the header."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from vpr_ros.core.errors import InputError
from vpr_ros.io.folders.file_names import is_image_name
from vpr_ros.io.tables.units import METRES_PER_UNIT, NS_PER_UNIT

MAX_TABLE_BYTES = 2**29  # a file is read whole, so this bounds the memory that it takes
# A number with a decimal point or a decimal comma, or nan or inf.
NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,3})?|[-+]?(?i:nan|inf)")

# A header is told from a title by having one of these.
_COLUMN_NAME = re.compile(
    r"(\w+_|[tpq])?[xy](_[a-z]+)?|(query|match|time|stamp|(gps_?)?(lat|lon)|east|north|utm)\w*"
    rf"|\w+_({'|'.join(METRES_PER_UNIT)})"
)
_LABEL = re.compile(r"^\w+: +")
_BEFORE_BRACKET = re.compile(r"(?<=\w) +(?=[\[(]\w+[\])])")
# Anything but spaces, delimiters, quotes and the end-of-file mark of DOS.
_CONTENT = re.compile(r'[^\s,;"\x1a]')
# A line that starts with #N/A, #DIV/0! or the like is no comment: those are faulty cells.
_COMMENT = re.compile(r'"?(#(?!N/A|[A-Z/0]+[!?])|%|//)')


class Line(NamedTuple):
    number: int  # in the file, from 1
    text: str


class Header(NamedTuple):
    names: list[str]  # in lower case with underscores
    text: str  # the whole line
    data_start: int  # the index of the first line of data


def check_file(path: Path) -> None:
    if not path.is_file():
        fault = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {fault}")
    if path.stat().st_size > MAX_TABLE_BYTES:
        limit_mib = MAX_TABLE_BYTES >> 20
        raise InputError(f"{path} is above the limit of {limit_mib} MiB for a text table")


def read_lines(path: Path) -> list[Line]:
    """A file's lines, without empty rows and the `sep=` line that spreadsheets write."""
    check_file(path)
    contents = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in contents:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8")

    lines = []
    for number, padded in enumerate(contents.split("\n"), 1):
        text = padded.strip()
        if _CONTENT.search(text) and not text.lower().startswith("sep="):
            lines.append(Line(number, text))
    return lines


def first_data_index(lines: list[Line]) -> int:
    """The index of the first line that looks like data, or len(lines) if none does."""
    for index, line in enumerate(lines):
        if _is_data(line.text):
            return index
    return len(lines)


def row_width(data_lines: list[Line], delimiter: str) -> int:
    """That of the first row, unless it is a stamp or a name whose values are all empty."""
    widths = (len(split_cells(line.text, delimiter)) for line in data_lines)
    first = next(widths)
    if first > 1 or not data_lines[0].text.endswith(delimiter):
        return first
    return next((width for width in widths if width > 1), first)


def find_header(lines_above_data: list[Line], delimiter: str, width: int) -> Header | None:
    """The last of these lines that names at least `width` columns. It may be a comment."""
    for index in reversed(range(len(lines_above_data))):
        text = lines_above_data[index].text
        names = _names_in(text, delimiter)
        if len(names) >= width and any(map(_COLUMN_NAME.fullmatch, names)):
            data_start = _data_start_below(index, lines_above_data)
            for line in lines_above_data[index + 1 : data_start]:
                names = _with_units(names, line.text, delimiter)
            return Header(names, text, data_start)
    return None


def guess_delimiter(text: str) -> str:
    """A space stands for any run of white space."""
    if ";" in text:
        return ";"
    if "\t" in text:
        has_spaces_between_numbers = re.search(r"\d +[-\d]", text)
        return " " if has_spaces_between_numbers and "," not in text else "\t"
    if "|" in text:
        return "|"
    if "," in text and not _has_decimal_commas(text):
        return ","
    return " "


def split_cells(text: str, delimiter: str) -> list[str]:
    """The stripped cells of a line, without the empty ones at its end."""
    if '"' in text and len(text) < csv.field_size_limit():
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    elif delimiter == " ":
        cells = text.split()
    else:
        cells = text.split(delimiter)

    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_comment(text: str) -> bool:
    return bool(_COMMENT.match(text))


def _names_in(text: str, delimiter: str) -> list[str]:
    """In lower case with underscores. `# format: time [s] x [m]` has two."""
    bare = _LABEL.sub("", text.lstrip("#% "))
    cells = split_cells(_BEFORE_BRACKET.sub("_", bare), delimiter)
    return [re.sub(r"[\W_]+", "_", cell.lower()).strip("_") for cell in cells]


def _with_units(names: list[str], line_below: str, delimiter: str) -> list[str]:
    """A row of units adds each to its column's name. A comment must hold nothing else."""
    known = METRES_PER_UNIT.keys() | NS_PER_UNIT.keys()
    units = _names_in(line_below, delimiter)
    if is_comment(line_below) and not set(units) <= known | {""}:
        return names
    return [
        f"{name}_{unit}" if unit in known and name.split("_")[-1] not in known else name
        for name, unit in zip(names, units + [""] * len(names), strict=False)
    ]


def _data_start_below(header_index: int, lines: list[Line]) -> int:
    """Below the header, a row with a digit is data, even if faulty. One without gives the units."""
    for index in range(header_index + 1, len(lines)):
        if re.search(r"\d", lines[index].text):
            return index
    return len(lines)


def _has_decimal_commas(text: str) -> bool:
    """Whether this is numbers between spaces, as in `1,5 2,5`. The first word may be a name."""
    first, *others = text.split()
    if not others or first.endswith(","):
        return False
    if "," in first and not NUMBER.fullmatch(first):
        return False
    return all(map(NUMBER.fullmatch, others))


def _is_data(text: str) -> bool:
    """A row starts with a number and holds no prose, or with an image's name, or is a name
    followed by numbers.
    """
    delimiter = guess_delimiter(text)
    cells = split_cells(text, delimiter)
    if is_comment(text) or not cells:
        return False
    if is_image_name(cells[0]):
        return True

    numeric = [bool(NUMBER.fullmatch(cell)) for cell in cells if cell]
    if not numeric[0]:
        return len(numeric) >= 3 and numeric[1] and numeric[2]

    # One number followed by words is a title, such as "3 laps", unless it ends in a file's name.
    is_number_then_words = len(numeric) > 1 and numeric.count(True) == 1
    ends_in_file_name = "." in cells[-1]
    is_prose = is_number_then_words and delimiter == " " and not ends_in_file_name
    return not is_prose
