"""examples/kiss_icp_loops.py with the real KISS-ICP, scored by the real evo."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys

import pytest
from paths import ROOT

from vpr_ros.simulation import write_demo

pytestmark = [pytest.mark.slow, pytest.mark.tool]


@pytest.fixture(autouse=True)
def installed():
    if not (importlib.util.find_spec("kiss_icp") and shutil.which("evo_ape")):
        pytest.skip("kiss-icp or evo is not installed: see requirements/dev.txt")


def run_example(folder):
    command = [sys.executable, ROOT / "examples/kiss_icp_loops.py", folder / "bag", folder / "out"]
    return subprocess.run(command, capture_output=True, text=True)


def error_m(folder, name):
    """The RMSE of the positions, after a rigid alignment."""
    command = ["evo_ape", "tum", folder / "groundtruth.txt", folder / "out" / name, "--align"]
    environment = os.environ | {"HOME": str(folder)}  # evo writes its settings there.
    output = subprocess.check_output(command, env=environment, text=True)
    return float(re.search(r"rmse\s+(\S+)", output)[1])


def test_closures_lower_the_error_of_kiss_icp(tmp_path):
    write_demo(tmp_path)
    done = run_example(tmp_path)
    assert done.returncode == 0, done.stderr

    before_m = error_m(tmp_path, "before.txt")
    after_m = error_m(tmp_path, "after.txt")
    assert before_m < 1.0, "KISS-ICP has lost its way, so the comparison means nothing"
    assert after_m < before_m / 2


def test_a_bag_without_depth_is_refused(tmp_path):
    write_demo(tmp_path, laps=0.05, size=(160, 120), depth=False)
    done = run_example(tmp_path)
    assert done.returncode == 1
    assert "has both depth and camera_info" in done.stderr
    assert not (tmp_path / "out").exists()
