"""A test's own participant in the DDS graph, to feed real nodes and listen to them.

Tests wait for events, and never for time. DDS keeps no order between topics, so an outcome does not
show that the image's other messages have come.
"""

import array
import itertools
import os
import time
from pathlib import Path
from unittest import mock

import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import GetParameters
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import parameter_value_to_python
from sensor_msgs.msg import CameraInfo, Image
from vpr_ros.msg import FrameOutcome

from vpr_ros.core.transforms import to_xyz_quat
from vpr_ros.nodes.common.conversions import header, to_ns, to_pose
from vpr_ros.simulation import camera_mounting

MOUNTING = " ".join(map(str, to_xyz_quat(camera_mounting())))
DETECTOR = "loop_closure_node"
_NUMBERS = itertools.count()
_PREFIXES = os.environ["AMENT_PREFIX_PATH"].split(os.pathsep)
_HAS_FAST_DDS_3 = any(Path(prefix, "lib/libfastdds.so").exists() for prefix in _PREFIXES)
_PROFILE = Path(__file__).with_name("fastdds_3_peer.xml" if _HAS_FAST_DDS_3 else "fastdds_peer.xml")
_PROFILE_NAMES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_LIMIT_S = 90  # Only a test that fails waits this long.
_CHECK_EVERY_S = 0.03  # Discovery does not wake the executor.
_ASK_AGAIN_S = 0.5


def image_message(stamp_ns, pixels, encoding=None):
    encoding = encoding or ("bgr8" if pixels.ndim == 3 else "mono8")
    message = Image(
        header=header(stamp_ns, "optical"),
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encoding,
    )
    message.step = pixels[0].nbytes
    message.data = array.array("B", pixels.tobytes())
    return message


def odometry_message(stamp_ns, pose):
    message = Odometry(header=header(stamp_ns, "odom"), child_frame_id="base_link")
    message.pose.pose = to_pose(pose)
    return message


def camera_info_message(calibration):
    width, height = calibration.size
    return CameraInfo(width=width, height=height, k=calibration.matrix.ravel().tolist())


class Peer:
    def __init__(self):
        self.namespace = f"/test_{os.getpid()}_{next(_NUMBERS)}"
        self.remap = [f"__ns:={self.namespace}"]
        with mock.patch.dict(os.environ, dict.fromkeys(_PROFILE_NAMES, str(_PROFILE))):
            self.node = rclpy.create_node("peer", namespace=self.namespace)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._publishers = {}
        self._forgotten = set()  # the ids of subscriptions
        self._diagnostics = self.listen(DiagnosticArray, "/diagnostics")
        self.outcomes = self.listen(FrameOutcome, "frame_outcomes")

    def listen(self, kind, topic, qos=1000):
        received = []
        self.node.create_subscription(kind, topic, received.append, qos)
        return received

    def until(self, done, limit_s=_LIMIT_S):
        """Spin until `done` returns something true, and return that."""
        deadline = time.monotonic() + limit_s
        while True:
            value = done()
            if value:
                return value
            if time.monotonic() > deadline:
                pytest.fail(f"gave up waiting; the last diagnostics were {self.status()}")
            self._executor.spin_once(timeout_sec=_CHECK_EVERY_S)

    def _reports(self, node):
        """The diagnostics of a node of this namespace, the latest first."""
        for message in reversed(self._diagnostics):
            if message.status[0].name == f"{self.namespace}/{node}":
                yield message

    def status(self, node=DETECTOR):
        """The latest diagnostics: their message and values."""
        for report in self._reports(node):
            (status,) = report.status
            values = {entry.key: entry.value for entry in status.values}
            return {"message": status.message, **values}
        return {"message": ""}

    def next_status(self, node=DETECTOR):
        """One that is made from now on. The detector does its other chores at the same tick."""
        now_ns = time.time_ns()
        self.until(lambda: any(to_ns(each.header.stamp) > now_ns for each in self._reports(node)))
        return self.status(node)

    def until_it_says(self, text):
        self.until(lambda: text in self.status()["message"])

    def until_all_came(self, **heard):
        """Wait for as many `closures` or `retractions` as the outcomes so far have announced."""
        counts = {name: sum(getattr(each, name) for each in self.outcomes) for name in heard}
        self.until(lambda: all(len(heard[name]) >= counts[name] for name in heard))

    def meet(self, node=DETECTOR):
        """Wait until a node spins, and knows all our publishers, subscriptions and clients.

        DDS announces them in order, and a new client gets no answer before it is known.
        """
        client = self.node.create_client(GetParameters, f"{node}/get_parameters")
        self.until(client.service_is_ready)
        futures = []
        asked_s = []

        def is_answered():
            if not asked_s or time.monotonic() > asked_s[-1] + _ASK_AGAIN_S:
                futures.append(client.call_async(GetParameters.Request()))
                asked_s.append(time.monotonic())
            return any(future.done() for future in futures)

        self.until(is_answered)
        self.node.destroy_client(client)

    def advertise(self, qos=100, **kinds):
        for topic, kind in kinds.items():
            self._publishers[topic] = self.node.create_publisher(kind, topic, qos)

    def until_heard_by(self, node, *topics):
        """From then on, the node gets what we publish on these topics, and we what it publishes."""
        self.until(lambda: all(self._is_matched(node, topic) for topic in topics))
        self.meet(node)

    def _is_matched(self, node, topic):
        """A count alone could be that of another node, or of one that is gone."""
        publisher = self._publishers[topic]
        subscriptions = self._subscriptions(topic)
        is_listed = any(
            each.node_name == node
            and each.qos_profile.durability == publisher.qos_profile.durability
            and bytes(each.endpoint_gid) not in self._forgotten
            for each in subscriptions
        )
        return is_listed and publisher.get_subscription_count() >= len(subscriptions)

    def _subscriptions(self, topic):
        return self.node.get_subscriptions_info_by_topic(self._publishers[topic].topic_name)

    def forget(self, node=DETECTOR):
        """Call this before a node's subscriptions end, since DDS goes on listing them a while."""
        for topic in self._publishers:
            own = [each for each in self._subscriptions(topic) if each.node_name == node]
            self._forgotten |= {bytes(each.endpoint_gid) for each in own}

    def connect(self, **kinds):
        """Publish these topics too, and wait until the detector hears all that we publish."""
        self.advertise(**kinds)
        self.until_heard_by(DETECTOR, *self._publishers)

    def connect_sensors(self):
        """The detector subscribes to odom only once it has seen it, and so the others before it."""
        self.connect(image=Image, camera_info=CameraInfo, depth=Image, odom=Odometry)

    def publish(self, topic, message):
        self._publishers[topic].publish(message)

    def until_delivered(self, topic):
        """Until all that we have published there is in its subscribers' queues."""
        assert self._publishers[topic].wait_for_all_acked(Duration(seconds=_LIMIT_S))

    def hand_over(self, node, topic, *messages):
        """Publish, and wait until the node's executor has taken them: one at each of its turns."""
        for message in messages:
            self.publish(topic, message)
        self.until_delivered(topic)
        for _ in messages:
            self.meet(node)

    def play(self, frames):
        """In lock-step, on whichever topics are connected."""
        for frame in frames:
            if frame.calibration and "camera_info" in self._publishers:
                self.publish("camera_info", camera_info_message(frame.calibration))
            if frame.depth and "depth" in self._publishers:
                self.publish("depth", image_message(frame.stamp_ns, frame.depth(), "32FC1"))
            if frame.odom_T_base is not None and "odom" in self._publishers:
                self.publish("odom", odometry_message(frame.stamp_ns, frame.odom_T_base))
            count = len(self.outcomes)
            self.publish("image", image_message(frame.stamp_ns, frame.image()))
            self.until(lambda count=count: len(self.outcomes) > count)

    def call(self, kind, service, **fields):
        client = self.node.create_client(kind, f"{DETECTOR}/{service}")
        self.until(client.service_is_ready)
        self.meet()
        future = client.call_async(kind.Request(**fields))
        self.until(future.done)
        return future.result()

    def change_state(self, *transitions):
        for label in transitions:
            assert self.call(
                ChangeState, "change_state", transition=Transition(label=label)
            ).success

    def parameters(self, *names):
        values = self.call(GetParameters, "get_parameters", names=names).values
        return [parameter_value_to_python(value) for value in values]
