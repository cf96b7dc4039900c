import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from paths import DATA, ROOT
from sequences import rows, simulated

from vpr_ros.apps import parameter_reference as reference
from vpr_ros.cli.main import main
from vpr_ros.config import Config
from vpr_ros.core import parameter_files, parameters


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("images")
    for number, frame in enumerate(simulated()):
        cv2.imwrite(str(path / f"{number}.jpg"), frame.image())
    return str(path)


def test_evaluate_scores_a_folder_and_thresholds_set_the_status(folder, tmp_path):
    ahead = np.subtract.outer(np.arange(52), np.arange(52))
    np.save(tmp_path / "truth.npy", ahead == 40)
    command = [
        "evaluate",
        folder,
        "--truth",
        str(tmp_path / "truth.npy"),
        "--out",
        str(tmp_path / "out"),
    ]
    assert main([*command, "--min-recall", "0.9", "--max-false", "0"]) == 0
    assert json.loads((tmp_path / "out/metrics.json").read_text())["recall"] == 1
    assert "<html" in (tmp_path / "out/report.html").read_text()
    assert (
        main([*command, "--min-recall", "0.9", "-p", "min_evidence:=50", "-p", "min_inliers:=500"])
        == 1
    )


def test_a_trained_vocabulary_and_a_runs_own_parameter_file(folder, tmp_path):
    words = str(tmp_path / "words.npz")
    assert (
        main(["vocab", "train", folder, "--out", words, "--end", "30", "-p", "tree_depth:=3"]) == 0
    )
    assert main(["vocab", "train", folder, "--out", words]) == 2
    assert (
        main(
            [
                "detect",
                folder,
                "--out",
                str(tmp_path / "a"),
                "-p",
                f"vocabulary:={words}",
                "-p",
                "global_descriptor:=none",
            ]
        )
        == 0
    )
    assert (
        main(
            [
                "detect",
                folder,
                "--out",
                str(tmp_path / "b"),
                "--params",
                str(tmp_path / "a/params.yaml"),
            ]
        )
        == 0
    )
    assert len(rows(tmp_path / "a/closures.csv")) >= 11
    assert (tmp_path / "a/closures.csv").read_bytes() == (tmp_path / "b/closures.csv").read_bytes()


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
    assert main(["detect", folder, "--out", str(tmp_path), "-p", assignment]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "node",
    ["loop_closure_node:", "/**:", "/robot/loop_closure_node:", "robot:\r\n loop_closure_node:"],
)
def test_parameter_files_as_people_save_them(tmp_path, encoding, node):
    text = f"{node}\r\n  ros__parameters:\r\n    exclude_recent_s: 1e1\r\n    use_sim_time: true\r\n    rectified: yes\r\n"
    (tmp_path / "p.yaml").write_bytes(
        (text + "other:\r\n  ros__parameters:\r\n    speed: 3\r\n").encode(encoding)
    )
    config = parameters.build(
        Config, parameter_files.read_file(tmp_path / "p.yaml", Config, "loop_closure_node")
    )
    assert config == Config(exclude_recent_s=10.0, rectified="yes")


def test_the_shipped_parameter_file_holds_defaults_and_the_reference_is_current():
    assert (
        parameters.build(
            Config,
            parameter_files.read_file(
                ROOT / "config/loop_closure.yaml", Config, "loop_closure_node"
            ),
        )
        == Config()
    )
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
    assert (
        main(
            [
                "detect",
                str(DATA / "bags" / bag),
                "--out",
                str(tmp_path / "out"),
                "--map",
                str(tmp_path / "map"),
            ]
        )
        == 2
    )
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_doctor_finds_missing_weights(tmp_path, capsys):
    assert main(["doctor", "-p", f"weights:={tmp_path}"]) == 1
    report = capsys.readouterr().out
    assert "ok   faiss-cpu" in report
    assert "FAIL weights" in report
    assert "To mend" in report


def test_only_the_nodes_import_ros():
    code = (
        "import importlib, pkgutil, sys, vpr_ros\n"
        "names = [m.name for m in pkgutil.walk_packages(vpr_ros.__path__[:1], 'vpr_ros.')]\n"
        "[importlib.import_module(name) for name in names if '.nodes' not in name and '__main__' not in name]\n"
        "assert len(names) > 80 and not [m for m in sys.modules if m == 'rclpy' or m.endswith('_msgs')]"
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
def test_benchmarks_run(folder, capsys, what, keyframes, end_s, expected):
    assert (
        main(["bench", folder, "--what", what, "--keyframes", str(keyframes), "--end", str(end_s)])
        == 0
    )
    assert expected in capsys.readouterr().out
