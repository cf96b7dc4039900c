"""Ordinary imperfections cost little of the pose, and things that have moved do not mislead it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from paths import DATA
from sequences import closures_of, make_case, real_frames, rows, run, score, simulated
from test_sensors import WITHIN_95_PERCENT, depth_times, each, report_on, squared_misses

from benchmarks.localization import errors_of, localized_share
from vpr_ros import FaultKind, PoseKind
from vpr_ros.cli.main import main
from vpr_ros.features.local import to_grey
from vpr_ros.features.projector import without_dots


def detect(folder, out, capsys):
    """The scorer's figures, and the notes."""
    assert main(["detect", str(folder / "bag"), "--out", str(out)]) == 0
    return score(folder, out / "closures.csv"), capsys.readouterr().err


def localize(case, out):
    poses = ["--poses", str(case / "poses.txt")] if (case / "poses.txt").exists() else []
    common = ["--map", str(out / "map.vpr"), "--out", str(out / "run")]
    assert main(["detect", str(case / "bag_map"), *common, *poses]) == 0
    assert main(["localize", str(case / "bag"), *common]) == 0
    return score(case, out / "run/closures.csv")


def test_a_slight_disagreement_widens_the_covariance_and_keeps_the_pose():
    closures = closures_of(run(depth_times(1.15)(simulated()), threads=1))
    metric = [closure for closure in closures if closure.pose.kind is PoseKind.METRIC]
    assert len(metric) >= 10
    assert squared_misses(metric).max() < WITHIN_95_PERCENT


@pytest.mark.data
@pytest.mark.slow
@pytest.mark.parametrize(("sequence", "floor"), [("tum_fr1_desk", 0.9), ("castle_church", 0.9)])
def test_sound_real_sensors_get_metric_poses_and_no_note(sequence, floor, tmp_path, capsys):
    result, notes = detect(DATA / sequence, tmp_path, capsys)
    assert result["false"] == 0
    assert result["metric_recall"] >= floor
    assert "Note:" not in notes


@pytest.mark.data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "floor"),
    [
        ("flat_odometry", {}, 0.9),
        ("flat_odometry", {"sequence": "tum_fr1_desk"}, 0.85),
        ("projector_dots", {}, 0.7),
        ("projector_dots", {"sequence": "tum_fr1_desk", "seed": 1}, 0.7),
    ],
)
def test_ordinary_imperfections_keep_the_metric_pose(name, options, floor, tmp_path, capsys):
    result, notes = detect(make_case(tmp_path / "case", name, **options), tmp_path / "run", capsys)
    assert result["false"] == 0
    assert result["metric_recall"] >= floor
    assert "Note:" not in notes


@pytest.mark.data
@pytest.mark.parametrize("sequence", ["hololens", "kitti00", "euroc_v101", "gardens_night"])
def test_only_an_image_with_a_projectors_dots_is_changed(sequence):
    for frame in real_frames(sequence)[::40]:
        grey = (0.6 * to_grey(frame.image())).astype(np.uint8)
        assert without_dots(grey) is grey

        spots = np.float32(np.random.default_rng(0).random(grey.shape) < 0.01)
        dotted = (grey + 700 * cv2.GaussianBlur(spots, (0, 0), 1)).clip(0, 255).astype(np.uint8)
        left, before = (
            cv2.absdiff(each, grey)[spots > 0] for each in (without_dots(dotted), dotted)
        )
        assert left.mean() < 0.2 * before.mean()


def along_each_ray(frame):
    depth = frame.depth()
    y, x = np.indices(depth.shape) * frame.calibration.size[0] / depth.shape[1]
    (fx, _, cx), (_, fy, cy), _ = frame.calibration.matrix
    lengths = np.sqrt(1 + ((x - cx) / fx) ** 2 + ((y - cy) / fy) ** 2).astype(np.float32)
    return replace(frame, depth=lambda: depth * lengths)


def off_centre(frame):
    matrix = frame.calibration.matrix.copy()
    matrix[:2, 2] *= 0.6
    return replace(frame, calibration=replace(frame.calibration, matrix=matrix))


@pytest.mark.data
@pytest.mark.parametrize("sequence", ["hololens", "tum_fr1_desk"])
@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (along_each_ray, FaultKind.DEPTH, "along each ray"),
        (off_centre, FaultKind.CALIBRATION, "principal point"),
    ],
)
def test_a_cause_is_named_only_against_its_rivals(sequence, change, kind, words):
    (fault,) = report_on(real_frames(sequence)[:40], each(change)).faults
    assert fault.kind is kind
    assert words in fault.text


@pytest.mark.data
@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"old": 25, "new": 52, "share": 0.2}])
def test_an_object_that_has_moved_to_another_room_gives_no_fix_there(options, tmp_path):
    result = localize(make_case(tmp_path / "case", "moved_furniture", **options), tmp_path)
    assert result["false"] == 0
    assert result["closures"] >= 5
    states = {row["stamp_ns"]: row["state"] for row in rows(tmp_path / "run/localization.csv")}
    closed = {row["query_stamp_ns"] for row in rows(tmp_path / "run/closures.csv")}
    assert {stamp for stamp, state in states.items() if state == "localized"} <= closed


@pytest.mark.data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("nudged_furniture", {}),
        ("nudged_furniture", {"old": 101, "new": 100, "board": (80, 0.9, 0.5)}),
        ("rolling_shutter", {}),
        ("rolling_shutter", {"sequence": "tum_fr1_desk", "shear": -0.09}),
    ],
)
def test_the_pose_follows_the_room(name, options, tmp_path):
    case = make_case(tmp_path / "case", name, **options)
    result = localize(case, tmp_path)
    assert result["false"] == 0
    assert result["metric_recall"] >= 0.7

    kinds = {int(r["query_stamp_ns"]): r["pose_kind"] for r in rows(tmp_path / "run/closures.csv")}
    for stamp_ns, error in errors_of(tmp_path / "run", case / "groundtruth.txt").items():
        if kinds.get(stamp_ns) == "metric" or name == "nudged_furniture":
            assert error.metres < 0.3
            assert error.degrees < 5


@pytest.mark.data
@pytest.mark.slow
@pytest.mark.parametrize(("sequence", "floor"), [("tum_fr1_desk", 0.85), ("euroc_v101", 0.95)])
def test_revisits_are_localized_to_centimetres(sequence, floor, tmp_path):
    assert localized_share(DATA / sequence, tmp_path) >= floor
