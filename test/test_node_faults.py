"""The nodes among other people's nodes, files and failures, over real DDS."""

import subprocess
import sys
from contextlib import closing

import pytest
from paths import ROOT
from sequences import CALIBRATION, simulated

from vpr_ros.features.view import View
from vpr_ros.maps.map_file import MapFile
from vpr_ros.nodes.common.processes import running
from vpr_ros.simulation import write_demo

pytestmark = pytest.mark.ros


def last_words(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]


def test_any_failure_to_start_gives_its_cause():
    code = (
        "import sys; from vpr_ros.nodes.entry import start;"
        "sys.modules['numba'] = None;"  # as if it were not installed
        "sys.exit(start('loop_closure'))"
    )
    cause = last_words(sys.executable, "-c", code)
    assert "could not start: ModuleNotFoundError" in cause
    assert "numba" in cause


@pytest.mark.parametrize("node", ["loop_closure", "evaluator", "pose_graph", "rtabmap_adapter"])
def test_a_node_without_its_libraries_says_so(node):
    assert "No module named" in last_words(sys.executable, "-S", ROOT / f"scripts/{node}_node")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 500, "levels deep"),
        ("/**: &a\n  ros__parameters: *a\n", "refers to itself"),
        ("loop_closure_node:\n  ros__parameters:\n    candidate: 3\n", "did you mean 'candidates'"),
        ("candidates: 3\n", "ROS cannot start"),
    ],
    ids=range(4),
)
def test_a_wrong_parameter_file_gives_one_line(text, message, tmp_path):
    (tmp_path / "p.yaml").write_text(text)
    assert message in last_words(
        "loop_closure_node", "--ros-args", "--params-file", tmp_path / "p.yaml"
    )


def test_a_robots_parameter_file_with_other_nodes_keys(peer, tmp_path):
    (tmp_path / "robot.yaml").write_text(
        "/**:\n  ros__parameters:\n"
        "    {wheel_radius: 0.1, lidar: {rate: 10}, device: /dev/video0, candidates: 5}\n"
        "/**/loop_closure_node:\n  ros__parameters: {autostart: false, min_inliers: 30}\n"
    )
    (tmp_path / "later.yaml").write_text("/**:\n  ros__parameters: {min_inliers: 40}\n")
    files = [tmp_path / "robot.yaml", tmp_path / "later.yaml"]
    with running("loop_closure", {}, peer.remap, files):
        assert peer.parameters("device", "candidates", "min_inliers") == ["auto", 5, 40]


FAILS_ON_THE_SECOND_KEYFRAME = """
import itertools, sys
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.nodes.entry import start
search = PlaceMap.by_words
calls = itertools.count()

def failing_search(*arguments):
    return 1 / 0 if next(calls) == 1 else search(*arguments)

PlaceMap.by_words = failing_search
sys.exit(start("loop_closure"))
"""


def test_an_error_in_a_frame_is_reported_and_the_scratch_map_lives_on(peer, tmp_path):
    from sensor_msgs.msg import Image
    from vpr_ros.srv import SaveMap

    arguments = ["--ros-args", "-p", "global_descriptor:=none", "-r", *peer.remap]
    with subprocess.Popen([sys.executable, "-c", FAILS_ON_THE_SECOND_KEYFRAME, *arguments]) as node:
        try:
            peer.connect(image=Image)
            peer.play(simulated()[:4])

            def is_reported():
                status = peer.status()
                return status.get("failed") == "1" and "ZeroDivisionError" in status["message"]

            peer.until(is_reported)
            assert peer.call(SaveMap, "save_map", path=str(tmp_path / "map")).success
        finally:
            node.terminate()
    assert node.returncode == 0
    assert [outcome.is_keyframe for outcome in peer.outcomes] == [True, False, True, True]
    assert peer.outcomes[1].outcome == "failed"
    assert peer.outcomes[1].detail == "ZeroDivisionError: division by zero"
    with closing(MapFile(tmp_path / "map", writable=False)) as file:
        assert len(file.keyframes) == 3


@pytest.mark.slow
def test_a_volatile_publisher_does_not_hide_a_latched_one(peer, tmp_path):
    """camera_info is subscribed to in the same way as /tf_static, which would need tf2_msgs."""
    from graph import camera_info_message
    from sensor_msgs.msg import CameraInfo, Image

    from vpr_ros.nodes.common.qos import latched

    calibration = camera_info_message(CALIBRATION)
    peer.node.create_publisher(CameraInfo, "camera_info", 1)
    peer.node.create_publisher(CameraInfo, "camera_info", latched(1)).publish(calibration)
    settings = {"sync_wait_s": 10.0, "map_path": tmp_path / "map", "autostart": False}
    with running("loop_closure", settings, peer.remap):
        peer.change_state("configure", "activate")  # It knows both publishers when it subscribes.
        peer.connect(image=Image)
        peer.play(simulated()[:1])
    with closing(MapFile(tmp_path / "map", writable=False)) as file:
        assert View.from_bytes(file.view_bytes(file.keyframes[0])).features.focal_px > 0


def test_the_evaluator_keeps_the_truth_in_its_output_folder(tmp_path):
    write_demo(tmp_path, laps=0.1, frames_per_lap=40, size=(160, 120))
    truth = (tmp_path / "groundtruth.txt").rename(tmp_path / "trajectory.txt")
    parameters = ["-p", f"bag:={tmp_path}/bag", "-p", f"truth:={truth}", "-p", f"out:={tmp_path}"]
    assert "trajectory.txt is an input" in last_words("evaluator_node", "--ros-args", *parameters)


MEMORY_OVER_CYCLES = """
import ctypes, rclpy
from vpr_ros.bench.harness import memory_mb
from vpr_ros.nodes.loop_closure.node import LoopClosureNode
rclpy.init()
node = LoopClosureNode()
for _ in range(11):
    assert node.trigger_configure().name == node.trigger_cleanup().name == "SUCCESS"
    ctypes.CDLL(None).malloc_trim(0)  # What malloc merely holds on to is no leak.
    print(memory_mb())
"""


@pytest.mark.slow
def test_configuring_again_and_again_leaks_no_memory():
    output = subprocess.run(
        [sys.executable, "-c", MEMORY_OVER_CYCLES], capture_output=True, check=True
    ).stdout
    sizes_mb = [float(line) for line in output.split()]
    assert sizes_mb[-1] / sizes_mb[2] < 1.04
