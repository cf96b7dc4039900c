"""What format 2 stores, the way there from format 1, and retractions in the map."""

import math
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from paths import DATA, ROOT

from vpr_ros.core.closure import Closure, RelativePose
from vpr_ros.core.errors import MapError
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.odometry import Odometry
from vpr_ros.maps import poses
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.tools.merge import merge

FORMAT_1 = ROOT / "test/maps/format_1.vpr"
FORMAT_2 = ROOT / "test/maps/format_2.vpr"
SIGNATURE = {"local_features": "sift"}


@pytest.fixture
def old(tmp_path):
    return Path(shutil.copy(FORMAT_1, tmp_path / "old"))


def opened(path, writable=False):
    return closing(MapFile(path, writable))


def contents(file):
    keyframes = [
        (each.stamp_ns, each.travel, each.key, each.zone, file.view_bytes(each))
        for each in file.keyframes
    ]
    closures = [
        (each.query.id, each.match.id, each.inliers, each.pose.match_T_query.tobytes())
        for each in file.closures()
    ]
    placed = {each.id: pose.map_T_camera.tobytes() for each, pose in file.poses.items()}
    return file.sessions, keyframes, closures, placed


def layout(path):
    with closing(sqlite3.connect(path)) as connection:
        names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {
            name: connection.execute(f"PRAGMA table_info({name})").fetchall() for (name,) in names
        }


@pytest.mark.parametrize(
    "released",
    [
        FORMAT_1,
        pytest.param(DATA / "maps/format_1_euroc.vpr", marks=pytest.mark.data),
        pytest.param(DATA / "maps/format_1_gardens_day.vpr", marks=pytest.mark.data),
    ],
)
def test_format_1_is_read_as_it_is_and_migrated_for_writing(released, tmp_path):
    path = shutil.copyfile(released, tmp_path / "map")
    with opened(path) as file:
        before = contents(file)
    assert path.read_bytes() == released.read_bytes()

    MapFile(path, writable=True).close()
    with opened(path) as file:
        assert file.database.format == 2
        assert contents(file) == before
        assert all(math.isnan(closure.probability) for closure in file.closures())
    assert layout(path) == layout(shutil.copy(FORMAT_2, tmp_path / "new"))


def test_keys_of_format_1_are_kept(old):
    with closing(sqlite3.connect(old)) as connection, connection:
        connection.execute("CREATE TABLE keys (keyframe INTEGER PRIMARY KEY, key)")
        connection.execute("INSERT INTO keys VALUES (0, '7'), (1, 7)")
    MapFile(old, writable=True).close()
    with opened(old) as file:
        assert [keyframe.key for keyframe in file.keyframes[:3]] == ["7", 7, None]


KILLED_AT_A_STATEMENT = """
import os, shutil, sqlite3, sys
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.maps.map_file import MapFile, Path
connect = sqlite3.connect
for number, word in enumerate(sys.argv[2:]):
    path = Path(shutil.copy(sys.argv[1], f"{sys.argv[1]}{number}"))
    if os.fork():
        os.wait()
        continue
    def watched(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA cache_size = 1")  # so that changes reach the disk early
        connection.set_trace_callback(lambda statement: word in statement and os._exit(9))
        return connection
    sqlite3.connect = watched
    MapFile(path, writable=True)
    os._exit(0)
"""


def test_a_killed_migration_leaves_a_whole_map(old):
    formats = {"ADD COLUMN var": 1, "INSERT INTO": 1, "DROP": 1, "COMMIT": 1, "wal_checkpoint": 2}
    subprocess.run([sys.executable, "-c", KILLED_AT_A_STATEMENT, old, *formats], check=True)
    with opened(old) as file:
        before = contents(file)
    for number, expected in enumerate(formats.values()):
        for writable in (False, True):
            with opened(Path(f"{old}{number}"), writable) as file:
                assert file.database.format == (2 if writable else expected)
                assert contents(file) == before


@pytest.mark.parametrize(
    "damage", ["UPDATE descriptors SET crc = 0", "UPDATE settings SET value = 'other'"]
)
def test_a_map_that_is_refused_is_not_migrated(old, damage):
    with closing(sqlite3.connect(old)) as connection, connection:
        connection.execute(damage)
    before = old.read_bytes()
    with pytest.raises(MapError):
        MapFile(old, writable=True, signature=SIGNATURE)
    assert old.read_bytes() == before


def test_a_migration_waits_for_a_reader_with_all_that_follows_it(old):
    with closing(sqlite3.connect(old)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM keyframes").fetchone()
        with opened(old, writable=True) as file:
            file.retract(file.closures()[0])
            assert (file.database.format, len(file.closures())) == (1, 3)
            reader.rollback()
    with opened(old) as file:
        assert (file.database.format, file.closure_count, file.retracted_count) == (2, 3, 1)


def test_a_reader_keeps_its_view_through_a_migration_and_a_retraction(old):
    with opened(old) as reader:
        before = contents(reader)
        with opened(old, writable=True) as writer:
            writer.retract(writer.closures()[0])
        assert contents(reader) == before


def test_a_merge_migrates_its_result_alone_and_leaves_out_what_was_retracted(old, tmp_path):
    other = Path(shutil.copy(FORMAT_2, tmp_path / "other"))
    with opened(other, writable=True) as file:
        file.retract(file.closures()[0])
    found = merge([old, other], tmp_path / "both")
    with opened(tmp_path / "both") as file:
        assert (file.database.format, file.closure_count) == (2, 4 + 3 + found)
    assert old.read_bytes() == FORMAT_1.read_bytes()


def with_waypoints(path, count, **fields):
    file = MapFile(path, writable=True, signature=SIGNATURE)
    session = file.add_session(1, "")
    for number in range(count):
        keyframe = Keyframe(number, session, 0, "", number, travel=100.0 * number, **fields)
        file.add_keyframe(keyframe, view=None)
    return closing(file)


def link(file, query, match, probability=0.5):
    ends = (file.keyframes[query], file.keyframes[match])
    closure = Closure(*ends, 1.0, 0, RelativePose(), probability)
    file.add_closure(closure)
    return closure


def test_zones_variances_and_probabilities_are_stored(tmp_path):
    odometry = Odometry(np.eye(4), 0, 1.0, 1.0, variance_m2=np.array([0.1, 0.2, 0.0]))
    with with_waypoints(tmp_path / "map", 2, zone="007", odometry=odometry) as file:
        link(file, 1, 0, probability=np.float32(0.75))
    with opened(tmp_path / "map") as file:
        assert file.keyframes[1].zone == "007"
        assert file.keyframes[1].odometry.variance_m2.tolist() == [0.1, 0.2, 0.0]
        assert file.closures()[0].probability == 0.75


def are_joined(file, a, b):
    return abs(file.topology.offsets([a], [b]).item()) <= SAME_PLACE


def test_a_retraction_unties_the_places_that_only_it_tied(tmp_path):
    def check(file):
        first, second, third, fourth = file.keyframes
        assert [(each.query.id, each.match.id) for each in file.closures()] == [(2, 1), (3, 2)]
        assert (file.closure_count, file.retracted_count) == (2, 1)
        for later in (third, fourth):
            assert not are_joined(file, later, first)
            assert are_joined(file, later, second)

    with with_waypoints(tmp_path / "map", 4) as file:
        wrong = link(file, 2, 0)
        link(file, 2, 1)
        link(file, 3, 2)
        assert are_joined(file, file.keyframes[3], file.keyframes[0])
        revision = file.graph_revision
        file.retract(wrong)
        assert file.graph_revision > revision
        check(file)
        with pytest.raises(MapError, match="no closure from keyframe 2 to 0"):
            file.retract(wrong)
    with opened(tmp_path / "map") as file:
        check(file)


def test_poses_that_only_retracted_closures_gave_are_gone(old):
    with opened(old, writable=True) as file:
        first = file.keyframes[0]
        file.set_poses({first: replace(file.poses[first], is_external=True)})
        for closure in file.closures():
            file.retract(closure)
    with opened(old, writable=True) as file:
        assert [keyframe.id for keyframe in file.poses] == [0]
        assert poses.is_outdated(file)
        poses.optimize(file)
        assert {keyframe.session.number for keyframe in file.poses} == {0}


def test_a_closure_that_came_after_the_optimization_takes_no_pose_with_it(old):
    with opened(old, writable=True) as file:
        keyframe = replace(file.keyframes[-1], id=len(file.keyframes))
        file.add_keyframe(keyframe, view=None)
        closure = replace(file.closures()[-1], query=keyframe)
        file.add_closure(closure)
        file.retract(closure)
        assert len(file.poses) == 8
