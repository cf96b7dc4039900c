"""A test's own participant in the DDS graph, to feed real nodes and listen to them."""

import array
import itertools
import os
import time

import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from sensor_msgs.msg import CameraInfo, Image
from vpr_ros.msg import FrameOutcome

from vpr_ros.core.transforms import to_xyz_quat
from vpr_ros.nodes.conversions import header, to_pose
from vpr_ros.simulation import camera_mounting

MOUNTING = " ".join(map(str, to_xyz_quat(camera_mounting())))
_NUMBERS = itertools.count()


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
        self.node = rclpy.create_node("peer", namespace=self.namespace)
        self._publishers = {}
        self._diagnostics = self.listen(DiagnosticArray, "/diagnostics")
        self.outcomes = self.listen(FrameOutcome, "frame_outcomes")

    def listen(self, kind, topic, qos=1000):
        received = []
        self.node.create_subscription(kind, topic, received.append, qos)
        return received

    def until(self, done, limit_s=90):
        """Spin until `done` returns something true, and return that."""
        deadline = time.monotonic() + limit_s
        while True:
            value = done()
            if value:
                return value
            if time.monotonic() > deadline:
                pytest.fail(f"gave up waiting; the last diagnostics were {self.status()}")
            rclpy.spin_once(self.node, timeout_sec=0.01)

    def pause(self, seconds):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)

    def status(self):
        """The latest diagnostics of this namespace's loop_closure_node: its message and values."""
        for message in reversed(self._diagnostics):
            for status in message.status:
                if status.name == f"{self.namespace}/loop_closure_node":
                    values = {entry.key: entry.value for entry in status.values}
                    return {"message": status.message, **values}
        return {"message": ""}

    def until_it_says(self, text):
        self.until(lambda: text in self.status()["message"])

    def connect(self, **kinds):
        for topic, kind in kinds.items():
            self._publishers[topic] = self.node.create_publisher(kind, topic, 100)
        publishers = self._publishers.values()
        self.until(lambda: all(publisher.get_subscription_count() for publisher in publishers))
        self.pause(1)  # The other side matches a little later.

    def connect_sensors(self):
        self.connect(image=Image, camera_info=CameraInfo, depth=Image, odom=Odometry)

    def publish(self, topic, message):
        self._publishers[topic].publish(message)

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
        self.pause(0.3)

    def call(self, kind, service, **fields):
        client = self.node.create_client(kind, f"loop_closure_node/{service}")
        self.until(client.service_is_ready)
        self.pause(0.5)
        future = client.call_async(kind.Request(**fields))
        self.until(future.done)
        return future.result()

    def parameters(self, *names):
        values = self.call(GetParameters, "get_parameters", names=names).values
        return [parameter_value_to_python(value) for value in values]
