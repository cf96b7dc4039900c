"""`--out` replaces only what an earlier run wrote."""

import shutil
import subprocess
import sys

import pytest

from vpr_ros.cli.main import main
from vpr_ros.core.errors import InputError
from vpr_ros.io.output_folder import RUN_FILES, OutputFolder
from vpr_ros.simulation import write_demo

QUICK = ["-p", "global_descriptor:=none"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder, laps=0.1, frames_per_lap=40, size=(160, 120))
    return folder


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def detect(demo, out, *options):
    return main(["detect", str(demo / "bag"), "--out", str(out), *QUICK, *map(str, options)])


def evaluate(demo, out, truth):
    return main(["evaluate", str(demo / "bag"), "--out", str(out), "--truth", str(truth), *QUICK])


def test_the_truth_is_never_replaced(demo, tmp_path, capsys):
    shutil.copy(demo / "groundtruth.txt", tmp_path / "trajectory.txt")
    before = contents(tmp_path)
    assert evaluate(demo, tmp_path, tmp_path / "trajectory.txt") == 2
    assert "trajectory.txt is an input" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "name", ["trajectory.txt", "params.yaml", "run.json", "report.html", "localization.csv"]
)
def test_a_users_file_with_one_of_our_names_is_kept(demo, tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert detect(demo, tmp_path) == 2
    assert name in capsys.readouterr().err
    assert contents(tmp_path) == {name: b"mine"}


def test_a_new_run_replaces_all_of_the_earlier_one_and_nothing_else(demo, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert evaluate(demo, tmp_path, demo / "groundtruth.txt") == 0
    truth = str(demo / "groundtruth.txt")
    assert main(["score", str(tmp_path), "--truth", truth, "--radius-m", "2"]) == 0
    assert {"trajectory.txt", "report.html"} <= contents(tmp_path).keys()
    assert detect(demo, tmp_path, "--odom-topic", "none") == 0
    expected = {
        ".vpr_checksums",
        "notes.txt",
        "closures.csv",
        "frames.csv",
        "candidates.csv",
        "descriptor_ranking.csv",
        "tree_ranking.csv",
        "params.yaml",
        "run.json",
    }
    assert contents(tmp_path).keys() == expected
    check = subprocess.run(["sha256sum", "--check", "--quiet", ".vpr_checksums"], cwd=tmp_path)
    assert check.returncode == 0


def test_an_earlier_result_is_kept_if_it_was_edited_or_is_now_an_input(demo, tmp_path):
    out = tmp_path / "out"
    assert detect(demo, out) == 0
    assert detect(demo, out, "--params", out / "params.yaml") == 0
    before = contents(out)
    (tmp_path / "link.txt").symlink_to(out / "trajectory.txt")
    assert evaluate(demo, out, tmp_path / "link.txt") == 2
    assert detect(demo, out, "--map", tmp_path / "map", "--poses", out / "odometry.txt") == 2
    assert detect(demo, out, "--params", out / "params.yaml", "-p", "candidates:=3") == 2
    assert contents(out) == before
    (out / "params.yaml").write_bytes(before["params.yaml"] + b"# tuned for the dock\n")
    assert detect(demo, out) == 2
    assert b"dock" in contents(out)["params.yaml"]


def test_scoring_keeps_a_users_report(demo, tmp_path):
    assert detect(demo, tmp_path) == 0
    (tmp_path / "report.html").write_text("mine")
    assert main(["score", str(tmp_path), "--truth", str(demo / "groundtruth.txt")]) == 2
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    with (
        pytest.raises(InputError, match=r"run\.json"),
        OutputFolder(tmp_path, RUN_FILES).replacing() as folder,
    ):
        (folder / "run.json").write_text("ours")
        (tmp_path / "run.json").write_text("mine")
    assert contents(tmp_path) == {"run.json": b"mine"}


KILLED_WHILE_MOVING = """
import os, sys, pathlib
from vpr_ros.io.output_folder import *
left = [int(sys.argv[2])]
def kill(event, _):
    left[0] -= event == "os.rename"
    if left[0] < 0:
        os._exit(9)
sys.addaudithook(kill)
with OutputFolder(pathlib.Path(sys.argv[1]), RUN_FILES).replacing() as folder:
    for name in RUN_FILES[:2]:
        (folder / name).write_text(sys.argv[2])
"""


def test_a_killed_run_does_not_block_the_next(tmp_path):
    statuses = [
        subprocess.run([sys.executable, "-c", KILLED_WHILE_MOVING, tmp_path, str(moves)]).returncode
        for moves in (9, 0, 1, 2, 3, 8)
    ]
    assert statuses == [0, 9, 9, 9, 9, 0]
    assert (tmp_path / "closures.csv").read_text() == "8"
