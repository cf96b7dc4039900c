"""A fleet store as a map to search. Only what a query needs travels, and little of it is kept."""

import bisect
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from vpr_ros.core.errors import MapError, StoreError
from vpr_ros.core.fault import Fault
from vpr_ros.core.frame import Fix
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.passwords import hide
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.fleet.store import rows, schema, search
from vpr_ros.fleet.store.link import Link
from vpr_ros.fleet.store.records import Record, Records
from vpr_ros.index.positions import may_coincide
from vpr_ros.maps.places import JUST_BEYOND, SPARE_DESCRIPTORS, Ranking

_CACHED_VIEWS = 1000  # about 75 MB. Each that must be fetched again costs the link 60 kB.
_STAMPS_AT_ONCE = 50_000
_COUNT_EVERY = 100  # queries
_COUNTED_UP_TO = 20_000  # views. Beyond that, the server's estimate is much quicker.
_COUNTS = f"""
SELECT (SELECT count(*) FROM vpr.sessions), count(*),
    (SELECT reltuples::bigint FROM pg_class WHERE oid = 'vpr.descriptors'::regclass)
FROM (SELECT FROM vpr.descriptors LIMIT {_COUNTED_UP_TO}) AS first"""


class StoreMap:
    """Searches and walks are those of PlaceMap. Any of them raises StoreError if the link is down.

    Each search by descriptor starts a query, which sees the store as it is by then.
    """

    end_id = 10**12  # more than any store will give out, however it grows meanwhile

    def __init__(
        self, address: str, signature: Mapping[str, str], joined_of: Sequence[int] | None = None
    ) -> None:
        """With `joined_of`, only the joined keyframes of the sessions with these uids are found.

        Raises MapError for a store that is empty, or has other descriptors.
        """
        schema.check_searchable(signature)
        self._link = Link(address, signature)
        self._joined_of = joined_of
        self._records = Records(self._link, joined_of)
        self.topology = self._records.topology
        self._views: OrderedDict[Keyframe, View] = OrderedDict()  # the last used
        self._query_count = 0
        self._count()
        if not self.view_count:
            self.close()
            raise MapError(f"store {hide(address)} is empty: `vpr map push` fills it")

    @property
    def problem(self) -> str:
        """Why the store is not answering, or else empty. It never waits."""
        return self._link.problem

    def _count(self) -> None:
        ((sessions, counted, estimated),) = self._link.read(_COUNTS)
        self.session_count = sessions
        self.view_count = counted if counted < _COUNTED_UP_TO else max(counted, estimated)

    def by_descriptor(
        self, descriptor: np.ndarray, count: int, before: int, fix: Fix | None, zone: str
    ) -> Ranking:
        """Nothing in a store is too recent, so `before` has no effect."""
        self._query_count += 1
        if self._query_count % _COUNT_EVERY == 0:
            self._count()

        wanted = SPARE_DESCRIPTORS * count if fix else count
        scores = self._link.ask(
            lambda server: search.nearest(server, descriptor, wanted, zone, fix, self._joined_of)
        )
        self._records.renew(scores)
        found = self._records.get(list(scores))
        best = [record for record in found if may_coincide(fix, record.keyframe.fix)][:count]

        # Each will be asked for its view and its next neighbours. Together they come sooner.
        self._fetch_views(record.keyframe for record in best)
        self._records.get([number for record in best for number in _ids_at(record, range(-1, 2))])
        return {record.keyframe: scores[record.keyframe.id] for record in best}

    def by_words(
        self, features: LocalFeatures, count: int, before: int, fix: Fix | None, zone: str
    ) -> Ranking:
        """A store has no vocabulary tree."""
        return {}

    def along(self, keyframe: Keyframe, offsets: range) -> list[Keyframe]:
        """It goes no further than a record reaches."""
        ids = [each for own in self._records.get([keyframe.id]) for each in _ids_at(own, offsets)]
        return [record.keyframe for record in self._records.get(ids)]

    def beyond(self, keyframe: Keyframe, travel: float) -> Keyframe | None:
        goal = keyframe.travel + travel * JUST_BEYOND
        found = self._records.get([keyframe.id])
        while found:
            (record,) = found
            position = bisect.bisect(record.travels, goal) - (travel < 0)
            if 0 <= position < len(record.ids):
                found = self._records.get([record.ids[position]])
                return found[0].keyframe if found else None
            furthest = record.ids[0 if travel < 0 else -1]
            found = [] if furthest == record.keyframe.id else self._records.get([furthest])
        return None

    def view(self, keyframe: Keyframe) -> View:
        self._fetch_views([keyframe])
        return self._views[keyframe]

    def _fetch_views(self, keyframes: Iterable[Keyframe]) -> None:
        wanted = {keyframe.id: keyframe for keyframe in keyframes}
        missing = [number for number, keyframe in wanted.items() if keyframe not in self._views]
        if missing:
            query = "SELECT keyframe, data FROM vpr.views WHERE keyframe = ANY(%(ids)s)"
            for number, data in self._link.read(query, ids=missing):
                self._views[wanted[number]] = View.from_bytes(data)

        for keyframe in wanted.values():
            if keyframe not in self._views:
                raise StoreError(f"the store no longer has the view of keyframe {keyframe.id}")
            self._views.move_to_end(keyframe)
        while len(self._views) > _CACHED_VIEWS:
            self._views.popitem(last=False)

    def faults_near(self, keyframe: Keyframe) -> list[Fault]:
        return self._records.faults.get(keyframe.session, [])

    def read_faults_of(self, session: Session) -> None:
        """For queries that are themselves keyframes of the store."""
        stored = self._link.ask(rows.read_faults)
        self._records.faults[session] = [each for each in stored if each.session_uid == session.uid]

    def jpeg(self, keyframe: Keyframe) -> bytes | None:
        query = "SELECT jpeg FROM vpr.views WHERE keyframe = %(id)s"
        found = self._link.read(query, id=keyframe.id)
        return found[0][0] if found else None

    def stamps_ns(self) -> Iterator[int]:
        query = "SELECT id, stamp_ns FROM vpr.keyframes WHERE id > %(id)s ORDER BY id LIMIT %(n)s"
        found = self._link.read(query, id=0, n=_STAMPS_AT_ONCE)
        while found:
            yield from (stamp_ns for _, stamp_ns in found)
            last_id, _ = found[-1]
            found = self._link.read(query, id=last_id, n=_STAMPS_AT_ONCE)

    def outline(self, count: int) -> list[Keyframe]:
        return self._records.outline(count)

    def close(self) -> None:
        self._link.close()


def _ids_at(record: Record, offsets: range) -> list[int]:
    positions = (record.position + offset for offset in offsets)
    return [record.ids[position] for position in positions if 0 <= position < len(record.ids)]
