"""What a join reads from a store and writes to it."""

import logging
import time
from collections.abc import Iterable, Sequence

import numpy as np

from vpr_ros.core.closure import Closure
from vpr_ros.core.errors import StoreError
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.features.view import View
from vpr_ros.fleet.store import rows
from vpr_ros.fleet.store.connection import Connection
from vpr_ros.fleet.store.rows import StoredKeyframe
from vpr_ros.maps import tables

_LOCK = 0x56505232  # It ends with its connection, so a join that is killed holds up no other.
_ASK_AGAIN_S = 0.2  # short beside a join
_LONGEST_WAIT_S = 600.0  # Joins from a timer must not pile up, each with a connection.
_HOLDER = """SELECT pid FROM pg_locks JOIN pg_database ON database = pg_database.oid
    WHERE locktype = 'advisory' AND objid = %s AND datname = current_database()"""
_log = logging.getLogger(__name__)

# All that the poses depend on. Keyframes and closures never change but in these ways.
_GRAPH = """SELECT concat_ws(' ',
    (SELECT row(count(*), sum(id), sum(hashtextextended(id || encode(given_pose, 'hex'), 0)))
        FROM vpr.keyframes),
    (SELECT row(count(*), sum(id)) FROM vpr.closures WHERE NOT retracted),
    (SELECT sum(given_frame) FROM vpr.sessions))"""
_IN_SESSION = "(SELECT session FROM vpr.keyframes WHERE id = {}) = %(session)s"
# A retracted closure counts too, or it would come back with the keyframe beside its match.
_IS_CLOSED = f"""SELECT FROM vpr.closures
    WHERE (query = %(query)s AND {_IN_SESSION.format("match")})
        OR (match = %(query)s AND {_IN_SESSION.format("query")})"""
_ADD = f"""
INSERT INTO vpr.closures ({", ".join(tables.ClosureRow._fields[1:])}, is_by_join)
VALUES ({", ".join(["%s"] * len(tables.ClosureRow._fields[1:]))}, true) ON CONFLICT DO NOTHING"""
_RETRACT = f"""UPDATE vpr.closures SET retracted = true
    WHERE is_by_join AND query = %(query)s AND {_IN_SESSION.format("match")}"""


def wait_for_turn(connection: Connection) -> None:
    """It asks again and again, since a server that makes it wait would look like a frozen one."""
    deadline_s = time.monotonic() + _LONGEST_WAIT_S
    has_told = False
    while not connection.execute("SELECT WHERE pg_try_advisory_lock(%s)", [_LOCK]).rowcount:
        if time.monotonic() > deadline_s:
            holders = [process for (process,) in connection.execute(_HOLDER, [_LOCK])]
            raise StoreError(
                f"another join has held the store for {_LONGEST_WAIT_S:.0f} s: try again later, "
                f"or if it is dead, end the server's process {holders} with pg_terminate_backend"
            )
        if not has_told:
            _log.warning("waiting for another join of this store to end")
            has_told = True
        time.sleep(_ASK_AGAIN_S)


def waiting_sessions(connection: Connection) -> list[Session]:
    """Those with keyframes that are not joined, in the order in which they came."""
    found = connection.execute("SELECT DISTINCT session FROM vpr.keyframes WHERE NOT is_joined")
    uids = {uid for (uid,) in found}
    return [session for uid, session in rows.read_sessions(connection).items() if uid in uids]


def partners(connection: Connection, session: Session) -> list[int]:
    """The uids of the other sessions that have a view among their joined keyframes."""
    found = connection.execute(
        """SELECT uid FROM vpr.sessions WHERE uid <> %s
        AND EXISTS (SELECT FROM vpr.keyframes WHERE session = uid AND has_view AND is_joined)""",
        [session.uid],
    )
    return [uid for (uid,) in found]


def read_session(connection: Connection, session: Session) -> tuple[list[StoredKeyframe], set[int]]:
    """Its keyframes in order, and the ids of those that are not joined."""
    found = connection.execute(
        f"""SELECT is_joined, {rows.KEYFRAME_COLUMNS} FROM vpr.keyframes WHERE session = %s
        ORDER BY camera, travel""",
        [session.uid],
    )
    keyframes = []
    waiting = set()
    for is_joined, *cells in found:
        stored = rows.stored_keyframe(cells, {session.uid: session})
        keyframes.append(stored)
        if not is_joined:
            waiting.add(stored.keyframe.id)
    return keyframes, waiting


def read_view(connection: Connection, keyframe: Keyframe) -> tuple[View, np.ndarray]:
    """With its descriptor."""
    data, vector = connection.execute(
        """SELECT data, vector::text FROM vpr.views JOIN vpr.descriptors USING (keyframe)
        WHERE keyframe = %s""",
        [keyframe.id],
        binary=True,
    ).fetchone()
    return View.from_bytes(data), rows.to_descriptor(vector)


def finish_session(
    connection: Connection,
    ids: Iterable[int],
    closures: Sequence[Closure],
    retractions: Sequence[Closure],
) -> int:
    """Mark these keyframes as joined, and store what was found, all or nothing.

    A keyframe that has had a closure with a session gets no other with it. `retractions` may also
    concern an earlier join. Returns the number of the new closures that stand.
    """
    retracted = {id(closure) for closure in retractions}
    count = 0
    with connection.transaction():
        new = [
            each for each in closures if not connection.execute(_IS_CLOSED, _ends(each)).rowcount
        ]
        for closure in retractions:
            connection.execute(_RETRACT, _ends(closure))
        # Standing ones first, since a pair may have been closed again after its retraction.
        for closure in sorted(new, key=lambda each: id(each) in retracted):
            row = tables.closure_row(0, closure)._replace(retracted=id(closure) in retracted)
            is_added = connection.execute(_ADD, rows.storable(row[1:])).rowcount
            count += is_added and not row.retracted
        query = "UPDATE vpr.keyframes SET is_joined = true WHERE id = ANY(%s)"
        connection.execute(query, [list(ids)])
    return count


def _ends(closure: Closure) -> dict[str, int]:
    return {"query": closure.query.id, "session": closure.match.session.uid}


def changed_graph(connection: Connection) -> str | None:
    """A digest of the pose graph, unless the poses are already those of this graph."""
    (graph,) = connection.execute(_GRAPH).fetchone()
    is_known = connection.execute("SELECT FROM vpr.optimized WHERE graph = %s", [graph]).rowcount
    return None if is_known else graph


def set_optimized(connection: Connection, graph: str) -> None:
    connection.execute("UPDATE vpr.optimized SET graph = %s", [graph])
