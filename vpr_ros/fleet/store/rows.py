"""The records as rows of a store's tables."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vpr_ros.core.fault import Fault
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.fleet.store.connection import Connection
from vpr_ros.maps import faults, tables
from vpr_ros.maps.tables import ClosureRow, KeyframeRow

# What `stored_keyframe` takes.
KEYFRAME_COLUMNS = ", ".join(
    [*KeyframeRow._fields, "key", "has_view", "label", "given_pose", "pose"]
)
CLOSURE_COLUMNS = ", ".join(ClosureRow._fields)


@dataclass(frozen=True)
class StoredKeyframe:
    keyframe: Keyframe  # with the store's id
    has_view: bool
    label: str | None
    external_pose: np.ndarray | None  # in the frame of its robot's own SLAM system
    pose: np.ndarray | None  # in the store's frame


def stored_keyframe(cells: Sequence[Any], sessions: dict[int, Session]) -> StoredKeyframe:
    *own, key, has_view, label, external_pose, pose = cells
    row = KeyframeRow(*own)
    return StoredKeyframe(
        keyframe=tables.keyframe_of(row, sessions[row.session], key and json.loads(key)),
        has_view=has_view,
        label=label,
        external_pose=external_pose and tables.to_matrix(external_pose),
        pose=pose and tables.to_matrix(pose),
    )


def read_sessions(connection: Connection) -> dict[int, Session]:
    """By uid, and numbered from 0 in the order in which they came."""
    rows = connection.execute("SELECT uid, robot FROM vpr.sessions ORDER BY number")
    return {uid: Session(number, uid, robot) for number, (uid, robot) in enumerate(rows)}


def read_faults(connection: Connection) -> list[Fault]:
    rows = connection.execute("SELECT * FROM vpr.faults ORDER BY session, camera, since_ns, kind")
    return [faults.fault_of(uid, cells) for uid, *cells in rows]


def to_vector(descriptor: np.ndarray) -> str:
    """Half precision holds every int8 exactly."""
    return json.dumps(descriptor.tolist(), separators=(",", ":"))


def to_descriptor(vector: str) -> np.ndarray:
    return np.array(json.loads(vector), np.int8)


def storable(values: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text cannot hold a NUL, which would hold up all that follows it."""
    plain = [tables.storable(value, "store") for value in values]
    return [each.replace("\0", "\ufffd") if isinstance(each, str) else each for each in plain]
