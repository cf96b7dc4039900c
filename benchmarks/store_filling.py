"""Fills a store with descriptors in bulk, far faster than robots could push them."""

import numpy as np

from vpr_ros.features.appearance import DESCRIPTOR_SIZE
from vpr_ros.fleet.store.connection import Connection
from vpr_ros.maps.tables import to_blob

# COPY's binary format. Each field follows its length, and a halfvec starts with its dimensions.
_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_TRAILER = b"\xff\xff"
_ROW = np.dtype(
    [
        ("fields", ">i2"),
        ("id_length", ">i4"),
        ("id", ">i8"),
        ("zone_length", ">i4"),
        ("vector_length", ">i4"),
        ("dimensions", ">i2"),
        ("unused", ">i2"),
        ("vector", ">f2", DESCRIPTOR_SIZE),
    ]
)


def add_session(connection: Connection, uid: int, descriptors: np.ndarray) -> list[int]:
    """One chain of joined keyframes with odometry and poses, but no views. Returns their ids."""
    connection.execute("INSERT INTO vpr.sessions (uid, robot) VALUES (%s, '')", [uid])
    added = connection.execute(
        """INSERT INTO vpr.keyframes (session, camera, frame_id, stamp_ns, travel, base_T_camera,
            odom_T_camera, segment, path_m, spacing_m, zone, has_view, pose, is_joined)
        SELECT %(uid)s, 0, 'camera', n, n, %(pose)s, %(pose)s, 0, n, 1, '', true, %(pose)s, true
        FROM generate_series(1, %(count)s::integer) AS n RETURNING id""",
        {"uid": uid, "pose": to_blob(np.eye(4)), "count": len(descriptors)},
    )
    ids = [number for (number,) in added]

    rows = np.zeros(len(descriptors), _ROW)
    rows["fields"] = 3
    rows["id_length"] = _ROW["id"].itemsize
    rows["id"] = ids
    rows["vector_length"] = sum(_ROW[name].itemsize for name in ("dimensions", "unused", "vector"))
    rows["dimensions"] = DESCRIPTOR_SIZE
    rows["vector"] = descriptors
    with connection.cursor().copy("COPY vpr.descriptors FROM STDIN (FORMAT binary)") as copy:
        copy.write(_HEADER + rows.tobytes() + _TRAILER)
    return ids
