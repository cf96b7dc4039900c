import json
import subprocess
import sys
import textwrap

import cv2
import numpy as np
import pytest
from paths import DATA, ROOT
from run_folders import benchmark
from sequences import rows, simulated

from vpr_ros.cli.main import main
from vpr_ros.config import Config
from vpr_ros.core import parameter_files, parameters
from vpr_ros.maps.database import Database
from vpr_ros.tools import parameter_reference as reference


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("images")
    for number, frame in enumerate(simulated()):
        cv2.imwrite(str(path / f"{number}.jpg"), frame.image())
    return str(path)


def vpr(*words):
    """Run the command, and return its exit status."""
    return main([str(word) for word in words])


def read_config(path):
    values = parameter_files.read_file(path, Config, "loop_closure_node")
    return parameters.build(Config, values)


def test_evaluate_scores_a_folder_and_thresholds_set_the_status(folder, tmp_path):
    truth = tmp_path / "truth.npy"
    out = tmp_path / "out"
    ahead = np.subtract.outer(np.arange(52), np.arange(52))
    np.save(truth, ahead == 40)
    command = ["evaluate", folder, "--truth", truth, "--out", out, "--min-recall", "0.9"]

    assert vpr(*command, "--max-false", "0") == 0
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["recall"] == 1
    assert "<html" in (out / "report.html").read_text()

    assert vpr(*command, "-p", "min_evidence:=50", "-p", "min_inliers:=500") == 1


def test_a_trained_vocabulary_and_a_runs_own_parameter_file(folder, tmp_path):
    words = tmp_path / "words.npz"
    train = ["vocab", "train", folder, "--out", words]
    assert vpr(*train, "--end", "30", "-p", "tree_depth:=3") == 0
    assert vpr(*train) == 2

    first = tmp_path / "a"
    tree_alone = ["-p", f"vocabulary:={words}", "-p", "global_descriptor:=none"]
    assert vpr("detect", folder, "--out", first, *tree_alone) == 0
    assert len(rows(first / "closures.csv")) >= 11

    second = tmp_path / "b"
    assert vpr("detect", folder, "--out", second, "--params", first / "params.yaml") == 0
    assert (first / "closures.csv").read_bytes() == (second / "closures.csv").read_bytes()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("exclude_recent:=3", "did you mean 'exclude_recent_s'"),
        ("candidates:=0", "candidates must be from 2"),
        ("candidates:=2.5", "candidates must be a whole number"),
        ("min_evidence:=.nan", "min_evidence must be a number"),
        ("device:=tpu", "device must be one of"),
        ("device=cpu", "name:=value"),
        ("camera_mounting:=0 0 0", "camera_mounting must be"),
        ("mask:=nowhere.png", "nowhere.png is not an image"),
    ],
)
def test_a_wrong_parameter_is_named(folder, tmp_path, capsys, assignment, message):
    assert vpr("detect", folder, "--out", tmp_path, "-p", assignment) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "node",
    ["loop_closure_node:", "/**:", "/robot/loop_closure_node:", "robot:\r\n loop_closure_node:"],
)
def test_parameter_files_as_people_save_them(tmp_path, encoding, node):
    text = (
        f"{node}\r\n"
        "  ros__parameters:\r\n"
        "    exclude_recent_s: 1e1\r\n"
        "    use_sim_time: true\r\n"
        "    rectified: yes\r\n"
        "other:\r\n"
        "  ros__parameters:\r\n"
        "    speed: 3\r\n"
    )
    path = tmp_path / "p.yaml"
    path.write_bytes(text.encode(encoding))
    assert read_config(path) == Config(exclude_recent_s=10.0, rectified="yes")


def test_the_shipped_parameter_file_holds_defaults_and_the_reference_is_current():
    assert read_config(ROOT / "config/loop_closure.yaml") == Config()
    assert (ROOT / "docs/parameters.md").read_text() == reference.page(), "run `make docs`"


@pytest.mark.data
@pytest.mark.parametrize(
    "bag",
    [
        "bagel/mcap_zstd",
        "evo/tf_example",
        "rosbag2/empty_bag",
        "rosbags-rs/test_bag_mcap",
        "ctu/raw.bag",
    ],
)
def test_unusable_input_gives_one_line_and_leaves_nothing(bag, tmp_path, capsys):
    path = DATA / "bags" / bag
    assert vpr("detect", path, "--out", tmp_path / "out", "--map", tmp_path / "map") == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_an_unwritten_map_fails_the_run_and_says_where_the_closures_are(
    folder, tmp_path, capsys, monkeypatch
):
    close = Database.close

    def close_with_a_problem(database):
        close(database)
        database.problem = "the disk is full"

    monkeypatch.setattr(Database, "close", close_with_a_problem)
    out = tmp_path / "out"
    quick = ["--end", "2", "-p", "global_descriptor:=none"]

    assert vpr("detect", folder, "--out", out, "--map", tmp_path / "map", *quick) == 2
    assert capsys.readouterr().err == f"vpr: error: the disk is full; the closures are in {out}\n"
    assert (out / "closures.csv").exists()


def test_doctor_finds_missing_weights(tmp_path, capsys):
    assert vpr("doctor", "-p", f"weights:={tmp_path}") == 1
    report = capsys.readouterr().out
    assert "ok   faiss-cpu" in report
    assert "FAIL weights" in report
    assert "To mend" in report


def test_only_the_nodes_import_ros():
    code = textwrap.dedent("""
        import importlib, pkgutil, sys, vpr_ros

        modules = pkgutil.walk_packages(vpr_ros.__path__[:1], "vpr_ros.")
        names = [module.name for module in modules]
        assert len(names) > 80
        for name in names:
            if ".nodes" not in name and "__main__" not in name:
                importlib.import_module(name)
        assert not [name for name in sys.modules if name == "rclpy" or name.endswith("_msgs")]
    """)
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_detector_on_a_file_loads_none_of_the_fleet():
    code = (
        "import sys, vpr_ros; vpr_ros.LoopDetector(global_descriptor='none').close();"
        "assert not [name for name in sys.modules if 'vpr_ros.fleet' in name or 'psycopg' in name]"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    ("what", "keyframes", "end_s", "expected"),
    [
        ("index", 5000, 52, "| 5000 |"),
        ("tree", 200, 52, "| 200 |"),
        ("ukbench", 1, 4, "grown online"),
    ],
)
@pytest.mark.slow
def test_benchmarks_run(folder, what, keyframes, end_s, expected):
    assert expected in benchmark(what, folder, "--keyframes", keyframes, "--end", end_s)
