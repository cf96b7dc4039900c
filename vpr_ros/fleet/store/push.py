"""Copies to a store what a map file has and the store lacks.

Each step is a transaction that may be repeated, so a push can be cut off and started again at will.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vpr_ros.core.fault import Fault
from vpr_ros.core.keyframe import Chain, Keyframe
from vpr_ros.fleet.store import rows, schema
from vpr_ros.fleet.store.connection import Connection, set_known
from vpr_ros.maps import faults, tables
from vpr_ros.maps import schema as file_schema
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.tables import ClosureRow, KeyframeRow
from vpr_ros.maps.topology import StoredPose

_KEYFRAMES_AT_ONCE = 8  # about 0.5 MB, which a poor link gets through within the deadline
_ROWS_AT_ONCE = 1000  # of the small ones
# A push whose link has died must not keep its rows locked, nor its next attempts wait behind it.
# Behind a proxy, TCP cannot tell the server. Only PostgreSQL 17 and later has the last of these.
_LIMITS = {
    "lock_timeout": "10s",
    "idle_in_transaction_session_timeout": "15s",
    "transaction_timeout": "20s",
}

_KEYFRAME_COLUMNS = [*KeyframeRow._fields[1:], "key", "has_view"]
_ADD_KEYFRAME = f"""
WITH new AS (
    INSERT INTO vpr.keyframes ({", ".join(_KEYFRAME_COLUMNS)})
    VALUES ({", ".join(["%s"] * len(_KEYFRAME_COLUMNS))})
    ON CONFLICT (session, camera, travel) DO UPDATE SET has_view = true, is_joined = false
        WHERE excluded.has_view AND NOT keyframes.has_view
    RETURNING id, zone, has_view),
described AS (INSERT INTO vpr.descriptors SELECT id, zone, %s::halfvec FROM new WHERE has_view)
INSERT INTO vpr.views SELECT id, %b::bytea, %b::bytea FROM new WHERE has_view"""
_IS_KEYFRAME = "(session, camera, travel) = (%s, %s, %s)"
# A retraction is final, whichever copy of the closure comes last.
_ADD_CLOSURE = f"""
WITH given (query, match, score, inliers, pose_kind, match_T_query, covariance, probability,
    retracted) AS (
    SELECT query.id, match.id, %s::float8, %s::integer, %s::text, %s::bytea, %s::bytea, %s::float8,
        %s::boolean
    FROM (SELECT id FROM vpr.keyframes WHERE {_IS_KEYFRAME}) AS query,
        (SELECT id FROM vpr.keyframes WHERE {_IS_KEYFRAME}) AS match)
INSERT INTO vpr.closures ({", ".join(ClosureRow._fields[1:])})
SELECT * FROM given WHERE NOT EXISTS (
    SELECT FROM vpr.closures AS known WHERE (known.query, known.match) = (given.query, given.match)
        AND known.retracted >= given.retracted)
ON CONFLICT (query, match) DO UPDATE SET retracted = closures.retracted OR excluded.retracted"""


@dataclass(frozen=True)
class Pushed:
    keyframes: int = 0
    changes: int = 0  # of closures, external poses and labels


class Push:
    """Remembers what it has sent over one connection. The file may grow meanwhile."""

    def __init__(self, connection: Connection, file: MapFile) -> None:
        """Raises MapError for a store with other descriptors."""
        set_known(connection, _LIMITS)
        schema.create_if_empty(connection, file.signature)
        schema.read_signature(connection, file.signature)
        self._connection = connection
        self._file = file
        self.done_keyframes = 0  # The store has the file's first so many.
        # For each chain, by travel: whether the keyframes that the store had at first have a view.
        self._stored: dict[Chain, dict[float, bool]] = {}
        self._done_sessions: set[int] = set()
        self._done_closure = 0  # its id in the file
        self._done_retractions: set[int] = set()
        self._done_poses: dict[Keyframe, StoredPose] = {}
        self._done_labels: dict[Keyframe, str] = {}
        self._done_faults: list[Fault] = []

    def catch_up(self, should_stop: Callable[[], bool] = lambda: False) -> Pushed:
        """Push what is on the file's disk now."""
        database = self._file.database
        with database.snapshot():
            saved = database.value("SELECT coalesce(max(id) + 1, 0) FROM keyframes")
            closures = self._due_closures()
        # A reader's file may have grown since it was opened.
        keyframes = self._file.keyframes[:saved]
        closures = [row for row in closures if max(row.query, row.match) < len(keyframes)]

        added = 0
        while self.done_keyframes < len(keyframes):
            if should_stop():
                return Pushed(added)
            batch = keyframes[self.done_keyframes : self.done_keyframes + _KEYFRAMES_AT_ONCE]
            added += self._add_keyframes(batch)
            self.done_keyframes += len(batch)

        self._set_faults(keyframes)
        changes = self._add_closures(closures) + self._set_external_poses() + self._set_labels()
        return Pushed(added, changes)

    def _add_keyframes(self, batch: list[Keyframe]) -> int:
        for keyframe in batch:
            self._add_session(keyframe)
        new = [each for each in batch if self._is_lacking(each)]
        self._execute(_ADD_KEYFRAME, [self._keyframe_values(keyframe) for keyframe in new])
        return len(new)

    def _is_lacking(self, keyframe: Keyframe) -> bool:
        """A pruned copy of the file may have been pushed before."""
        has_view = self._stored[keyframe.chain].get(keyframe.travel)
        return has_view is None or (self._file.has_view(keyframe) and not has_view)

    def _add_session(self, keyframe: Keyframe) -> None:
        session = keyframe.session
        if session.uid not in self._done_sessions:
            self._connection.execute(
                """INSERT INTO vpr.sessions (uid, robot) SELECT %s, %s
                WHERE NOT EXISTS (SELECT FROM vpr.sessions WHERE uid = %s)
                ON CONFLICT DO NOTHING""",
                rows.storable([session.uid, session.robot, session.uid]),
            )
            self._done_sessions.add(session.uid)
        if keyframe.chain not in self._stored:
            query = "SELECT travel, has_view FROM vpr.keyframes WHERE session = %s AND camera = %s"
            found = self._connection.execute(query, keyframe.chain, binary=True)
            self._stored[keyframe.chain] = dict(found)

    def _keyframe_values(self, keyframe: Keyframe) -> list[Any]:
        row = tables.keyframe_row(keyframe)._replace(session=keyframe.session.uid)
        key = None if keyframe.key is None else json.dumps(keyframe.key)
        descriptor = self._file.descriptor_bytes(keyframe)
        view = self._file.view_bytes(keyframe)
        if not (view and descriptor):
            return [*row[1:], key, False, None, None, None]
        vector = rows.to_vector(np.frombuffer(descriptor, np.int8))
        return [*row[1:], key, True, vector, view, self._file.jpeg(keyframe)]

    def _due_closures(self) -> list[ClosureRow]:
        database = self._file.database
        condition = "id > ?"
        if len(self._done_retractions) < self._file.retracted_count:
            condition += " OR retracted"
        table = file_schema.closures_table(database.format)
        query = f"SELECT * FROM {table} WHERE {condition} ORDER BY id"
        found = [ClosureRow(*cells) for cells in database.read(query, self._done_closure)]
        return [row for row in found if row.id not in self._done_retractions]

    def _add_closures(self, closures: list[ClosureRow]) -> int:
        values = []
        for row in closures:
            measured = row._replace(retracted=bool(row.retracted))[3:]
            query, match = (self._file.keyframes[number] for number in (row.query, row.match))
            values.append([*measured, *_identity(query), *_identity(match)])
        count = self._execute(_ADD_CLOSURE, values)
        self._done_closure = max([self._done_closure, *(row.id for row in closures)])
        self._done_retractions |= {row.id for row in closures if row.retracted}
        return count

    def _set_external_poses(self) -> int:
        external = {
            keyframe: pose
            for keyframe, pose in self._file.poses.copy().items()
            if pose.is_external and keyframe.id < self.done_keyframes
        }
        due = {
            each: pose for each, pose in external.items() if self._done_poses.get(each) is not pose
        }
        if not due:
            return 0

        # All external poses of one file are in one frame, which is that of all its sessions.
        uids = self._done_sessions
        first = self._file.keyframes[0].session.uid
        self._connection.execute(
            """UPDATE vpr.sessions SET given_frame = coalesce(
                (SELECT given_frame FROM vpr.sessions WHERE uid = %(first)s), %(first)s)
            WHERE uid = ANY(%(uids)s) AND given_frame IS NULL""",
            {"first": first, "uids": list(uids)},
        )
        blobs = {each: tables.to_blob(pose.map_T_camera) for each, pose in due.items()}
        count = self._set_column("given_pose", blobs)
        self._done_poses = external
        return count

    def _set_labels(self) -> int:
        due = {
            keyframe: label
            for keyframe, label in self._file.labels.copy().items()
            if keyframe.id < self.done_keyframes and self._done_labels.get(keyframe) != label
        }
        count = self._set_column("label", due)
        self._done_labels |= due
        return count

    def _set_column(self, column: str, values: dict[Keyframe, Any]) -> int:
        return self._execute(
            f"UPDATE vpr.keyframes SET {column} = %s "
            f"WHERE {_IS_KEYFRAME} AND {column} IS DISTINCT FROM %s",
            [[value, *_identity(keyframe), value] for keyframe, value in values.items()],
        )

    def _set_faults(self, keyframes: list[Keyframe]) -> None:
        """Not from an early copy of a session that has gone on since."""
        own = self._file.faults
        if own is self._done_faults:
            return
        travel = {keyframe.chain: keyframe.travel for keyframe in keyframes}
        stored = rows.read_faults(self._connection)
        for chain in {fault.chain for fault in [*own, *stored]} & travel.keys():
            new = _fault_rows(own, chain)
            is_early_copy = travel[chain] < max(self._stored[chain], default=-np.inf)
            if is_early_copy or new == _fault_rows(stored, chain):
                continue
            with self._connection.transaction():
                query = "DELETE FROM vpr.faults WHERE session = %s AND camera = %s"
                self._connection.execute(query, chain)
                for row in new:
                    placeholders = ", ".join(["%s"] * len(row))
                    self._execute(f"INSERT INTO vpr.faults VALUES ({placeholders})", [row])
        if all(fault.chain in travel for fault in own):
            self._done_faults = own

    def _execute(self, query: str, many: Sequence[Sequence[Any]]) -> int:
        """Returns how many rows have changed."""
        count = 0
        for start in range(0, len(many), _ROWS_AT_ONCE):
            with self._connection.transaction(), self._connection.cursor() as cursor:
                cursor.executemany(query, map(rows.storable, many[start : start + _ROWS_AT_ONCE]))
                count += cursor.rowcount
        return count


def _identity(keyframe: Keyframe) -> list[Any]:
    return [*keyframe.chain, keyframe.travel]


def _fault_rows(among: list[Fault], chain: Chain) -> set[tuple]:
    return {faults.fault_row(fault.session_uid, fault) for fault in among if fault.chain == chain}
