"""Which frames of the test sequences show one place, however they are played."""

from pathlib import Path

from training.variations import Shot
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import InputError
from vpr_ros.io.tables.table import Table

# The stamps of a query and of a match that may be matched, and whether they must be.
Pairs = dict[tuple[int, int], bool]
PairsBySequence = dict[str, Pairs]


def read_pairs(folder: Path) -> Pairs:
    """The pairs of stamps that may be matched, and whether they must be."""
    path = folder / "truth.csv"
    if not path.is_file():
        raise InputError(
            f"{folder} has no truth.csv with the columns query_stamp_ns, match_stamp_ns and hard"
        )
    return dict(Table(path).rows(_read_pair))


def _read_pair(cells: list[str]) -> tuple[tuple[int, int], bool]:
    query_ns = int(cells[0])
    match_ns = int(cells[1])
    is_hard = cells[2] == "1"
    return (query_ns, match_ns), is_hard


def may_match(a: Shot, b: Shot, pairs: PairsBySequence) -> bool:
    if a.sequence != b.sequence:
        return False
    earlier_ns, later_ns = sorted([a.source_ns, b.source_ns])
    return (later_ns, earlier_ns) in pairs[a.sequence]


def revisits_of(shots: list[Shot], pairs: PairsBySequence, exclude_recent_s: float) -> set[int]:
    """The stamps, as played, of the shots that must be matched with one that was played before."""
    played_ns = {(shot.sequence, shot.source_ns): shot.frame.stamp_ns for shot in shots}
    revisits = set()
    for sequence, table in pairs.items():
        for (query_ns, match_ns), is_hard in table.items():
            one_ns = played_ns.get((sequence, query_ns))
            other_ns = played_ns.get((sequence, match_ns))
            if not is_hard or one_ns is None or other_ns is None:
                continue
            if abs(one_ns - other_ns) > exclude_recent_s * NS_PER_S:
                revisits.add(max(one_ns, other_ns))
    return revisits
