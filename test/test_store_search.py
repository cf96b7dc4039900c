"""Searching a fleet store, localizing in it and joining its sessions, on a real server."""

import gc
import itertools
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from paths import ROOT
from retracting import decide_and_retract
from sequences import SECOND, camera_pose, closures_of, rows, run, simulated

from benchmarks import postgres as servers
from benchmarks.store_filling import add_session
from vpr_ros import LoopDetector
from vpr_ros.cli.main import main
from vpr_ros.config import Config
from vpr_ros.core import transforms as tf
from vpr_ros.core.errors import ConfigError, MapError, StoreError
from vpr_ros.core.fault import Effect, Fault, FaultKind
from vpr_ros.core.frame import Fix
from vpr_ros.decision.decider import Decider
from vpr_ros.features.appearance import DESCRIPTOR_SIZE, quantize, unit
from vpr_ros.fleet.join import join
from vpr_ros.fleet.store import joining, schema, search
from vpr_ros.fleet.store.connection import connected
from vpr_ros.fleet.store.push import Push
from vpr_ros.fleet.store.store_map import StoreMap
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.maps.tables import to_matrix
from vpr_ros.maps.topology import StoredPose
from vpr_ros.nodes.common.processes import running
from vpr_ros.tools.merge import merge

pytestmark = pytest.mark.tool
FIRST = slice(0, 20)  # the frames of the first robot
SECOND_ROBOT = slice(12, 26)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    """Of two robots, whose odometry frames differ."""
    folder = tmp_path_factory.mktemp("robots")
    frames = simulated()[SECOND_ROBOT]
    origin = frames[0].odom_T_base
    moved = [replace(each, odom_T_base=tf.between(origin, each.odom_T_base)) for each in frames]
    run(simulated()[FIRST], map_path=folder / "a", robot="a", threads=1)
    run(moved, map_path=folder / "b", robot="b", threads=1)
    return folder / "a", folder / "b"


def push(store, *paths, keyframes=None):
    """With `keyframes`, as a robot that has not come further."""
    for path in paths:
        with closing(MapFile(path, writable=False)) as file, connected(store) as connection:
            del file.keyframes[keyframes or len(file.keyframes) :]
            Push(connection, file).catch_up()


def sql(store, query, *values):
    with connected(store) as connection:
        cursor = connection.execute(query, values or None)
        return cursor.fetchall() if cursor.description else None


def stored_closures(store, condition="NOT retracted"):
    return sql(
        store,
        f"""SELECT q.stamp_ns, m.stamp_ns, pose_kind FROM vpr.closures
        JOIN vpr.keyframes q ON q.id = query JOIN vpr.keyframes m ON m.id = match
        WHERE {condition} ORDER BY 1, 2""",
    )


def versions(store):
    tables = ("keyframes", "closures", "optimized")
    return [sorted(sql(store, f"SELECT xmin::text, t::text FROM vpr.{name} t")) for name in tables]


def errors_m(store, map_T_world=None):
    map_T_world = np.eye(4) if map_T_world is None else map_T_world
    truth = {frame.stamp_ns: map_T_world @ camera_pose(frame) for frame in simulated()}
    found = sql(store, "SELECT stamp_ns, pose FROM vpr.keyframes")
    return [tf.distance_m(tf.between(to_matrix(pose), truth[stamp])) for stamp, pose in found]


def test_the_graph_finds_the_exact_best_within_a_zone_or_among_the_joined(store, monkeypatch):
    monkeypatch.setattr(search, "EXACT_UP_TO", 50)
    monkeypatch.setattr(search, "SHORTLIST", 40)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(600, 12)) @ rng.normal(size=(12, DESCRIPTOR_SIZE))
    descriptors = quantize(vectors)
    zones = np.array(["it's %s"] * 200 + ["b"] * 370 + ["rare"] * 10 + [""] * 20)
    with connected(store) as connection:
        schema.create_if_empty(connection, {"global_descriptor": "test"})
        search.prepare(connection)
        connection.execute("SET enable_sort = off")  # or so few rows would need no graph
        assert search.nearest(connection, descriptors[0], 5) == {}
        ids = np.concatenate(
            [
                add_session(connection, uid, part)
                for uid, part in enumerate(np.split(descriptors, 3))
            ]
        )
        for table, column in (("keyframes", "id"), ("descriptors", "keyframe")):
            connection.cursor().executemany(
                f"UPDATE vpr.{table} SET zone = %s WHERE {column} = %s",
                zip(zones.tolist(), ids.tolist(), strict=True),
            )
        connection.execute("UPDATE vpr.keyframes SET is_joined = false WHERE id > 500")

        queries = quantize(vectors[::100] + vectors[7::100])
        for query, zone, joined_of in itertools.product(
            queries, ["", "it's %s", "rare", "unknown"], [None, [0, 2]]
        ):
            allowed = (zones == zone) | (zones == "") | (zone == "")
            if joined_of:
                allowed &= (ids <= 200) | ((ids > 400) & (ids <= 500))
            scores = dict(zip(ids[allowed], unit(descriptors[allowed]) @ unit(query), strict=True))
            found = search.nearest(connection, query, 5, zone, joined_of=joined_of)
            assert list(found)[:1] == sorted(scores, key=scores.get)[-1:]
            assert found == pytest.approx({each: scores[each] for each in found}, abs=1e-4)
            assert len(found) == min(5, len(scores))
        assert search.nearest(connection, 0 * queries[0], 5) == {}

        # A keyframe beside the fix is compared, even if the graph does not propose it.
        connection.execute(
            "UPDATE vpr.keyframes SET latitude_deg = 1, longitude_deg = 2 WHERE id = 9"
        )
        monkeypatch.setattr(search, "SHORTLIST", 1)
        assert 9 not in search.nearest(connection, -descriptors[8], 10)
        assert 9 in search.nearest(connection, -descriptors[8], 10, fix=Fix(1, 2, 5))


def test_a_store_answers_as_its_file_does_and_keeps_little(maps, store, tmp_path, monkeypatch):
    monkeypatch.setattr("vpr_ros.fleet.store.store_map._CACHED_VIEWS", 3)
    path = tmp_path / "both"
    merge(maps, path)
    with closing(MapFile(path, writable=True)) as file:
        first = file.keyframes[0]
        file.set_labels({file.closures()[0].match: "dock"})
        file.set_faults(first.session, 0, [Fault(FaultKind.TIME, "late", Effect(), first.chain)])
    push(store, path)
    assert join(store) <= 3  # The file has closed nearly all that can be.

    def names(*keyframes):
        return [each and (each.chain, each.travel) for each in keyframes]

    def facts(places, keyframe):
        topology = places.topology
        return [
            names(*places.along(keyframe, range(-12, 13, 2))),
            names(*(places.beyond(keyframe, travel) for travel in (-99, -14, -0.25, 0.75, 5, 14))),
            topology.label(keyframe),
            names(topology.anchor(keyframe)),
            [fault.text for fault in places.faults_near(keyframe) if fault.covers(keyframe)],
            places.view(keyframe).to_bytes(),
        ]

    sql(store, "DELETE FROM vpr.closures WHERE is_by_join")
    local = PlaceMap(Config(map_path=str(path), localize_only=True), None)
    with closing(local), closing(StoreMap(store, local.file.signature)) as remote:
        seen = []
        for own, descriptor in zip(local.viewed, local.file.descriptors(), strict=True):
            (found,) = remote.by_descriptor(descriptor, 1, remote.end_id, None, "")
            assert facts(remote, found) == facts(local, own)
            assert remote.topology.pose(found) == pytest.approx(local.topology.pose(own), abs=0.02)
            seen.append(weakref.ref(found))
        assert list(remote.stamps_ns()) == list(local.stamps_ns())
        assert 4 <= len(remote.outline(5)) <= 5
        for _ in range(2):
            assert list(remote.by_descriptor(descriptor, 1, remote.end_id, None, "")) == [found]
        gc.collect()
        assert sum(each() is not None for each in seen) <= 6


def test_a_reader_localizes_on_a_replica_through_an_outage(maps, postgres, store):
    push(store, maps[0])
    join(store)
    sql(
        store,
        f"""CREATE ROLE searcher LOGIN PASSWORD '{postgres.password}';
        GRANT USAGE ON SCHEMA vpr TO searcher;
        GRANT SELECT ON ALL TABLES IN SCHEMA vpr TO searcher""",
    )
    frames = simulated()[42:50]
    with servers.running(postgres, fsync="off") as replica:
        address = replica.address(store.rpartition("/")[2]).replace("admin", "searcher")
        with LoopDetector(map_path=address, localize_only=True, threads=1) as detector:
            results = [detector.process(frame) for frame in frames[:3]]
            replica.stop()
            for frame in frames[3:5]:
                with pytest.raises(StoreError, match=r"store postgresql://searcher@127\.0\.0\.1"):
                    detector.process(frame)
            replica.start()
            results += [detector.process(frame) for frame in frames[5:]]

    for number, frame in ((2, frames[2]), (-1, frames[-1])):
        best = results[number].localization.hypotheses[0]
        assert best.is_metric
        assert best.map_T_camera == pytest.approx(camera_pose(frame), abs=0.05)
    assert len({closure.match.session for closure in closures_of(results)}) == 1


def test_a_detector_sees_sessions_and_poses_that_come_later(maps, store):
    def best(number):
        return detector.locate(simulated()[number].image())[0]

    push(store, maps[0])
    with LoopDetector(map_path=store, localize_only=True, threads=1) as detector:
        before = best(5)
        assert before.map_T_camera is None
        push(store, maps[1])
        join(store)
        assert best(5).keyframe is before.keyframe
        assert best(5).map_T_camera == pytest.approx(camera_pose(simulated()[5]), abs=0.05)
        assert best(24).keyframe.session.robot == "b"
        with pytest.raises(MapError, match="vpr map pull"):
            detector.save("copy.vpr")


def test_the_command_line_localizes_and_refuses(maps, postgres, store, tmp_path, capsys):
    for frame in simulated()[42:45]:
        photo = tmp_path / f"{frame.stamp_ns}.png"
        cv2.imwrite(str(photo), frame.image())
    assert main(["localize", str(photo), "--map", store]) == 2
    assert "is empty" in capsys.readouterr().err

    push(store, maps[0])
    assert main(["localize", str(photo), "--map", store]) == 0
    assert f"stamp {simulated()[4].stamp_ns}" in capsys.readouterr().out
    out = tmp_path / "run"
    assert main(["localize", str(tmp_path), "--map", store, "--out", str(out)]) == 0
    assert rows(out / "closures.csv")[-1]["match_stamp_ns"] == str(simulated()[4].stamp_ns)
    assert len((out / "map_stamps.txt").read_text().split()) == 20
    assert not any(postgres.password.encode() in file.read_bytes() for file in out.iterdir())

    with pytest.raises(MapError, match="was made with local_features"):
        StoreMap(store, signature(maps[0]) | {"local_features": "other"})
    with pytest.raises(ConfigError, match="fleet_topic"):
        Config(map_path=store, localize_only=True, fleet_topic="/fleet")


def signature(path):
    with closing(MapFile(path, writable=False)) as file:
        return file.signature


def test_two_robots_end_in_one_frame_as_in_a_merge(maps, store, tmp_path, monkeypatch):
    def killed(connection, ids, closures, retractions):
        with connection.transaction():
            finish(connection, ids, closures, retractions)
            if closures:
                raise KeyboardInterrupt
        return 0

    push(store, *maps)
    finish = joining.finish_session
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(joining, "finish_session", killed)
        join(store)
    with ThreadPoolExecutor(2) as pool:
        counts = sorted(pool.map(join, [store, store]))

    found = stored_closures(store)
    assert counts == [0, len(found)]
    assert max(errors_m(store)) < 0.05
    merge(maps, tmp_path / "both")
    with closing(MapFile(tmp_path / "both", writable=False)) as file:
        merged = {(c.query.stamp_ns, c.match.stamp_ns, c.pose.kind.value) for c in file.closures()}
    assert len(merged) >= 6
    assert len(merged ^ set(found)) <= 2

    before = versions(store)
    assert join(store) == 0
    assert versions(store) == before

    # External poses move the frame, although no keyframe is new.
    map_T_world = tf.from_xyz_quat([5, 6, 0, 0, 0, 0.6, 0.8])
    copy = shutil.copy(maps[0], tmp_path / "given")
    with closing(MapFile(copy, writable=True)) as file:
        given = (StoredPose(map_T_world @ camera_pose(each), True) for each in simulated())
        file.set_poses(dict(zip(file.keyframes, given, strict=False)))
    push(store, copy)
    assert join(store) == 0
    assert max(errors_m(store, map_T_world)) < 0.05


def test_robots_that_push_bit_by_bit_meet_once(maps, store):
    """The second robot has the shared stretch first, and the first robot comes there later."""
    push(store, maps[0], keyframes=8)
    push(store, maps[1])
    assert join(store) == 0
    for count in (14, 20):
        push(store, maps[0], keyframes=count)
        join(store)
    queries = [query for query, _, _ in stored_closures(store)]
    assert len(queries) == len(set(queries)) >= 6
    assert max(errors_m(store)) < 0.05


def test_a_session_that_grows_or_is_filled_in_is_never_matched_with_itself(
    maps, store, tmp_path, monkeypatch
):
    a, b = maps
    thin = shutil.copy(a, tmp_path / "thin")
    with closing(MapFile(thin, writable=True)) as file:
        for keyframe in file.keyframes[12:14]:
            file.drop_view(keyframe)
    push(store, thin, keyframes=18)
    push(store, b)
    assert join(store)

    candidates = []
    decide = Decider.decide

    def watched(self, *queries):
        decision = decide(self, *queries)
        candidates.extend(each.candidate for each in decision.compared)
        return decision

    monkeypatch.setattr(Decider, "decide", watched)
    push(store, a)
    join(store)
    assert {each.keyframe.session.robot for each in candidates} == {"b"}
    assert np.isfinite([each.probability for each in candidates]).all()


def test_given_poses_of_a_later_file_leave_the_frame_alone(maps, store, tmp_path):
    a, b = maps
    posed = shutil.copy(b, tmp_path / "posed")
    with closing(MapFile(posed, writable=True)) as file:
        far = tf.rigid(np.eye(3), [500, 0, 0])
        file.set_poses(
            {k: StoredPose(far @ k.odometry.odom_T_camera, True) for k in file.keyframes}
        )
    push(store, a, posed)
    join(store)
    assert max(errors_m(store)) < 0.1


def test_a_closure_that_was_removed_before_a_merge_leaves_the_store(maps, store, tmp_path):
    looped = shutil.copy(ROOT / "test/maps/format_2.vpr", tmp_path / "looped")
    push(store, looped)
    assert main(["map", "remove", str(looped), "--closure", "1", "--out", f"{looped}_2"]) == 0
    merge([maps[1], tmp_path / "looped_2"], tmp_path / "merged")
    push(store, tmp_path / "merged")
    assert len(stored_closures(store, "retracted")) == 1


def test_a_retracted_closure_stays_so(maps, store, monkeypatch):
    push(store, maps[0])
    push(store, maps[1], keyframes=4)
    with monkeypatch.context() as patch:
        patch.setattr(Decider, "decide", decide_and_retract)
        assert join(store) == len(stored_closures(store)) == 1
        push(store, maps[1], keyframes=5)
        assert join(store) == len(stored_closures(store)) == 1
    retracted = stored_closures(store, "retracted")
    assert len(retracted) >= 2

    sql(store, "UPDATE vpr.keyframes SET is_joined = false")
    assert join(store) == 0
    assert stored_closures(store, "retracted") == retracted


@pytest.mark.ros
def test_the_node_localizes_in_a_store(maps, store, peer, tmp_path):
    from graph import MOUNTING, image_message
    from sensor_msgs.msg import Image
    from visualization_msgs.msg import MarkerArray
    from vpr_ros.srv import Locate, SaveMap

    from vpr_ros.nodes.common import qos

    def shown(name):
        markers = [each for array in arrays for each in array.markers if each.ns == name]
        return len(markers[-1].points) if markers else 0

    push(store, maps[0])
    join(store)
    arrays = peer.listen(MarkerArray, "markers", qos.latched(1))
    pictures = peer.listen(Image, "match_image")
    settings = {"map_path": store, "localize_only": True, "camera_mounting": MOUNTING}
    with running("loop_closure", settings | {"sync_wait_s": 5.0, "threads": 1}, peer.remap):
        peer.connect_sensors()
        peer.play(simulated()[42:46])
        peer.until(lambda: pictures and shown("map") == 20 and shown("closures"))

        photo = image_message(SECOND, simulated()[50].image())
        best = peer.call(Locate, "locate", image=photo).result.hypotheses[0]
        assert best.place.robot == "a"
        assert best.map_t_camera.pose.position.x == pytest.approx(
            camera_pose(simulated()[50])[0, 3], abs=0.05
        )
        refusal = peer.call(SaveMap, "save_map", path=str(tmp_path / "copy"))
        assert not refusal.success
        assert "vpr map pull" in refusal.message
        status = peer.next_status()
    assert status["keyframes"] == "20"
    assert status["map"].startswith("postgresql://admin@")
