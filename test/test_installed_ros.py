"""What needs packages that only a full ROS 2 installation has: launch, ros2cli and tf2_msgs."""

import dataclasses
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
from sequences import camera_pose, run, simulated

from vpr_ros.config import Config
from vpr_ros.core import transforms as tf
from vpr_ros.maps.map_file import MapFile
from vpr_ros.nodes.common.processes import running
from vpr_ros.simulation import camera_mounting, write_demo

needs_launch = pytest.mark.skipif(not shutil.which("ros2"), reason="ros2 launch is not installed")


@contextmanager
def launched(name, *arguments, **options):
    """`name` is that of one of our launch files, or the path of another."""
    file = ["vpr_ros", f"{name}.launch.py"] if isinstance(name, str) else [name]
    with subprocess.Popen(
        ["ros2", "launch", *file, *arguments], start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)


@needs_launch
def test_loop_closure_launch(peer):
    from nav_msgs.msg import Odometry, Path
    from sensor_msgs.msg import Image

    paths = peer.listen(Path, "corrected_path")
    arguments = (
        f"namespace:={peer.namespace}",
        f"image:={peer.namespace}/image",
        "camera_mounting:=0 0 1 0 0 0 1",
    )
    with launched("loop_closure", *arguments, "pose_graph:=true") as process:
        peer.connect(image=Image, odom=Odometry)
        peer.play(simulated()[:3])
        peer.until(lambda: paths and len(paths[-1].poses) == 3)
    assert process.returncode == 0


@needs_launch
def test_relocalization_launch(peer, tmp_path):
    from sensor_msgs.msg import Image

    with launched("relocalization", f"map_path:={tmp_path}/map") as process:
        assert process.wait(60) != 0
    run(simulated()[:8], map_path=str(tmp_path / "map"))
    with launched("relocalization", f"namespace:={peer.namespace}", f"map_path:={tmp_path}/map"):
        peer.connect(image=Image)
        peer.play(simulated()[41:44])
    assert peer.outcomes[-1].outcome == "closure"


@needs_launch
def test_nav2s_commander_takes_us_for_amcl(peer, tmp_path):
    pytest.importorskip("nav2_simple_commander", reason="Nav2's commander is not installed")
    from bond.msg import Status
    from nav_msgs.msg import Odometry
    from sensor_msgs.msg import CameraInfo, Image

    run(simulated()[:8], map_path=str(tmp_path / "map"))
    beats = peer.listen(Status, "bond")
    arguments = [f"namespace:={peer.namespace}", f"map_path:={tmp_path}/map"]
    script = (  # The detector stands in for the navigator, which is a lifecycle node too.
        "import rclpy; from nav2_simple_commander.robot_navigator import BasicNavigator;"
        f"rclpy.init(); commander = BasicNavigator(namespace={peer.namespace!r});"
        "commander.waitUntilNav2Active(navigator='loop_closure_node')"
    )
    with launched("nav2_localization", *arguments, f"camera_mounting:={mounting_text()}"):
        peer.connect(image=Image, camera_info=CameraInfo, depth=Image, odom=Odometry)
        peer.until_heard_by("amcl", "odom")
        peer.play(simulated()[41:45])
        subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
        assert peer.until(lambda: beats)[-1].id == "amcl"


def mounting_text():
    return " ".join(map(str, tf.to_xyz_quat(camera_mounting())))


@needs_launch
def test_evaluate_launch(tmp_path):
    write_demo(tmp_path, laps=1.25, frames_per_lap=40)
    arguments = [
        f"bag:={tmp_path}/bag",
        f"truth:={tmp_path}/groundtruth.txt",
        f"out:={tmp_path}/out",
    ]
    for options, fails in (("--max-false 0", False), ("--max-median-ms 0.001", True)):
        with launched("evaluate", *arguments, f"options:={options}") as process:
            assert bool(process.wait(200)) == fails
    assert json.loads((tmp_path / "out/metrics.json").read_text())["recall"] > 0.9


def parent_file(folder, passed):
    """A robot's launch file, which includes ours and then one with Nav2's arguments."""
    (folder / "nav2.launch.xml").write_text(
        """<launch>
          <arg name="params_file" default="nav2.yaml"/>
          <arg name="autostart" default="true"/>
          <arg name="use_sim_time" default="True"/>
          <arg name="log_level" default="warn"/>
          <executable output="screen" cmd="echo NAV2 $(var params_file) $(var autostart)
            $(var use_sim_time) $(var log_level) $(var device)"/>
        </launch>"""
    )
    arguments = "".join(f'<arg name="{name}" value="{value}"/>' for name, value in passed.items())
    (folder / "robot.launch.xml").write_text(
        f"""<launch>
          <arg name="device" default="/dev/video0"/>
          <arg name="publish_tf" default="true"/>
          <set_parameter name="wheel_radius" value="0.1"/>
          <set_parameter name="min_inliers" value="25"/>
          <include file="$(find-pkg-share vpr_ros)/launch/loop_closure.launch.py">
            {arguments}
          </include>
          <include file="{folder}/nav2.launch.xml"/>
        </launch>"""
    )
    return folder / "robot.launch.xml"


@needs_launch
def test_included_between_other_launch_files(peer, tmp_path):
    robot = parent_file(tmp_path, {"namespace": peer.namespace, "candidates": 5})
    with (tmp_path / "log").open("w") as log, launched(robot, "max_matches:=2", stdout=log):
        values = peer.parameters("device", "candidates", "max_matches", "min_inliers")
    assert values == ["auto", 5, 2, 25]
    output = (tmp_path / "log").read_text()
    assert "NAV2 nav2.yaml true True warn /dev/video0" in output
    assert "device:=/dev/video0 is taken to be meant for another launch file" in output
    assert "pose_graph_node" not in output


@needs_launch
def test_a_wrong_argument_that_is_passed_to_us_stops_the_launch(tmp_path):
    for target in (
        ["vpr_ros", "loop_closure.launch.py", "device:=tpu"],
        [parent_file(tmp_path, {"device": "tpu"})],
    ):
        result = subprocess.run(
            ["ros2", "launch", *target], capture_output=True, text=True, timeout=60
        )
        assert result.returncode
        assert "device must be one of" in result.stdout


@needs_launch
def test_show_args_gives_the_real_defaults():
    command = ["ros2", "launch", "vpr_ros", "loop_closure.launch.py", "--show-args"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    defaults = dict(re.findall(r"'(\w+)':\n.*\n *\(default: '(.*)'\)", shown))
    for field in dataclasses.fields(Config):
        assert defaults[field.name].lower() == str(field.default).lower()
    assert (defaults["image"], defaults["use_sim_time"]) == ("image", "false")


@needs_launch
@pytest.mark.parametrize("frame", ["site", "from_argument"])
def test_a_robots_parameter_file_and_namespaced_tf(peer, tmp_path, frame):
    """The mounting is latched, and a second publisher on its topic is volatile."""
    from nav_msgs.msg import Odometry
    from sensor_msgs.msg import Image
    from tf2_msgs.msg import TFMessage
    from vpr_ros.msg import Keyframe

    (tmp_path / "robot.yaml").write_text(
        "/**:\n  ros__parameters: {wheel_radius: 0.1}\n"
        "/**/loop_closure_node:\n"
        "  ros__parameters: {map_frame: site, candidates: 5, min_inliers: 30}\n"
        "/**/pose_graph_node:\n  ros__parameters: {publish_tf: true}\n"
    )
    latch_mounting(peer, "tf_static")
    peer.node.create_publisher(TFMessage, "tf_static", 1)
    keyframes = peer.listen(Keyframe, "keyframes")
    transforms = peer.listen(TFMessage, "tf")

    arguments = [
        f"namespace:={peer.namespace}",
        f"params_file:={tmp_path}/robot.yaml",
        "pose_graph:=true",
        "tf:=tf",
        "min_inliers:=40",
    ]
    if frame != "site":
        arguments.append(f"map_frame:={frame}")
    with launched("loop_closure", *arguments):
        peer.connect(image=Image, odom=Odometry)
        peer.until_delivered("tf_static")
        peer.play(simulated()[:2])
        (transform,) = peer.until(lambda: keyframes and transforms)[-1].transforms
        assert peer.parameters("candidates", "min_inliers", "map_frame") == [5, 40, frame]
    assert mounting_error_m(keyframes[0]) < 1e-9
    assert (transform.header.frame_id, transform.child_frame_id) == (frame, "odom")


def test_mounting_from_tf_and_map_to_odom(request):
    TFMessage = pytest.importorskip("tf2_msgs.msg", reason="tf2_msgs is not installed").TFMessage
    from vpr_ros.msg import Keyframe

    peer = request.getfixturevalue("peer")
    latch_mounting(peer, "/tf_static")
    keyframes = peer.listen(Keyframe, "keyframes")
    transforms = peer.listen(TFMessage, "/tf")
    with (
        running("loop_closure", {}, peer.remap),
        running("pose_graph", {"publish_tf": True}, peer.remap),
    ):
        peer.connect_sensors()
        peer.until_delivered("/tf_static")
        peer.play(simulated()[:2])
        (transform,) = peer.until(lambda: keyframes and transforms)[-1].transforms
    assert mounting_error_m(keyframes[0]) < 1e-9
    assert (transform.header.frame_id, transform.child_frame_id) == ("map", "odom")


def transform_message(stamp_ns, parent, child, pose):
    from geometry_msgs.msg import TransformStamped
    from tf2_msgs.msg import TFMessage

    from vpr_ros.nodes.common.conversions import header, to_transform

    link = TransformStamped(
        header=header(stamp_ns, parent), child_frame_id=child, transform=to_transform(pose)
    )
    return TFMessage(transforms=[link])


def test_odometry_and_map_poses_from_tf_alone(request, tmp_path):
    """As beside slam_toolbox. Later, the odometry on tf is another than that on the topic."""
    TFMessage = pytest.importorskip("tf2_msgs.msg", reason="tf2_msgs is not installed").TFMessage
    from nav_msgs.msg import Odometry
    from sensor_msgs.msg import CameraInfo, Image

    def play(frames, links):
        peer.until_delivered("/tf_static")
        for frame in frames:
            for parent, child, pose in links(frame):
                peer.publish("/tf", transform_message(frame.stamp_ns, parent, child, pose))
            peer.until_delivered("/tf")
            peer.play([frame])

    peer = request.getfixturevalue("peer")
    latch_mounting(peer, "/tf_static")
    shift = tf.from_xyz_quat([3, 2, 0, 0, 0, 0.6, 0.8])
    path = tmp_path / "map"
    with running("loop_closure", {"map_path": path, "map_poses_from_tf": True}, peer.remap):
        peer.connect(**{"/tf": TFMessage}, image=Image, camera_info=CameraInfo, depth=Image)
        play(
            simulated()[:8],
            lambda f: [("map", "odom", shift), ("odom", "base_link", f.odom_T_base)],
        )
        peer.forget()
    with closing(MapFile(path, writable=False)) as file:
        for keyframe, frame in zip(file.keyframes, simulated()[:8], strict=True):
            assert keyframe.odometry.odom_T_camera == pytest.approx(camera_pose(frame))
            assert file.poses[keyframe].map_T_camera == pytest.approx(shift @ camera_pose(frame))

    heard = peer.listen(TFMessage, "/tf")

    def is_the_identity():
        links = [each.transforms[0] for each in heard]
        found = [link.transform for link in links if link.header.frame_id == "map"]
        is_upright = found and found[-1].rotation.w == pytest.approx(1, abs=1e-3)
        return is_upright and abs(found[-1].translation.x) < 0.05

    with (
        running("loop_closure", {"map_path": path, "localize_only": True}, peer.remap),
        running("localization", {"publish_tf": True}, peer.remap),
    ):
        peer.connect(odom=Odometry)
        peer.until_heard_by("localization_node", "odom", "/tf", "/tf_static")
        play(simulated()[42:46], lambda f: [("odom", "base_link", shift @ f.odom_T_base)])
        peer.until(is_the_identity)

        def has_stopped():
            """Odometry and the camera have, after the last frame."""
            heard.clear()
            peer.next_status()
            peer.next_status()
            return not heard

        peer.until(has_stopped)


def latch_mounting(peer, topic):
    from geometry_msgs.msg import TransformStamped
    from tf2_msgs.msg import TFMessage

    from vpr_ros.nodes.common.conversions import header, to_transform
    from vpr_ros.nodes.common.qos import latched

    mounting = TransformStamped(
        header=header(0, "base_link"),
        child_frame_id="optical",
        transform=to_transform(camera_mounting()),
    )
    peer.advertise(latched(1), **{topic: TFMessage})
    peer.publish(topic, TFMessage(transforms=[mounting]))


def mounting_error_m(keyframe):
    from vpr_ros.nodes.common.conversions import to_matrix

    return tf.distance_m(tf.between(to_matrix(keyframe.base_t_camera), camera_mounting()))
