"""Seeds, hints, ~/locate, markers and a host's keyframes, in the nodes, over real DDS."""

import itertools
import shutil
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sequences import CALIBRATION, SECOND, camera_pose, run, simulated

from vpr_ros import simulation
from vpr_ros.config import PoseGraphConfig
from vpr_ros.core import transforms as tf
from vpr_ros.maps.map_file import MapFile
from vpr_ros.nodes.common.processes import running

pytestmark = [pytest.mark.ros, pytest.mark.slow]
SHIFT = tf.from_xyz_quat([3, 2, 0, 0, 0, 0.6, 0.8])


@pytest.fixture(scope="module")
def lap(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "lap.vpr"
    run(simulated()[:40], map_path=path)
    return path


def settings(**more):
    from graph import MOUNTING

    return {"sync_wait_s": 3.0, "camera_mounting": MOUNTING} | more


def latched():
    """A path may be published only once, before the test has found its publisher."""
    from vpr_ros.nodes.common import qos

    return qos.latched(100)


def has_logged(capfd, text):
    """Whether a node has, since the last look."""
    return text in capfd.readouterr().err


def shifted(frames):
    return [replace(frame, odom_T_base=SHIFT @ frame.odom_T_base) for frame in frames]


def test_a_localizing_node_shows_its_map_locates_photos_and_seeds_a_latecomer(peer, lap):
    from geometry_msgs.msg import PoseWithCovarianceStamped
    from graph import camera_info_message, image_message
    from visualization_msgs.msg import MarkerArray
    from vpr_ros.srv import Locate

    from vpr_ros.nodes.common.conversions import to_matrix, to_ns

    def points(name):
        found = [each for array in arrays for each in array.markers if each.ns == name]
        return np.array([[p.x, p.y, p.z] for p in found[-1].points]) if found else []

    frames = simulated(2.0)
    arrays = peer.listen(MarkerArray, "markers")
    own = settings(map_path=lap, localize_only=True, publish_initial_pose=True, planar=True)
    with running("loop_closure", own, peer.remap):
        peer.until(lambda: len(points("map")) == 40)

        photo = image_message(SECOND, frames[70].image())
        for fields, kind in (
            ({}, "OF_KEYFRAME"),
            ({"camera_info": camera_info_message(CALIBRATION)}, "METRIC"),
        ):
            best = peer.call(Locate, "locate", image=photo, **fields).result.hypotheses[0]
            assert abs(best.place.keyframe - 30) <= 1
            assert best.camera_pose_kind == getattr(best, f"POSE_{kind}")
        assert to_matrix(best.map_t_camera.pose) == pytest.approx(camera_pose(frames[70]), abs=0.05)
        refusal = peer.call(Locate, "locate")
        assert not refusal.success
        assert refusal.message

        peer.connect_sensors()
        peer.play(shifted(frames[42:47]))
        assert to_ns(peer.outcomes[0].header.stamp) == frames[42].stamp_ns  # A photo gets none.
        peer.until(lambda: len(points("keyframes")) == 5 and len(points("hypotheses")))
        assert points("keyframes")[-1] == pytest.approx(camera_pose(frames[46])[:3, 3], abs=0.05)
        assert len(points("closures")) == 10

        seeds = peer.listen(PoseWithCovarianceStamped, "initialpose")  # volatile, as AMCL's is
        peer.until(lambda: seeds)
        for _ in range(2):  # It looks for newcomers at each of these ticks.
            peer.next_status()
    (seed,) = seeds
    assert to_matrix(seed.pose.pose) == pytest.approx(frames[46].odom_T_base, abs=0.05)
    assert min(seed.pose.covariance) >= 0 < seed.pose.covariance[0]
    assert seed.pose.pose.position.z == pytest.approx(0, abs=1e-9)


def test_the_localization_node_takes_a_hint_and_a_posestamped(peer, capfd):
    from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped

    from vpr_ros.nodes.common.conversions import header, to_matrix, to_ns, to_pose, with_covariance

    node = "localization_node"

    def move(second, x):
        pose = to_pose(tf.rigid(np.eye(3), [x, 0, 0]))
        peer.hand_over(node, "odom", PoseStamped(header=header(second * SECOND, "odom"), pose=pose))

    poses = peer.listen(PoseWithCovarianceStamped, "localized_pose")
    hint = with_covariance(SHIFT, np.diag([0.25, 0.25, 0, 0, 0, 0.07]))
    with running("localization", {}, peer.remap):
        peer.advertise(odom=PoseStamped, initialpose=PoseWithCovarianceStamped)
        peer.until_heard_by(node, "odom", "initialpose")
        move(1, 7)
        peer.publish("initialpose", PoseWithCovarianceStamped(header=header(0, "odom"), pose=hint))
        peer.until(partial(has_logged, capfd, "initialpose is in 'odom'"))
        move(2, 7)
        peer.publish("initialpose", PoseWithCovarianceStamped(header=header(0, "map"), pose=hint))
        peer.until(lambda: poses)
        move(3, 8)
        peer.until(lambda: len(poses) >= 2)
    assert [to_ns(each.header.stamp) for each in poses] == [2 * SECOND, 3 * SECOND]
    assert to_matrix(poses[1].pose.pose) == pytest.approx(SHIFT @ tf.rigid(np.eye(3), [1, 0, 0]))
    assert poses[1].pose.covariance[0] > poses[0].pose.covariance[0]


def test_the_localization_node_serves_nav2s_tools(peer):
    from geometry_msgs.msg import PoseWithCovarianceStamped
    from graph import odometry_message
    from lifecycle_msgs.msg import Transition
    from lifecycle_msgs.srv import ChangeState
    from nav_msgs.msg import Odometry
    from sensor_msgs.msg import NavSatFix
    from std_srvs.srv import Empty
    from vpr_ros.msg import EarthTie as TieMessage
    from vpr_ros.msg import FrameOutcome

    from vpr_ros.core.earth import EarthTie
    from vpr_ros.core.level_fit import LevelMove
    from vpr_ros.nodes.common import conversions

    node = "localization_node"
    seconds = itertools.count(1)

    def call(kind, service, **fields):
        client = peer.node.create_client(kind, service)
        peer.until(client.service_is_ready)
        peer.meet(node)
        future = client.call_async(kind.Request(**fields))
        peer.until(future.done)

    def change_state(label):
        call(ChangeState, f"{node}/change_state", transition=Transition(label=label))

    def is_answered():
        count = len(poses)
        peer.hand_over(node, "odom", odometry_message(next(seconds) * SECOND, np.eye(4)))
        peer.meet(node)
        return len(poses) > count

    poses = peer.listen(PoseWithCovarianceStamped, "amcl_pose")
    fixes = peer.listen(NavSatFix, "localized_fix")
    hints = peer.listen(PoseWithCovarianceStamped, "initialpose")
    with running("localization", {"initial_pose": "0 111.2 1.0", "managed": True}, peer.remap):
        peer.advertise(odom=Odometry, frame_outcomes=FrameOutcome)
        peer.advertise(latched(), earth_tie=TieMessage)
        peer.until_heard_by(node, "odom", "earth_tie", "frame_outcomes")
        peer.hand_over(
            node, "earth_tie", conversions.tie_message(EarthTie(49, 8, LevelMove()), "map")
        )
        assert not is_answered()
        change_state("configure")
        change_state("activate")
        peer.until(lambda: poses and fixes)
        assert poses[0].pose.pose.position.y == pytest.approx(111.2)
        assert (fixes[0].latitude, fixes[0].longitude) == pytest.approx((49.001, 8), abs=1e-6)

        assert not hints  # The detector has not started yet.
        peer.hand_over(node, "frame_outcomes", *[FrameOutcome(outcome="keyframe")] * 2)
        peer.until(lambda: hints)
        assert [each.pose.pose.position.y for each in hints] == [pytest.approx(111.2)]

        change_state("deactivate")
        assert not is_answered()
        change_state("activate")
        peer.until(is_answered)
        call(Empty, "reinitialize_global_localization")
        assert not is_answered()


def test_a_host_gets_its_keys_back_and_an_outcome_for_each(peer, tmp_path):
    from geometry_msgs.msg import PoseStamped
    from graph import DETECTOR, camera_info_message, image_message
    from sensor_msgs.msg import CameraInfo
    from vpr_ros.msg import HostKeyframe, LoopClosure
    from vpr_ros.srv import SaveMap

    from vpr_ros.nodes.common.conversions import header, to_matrix, to_pose

    def keyframe(key, frame):
        image = image_message(frame.stamp_ns, frame.image())
        pose = to_pose(camera_pose(frame))
        return HostKeyframe(key=key, image=image, has_pose=True, pose_is_of_camera=True, pose=pose)

    def map_pose(frame):
        pose = to_pose(SHIFT @ frame.odom_T_base)
        return PoseStamped(header=header(frame.stamp_ns, "map"), pose=pose)

    frames = simulated()[:48]
    sent = [keyframe(f"kf{n}", frame) for n, frame in enumerate(frames)]
    sent += [
        keyframe("again", frames[-1]),
        keyframe("earlier", frames[3]),
        keyframe("", frames[-1]),
    ]
    sent += [HostKeyframe(key="empty")]
    closures = peer.listen(LoopClosure, "loop_closures")
    with running("loop_closure", settings(), peer.remap):
        peer.connect(host_keyframes=HostKeyframe, camera_info=CameraInfo, map_poses=PoseStamped)
        peer.publish("camera_info", camera_info_message(CALIBRATION))
        for message in sent:  # far faster than they are processed
            peer.publish("host_keyframes", message)
        poses = [map_pose(frame) for frame in frames]
        for first in range(0, len(poses), 8):  # The node's queue holds 10.
            peer.hand_over(DETECTOR, "map_poses", *poses[first : first + 8])
        peer.until(lambda: len(peer.outcomes) == len(sent))
        peer.until_all_came(closures=closures)
        peer.until(lambda: not peer.node.count_subscribers("image"))
        assert peer.call(SaveMap, "save_map", path=str(tmp_path / "map")).success

    assert [each.id.key for each in peer.outcomes] == [each.key for each in sent]
    assert all(each.is_keyframe for each in peer.outcomes[:-3])
    assert all(each.outcome == "failed" and each.detail for each in peer.outcomes[-3:])
    (closure,) = [each for each in closures if each.query.id.key == "kf45"]
    assert closure.match.id.key in ("kf4", "kf5", "kf6")
    assert to_matrix(closure.query.odom_t_camera) == pytest.approx(camera_pose(frames[45]))
    with closing(MapFile(tmp_path / "map", writable=False)) as file:
        stored = file.poses[file.keyframes[20]]
    assert stored.is_external
    assert stored.map_T_camera == pytest.approx(SHIFT @ camera_pose(frames[20]))


def path_of(message):
    from vpr_ros.nodes.common.conversions import to_matrix

    return np.array([to_matrix(each.pose) for each in message.poses])


def final_path(peer):
    """The pose graph's answer to all that the detector has published."""
    from nav_msgs.msg import Path
    from rclpy.serialization import deserialize_message
    from vpr_ros.srv import GraphHistory

    from vpr_ros.nodes.common.conversions import ends_of
    from vpr_ros.nodes.common.graph_messages import link_of, vertex_of
    from vpr_ros.nodes.pose_graph.graph_solver import News, Solver

    history = peer.call(GraphHistory, "graph_history")
    assert history.is_complete
    news = News(
        vertices=[vertex_of(each) for each in history.keyframes],
        links=list(filter(None, map(link_of, history.closures))),
        retractions=[ends_of(each) for each in history.retractions],
    )
    return path_of(deserialize_message(Solver(PoseGraphConfig()).update(news).path, Path))


def test_the_pose_graph_comes_back_to_the_same_answer(peer):
    from nav_msgs.msg import Path

    bases = np.array([frame.odom_T_base for frame in simulated()])
    driven = simulation.drifting_odometry(bases)
    frames = [replace(f, odom_T_base=pose) for f, pose in zip(simulated(), driven, strict=True)]
    paths = peer.listen(Path, "corrected_path", latched())
    with running("loop_closure", settings(), peer.remap):
        with running("pose_graph", {"period_s": 0.2}, peer.remap) as node:
            peer.connect_sensors()
            peer.play(frames)
            final = final_path(peer)
            peer.until(lambda: paths and path_of(paths[-1]) == pytest.approx(final, abs=1e-6))
            node.kill()
        before = path_of(paths[-1])
        paths.clear()
        with running("pose_graph", {"period_s": 0.2}, peer.remap):
            peer.until(lambda: paths)

    def gap_m(path):
        return tf.distance_m(
            tf.between(tf.between(bases[5], bases[45]), tf.between(*path[[5, 45]]))
        )

    assert gap_m(driven) > 0.3
    assert gap_m(before) < 0.05
    assert paths[0].header.frame_id == "map"
    assert path_of(paths[0]) == pytest.approx(before, abs=1e-6)


def test_a_map_that_is_extended_gives_no_path_before_the_first_fix(peer, lap, tmp_path, capfd):
    from nav_msgs.msg import Path

    strangers = [replace(f, odom_T_base=np.eye(4)) for f in simulated(1.0, world=1)[38:40]]
    paths = peer.listen(Path, "corrected_path", latched())
    with (
        running("loop_closure", settings(map_path=shutil.copy(lap, tmp_path)), peer.remap),
        running("pose_graph", {"period_s": 0.2}, peer.remap),
    ):
        peer.connect_sensors()
        peer.meet("pose_graph_node")
        peer.play(strangers)
        peer.until(partial(has_logged, capfd, "No path yet"))
        peer.play(shifted(simulated()[42:50]))
        peer.until(lambda: paths and len(paths[-1].poses) == 10)
    assert len(paths[0].poses) > len(strangers)
    assert path_of(paths[-1])[-1] == pytest.approx(simulated()[49].odom_T_base, abs=0.05)


def test_two_robots_end_in_one_frame(peers):
    from nav_msgs.msg import Path

    first = peers()
    second = peers()
    drives = {first: simulated()[:12], second: shifted(simulated()[40:52])}
    paths = {robot: robot.listen(Path, "corrected_path", latched()) for robot in drives}
    own = settings(fleet_topic=f"{first.namespace}_fleet")
    with (
        running("loop_closure", own, first.remap),
        running("loop_closure", own, second.remap),
        running("pose_graph", {"period_s": 0.2}, first.remap),
        running("pose_graph", {"period_s": 0.2}, second.remap),
    ):
        for robot, frames in drives.items():
            robot.connect_sensors()
            robot.play(frames)

        def is_in_the_firsts_frame():
            first.meet("pose_graph_node")  # which also lets its paths in
            true = simulated()[51].odom_T_base
            return paths[second] and np.allclose(path_of(paths[second][-1])[-1], true, atol=0.05)

        second.until(is_in_the_firsts_frame)
        first.until(lambda: paths[first] and len(paths[first][-1].poses) == 12)
    assert path_of(paths[first][-1])[-1] == pytest.approx(simulated()[11].odom_T_base, abs=0.05)
