"""Odometry in a bag, wherever a robot or a SLAM system puts it."""

import pytest
from bag_writing import at, grey, odom, tf, write_bag

from vpr_ros.io.options import InputOptions
from vpr_ros.io.recording import open_recording
from vpr_ros.simulation import messages

SECONDS = (0.0, 0.1, 0.2, 0.3)


def pose_stamped(seconds, x):
    message = odom(seconds, x)
    return messages.message("geometry_msgs/PoseStamped", message.header, message.pose.pose)


def on_tf(seconds, x):
    return tf(seconds, "odom", "footprint", at(x))


def read(tmp_path, sources, **options):
    """The x of two images between the poses, and the notes. Each source has a speed of its own."""
    records = [
        ("/tf_static", 0, tf(0, "footprint", "base", at(0, z=0.1))),
        ("/tf_static", 0, tf(0, "base", "camera", at(0, z=1))),
        *(("/image", each, grey(each)) for each in (0.05, 0.25)),
    ]
    for speed, (topic, make) in enumerate(sources.items(), 1):
        records += [(topic, each, make(each, speed * each)) for each in SECONDS]
    bag = write_bag(tmp_path / "bag", sorted(records, key=lambda record: record[1]))
    options = {"base_frame": "base", "odom_frame": "odom"} | options
    recording = open_recording(bag, InputOptions(**options))
    poses = [frame.odom_T_base for frame in recording.frames()]
    return [pose[0, 3] for pose in poses if pose is not None], recording.notes


@pytest.mark.parametrize(
    ("sources", "options"),
    [
        ({"/tf": on_tf}, {}),
        ({"/lidar_odom": pose_stamped, "/goal_pose": pose_stamped}, {}),
        ({"/slam/pose": pose_stamped, "/odom": odom}, {"odom_topic": "/slam/pose"}),
        ({"/odom": odom, "/tf": on_tf}, {}),
    ],
)
def test_the_first_source_is_used(sources, options, tmp_path):
    positions, notes = read(tmp_path, sources, **options)
    assert positions == pytest.approx([0.05, 0.25])
    assert not notes


@pytest.mark.parametrize("options", [{"odom_topic": "none"}, {"odom_frame": "none"}])
def test_odometry_on_tf_can_be_turned_off(options, tmp_path):
    assert read(tmp_path, {"/tf": on_tf}, **options) == ([], [])


def test_a_tf_without_odometry_is_remarked_on(tmp_path):
    positions, (note,) = read(tmp_path, {"/tf": on_tf}, odom_frame="odom_combined")
    assert not positions
    assert "from 'odom_combined' to 'base'" in note
