"""A store that freezes, drops its links, or would search badly. The deadlines are the real ones."""

import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import cv2
import pytest
from paths import ROOT
from proxy import Proxy
from sequences import rows, run, simulated

from benchmarks import postgres as servers
from vpr_ros import LoopDetector
from vpr_ros.cli.main import main
from vpr_ros.core.errors import MapError, StoreError
from vpr_ros.fleet.store import joining
from vpr_ros.fleet.store.connection import connected
from vpr_ros.nodes.common.processes import running
from vpr_ros.tools import offline

pytestmark = [pytest.mark.tool, pytest.mark.slow]
LIMIT_S = 90  # Only a test that fails waits this long.


@pytest.fixture
def proxy(postgres):
    with closing(Proxy(postgres.port)) as link:
        yield link


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A map, and a folder with images of its first places."""
    folder = tmp_path_factory.mktemp("site")
    run(simulated()[:12], map_path=folder / "map.vpr", threads=1)
    for frame in simulated()[40:50]:
        cv2.imwrite(str(folder / f"{frame.stamp_ns}.png"), frame.image())
    return folder


@pytest.fixture
def filled(store, site):
    assert main(["map", "push", str(site / "map.vpr"), store]) == 0
    return store


def count(store, rows):
    with connected(store) as connection:
        return connection.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


def until(done):
    deadline = time.monotonic() + LIMIT_S
    while not done():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def localize(site, address, out, monkeypatch, at_fifth_frame):
    process_rig = LoopDetector.process_rig

    def disturbed(self, frames):
        if frames[0].stamp_ns == simulated()[44].stamp_ns:
            at_fifth_frame()
        return process_rig(self, frames)

    monkeypatch.setattr(LoopDetector, "process_rig", disturbed)
    return main(["localize", str(site), "--map", address, "--out", str(out)])


def test_a_dropped_connection_costs_no_frame(site, filled, proxy, tmp_path, monkeypatch):
    assert localize(site, proxy.address(filled), tmp_path, monkeypatch, proxy.drop) == 0
    assert [row["outcome"] for row in rows(tmp_path / "frames.csv")][2:] == ["closure"] * 8


def test_a_store_that_stays_away_leaves_the_results_so_far(
    site, filled, proxy, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(offline, "_OUTAGE_WAITS_S", (0, 0))
    assert localize(site, proxy.address(filled), tmp_path, monkeypatch, proxy.close) == 2
    assert "the results end there" in capsys.readouterr().err
    assert [row["outcome"] for row in rows(tmp_path / "frames.csv")][3:] == [
        "closure",
        *["failed"] * 3,
    ]
    assert len((tmp_path / "map_stamps.txt").read_text().split()) == 12


def test_a_frozen_store_fails_the_frame_and_the_next_one_works(filled, proxy):
    frames = simulated()[42:48]
    with LoopDetector(map_path=proxy.address(filled), localize_only=True, threads=1) as detector:
        proxy.freeze()
        with pytest.raises(StoreError, match="has not answered"):
            detector.process(frames[0])
        assert "has not answered" in detector.store_problem
        proxy.thaw()
        assert [detector.process(frame) for frame in frames[1:]][-1].closures
        assert not detector.store_problem


def test_ctrl_c_ends_a_wait_for_a_frozen_store(store, proxy):
    script = """if True:
        import sys
        from vpr_ros.fleet.store.connection import connected
        with connected(sys.argv[1], 3600) as connection, connection.transaction():
            connection.execute("SELECT pg_sleep(3600)")"""
    command = [sys.executable, "-c", script, proxy.address(store)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        until(lambda: count(store, "pg_stat_activity WHERE wait_event = 'PgSleep'"))
        proxy.freeze()
        process.send_signal(signal.SIGINT)
        assert process.wait(LIMIT_S) == -signal.SIGINT


def test_a_link_that_dies_in_mid_push_blocks_nothing_and_holds_no_connection(
    store, proxy, tmp_path
):
    path = shutil.copy(ROOT / "test/maps/format_2.vpr", tmp_path)
    proxy.bytes_left = 250_000  # after a few views of the first transaction
    with LoopDetector(map_path=path, store=proxy.address(store), threads=1) as detector:
        uplink = detector.pipeline.maps.uplink
        assert proxy.has_died.wait(LIMIT_S)
        until(lambda: "keyframes wait" in uplink.problem)
        until(lambda: not uplink.waiting_keyframes)
        assert count(store, "vpr.keyframes") == len(detector.places.keyframes)
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        until(lambda: count(store, f"{others} AND backend_type = 'client backend'") == 1)


@pytest.mark.ros
@pytest.mark.parametrize("is_localizing", [False, True])
def test_a_node_reports_a_frozen_store_and_still_ends(is_localizing, filled, proxy, peer, tmp_path):
    from graph import image_message
    from sensor_msgs.msg import Image

    settings = {"map_path": tmp_path / "robot.vpr", "store": proxy.address(filled)}
    if is_localizing:
        settings = {"map_path": proxy.address(filled), "localize_only": True}
    first, second = simulated()[42:44]
    with running("loop_closure", settings, peer.remap) as process:
        peer.connect(image=Image)
        peer.play([first])
        peer.until(lambda: peer.next_status().get("keyframes_not_pushed", "0") == "0")
        proxy.freeze()
        peer.publish("image", image_message(second.stamp_ns, second.image()))
        peer.until_it_says("has not answered")
        assert is_localizing or "1 keyframes wait" in peer.status()["message"]
    assert process.returncode == 0


def test_a_join_gives_up_behind_one_that_never_ends(filled, monkeypatch, capsys, caplog):
    monkeypatch.setattr(joining, "_LONGEST_WAIT_S", 0.5)
    with connected(filled) as holder:
        joining.wait_for_turn(holder)
        assert main(["map", "join", filled]) == 2
        assert str(holder.info.backend_pid) in capsys.readouterr().err
    assert "waiting for another join" in caplog.text


def test_an_old_pgvector_is_refused_for_searching_but_gives_its_map(filled, tmp_path):
    with connected(filled) as connection:
        connection.execute("UPDATE pg_extension SET extversion = '0.7.4' WHERE extname = 'vector'")
    with pytest.raises(MapError, match=r"pgvector 0\.7\.4, which would shorten"):
        LoopDetector(map_path=filled, localize_only=True, threads=1)
    assert main(["map", "pull", filled, "--out", str(tmp_path / "back.vpr")]) == 0


@contextmanager
def pooled(postgres, store, mode):
    """The store's address behind a real PgBouncer."""
    if not shutil.which("pgbouncer"):
        pytest.skip("PgBouncer is not on the path")
    port = servers.free_port()
    with servers.server_folder() as folder:
        (folder / "users").write_text(f'"admin" "{postgres.password}"\n')
        (folder / "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\n"
        )
        address = store.replace(f":{postgres.port}/", f":{port}/")

        with (folder / "log").open("w") as log:
            command = ["pgbouncer", "pool.ini"]
            pooler = subprocess.Popen(command, cwd=folder, stderr=log, **servers.account())
        try:
            until(lambda: "process up" in (folder / "log").read_text())
            yield address
        finally:
            pooler.kill()
            pooler.wait()


def test_a_pooler_is_refused_only_in_transaction_mode(postgres, site, filled, capsys):
    photo = str(next(site.glob("*.png")))
    with pooled(postgres, filled, "transaction") as address:
        assert main(["localize", photo, "--map", address]) == 2
        assert "pooler in transaction mode" in capsys.readouterr().err
    with pooled(postgres, filled, "session") as address:
        assert main(["localize", photo, "--map", address]) == 0
