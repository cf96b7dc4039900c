"""Things that look like a loop, with default settings and real images."""

import importlib.util
import itertools
from contextlib import closing
from dataclasses import replace

import pytest
from paths import DATA, SHARED
from sequences import SECOND, closures_of, make_case, real_frames, rows, run, score

from training import aisles
from vpr_ros import LoopDetector
from vpr_ros.cli.main import main
from vpr_ros.decision.relocalization import State
from vpr_ros.evaluation import evaluate_run
from vpr_ros.io.recording import open_recording
from vpr_ros.maps.map_file import MapFile

pytestmark = [pytest.mark.data, pytest.mark.slow]


@pytest.fixture(scope="module")
def cases():
    spec = importlib.util.spec_from_file_location("cases", SHARED / "cases.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def detect(folder, *options):
    assert main(["detect", str(folder / "bag"), "--out", str(folder / "run"), *options]) == 0
    return score(folder, folder / "run/closures.csv")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("poster", {}),
        ("poster", {"routes": ("kitti00", "courthouse"), "picture": 400, "share": 0.5}),
        ("leader", {}),
        ("leader", {"route": "lip6_outdoor", "picture": 101, "share": 0.3}),
        ("slow", {}),
        ("slow", {"route": "kitti00", "part": slice(60), "step_s": 10}),
        ("stale_frames", {}),
        ("stale_frames", {"route": "lip6_outdoor", "old": 12}),
        ("twin_floor", {}),
    ],
)
def test_no_trap_closes_a_loop(cases, name, options, tmp_path):
    cases.CASES[name](tmp_path, **options)
    assert detect(tmp_path)["false"] == 0


@pytest.mark.parametrize("route", ["gardens_night", "office_floors"])
def test_a_mirror_image_closes_no_loop(route, tmp_path):
    make_case(tmp_path, "mirror_image", route=route)
    assert detect(tmp_path)["closures"] == 0


def test_laps_too_short_for_a_closure_become_one_place_and_the_map_stops_growing(tmp_path):
    make_case(tmp_path, "short_laps", laps=6)
    result = detect(tmp_path, "--map", str(tmp_path / "map.vpr"))
    assert result["false"] == 0
    assert result["recall"] >= 0.9
    with closing(MapFile(tmp_path / "map.vpr", writable=False)) as file:
        assert sum(map(file.has_view, file.keyframes[-80:])) <= 20


def test_a_twin_room_seen_in_stereo_is_no_loop(cases, tmp_path):
    cases.two_visits(tmp_path, "euroc_v101", 50, (0, -4, 0))
    assert detect(tmp_path)["false"] == 0


def test_the_same_room_closes(cases, tmp_path):
    cases.same_room(tmp_path)
    assert detect(tmp_path)["recall"] >= 0.9


def test_both_twin_rooms_stay_in_the_map_and_a_robot_in_one_is_ambiguous(cases, tmp_path):
    cases.twin_room(tmp_path)
    path = tmp_path / "map.vpr"
    assert detect(tmp_path, "--map", str(path))["false"] == 0
    with closing(MapFile(path, writable=False)) as file:
        assert all(map(file.has_view, file.keyframes))

    second_room = list(open_recording(tmp_path / "bag").frames())[75:95]
    found = [r.localization for r in run(second_room, map_path=str(path), localize_only=True)]
    assert sum(each.state is State.AMBIGUOUS for each in found) >= 15
    fixes = [each.hypotheses[0] for each in found if each.state is State.LOCALIZED]
    assert all(fix.keyframe.id >= 65 for fix in fixes)

    for room in (range(65, 100), range(35)):
        with LoopDetector(map_path=path, localize_only=True) as detector:
            hinted = detector.places.topology.pose(detector.places.keyframes[room[10]])
            detector.relocalize(near=hinted[:2, 3] + 0.3)
            closures = closures_of(map(detector.process, second_room[:8]))
        assert len(closures) >= 5
        assert all(closure.match.id in room for closure in closures)


def test_identical_aisles_give_no_wrong_closure_and_no_wrong_fix(tmp_path):
    plan = aisles.Drive((0, 1, 2, 1, 2), different_share=0, odometry_share=1, seed=5)
    shots, pairs = aisles.drive("", plan)
    frames = [shot.frame for shot in shots]
    path = str(tmp_path / "map.vpr")
    mapped = closures_of(run(frames[:130], map_path=path))
    in_the_aisle = run(frames[-22:-8], map_path=path, localize_only=True)

    for closure in mapped + closures_of(in_the_aisle):
        assert (closure.query_stamp_ns, closure.match_stamp_ns) in pairs
    assert State.AMBIGUOUS in {result.localization.state for result in in_the_aisle}


def test_a_replay_makes_the_closures_of_its_run(tmp_path, capsys):
    command = ["detect", str(DATA / "rtabmap_samples/bag"), "--out", str(tmp_path)]
    assert main([*command, "--measurements"]) == 0
    capsys.readouterr()
    assert main(["replay", str(tmp_path)]) == 0
    (tmp_path / "again.csv").write_text(capsys.readouterr().out)

    again = rows(tmp_path / "again.csv")
    assert len(again) > 40
    for replayed, original in zip(again, rows(tmp_path / "closures.csv"), strict=True):
        assert replayed.items() <= original.items()


def test_a_second_publisher_with_a_later_clock_closes_no_loop():
    frames = real_frames("gardens_night")[:45]
    offsets = itertools.cycle([0, 90 * SECOND])
    mixed = [replace(frame, stamp_ns=frame.stamp_ns + next(offsets)) for frame in frames]
    results = run(mixed)
    assert not closures_of(results)
    assert {result.keyframe.session.number for result in results if result.keyframe} == {0}


def test_odometry_on_tf_corrects_the_trajectory_too(cases, tmp_path):
    cases.odometry_on_tf(tmp_path)
    assert detect(tmp_path)["metric_recall"] >= 0.6
    errors = evaluate_run(tmp_path / "run", str(tmp_path / "truth.csv"))["trajectory"]
    assert errors["optimized"]["rmse_m"] < 0.4 * errors["odometry"]["rmse_m"]
