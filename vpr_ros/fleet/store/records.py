"""The keyframes of a store that are in use here, and what the store last said about them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from vpr_ros.core.fault import Fault
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.fleet.store import rows
from vpr_ros.fleet.store.link import Link
from vpr_ros.fleet.store.schema import IS_PLACED
from vpr_ros.maps import faults
from vpr_ros.maps.topology import StoredPose, Topology

_REACH = 12  # neighbours on each side that a record names: as far as most walks go
_MAX_LINKS = 100  # closures that are followed to an anchor, since they might run in a circle

# External poses count as they are only in the store's frame, which the first placed session sets.
_IS_GIVEN = f"""given_pose IS NOT NULL
    AND (SELECT given_frame FROM vpr.sessions WHERE uid = own.session) = (
        SELECT given_frame FROM vpr.sessions
        WHERE EXISTS (SELECT FROM vpr.keyframes WHERE session = uid AND {IS_PLACED})
        ORDER BY number LIMIT 1)"""
# The sum keeps the planner from walking through all closures in the order of their ids.
_ANCHOR = f"""
    WITH RECURSIVE way (id, links) AS (
        SELECT own.id, 0
        UNION ALL
        SELECT first.match, links + 1 FROM way, LATERAL (
            SELECT match FROM vpr.closures WHERE query = way.id AND NOT retracted
            ORDER BY closures.id + 0 LIMIT 1) AS first
        WHERE links < {_MAX_LINKS})
    SELECT id FROM way ORDER BY links DESC LIMIT 1"""
_ON_CHAIN = """SELECT id, travel FROM vpr.keyframes
    WHERE has_view AND (session, camera) = (own.session, own.camera)
    AND (is_joined OR NOT %(only_joined)s)"""
_RECORDS = f"""
SELECT ({_ANCHOR}), around.ids, around.travels, {_IS_GIVEN}, {rows.KEYFRAME_COLUMNS}
FROM vpr.keyframes AS own, LATERAL (
    SELECT array_agg(id ORDER BY travel) AS ids, array_agg(travel ORDER BY travel) AS travels FROM (
        ({_ON_CHAIN} AND travel < own.travel ORDER BY travel DESC LIMIT {_REACH})
        UNION ALL SELECT own.id, own.travel UNION ALL
        ({_ON_CHAIN} AND travel > own.travel ORDER BY travel LIMIT {_REACH})) AS near
    ) AS around
WHERE id = ANY(%(ids)s)"""
_SESSIONS = """
SELECT (SELECT count(*) FROM vpr.sessions WHERE number < own.number), uid, robot
FROM vpr.sessions AS own WHERE uid = ANY(%(uids)s)"""
_OUTLINE = f"""
SELECT {_IS_GIVEN}, {rows.KEYFRAME_COLUMNS} FROM vpr.keyframes AS own WHERE id = ANY(ARRAY(
    SELECT generate_series(min(id), max(id), (max(id) - min(id)) / %(count)s + 1)
    FROM vpr.keyframes))"""
_SESSION_COLUMN = rows.KEYFRAME_COLUMNS.split(", ").index("session")


@dataclass(frozen=True)
class Record:
    keyframe: Keyframe
    # Those of the keyframe and of its nearest neighbours with a view, in the order of its chain.
    ids: list[int]
    travels: list[float]

    @property
    def position(self) -> int:
        return self.ids.index(self.keyframe.id)


class Records:
    """A keyframe stays the same object for as long as anything holds it, and is then forgotten.

    Its pose, label, anchor and faults are those of its last reading, so asking never waits.
    """

    def __init__(self, link: Link, joined_of: Sequence[int] | None) -> None:
        """With `joined_of`, neighbours must be joined, and anchors in sessions with these uids."""
        self._link = link
        self._joined_of = joined_of
        self._sessions: WeakValueDictionary[int, Session] = WeakValueDictionary()
        self._keyframes: WeakValueDictionary[tuple[int, int], Keyframe] = WeakValueDictionary()
        self._poses: WeakKeyDictionary[Keyframe, StoredPose] = WeakKeyDictionary()
        self._labels: WeakKeyDictionary[Keyframe, str] = WeakKeyDictionary()
        self._anchors: WeakKeyDictionary[Keyframe, Keyframe] = WeakKeyDictionary()
        self.faults: WeakKeyDictionary[Session, list[Fault]] = WeakKeyDictionary()
        self.topology = Topology(self._poses, self._labels, self._anchors)

        # What has been read since `renew`, and what of it has been asked for.
        self._fresh: dict[int, Record] = {}
        self._fresh_sessions: dict[int, Session] = {}
        self._used: set[int] = set()

    def renew(self, wanted: Iterable[int]) -> None:
        """Read anew what was used since the last call, along with these ids, and drop the rest."""
        ids = self._used.union(wanted)
        self._used = set()
        self._fresh = {}
        self._fresh_sessions = {}
        self._read(ids)

    def get(self, ids: Sequence[int]) -> list[Record]:
        """Without those that the store no longer has."""
        self._used.update(ids)
        self._read(ids)
        return [self._fresh[number] for number in ids if number in self._fresh]

    def outline(self, count: int) -> list[Keyframe]:
        found = self._link.read(_OUTLINE, count=count)
        self._read_sessions(cells[_SESSION_COLUMN] for _, *cells in found)
        keyframes = [self._take(is_external, cells) for is_external, *cells in found]
        return [keyframe for keyframe in keyframes if keyframe in self._poses]

    def _read(self, ids: Iterable[int]) -> None:
        missing = list(set(ids) - self._fresh.keys())
        if not missing:
            return
        found = self._link.read(_RECORDS, ids=missing, only_joined=self._joined_of is not None)
        self._read_sessions(cells[_SESSION_COLUMN] for _, _, _, _, *cells in found)

        anchor_ids = {}
        for anchor_id, around, travels, is_external, *cells in found:
            keyframe = self._take(is_external, cells)
            self._fresh[keyframe.id] = Record(keyframe, around, travels)
            anchor_ids[keyframe] = anchor_id

        self._read(anchor_ids.values())
        for keyframe, anchor_id in anchor_ids.items():
            self._anchors.pop(keyframe, None)
            if anchor_id == keyframe.id or anchor_id not in self._fresh:
                continue
            # A search follows anchors, and must not be led into the session that is being joined.
            anchor = self._fresh[anchor_id].keyframe
            if self._joined_of is None or anchor.session.uid in self._joined_of:
                self._anchors[keyframe] = anchor

    def _read_sessions(self, wanted: Iterable[int]) -> None:
        """With their faults, by uid."""
        uids = list(set(wanted) - self._fresh_sessions.keys())
        if not uids:
            return
        found = self._link.read("SELECT * FROM vpr.faults WHERE session = ANY(%(uids)s)", uids=uids)
        held = {uid: self._sessions.get(uid) for uid in uids}
        unknown = [uid for uid in uids if held[uid] is None]
        for number, uid, robot in self._link.read(_SESSIONS, uids=unknown) if unknown else ():
            held[uid] = Session(number, uid, robot)

        for uid in uids:
            session = held[uid] or Session(0, uid, "")  # It has just been removed.
            self._sessions[uid] = session
            self._fresh_sessions[uid] = session
            own = [cells for owner, *cells in found if owner == uid]
            self.faults[session] = [faults.fault_of(uid, cells) for cells in own]

    def _take(self, is_external: bool, cells: Sequence[Any]) -> Keyframe:
        stored = rows.stored_keyframe(cells, self._fresh_sessions)
        # A store that is made anew gives its ids out again.
        identity = (stored.keyframe.session.uid, stored.keyframe.id)
        keyframe = self._keyframes.setdefault(identity, stored.keyframe)

        self._labels[keyframe] = stored.label or ""
        pose = stored.external_pose if is_external else stored.pose
        if pose is None:
            self._poses.pop(keyframe, None)
        else:
            self._poses[keyframe] = StoredPose(pose, bool(is_external))
        return keyframe
