"""Odometry in a bag, wherever a robot or a SLAM system puts it."""

import numpy as np
import pytest
from bag_writing import at, grey, ns, odom, tf, write_bag
from sequences import still

from vpr_ros.config import Config
from vpr_ros.io.options import InputOptions
from vpr_ros.io.pairing.sync import Synchronizer
from vpr_ros.io.recording import open_recording
from vpr_ros.keyframes.selection import Selector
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


def lost(seconds, w):
    """As rtabmap_odom sends it. `w` is 1 where the quaternion is left unset in ROS 2."""
    message = odom(seconds, 0)
    message.pose.pose.orientation.w = w
    message.pose.covariance = np.eye(6).ravel() * 9999
    return message


def read_with_loss(tmp_path, odometry):
    """Odometry comes every 0.1 s. There are images at its stamps, and halfway between them."""
    records = [("/odom", index / 10, message) for index, message in enumerate(odometry)]
    records += [("/image", index / 20, grey(index / 20)) for index in range(2 * len(odometry) - 1)]
    bag = write_bag(tmp_path / "bag", sorted(records, key=lambda record: record[1]))
    recording = open_recording(bag, InputOptions(mountings={0: at(0)}))
    return list(recording.frames()), recording.notes


@pytest.mark.parametrize("w", [0.0, 1.0])
def test_no_pose_is_made_up_while_odometry_is_lost(tmp_path, w):
    odometry = [odom(0, 5), odom(0.1, 5.1), lost(0.2, w), odom(0.3, 5.3), odom(0.4, 5.4)]
    frames, (note,) = read_with_loss(tmp_path, odometry)
    positions = [None if each.odom_T_base is None else each.odom_T_base[0, 3] for each in frames]
    assert positions == pytest.approx([5, 5.05, 5.1, None, None, None, 5.3, 5.35, 5.4])
    assert note == "3 images had no odometry: the odometry is lost, and its pose is all zeros"
    assert not any(each.odom_start_ns for each in frames)


def test_odometry_that_is_always_lost_does_not_blame_the_stamps(tmp_path):
    _, (note,) = read_with_loss(tmp_path, [lost(index / 10, 0.0) for index in range(3)])
    assert note.startswith("5 images had no odometry: the odometry is lost")


@pytest.mark.parametrize(("x", "variance"), [(0.1, 0), (5.0, 9999)])
def test_odometry_that_begins_anew_after_a_loss_says_so(tmp_path, x, variance):
    resumed = odom(0.2, x)
    resumed.pose.covariance = np.eye(6).ravel() * variance
    frames, _ = read_with_loss(tmp_path, [odom(0, 5), lost(0.1, 1.0), resumed, odom(0.3, x + 0.1)])
    assert [each.odom_start_ns for each in frames] == [0] * 4 + [ns(0.2)] * 3


def test_poses_before_and_after_a_new_start_are_never_compared():
    """The robot moves 0.1 m a frame throughout, so nothing but the new start parts them."""
    selector = Selector(Config(), masks={})
    image = (
        np.random.default_rng(0).integers(0, 256, (12, 16), np.uint8).repeat(10, 0).repeat(10, 1)
    )
    segments = []
    for second, start_ns in enumerate([0, 0, ns(2), ns(2), ns(4)]):
        pose = at(5 + 0.1 * second)
        view = np.roll(image, 10 * second, axis=1)
        frame = still(second, view, odom_T_base=pose, odom_start_ns=start_ns, key=second)
        segments.append(selector.select([frame])[0].reading.segment)
    assert segments == [0, 0, 1, 1, 2]


def test_a_robot_at_its_origin_is_not_lost(tmp_path):
    at_origin = odom(0, 0)
    at_origin.pose.covariance = np.diag([0.01, 0.01, 1e6, 1e6, 1e6, 0.01]).ravel()
    frames, notes = read_with_loss(tmp_path, [at_origin, odom(0.1, 0)])
    assert all(each.odom_T_base is not None for each in frames)
    assert not notes


def test_an_image_does_not_wait_for_odometry_that_is_lost():
    sync = Synchronizer(0.02, {})
    sync.add("odom", odom(0, 5))
    assert sync.missing(grey(0.1), ["odom"])
    sync.add("odom", lost(0.1, 0.0))
    assert not sync.missing(grey(0.1), ["odom"])
