"""The tables of the map file. docs/maps.md describes them."""

import io
import json
import math
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.core.closure import Closure, PoseKind, RelativePose
from vpr_ros.core.errors import MapError
from vpr_ros.core.frame import Fix
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.odometry import Odometry
from vpr_ros.features.appearance import DESCRIPTOR_SIZE
from vpr_ros.features.view import View
from vpr_ros.maps.database import Database, Statement

_TABLES = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE sessions (number INTEGER PRIMARY KEY, uid INTEGER NOT NULL UNIQUE, robot TEXT NOT NULL);
CREATE TABLE keyframes (
    id INTEGER PRIMARY KEY, session INTEGER NOT NULL, camera INTEGER NOT NULL, frame_id TEXT NOT NULL,
    stamp_ns INTEGER NOT NULL, travel REAL NOT NULL, base_T_camera BLOB,
    odom_T_camera BLOB, segment INTEGER, path_m REAL, spacing_m REAL,
    latitude_deg REAL, longitude_deg REAL, sigma_m REAL);
CREATE TABLE descriptors (keyframe INTEGER PRIMARY KEY, crc INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE views (keyframe INTEGER PRIMARY KEY, crc INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE images (keyframe INTEGER PRIMARY KEY, jpeg BLOB NOT NULL);
CREATE TABLE closures (
    query INTEGER NOT NULL, match INTEGER NOT NULL, score REAL NOT NULL, inliers INTEGER NOT NULL,
    pose_kind TEXT NOT NULL, match_T_query BLOB, covariance BLOB);
CREATE TABLE poses (keyframe INTEGER PRIMARY KEY, is_given INTEGER NOT NULL, map_T_camera BLOB NOT NULL);
CREATE TABLE tree_cache (part INTEGER PRIMARY KEY, settings TEXT NOT NULL, data BLOB NOT NULL)"""
_CHECK_WHOLE_UP_TO = 500_000_000  # bytes; a larger map's views are checked as they are read
_MAX_UNSAVED_VIEWS = 2000  # about 170 MB that a full disk may hold up in memory
_PART_BYTES = 64_000_000


@dataclass(frozen=True)
class _UnsavedClosure:
    ticket: int  # from Database.write
    row: Sequence[Any]


class MapFile:
    """A reader sees the map as it was when it opened it, whatever a writer adds."""

    def __init__(
        self, path: Path | None, writable: bool, signature: dict[str, str] | None = None
    ) -> None:
        """`signature` names the descriptors. A new map records it, and an existing one must have the same."""
        settings = [
            ("INSERT INTO settings VALUES (?, ?)", item) for item in (signature or {}).items()
        ]
        if path and not signature and not (path.is_file() and path.stat().st_size):
            raise MapError(f"map {path} does not exist or is empty")
        self.database = Database(
            path, writable, [*((table, ()) for table in _TABLES.split(";")), *settings]
        )
        self._unsaved: dict[int, tuple[bytes, bytes]] = {}
        self._tickets: deque[tuple[int, int]] = deque()
        self._unsaved_closures: deque[_UnsavedClosure] = deque()
        try:
            with self.database.snapshot():
                self.signature: dict[str, str] = dict(
                    self.database.read("SELECT name, value FROM settings")
                )
                for name, value in (signature or {}).items():
                    if self.signature.get(name) != value:
                        raise MapError(
                            f"map {path} was made with {name} {self.signature.get(name)}, not {value}"
                        )
                self._check_integrity()
                self.sessions, self.keyframes = self._read_keyframes()
                self.closure_count: int = self.database.read("SELECT count(*) FROM closures")[0][0]
        except BaseException:
            self.database.close()
            raise

    def _damaged(self, what: str) -> MapError:
        return MapError(f"map {self.database.path} is damaged: {what}")

    def _check_integrity(self) -> None:
        if self.database.size_bytes <= _CHECK_WHOLE_UP_TO:
            if (verdict := self.database.read("PRAGMA quick_check(1)")[0][0]) != "ok":
                raise self._damaged(" ".join(verdict.split()))
            for (keyframe,) in self.database.read("SELECT keyframe FROM descriptors"):
                self.stored(keyframe)

    def _read_keyframes(self) -> tuple[list[Session], list[Keyframe]]:
        read = self.database.read
        try:
            sessions = [Session(*row) for row in read("SELECT * FROM sessions ORDER BY number")]
            viewed = {row[0] for row in read("SELECT keyframe FROM descriptors")}
            keyframes: list[Keyframe] = []
            for row in read("SELECT * FROM keyframes ORDER BY id"):
                if row[0] != len(keyframes):
                    raise self._damaged(f"keyframe {len(keyframes)} is missing")
                odometry = Odometry(_matrix(row[7]), *row[8:11]) if row[7] else None
                mounting, fix = (
                    _matrix(row[6]) if row[6] else None,
                    None if row[11] is None else Fix(*row[11:]),
                )
                camera, frame_id, stamp_ns, travel = (
                    _integer(row[2]),
                    row[3],
                    _integer(row[4]),
                    row[5],
                )
                session = sessions[row[1]]
                keyframes.append(
                    Keyframe(
                        row[0], session, camera, frame_id, stamp_ns, travel, odometry, mounting, fix
                    )
                )
                keyframes[-1].has_view = row[0] in viewed
            for query, match in read("SELECT query, match FROM closures ORDER BY rowid"):
                keyframes[query].anchor = (
                    keyframes[query].anchor or keyframes[match].anchor or keyframes[match]
                )
            for keyframe, is_given, pose in read("SELECT * FROM poses"):
                keyframes[keyframe].map_T_camera, keyframes[keyframe].pose_is_given = (
                    _matrix(pose),
                    bool(is_given),
                )
        except (IndexError, TypeError, ValueError) as error:
            raise self._damaged(str(error)) from error
        return sessions, keyframes

    def closures(self) -> list[Closure]:
        closures = []
        for query, match, score, inliers, kind, pose, covariance in self._closure_rows():
            relative = (
                RelativePose(PoseKind(kind), _matrix(pose), _matrix(covariance, 6))
                if pose
                else RelativePose()
            )
            closures.append(
                Closure(self.keyframes[query], self.keyframes[match], score, inliers, relative)
            )
        return closures

    def _closure_rows(self) -> list[Any]:
        """With those that wait for the disk, but without any that another process has added since the map opened."""
        waiting = list(self._unsaved_closures)
        saved_count = self.closure_count - len(waiting)
        saved = self.database.read("SELECT * FROM closures ORDER BY rowid LIMIT ?", saved_count)
        return saved + [closure.row for closure in waiting]

    def descriptors(self) -> np.ndarray:
        """One row for each keyframe with a view."""
        query = "SELECT * FROM descriptors WHERE keyframe < ? ORDER BY keyframe"
        rows = self.database.read(query, len(self.keyframes))
        return np.frombuffer(b"".join(self._checked(*row) for row in rows), np.int8).reshape(
            -1, DESCRIPTOR_SIZE
        )

    def stored(self, keyframe: int, table: str = "views") -> bytes | None:
        """A keyframe's entry in `views` or `descriptors`."""
        if unsaved := self._unsaved.get(keyframe):
            return unsaved[table == "views"]
        rows = self.database.read(f"SELECT * FROM {table} WHERE keyframe = ?", keyframe)
        return self._checked(*rows[0]) if rows else None

    def image(self, keyframe: int) -> bytes | None:
        return next(
            (
                jpeg
                for (jpeg,) in self.database.read(
                    "SELECT jpeg FROM images WHERE keyframe = ?", keyframe
                )
            ),
            None,
        )

    def _checked(self, keyframe: int, crc: int, data: bytes) -> bytes:
        if not isinstance(data, bytes) or zlib.crc32(data) != crc:
            raise self._damaged(f"keyframe {keyframe} fails its checksum")
        return data

    def has_room(self) -> bool:
        """False once a full disk has held up as many views as memory should."""
        while self._tickets and self._tickets[0][0] <= self.database.saved:
            del self._unsaved[self._tickets.popleft()[1]]
        return len(self._unsaved) < _MAX_UNSAVED_VIEWS or not self.database.problem

    def add_session(self, uid: int, robot: str) -> Session:
        session = Session(len(self.sessions), uid, robot)
        self.database.write([_insert("sessions", astuple(session))])
        self.sessions.append(session)
        return session

    def add_keyframe(
        self,
        keyframe: Keyframe,
        view: View | None,
        descriptor: np.ndarray | None,
        jpeg: bytes | None,
    ) -> None:
        """If this raises, the map is as it was."""
        if keyframe.id != len(self.keyframes):
            raise MapError(
                f"keyframe {keyframe.id} cannot be added to a map of {len(self.keyframes)}"
            )
        k, o = keyframe, keyframe.odometry
        row = [
            k.id,
            k.session.number,
            k.camera,
            k.frame_id,
            k.stamp_ns,
            k.travel,
            _blob(k.base_T_camera),
        ]
        row += [_blob(o.odom_T_camera), o.segment, o.path_m, o.spacing_m] if o else [None] * 4
        statements = [_insert("keyframes", [*row, *(astuple(k.fix) if k.fix else [None] * 3)])]
        if view is None or not keyframe.has_view:
            self.database.write(statements)
            self.keyframes.append(keyframe)
            return
        entries = b"" if descriptor is None else descriptor.tobytes(), view.to_bytes()
        for table, data in zip(("descriptors", "views"), entries, strict=True):
            statements.append(_insert(table, (k.id, zlib.crc32(data), data)))
        if jpeg:
            statements.append(_insert("images", (k.id, jpeg)))
        self._unsaved[k.id] = entries
        self._tickets.append((self.database.write(statements), k.id))
        self.keyframes.append(keyframe)

    def add_closure(self, closure: Closure) -> None:
        for end in (closure.query, closure.match):
            if end.id >= len(self.keyframes) or self.keyframes[end.id] is not end:
                raise MapError(f"a closure names keyframe {end.id}, which is not this map's")
        pose = closure.pose
        matrices = (
            (None, None)
            if pose.kind is PoseKind.NONE
            else (_blob(pose.match_T_query), _blob(pose.covariance))
        )
        row = (
            closure.query.id,
            closure.match.id,
            closure.score,
            closure.inliers,
            pose.kind.value,
            *matrices,
        )
        ticket = self.database.write([_insert("closures", row)])
        self.closure_count += 1
        self._unsaved_closures.append(_UnsavedClosure(ticket, row))
        while self._unsaved_closures and self._unsaved_closures[0].ticket <= self.database.saved:
            self._unsaved_closures.popleft()

    def save_poses(self, keyframes: Iterable[Keyframe]) -> None:
        rows = [(k.id, k.pose_is_given, _blob(k.map_T_camera)) for k in keyframes]
        self.database.write(
            [
                _insert("poses", row)
                if row[2]
                else ("DELETE FROM poses WHERE keyframe = ?", row[:1])
                for row in rows
            ]
        )

    def read_tree(self, settings: Any) -> dict[str, np.ndarray] | None:
        """The cached state of a vocabulary tree with these settings. A cache that is damaged is just rebuilt."""
        read = self.database.read
        with self.database.snapshot():
            if read("SELECT id FROM keyframes WHERE id = ?", len(self.keyframes)):
                return None  # A writer has gone on since this map opened, and the cache may know its keyframes.
            parts = read(
                "SELECT data FROM tree_cache WHERE settings = ? ORDER BY part", json.dumps(settings)
            )
        try:
            return dict(
                np.load(io.BytesIO(b"".join(part for (part,) in parts)), allow_pickle=False)
            )
        except (EOFError, ValueError, zipfile.BadZipFile):
            return None

    def save_tree(self, settings: Any, state: dict[str, Any]) -> None:
        archive = io.BytesIO()
        np.savez(archive, **state)
        data = archive.getbuffer()
        parts = [
            (at, json.dumps(settings), data[at : at + _PART_BYTES])
            for at in range(0, len(data), _PART_BYTES)
        ]
        self.database.write(
            [("DELETE FROM tree_cache", ()), *(_insert("tree_cache", part) for part in parts)]
        )

    def close(self) -> None:
        self.database.close()


def _insert(table: str, row: Sequence[Any]) -> Statement:
    values = [_storable(value, table) for value in row]
    return f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(values))})", values


def _storable(value: Any, table: str) -> Any:
    """Refuses now what SQLite would refuse later, when it would hold up everything that is queued behind it."""
    if isinstance(value, np.generic):
        value = value.item()  # SQLite would take a NumPy number for a blob.
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    is_too_large = isinstance(value, int) and abs(value) >= 2**63
    if is_too_large or (isinstance(value, float) and not math.isfinite(value)):
        raise MapError(f"the map cannot store the number {value} in its {table}")
    return value


def _integer(value: int | bytes) -> int:
    """Format 1 may hold a NumPy integer as a blob of its bytes."""
    return int.from_bytes(value, "little", signed=True) if isinstance(value, bytes) else value


def _blob(matrix: np.ndarray | None) -> bytes | None:
    return None if matrix is None else matrix.astype("<f8").tobytes()


def _matrix(blob: bytes, side: int = 4) -> np.ndarray:
    return np.ndarray(
        (side, side), "<f8", blob
    ).copy()  # SciPy before 1.12 refuses read-only matrices.
