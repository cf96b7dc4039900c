import argparse
import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from bag_writing import at, grey, ns, write_bag
from pages import Page
from paths import DATA, SHARED
from run_folders import closure, write_csv, write_run
from sklearn.metrics import average_precision_score

from vpr_ros.cli import score
from vpr_ros.core import transforms
from vpr_ros.core.errors import InputError
from vpr_ros.evaluation import TruthOptions, evaluate_run, failed_thresholds, summary
from vpr_ros.evaluation.evaluate import evaluate
from vpr_ros.evaluation.run import read_run
from vpr_ros.io.recording import open_recording
from vpr_ros.io.trajectories import read_trajectory, write_tum

STAMPS = [ns(10 * i) for i in range(20)]
ANGLES = np.arange(20) * np.pi / 5  # two laps of ten frames
HEIGHTS = [0.0] * 10 + [0.2] * 10
POSES = [
    at(15 * np.cos(angle), 15 * np.sin(angle), height, yaw=angle)
    for angle, height in zip(ANGLES, HEIGHTS, strict=True)
]
HOSTILE = '<img src=x onerror="document.title=1">$\\x{'


@pytest.fixture
def truth(tmp_path):
    write_tum(tmp_path / "poses.txt", STAMPS, POSES)
    return str(tmp_path / "poses.txt")


def pair(query, match, error=None, **options):
    true = transforms.between(POSES[match], POSES[query])
    pose = None if error is None else transforms.perturb(true, -np.array(error, float))
    return closure(STAMPS[query], STAMPS[match], pose, **options)


def scored(folder, truth, **options):
    return evaluate(read_run(folder), str(truth), TruthOptions(**options), None, None)


def vpr(*words):
    parser = argparse.ArgumentParser()
    score.register(parser.add_subparsers())
    args = parser.parse_args(map(str, words))
    return args.run(args)


def test_closures_are_judged_by_place_and_pose(tmp_path, truth):
    closures = [
        pair(10, 0, [0.1, 0, 0, 0, 0, 0]),
        pair(10, 0),
        pair(11, 1, [9, 0, 0, 0, 0, 0], kind="up_to_scale"),
        pair(12, 2, [0, 0.5, 0, 0, 0, 0]),
        pair(13, 3, [0, 0, 0, 0.2, 0, 0], kind="up_to_scale"),
        pair(14, 9),
        pair(15, 15),
    ]
    run = write_run(tmp_path / "run", STAMPS, closures)
    metrics = scored(run, truth, max_error_m=0.3, max_error_deg=5)
    expected = {
        "recall": 0.2,
        "metric_recall": 0.1,
        "false_closures": 3,
        "wrong_poses": 2,
        "unscored_closures": 1,
    }
    assert expected.items() <= metrics.items()
    assert metrics["precision"] == 0.5
    assert metrics["pose"]["median_error_m"] == pytest.approx(0.3)
    assert metrics["latency_ms"]["describe"]["count"] == 19
    assert metrics["outcomes"] == {"no_match": 19, "first": 1}
    assert scored(run, truth)["false_closures"] == 1
    assert scored(run, truth, exclude_recent_s=100)["revisits"] == 0


def test_honest_covariances_cover_95_percent(tmp_path, truth):
    rng = np.random.default_rng(0)
    sigmas = np.array([0.1, 0.02, 0.05, 0.001, 0.004, 0.002])
    errors = rng.normal(0, sigmas, (400, 6))
    for scale, low, high in ((1, 0.92, 0.98), (0.5, 0, 0.3)):
        covariance = np.diag(scale * sigmas) ** 2
        closures = [pair(12, 2, error, covariance=covariance) for error in errors]
        run = write_run(tmp_path / "run", STAMPS, closures)
        assert low < scored(run, truth)["pose"]["inside_95_bound"] < high


@pytest.mark.parametrize("kind", ["coarse", "up_to_scale"])
def test_each_kind_of_pose_is_held_to_its_own_covariance(kind, tmp_path, truth):
    sigmas = np.array([0.02, 0.02, 0.02, 0.01, 0.04, 0.02])
    errors = np.random.default_rng(0).normal(0, sigmas, (400, 6))
    if kind == "up_to_scale":
        true = transforms.between(POSES[2], POSES[12])[:3, 3]
        errors[:, :3] += true - true / np.linalg.norm(true)
    for scale, low, high in ((1, 0.92, 0.98), (0.5, 0, 0.35)):
        covariance = np.diag(scale * sigmas) ** 2
        closures = [pair(12, 2, error, covariance=covariance, kind=kind) for error in errors]
        metrics = scored(write_run(tmp_path / "run", STAMPS, closures), truth, max_error_deg=1)
        assert low < metrics["pose"]["inside_95_bound_by_kind"][kind] < high
        assert bool(metrics["false_closures"]) == (kind == "up_to_scale")


def test_trajectory_error_ignores_the_frame_but_not_the_scale(tmp_path, truth):
    run = write_run(tmp_path / "run", STAMPS)
    moved = at(5, -3, 1, yaw=2) @ np.array(POSES)
    write_tum(run / "trajectory.txt", STAMPS, moved)
    moved[:, :3, 3] *= 1.1
    write_tum(run / "odometry.txt", STAMPS, moved)
    errors = scored(run, truth)["trajectory"]
    assert errors["optimized"]["rmse_m"] == pytest.approx(0, abs=1e-3)
    assert errors["odometry"]["rmse_m"] == pytest.approx(1.5, abs=1e-3)


def test_retrieval_passes_over_soft_and_recent_matches(tmp_path):
    write_csv(
        tmp_path / "pairs.csv",
        "query,match,hard",
        [[10, 0, 1], [10, 1, 0], [11, 1, 1], [11, 2, 1], [12, 2, 1]],
    )
    found = [
        (10, 9, 1.0),
        (10, 1, 0.95),
        (10, 0, 0.9),
        (11, 5, 0.8),
        (11, 1, 0.7),
        (11, 1, 0.7),
        (13, 4, 0.1),
    ]
    candidates = [(STAMPS[query], STAMPS[match], value) for query, match, value in found]
    run = write_run(tmp_path / "run", STAMPS, candidates=candidates)
    retrieval = scored(run, tmp_path / "pairs.csv")["retrieval"]
    assert retrieval["revisits"] == 2
    assert retrieval["recall_at_k"] == {"1": 0.5, "5": 1, "10": 1}
    assert retrieval["single_best"]["recall_at_100_precision"] == 0.5
    assert retrieval["multi_match"]["recall"] == 2 / 3
    assert retrieval["multi_match"]["precision"] == 0.5


def test_without_revisits_figures_are_undefined(tmp_path, truth):
    metrics = evaluate_run(write_run(tmp_path / "run", STAMPS[:8], candidates=[]), truth)
    assert json.loads((tmp_path / "run/metrics.json").read_text()) == metrics
    assert metrics["recall"] is None
    assert metrics["precision"] is None
    assert metrics["false_closures"] == 0
    assert "Recall is undefined: the truth has no revisit" in summary(metrics)
    assert not failed_thresholds(metrics, max_false=0)
    assert "undefined" in failed_thresholds(metrics, min_recall=0)[0]


def test_relocalization(tmp_path, truth):
    run = write_run(
        tmp_path / "run", STAMPS[10:], [pair(12, 2)], candidates=[(STAMPS[12], STAMPS[2], 1)]
    )
    (run / "map_stamps.txt").write_text("".join(f"{stamp}\n" for stamp in STAMPS[:10]))
    answers = [None, 6, 2, 3, None, 5, 6, 7, 8, 9]
    rows = []
    for stamp, match in zip(STAMPS[10:], answers, strict=True):
        if match is None:
            rows.append([stamp, "lost", "", 0])
        else:
            position = POSES[match][:3, 3]
            rows.append([stamp, "localized", STAMPS[match], 1, *position])
    write_csv(
        run / "localization.csv",
        "stamp_ns,state,match_stamp_ns,probability,x,y,z,qx,qy,qz,qw",
        rows,
    )
    metrics = evaluate_run(run, truth)
    assert (metrics["mode"], metrics["recall"]) == ("database_against_query", 0.1)
    result = metrics["relocalization"]
    assert result["time_to_relocalize_s"] == 20
    assert result["right_frames"] == 7
    assert result["wrong_frames"] == 1
    assert result["waits_s"]["count"] == 2
    assert result["waits_s"]["mean"] == 15
    assert result["position_error"]["rmse_m"] < 1e-6


def test_a_match_in_an_earlier_session(tmp_path, truth):
    run = write_run(tmp_path / "run", STAMPS[10:], [pair(10, 0), pair(11, 6)])
    metrics = scored(run, truth)
    assert (metrics["closures"], metrics["false_closures"]) == (2, 1)
    assert any("earlier session" in note for note in metrics["notes"])


@pytest.mark.parametrize("shape", [(20, 20), (10, 10), (10, 9)])
def test_a_similarity_matrix_scores_as_in_scikit_learn(tmp_path, shape):
    rng = np.random.default_rng(0)
    single = shape == (20, 20)
    true = np.eye(*shape, k=-10 if single else 0, dtype=bool)
    similarity = np.round(rng.random(shape) + 0.5 * true, 1)
    np.save(tmp_path / "true.npy", true)
    np.savetxt(tmp_path / "scores.csv", similarity, delimiter=",")
    options = ["--exclude-recent-s", 3] if single else ["--two-sets"]
    vpr(
        "score",
        tmp_path / "scores.csv",
        "--truth",
        tmp_path / "true.npy",
        "--tolerance-frames",
        0,
        "--out",
        tmp_path,
        *options,
    )
    used = np.tri(*shape, k=-4, dtype=bool) if single else np.ones(shape, bool)
    result = json.loads((tmp_path / "metrics.json").read_text())["retrieval"]["multi_match"]
    assert result["average_precision"] == pytest.approx(
        average_precision_score(true[used], similarity[used])
    )


def test_another_systems_closures_and_the_exit_status(tmp_path, truth, capsys):
    (tmp_path / "loops.txt").write_text("0 10\n1 11\n2 17\n")
    write_csv(tmp_path / "pairs.csv", "query,match", [[i + 10, i] for i in range(10)])
    words = ["score", tmp_path / "loops.txt", "--truth", tmp_path / "pairs.csv"]
    assert vpr(*words, "--frames", 20, "--min-recall", 0.2, "--max-false", 1) == 0
    assert vpr(*words, "--frames", 20, "--max-false", 0) == 1
    assert "false_closures is 1, above the limit of 0" in capsys.readouterr().err
    for extra, cause in (
        ([], "--input, or --frames"),
        (["--frames", 20, "--min-recall", 80], "from 0 to 1"),
    ):
        with pytest.raises(InputError, match=cause):
            vpr(*words, *extra)


def test_compare(tmp_path, truth, capsys):
    for name, closures in (
        ("a", [pair(10, 0)]),
        ("b", [pair(10, 0), pair(11, 1), pair(12, 2), pair(13, 8)]),
    ):
        run = write_run(tmp_path / name, STAMPS, closures)
        (run / "metrics.json").write_text(json.dumps(scored(run, truth)))
    assert vpr("compare", tmp_path / "a", tmp_path / "b/metrics.json") == 0
    last_lines = capsys.readouterr().out.splitlines()[-3:]
    rows = [line.replace("|", " ").split()[:4] for line in last_lines]
    assert rows == [
        ["mean", "0.200", "0.875", "0.500"],
        ["best", "0.300", "1.000", "0"],
        ["worst", "0.100", "0.750", "1"],
    ]
    with pytest.raises(InputError, match="score the run first"):
        vpr("compare", tmp_path)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    images = [("/image", 10 * i, grey(10 * i, i)) for i in range(20)]
    bag = write_bag(folder / "bag", images)
    closures = [*(pair(i + 10, i) for i in range(8)), pair(18, 3)]
    run = write_run(folder / "run", STAMPS, closures, [(STAMPS[10], STAMPS[0], 1)])
    for path in (folder / "poses.txt", run / "trajectory.txt", run / "odometry.txt"):
        write_tum(path, STAMPS, POSES)
    np.savez(
        run / "descriptors.npz",
        stamps_ns=STAMPS,
        descriptors=np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]),
    )
    (run / "run.json").write_text(
        json.dumps({"input": HOSTILE, "notes": [HOSTILE], "device": HOSTILE})
    )
    (run / "params.yaml").write_text(HOSTILE)
    evaluate_run(run, str(folder / "poses.txt"), TruthOptions(), open_recording(bag))
    return run / "report.html"


def test_the_report_is_self_contained_and_keeps_names_as_text(report):
    page = Page(report.read_text("utf-8"))
    plots = ["data:image/png;b"] * 5
    thumbnails = ["data:image/jpeg;"] * 6  # of one false closure and two misses
    assert page.sources == plots + thumbnails
    assert page.text.count(HOSTILE) == 5


@pytest.mark.tool
def test_the_report_in_a_browser(report, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [
        browser,
        "--headless",
        "--no-sandbox",
        *offline,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
    ]
    dom = subprocess.run(
        [*command, report.as_uri()], capture_output=True, text=True, check=True, timeout=120
    ).stdout
    page = Page(dom)
    assert len(page.sources) == 11
    assert "False closures (1)" in dom
    assert page.text.count(HOSTILE) == 5


@pytest.mark.data
@pytest.mark.parametrize(
    "name", ["rtabmap_samples", "no_loops", "kitti00", "euroc_v101", "hololens"]
)
def test_closures_score_as_in_the_independent_scorer(tmp_path, name):
    rng = np.random.default_rng(1)
    sequence = DATA / name
    stamps = [frame.stamp_ns for frame in open_recording(sequence).frames()]
    rows = list(csv.reader((sequence / "truth.csv").read_text().splitlines()[1:]))
    pairs = [
        (int(query), int(match))
        for query, match, hard in rows
        if rng.random() < (0.3 if hard == "1" else 0.01)
    ]
    poses = {}
    if (sequence / "groundtruth.txt").exists():
        poses = dict(zip(*read_trajectory(sequence / "groundtruth.txt"), strict=True))
    closures = []
    for query, match in pairs + rng.choice(stamps, (20, 2)).tolist():
        kind = rng.choice(["none", "up_to_scale", "metric"])
        error = rng.normal(0, [0.2] * 3 + [0.04] * 3)
        pose = np.eye(4)
        if poses:
            match_T_query = transforms.between(poses[match], poses[query])
            pose = transforms.perturb(match_T_query, error)
        closures.append(closure(query, match, None if kind == "none" else pose, kind))
    run = write_run(tmp_path / "run", stamps, closures)
    command = [sys.executable, SHARED / "score.py", sequence, run / "closures.csv"]
    expected = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    metrics = scored(run, sequence / "truth.csv")
    metrics |= {"false": metrics["false_closures"], **(metrics["pose"] or {})}
    assert expected == {
        key: round(metrics[key], 2 if key.endswith("deg") else 3) for key in expected
    }
