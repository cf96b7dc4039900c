"""The systemd unit and its example settings."""

import re
import shlex
import shutil
import subprocess

import pytest
from paths import ROOT

from vpr_ros.nodes.launch_arguments import COMMON, PARAMETERS, TOPICS

UNIT = (ROOT / "config/vpr_ros.service").read_text()
SETTINGS = (ROOT / "config/vpr_ros.env").read_text()
LAUNCH_SIGKILL_TIMEOUT_S = 5  # launch's default, which runs after sigterm_timeout


def assignments(text):
    joined = text.replace("\\\n", "")
    return dict(re.findall(r"^(\w+)=(.*)$", joined, re.MULTILINE))


def complaints(unit, folder):
    """systemd-analyze succeeds despite a line that it ignores, so its output counts too."""
    program = shutil.which("systemd-analyze") or pytest.skip("systemd-analyze is not installed")
    path = folder / "vpr_ros.service"
    path.write_text(unit)
    done = subprocess.run([program, "verify", path], capture_output=True, text=True)
    lines = done.stderr.splitlines()
    if done.returncode:
        return lines or ["failed without a word"]
    return [line for line in lines if path.name in line]  # It also reads the machine's own units.


@pytest.mark.tool
def test_systemd_accepts_the_unit_but_not_a_misspelt_one(tmp_path):
    assert complaints(UNIT, tmp_path) == []
    assert complaints(UNIT.replace("KillSignal=", "KilSignal="), tmp_path)


def test_the_settings_give_what_the_command_reads():
    read = set(re.findall(r"\$(VPR_\w+)", assignments(UNIT)["ExecStart"]))
    given = {name for name in assignments(SETTINGS) if name.startswith("VPR_")}
    assert read == given


def test_the_settings_name_a_launch_file_and_its_arguments():
    settings = assignments(SETTINGS)
    assert (ROOT / "launch" / settings["VPR_LAUNCH_FILE"]).is_file()

    (arguments,) = shlex.split(settings["VPR_ARGUMENTS"])
    names = {argument.partition(":=")[0] for argument in arguments.split()}
    shared = {argument.name for argument in (*COMMON, *TOPICS, *PARAMETERS)}
    assert names - shared == {"publish_tf"}


def test_systemd_waits_longer_than_launch():
    unit = assignments(UNIT)
    sigterm_timeout_s = int(re.search(r"sigterm_timeout:=(\d+)", unit["ExecStart"])[1])
    assert int(unit["TimeoutStopSec"]) > sigterm_timeout_s + LAUNCH_SIGKILL_TIMEOUT_S
