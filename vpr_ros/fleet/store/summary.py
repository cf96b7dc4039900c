"""What a store holds, in all and for each session."""

from typing import Any

from vpr_ros.fleet.store import rows, schema
from vpr_ros.fleet.store.connection import connected, snapshot

_SESSIONS = """
SELECT uid, to_timestamp(min(stamp_ns) / 1000000000)::text,
    coalesce(array_agg(DISTINCT zone) FILTER (WHERE zone <> ''), '{}'),
    count(id) FILTER (WHERE has_view), count(id) FILTER (WHERE NOT has_view),
    count(pose), count(id) FILTER (WHERE has_view AND NOT is_joined)
FROM vpr.sessions LEFT JOIN vpr.keyframes ON session = uid GROUP BY uid"""
_COUNTS = ("keyframes", "waypoints", "poses", "not_yet_joined")
_COLUMNS = ("start", "zones", *_COUNTS)  # those of _SESSIONS


def summarize(address: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    with connected(address) as connection, snapshot(connection):
        signature = schema.read_signature(connection, {})
        schema.allow_for_size(connection)
        counts = {uid: cells for uid, *cells in connection.execute(_SESSIONS)}
        query = "SELECT count(*) FROM vpr.closures WHERE NOT retracted"
        (closure_count,) = connection.execute(query).fetchone()
        sessions: list[dict[str, Any]] = [
            {"number": session.number, "uid": uid, "robot": session.robot}
            | dict(zip(_COLUMNS, counts[uid], strict=True))
            for uid, session in rows.read_sessions(connection).items()
        ]

    facts = {name: sum(session[name] for session in sessions) for name in _COUNTS}
    facts |= {"sessions": len(sessions), "closures": closure_count, **signature}
    return facts, sessions
