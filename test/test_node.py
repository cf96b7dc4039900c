"""loop_closure_node as a process of its own, over real DDS.

ROS is imported inside the tests, which skip without it.
"""

import itertools
import json
import signal
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from paths import DATA
from sequences import SECOND, allowed_pairs, closures_of, real_frames, rows, run, score, simulated

from vpr_ros.cli.main import main
from vpr_ros.core import transforms as tf
from vpr_ros.io.trajectories import read_trajectory
from vpr_ros.maps.map_file import MapFile
from vpr_ros.nodes.common.processes import running
from vpr_ros.simulation import write_demo

pytestmark = pytest.mark.ros
TREE_ALONE = {"global_descriptor": "none"}


def evaluate(peer, out, bag, truth, **parameters):
    scoring = {"bag": bag, "truth": truth, "out": out, **parameters}
    with (
        running("loop_closure", {}, peer.remap),
        running("evaluator", scoring, peer.remap) as evaluator,
    ):
        return evaluator.wait(300)


@pytest.mark.data
@pytest.mark.slow
def test_lock_step_gives_the_closures_of_the_command_line(peer, tmp_path):
    bag = DATA / "rtabmap_samples/bag"
    truth = DATA / "rtabmap_samples/truth.csv"
    assert evaluate(peer, tmp_path / "ros", bag, truth, options="--min-recall 0.8") == 0
    assert main(["detect", str(bag), "--out", str(tmp_path / "cli")]) == 0
    assert rows(tmp_path / "ros/closures.csv") == rows(tmp_path / "cli/closures.csv")

    result = score("rtabmap_samples", tmp_path / "ros/closures.csv")
    metrics = json.loads((tmp_path / "ros/metrics.json").read_text())
    assert result["false"] == metrics["false_closures"] == 0
    assert result["recall"] == pytest.approx(metrics["recall"], abs=1e-3)


@pytest.mark.slow
def test_stereo_and_odometry_replay_gives_the_same_poses(peer, tmp_path):
    write_demo(tmp_path, laps=1.25, frames_per_lap=40, depth=False, stereo=True)
    assert evaluate(peer, tmp_path / "ros", tmp_path / "bag", tmp_path / "groundtruth.txt") == 0
    assert main(["detect", str(tmp_path / "bag"), "--out", str(tmp_path / "cli")]) == 0

    ros = rows(tmp_path / "ros/closures.csv")
    cli = rows(tmp_path / "cli/closures.csv")
    assert [row["pose_kind"] for row in ros].count("metric") >= 10
    ros_x = [float(row["x"] or 0) for row in ros]
    cli_x = [float(row["x"] or 0) for row in cli]
    assert ros_x == pytest.approx(cli_x, abs=1e-5)

    ros_stamps, ros_poses = read_trajectory(tmp_path / "ros/trajectory.txt")
    cli_stamps, cli_poses = read_trajectory(tmp_path / "cli/trajectory.txt")
    assert ros_stamps.tolist() == cli_stamps.tolist()
    assert ros_poses == pytest.approx(cli_poses, abs=1e-3)


@pytest.mark.slow
def test_an_overloaded_node_drops_the_oldest_and_says_so(peer, tmp_path):
    write_demo(tmp_path, laps=1.0, frames_per_lap=40, size=(160, 120), depth=False)
    out = tmp_path / "out"
    scoring = {"bag": tmp_path / "bag", "truth": tmp_path / "groundtruth.txt", "out": out}
    with running("loop_closure", {}, peer.remap):
        with running("evaluator", scoring | {"rate": 150.0}, peer.remap) as evaluator:
            evaluator.wait(300)
        status = peer.next_status()
    frames = sorted(rows(out / "frames.csv"), key=lambda row: row["stamp_ns"])
    assert len(frames) == 40
    assert int(status["dropped"]) > 5
    assert frames[-1]["outcome"] != "dropped"


def test_it_follows_its_publisher_and_explains_silence(peer):
    from graph import image_message
    from rclpy.qos import qos_profile_sensor_data
    from sensor_msgs.msg import CompressedImage, Image

    from vpr_ros.nodes.common.conversions import to_ns

    stamps = itertools.count(SECOND, SECOND)
    pixels = simulated()[0].image()[::2, ::2]

    def check_that_it_follows(publisher, reliability):
        since_ns = next(stamps)

        def reliabilities():
            subscribers = peer.node.get_subscriptions_info_by_topic(publisher.topic_name)
            return [subscriber.qos_profile.reliability.name for subscriber in subscribers]

        def is_answered():
            publisher.publish(image_message(next(stamps), pixels))
            return any(to_ns(each.header.stamp) > since_ns for each in peer.outcomes)

        peer.until(lambda: reliabilities() == [reliability])
        peer.until(is_answered)

    settings = TREE_ALONE | {"use_sim_time": True}
    with running("loop_closure", settings, [*peer.remap, "image:=cam/raw"]) as node:
        other = peer.node.create_publisher(Image, "elsewhere", 1)
        peer.until_it_says(
            f"nothing publishes images on {peer.namespace}/cam/raw. "
            f"Image topics: {other.topic_name}"
        )
        peer.node.create_publisher(CompressedImage, "cam/raw/compressed", 1)
        peer.until_it_says("set image_transport:=compressed")

        lossy = peer.node.create_publisher(Image, "cam/raw", qos_profile_sensor_data)
        check_that_it_follows(lossy, "BEST_EFFORT")
        peer.node.destroy_publisher(lossy)

        reliable = peer.node.create_publisher(Image, "cam/raw", 5)
        check_that_it_follows(reliable, "RELIABLE")
        broken = image_message(next(stamps), pixels)
        broken.height *= 2
        reliable.publish(broken)
        peer.until(lambda: peer.status()["bad_image"] == "1")
        peer.node.destroy_publisher(reliable)

        assert peer.status()["keyframes"] == "1"
        assert peer.status()["map"].endswith(".vpr")
        assert "libtorch" not in Path(f"/proc/{node.pid}/maps").read_text()
        node.send_signal(signal.SIGINT)
        assert node.wait(60) == 0


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"exclude_recent": 3.0}, "did you mean 'exclude_recent_s'"),
        ({"queue_size": 0}, "queue_size must be from 1"),
        ({"weights": "/nowhere"}, "weights: there is no"),
    ],
)
def test_a_wrong_parameter_stops_it_and_is_named(parameters, message):
    with running("loop_closure", parameters, stderr=subprocess.PIPE, text=True) as node:
        output = node.communicate(timeout=60)[1]
    assert node.returncode == 2
    assert message in output
    assert "Traceback" not in output


@pytest.mark.slow
def test_lifecycle_and_parameters(peer):
    from lifecycle_msgs.srv import GetState
    from rcl_interfaces.srv import DescribeParameters, SetParameters
    from rclpy.parameter import Parameter
    from sensor_msgs.msg import Image

    def can_set(name, value):
        parameter = Parameter(name, value=value).to_parameter_msg()
        (result,) = peer.call(SetParameters, "set_parameters", parameters=[parameter]).results
        return result.successful

    settings = TREE_ALONE | {"autostart": False, "exclude_recent_s": 5}
    with running("loop_closure", settings, peer.remap):
        assert peer.call(GetState, "get_state").current_state.label == "unconfigured"
        (described,) = peer.call(
            DescribeParameters, "describe_parameters", names=["candidates"]
        ).descriptors
        assert described.description and described.integer_range[0].to_value == 100
        assert can_set("candidates", 5) and not can_set("device", "tpu")
        peer.change_state("configure", "activate")
        peer.connect(image=Image)
        assert not can_set("candidates", 6)
        peer.forget()
        peer.change_state("deactivate", "cleanup", "configure", "activate")
        peer.connect()
        peer.play(simulated()[:1])
        assert peer.outcomes[0].is_keyframe


@pytest.mark.slow
def test_map_save_and_relocalize(peer, tmp_path):
    from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
    from graph import DETECTOR, MOUNTING
    from nav_msgs.msg import Path
    from sensor_msgs.msg import Image
    from std_srvs.srv import Trigger
    from visualization_msgs.msg import MarkerArray
    from vpr_ros.msg import LoopClosure, RelocalizationHypotheses
    from vpr_ros.srv import SaveMap

    from vpr_ros.nodes.common.conversions import header, to_matrix, to_ns, to_pose

    frames = simulated(2.0)
    path = str(tmp_path / "site.vpr")
    map_T_world = tf.from_xyz_quat([5, 6, 0, 0, 0, 0.6, 0.8])
    closures = peer.listen(LoopClosure, "loop_closures")
    markers = peer.listen(MarkerArray, "markers")
    pictures = peer.listen(Image, "match_image")
    with running("loop_closure", {"sync_wait_s": 5.0, "camera_mounting": MOUNTING}, peer.remap):
        peer.connect_sensors()
        peer.play(frames[:46] + [replace(frame, depth=None) for frame in frames[46:49]])
        peer.until_it_says("depth")

        peer.connect(map_poses=Path)
        poses = []
        for frame in frames:
            pose = to_pose(map_T_world @ frame.odom_T_base)
            poses.append(PoseStamped(header=header(frame.stamp_ns, "map"), pose=pose))
        peer.hand_over(DETECTOR, "map_poses", Path(poses=poses))
        assert peer.call(SaveMap, "save_map", path=path).success
        assert not peer.call(SaveMap, "save_map", path=f"{path}/below a file").success
        assert "File exists" in peer.call(SaveMap, "save_map", path=path).message
        peer.until_all_came(closures=closures)
        peer.until(lambda: any(each.ns == "keyframes" for one in markers for each in one.markers))
        peer.until(lambda: pictures)
        peer.forget()
    assert closures[-1].query.id.robot == peer.namespace[1:]
    assert to_ns(closures[-1].header.stamp) == frames[48].stamp_ns
    assert pictures[-1].width == 800

    seeds = peer.listen(PoseWithCovarianceStamped, "initialpose")
    places = peer.listen(RelocalizationHypotheses, "relocalization")
    settings = {
        "sync_wait_s": 5.0,
        "camera_mounting": MOUNTING,
        "map_path": path,
        "localize_only": True,
        "publish_initial_pose": True,
    }
    with running("loop_closure", settings, peer.remap):
        peer.connect()
        peer.next_status()  # A listener that it has not looked at yet would get a seed of its own.
        peer.play(frames[52:57])
        peer.until(lambda: seeds)
        peer.play(frames[70:75])  # carried
        peer.until(lambda: len(seeds) >= 2)
        assert peer.call(Trigger, "relocalize").success
        last_ns = frames[75].stamp_ns
        peer.play([replace(frames[74], stamp_ns=last_ns)])  # standing still
        peer.until(lambda: to_ns(seeds[-1].header.stamp) == last_ns)
        peer.until(lambda: places and to_ns(places[-1].header.stamp) == last_ns)
    first_ns, carried_ns, _ = [to_ns(seed.header.stamp) for seed in seeds]
    assert first_ns < frames[70].stamp_ns <= carried_ns < last_ns
    assert places[-1].state == RelocalizationHypotheses.LOCALIZED
    assert seeds[-1].header.frame_id == "map"
    assert to_matrix(seeds[-1].pose.pose) == pytest.approx(
        map_T_world @ frames[74].odom_T_base, abs=0.05
    )


def test_a_second_camera_and_a_stored_map(peer, tmp_path):
    from graph import image_message
    from sensor_msgs.msg import Image

    with running(
        "loop_closure",
        TREE_ALONE | {"extra_cameras": "rear", "map_path": tmp_path / "map"},
        peer.remap,
    ):
        peer.connect(image=Image, rear=Image)
        peer.play(simulated()[:2])
        peer.publish("rear", image_message(simulated()[1].stamp_ns, simulated()[20].image()))
        peer.until(lambda: len(peer.outcomes) == 3)
    with closing(MapFile(tmp_path / "map", writable=False)) as file:
        assert [keyframe.camera for keyframe in file.keyframes] == [0, 0, 1]


@pytest.mark.data
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.slow
def test_two_robots_find_what_one_does(peers, late, tmp_path):
    """If `late`, both have driven before they hear of each other."""
    from sensor_msgs.msg import Image
    from vpr_ros.msg import FleetDigest, FleetKeyframe, LoopClosure

    from vpr_ros.nodes.common.conversions import to_ns

    frames = real_frames("rtabmap_samples")
    alone = {closure.query.stamp_ns for closure in closures_of(run(frames))}

    a = peers()
    b = peers()
    laps = {a: frames[:40], b: frames[40:]}
    heard = {robot: robot.listen(LoopClosure, "loop_closures") for robot in laps}
    fleet = f"{a.namespace}_fleet"
    digests = a.listen(FleetDigest, f"{fleet}/digests")
    settings = {}
    for robot, lap in laps.items():
        name = robot.namespace[1:]
        map_path = str(tmp_path / name)
        settings[robot] = {"fleet_topic": fleet, "map_path": map_path, "autostart": False}
        if late:
            run(lap, map_path=map_path, robot=name)

    def between_robots(closures):
        return {
            (to_ns(closure.header.stamp), to_ns(closure.match_stamp))
            for closure in closures
            if closure.query.id.robot != closure.match.id.robot
        }

    def has_heard_most(robot):
        queries = {query for query, _ in between_robots(heard[robot])}
        return len(queries & alone) >= 0.9 * len(alone)

    with (
        running("loop_closure", settings[a], a.remap),
        running("loop_closure", settings[b], b.remap),
    ):
        for robot in laps:  # It may publish at once, so it must know our listeners by then.
            robot.change_state("configure", "activate")
        if not late:
            for robot, lap in laps.items():
                robot.connect(image=Image)
                robot.play(lap)
        a.until(lambda: has_heard_most(a))
        b.until(lambda: has_heard_most(b))

        publisher = a.node.create_publisher(FleetDigest, f"{fleet}/digests", 1)
        a.meet()
        signature = a.until(lambda: digests)[0].signature
        malformed = FleetDigest(sender=1, signature=signature, total=1, keyframes=[FleetKeyframe()])

        def is_counted():
            publisher.publish(malformed)
            return a.next_status()["fleet_malformed"] != "0"

        a.until(is_counted)
        assert int(a.status()["fleet_bytes_per_keyframe"]) > 768
    assert between_robots(heard[a] + heard[b]) <= allowed_pairs("rtabmap_samples")
