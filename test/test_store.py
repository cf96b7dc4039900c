"""Copying maps to and from a fleet store, on a real server."""

import json
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from paths import ROOT
from sequences import run, simulated

from benchmarks import postgres as servers
from benchmarks.outage import Sample, push_through_kills
from vpr_ros import LoopDetector
from vpr_ros.cli.main import main
from vpr_ros.core import passwords
from vpr_ros.core.errors import ConfigError
from vpr_ros.core.fault import Effect, Fault, FaultKind
from vpr_ros.core.transforms import rigid
from vpr_ros.features.view import View
from vpr_ros.fleet.store.connection import connected
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import StoredPose
from vpr_ros.nodes.common.processes import running

pytestmark = pytest.mark.tool
TABLES = ("sessions", "keyframes", "descriptors", "views", "closures", "faults")
HOSTILE = "'); DROP TABLE vpr.views; -- %s\n"


def vpr(*arguments):
    return main([str(argument) for argument in arguments])


def push(path, store):
    assert vpr("map", "push", path, store, "--no-join") == 0


def pull(store, path, *options):
    assert vpr("map", "pull", store, "--out", path, *options) == 0
    return closing(MapFile(path, writable=False))


def dump(store):
    """Every row, with the number of the transaction that last wrote it."""
    with connected(store) as connection:
        return [
            sorted(connection.execute(f"SELECT xmin::text, t::text FROM vpr.{name} AS t"))
            for name in TABLES
        ]


def contents(file):
    def facts(keyframe):
        stored = file.view_bytes(keyframe)
        odometry = keyframe.odometry and keyframe.odometry.odom_T_camera.tobytes()
        view = stored and View.from_bytes(stored).to_bytes()
        names = (keyframe.session, keyframe.key, keyframe.zone, file.labels.get(keyframe))
        return keyframe.stamp_ns, odometry, view, file.descriptor_bytes(keyframe), names

    closures = [(c.query.id, c.match.id, c.pose.covariance.tobytes()) for c in file.closures()]
    return [facts(each) for each in file.keyframes], closures, [f.note for f in file.faults]


def copy_of(number, folder):
    return Path(shutil.copy(ROOT / f"test/maps/format_{number}.vpr", folder))


@pytest.mark.parametrize("number", [1, 2])
def test_a_map_comes_back_whole_and_a_second_push_changes_nothing(number, store, tmp_path):
    path = copy_of(number, tmp_path)
    before = path.read_bytes()
    push(path, store)
    once = dump(store)
    push(path, store)
    assert dump(store) == once
    assert path.read_bytes() == before

    with closing(MapFile(path, False)) as original, pull(store, tmp_path / "back.vpr") as back:
        assert contents(back) == contents(original)
        assert len(back.poses) == len(original.poses) > 0
    push(tmp_path / "back.vpr", store)
    assert dump(store) == once


def test_keyframes_that_a_later_push_fills_in_come_back_in_order(store, tmp_path):
    path = copy_of(2, tmp_path)
    push(path, store)
    with connected(store) as connection:
        connection.execute("DELETE FROM vpr.keyframes WHERE id IN (2, 3)")
        connection.commit()
    push(path, store)
    with closing(MapFile(path, False)) as original, pull(store, tmp_path / "back.vpr") as back:
        assert contents(back)[0] == contents(original)[0]


def test_later_changes_arrive_and_an_old_copy_undoes_none(store, tmp_path):
    path = copy_of(2, tmp_path)
    push(path, store)
    with closing(MapFile(path, True)) as file:
        last = file.keyframes[-1]
        later = replace(last, id=last.id + 1, travel=last.travel + 1, key="7", zone=HOSTILE)
        file.add_keyframe(later, None)
        file.retract(file.closures()[0])
        file.set_labels({file.keyframes[1]: HOSTILE})
        file.set_poses({last: StoredPose(rigid(np.eye(3), [9, 0, 0]), True)})
        fault = Fault(next(iter(FaultKind)), HOSTILE, Effect(), last.chain, None, None)
        file.set_faults(last.session, 0, [fault])
    push(path, store)
    changed = dump(store)
    push(path, store)
    push(ROOT / "test/maps/format_2.vpr", store)
    assert dump(store) == changed

    with closing(MapFile(path, False)) as original, pull(store, tmp_path / "back.vpr") as back:
        assert contents(back) == contents(original)
        assert back.poses[back.keyframes[last.id]].map_T_camera[0, 3] == 9


def test_removed_closures_stay_removed_after_a_move_to_another_store(postgres, store, tmp_path):
    old_copy = ROOT / "test/maps/format_2.vpr"
    path = copy_of(2, tmp_path)
    with closing(MapFile(path, True)) as file:
        for closure in file.closures()[::2]:
            file.retract(closure)
        standing = contents(file)[1]
    push(path, store)
    with pull(store, tmp_path / "moved.vpr") as moved:
        assert moved.retracted_count == file.retracted_count

    other = postgres.new_database()
    push(tmp_path / "moved.vpr", other)
    push(old_copy, other)
    with pull(other, tmp_path / "back.vpr") as back:
        assert contents(back)[1] == standing


def test_some_sessions_are_pulled_with_or_without_the_stores_frame(
    postgres, store, tmp_path, capsys
):
    push(copy_of(2, tmp_path), store)
    with pull(store, tmp_path / "alone.vpr", "--session", 1) as alone:
        assert [session.number for session in alone.sessions] == [0]
        assert "--keep-frame" in capsys.readouterr().err
    with (
        pull(store, tmp_path / "all.vpr") as whole,
        pull(store, tmp_path / "part.vpr", "--session", 1, "--keep-frame") as part,
    ):
        assert {each.session.number for each in part.keyframes if part.has_view(each)} == {1}
        ends = [file.poses[file.keyframes[-1]].map_T_camera for file in (whole, part)]
        assert np.allclose(*ends)

    other = postgres.new_database()
    push(tmp_path / "part.vpr", other)
    push(tmp_path / "all.vpr", other)
    with pull(other, tmp_path / "a.vpr") as filled, pull(store, tmp_path / "b.vpr") as whole:
        assert contents(filled) == contents(whole)

    assert vpr("map", "pull", store, "--out", tmp_path / "none.vpr", "--session", 2) == 2
    assert vpr("map", "pull", store, "--out", tmp_path / "all.vpr") == 2
    assert re.search("no session 2.*exists", capsys.readouterr().err, re.DOTALL)
    assert vpr("map", "info", store, "--json") == 0
    assert json.loads(capsys.readouterr().out)["sessions"] == 2


def test_other_descriptors_are_refused(store, tmp_path, capsys):
    path = copy_of(2, tmp_path)
    push(path, store)
    before = dump(store)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE settings SET value = 'other' WHERE name = 'weights'")
    assert vpr("map", "push", path, store) == 2
    assert "not other" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="local_features sift, not orb"):
        LoopDetector(map_path=tmp_path / "new.vpr", store=store, local_features="orb")
    assert not (tmp_path / "new.vpr").exists()
    assert dump(store) == before


def test_the_documented_roles_can_do_their_part_and_no_more(postgres, store, tmp_path, capsys):
    push(copy_of(1, tmp_path), store)
    (grants,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/fleets.md").read_text(), re.DOTALL)
    with connected(store) as connection:
        connection.execute(grants)
        for role in ("reader", "mapper"):
            connection.execute(f"ALTER ROLE {role} PASSWORD '{postgres.password}'")
    reader, mapper = (store.replace("admin", role) for role in ("reader", "mapper"))

    assert vpr("map", "push", copy_of(2, tmp_path), reader) == 2
    assert "permission denied" in capsys.readouterr().err
    assert vpr("map", "push", tmp_path / "format_2.vpr", mapper) == 0
    with pull(reader, tmp_path / "back.vpr") as back:
        assert len(back.sessions) == 4


def test_a_detector_maps_on_while_the_server_is_down_and_catches_up(postgres, store, tmp_path):
    path = tmp_path / "robot.vpr"
    postgres.kill()
    try:
        run(simulated()[:3], map_path=path, store=store, robot="nul\0")
    finally:
        postgres.start()
    run(simulated()[3:6], map_path=path, store=store)
    with closing(MapFile(path, False)) as original, pull(store, tmp_path / "back.vpr") as back:
        assert [each[:4] for each in contents(back)[0]] == [
            each[:4] for each in contents(original)[0]
        ]
        assert len(back.keyframes) == 6


@pytest.mark.slow
def test_eight_robots_lose_and_double_nothing_when_the_server_is_killed(postgres, tmp_path):
    with closing(MapFile(ROOT / "test/maps/format_2.vpr", False)) as file:
        view = View.from_bytes(file.view_bytes(file.keyframes[0]))
        sample = Sample(view, file.descriptors()[0])
    tally = push_through_kills(postgres, tmp_path, [sample], each=80, kills=2)
    assert tally.made > 8 * 80
    assert (tally.lost, tally.extra) == (0, 0)


def test_no_message_or_run_folder_shows_the_password(postgres, store, tmp_path, capsys, caplog):
    import cv2

    images = tmp_path / "images"
    images.mkdir()
    cv2.imwrite(str(images / "0.png"), simulated()[0].image())
    good = tmp_path / "good.yaml"
    good.write_text(f"/**:\n  ros__parameters:\n    store: {store}\n")
    broken = tmp_path / "broken.yaml"
    broken.write_text(f"/**:\n  ros__parameters:\n    store: '{store}' x\n")
    out = tmp_path / "out"

    assert vpr("detect", images, "--map", tmp_path / "m.vpr", "--out", out, "--params", good) == 0
    assert vpr("detect", images, "--out", out, "--params", broken) == 2
    assert vpr("detect", images, "--out", out, "--map", store) == 2
    assert vpr("map", "info", f"{store}?no_such_option=1") == 2
    assert vpr("map", "info", store.replace(postgres.password, f"{postgres.password}x")) == 2
    assert vpr("map", "info", f"host=127.0.0.1 password={postgres.password}") == 2
    with pytest.raises(SystemExit):
        vpr("map", "salvage", tmp_path / "m.vpr", "--out", store)
    with pytest.raises(SystemExit):
        vpr("map", "join", store, store)

    written = [path.read_bytes().decode("latin1") for path in out.iterdir()]
    shown = "".join([*capsys.readouterr(), caplog.text, *written])
    assert "postgresql://admin@127.0.0.1" in shown
    assert "authentication failed" in shown
    assert postgres.password[-8:] not in shown


@pytest.mark.ros
@pytest.mark.slow
def test_a_node_pushes_as_it_maps_and_shows_no_password(postgres, store, peer, tmp_path, capfd):
    from sensor_msgs.msg import Image

    settings = {"map_path": tmp_path / "robot.vpr", "store": store}
    with running("loop_closure", settings, peer.remap):
        peer.connect(image=Image)
        postgres.kill()
        try:
            peer.play(simulated()[:3])
            peer.until_it_says("not being pushed")
            peer.next_status()
            shown = str(peer.status())
            assert peer.status()["keyframes_not_pushed"] != "0"
        finally:
            postgres.start()
        peer.until(lambda: peer.status()["keyframes_not_pushed"] == "0")
        with pull(store, tmp_path / "back.vpr") as back:
            assert len(back.keyframes) == 3
        assert peer.parameters("store") == [passwords.hide(store)]
    assert postgres.password not in shown + "".join(capfd.readouterr())


def test_the_documented_command_starts_a_store(postgres, tmp_path, monkeypatch):
    with servers.server_folder() as folder:
        command = [shutil.copy(ROOT / "scripts/start-store", folder), "a", str(servers.free_port())]
        options = {"cwd": folder, "check": True, "text": True, **servers.account()}
        output = subprocess.run(command, stdout=subprocess.PIPE, **options).stdout
        try:
            monkeypatch.setenv("PGPASSFILE", re.search(r"PGPASSFILE=(.*)", output)[1])
            push(copy_of(2, tmp_path), re.search(r"postgresql://\S+", output)[0])
        finally:
            subprocess.run(re.search("To stop it: (.*)", output)[1].split(), **options)
