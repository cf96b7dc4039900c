"""pose_graph_node, the RTAB-Map adapter, and the example subscriber, over real DDS."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from paths import ROOT
from sequences import SECOND

from vpr_ros import simulation
from vpr_ros.core import transforms as tf
from vpr_ros.core.closure import Closure, PoseKind, RelativePose
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.odometry import Odometry
from vpr_ros.maps.topology import Topology

pytestmark = pytest.mark.ros
_, BASES = simulation.route(1.5, 60)
MOUNTING = simulation.camera_mounting(25)
DRIVEN = simulation.drifting_odometry(BASES)
COVARIANCE = np.diag([1, 4, 9, 0.1, 0.4, 0.2]) * 1e-4
DELTA = np.array([2, -1, 3, 0.5, 0.3, -0.4]) * 1e-3
SQUARED_DISTANCE = DELTA @ np.linalg.solve(COVARIANCE, DELTA)


def keyframe(n):
    odometry = Odometry(DRIVEN[n] @ MOUNTING, 0, 0.5 * n, 0.5)
    return Keyframe(
        id=n,
        session=Session(0, 7, ""),
        camera=0,
        frame_id="optical",
        stamp_ns=(n + 1) * SECOND,
        travel=n,
        odometry=odometry,
        base_T_camera=MOUNTING,
    )


def closure(match, query, error=0 * DELTA):
    from vpr_ros.nodes.common.conversions import closure_message

    true = tf.between(BASES[match] @ MOUNTING, BASES[query] @ MOUNTING)
    pose = RelativePose(PoseKind.METRIC, tf.perturb(true, error), COVARIANCE)
    found = Closure(keyframe(query), keyframe(match), score=1.0, inliers=99, pose=pose)
    return closure_message(found, Topology(poses={}))


def publish_keyframes(peer, numbers):
    from vpr_ros.nodes.common.conversions import keyframe_message

    for n in numbers:
        peer.publish("keyframes", keyframe_message(replace(keyframe(0), id=n), Topology(poses={})))


def test_the_example_builds_the_right_factor(peer):
    import gtsam
    import rclpy
    from vpr_ros.msg import LoopClosure

    backend = runpy.run_path(str(ROOT / "examples/gtsam_factors.py"))["Backend"]()
    publisher = peer.node.create_publisher(LoopClosure, "/loop_closures", 1)

    def has_a_factor():
        publisher.publish(closure(2, 70, DELTA))
        rclpy.spin_once(backend, timeout_sec=0.1)
        return backend.graph.size()

    peer.until(has_a_factor)
    backend.destroy_node()
    values = gtsam.Values()
    for n in (2, 70):
        values.insert(n, gtsam.Pose3(BASES[n]))
    assert 2 * backend.graph.at(0).error(values) == pytest.approx(SQUARED_DISTANCE, rel=0.02)


def test_the_adapter_links_rtabmaps_own_nodes(peer):
    import rclpy
    from graph import odometry_message
    from nav_msgs.msg import Odometry
    from vpr_ros.msg import Keyframe, LoopClosure
    from vpr_test_interfaces.msg import Info
    from vpr_test_interfaces.srv import AddLink

    from vpr_ros.nodes.common.conversions import header
    from vpr_ros.nodes.rtabmap_adapter.node import RtabmapAdapter

    links = []
    adapter = RtabmapAdapter(AddLink, Info, namespace=peer.namespace)

    def add_link(request, reply):
        links.append(request.link)
        return reply

    def links_after_a_spin():
        rclpy.spin_once(adapter, timeout_sec=0.01)
        return links

    peer.node.create_service(AddLink, "rtabmap/add_link", add_link)
    peer.advertise(odom=Odometry, info=Info, loop_closures=LoopClosure, keyframes=Keyframe)
    peer.publish("loop_closures", closure(4, 70, DELTA))
    publish_keyframes(peer, range(70, 130))
    for n, pose in enumerate(DRIVEN):
        peer.publish("odom", odometry_message((n + 1) * SECOND, pose))
        if n % 3 == 0:  # RTAB-Map's nodes are not at our keyframes.
            peer.publish("info", Info(header=header((n + 1) * SECOND, "map"), ref_id=100 + n))
        for _ in range(3):
            rclpy.spin_once(adapter, timeout_sec=0.01)
    (link,) = peer.until(links_after_a_spin)
    adapter.destroy_node()

    assert (link.from_id, link.to_id, link.type) == (103, 169, 4)
    t = link.transform.translation
    q = link.transform.rotation
    sent = tf.from_xyz_quat([t.x, t.y, t.z, q.x, q.y, q.z, q.w])
    true = (
        tf.between(DRIVEN[3], DRIVEN[4])
        @ tf.between(BASES[4], BASES[70])
        @ tf.between(DRIVEN[70], DRIVEN[69])
    )
    error = tf.difference(np.eye(4), tf.between(sent, true))
    information = np.reshape(link.information, (6, 6))
    assert error @ information @ error == pytest.approx(SQUARED_DISTANCE, rel=0.02)
