"""What needs packages that only a full ROS 2 installation has: launch, ros2cli and tf2_msgs."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
from sequences import run, simulated

from vpr_ros.geometry import transforms as tf
from vpr_ros.nodes.processes import running
from vpr_ros.simulation import camera_mounting, write_demo

needs_launch = pytest.mark.skipif(not shutil.which("ros2"), reason="ros2 launch is not installed")


@contextmanager
def launched(name, *arguments):
    command = ["ros2", "launch", "vpr_ros", f"{name}.launch.py", *arguments]
    with subprocess.Popen(command, start_new_session=True) as process:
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
    arguments = f"namespace:={peer.namespace}", f"image:={peer.namespace}/image", "camera_mounting:=0 0 1 0 0 0 1"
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
def test_evaluate_launch(tmp_path):
    write_demo(tmp_path, laps=1.25, frames_per_lap=40)
    arguments = f"bag:={tmp_path}/bag", f"truth:={tmp_path}/groundtruth.txt", f"out:={tmp_path}/out"
    for options, fails in (("--max-false 0", False), ("--max-median-ms 0.001", True)):
        with launched("evaluate", *arguments, f"options:={options}") as process:
            assert bool(process.wait(200)) == fails
    assert json.loads((tmp_path / "out/metrics.json").read_text())["recall"] > 0.9


def test_mounting_from_tf_and_map_to_odom(request):
    TFMessage = pytest.importorskip("tf2_msgs.msg", reason="tf2_msgs is not installed").TFMessage
    from geometry_msgs.msg import TransformStamped
    from vpr_ros.msg import Keyframe

    from vpr_ros.nodes.conversions import header, to_matrix, to_transform
    from vpr_ros.nodes.runtime import latched

    peer = request.getfixturevalue("peer")
    mounting = TransformStamped(
        header=header(0, "base_link"), child_frame_id="optical", transform=to_transform(camera_mounting())
    )
    peer.node.create_publisher(TFMessage, "/tf_static", latched(1)).publish(TFMessage(transforms=[mounting]))
    keyframes, transforms = peer.listen(Keyframe, "keyframes"), peer.listen(TFMessage, "/tf")
    with running("loop_closure", {}, peer.remap), running("pose_graph", {"publish_tf": True}, peer.remap):
        peer.connect_sensors()
        peer.play(simulated()[:2])
        (transform,) = peer.until(lambda: transforms)[-1].transforms
    assert tf.distance_m(tf.between(to_matrix(keyframes[0].base_t_camera), camera_mounting())) < 1e-9
    assert (transform.header.frame_id, transform.child_frame_id) == ("map", "odom")
