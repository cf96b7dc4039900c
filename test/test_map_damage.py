"""Damage that SQLite does not notice gives a message, and salvaging gives a sound map."""

import fcntl
import shutil
import sqlite3
import struct
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from paths import ROOT
from sequences import run, simulated

from vpr_ros.cli.main import main
from vpr_ros.core.errors import MapError
from vpr_ros.core.frame import Fix
from vpr_ros.core.transforms import rigid
from vpr_ros.maps.map_file import MapFile

SOUND = ROOT / "test/maps/format_2.vpr"
POSE = np.eye(4)


def vpr(*arguments):
    return main(["map", *map(str, arguments)])


@pytest.mark.parametrize(
    ("cell", "value", "is_refused"),
    [
        ("keyframes.path_m", -5, True),
        ("keyframes.path_m", 1e6, False),
        ("keyframes.spacing_m", "x", True),
        ("keyframes.stamp_ns", 1e300, True),
        ("keyframes.camera", "x", True),
        ("keyframes.travel", "x", True),
        ("keyframes.zone", b"\xff", True),
        ("keyframes.odom_T_camera", (0 * POSE).tobytes(), True),
        ("keyframes.odom_T_camera", np.diag([1.0, 1, -1, 1]).tobytes(), True),
        ("poses.map_T_camera", (np.nan * POSE).tobytes(), True),
        ("sessions.uid", "x", True),
        ("sessions.robot", b"\xff", True),
        ("closures.covariance", (-np.eye(6)).tobytes(), True),
        ("closures.score", "x", True),
    ],
    ids=lambda each: str(each)[:24],
)
def test_a_damaged_cell(cell, value, is_refused, tmp_path, capsys):
    path = shutil.copy(SOUND, tmp_path)
    table, column = cell.split(".")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = 1", [value])
    assert vpr("export", path, "--out", tmp_path / "refused") == 2 * is_refused
    assert ("vpr map salvage" in capsys.readouterr().err) == is_refused

    assert vpr("salvage", path, "--out", tmp_path / "saved") == 0
    assert vpr("export", tmp_path / "saved", "--out", tmp_path / "exported") == 0
    with (
        closing(MapFile(SOUND, False)) as sound,
        closing(MapFile(tmp_path / "saved", False)) as saved,
    ):
        assert saved.view_count >= sound.view_count - 1


def test_a_drivers_placeholders_are_no_damage(tmp_path):
    odom_T_base = rigid(np.eye(3), [3.4e38, 0, 0])
    frame = replace(simulated()[0], fix=Fix(48, 11, 1e154), odom_T_base=odom_T_base)
    run([frame], map_path=tmp_path / "map", global_descriptor="none")
    assert vpr("info", tmp_path / "map") == 0


@pytest.mark.parametrize("text", [b"CREATE TABLE views", b"keyframe INTEGER PRIMARY KEY, crc"])
def test_a_schema_that_is_no_text(text, tmp_path, capsys):
    path = tmp_path / "map"
    path.write_bytes(SOUND.read_bytes().replace(text, text.replace(b"A", b"\xff"), 1))
    assert vpr("info", path) == 2
    assert vpr("poses", path) == 2
    assert capsys.readouterr().err.count("damaged") >= 2
    assert vpr("salvage", path, "--out", tmp_path / "saved") in (0, 2)


def test_a_map_is_written_where_flock_is_a_lock_on_all_its_bytes(tmp_path, monkeypatch):
    """NFS makes it one."""

    def as_on_nfs(descriptor, _):
        whole_file = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, whole_file)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    path = tmp_path / "map"
    with closing(MapFile(path, True, {"local_features": "sift"})) as file:
        file.add_session(1, "")
        (tmp_path / "link").hardlink_to(path)
        with pytest.raises(MapError, match="is writing"):
            MapFile(tmp_path / "link", True)
    with closing(MapFile(path, False)) as file:
        assert len(file.sessions) == 1
