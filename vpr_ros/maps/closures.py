"""A map's closures: which of them stand, and the links that those make in its topology."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from vpr_ros.core.closure import Closure
from vpr_ros.core.errors import MapError
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.maps import schema, soundness, tables
from vpr_ros.maps.database import Database, Statement
from vpr_ros.maps.tables import ClosureRow
from vpr_ros.maps.topology import Topology


@dataclass(frozen=True, slots=True)
class _Link:
    query: Keyframe
    match: Keyframe


@dataclass(frozen=True)
class _Unsaved:
    ticket: int  # from Database.write
    row: ClosureRow


class StoredClosures:
    """Only their ends stay in memory. What another process adds or retracts later is not seen."""

    def __init__(
        self, database: Database, keyframes: Sequence[Keyframe], topology: Topology
    ) -> None:
        """Call this within the snapshot in which the keyframes were read."""
        self._database = database
        self._keyframes = keyframes
        self._topology = topology
        self._standing: dict[int, _Link] = {}  # by id, oldest first
        self._unsaved: deque[_Unsaved] = deque()
        self._last_id = 0
        self.retracted_count = 0

        for number, query, match, is_retracted in self._select("id, query, match, retracted"):
            self._last_id = number
            if is_retracted:
                self.retracted_count += 1
            else:
                self._link(number, _Link(keyframes[query], keyframes[match]))

    def __len__(self) -> int:
        return len(self._standing)

    def _select(self, columns: str) -> list[tuple]:
        """A writer may have migrated the map since it was opened, so its format is read anew."""
        table = schema.closures_table(self._database.format)
        return self._database.read(f"SELECT {columns} FROM {table} ORDER BY id")

    def _link(self, number: int, link: _Link) -> None:
        self._standing[number] = link
        self._topology.link(link.query, link.match)

    def standing(self) -> list[Closure]:
        """Oldest first, with those that wait for the disk."""
        rows = {unsaved.row.id: unsaved.row for unsaved in self._unsaved}
        with self._database.snapshot():
            for cells in self._select("*"):
                row = ClosureRow(*cells)
                rows.setdefault(row.id, row)
        return [self._closure_of(rows[number]) for number in self._standing]

    def _closure_of(self, row: ClosureRow) -> Closure:
        try:
            soundness.check_closure(row)
            return tables.closure_of(row, self._keyframes)
        except (IndexError, TypeError, ValueError) as error:
            raise self._database.damaged(f"a closure is malformed: {error}") from error

    def ids(self) -> list[int]:
        """Those in the file's table, in the order of `standing`."""
        return list(self._standing)

    def retracted(self) -> list[Closure]:
        """Those that the disk has."""
        rows = [ClosureRow(*cells) for cells in self._select("*")]
        known = [row for row in rows if row.id <= self._last_id and row.id not in self._standing]
        return [self._closure_of(row) for row in known]

    def add_retracted(self, closure: Closure) -> None:
        self._last_id += 1
        row = tables.closure_row(self._last_id, closure)._replace(retracted=True)
        self._database.write([tables.insert("closures", row)])
        self.retracted_count += 1

    def add(self, closure: Closure) -> None:
        for end in (closure.query, closure.match):
            if end.id >= len(self._keyframes) or self._keyframes[end.id] is not end:
                raise MapError(f"a closure names keyframe {end.id}, which is not this map's")
        while self._unsaved and self._unsaved[0].ticket <= self._database.saved:
            self._unsaved.popleft()

        row = tables.closure_row(self._last_id + 1, closure)
        ticket = self._database.write([tables.insert("closures", row)])
        self._unsaved.append(_Unsaved(ticket, row))
        self._last_id = row.id
        self._link(row.id, _Link(closure.query, closure.match))

    def retract(self, closure: Closure) -> list[Statement]:
        """Withdraw those between this closure's two keyframes. Returns what the file must do."""
        numbers = [
            number
            for number, link in self._standing.items()
            if link.query is closure.query and link.match is closure.match
        ]
        if not numbers:
            raise MapError(
                f"the map has no closure from keyframe {closure.query.id} to {closure.match.id} "
                "to retract"
            )
        for number in numbers:
            del self._standing[number]
        self.retracted_count += len(numbers)
        self._relink(closure.query)

        query = "UPDATE closures SET retracted = 1 WHERE id = ?"
        return [Statement(query, [number]) for number in numbers]

    def _relink(self, query: Keyframe) -> None:
        """Also the keyframes that closed a loop with `query`, since they took over its place."""
        affected = {query}
        for link in self._standing.values():
            if link.match in affected:
                affected.add(link.query)

        for keyframe in affected:
            self._topology.unlink(keyframe)
        for link in self._standing.values():
            if link.query in affected:
                self._topology.link(link.query, link.match)
