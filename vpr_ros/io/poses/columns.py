"""What the columns of a table of poses hold, as far as its header or its first column says.

Each column has a role:

    stamp, or sec and nsec    when the image was taken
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
LEAST_DATE = 1e9  # A larger number is a stamp: in Unix seconds, this is the year 2001.

_UNIT = rf"(_({'|'.join(METRES_PER_UNIT)}))?"
_OF_POSITION = r"(t_?|p_?|p_rs_r_|\w*(pos|position|translation)_)?"
_OF_QUATERNION = r"(q_?|q_rs_|\w*(orientation|rotation|quat)_)"
_RECEIVER = r"((field|gps|gnss)_?)?"
_DATUM = r"(abs|absolute|rel|relative|a?msl|wgs_?84|ellipsoid(al)?|utm)"
_LEVEL = rf"{_RECEIVER}({_DATUM}_)?(%s)(_{_DATUM})?{_UNIT}"
_HEIGHT = _LEVEL % "height|hgt|h"

# The names that a header may give to each role, in lower case with underscores.
_NAMES = {
    "stamp": r"(time_?)?stamps?(_\w+)?|t(_[mun]?s)?|time(_\w+)?",
    "sec": r"(\w+_)?sec(ond)?s?",
    "nsec": r"(\w+_)?(n|nano_?)sec(ond)?s?",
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
    if found["qw"] is None and found["qx"] is not None:
        found["qw"] = table.column("w")
    if found["alt"] is None and table.column("(image_)?(width|w)") is None:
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
    unused |= {"stamp"} if {"sec", "nsec"} <= columns.keys() else {"sec", "nsec"}
    columns = {role: column for role, column in columns.items() if role not in unused}
    return columns | _unnamed_keys(table, columns, is_pose)


def _unnamed_keys(table: Table, columns: Columns, is_pose: bool) -> Columns:
    """The images' names and stamps, where the cells show them although the header does not."""
    keys = {}
    is_first_free = 0 not in columns.values()
    first = roles_of_first_column(table) if is_first_free else set()
    has_stamps = "stamp" in columns or "sec" in columns
    if not has_stamps and (first == {"stamp"} or (is_pose and "stamp" in first)):
        keys["stamp"] = 0
    if "name" in first and "name" not in columns:
        keys["name"] = 0
    for column, cell in enumerate(table.first_row):
        if is_image_name(cell):
            return keys | {"name": column}
    return keys


def roles_of_first_column(table: Table) -> set[str]:
    """What its cells may be. Any role that is no key of an image is given as "value"."""
    cell = table.first_row[0]
    if not is_number(cell) and not is_missing(cell):
        return {"name"}
    values = table.optional_numbers(0)
    if (values > LEAST_DATE).any():
        return {"stamp"}
    if (np.diff(values) == 1).all():
        return {"number", "stamp"}
    return {"stamp", "value"}
