"""Tells which kind of truth a text table holds, by its header or else by its shape and values."""

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.pair_tables import PAIR_WIDTHS, holds_names, pair_columns
from vpr_ros.evaluation.truth_tracks import MIN_STAMP, position_columns
from vpr_ros.io.tables import Table, is_missing, is_number
from vpr_ros.io.trajectories import TRAJECTORY_WIDTHS, pose_columns

_POSITION_WIDTHS = (2, 3, 4)  # x and y, perhaps with z, perhaps after a name, number or stamp


def table_kind(table: Table, frame_count: int | None = None) -> str:
    """One of pairs, trajectory, positions and matrix."""
    if pair_columns(table):
        return "pairs"
    if not len(table):
        raise InputError(
            f"{table.path} has no rows of numbers; "
            "for a route without loops, write only: query,match"
        )
    if pose_columns(table):
        return "trajectory"
    if position_columns(table):
        return "positions"
    if table.width in PAIR_WIDTHS and holds_names(table):
        return "pairs"
    return _kind_by_contents(table, frame_count)


def _kind_by_contents(table: Table, frame_count: int | None) -> str:
    first_row = next(table.rows(list))
    starts_with_number = is_number(first_row[0]) or is_missing(first_row[0])

    if table.width in PAIR_WIDTHS and starts_with_number and _holds_pairs(table, frame_count):
        return "pairs"
    if table.width in _POSITION_WIDTHS:
        return "positions"

    if table.width > max(_POSITION_WIDTHS):
        if all(set(cells) <= {"0", "1"} for cells in table.rows(list)):
            return "matrix"
        if starts_with_number and table.width in TRAJECTORY_WIDTHS:
            return "trajectory"
        is_square = len(table) == table.width
        if starts_with_number and (is_square or table.width > max(TRAJECTORY_WIDTHS)):
            return "matrix"

    raise InputError(
        f"{table.path} has {table.width} columns, which fits no kind of truth: "
        "a trajectory has 8, 11, 12 or 17, positions 2 to 4, and a pair list 2 or 3"
    )


def _holds_pairs(table: Table, frame_count: int | None) -> bool:
    """Whether two or three columns of numbers are pairs rather than positions."""
    values = table.numbers_or_gaps(range(table.width))
    ends = values[:, :2]
    flags = values[:, 2:]
    if not (ends >= 0).all() or not np.isin(flags, (0, 1)).all():
        return False
    if (ends > MIN_STAMP).all():
        return True

    are_whole = bool((values == values.round()).all())
    if are_whole and len(table) == frame_count:
        raise InputError(
            f"{table.path} could be pairs or positions: add the header query,match or x,y"
        )
    return are_whole
