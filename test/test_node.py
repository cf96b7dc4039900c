"""loop_closure_node as a process of its own, over real DDS. ROS is imported inside tests, which skip without it."""

import json
import signal
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from paths import DATA
from sequences import SECOND, allowed_pairs, closures_of, real_frames, rows, run, score, simulated

from vpr_ros.cli.main import main
from vpr_ros.core import transforms as tf
from vpr_ros.maps.map_file import MapFile
from vpr_ros.nodes.processes import running
from vpr_ros.simulation import write_demo

pytestmark = pytest.mark.ros
TREE_ALONE = {"global_descriptor": "none"}


def evaluate(peer, out, bag, truth, detector=None, **parameters):
    scoring = {"bag": bag, "truth": truth, "out": out, **parameters}
    with (
        running("loop_closure", detector, peer.remap),
        running("evaluator", scoring, peer.remap) as evaluator,
    ):
        return evaluator.wait(300)


@pytest.mark.data
def test_lock_step_gives_the_closures_of_the_command_line(peer, tmp_path):
    folder = DATA / "rtabmap_samples"
    assert (
        evaluate(
            peer, tmp_path / "ros", folder / "bag", folder / "truth.csv", options="--min-recall 0.8"
        )
        == 0
    )
    assert main(["detect", str(folder / "bag"), "--out", str(tmp_path / "cli")]) == 0
    assert rows(tmp_path / "ros/closures.csv") == rows(tmp_path / "cli/closures.csv")
    result, metrics = (
        score("rtabmap_samples", tmp_path / "ros/closures.csv"),
        json.loads((tmp_path / "ros/metrics.json").read_text()),
    )
    assert result["false"] == metrics["false_closures"] == 0
    assert result["recall"] == pytest.approx(metrics["recall"], abs=1e-3)


def test_stereo_and_odometry_replay_gives_the_same_poses(peer, tmp_path):
    write_demo(tmp_path, laps=1.25, frames_per_lap=40, depth=False, stereo=True)
    assert evaluate(peer, tmp_path / "ros", tmp_path / "bag", tmp_path / "groundtruth.txt") == 0
    assert main(["detect", str(tmp_path / "bag"), "--out", str(tmp_path / "cli")]) == 0
    ros, cli = (rows(tmp_path / name / "closures.csv") for name in ("ros", "cli"))
    assert [row["pose_kind"] for row in ros].count("metric") >= 10
    assert [float(row["x"] or 0) for row in ros] == pytest.approx(
        [float(row["x"] or 0) for row in cli], abs=1e-5
    )
    assert np.loadtxt(tmp_path / "ros/trajectory.txt") == pytest.approx(
        np.loadtxt(tmp_path / "cli/trajectory.txt"), abs=1e-3
    )


def test_an_overloaded_node_drops_the_oldest_and_says_so(peer, tmp_path):
    write_demo(tmp_path, laps=1.0, frames_per_lap=40, size=(160, 120), depth=False)
    evaluate(peer, tmp_path / "out", tmp_path / "bag", tmp_path / "groundtruth.txt", rate=150.0)
    frames = sorted(rows(tmp_path / "out/frames.csv"), key=lambda row: row["stamp_ns"])
    assert len(frames) == 40
    assert (
        int(
            peer.until(
                lambda: peer.status().get("dropped", "0") != "0" and peer.status()["dropped"]
            )
        )
        > 5
    )
    assert frames[-1]["outcome"] != "dropped"


def test_it_follows_its_publisher_and_explains_silence(peer):
    from graph import image_message
    from rclpy.qos import qos_profile_sensor_data
    from sensor_msgs.msg import CompressedImage, Image

    def says(text):
        return peer.until(lambda: text in peer.status()["message"])

    stamps, pixels = iter(range(SECOND, 10**14, SECOND)), simulated()[0].image()[::2, ::2]
    with running(
        "loop_closure", TREE_ALONE | {"use_sim_time": True}, [*peer.remap, "image:=cam/raw"]
    ) as node:
        other = peer.node.create_publisher(Image, "elsewhere", 1)
        says(
            f"nothing publishes images on {peer.namespace}/cam/raw. Image topics: {other.topic_name}"
        )
        peer.node.create_publisher(CompressedImage, "cam/raw/compressed", 1)
        says("set image_transport:=compressed")

        for qos, reliability in ((qos_profile_sensor_data, "BEST_EFFORT"), (5, "RELIABLE")):
            publisher, count = peer.node.create_publisher(Image, "cam/raw", qos), len(peer.outcomes)
            peer.until(
                lambda r=reliability, p=publisher: (
                    [
                        info.qos_profile.reliability.name
                        for info in peer.node.get_subscriptions_info_by_topic(p.topic_name)
                    ]
                    == [r]
                )
            )
            peer.until(
                lambda p=publisher, n=count: (
                    p.publish(image_message(next(stamps), pixels)) or len(peer.outcomes) > n
                )
            )
            broken = image_message(next(stamps), pixels)
            broken.height *= 2
            if reliability == "RELIABLE":
                publisher.publish(broken)
                peer.until(lambda: peer.status()["bad_image"] == "1")
            peer.node.destroy_publisher(publisher)
        assert peer.status()["keyframes"] == "1"
        assert "scratch" in peer.status()["map"]
        assert "libtorch" not in Path(f"/proc/{node.pid}/maps").read_text()
        node.send_signal(signal.SIGINT)
        assert node.wait(5) == 0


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


def test_lifecycle_and_parameters(peer):
    from lifecycle_msgs.msg import Transition
    from lifecycle_msgs.srv import ChangeState, GetState
    from rcl_interfaces.srv import DescribeParameters, SetParameters
    from rclpy.parameter import Parameter
    from sensor_msgs.msg import Image

    def change(*names):
        for name in names:
            assert peer.call(ChangeState, "change_state", transition=Transition(label=name)).success

    def can_set(name, value):
        return (
            peer.call(
                SetParameters,
                "set_parameters",
                parameters=[Parameter(name, value=value).to_parameter_msg()],
            )
            .results[0]
            .successful
        )

    with running(
        "loop_closure", TREE_ALONE | {"autostart": False, "exclude_recent_s": 5}, peer.remap
    ):
        assert peer.call(GetState, "get_state").current_state.label == "unconfigured"
        (described,) = peer.call(
            DescribeParameters, "describe_parameters", names=["candidates"]
        ).descriptors
        assert described.description and described.integer_range[0].to_value == 100
        assert can_set("candidates", 5) and not can_set("device", "tpu")
        change("configure", "activate")
        assert not can_set("candidates", 6)
        change("deactivate", "cleanup", "configure", "activate")
        peer.connect(image=Image)
        peer.play(simulated()[:1])
        assert peer.outcomes[0].is_keyframe


def test_map_save_and_relocalize(peer, tmp_path):
    from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
    from graph import MOUNTING
    from nav_msgs.msg import Path
    from sensor_msgs.msg import Image
    from std_srvs.srv import Trigger
    from visualization_msgs.msg import MarkerArray
    from vpr_ros.msg import LoopClosure, RelocalizationHypotheses
    from vpr_ros.srv import SaveMap

    from vpr_ros.nodes.conversions import header, to_matrix, to_ns, to_pose

    frames, path, map_T_world = (
        simulated(2.0),
        str(tmp_path / "site.vpr"),
        tf.from_xyz_quat([5, 6, 0, 0, 0, 0.6, 0.8]),
    )
    closures, markers = (
        peer.listen(LoopClosure, "loop_closures"),
        peer.listen(MarkerArray, "markers"),
    )
    pictures = peer.listen(Image, "match_image")
    with running("loop_closure", {"sync_wait_s": 5.0, "camera_mounting": MOUNTING}, peer.remap):
        peer.connect_sensors()
        peer.play(frames[:46] + [replace(frame, depth=None) for frame in frames[46:49]])
        assert "depth" in peer.until(
            lambda: "depth" in peer.status()["message"] and peer.status()["message"]
        )
        peer.connect(map_poses=Path)
        poses = [
            PoseStamped(header=header(f.stamp_ns, "map"), pose=to_pose(map_T_world @ f.odom_T_base))
            for f in frames
        ]
        peer.publish("map_poses", Path(poses=poses))
        assert peer.call(SaveMap, "save_map", path=path).success
        assert not peer.call(SaveMap, "save_map", path=f"{path}/below a file").success
        assert "File exists" in peer.call(SaveMap, "save_map", path=path).message
    assert closures[-1].query.id.robot == peer.namespace[1:]
    assert to_ns(closures[-1].header.stamp) == frames[48].stamp_ns
    assert {marker.ns for message in markers for marker in message.markers} >= {"keyframes"}
    assert pictures[-1].width == 800

    seeds, places = (
        peer.listen(PoseWithCovarianceStamped, "initialpose"),
        peer.listen(RelocalizationHypotheses, "relocalization"),
    )
    settings = {
        "sync_wait_s": 5.0,
        "camera_mounting": MOUNTING,
        "map_path": path,
        "localize_only": True,
        "publish_initial_pose": True,
    }
    peer.until(lambda: not peer.node.count_subscribers("image"))
    with running("loop_closure", settings, peer.remap):
        peer.connect()
        peer.play(frames[52:57])
        assert len(seeds) == 1
        peer.play(frames[70:75])  # carried
        assert len(seeds) == 2
        assert peer.call(Trigger, "relocalize").success
        peer.play([replace(frames[74], stamp_ns=frames[75].stamp_ns)])  # standing still
        assert len(seeds) == 3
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
def test_two_robots_find_what_one_does(peers, late, tmp_path):
    """If `late`, both have driven before they hear of each other."""
    from sensor_msgs.msg import Image
    from vpr_ros.msg import FleetDigest, FleetKeyframe, LoopClosure

    from vpr_ros.nodes.conversions import to_ns

    frames, (a, b) = real_frames("rtabmap_samples"), (peers(), peers())
    alone = {closure.query.stamp_ns for closure in closures_of(run(frames))}
    heard = [robot.listen(LoopClosure, "loop_closures") for robot in (a, b)]
    fleet, laps = f"{a.namespace}_fleet", {a: frames[:40], b: frames[40:]}
    digests = a.listen(FleetDigest, f"{fleet}/digests")
    settings = {
        robot: {"fleet_topic": fleet, "map_path": str(tmp_path / robot.namespace[1:])}
        for robot in laps
    }
    for robot, lap in laps.items() if late else ():
        run(lap, map_path=settings[robot]["map_path"], robot=robot.namespace[1:])

    def between_robots(closures):
        return {
            (to_ns(c.header.stamp), to_ns(c.match_stamp))
            for c in closures
            if c.query.id.robot != c.match.id.robot
        }

    with (
        running("loop_closure", settings[a], a.remap),
        running("loop_closure", settings[b], b.remap),
    ):
        for robot, lap in () if late else laps.items():
            robot.connect(image=Image)
            robot.play(lap)
        for robot, closures in zip(laps, heard, strict=True):
            robot.until(
                lambda c=closures: (
                    len({query for query, _ in between_robots(c)} & alone) >= 0.9 * len(alone)
                )
            )
        publisher = a.node.create_publisher(FleetDigest, f"{fleet}/digests", 1)
        malformed = FleetDigest(
            sender=1,
            signature=a.until(lambda: digests)[0].signature,
            total=1,
            keyframes=[FleetKeyframe()],
        )
        a.until(
            lambda: (
                publisher.publish(malformed)
                or a.pause(0.3)
                or a.status().get("fleet_malformed", "0") != "0"
            )
        )
        assert int(a.status()["fleet_bytes_per_keyframe"]) > 768
    assert between_robots(heard[0] + heard[1]) <= allowed_pairs("rtabmap_samples")
