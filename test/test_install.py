"""The commands of docs/install.md, outside the checkout, ending with closures from a real bag."""

import ast
import platform
import re
import shutil

import pytest
from installations import HUMBLE, JAZZY, NEWEST, Machine, documented_commands, resolve_for_arm
from packaging.requirements import Requirement
from paths import DATA, ROOT
from sequences import rows, score

pytestmark = [pytest.mark.install, pytest.mark.slow]
EUROC = DATA / "euroc_v101"


@pytest.fixture
def home(tmp_path):
    if not shutil.which("micromamba") or platform.machine() != "x86_64":
        pytest.skip("needs micromamba on x86-64")
    yield tmp_path
    shutil.rmtree(tmp_path)


def assert_closes_loops(run):
    result = score("euroc_v101", run / "closures.csv")
    assert result["false"] == 0
    assert result["recall"] >= 0.95
    assert result["metric_recall"] >= 0.9
    assert result["median_error_m"] <= 0.025


def assert_command_line_works(machine, *activation):
    released_map = shutil.copy(DATA / "maps/format_1_euroc.vpr", machine.home)
    output = machine.shell(
        *activation,
        f"vpr evaluate {EUROC} --truth {EUROC}/truth.csv --map ~/site.vpr --out ~/cli"
        " --max-trajectory-error-m 0.055",
        f"vpr localize {EUROC}/bag --start 75 --map {released_map} --out ~/fixes",
        "vpr doctor",
    )
    assert_closes_loops(machine.home / "cli")
    assert list(machine.home.glob("vpr_venv/lib/*/site-packages/vpr_ros/py.typed"))
    assert len(rows(machine.home / "fixes/closures.csv")) >= 32
    assert "runs on cpu in int8" in output or "runs on cuda" in output
    assert "Warning" not in output


@pytest.mark.data
@pytest.mark.parametrize("distribution", [HUMBLE, JAZZY], ids=["humble", "jazzy"])
def test_on_a_robot(distribution, home):
    machine = Machine(home, distribution)
    machine.add_ros()
    # add_ros stands for the first command, and the wheels have neither rosdep nor ros2.
    commands = [
        c
        for c in documented_commands("On a robot")
        if not c.startswith(("source /opt", "rosdep", "ros2"))
    ]
    machine.shell(next(command for command in commands if "-m venv" in command))
    machine.add_torch(home / "vpr_venv")
    output = machine.shell(*commands)
    assert "dependency conflicts" not in output

    workspace, venv = "source ~/ws/install/setup.bash", "source ~/vpr_venv/bin/activate"
    nodes = "~/ws/install/vpr_ros/lib/vpr_ros"
    outside = machine.shell(workspace, f"{nodes}/loop_closure_node", check=False)
    assert "no virtual environment is active" in outside
    assert "Traceback" not in outside

    machine.shell(
        workspace,
        venv,
        f"{nodes}/loop_closure_node & trap 'kill $!' EXIT",
        f"{nodes}/evaluator_node --ros-args -p bag:={EUROC}/bag"
        f" -p truth:={EUROC}/truth.csv -p out:=nodes",
    )
    assert_closes_loops(home / "nodes")
    assert (home / "nodes/trajectory.txt").exists()
    assert_command_line_works(machine, workspace, venv)


@pytest.mark.data
def test_without_ros_on_the_newest_of_everything(home):
    machine = Machine(home, NEWEST)
    commands = documented_commands("Without ROS")
    machine.shell(next(command for command in commands if "-m venv" in command))
    machine.add_torch(home / "vpr_venv")
    machine.shell(f"cd {machine.source}", *commands)
    shutil.rmtree(machine.source)
    assert_command_line_works(machine, "source ~/vpr_venv/bin/activate")


@pytest.mark.parametrize("distribution", [HUMBLE, JAZZY, NEWEST], ids=["humble", "jazzy", "newest"])
def test_every_requirement_has_a_wheel_for_arm(distribution, tmp_path):
    names = re.findall(r"^([\w-]+)==", resolve_for_arm(distribution, tmp_path), re.MULTILINE)
    assert {"torch", "numba", "av", "gtsam", "faiss-cpu", "opencv-python-headless"} <= set(names)


def test_jetpacks_torch_is_accepted():
    texts = [
        node.value
        for node in ast.walk(ast.parse((ROOT / "setup.py").read_text()))
        if type(node) is ast.Constant
    ]
    (torch,) = (Requirement(text) for text in texts if text.startswith("torch"))
    assert torch.specifier.contains("2.5.0a0+872d972e41.nv24.8", prereleases=True)
