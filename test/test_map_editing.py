"""Removing, naming, pruning and salvaging, and maps that stay under a size."""

import functools
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from paths import ROOT
from sequences import closures_of, rows, run, shot

from vpr_ros import LoopDetector, simulation
from vpr_ros.cli.main import main
from vpr_ros.config import Config
from vpr_ros.core.closure import Closure, RelativePose
from vpr_ros.core.errors import InputError, MapError
from vpr_ros.core.fault import Effect, Fault, FaultKind
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.sizes import parse_size
from vpr_ros.core.transforms import between, distance_m, inverse
from vpr_ros.features.view import View
from vpr_ros.fleet.exchange import Fleet, Peer
from vpr_ros.io.output_folder import RUN_FILES, OutputFolder
from vpr_ros.maps import place_map, poses
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.maps.thinning import rank_views
from vpr_ros.maps.topology import StoredPose
from vpr_ros.tools.offline import OfflineRun

FORMAT_1 = ROOT / "test/maps/format_1.vpr"
FORMAT_2 = ROOT / "test/maps/format_2.vpr"
QUICK = {"global_descriptor": "none", "threads": 1, "max_features": 300}
STAMPS, ROUTE = simulation.route(1.5, 40)
FIRST = range(0, 13)
SECOND_LAP = range(40, 57)  # over the first session's route, and beyond its end


@functools.cache
def frame_at(number):
    return shot(STAMPS[number], ROUTE[number], simulation.camera_mounting())


def drive(numbers):
    """With keys, and odometry that starts anew."""
    frames = [frame_at(number) for number in numbers]
    odom_T_world = inverse(frames[0].odom_T_base)
    return [
        replace(frame, odom_T_base=odom_T_world @ frame.odom_T_base, key=number, zone="hall")
        for number, frame in zip(numbers, frames, strict=True)
    ]


def true_pose(number):
    """In the first session's odometry frame."""
    return between(ROUTE[0], ROUTE[number] @ simulation.camera_mounting())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "site.vpr"
    run(drive(FIRST), map_path=path, store_images=True, **QUICK)
    run(drive(SECOND_LAP), map_path=path, store_images=True, **QUICK)
    with opened(path, writable=True) as file:
        file.set_labels({file.keyframes[2]: "door", file.keyframes[-1]: "end"})
        for session in file.sessions:
            fault = Fault(next(iter(FaultKind)), "old", Effect(), (session.uid, 0), 1, 2)
            file.set_faults(session, 0, [fault])
        file.retract(file.closures()[-1])
        poses.optimize(file)
    return path


@pytest.fixture
def edit(tmp_path, capsys):
    """Returns the new map and what was printed, or None and the error."""

    def edited(action, source, *options):
        target = tmp_path / f"{len(list(tmp_path.iterdir()))}.vpr"
        before = source.read_bytes()
        status = main(["map", action, str(source), *map(str, options), "--out", str(target)])
        printed = capsys.readouterr()
        assert source.read_bytes() == before
        assert list(tmp_path.glob(f"{target.name}*")) == ([] if status else [target])
        return (None, printed.err) if status else (target, printed.out)

    return edited


def opened(path, writable=False):
    return closing(MapFile(path, writable))


def sql(path, query, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(query, values).fetchall()


def column(path, query):
    return [cell for (cell,) in sql(path, query)]


def differing(a, b):
    """The tables in which two maps differ. Poses may differ by the optimizer's rounding."""
    names = set(column(a, "SELECT name FROM sqlite_master WHERE type = 'table'")) - {"poses"}
    queries = {name: f"SELECT * FROM {name}" for name in names}
    return {name for name, query in queries.items() if sql(a, query) != sql(b, query)}


def holds_pictures(path, source, condition):
    """By pieces short enough that one lies whole in some page."""
    data = path.read_bytes()
    blobs = column(source, f"SELECT data FROM views WHERE {condition}")
    blobs += column(source, f"SELECT jpeg FROM images WHERE {condition}")
    assert blobs
    return any(blob[start : start + 40] in data for blob in blobs for start in (5000, 5100))


def assert_true_poses(path):
    with opened(path) as file:
        for keyframe in filter(lambda each: each.odometry, file.keyframes):
            error = between(true_pose(keyframe.key), file.topology.pose(keyframe))
            assert distance_m(error) < 0.1


def test_removing_the_first_session_keeps_the_frame_and_says_what_is_lost(site, edit):
    new, printed = edit("remove", site, "--session", 0)
    identity = "SELECT uid, camera, travel, zone, key FROM keyframes, sessions, keys"
    identity += " WHERE number = session AND keyframe = id ORDER BY id"
    assert sql(new, identity) == sql(site, identity)[len(FIRST) :]
    assert sql(new, "SELECT session, text FROM faults") == [(0, "old")]
    assert sql(new, "SELECT * FROM labels") == [(len(SECOND_LAP) - 1, "end")]
    assert not holds_pictures(new, site, f"keyframe < {len(FIRST)}")
    assert holds_pictures(new, site, f"keyframe >= {len(FIRST)}")

    waypoints = column(new, "SELECT id FROM keyframes EXCEPT SELECT keyframe FROM views")
    lost = re.search(r"session 0, between (\d+) and (\d+), are waypoints", printed)
    assert {int(number) for number in lost.groups()} <= set(waypoints)
    assert "has moved" not in printed
    assert_true_poses(new)
    assert main(["map", "poses", str(new)]) == 0
    assert_true_poses(new)


def test_removed_closures_stay_as_retracted_rows_and_untie_their_session(site, edit):
    ids = column(site, "SELECT id FROM closures")
    new, _ = edit("remove", site, "--closure", ids[1])
    assert differing(site, new) == {"closures"}
    assert column(new, "SELECT id FROM closures WHERE retracted") == [ids[1], ids[-1]]
    assert_true_poses(new)

    untied, printed = edit("remove", site, *(f"--closure={number}" for number in ids))
    assert "session 1 has lost its poses" in printed
    assert column(untied, "SELECT keyframe FROM poses") == list(FIRST)


def test_a_frame_that_cannot_be_kept_is_reported(site, edit):
    ids = column(site, "SELECT id FROM closures")
    untied, _ = edit("remove", site, *(f"--closure={number}" for number in ids))
    _, printed = edit("remove", untied, "--session", 0)
    assert "the map frame has moved" in printed


def test_a_region_loses_its_views_closures_and_labels(site, edit):
    edge_m = (true_pose(4)[1, 3] + true_pose(5)[1, 3]) / 2
    keys = column(site, "SELECT key FROM keys ORDER BY keyframe")
    inside = tuple(n for n, key in enumerate(keys) if true_pose(key)[1, 3] < edge_m)
    new, _ = edit("remove", site, "--region", "-1e2,-3", 100, edge_m)

    viewed = "SELECT keyframe FROM views"
    assert column(new, viewed) == [each for each in column(site, viewed) if each not in inside]
    assert not holds_pictures(new, site, f"keyframe IN {inside}")
    outside = f"SELECT * FROM closures WHERE query NOT IN {inside} AND match NOT IN {inside}"
    assert sql(new, "SELECT * FROM closures") == sql(site, outside)
    assert column(new, "SELECT name FROM labels") == ["end"]
    assert_true_poses(new)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["remove"], "say what to remove"),
        (["remove", "--session", -1], "no session -1"),
        (["remove", "--session", 0, "--session", 1], "every session"),
        (["remove", "--closure", 999], "no closure 999"),
        (["remove", "--region", 0, 0, 1], "4 or 6 numbers"),
        (["remove", "--region", -50, -50, 9, 50, 50, 12], "no keyframe lies in"),
        (["label", "dock", "--keyframe", -1], "no keyframe -1"),
        (["label", "dock", "--at", -90, 0], "from the nearest keyframe"),
        (["label", "a\nb", "--keyframe", 1], "one line"),
        (["label", "dock", "--remove"], "no place is named"),
        (["prune", "--size", "big"], "not a size"),
    ],
)
def test_a_bad_request_writes_nothing(site, edit, arguments, cause):
    new, error = edit(arguments[0], site, *arguments[1:])
    assert new is None and cause in error


def test_an_existing_file_is_never_replaced(site):
    before = site.read_bytes()
    assert main(["map", "salvage", str(site), "--out", str(site)]) == 2
    assert site.read_bytes() == before


@pytest.mark.parametrize(
    "arguments", [["salvage"], ["prune", "--size", "1G"], ["label", "dock", "--keyframe", 0]]
)
def test_edits_carry_over_format_1_and_given_poses(site, edit, tmp_path, arguments):
    for source in (FORMAT_1, site):
        copy = shutil.copyfile(source, tmp_path / f"{source.stem}-copy")
        with opened(copy, writable=True) as file:
            if source is site:
                file.set_poses({file.keyframes[3]: StoredPose(true_pose(3), is_external=True)})
        new, _ = edit(arguments[0], copy if source is site else source, *arguments[1:])
        assert differing(copy, new) <= ({"labels"} if arguments[0] == "label" else set())
        given = "SELECT * FROM poses WHERE is_given"
        assert sql(new, given) == sql(copy, given)


@pytest.fixture
def named(site, edit):
    return edit("label", site, "=dock", "--at", *true_pose(8)[:2, 3])[0]


def test_a_name_covers_its_place_in_all_sessions_and_can_be_taken_away(site, named, edit):
    keys = column(named, "SELECT key FROM keys JOIN labels USING (keyframe) WHERE name = '=dock'")
    assert {8, 48} <= set(keys)
    assert all(distance_m(between(true_pose(8), true_pose(key))) < 4 for key in keys)
    assert not differing(site, edit("label", named, "=dock", "--remove")[0])


def test_hypotheses_photos_and_runs_carry_the_name(named, tmp_path, capsys):
    image = frame_at(48).image()
    with LoopDetector(map_path=named, localize_only=True, **QUICK) as detector:
        assert detector.locate(image)[0].label == "=dock"
        offline = OfflineRun(detector)
        offline.feed(drive([48]))
        (tmp_path / "run").mkdir()
        offline.write(OutputFolder(tmp_path / "run", RUN_FILES), "lap", [])
    assert [row["label"] for row in rows(tmp_path / "run/localization.csv")] == ["'=dock"]

    photo = str(tmp_path / "photo.png")
    cv2.imwrite(photo, image)
    assert main(["localize", photo, "--map", str(named), "-p", "global_descriptor:=none"]) == 0
    assert "'=dock', session" in capsys.readouterr().out.splitlines()[1]


@pytest.mark.ros
def test_the_locate_service_returns_the_name(named):
    from vpr_ros.srv import Locate

    from vpr_ros.nodes.loop_closure.locating import locate

    request = Locate.Request()
    request.image.height = 240
    request.image.width = 320
    request.image.step = 3 * 320
    request.image.encoding = "bgr8"
    request.image.data = frame_at(48).image().tobytes()
    with LoopDetector(map_path=named, localize_only=True, **QUICK) as detector:
        assert locate(detector, request, None).hypotheses[0].label == "=dock"


def test_sizes_are_read_as_users_type_them():
    typed = ["200MB", "1.5G", "200 mb", "64MiB", ".5k", "4096", "7B"]
    assert list(map(parse_size, typed)) == [2e8, 1.5e9, 2e8, 2**26, 500, 4096, 7]
    for text in ["", "-1M", "nan", "1,5G", "MB"]:
        with pytest.raises(InputError):
            parse_size(text)


def test_a_pruned_map_fits_and_still_localizes(site, edit):
    size = site.stat().st_size * 3 // 4
    new, _ = edit("prune", site, "--size", size)
    assert 0.85 * size < new.stat().st_size <= size
    assert differing(site, new) == {"descriptors", "views", "images"}
    kept = tuple(column(new, "SELECT keyframe FROM views"))
    assert not holds_pictures(new, site, f"keyframe NOT IN {kept}")

    found = closures_of(run(drive(range(42, 50)), map_path=new, localize_only=True, **QUICK))
    assert len(found) >= 4
    for closure in found:
        assert distance_m(between(true_pose(closure.match_key), true_pose(closure.query_key))) < 4


def test_the_smallest_size_in_the_error_is_possible(site, edit):
    _, error = edit("prune", site, "--size", "10kB")
    smallest = error.strip().rpartition(" is ")[2]
    assert edit("prune", site, "--size", smallest)[0].stat().st_size <= parse_size(smallest)
    assert edit("prune", site, "--size", parse_size(smallest) - 10_000)[0] is None


def test_thinning_keeps_each_appearance_and_prefers_matched_and_named_views():
    """Three places that look alike, each seen four times by day and twice by night."""
    with opened(FORMAT_2) as source:
        view = View.from_bytes(source.view_bytes(source.keyframes[0]))
    rng = np.random.default_rng(0)
    day, night = rng.integers(-100, 100, (2, 768))
    with closing(MapFile(None, True, {"local_features": "sift"})) as file:
        for number, looks in enumerate([day] * 4 + [night] * 2):
            session = file.add_session(number, "")
            for place in range(3):
                keyframe = Keyframe(len(file.keyframes), session, 0, "", 0, travel=20.0 * place)
                file.add_keyframe(keyframe, view, (looks + rng.integers(-20, 20, 768)).astype("i1"))
                if number:
                    file.add_closure(Closure(keyframe, file.keyframes[place], 1, 0, RelativePose()))
        file.set_labels({file.keyframes[1]: "dock"})
        ranked = rank_views(file)

    assert sorted(each.travel for each in ranked.needed) == [0, 20, 40]
    best = sorted(each.id for each in ranked.needed + ranked.optional[:3])
    assert best[:3] == [0, 1, 2]
    assert sorted(number % 3 for number in best[3:] if number >= 12) == [0, 1, 2]
    assert [each.travel for each in ranked.optional[3:7]] == [20] * 4


def test_thinning_leaves_no_stretch_without_a_view_for_the_sake_of_a_matched_one(site):
    with opened(site) as source:
        view = View.from_bytes(source.view_bytes(source.keyframes[0]))
    with closing(MapFile(None, True, {"local_features": "sift"})) as file:
        session = file.add_session(0, "")
        for number in range(60):
            file.add_keyframe(Keyframe(number, session, 0, "", 0, travel=float(number)), view)
        for match in file.keyframes[:20] * 7:
            file.add_closure(Closure(file.keyframes[0], match, 1, 0, RelativePose()))
        ranked = rank_views(file)

    for kept, reach in [(ranked.needed, 5), ((ranked.needed + ranked.optional)[:30], 2)]:
        assert all(min(abs(each.id - number) for each in kept) <= reach for number in range(60))
    assert len(ranked.needed) <= 12


def tear(path, table):
    """Overwrite one of a table's leaf pages."""
    (root,) = column(path, f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'")
    data = bytearray(path.read_bytes())
    header = data[(root - 1) * 4096 :]
    assert header[0] == 5  # an inner page
    first_cell = int.from_bytes(header[12:14], "big")
    leaf = int.from_bytes(header[first_cell : first_cell + 4], "big")
    data[(leaf - 1) * 4096 : leaf * 4096] = b"\xff" * 4096
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage, loss, lost_views",
    [
        ("UPDATE views SET crc = 1 WHERE keyframe = 3", "now waypoints: 1 (3)", 1),
        ("DELETE FROM views WHERE keyframe = 3", "now waypoints: 1 (3)", 1),
        ("DELETE FROM keyframes WHERE id IN (0, 5)", "missing keyframes: 2 (0, 5)", 2),
        ("DELETE FROM sessions WHERE number = 0", "missing sessions", 0),
        ("UPDATE keyframes SET odom_T_camera = x'00' WHERE id = 4", "odometry", 0),
        ("UPDATE closures SET match = 999 WHERE id = 2", "point nowhere: 1 (2)", 0),
        ("UPDATE closures SET covariance = x'00' WHERE id = 2", "closures that are malformed", 0),
        ("UPDATE poses SET map_T_camera = 'x' WHERE keyframe = 1", "poses that are malformed", 0),
        (lambda path: tear(path, "views"), "now waypoints", 3),
        (lambda path: tear(path, "closures"), "closures lay on unreadable pages", 0),
        (lambda path: path.write_bytes(path.read_bytes()[:-30_000]), "lost their", 3),
    ],
)
def test_a_damaged_map_is_salvaged(site, edit, tmp_path, damage, loss, lost_views):
    damaged = shutil.copyfile(site, tmp_path / "damaged")
    damage(damaged) if callable(damage) else sql(damaged, damage)
    with pytest.raises(MapError, match="vpr map salvage"), opened(damaged) as file:
        file.closures()

    new, printed = edit("salvage", damaged)
    assert loss in printed
    views = "SELECT key, data FROM views JOIN keys USING (keyframe)"
    assert set(sql(new, views)) <= set(sql(site, views))
    assert len(sql(new, views)) >= len(sql(site, views)) - lost_views
    assert_true_poses(new)


def test_a_limited_map_stops_growing_and_goes_on_closing_loops(tmp_path, monkeypatch):
    monkeypatch.setattr(place_map, "_CACHE_TREE_FROM", 1)
    path = tmp_path / "map"
    limited = {"map_path": path, "max_map_mb": 0.45, **QUICK}
    run(drive(range(2)), **limited)
    assert sql(path, "SELECT 1 FROM tree_cache")
    run(drive(range(2, 13)), **limited)

    with LoopDetector(**limited) as detector:
        results = [detector.process(frame) for frame in drive(range(42, 50))]
        assert not detector.map_warning
        places = detector.places
        dropped = [each for each in places.viewed if not places.file.has_view(each)]
        assert dropped and not any(map(places.file.view_bytes, dropped))
    assert 350_000 < path.stat().st_size <= 450_000
    assert len(closures_of(results)) >= 3
    for closure in closures_of(results):
        assert distance_m(between(true_pose(closure.match_key), true_pose(closure.query_key))) < 4

    with LoopDetector(map_path=path, localize_only=True, **QUICK) as detector:
        assert len(detector.places.keyframes) == 21
        for keyframe in detector.places.viewed:
            features = detector.places.view(keyframe).features
            assert [keyframe] == list(detector.places.by_words(features, 1, 21, None, ""))


def test_views_may_go_from_under_a_decider_and_a_reader(site, tmp_path):
    path = shutil.copyfile(site, tmp_path / "map")
    frames = drive(range(7))
    with (
        LoopDetector(map_path=path, **QUICK) as writer,
        LoopDetector(map_path=path, localize_only=True, **QUICK) as reader,
    ):
        for detector in (writer, reader):
            assert closures_of([detector.process(frame) for frame in frames[:5]])
        for keyframe in writer.places.viewed:
            writer.places._drop_view(keyframe)
        assert writer.places.file.database.commit(5000)
        assert not any(writer.process(frame).candidates for frame in frames[5:])

        reader.places._views.clear()
        assert not closures_of([reader.process(frame) for frame in frames[5:]])


def test_a_limit_that_cannot_be_kept_is_reported(site, tmp_path):
    with LoopDetector(max_map_mb=0.01, **QUICK) as detector:
        detector.process(drive([0])[0])
        assert "only waypoints" in detector.map_warning
        assert len(detector.places.keyframes) == 1 and not detector.places.viewed

    path = shutil.copyfile(site, tmp_path / "map")
    with LoopDetector(map_path=path, max_map_mb=0.2, **QUICK) as detector:
        for frame in drive(range(3)):
            detector.process(frame)
        assert "vpr map prune" in detector.map_warning
    assert path.stat().st_size <= site.stat().st_size


@pytest.mark.ros
def test_a_dropped_view_leaves_the_descriptor_search_and_holds_up_no_other_robot(tmp_path):
    from vpr_ros.msg import FleetDigest, FleetView

    from vpr_ros.nodes.loop_closure import fleet_messages

    config = Config(map_path=str(shutil.copyfile(FORMAT_2, tmp_path / "map")))
    with opened(FORMAT_2) as file:
        signature = file.signature
    with closing(PlaceMap(config, signature)) as places:
        first, second = places.viewed[:2]
        descriptor = np.frombuffer(places.file.descriptor_bytes(first), np.int8)
        places._drop_view(first)
        found = places.by_descriptor(descriptor, 99, 99, None, "")
        assert set(found) == set(places.viewed[1:])
        assert places.view(first).is_sane()

        entries = [fleet_messages.digest_entry(each, places.file) for each in (first, second)]
        fleet_messages.check_digest(FleetDigest(total=2, keyframes=entries))
        for entry in entries:
            entry.id.session_uid = 1
        peer = Peer(total=2, digests=dict(enumerate(map(fleet_messages.read_entry, entries))))
        fleet = Fleet(config, places)
        assert fleet.advance(peer).wanted_rows == [1]
        peer.digests[1] = fleet_messages.with_view(peer.digests[1], FleetView(), code_bytes=64)
        fleet.advance(peer)
        assert peer.next_row == 2
