"""Makes a sound map of what is left of a damaged one."""

from contextlib import closing
from pathlib import Path

from vpr_ros.maps.damaged import DamagedMap
from vpr_ros.maps.rewriting import rewritten
from vpr_ros.tools.editing import Report

_LISTED_NUMBERS = 10  # so that a note stays one line


def salvage(source: Path, target: Path) -> Report:
    """The notes say what was lost, by its numbers in the source."""
    with closing(DamagedMap(source)) as damaged:
        records = damaged.records()
        with rewritten(records, target) as draft:
            draft.add_views(records.keyframes, damaged.pictures)

    notes = [f"rows of the table {table} lay on unreadable pages" for table in damaged.torn_tables]
    notes += [f"{what}: {_listed(numbers)}" for what, numbers in damaged.losses.items()]
    summary = (
        f"{target} has {len(records.sessions)} sessions, {len(records.keyframes)} keyframes, "
        f"{draft.view_count} views and {len(records.closures)} closures"
    )
    if not notes:
        summary += "; nothing was lost"
    return Report(summary, notes + draft.notes)


def _listed(numbers: list[int]) -> str:
    first = ", ".join(map(str, numbers[:_LISTED_NUMBERS]))
    more = ", …" if len(numbers) > _LISTED_NUMBERS else ""
    return f"{len(numbers)} ({first}{more})"
