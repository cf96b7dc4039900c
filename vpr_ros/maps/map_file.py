"""A map as its file holds it: small records that stay in memory, and views that stay on disk."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.core.closure import Closure
from vpr_ros.core.errors import MapError
from vpr_ros.core.fault import Fault
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.features.appearance import DESCRIPTOR_SIZE
from vpr_ros.features.view import View
from vpr_ros.maps import kept, schema, soundness, tables
from vpr_ros.maps.closures import StoredClosures
from vpr_ros.maps.database import FORMAT_VERSION, Database, Statement
from vpr_ros.maps.faults import by_chain, read_faults, replacing
from vpr_ros.maps.tables import KeyframeRow, insert
from vpr_ros.maps.topology import StoredPose, Topology

# A larger map would take too long to open. Its views are checked as they are read.
_CHECK_WHOLE_UP_TO_BYTES = 500_000_000
_MAX_UNSAVED_VIEWS = 2000  # about 140 MB that a full disk may hold up in memory
_TREE_PART_BYTES = 64_000_000  # SQLite takes no blob of more than 1 GB.
_TREE_ON_DISK = 1.02  # times its size, with the links between its pages


@dataclass(frozen=True)
class _UnsavedView:
    ticket: int  # from Database.write
    view: bytes
    descriptor: bytes
    jpeg_size: int


class MapFile:
    """A reader sees the map as it was when it opened it, whatever a writer adds."""

    def __init__(
        self, path: Path | None, writable: bool, signature: dict[str, str] | None = None
    ) -> None:
        """`signature` names the descriptors. A new map records it, and an old one must have it.

        A map of an earlier format is migrated if it is opened for writing.
        """
        exists = bool(path and path.is_file() and path.stat().st_size)
        if path and not signature and not exists:
            raise MapError(f"map {path} does not exist or is empty")
        if path and exists and writable:
            kept.release(path)
        self.sessions: list[Session] = []
        self.keyframes: list[Keyframe] = []  # A keyframe's id is its position here.
        self.poses: dict[Keyframe, StoredPose] = {}
        self.faults: list[Fault] = []  # It is replaced whole, so any thread may read it.
        self.labels: dict[Keyframe, str] = {}  # the names that users have given to places
        self.topology = Topology(self.poses, self.labels)
        self.graph_revision = 0  # grows with each change that a pose graph must take in
        self._with_view: set[int] = set()
        self._unsaved_views: dict[int, _UnsavedView] = {}  # by keyframe, oldest first

        settings = [insert("settings", setting) for setting in (signature or {}).items()]
        self.database = Database(path, writable, schema.new_tables() + settings)
        try:
            with self.database.snapshot():
                self.signature = self._read_signature(signature or {})
                self._read_records()
                self._check_integrity()
            if writable and self.database.format < FORMAT_VERSION:
                self._migrate()
        except BaseException:
            self.database.close()
            raise

    def _migrate(self) -> None:
        """If a reader or a full disk is in the way, this waits in the queue, ahead of all else."""
        self.descriptors()  # A map that would be refused for them must stay as it is.
        self.database.write(schema.migration())
        self.database.commit()

    @property
    def closure_count(self) -> int:
        """Without the retracted ones."""
        return len(self._closures)

    @property
    def view_count(self) -> int:
        return len(self._with_view)

    @property
    def retracted_count(self) -> int:
        return self._closures.retracted_count

    def _read_signature(self, expected: dict[str, str]) -> dict[str, str]:
        signature = dict(self.database.read("SELECT name, value FROM settings"))
        for name, value in expected.items():
            found = signature.get(name)
            if found != value:
                path = self.database.path
                raise MapError(f"map {path} was made with {name} {found}, not {value}")
        return signature

    def _read_records(self) -> None:
        read = self.database.read
        try:
            self.sessions += [Session(*row) for row in read("SELECT * FROM sessions ORDER BY 1")]
            self._read_keyframes()
            self.faults = read_faults(self.database, self.sessions)
            self._with_view = {number for (number,) in read("SELECT keyframe FROM descriptors")}
            self._closures = StoredClosures(self.database, self.keyframes, self.topology)
            for number, is_external, blob in read("SELECT * FROM poses"):
                pose = StoredPose(tables.to_matrix(blob), bool(is_external))
                self.poses[self.keyframes[number]] = pose
            for number, name in self._optional_rows("labels"):
                self.labels[self.keyframes[number]] = name
            self._check_records()
        except (IndexError, TypeError, ValueError) as error:
            raise self.database.damaged(str(error)) from error

    def _check_records(self) -> None:
        soundness.check_text(*self.signature, *self.signature.values(), *self.labels.values())
        soundness.require("local_features" in self.signature, "the table of settings")
        for number, session in enumerate(self.sessions):
            soundness.require(session.number == number, f"session {number}")
            soundness.check_session(session)
        soundness.check_keyframes(self.keyframes)
        soundness.check_poses(pose.map_T_camera for pose in self.poses.values())
        for fault in self.faults:
            soundness.check_fault(fault)

    def _optional_rows(self, table: str) -> list[Any]:
        exists = self.database.read("SELECT name FROM sqlite_master WHERE name = ?", table)
        return self.database.read(f"SELECT * FROM {table}") if exists else []

    def _read_keyframes(self) -> None:
        read = self.database.read
        keys = dict(self._optional_rows("keys"))
        for key in keys.values():
            soundness.check_key(key)
        for cells in read("SELECT * FROM keyframes ORDER BY id"):
            row = KeyframeRow(*cells)
            if row.id != len(self.keyframes):
                raise self.database.damaged(f"keyframe {len(self.keyframes)} is missing")
            session = self.sessions[row.session]
            self._append(tables.keyframe_of(row, session, keys.get(row.id)))

    def _append(self, keyframe: Keyframe) -> None:
        self.keyframes.append(keyframe)
        self.topology.follow(keyframe)

    def _check_integrity(self) -> None:
        if self.database.size_bytes > _CHECK_WHOLE_UP_TO_BYTES:
            return
        verdict = self.database.value("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise self.database.damaged(" ".join(verdict.split()))
        for number in sorted(self._with_view):
            if not self._read_checked("views", number):
                raise self.database.damaged(f"the view of keyframe {number} is missing")

    def has_view(self, keyframe: Keyframe) -> bool:
        """False for a waypoint: the map had its view already, and keeps only its place."""
        return keyframe.id in self._with_view

    def view_bytes(self, keyframe: Keyframe) -> bytes:
        """What View.from_bytes takes. Empty for a waypoint."""
        unsaved = self._unsaved_views.get(keyframe.id)
        return unsaved.view if unsaved else self._read_checked("views", keyframe.id)

    def descriptor_bytes(self, keyframe: Keyframe) -> bytes:
        """DESCRIPTOR_SIZE int8. Empty for a waypoint, and in a map without global descriptors."""
        unsaved = self._unsaved_views.get(keyframe.id)
        return unsaved.descriptor if unsaved else self._read_checked("descriptors", keyframe.id)

    def descriptors(self) -> np.ndarray:
        """(N, DESCRIPTOR_SIZE) int8: a row for each saved keyframe with a view."""
        query = "SELECT * FROM descriptors WHERE keyframe < ? ORDER BY keyframe"
        rows = self.database.read(query, len(self.keyframes))
        found = {row[0]: self._checked(*row) for row in rows}
        # A writer with a size limit may have dropped a view since this reader opened the map.
        gone = bytes(DESCRIPTOR_SIZE if any(found.values()) else 0)
        data = b"".join(found.get(number, gone) for number in sorted(self._with_view))
        return np.frombuffer(data, np.int8).reshape(-1, DESCRIPTOR_SIZE)

    def jpeg(self, keyframe: Keyframe) -> bytes | None:
        if not self.has_view(keyframe):
            return None
        return self.database.value("SELECT jpeg FROM images WHERE keyframe = ?", keyframe.id)

    def stored_bytes(self, keyframe: Keyframe) -> int:
        """The size of its view, descriptor and JPEG."""
        unsaved = self._unsaved_views.get(keyframe.id)
        jpeg_size = unsaved.jpeg_size if unsaved else len(self.jpeg(keyframe) or b"")
        return len(self.view_bytes(keyframe)) + len(self.descriptor_bytes(keyframe)) + jpeg_size

    def closures(self) -> list[Closure]:
        """Those that are not retracted, oldest first."""
        return self._closures.standing()

    def retracted(self) -> list[Closure]:
        return self._closures.retracted()

    def closures_by_id(self) -> dict[int, Closure]:
        """Like `closures`, by the ids that users name them with."""
        return dict(zip(self._closures.ids(), self.closures(), strict=True))

    def _read_checked(self, table: str, number: int) -> bytes:
        if number not in self._with_view:
            return b""  # The file has a dropped view until the next commit.
        rows = self.database.read(f"SELECT * FROM {table} WHERE keyframe = ?", number)
        return self._checked(*rows[0]) if rows else b""

    def _checked(self, number: int, crc: int, data: bytes) -> bytes:
        if not isinstance(data, bytes) or zlib.crc32(data) != crc:
            raise self.database.damaged(f"keyframe {number} fails its checksum")
        return data

    def add_session(self, uid: int, robot: str) -> Session:
        session = Session(len(self.sessions), uid, robot)
        self.database.write([insert("sessions", astuple(session))])
        self.sessions.append(session)
        return session

    def add_keyframe(
        self,
        keyframe: Keyframe,
        view: View | None,
        descriptor: np.ndarray | None = None,
        jpeg: bytes | None = None,
    ) -> None:
        """Without a view, or without room for it, it becomes a waypoint.

        If this raises, the map is as it was.
        """
        number = len(self.keyframes)
        if keyframe.id != number:
            raise MapError(f"keyframe {keyframe.id} cannot be added to a map of {number}")
        statements = [insert("keyframes", tables.keyframe_row(keyframe))]
        if keyframe.key is not None:
            statements.append(insert("keys", (number, keyframe.key)))

        self.graph_revision += 1
        self._forget_saved()
        is_disk_full = self.database.problem and len(self._unsaved_views) >= _MAX_UNSAVED_VIEWS
        if view is None or is_disk_full:
            self.database.write(statements)
            self._append(keyframe)
            return

        view_bytes = view.to_bytes()
        descriptor_bytes = b"" if descriptor is None else descriptor.tobytes()
        for table, data in (("descriptors", descriptor_bytes), ("views", view_bytes)):
            statements.append(insert(table, (number, zlib.crc32(data), data)))
        if jpeg:
            statements.append(insert("images", (number, jpeg)))
        ticket = self.database.write(statements)
        self._unsaved_views[number] = _UnsavedView(
            ticket, view_bytes, descriptor_bytes, len(jpeg or b"")
        )
        self._with_view.add(number)
        self._append(keyframe)

    def drop_view(self, keyframe: Keyframe) -> None:
        """Make it a waypoint. The cached tree goes too, since it lists the views by position."""
        self._with_view.discard(keyframe.id)
        self._unsaved_views.pop(keyframe.id, None)
        statements = [
            Statement(f"DELETE FROM {table} WHERE keyframe = ?", [keyframe.id])
            for table in ("descriptors", "views", "images")
        ]
        self.database.write([*statements, Statement("DELETE FROM tree_cache")])

    def drop_fixes(self, session: Session) -> None:
        """Its keyframes have no GNSS position when the map is next opened."""
        columns = "latitude_deg = NULL, longitude_deg = NULL, sigma_m = NULL"
        query = f"UPDATE keyframes SET {columns} WHERE session = ?"
        if self.database.writable:
            self.database.write([Statement(query, [session.number])])

    def add_closure(self, closure: Closure) -> None:
        self._closures.add(closure)
        self.graph_revision += 1

    def add_retracted(self, closure: Closure) -> None:
        """A store may still have it standing, and learns otherwise by a push."""
        self._closures.add_retracted(closure)

    def copy_retractions(self, source: "MapFile", copies: Mapping[Keyframe, Keyframe]) -> None:
        for closure in source.retracted():
            copy = replace(closure, query=copies[closure.query], match=copies[closure.match])
            self.add_retracted(copy)

    def retract(self, closure: Closure) -> None:
        """The file keeps the closure, marked, but nothing uses it any more. Raises MapError.

        If it may have shaped the optimized poses, those go too, until the next optimization.
        """
        statements = self._closures.retract(closure)
        self.graph_revision += 1
        if self._may_have_shaped_poses(closure):
            optimized = [keyframe for keyframe, pose in self.poses.items() if not pose.is_external]
            for keyframe in optimized:
                del self.poses[keyframe]
            statements.append(Statement("DELETE FROM poses WHERE NOT is_given"))
        if self.database.writable:
            self.database.write(statements)

    def _may_have_shaped_poses(self, closure: Closure) -> bool:
        query = self.poses.get(closure.query)
        match = self.poses.get(closure.match)
        if not closure.pose.kind.is_in_metres or query is None or match is None:
            return False
        return not (query.is_external and match.is_external)

    def _forget_saved(self) -> None:
        saved = self.database.saved
        for number, unsaved in list(self._unsaved_views.items()):
            if unsaved.ticket > saved:
                break
            del self._unsaved_views[number]

    def set_poses(self, poses: Mapping[Keyframe, StoredPose | None]) -> None:
        """None takes a keyframe's pose away. A map that is only read changes only in memory."""
        touched = [*poses.values(), *map(self.poses.get, poses)]
        if any(pose and pose.is_external for pose in touched):
            self.graph_revision += 1
        statements = []
        for keyframe, pose in poses.items():
            if pose is None:
                self.poses.pop(keyframe, None)
                statements.append(Statement("DELETE FROM poses WHERE keyframe = ?", [keyframe.id]))
            else:
                self.poses[keyframe] = pose
                row = (keyframe.id, pose.is_external, tables.to_blob(pose.map_T_camera))
                statements.append(insert("poses", row))
        if statements and self.database.writable:
            self.database.write(statements)

    def set_labels(self, labels: Mapping[Keyframe, str]) -> None:
        """An empty name takes a keyframe's label away."""
        statements = [Statement(schema.LABELS)]
        for keyframe, name in labels.items():
            if name:
                self.labels[keyframe] = name
                statements.append(insert("labels", (keyframe.id, name)))
            else:
                self.labels.pop(keyframe, None)
                statements.append(Statement("DELETE FROM labels WHERE keyframe = ?", [keyframe.id]))
        if labels:
            self.database.write(statements)

    def add_faults(self, faults: list[Fault]) -> None:
        """Those of another map. Any of a session that this map lacks is left out."""
        sessions = {session.uid: session for session in self.sessions}
        for (uid, camera), own in by_chain(faults).items():
            if uid in sessions:
                self.set_faults(sessions[uid], camera, own)

    def set_faults(self, session: Session, camera: int, faults: list[Fault]) -> None:
        """All that one camera has in one session. A map that is only read keeps them in memory."""
        chain = (session.uid, camera)
        if faults == [fault for fault in self.faults if fault.chain == chain]:
            return
        if self.database.writable:
            self.database.write(replacing(session, camera, faults))
        self.faults = [fault for fault in self.faults if fault.chain != chain] + faults

    def read_tree(self, settings: list[str]) -> dict[str, np.ndarray] | None:
        """The cached state of a vocabulary tree with these settings, unless it is damaged."""
        read = self.database.read
        with self.database.snapshot():
            if read("SELECT id FROM keyframes WHERE id = ?", len(self.keyframes)):
                return None  # A writer has gone on, and the cache may know its new keyframes.
            query = "SELECT data FROM tree_cache WHERE settings = ? ORDER BY part"
            data = b"".join(part for (part,) in read(query, json.dumps(settings)))
        try:
            return dict(np.load(io.BytesIO(data), allow_pickle=False))
        except (EOFError, ValueError, zipfile.BadZipFile):
            return None

    def drop_tree(self) -> int:
        """Returns the bytes that the cached tree took."""
        size_bytes = self.database.value("SELECT total(length(data)) FROM tree_cache")
        self.database.write([Statement("DELETE FROM tree_cache")])
        return int(size_bytes)

    def save_tree(
        self, settings: list[str], state: dict[str, Any], max_file_bytes: float = math.inf
    ) -> None:
        """Unless the file might grow beyond `max_file_bytes`."""
        archive = io.BytesIO()
        np.savez(archive, **state)
        data = archive.getbuffer()
        if self.database.usage.used_bytes + _TREE_ON_DISK * len(data) > max_file_bytes:
            return
        statements = [Statement("DELETE FROM tree_cache")]
        for start in range(0, len(data), _TREE_PART_BYTES):
            part = data[start : start + _TREE_PART_BYTES]
            statements.append(insert("tree_cache", (start, json.dumps(settings), part)))
        self.database.write(statements)

    def close(self) -> None:
        self.database.close()
