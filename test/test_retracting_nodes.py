"""Retractions, zones and odometry's covariance in the nodes, over real DDS."""

import runpy
import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from bag_writing import T0, raw_image, write_bag
from paths import ROOT
from retracting import decide_and_retract
from run_folders import write_csv
from sequences import SECOND, rows, run, simulated
from test_backend_nodes import DRIVEN, closure, keyframe

from vpr_ros.decision.decider import Decider
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import Topology
from vpr_ros.nodes.common.processes import running
from vpr_ros.simulation import messages

pytestmark = pytest.mark.ros
TREE_ALONE = {"global_descriptor": "none"}


@contextmanager
def node_in_process(peer, monkeypatch, **parameters):
    """A loop_closure_node within this process, where a test can reach its parts."""
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.parameter import Parameter

    from vpr_ros.nodes.loop_closure import node

    context = rclpy.Context()
    rclpy.init(args=["--ros-args", "-r", *peer.remap], context=context)
    with monkeypatch.context() as patch:
        patch.setattr(rclpy.utilities, "g_default_context", context)
        node = node.LoopClosureNode()
    values = [Parameter(name, value=value) for name, value in (TREE_ALONE | parameters).items()]
    assert node.set_parameters_atomically(values).successful

    executor = SingleThreadedExecutor(context=context)
    executor.add_node(node)
    thread = threading.Thread(target=executor.spin)
    thread.start()
    try:
        # In a fleet it publishes at once. It answers only when it knows the test's listeners.
        peer.change_state("configure", "activate")
        yield node
    finally:
        executor.shutdown()
        thread.join()
        node.destroy_node()
        context.shutdown()


def retracting_node(peer, monkeypatch, **parameters):
    monkeypatch.setattr(Decider, "decide", decide_and_retract)
    return node_in_process(peer, monkeypatch, **parameters)


def pairs(closures):
    return [(each.query.id.session_uid, each.query.id.keyframe, each.match.id) for each in closures]


@pytest.mark.slow
def test_the_node_publishes_retractions_and_takes_their_lines_away(peer, monkeypatch):
    from graph import MOUNTING
    from visualization_msgs.msg import Marker, MarkerArray
    from vpr_ros.msg import LoopClosure

    def lines():
        return [marker for array in arrays for marker in array.markers if marker.ns == "closures"]

    closures = peer.listen(LoopClosure, "loop_closures")
    retractions = peer.listen(LoopClosure, "loop_retractions")
    arrays = peer.listen(MarkerArray, "markers")
    elsewhere = replace(simulated()[46], image=simulated(1.0, world=1)[20].image)
    settings = {"global_descriptor": "dinov2", "sync_wait_s": 5.0, "camera_mounting": MOUNTING}
    with retracting_node(peer, monkeypatch, **settings):
        peer.connect_sensors()
        peer.play(simulated()[:46])
        peer.until(lines)
        peer.play([elsewhere])
        peer.until_all_came(closures=closures, retractions=retractions)
        peer.until(lambda: peer.status().get("closures_retracted") == str(len(closures)))
        peer.until(lambda: lines() and lines()[-1].action == Marker.DELETE)
    assert closures
    assert retractions == closures
    assert all(0 < each.probability <= 1 for each in closures)
    assert sum(outcome.retractions for outcome in peer.outcomes) == len(closures)
    assert lines()[0].action == Marker.ADD


@pytest.mark.slow
def test_the_evaluator_replays_zones_and_records_retractions(peer, monkeypatch, tmp_path):
    frames = simulated()[:12] + simulated()[40:46] + simulated()[2:6]
    records = []
    for n, frame in enumerate(frames):
        if n in (1, 18):
            records.append(("/zone", 5 * n, messages.message("std_msgs/String", f"from {n}")))
        head = messages.header(T0 + 5 * n * SECOND, "optical")
        records.append(("/image", 5 * n, raw_image(head, frame.image(), "bgr8")))
    bag = write_bag(tmp_path / "bag", records)
    pair = [T0 + 60 * SECOND, T0]
    truth = write_csv(tmp_path / "truth.csv", "query_stamp_ns,match_stamp_ns", [pair])

    scoring = {"bag": bag, "truth": truth, "out": tmp_path / "run"}
    with (
        retracting_node(peer, monkeypatch, map_path=str(tmp_path / "map")),
        running("evaluator", scoring, peer.remap) as evaluator,
    ):
        assert evaluator.wait(120) == 0
    table = rows(tmp_path / "run/closures.csv")
    with closing(MapFile(tmp_path / "map", writable=False)) as file:
        assert [each.zone for each in file.keyframes] == [""] + ["from 1"] * 17 + ["from 18"] * 4
        assert [row["retracted"] for row in table].count("1") == file.retracted_count > 0
    assert all(float(row["probability"]) > 0 for row in table)


@pytest.mark.slow
def test_both_robots_publish_what_either_retracts_and_keep_to_their_zones(
    peers, monkeypatch, tmp_path
):
    """Only the first retracts, and only its peer's first half is in its own zone."""
    from vpr_ros.msg import LoopClosure
    from vpr_ros.srv import GraphHistory

    first = peers()
    second = peers()
    laps = {
        first: [replace(frame, zone="a") for frame in simulated()[:12]],
        second: [replace(f, zone="ab"[n // 6]) for n, f in enumerate(simulated()[40:52])],
    }
    settings = {}
    closures = {}
    retractions = {}
    for robot, lap in laps.items():
        name = robot.namespace[1:]
        run(lap, map_path=str(tmp_path / name), robot=name)
        settings[robot] = {
            "fleet_topic": f"{first.namespace}_fleet",
            "map_path": str(tmp_path / name),
            "global_descriptor": "dinov2",
        }
        closures[robot] = robot.listen(LoopClosure, "loop_closures")
        retractions[robot] = robot.listen(LoopClosure, "loop_retractions")

    # If both found closures, it would be a race whose match each keyframe gets.
    settings[second]["min_evidence"] = 50.0

    def has_matched_all(node):
        def rows_done():
            return [other.next_row == other.total > 0 for other in node._fleet._peers.values()]

        return node._worker.submit(rows_done).result() == [True]

    def has_the_closures_that_it_retracts(robot):
        retracted = pairs(retractions[robot])
        return len(retracted) >= 2 and all(pair in pairs(closures[robot]) for pair in retracted)

    with running("loop_closure", settings[second], second.remap):
        second.meet()
        with retracting_node(first, monkeypatch, **settings[first]) as node:
            first.until(partial(has_matched_all, node))
            history = first.call(GraphHistory, "graph_history")
            first.until(lambda: closures[first] == history.closures)
            first.until(lambda: retractions[first] == history.retractions)
            for robot in laps:
                robot.until(partial(has_the_closures_that_it_retracts, robot))
    for robot in laps:
        assert {(each.query.zone, each.match.zone) for each in closures[robot]} == {("a", "a")}


def test_the_fleets_ledger_takes_any_order():
    from vpr_ros.nodes.loop_closure.fleet_ledger import Ledger

    ledger = Ledger()
    assert ledger.admit(closure(2, 70))
    assert not ledger.admit(closure(3, 70))
    assert not ledger.retract(closure(3, 70))
    assert ledger.retract(closure(2, 70))
    assert not ledger.retract(closure(2, 70))
    assert not ledger.admit(closure(2, 70))
    assert not ledger.admit(closure(3, 70))
    assert ledger.admit(closure(4, 70))


@pytest.mark.slow
def test_the_pose_graph_node_undoes_a_closure_whichever_comes_first(peer):
    from nav_msgs.msg import Path
    from vpr_ros.msg import Keyframe, LoopClosure

    from vpr_ros.nodes.common import qos
    from vpr_ros.nodes.common.conversions import keyframe_message, to_matrix

    def is_odometry():
        poses = paths[-1].poses
        return np.allclose(to_matrix(poses[-1].pose), DRIVEN[len(poses) - 1], atol=1e-4)

    paths = peer.listen(Path, "corrected_path")
    keyframes = peer.node.create_publisher(Keyframe, "keyframes", qos.latched(100))
    *earlier, last = [keyframe_message(keyframe(n), Topology({})) for n in range(len(DRIVEN))]
    for message in earlier:
        keyframes.publish(message)
    with running("pose_graph", {"period_s": 0.1}, peer.remap):
        peer.advertise(loop_closures=LoopClosure, loop_retractions=LoopClosure)
        peer.until_heard_by("pose_graph_node", "loop_closures", "loop_retractions")
        peer.until(lambda: paths and len(paths[-1].poses) == len(earlier))
        peer.publish("loop_closures", closure(10, 70))
        peer.until(lambda: not is_odometry())

        peer.publish("loop_retractions", closure(11, 71))
        peer.publish("loop_retractions", closure(10, 70))
        peer.until(is_odometry)
        peer.hand_over("pose_graph_node", "loop_closures", closure(11, 71))
        keyframes.publish(last)
        peer.until(lambda: len(paths[-1].poses) == len(DRIVEN))
        assert is_odometry()


def test_the_example_removes_a_factor_whichever_comes_first(peer):
    backend = runpy.run_path(str(ROOT / "examples/gtsam_factors.py"))["Backend"]()
    backend.on_retraction(closure(1, 69))
    for n in (1, 2, 3):
        backend.on_closure(closure(n, 68 + n))
    backend.on_retraction(closure(2, 70))
    assert backend.count_subscribers("/loop_retractions")
    backend.destroy_node()
    assert backend.graph.keyVector() == [3, 71]


def test_the_adapter_sends_no_link_that_may_still_be_retracted(peer):
    import rclpy
    from graph import odometry_message
    from nav_msgs.msg import Odometry
    from test_backend_nodes import publish_keyframes
    from vpr_ros.msg import Keyframe, LoopClosure
    from vpr_test_interfaces.msg import Info
    from vpr_test_interfaces.srv import AddLink

    from vpr_ros.nodes.common.conversions import header
    from vpr_ros.nodes.rtabmap_adapter.node import RtabmapAdapter

    links = []
    adapter = RtabmapAdapter(AddLink, Info, namespace=peer.namespace)

    def add_link(request, reply):
        links.append((request.link.from_id, request.link.to_id))
        return reply

    def links_after_a_spin():
        rclpy.spin_once(adapter, timeout_sec=0.01)
        return links

    peer.node.create_service(AddLink, "rtabmap/add_link", add_link)
    peer.advertise(odom=Odometry, info=Info)
    peer.advertise(loop_closures=LoopClosure, loop_retractions=LoopClosure)
    peer.advertise(keyframes=Keyframe)
    for ends in ((4, 70), (8, 74), (4, 60)):
        peer.publish("loop_closures", closure(*ends))
    for n in (4, 8, 60, 70, 74):
        peer.publish("odom", odometry_message((n + 1) * SECOND, DRIVEN[n]))
        peer.publish("info", Info(header=header((n + 1) * SECOND, "map"), ref_id=n))
    publish_keyframes(peer, range(60, 70 + 48))  # The last of them may still retract.
    assert peer.until(links_after_a_spin) == [(4, 60)]

    peer.publish("loop_retractions", closure(4, 70))
    publish_keyframes(peer, range(70 + 48, 130))
    peer.until(lambda: len(links_after_a_spin()) > 1)
    assert links == [(4, 60), (8, 74)]
    adapter.destroy_node()


@pytest.mark.slow
def test_a_zone_holds_for_the_images_that_come_after_it(peer, monkeypatch):
    from graph import image_message
    from rcl_interfaces.srv import SetParameters
    from rclpy.parameter import Parameter
    from sensor_msgs.msg import Image
    from std_msgs.msg import String
    from vpr_ros.msg import Keyframe

    from vpr_ros.nodes.common import qos

    frames = simulated()
    keyframes = peer.listen(Keyframe, "keyframes")
    latched = peer.node.create_publisher(String, "zone", qos.latched(5))
    for zone in ("long ago", "latched"):
        latched.publish(String(data=zone))
    with retracting_node(peer, monkeypatch, queue_size=5) as node:
        peer.connect(image=Image)
        peer.until(lambda: peer.status().get("zone"))
        peer.play(frames[:1])
        peer.node.destroy_publisher(latched)
        peer.connect(zone=String)

        # These two wait in the queue while the zone changes.
        may_go_on = threading.Event()
        node._worker.submit(lambda: may_go_on.wait(60))
        for frame in frames[1:3]:
            peer.publish("image", image_message(frame.stamp_ns, frame.image()))
        peer.until(lambda: peer.status().get("received") == "3")
        peer.publish("zone", String(data="volatile"))
        peer.until(lambda: peer.status()["zone"] == "volatile")
        may_go_on.set()
        peer.until(lambda: len(peer.outcomes) == 3)

        peer.forget()
        change = Parameter("sync_wait_s", value=0.3).to_parameter_msg()
        assert peer.call(SetParameters, "set_parameters", parameters=[change]).results[0].successful
        peer.connect()
        peer.play(frames[3:4])
        peer.publish("zone", String(data=""))
        peer.until(lambda: peer.status()["zone"] == "")
        peer.play(frames[4:5])
        peer.until(lambda: len(keyframes) == 5)
    assert [each.zone for each in keyframes] == ["latched"] * 3 + ["volatile", ""]


@pytest.mark.slow
def test_the_node_stores_odometrys_variance_and_names_a_second_publisher(peer, tmp_path):
    from graph import MOUNTING, image_message, odometry_message
    from nav_msgs.msg import Odometry
    from sensor_msgs.msg import Image

    settings = {"map_path": tmp_path / "map", "camera_mounting": MOUNTING, "sync_wait_s": 1.5}
    with running("loop_closure", TREE_ALONE | settings, peer.remap):
        peer.connect(image=Image, odom=Odometry)
        for n, frame in enumerate(simulated()[:4]):
            odometry = odometry_message(frame.stamp_ns, frame.odom_T_base)
            odometry.pose.covariance = (0.1 * n * np.eye(6)).ravel()
            peer.publish("odom", odometry)
            for stamp_ns in (frame.stamp_ns, frame.stamp_ns - 5 * SECOND):
                peer.publish("image", image_message(stamp_ns, frame.image()))
            peer.until(lambda n=n: len(peer.outcomes) == 2 * n + 2)
        peer.until_it_says("two publishers")
    with closing(MapFile(tmp_path / "map", writable=False)) as file:
        assert file.keyframes[-1].odometry.variance_m2 == pytest.approx([0.3] * 3)
