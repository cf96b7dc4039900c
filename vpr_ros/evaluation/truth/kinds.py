"""Which format a text table of truth has: pairs, a loop matrix, or a layout of poses."""

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.pair_tables import PAIR_WIDTHS, holds_names, pair_columns
from vpr_ros.io.poses import choosing
from vpr_ros.io.poses.columns import LEAST_DATE, of_named_table, roles_of_first_column
from vpr_ros.io.poses.layouts import LAYOUTS, Layout
from vpr_ros.io.tables.table import Table

PAIRS = "pairs"
MATRIX = "matrix"
GPX = "gpx"
FORMATS = (PAIRS, MATRIX, GPX, *choosing.NAMES)
OPTION = "--truth-format"

_LEAST_MATRIX_WIDTH = 5  # Narrower tables are positions or pairs.
_MAX_POSE_WIDTH = max(max(layout.widths) for layout in LAYOUTS)


def formats_of(table: Table, image_count: int | None = None) -> list[str | Layout]:
    """All that fit it. A layout that needs a row for each image yields to pairs if it has not."""
    if pair_columns(table):
        return [PAIRS]
    if not len(table):
        raise InputError(
            f"{table.path} has no rows of numbers; "
            "for a route without loops, write only: query,match"
        )
    is_wide = table.width >= _LEAST_MATRIX_WIDTH and not of_named_table(table)
    if is_wide and all(set(cells) <= {"0", "1"} for cells in table.rows(list)):
        return [MATRIX]

    layouts = choosing.fitting(table)
    if _holds_pairs(table):
        has_row_for_each = len(table) == image_count and not _holds_stamps_or_names(table)
        return [PAIRS, *layouts] if has_row_for_each else [PAIRS]
    if is_wide and not layouts and (len(table) == table.width or table.width > _MAX_POSE_WIDTH):
        return [MATRIX]
    return [*layouts]


def _holds_stamps_or_names(table: Table) -> bool:
    return len(roles_of_first_column(table)) == 1


def _holds_pairs(table: Table) -> bool:
    """Two names, stamps or frame numbers, and perhaps a 0 or a 1."""
    if table.width not in PAIR_WIDTHS or of_named_table(table):
        return False
    if holds_names(table):
        return True
    if roles_of_first_column(table) == {"name"}:
        return False
    values = table.numbers_or_gaps(range(table.width))
    ends = values[:, :2]
    if not (ends >= 0).all() or not np.isin(values[:, 2:], (0, 1)).all():
        return False
    return bool((ends > LEAST_DATE).all() or (ends == ends.round()).all())
