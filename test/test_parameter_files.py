"""Parameter files and launch arguments that also serve other nodes, and harmful YAML."""

import subprocess
import sys

import pytest
import yaml
from paths import ROOT

from vpr_ros.config import Config, PoseGraphConfig
from vpr_ros.core import parameter_files, parameters
from vpr_ros.core.errors import ConfigError
from vpr_ros.nodes import launch_arguments
from vpr_ros.nodes.common import node_arguments
from vpr_ros.nodes.launch_arguments import COMMON, PARAMETERS, TOPICS, Argument


def section(pattern, **values):
    return yaml.safe_dump({pattern: {"ros__parameters": values}})


@pytest.fixture
def file(tmp_path):
    return tmp_path / "robot.yaml"


def config_of(file, text):
    file.write_text(text)
    return parameters.build(Config, parameter_files.read_file(file, Config, "loop_closure_node"))


def test_other_nodes_settings_for_all_nodes_are_passed_over(file, caplog):
    text = section(
        "/**", wheel_radius=0.1, lidar={"rate": 10}, threads=-1, candidates=5, exclude_recent=3
    )
    text += section("loop_closure_node", device="cpu")
    text += section("/**", device="/dev/video0", map_path="office.yaml", weights="yolo.pt")
    assert config_of(file, text) == Config(candidates=5, device="cpu")
    assert "did you mean 'exclude_recent_s'" in caplog.text
    assert "/dev/video0" in caplog.text
    assert "wheel_radius" not in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (section("loop_closure_node", exclude_recent=3), "did you mean"),
        (section("/**/loop_closure_node", wheel_radius=3), "unknown parameter"),
        (section("/robot/loop_closure_node", device="/dev/video0"), "device must be one of"),
        (section("/**", candidates=0), "candidates must be from"),
    ],
)
def test_our_own_wrong_settings_are_errors(file, text, message):
    with pytest.raises(ConfigError, match=message):
        config_of(file, text)


def doubling(line):
    """Forty anchors, each of which is `line` with the one before in place of every A."""
    text = "a0: &a0 {x: 1}\n"
    for n in range(40):
        value = line.replace("A", f"*a{n}")
        text += f"a{n + 1}: &a{n + 1} {value}\n"
    return text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 500, "levels deep"),
        ("".join(f"{' ' * n}a:\n" for n in range(1000)), "levels deep"),
        ("a: &a\n  b: *a\n", "refers to itself"),
        ("a: &a [*a]\n", "refers to itself"),
        (doubling("{l: A, r: A}"), "expands to more"),
        (doubling("{<<: [A, A]}"), "expands to more"),
        (
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} {{b: *a{n}}}\n" for n in range(2000)),
            "aliases are nested",
        ),
        ("#" * 2_000_000, "larger than"),
        ("a: {b: 1}\n" * 20_000, "has no 'ros__parameters:'"),
        ("a: !!bool x", "does not fit its tag"),
    ],
    ids=range(10),
)
def test_deep_endless_or_huge_yaml_is_refused(file, text, message):
    with pytest.raises(ConfigError, match=message):
        config_of(file, text)


def test_a_deep_value_on_the_command_line_is_refused():
    with pytest.raises(ConfigError, match="levels deep"):
        parameters.read_assignment("robot:=" + "[" * 500)


def test_anchors_tags_dates_tabs_and_further_documents_are_read(file):
    text = "base: &base {candidates: 5}\n"
    text += "loop_closure_node:\n  ros__parameters:\n    <<: *base\n    robot: 2025-01-31\n"
    text += "---\nother:\n  ros__parameters:\n    size: !!python/tuple [1, 2]\t# after a tab\n"
    assert config_of(file, text) == Config(candidates=5, robot="2025-01-31")


def test_a_node_takes_the_sections_for_its_own_namespace(file):
    patterns = [
        "/**",
        "/a/**",
        "/*/loop_closure_node",
        "a/loop_closure_node",
        "/b/loop_closure_node",
        "/*",
    ]
    file.write_text("".join(section(pattern, robot=pattern) for pattern in patterns))
    arguments = [
        "--ros-args",
        "--params-file",
        str(file),
        "-p",
        "robot:=last",
        "-p",
        "other:robot:=theirs",
    ]
    found = node_arguments.settings(arguments, "/a/loop_closure_node")
    assert [setting.value for setting in found] == [*patterns[:4], "last"]
    assert [setting.is_shared for setting in found] == [True, True, False, False, False]


ARGUMENTS = [*COMMON, *TOPICS, *PARAMETERS, Argument("publish_tf", "false", "")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("device", "/dev/video0"),
        ("precision", "fp16"),
        ("queue_size", "0"),
        ("depth", "true"),
        ("weights", "yolo.pt"),
        ("mask", "keepout.yaml"),
        ("vocabulary", "ORBvoc.txt"),
        ("map_path", "office.yaml"),
        ("publish_tf", "true"),
        ("log_level", "2"),
        ("params_file", "nowhere.yaml"),
        ("params_file", str(ROOT / "package.xml")),
    ],
)
def test_another_files_launch_argument_is_ignored_with_a_warning(name, text):
    warnings = []
    visible = {
        name: text,
        "min_evidence": "8",
        "use_sim_time": "True",
        "robot": "007",
        "autostart": "",
    }
    given = launch_arguments.take(ARGUMENTS, visible, [], warnings.append)
    assert given == {"min_evidence": 8.0, "use_sim_time": True, "robot": "007"}
    assert [warning.split()[0] for warning in warnings] == [f"{name}:={text}"]


def test_a_wrong_launch_argument_that_was_passed_to_us_is_an_error():
    with pytest.raises(ConfigError, match="device must be one of"):
        launch_arguments.take(ARGUMENTS, {"device": "tpu"}, ["device"], pytest.fail)


def test_the_localization_nodes_arguments_reach_it_or_are_refused():
    def amcl(**passed):
        given = launch_arguments.take(launch_arguments.LOCALIZATION, passed, passed, pytest.fail)
        return launch_arguments.amcl_parameters(given)

    expected = {"managed": True, "initial_pose": "1 2 3", "publish_tf": True}
    assert amcl(managed="true", initial_pose="1 2 3") == expected
    with pytest.raises(ConfigError, match="x y yaw"):
        amcl(initial_pose="1 2")


def test_the_pose_graph_follows_the_detectors_frame_but_no_one_elses_publish_tf(file):
    file.write_text(
        section("/**", publish_tf=True) + section("/a/loop_closure_node", map_frame="site")
    )
    given = {"params_file": str(file), "full_namespace": "/a"}
    assert pose_graph_parameters(given) == {
        "publish_tf": False,
        "map_frame": "site",
    }
    file.write_text(section("/**/pose_graph_node", publish_tf=True, map_frame="own"))
    assert pose_graph_parameters(given) == {"publish_tf": True, "map_frame": "own"}
    assert pose_graph_parameters(given | {"map_frame": "given"})["map_frame"] == "given"


def test_the_launch_files_need_no_library_from_pip():
    """`ros2` starts the system's Python, whichever virtual environment is active."""
    code = (
        "import sys; import vpr_ros.nodes.launch_arguments;"
        "assert not {'numpy', 'scipy', 'cv2', 'huggingface_hub'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def pose_graph_parameters(given):
    return launch_arguments.companion_parameters(given, "pose_graph_node", PoseGraphConfig)


@pytest.mark.parametrize("value", ["true", "lidar.yaml", "package://camera/front.yaml"])
def test_another_nodes_calibration_is_not_taken_for_ours(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lidar.yaml").write_text("lasers: []")
    warnings = []
    arguments = launch_arguments.PARAMETERS
    assert not launch_arguments.take(arguments, {"calibration": value}, [], warnings.append)
    assert warnings
