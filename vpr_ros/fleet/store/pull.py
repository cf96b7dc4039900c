"""Copies sessions from a store to a map file, and gives the store its poses."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.core.errors import MapError
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.view import View
from vpr_ros.fleet.store import rows, schema
from vpr_ros.fleet.store.connection import Connection, snapshot
from vpr_ros.fleet.store.rows import StoredKeyframe
from vpr_ros.maps import poses, tables
from vpr_ros.maps.connection import PATIENCE_MS
from vpr_ros.maps.database import new_map
from vpr_ros.maps.external_poses import as_odometry
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.tables import ClosureRow
from vpr_ros.maps.topology import StoredPose

_VIEWS_AT_ONCE = 200  # about 12 MB
_ROWS_AT_ONCE = 10_000  # of the small ones


def pull(connection: Connection, target: Path, uids: Collection[int], keeps_frame: bool) -> int:
    """Write a new map with these sessions. Returns the number of its keyframes.

    With `keeps_frame`, the other sessions come too, without views, since the frame rests on them.
    """
    signature = schema.read_signature(connection, {})
    with new_map(target) as draft:
        with closing(MapFile(draft, writable=True, signature=signature)) as file:
            with snapshot(connection):
                routes = list(rows.read_sessions(connection)) if keeps_frame else uids
                _copy(connection, file, routes, with_views=uids)
            if poses.can_optimize():
                poses.optimize(file)
        if file.database.problem:
            raise MapError(file.database.problem)
    return len(file.keyframes)


def optimize(connection: Connection) -> None:
    """Give each keyframe its pose in the store's frame, as a merge of all sessions would."""
    signature = schema.read_signature(connection, {})
    with closing(MapFile(None, writable=True, signature=signature)) as file:
        with snapshot(connection):
            copies = _copy(connection, file, list(rows.read_sessions(connection)), with_views=[])
        poses.optimize(file)

    # One transaction, so that no robot finds half of the map moved.
    with connection.transaction(), connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE new_poses (id bigint, pose bytea) ON COMMIT DROP")
        with cursor.copy("COPY new_poses FROM STDIN") as copy:
            for number, keyframe in copies.items():
                copy.write_row([number, tables.to_blob(file.topology.pose(keyframe))])
        cursor.execute(
            """UPDATE vpr.keyframes SET pose = new_poses.pose FROM new_poses
            WHERE keyframes.id = new_poses.id AND keyframes.pose IS DISTINCT FROM new_poses.pose"""
        )


def _copy(
    connection: Connection, file: MapFile, uids: Collection[int], with_views: Collection[int]
) -> dict[int, Keyframe]:
    """Fill an empty file. Returns its keyframes by their ids in the store."""
    stored = _read_keyframes(connection, uids)
    sessions = {
        uid: file.add_session(uid, session.robot)
        for uid, session in rows.read_sessions(connection).items()
        if uid in uids
    }
    external, foreign = _split_external_poses(connection, stored)
    odometry = as_odometry(foreign)
    with_foreign_poses = {keyframe.session for keyframe in foreign}

    copies: dict[int, Keyframe] = {}
    for start in range(0, len(stored), _VIEWS_AT_ONCE):
        batch = stored[start : start + _VIEWS_AT_ONCE]
        originals = [each.keyframe for each in batch]
        views = _read_views(connection, [k for k in originals if k.session.uid in with_views])
        for original in originals:
            copy = replace(original, id=len(copies), session=sessions[original.session.uid])
            if original.session in with_foreign_poses:
                copy = replace(copy, odometry=odometry.get(original))
            copies[original.id] = copy
            file.add_keyframe(copy, *views.get(original.id, [None]))
        if not file.database.commit(PATIENCE_MS):
            raise MapError(file.database.problem)

    file.set_poses({copies[each.id]: pose for each, pose in external.items()})
    file.set_labels({copies[each.keyframe.id]: each.label for each in stored if each.label})
    _copy_closures(connection, file, copies)
    file.add_faults(rows.read_faults(connection))
    return copies


def _read_keyframes(connection: Connection, uids: Collection[int]) -> list[StoredKeyframe]:
    """Session by session, as a file has them."""
    sessions = rows.read_sessions(connection)
    # A later push may have filled a gap. Its keyframes go before the next one of their camera.
    query = f"""SELECT {rows.KEYFRAME_COLUMNS} FROM vpr.keyframes WHERE session = %s
        ORDER BY min(id) OVER (PARTITION BY camera ORDER BY travel DESC), travel"""
    return [
        rows.stored_keyframe(cells, sessions)
        for uid in sessions
        if uid in uids
        for cells in _stream(connection, query, [uid])
    ]


def _split_external_poses(
    connection: Connection, stored: list[StoredKeyframe]
) -> tuple[dict[Keyframe, StoredPose], dict[Keyframe, StoredPose]]:
    """Those of the first file that had poses or odometry, and those in other frames."""
    frames = dict(connection.execute("SELECT uid, given_frame FROM vpr.sessions"))
    posed = [each for each in stored if each.external_pose is not None]
    placed = [each for each in stored if each.keyframe.odometry or each.external_pose is not None]
    own: dict[Keyframe, StoredPose] = {}
    foreign: dict[Keyframe, StoredPose] = {}
    for each in posed:
        assert each.external_pose is not None
        is_own = frames[each.keyframe.session.uid] == frames[placed[0].keyframe.session.uid]
        group = own if is_own else foreign
        group[each.keyframe] = StoredPose(each.external_pose, is_external=True)
    return own, foreign


def _read_views(
    connection: Connection, keyframes: list[Keyframe]
) -> dict[int, tuple[View, np.ndarray, bytes | None]]:
    """The view, descriptor and JPEG of those that are no waypoints, by id."""
    if not keyframes:
        return {}
    found = connection.execute(
        """SELECT keyframe, data, vector::text, jpeg FROM vpr.views
        JOIN vpr.descriptors USING (keyframe) WHERE keyframe = ANY(%s)""",
        [[keyframe.id for keyframe in keyframes]],
        binary=True,
    )
    return {
        number: (View.from_bytes(data), rows.to_descriptor(vector), jpeg)
        for number, data, vector, jpeg in found
    }


def _copy_closures(connection: Connection, file: MapFile, copies: dict[int, Keyframe]) -> None:
    """With the retracted ones, or the next store to get this map would take them from old files."""
    query = f"SELECT {rows.CLOSURE_COLUMNS} FROM vpr.closures ORDER BY id"
    for cells in _stream(connection, query, []):
        row = ClosureRow(*cells)
        if row.query in copies and row.match in copies:
            row = row._replace(query=copies[row.query].id, match=copies[row.match].id)
            add = file.add_retracted if row.retracted else file.add_closure
            add(tables.closure_of(row, file.keyframes))


def _stream(connection: Connection, query: str, values: list[Any]) -> Iterator[tuple]:
    with connection.cursor("pull") as cursor:
        cursor.itersize = _ROWS_AT_ONCE
        yield from cursor.execute(query, values)
