from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from paths import DATA
from sequences import (
    CALIBRATION,
    allowed_pairs,
    camera_pose,
    real_frames,
    rows,
    run,
    score,
    simulated,
)

from vpr_ros import LoopDetector
from vpr_ros.cli.main import main
from vpr_ros.decision.relocalization import State
from vpr_ros.io.trajectories import read_trajectory


@pytest.fixture(scope="module")
def lap(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "lap.vpr"
    run(simulated()[:40], map_path=str(path))
    return path


def test_a_carried_robot_notices_and_recovers(lap):
    frames = simulated(2.0)
    before, results = (
        lap.read_bytes(),
        run(frames[42:47] + frames[65:70], map_path=str(lap), localize_only=True),
    )
    found = [result.localization for result in results]
    assert sum(f.is_recovery for f in found) == 2
    assert found[4].state is found[7].state is State.LOCALIZED
    for number, place in zip([*range(2, 7), *range(25, 30)], found, strict=True):
        assert (
            place.state is not State.LOCALIZED or abs(place.hypotheses[0].keyframe.id - number) <= 1
        )
        assert place.not_in_map + sum(h.probability for h in place.hypotheses) == pytest.approx(1)
    assert lap.read_bytes() == before


def test_one_image_of_elsewhere_does_not_move_a_localized_robot(lap):
    frames = simulated(2.0)
    glimpse = replace(frames[46], image=frames[65].image, depth=frames[65].depth)
    results = run([*frames[42:46], glimpse], map_path=str(lap), localize_only=True)
    assert [result.localization.state is State.LOCALIZED for result in results] == [True] * 4 + [
        False
    ]


def test_a_parked_robot_looks_again_once_its_calibration_has_come(lap):
    parked = [
        replace(simulated()[45], stamp_ns=n * 10**9, calibration=None if n == 1 else CALIBRATION)
        for n in range(1, 8)
    ]
    results = run(parked, map_path=str(lap), localize_only=True)
    assert [result.closures[0].pose.kind.value for result in results if result.keyframe] == [
        "coarse"
    ] + ["metric"] * 3


def test_a_route_that_is_not_in_the_map_stays_lost(lap):
    results = run(simulated(1.0, world=1)[:20], map_path=str(lap), localize_only=True)
    assert {result.localization.state for result in results} == {State.LOST}
    assert min(result.localization.not_in_map for result in results[-4:]) > 0.8


@pytest.mark.data
@pytest.mark.slow
def test_random_starts_on_a_real_route(tmp_path):
    frames, pairs = real_frames("lip6_outdoor"), allowed_pairs("lip6_outdoor")
    run(frames[:150], map_path=str(tmp_path / "map"))
    needed = []
    for start in np.random.default_rng(0).integers(465, 590, 6):
        with LoopDetector(map_path=str(tmp_path / "map"), localize_only=True) as detector:
            count, closures = next(
                (n, r.closures)
                for n, r in enumerate(map(detector.process, frames[start:]), 1)
                if r.closures
            )
        assert all((c.query.stamp_ns, c.match.stamp_ns) in pairs for c in closures)
        needed.append(count)
    assert np.median(needed) <= 3


@pytest.mark.data
@pytest.mark.slow
def test_fixes_in_the_frame_of_given_poses(tmp_path):
    folder, frames = DATA / "euroc_v101", real_frames("euroc_v101")
    half, common = (
        str((frames[50].stamp_ns - frames[0].stamp_ns) / 1e9),
        [str(folder / "bag"), "--map", str(tmp_path / "map")],
    )
    assert (
        main(
            [
                "detect",
                *common,
                "--out",
                str(tmp_path / "a"),
                "--end",
                half,
                "--poses",
                str(folder / "groundtruth.txt"),
            ]
        )
        == 0
    )
    assert main(["localize", *common, "--out", str(tmp_path / "b"), "--start", half]) == 0
    truth = dict(zip(*read_trajectory(folder / "groundtruth.txt"), strict=True))
    fixes = [row for row in rows(tmp_path / "b/localization.csv") if row["state"] == "localized"]
    errors = [
        np.linalg.norm([float(row[axis]) for axis in "xyz"] - truth[int(row["stamp_ns"])][:3, 3])
        for row in fixes
    ]
    assert len(errors) >= 25
    assert np.median(errors) < 0.1
    assert score("euroc_v101", tmp_path / "b/closures.csv")["false"] == 0


def test_a_photo_is_located_and_says_whether_its_pose_is_measured(lap, tmp_path, capsys):
    frame = simulated()[50]
    cv2.imwrite(str(tmp_path / "photo.JPG"), frame.image())
    matrix = CALIBRATION.matrix
    camera = {
        "image_width": 320,
        "image_height": 240,
        "camera_matrix": {"data": matrix.ravel().tolist()},
        "distortion_coefficients": {"data": [0] * 5},
        "rectification_matrix": {"data": np.eye(3).ravel().tolist()},
        "projection_matrix": {"data": np.c_[matrix, np.zeros(3)].ravel().tolist()},
    }
    (tmp_path / "camera.yaml").write_text(yaml.safe_dump(camera))
    command = ["localize", str(tmp_path / "photo.JPG"), "--map", str(lap)]

    assert main(command) == 0
    assert "only the keyframe's pose" in capsys.readouterr().out.splitlines()[2]
    assert main([*command, "-p", f"calibration:={tmp_path}/camera.yaml"]) == 0
    line = capsys.readouterr().out.splitlines()[2]
    assert "measured pose" in line
    position = [float(word) for word in line.split()[-7:-4]]
    assert position == pytest.approx(camera_pose(frame)[:3, 3], abs=0.05)

    (tmp_path / "camera.yaml").write_text("image_width: 320")
    assert main([*command, "-p", f"calibration:={tmp_path}/camera.yaml"]) == 2
    assert "no known kind of camera file" in capsys.readouterr().err


@pytest.mark.data
@pytest.mark.slow
def test_one_camera_gets_metric_fixes_from_given_poses(tmp_path):
    euroc = DATA / "euroc_v101"
    alone = ["--right-topic", "none", "--odom-topic", "none", "--map", str(tmp_path / "map")]
    given = ["--end", "75", "--poses", str(euroc / "groundtruth.txt")]
    assert main(["detect", str(euroc), *alone, *given, "--out", str(tmp_path / "a")]) == 0
    assert (
        main(["localize", str(euroc), *alone, "--start", "75", "--out", str(tmp_path / "b")]) == 0
    )
    kinds = [row["pose_kind"] for row in rows(tmp_path / "b/closures.csv")]
    result = score("euroc_v101", tmp_path / "b/closures.csv")
    assert len(kinds) >= 20
    assert kinds.count("metric") >= 0.7 * len(kinds)
    assert result["false"] == 0
    assert result["median_error_m"] <= 0.05
