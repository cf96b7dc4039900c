"""What the columns of a table of poses hold, as far as its header or its first column says.

Each column has a role:

    stamp                     when the image was taken
    sec, with nsec or usec    or that in two columns
    name, number              which image it is: its file, or a count that rises by one
    x y z                     its position, in metres unless the header names another unit
    lat lon alt               or in degrees and metres; `down` is an altitude with the other sign
    qx qy qz qw               its orientation
    roll pitch yaw            or in radians, about the fixed axes x, y and z in turn
    r00 … r22                 or as a matrix, by row and column
    scale                     a factor on its position
"""

import numpy as np

from vpr_ros.io.folders.file_names import is_image_name
from vpr_ros.io.tables.table import Table, is_missing, is_number
from vpr_ros.io.tables.units import METRES_PER_UNIT

Columns = dict[str, int]  # by role

POSITION = ("x", "y", "z")
QUATERNION = ("qx", "qy", "qz", "qw")
ROTATION_ROLES = ("qw", "yaw", "r00")  # one of each form
NS_PER_FRACTION = {"nsec": 1, "usec": 1000}
LEAST_DATE = 1e9  # A larger number is a stamp: in Unix seconds, this is the year 2001.

TRIED_ROWS = 200  # enough to see what a column holds
_UNIT = rf"(_({'|'.join(METRES_PER_UNIT)}))?"
_OF_POSITION = r"(t_?|p_?|p_rs_r_|pos_)?"
_OF_NESTED_POSITION = r"\w*(pos|position|translation)_"  # as in a dumped message
_OF_QUATERNION = r"(q_?|q_rs_|\w*(orientation|rotation|rot|quat)_)"
_RECEIVER = r"((field|gps|gnss)_?)?"
_DATUM = r"(abs|absolute|rel|relative|a?msl|wgs_?84|ellipsoid(al)?|utm)"
_LEVEL = rf"{_RECEIVER}({_DATUM}_)?(%s)(_{_DATUM})?{_UNIT}"
_HEIGHT = _LEVEL % "height|hgt|h"

# The names that a header may give to each role, in lower case with underscores.
_NAMES = {
    "stamp": r"(time_?)?stamps?(_\w+)?|t(_[mun]?s)?|time(_\w+)?",
    "sec": r"(\w+_)?sec(ond)?s?",
    "nsec": r"(\w+_)?(n|nano_?)sec(ond)?s?",
    "usec": r"(\w+_)?(u|micro_?)sec(ond)?s?",
    "name": r"(image|img|file)_?(name|path|file|id)?|name|path|key",
    "x": rf"({_OF_POSITION}x|(utm_)?east(ing)?){_UNIT}",
    "y": rf"({_OF_POSITION}y|(utm_)?north(ing)?){_UNIT}",
    "z": rf"{_OF_POSITION}z{_UNIT}",
    "lat": rf"{_RECEIVER}lat(itude)?(_deg(rees)?)?",
    "lon": rf"{_RECEIVER}(lon|lng|long|longitude)(_deg(rees)?)?",
    "alt": _LEVEL % "alt|altitude|ele|elev|elevation|up",
    "down": _LEVEL % "down",
    **{f"q{axis}": f"{_OF_QUATERNION}{axis}" for axis in "xyzw"},
}


def in_header(table: Table) -> Columns:
    """The columns whose names give their roles."""
    found = {role: table.column(pattern) for role, pattern in _NAMES.items()}
    for axis in POSITION:
        if found[axis] is None:
            found[axis] = table.column(f"{_OF_NESTED_POSITION}{axis}{_UNIT}")
    if found["qw"] is None and found["qx"] is not None:
        found["qw"] = table.column("w")
    has_level = found["alt"] is not None or found["z"] is not None
    if not has_level and table.column("(image_)?(width|w)") is None:
        found["alt"] = table.column(_HEIGHT)  # Beside a width, it is the image's.
    return {role: column for role, column in found.items() if column is not None}


def pose_columns(table: Table) -> list[int]:
    """Those of x, y, z, qx, qy, qz and qw, or none unless the header names them all."""
    named = in_header(table)
    roles = POSITION + QUATERNION
    return [named[role] for role in roles] if set(roles) <= named.keys() else []


def of_named_table(table: Table) -> Columns:
    """The columns to read by the header alone. There are none unless it names a position."""
    columns = in_header(table)
    is_pose = bool(pose_columns(table))
    if {"lat", "lon"} <= columns.keys() and not is_pose:
        if "z" in columns:
            columns.setdefault("alt", columns["z"])
        unused = {*POSITION, *QUATERNION}
    elif {"x", "y"} <= columns.keys():
        unused = {"lat", "lon"} if is_pose else {"lat", "lon", *QUATERNION}
    else:
        return {}
    if "z" in columns and "z" not in unused:
        unused |= {"alt", "down"}
    unused |= {"stamp"} if _has_split_stamps(table, columns) else {"sec", *NS_PER_FRACTION}
    columns = {role: column for role, column in columns.items() if role not in unused}
    return columns | _unnamed_keys(table, columns, is_pose)


def _has_split_stamps(table: Table, columns: Columns) -> bool:
    """Not if another column holds whole stamps, or if each of the two does."""
    fraction = next((role for role in NS_PER_FRACTION if role in columns), None)
    if fraction is None or "sec" not in columns:
        return False
    pair = (columns["sec"], columns[fraction])
    seconds, fractions = map(table.head(TRIED_ROWS).optional_numbers, pair)
    is_whole = (seconds % 1 > 0).any() or (fractions >= LEAST_DATE).any()
    return columns.get("stamp", pair[0]) in pair and not is_whole


def _unnamed_keys(table: Table, columns: Columns, is_pose: bool) -> Columns:
    """The images' names and stamps, where the cells show them although the header does not."""
    keys = {}
    is_first_free = 0 not in columns.values()
    has_stamps = "stamp" in columns or "sec" in columns
    if is_first_free and _starts_with_text(table) and "name" not in columns:
        keys["name"] = 0
    elif is_first_free and is_pose and not has_stamps and not _starts_with_text(table):
        keys["stamp"] = 0
    for column, cell in enumerate(table.first_row):
        if is_image_name(cell):
            return keys | {"name": column}
    return keys


def roles_of_first_column(table: Table) -> set[str]:
    """What its cells may be. Any role that is no key of an image is given as "value"."""
    if _starts_with_text(table):
        return {"name"}
    values = table.head(TRIED_ROWS).optional_numbers(0)
    if (values > LEAST_DATE).any():
        return {"stamp"}
    if (np.diff(values) == 1).all():
        return {"number", "stamp"}
    return {"stamp", "value"}


def _starts_with_text(table: Table) -> bool:
    cell = table.first_row[0]
    return not is_number(cell) and not is_missing(cell)
