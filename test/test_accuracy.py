"""Default settings on real sequences, judged by the independent scorer."""

import numpy as np
import pytest
from paths import DATA
from sequences import allowed_pairs, closures_of, real_frames, rows, run, score

from benchmarks import stress
from training.truth import read_pairs
from training.variations import VARIATIONS, Shot, with_random_holes
from vpr_ros.cli.main import main
from vpr_ros.config import Config
from vpr_ros.evaluation import evaluate_run
from vpr_ros.io.trajectories import read_trajectory

pytestmark = [pytest.mark.data, pytest.mark.slow]


def detect(sequence, out, *options):
    assert main(["detect", str(DATA / sequence / "bag"), "--out", str(out), *options]) == 0
    return score(sequence, out / "closures.csv")


# Each floor is just under the lowest figure in docs/results.md, since devices round differently.
@pytest.mark.parametrize(
    ("sequence", "recall"),
    [
        ("rtabmap_samples", 0.975),
        ("lip6_outdoor", 0.93),
        ("courthouse", 0.62),
        ("nordland_tiny", 0.62),
        ("sped_tiny", 0.48),
        ("lab_kidnap", 0.8),
        ("tower_revisited", 0.67),
    ],
)
def test_recall_without_false_closures(sequence, recall, tmp_path):
    result = detect(sequence, tmp_path)
    assert result["false"] == 0
    assert result["recall"] >= recall
    assert len(rows(tmp_path / "frames.csv")) == len(real_frames(sequence))


def test_points_match_from_day_to_night(tmp_path):
    result = detect("gardens_night", tmp_path)
    assert result["false"] == 0
    assert result["recall"] >= 0.97
    assert np.mean([int(row["inliers"]) >= 22 for row in rows(tmp_path / "closures.csv")]) >= 0.7


@pytest.mark.parametrize("sequence", ["tower_floors", "office_floors", "duplicates", "warehouse"])
def test_look_alikes_close_nothing(sequence, tmp_path):
    assert detect(sequence, tmp_path)["false"] == 0


def test_unrelated_routes_close_nothing(tmp_path):
    assert detect("no_loops", tmp_path, "--start", "170", "--end", "470")["closures"] == 0


@pytest.mark.parametrize(
    ("sequence", "recall", "error_m", "trajectory_m"),
    [
        ("euroc_v101", 0.94, 0.025, 0.055),
        ("hololens", 0.8, 0.05, 0.06),
        ("kitti00", 0.96, 1.0, 1.0),
        ("night_gallery", 0.6, 0.02, 0.1),
        ("tum_fr1_desk", 0.9, 0.02, 0.02),
    ],
)
def test_metric_poses_correct_the_trajectory(sequence, recall, error_m, trajectory_m, tmp_path):
    result = detect(sequence, tmp_path)
    assert result["false"] == 0
    assert result["recall"] >= max(recall, 0.8)
    assert result["metric_recall"] >= recall
    assert result["median_error_m"] <= error_m

    truth = dict(zip(*read_trajectory(DATA / sequence / "groundtruth.txt"), strict=True))
    stamps, poses = read_trajectory(tmp_path / "trajectory.txt")
    a, b = poses[:, :3, 3], np.array([truth[stamp][:3, 3] for stamp in stamps])
    a, b = a - a.mean(0), b - b.mean(0)
    u, _, vt = np.linalg.svd(a.T @ b)
    assert np.sqrt(((a @ u @ vt - b) ** 2).sum(1).mean()) <= trajectory_m
    assert evaluate_run(tmp_path, str(DATA / sequence / "truth.csv"))["recall"] == pytest.approx(
        result["recall"], abs=1e-3
    )


@pytest.mark.parametrize(("sequence", "trajectory_m"), [("kitti00", 1.5), ("euroc_v101", 0.137)])
def test_coarse_poses_correct_it_without_calibration(sequence, trajectory_m, tmp_path):
    assert detect(sequence, tmp_path, "--camera-info-topic", "none")["false"] == 0
    metrics = evaluate_run(tmp_path, str(DATA / sequence / "truth.csv"))
    assert metrics["pose_kinds"] == {"coarse": metrics["closures"]}
    assert metrics["pose"]["inside_95_bound_by_kind"]["coarse"] >= 0.9
    assert metrics["trajectory"]["optimized"]["rmse_m"] <= trajectory_m

    edges = (tmp_path / "graph.g2o").read_text().count("EDGE")
    keyframes = (tmp_path / "graph.g2o").read_text().count("VERTEX")
    assert edges == keyframes - 1 + metrics["closures"] - metrics["retracted_closures"]


def test_one_camera_with_odometry_gives_no_wrong_pose_indoors(tmp_path):
    result = detect("euroc_v101", tmp_path, "--right-topic", "none")
    assert result["false"] == 0
    assert result["metric_recall"] >= 0.7


def test_orb_takes_no_pose_from_a_flat_scene(tmp_path):
    result = detect("euroc_v101", tmp_path, "-p", "local_features:=orb")
    assert result["false"] == 0
    assert result["metric_recall"] >= 0.3


def test_on_the_corridor_batch_keeps_every_online_closure_and_adds_no_false_one(tmp_path):
    online, batch = (
        detect("corridor", tmp_path / name, *flag) for name, flag in (("a", []), ("b", ["--batch"]))
    )
    pairs = [
        {(r["query_stamp_ns"], r["match_stamp_ns"]) for r in rows(tmp_path / n / "closures.csv")}
        for n in "ab"
    ]
    assert pairs[0] <= pairs[1]
    assert batch["false"] == 0
    assert online["recall"] >= 0.8


@pytest.mark.parametrize("features", ["sift", "orb"])
def test_the_tree_alone_closes_loops(features, tmp_path):
    result = detect(
        "rtabmap_samples",
        tmp_path,
        "-p",
        "global_descriptor:=none",
        "-p",
        f"local_features:={features}",
    )
    assert result["false"] == 0
    assert result["recall"] >= (0.7 if features == "sift" else 0.2)


def test_mser_regions_close_loops_beside_the_network(tmp_path):
    result = detect("rtabmap_samples", tmp_path, "-p", "local_features:=mser")
    assert result["false"] == 0
    assert result["recall"] >= 0.2


def test_multi_match_adds_the_other_pass(tmp_path):
    detect("rtabmap_samples", tmp_path, "-p", "max_matches:=2")
    found = [
        (int(r["query_stamp_ns"]), int(r["match_stamp_ns"]))
        for r in rows(tmp_path / "closures.csv")
    ]
    assert set(found) <= allowed_pairs("rtabmap_samples")
    assert len(set(found)) == len(found) > len({query for query, _ in found})


@pytest.mark.parametrize("variation", ["overlay", "darkened", "reversed"])
def test_harder_versions(variation):
    name = "rtabmap_samples"
    shots = VARIATIONS[variation](
        [Shot(frame, name, frame.stamp_ns) for frame in real_frames(name)]
    )
    recall, false = stress.score(Config(), shots, {name: read_pairs(DATA / name)})
    assert false == 0
    assert recall >= 0.7


def test_a_rolling_camera_closes_no_loop_between_look_alike_floors():
    """No other floor is even likely, so that no processor's rounding can close a loop with it."""
    name = "tower_floors"
    shots = VARIATIONS["rolled"]([Shot(frame, name, frame.stamp_ns) for frame in real_frames(name)])
    results = run([shot.frame for shot in shots[:260]])
    of_other_floors = [
        candidate.probability
        for result in results
        for candidate in result.candidates
        if (result.stamp_ns, candidate.keyframe.stamp_ns) not in allowed_pairs(name)
    ]
    assert max(of_other_floors) < 0.8
    assert not closures_of(results)


@pytest.mark.parametrize(
    ("seed", "floor"), [(54, 0.55), (202, 0.55), (216, 0.55), (232, 0.55), (296, 0.4)]
)
def test_look_alike_doors_close_nothing_where_the_map_has_a_hole(seed, floor):
    name = "rtabmap_samples"
    shots = with_random_holes(
        [Shot(frame, name, frame.stamp_ns) for frame in real_frames(name)], seed
    )
    recall, false = stress.score(Config(), shots, {name: read_pairs(DATA / name)}, batch=True)
    assert false == 0
    assert recall >= floor
