"""Which of the declared layouts a table fits."""

from contextlib import suppress

from vpr_ros.core.errors import InputError
from vpr_ros.io.poses import columns
from vpr_ros.io.poses.layouts import COLMAP, LAYOUTS, Layout
from vpr_ros.io.poses.reading import read_table
from vpr_ros.io.tables.table import Table

NAMED = "named"  # the layout that a table's own header declares
NAMES = (NAMED, *dict.fromkeys(layout.name for layout in LAYOUTS))

_KEYS = {"stamp": "stamp", "sec": "stamp", "name": "name", "number": "number"}


def fitting(table: Table) -> list[Layout]:
    """All by which the table can be read.

    If its shape fits only layouts that cannot read it, the first is returned, so that reading it
    names the faulty line.
    """
    if not len(table):
        return []
    named = _named(table)
    declared = [each for each in LAYOUTS if _has_shape(table, each, is_named=bool(named))]
    if named and not declared:
        return [named]
    if COLMAP in declared and COLMAP.is_marked(table, COLMAP.columns):
        return [COLMAP]  # Its lines of points fit no other.
    first_column = columns.roles_of_first_column(table)
    marked = [each for each in declared if _is_marked(table, each, first_column)]
    sample = table.head(columns.TRIED_ROWS)
    readable = [each for each in marked if _is_readable(sample, each)]
    if named and any(each.is_inverse for each in readable):
        return [named, *readable]  # A header does not say which way round its poses are.
    return readable or ([named] if named else marked[:1])


def by_name(table: Table, name: str) -> Layout:
    if name == NAMED:
        named = _named(table)
        if named is None:
            raise InputError(f"{table.path} has no header that names x and y, or lat and lon")
        return named

    rows = [each for each in LAYOUTS if each.name == name]
    if not rows:
        raise InputError(f"{name!r} is no layout of poses; those are {', '.join(NAMES)}")
    if not len(table) or not _has_width(table, rows[0]):
        raise InputError(f"{table.path} has {table.width} columns, and {name} has: {rows[0].roles}")
    return next((each for each in rows[:-1] if each.is_marked(table, each.columns)), rows[-1])


def only(table: Table, names: list[str], option: str) -> None:
    """Raises InputError unless exactly one format fits. `option` lets the user name one."""
    if not len(table):
        raise InputError(f"{table.path} has no rows of numbers")
    if not names:
        raise InputError(
            f"{table.path} has {table.width} columns, which fit no known layout: "
            "name them in a header, such as stamp,x,y,z,qx,qy,qz,qw"
        )
    if len(names) > 1:
        raise InputError(f"{table.path} {ambiguity(names, option)}")


def ambiguity(names: list[str], option: str) -> str:
    roles = {layout.name: f" ({layout.roles})" for layout in LAYOUTS}
    listed = " or ".join(name + roles.get(name, "") for name in names)
    return f"could be {listed}: say which with {option}, or name its columns in a header"


def _named(table: Table) -> Layout | None:
    found = columns.of_named_table(table) if len(table) else {}
    role_of = {column: role for role, column in found.items()}
    roles = [role_of.get(column, "-") for column in range(len(table.header))]
    return Layout(NAMED, " ".join(roles)) if found else None


def _has_width(table: Table, layout: Layout) -> bool:
    """COLMAP's last column is a file's name, which may hold spaces."""
    return table.width in layout.widths or (layout is COLMAP and table.width > layout.widths[0])


def _has_shape(table: Table, layout: Layout, is_named: bool) -> bool:
    if not _has_width(table, layout):
        return False
    if not is_named:
        return True
    if layout.header_name is None or table.column(layout.header_name) is None:
        return False
    declared = layout.columns
    named = columns.in_header(table)
    return all(named.get(role) == declared[role] for role in columns.POSITION + columns.QUATERNION)


def _is_marked(table: Table, layout: Layout, first_column: set[str]) -> bool:
    """Also whether it has the kind of key that the table's first column may be.

    Without a rotation to check them by, small numbers there are row numbers if they count, or else
    an x. They are stamps only if a whole position follows.
    """
    roles = layout.roles.split()
    key = _KEYS.get(roles[0], "value")
    if len(roles) <= 2:
        fits = first_column != {"name"}
    elif len(roles) > 4 or len(first_column) == 1:
        fits = key in first_column or (key == "value" and "number" in first_column)
    elif "number" in first_column:
        fits = key == "number"
    else:
        fits = key == ("stamp" if len(roles) == 4 else "value")
    with suppress(InputError):
        return fits and layout.is_marked(table, layout.columns)
    return "lat" not in roles  # It has a faulty line, which reading it will name.


def _is_readable(table: Table, layout: Layout) -> bool:
    with suppress(InputError):
        read_table(table, layout)
        return True
    return False
