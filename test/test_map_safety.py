"""A map beside other processes, errors and kills."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sequences import closures_of, run, simulated

from vpr_ros import LoopDetector
from vpr_ros.config import Config
from vpr_ros.core.closure import Closure, RelativePose
from vpr_ros.core.errors import MapError
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.maps import database
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.maps.topology import StoredPose

TREE_ALONE = {"global_descriptor": "none"}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    run(simulated()[:8], map_path=str(folder / "a"), **TREE_ALONE)
    run(simulated()[42:46], map_path=str(folder / "b"), **TREE_ALONE)
    return folder


@pytest.fixture
def path(originals, tmp_path):
    return Path(shutil.copy(originals / "a", tmp_path / "map"))


def count(path):
    with closing(MapFile(path, writable=False)) as file:
        return len(file.keyframes)


def add_waypoint(file):
    """With a session, a closure and a pose, so that every table that refers to another grows."""
    session = file.add_session(len(file.sessions), "")
    keyframe = Keyframe(len(file.keyframes), session, 0, "", 1, 0.0)
    file.add_keyframe(keyframe, None, None, None)
    file.add_closure(Closure(keyframe, file.keyframes[0], 1.0, 0, RelativePose()))
    file.set_poses({keyframe: StoredPose(np.eye(4), is_external=False)})


KILLED_AT_A_COMMIT = """
import os, sqlite3, sys
from vpr_ros.cli.main import main
from vpr_ros.maps.map_file import MapFile, Path
connect, left = sqlite3.connect, [int(sys.argv[1])]
def kill(statement):
    left[0] -= statement == "COMMIT"
    if left[0] < 0:
        os._exit(9)
def watched(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(kill)
    return connection
sqlite3.connect = watched
if sys.argv[2] == "merge":
    sys.exit(main(["map", "merge", *sys.argv[3:5], "--out", sys.argv[5]]))
MapFile(Path(sys.argv[3]), False).database.save_as(Path(sys.argv[5]))
"""


@pytest.mark.parametrize(("action", "keyframes"), [("merge", 12), ("save", 8)])
def test_a_killed_merge_or_save_leaves_a_whole_map_or_none(originals, tmp_path, action, keyframes):
    target = tmp_path / "new"
    for commits in range(20):
        command = [
            sys.executable,
            "-c",
            KILLED_AT_A_COMMIT,
            str(commits),
            action,
            originals / "a",
            originals / "b",
        ]
        status = subprocess.run([*command, target]).returncode
        if status != 9:
            break
        assert not target.exists()
    assert (status, count(target)) == (0, keyframes)
    assert commits > 0


def test_a_new_map_is_not_put_beside_the_log_of_an_old_one(path, tmp_path):
    (tmp_path / "new-wal").write_bytes(b"the last commit of a map that was moved away")
    with closing(MapFile(path, writable=False)) as file, pytest.raises(MapError, match="new-wal"):
        file.database.save_as(tmp_path / "new")


def test_a_reader_sees_one_state_of_a_growing_map(path, monkeypatch):
    """The writer commits between every two of the reader's statements."""
    with closing(MapFile(path, writable=True)) as writer:
        connect = sqlite3.connect

        def grow(statement):
            if statement.startswith("SELECT"):
                add_waypoint(writer)
                committed.append(writer.database.commit())

        def watched(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.set_trace_callback(grow)
            return connection

        committed = []
        grow("SELECT")
        monkeypatch.setattr(sqlite3, "connect", watched)
        with closing(PlaceMap(Config(map_path=str(path), localize_only=True), None)) as reader:
            added = len(reader.keyframes) - 8
            assert (
                1
                <= added
                == len(reader.file.sessions) - 1
                == len(reader.file.closures())
                < len(committed)
            )
    assert all(committed)
    assert os.listdir(path.parent) == ["map"]


def test_an_open_reader_holds_up_no_commit_and_the_last_to_close_leaves_one_file(path, tmp_path):
    with closing(MapFile(path, writable=True)) as writer:
        add_waypoint(writer)
        assert writer.database.commit()
        reader = MapFile(path, writable=False)
        with reader.database.snapshot():
            reader.view_bytes(reader.keyframes[0])
            add_waypoint(writer)
            assert writer.database.commit()
            assert count(path) == 10
    reader.close()
    assert os.listdir(tmp_path) == ["map"]
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_a_reader_that_comes_before_the_first_keyframe_holds_up_no_commit(path):
    detector = LoopDetector(map_path=str(path), **TREE_ALONE)
    with closing(sqlite3.connect(path)) as reader, detector:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM keyframes").fetchone()
        detector.process(simulated()[20])
        assert detector.places.file.database.commit()
    assert count(path) == 9


def test_a_reader_that_was_there_first_and_never_leaves_costs_no_keyframe(path, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE_MS", 100)
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM keyframes").fetchone()
        with pytest.raises(MapError, match="the whole map is saved as"):
            run(simulated()[20:22], map_path=str(path), **TREE_ALONE)
    (rescued,) = path.parent.glob("map-rescued-*")
    assert (count(path), count(rescued)) == (8, 10)


def test_a_commit_that_waits_for_the_disk_holds_up_no_read(path):
    is_committing, may_finish = threading.Event(), threading.Event()

    class SlowValue:
        def __conform__(self, protocol):
            is_committing.set()
            waits.append(may_finish.wait(20))
            return "written at last"

    waits = []
    with closing(MapFile(path, writable=True)) as file:
        file.database.write(
            [database.Statement("INSERT INTO settings VALUES ('slow', ?)", [SlowValue()])]
        )
        is_committing.wait()
        assert file.view_bytes(file.keyframes[3])
        assert file.closures() == []
        may_finish.set()
    assert waits == [True]


@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
def test_a_write_protected_copy_of_a_running_map_opens(path, folder_mode):
    with tempfile.TemporaryDirectory() as folder:
        with closing(MapFile(path, writable=True)) as writer:
            add_waypoint(writer)
            writer.database.commit()
            subprocess.run(["cp", path, folder], check=True)
        os.chmod(f"{folder}/map", 0o444)
        os.chmod(folder, folder_mode)
        code = (
            "import os, sys; from vpr_ros.maps.map_file import *;"
            "os.getuid() or os.setuid(65534);"  # No folder is read-only to root.
            "sys.exit(len(MapFile(Path(sys.argv[1]), False).keyframes))"
        )
        assert subprocess.run([sys.executable, "-c", code, f"{folder}/map"]).returncode == 9
        assert os.listdir(folder) == ["map"]


@pytest.mark.parametrize("stage", ["by_words", "view", "add"])
def test_after_an_error_in_a_frame_the_map_goes_on_and_opens(path, stage, monkeypatch):
    def locked(*_, **__):
        raise MapError("database is locked")

    path = path.with_name("longer")
    with LoopDetector(map_path=str(path), **TREE_ALONE) as detector:
        for frame in simulated()[:14]:
            detector.process(frame)

    frames = simulated()[40:52]
    with LoopDetector(map_path=str(path), **TREE_ALONE) as detector:
        results = [detector.process(frames[0])]
        with monkeypatch.context() as patch, pytest.raises(MapError):
            patch.setattr(PlaceMap, stage, locked)
            detector.process(frames[1])
        results += [detector.process(frame) for frame in frames[2:]]
    with closing(MapFile(path, writable=False)) as file:
        stored = [(c.query.stamp_ns, c.match.stamp_ns) for c in file.closures()]
        assert [k.stamp_ns for k in file.keyframes[14:]] == [
            frame.stamp_ns for frame in [frames[0], *frames[2:]]
        ]
    assert stored == [(c.query.stamp_ns, c.match.stamp_ns) for c in closures_of(results)]
    assert len(stored) >= 5


def test_a_value_that_cannot_be_stored_holds_up_no_later_keyframe(path):
    first, second = simulated()[20:22]
    with LoopDetector(map_path=str(path), **TREE_ALONE) as detector:
        with pytest.raises(MapError, match="cannot store"):
            detector.process(replace(first, stamp_ns=2**63, camera=1))
        detector.process(replace(second, frame_id="caf\udce9"))
    assert count(path) == 9


def test_numpy_stamps_are_stored_as_numbers_and_read_from_blobs(path):
    frame = simulated()[20]
    run(
        [replace(frame, stamp_ns=np.int64(frame.stamp_ns), camera=np.uint8(0))],
        map_path=str(path),
        **TREE_ALONE,
    )
    with closing(sqlite3.connect(path)) as connection, connection:
        types = connection.execute(
            "SELECT DISTINCT typeof(stamp_ns), typeof(camera) FROM keyframes"
        ).fetchall()
        connection.execute(
            "UPDATE keyframes SET stamp_ns = ? WHERE id = 8", [np.int64(frame.stamp_ns)]
        )
    assert types == [("integer", "integer")]
    with closing(MapFile(path, writable=False)) as file:
        assert file.keyframes[8].stamp_ns == frame.stamp_ns


def test_stored_matrices_are_writable_as_older_scipy_needs(path):
    with closing(MapFile(path, writable=False)) as file:
        assert file.keyframes[0].odometry.odom_T_camera.flags.writeable
