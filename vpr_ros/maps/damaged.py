"""Reads what is left of a damaged map, row by row, and counts what is not."""

import secrets
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from vpr_ros.core.closure import PoseKind
from vpr_ros.core.errors import BadMessage, MapError
from vpr_ros.core.fault import Fault
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.features.appearance import DESCRIPTOR_SIZE
from vpr_ros.features.view import View
from vpr_ros.maps import soundness, tables
from vpr_ros.maps.connection import UNREADABLE, Connection
from vpr_ros.maps.database import APPLICATION_ID, FORMAT_VERSION
from vpr_ros.maps.faults import fault_of, fault_row
from vpr_ros.maps.rewriting import Pictures, Records
from vpr_ros.maps.tables import ClosureRow, KeyframeRow
from vpr_ros.maps.topology import StoredPose

T = TypeVar("T")

_MALFORMED = (LookupError, TypeError, ValueError, BadMessage, MapError)
_MAX_UNREADABLE_RUN = 50_000  # rows: more than lie under one inner page of a small table


class DamagedMap:
    def __init__(self, path: Path) -> None:
        """Raises MapError if the file's first page, which lists the tables, is lost."""
        self.losses: dict[str, list[int]] = defaultdict(list)  # rows' numbers, by what befell them
        self.torn_tables: list[str] = []  # those with unreadable pages
        self._path = path
        self._sessions: dict[int, Session] = {}
        self._keyframes: dict[int, Keyframe] = {}
        self._connection = Connection(path)
        try:
            self._tables = self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> set[str]:
        execute = self._connection.execute
        try:
            # With a writable schema, SQLite also reads a file whose end is cut off.
            for pragma in ("writable_schema = ON", "trusted_schema = OFF", "query_only = ON"):
                execute(f"PRAGMA {pragma}")
            execute("BEGIN")
            ((application,),) = execute("PRAGMA application_id")
            ((self._format,),) = execute("PRAGMA user_version")
            names = execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        except UNREADABLE as error:
            raise MapError(f"cannot salvage {self._path}: {error}") from error
        if application != APPLICATION_ID:
            raise MapError(f"{self._path} is not a vpr_ros map")
        if self._format > FORMAT_VERSION:
            raise MapError(f"{self._path} has format {self._format}, newer than ours: upgrade")
        return {name for (name,) in names}

    def records(self) -> Records:
        self._signature = dict(self._sound("settings", _setting))
        if "local_features" not in self._signature:
            raise MapError(f"cannot salvage {self._path}: the names of its descriptors are lost")
        self._sessions = {each.number: each for each in self._sound("sessions", _session)}
        self._keys = dict(self._sound("keys", _key))
        self._keyframes = {each.id: each for each in self._sound("keyframes", self._keyframe)}
        if not self._keyframes:
            raise MapError(f"cannot salvage {self._path}: no keyframe can be read")
        self._note_missing_keyframes()
        return Records(
            signature=self._signature,
            sessions=[self._sessions[number] for number in sorted(self._sessions)],
            keyframes=list(self._keyframes.values()),
            closures=self._sound("closures", self._closure),
            faults=self._sound("faults", self._fault),
            poses=dict(self._sound("poses", self._pose)),
            labels=dict(self._sound("labels", self._label)),
        )

    def _note_missing_keyframes(self) -> None:
        """Without an unreadable or malformed row to show for it, as after a DELETE."""
        known = {*self._keyframes, *self.losses.get(_bad_rows("keyframes"), ())}
        known_count = len(known)
        described = {number for number, _ in self._rows("descriptors", "rowid")}
        # A garbled id may be huge, so gaps are sought only as far as they are plausible.
        end = min(max(known), 2 * known_count + _MAX_UNREADABLE_RUN)
        missing = sorted({*range(end), *described} - known)
        if missing:
            self.losses["missing keyframes"] = missing

    def _rows(self, table: str, columns: str = "*") -> Iterator[tuple]:
        """Each starts with its rowid. Seeking them one by one gets past unreadable pages."""
        query = f"SELECT rowid, {columns} FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
        start = 0
        failures = 0
        while table in self._tables and failures < _MAX_UNREADABLE_RUN:
            try:
                found = self._connection.execute(query, [start])
            except OverflowError:
                return
            except UNREADABLE:
                if table not in self.torn_tables:
                    self.torn_tables.append(table)
                failures += 1
                start += 1
                continue
            if not found:
                return
            yield found[0]
            failures = 0
            start = max(start, found[0][0]) + 1

    def _sound(self, table: str, parse: Callable[..., T]) -> list[T]:
        """`parse` takes a rowid and the cells, and raises if they are no good."""
        parsed = []
        for row in self._rows(table):
            try:
                parsed.append(parse(*row))
            except _MALFORMED:
                self.losses[_bad_rows(table)].append(row[0])
        return parsed

    def _keyframe(self, rowid: int, *cells: Any) -> Keyframe:
        row = KeyframeRow(*cells)
        _require(row.id == rowid and isinstance(row.session, int))
        bare = KeyframeRow(*row[:6], base_T_camera=None, zone=row.zone)
        session = self._sessions.get(row.session) or Session(row.session, secrets.randbits(63), "")
        keyframe = _checked_keyframe(bare, session, self._keys.get(row.id))
        if row.session not in self._sessions:
            self._sessions[row.session] = session
            self.losses["missing sessions, whose keyframes stay under a new uid"] += [row.session]
        try:
            return _checked_keyframe(row, session, keyframe.key)
        except _MALFORMED:
            self.losses["keyframes that lost their odometry, mounting and fix"].append(row.id)
            return keyframe

    def _closure(self, rowid: int, *cells: Any) -> ClosureRow:
        if self._format < FORMAT_VERSION:
            cells = (rowid, *cells, None, False)
        row = ClosureRow(*cells)
        _require(row.query in self._keyframes and row.match in self._keyframes)
        _require(row.id == rowid)
        soundness.check_closure(row)
        if PoseKind(row.pose_kind) is not PoseKind.NONE:
            return row
        return row._replace(match_T_query=None, covariance=None)

    def _fault(self, _: int, session: int, *cells: Any) -> Fault:
        fault = fault_of(self._sessions[session].uid, cells)
        soundness.check_fault(fault)
        tables.insert("faults", fault_row(session, fault))
        return fault

    def _pose(
        self, _: int, number: int, is_external: int, blob: bytes
    ) -> tuple[Keyframe, StoredPose]:
        map_T_camera = tables.to_matrix(blob)
        soundness.check_poses([map_T_camera])
        return self._keyframes[number], StoredPose(map_T_camera, bool(is_external))

    def _label(self, _: int, number: int, name: str) -> tuple[Keyframe, str]:
        soundness.check_text(name)
        return self._keyframes[number], name

    def pictures(self, keyframe: Keyframe) -> Pictures | None:
        """None for a waypoint, and for a keyframe that must become one."""
        try:
            view = self._checked("views", keyframe)
            descriptor = self._checked("descriptors", keyframe)
            if view is None and descriptor is None:
                return None
            if view is None or descriptor is None:
                raise ValueError("half of the view is missing")
            has_patches = View.from_bytes(view).patches is not None
            _require(len(descriptor) == DESCRIPTOR_SIZE * has_patches)
        except UNREADABLE + _MALFORMED:
            self.losses["keyframes that lost their view, and are now waypoints"] += [keyframe.id]
            return None
        return Pictures(view, descriptor, self._jpeg(keyframe))

    def _checked(self, table: str, keyframe: Keyframe) -> bytes | None:
        query = f"SELECT crc, data FROM {table} WHERE keyframe = ?"
        for crc, data in self._connection.execute(query, [keyframe.id]):
            _require(zlib.crc32(data) == crc)
            return data
        return None

    def _jpeg(self, keyframe: Keyframe) -> bytes | None:
        query = "SELECT jpeg FROM images WHERE keyframe = ?"
        try:
            for (jpeg,) in self._connection.execute(query, [keyframe.id]):
                _require(isinstance(jpeg, bytes))
                return jpeg
        except UNREADABLE + _MALFORMED:
            self.losses["keyframes that lost their JPEG"].append(keyframe.id)
        return None

    def close(self) -> None:
        self._connection.close()


def _bad_rows(table: str) -> str:
    return f"{table} that are malformed or point nowhere"


def _require(condition: object) -> None:
    soundness.require(condition, "a row")


def _setting(_: int, name: str, value: str) -> tuple[str, str]:
    soundness.check_text(name, value)
    return name, value


def _session(_: int, number: int, uid: int, robot: str) -> Session:
    session = Session(number, uid, robot)
    soundness.check_session(session)
    return session


def _key(_: int, number: int, key: Any) -> tuple[int, Any]:
    soundness.check_key(key)
    return number, key


def _checked_keyframe(row: KeyframeRow, session: Session, key: Any) -> Keyframe:
    keyframe = tables.keyframe_of(row, session, key)
    soundness.check_keyframes([keyframe])
    return keyframe
