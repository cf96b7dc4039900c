"""Writes an edited map as a new file, which never holds anything that was left out."""

import math
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from vpr_ros.backend.pose_graph import PoseGraph
from vpr_ros.core.errors import MapError
from vpr_ros.core.fault import Fault
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.transforms import inverse
from vpr_ros.maps import poses, schema, tables
from vpr_ros.maps.database import Database, Statement, new_map
from vpr_ros.maps.faults import fault_row
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.tables import ClosureRow, insert
from vpr_ros.maps.topology import StoredPose

_UNMOVED = 1e-3  # in metres and radians; an optimizer holds its anchor far better


@dataclass(frozen=True)
class Records:
    """All of a map but its pictures.

    Numbers may have gaps, which writing closes. What refers to a keyframe or session that is not
    listed is left out.
    """

    signature: dict[str, str]
    sessions: list[Session]
    keyframes: list[Keyframe]
    closures: list[ClosureRow]  # also the retracted ones
    faults: list[Fault]
    poses: dict[Keyframe, StoredPose]
    labels: dict[Keyframe, str]


@dataclass(frozen=True)
class Pictures:
    """What a keyframe has, and a waypoint lacks."""

    view: bytes
    descriptor: bytes
    jpeg: bytes | None


def records_of(file: MapFile) -> Records:
    database = file.database
    with database.snapshot():
        rows = database.read(f"SELECT * FROM {schema.closures_table(database.format)} ORDER BY id")
    file.closures()  # This refuses damaged ones.
    return Records(
        signature=file.signature,
        sessions=file.sessions,
        keyframes=file.keyframes,
        closures=[ClosureRow(*cells) for cells in rows],
        faults=file.faults,
        poses=file.poses,
        labels=file.labels,
    )


def pictures_of(file: MapFile, keyframe: Keyframe) -> Pictures | None:
    with file.database.snapshot():
        view = file.view_bytes(keyframe)
        if not view:
            return None
        return Pictures(view, file.descriptor_bytes(keyframe), file.jpeg(keyframe))


class Draft:
    """A new map that has its records, and takes its pictures one at a time."""

    def __init__(self, connection: sqlite3.Connection, records: Records, notes: list[str]) -> None:
        self.notes = notes  # what the user must know about its poses
        self.view_count = 0
        self._connection = connection
        self._ids = _new_ids(records)

    @property
    def size_bytes(self) -> int:
        (pages,) = self._connection.execute("PRAGMA page_count").fetchone()
        (page_bytes,) = self._connection.execute("PRAGMA page_size").fetchone()
        return pages * page_bytes

    def add_views(
        self,
        keyframes: Iterable[Keyframe],
        read: Callable[[Keyframe], Pictures | None],
        max_bytes: float = math.inf,
    ) -> None:
        """In this order, up to the first that would make the file larger than `max_bytes`."""
        for keyframe in keyframes:
            pictures = read(keyframe)
            if pictures is None:
                continue
            self._connection.execute("SAVEPOINT view")
            self._insert(self._ids[keyframe.id], pictures)
            if self.size_bytes > max_bytes:
                self._connection.execute("ROLLBACK TO view")
                return
            self._connection.execute("RELEASE view")
            self.view_count += 1

    def _insert(self, number: int, pictures: Pictures) -> None:
        for table, data in (("descriptors", pictures.descriptor), ("views", pictures.view)):
            self._execute(insert(table, (number, zlib.crc32(data), data)))
        if pictures.jpeg:
            self._execute(insert("images", (number, pictures.jpeg)))

    def copy_tree(self, source: MapFile) -> None:
        """Only if the draft has all the views of the source, which the cached tree lists."""
        database = source.database
        with database.snapshot():
            has_grown = database.read("SELECT 1 FROM keyframes WHERE id = ?", len(source.keyframes))
            if has_grown or self.view_count < source.view_count:
                return
            for (part,) in database.read("SELECT part FROM tree_cache"):
                (row,) = database.read("SELECT * FROM tree_cache WHERE part = ?", part)
                self._execute(insert("tree_cache", row))

    def _execute(self, statement: Statement) -> None:
        self._connection.execute(statement.query, statement.values)


@contextmanager
def rewritten(records: Records, target: Path, has_same_graph: bool = False) -> Iterator[Draft]:
    """The draft is optimized already, and becomes `target` at the end of the block.

    With `has_same_graph`, poses that are complete stay, since landmarks may have refined them.
    """
    with new_map(target) as path:
        framed = _in_the_same_frame(records)
        database = Database(path, True, schema.new_tables())
        with closing(database):
            database.write(list(_statements(framed)))
        _check_written(database)

        is_complete = all(each in records.poses for each in records.keyframes if each.odometry)
        notes = [] if has_same_graph and is_complete else _optimize(path, records)
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute("BEGIN")
            yield Draft(connection, records, notes)
            connection.execute("COMMIT")


def _check_written(database: Database) -> None:
    if database.problem:
        raise MapError(database.problem)


def _new_ids(records: Records) -> dict[int, int]:
    return {keyframe.id: number for number, keyframe in enumerate(records.keyframes)}


def _statements(records: Records) -> Iterator[Statement]:
    for setting in records.signature.items():
        yield insert("settings", setting)
    numbers = {session.uid: number for number, session in enumerate(records.sessions)}
    for session in records.sessions:
        yield insert("sessions", astuple(replace(session, number=numbers[session.uid])))
    for fault in records.faults:
        if fault.session_uid in numbers:
            yield insert("faults", fault_row(numbers[fault.session_uid], fault))

    ids = _new_ids(records)
    for keyframe in records.keyframes:
        row = tables.keyframe_row(keyframe)
        row = row._replace(id=ids[keyframe.id], session=numbers[keyframe.session.uid])
        yield insert("keyframes", row)
        if keyframe.key is not None:
            yield insert("keys", (row.id, keyframe.key))
    for closure in records.closures:
        if closure.query in ids and closure.match in ids:
            moved = closure._replace(query=ids[closure.query], match=ids[closure.match])
            yield insert("closures", moved)
    for keyframe, pose in records.poses.items():
        if keyframe.id in ids:
            blob = tables.to_blob(pose.map_T_camera)
            yield insert("poses", (ids[keyframe.id], pose.is_external, blob))
    for keyframe, name in records.labels.items():
        if keyframe.id in ids:
            yield Statement(schema.LABELS)
            yield insert("labels", (ids[keyframe.id], name))


def _founder(records: Records) -> Keyframe | None:
    """The keyframe whose odometry sets the map frame. None if external poses or nothing do."""
    stored = (records.poses.get(keyframe) for keyframe in records.keyframes)
    if any(pose and pose.is_external for pose in stored):
        return None
    graph = PoseGraph()
    for keyframe in records.keyframes:
        if keyframe.odometry:
            graph.add_keyframe(keyframe, keyframe.session.uid, keyframe.odometry)
    return next((each for each in graph.anchors() if isinstance(each, Keyframe)), None)


def _in_the_same_frame(records: Records) -> Records:
    """If another session now sets the frame, its odometry is moved to where the map had it."""
    founder = _founder(records)
    if founder is None or founder.odometry is None or founder not in records.poses:
        return records
    map_T_camera = records.poses[founder].map_T_camera
    if np.abs(map_T_camera - founder.odometry.odom_T_camera).max() <= _UNMOVED:
        return records
    map_T_odom = map_T_camera @ inverse(founder.odometry.odom_T_camera)
    # A store may have a part of the session unmoved. No odometry may run from that to the rest.
    unused_segment = 1 + max(each.odometry.segment for each in records.keyframes if each.odometry)

    def moved(keyframe: Keyframe) -> Keyframe:
        odometry = keyframe.odometry
        if odometry is None or keyframe.session != founder.session:
            return keyframe
        odometry = replace(
            odometry,
            odom_T_camera=map_T_odom @ odometry.odom_T_camera,
            segment=odometry.segment + unused_segment,
        )
        return replace(keyframe, odometry=odometry)

    return replace(records, keyframes=[moved(keyframe) for keyframe in records.keyframes])


def _optimize(path: Path, records: Records) -> list[str]:
    """Returns notes on what has become of the poses."""
    if not any(keyframe.odometry for keyframe in records.keyframes):
        return []
    if not poses.can_optimize():
        return ["without GTSAM the poses were not optimized: install it and run `vpr map poses`"]
    with closing(MapFile(path, writable=True)) as file:
        poses.optimize(file)
    _check_written(file.database)

    notes = []
    founder = _founder(records)
    if founder and records.poses and founder not in records.poses:
        number = records.sessions.index(founder.session)
        notes.append(f"the map frame has moved: it is now the odometry frame of session {number}")
    pairs = zip(records.keyframes, file.keyframes, strict=True)
    untied = {new.session for old, new in pairs if old in records.poses and new not in file.poses}
    for number in sorted(session.number for session in untied):
        notes.append(f"session {number} has lost its poses: no closure ties it to the map frame")
    return notes
