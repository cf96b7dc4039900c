"""A test's own participant in the DDS graph, to feed real nodes and listen to them."""

import array
import itertools
import os
import time

import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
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
    message.step, message.data = pixels[0].nbytes, array.array("B", pixels.tobytes())
    return message


def odometry_message(stamp_ns, pose):
    message = Odometry(header=header(stamp_ns, "odom"), child_frame_id="base_link")
    message.pose.pose = to_pose(pose)
    return message


class Peer:
    def __init__(self):
        self.namespace = f"/test_{os.getpid()}_{next(_NUMBERS)}"
        self.remap = [f"__ns:={self.namespace}"]
        self.node = rclpy.create_node("peer", namespace=self.namespace)
        self._publishers, self._statuses = {}, self.listen(DiagnosticArray, "/diagnostics")
        self.outcomes = self.listen(FrameOutcome, "frame_outcomes")

    def listen(self, kind, topic, qos=1000):
        received = []
        self.node.create_subscription(kind, topic, received.append, qos)
        return received

    def until(self, done, limit_s=90):
        deadline = time.monotonic() + limit_s
        while not (value := done()):
            if time.monotonic() > deadline:
                pytest.fail(f"gave up waiting; the last diagnostics were {self.status()}")
            rclpy.spin_once(self.node, timeout_sec=0.01)
        return value

    def pause(self, seconds):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)

    def status(self):
        own = [
            s
            for m in self._statuses
            for s in m.status
            if s.name == f"{self.namespace}/loop_closure_node"
        ]
        return (
            {"message": own[-1].message, **{v.key: v.value for v in own[-1].values}}
            if own
            else {"message": ""}
        )

    def connect(self, **kinds):
        for topic, kind in kinds.items():
            self._publishers[topic] = self.node.create_publisher(kind, topic, 100)
        self.until(
            lambda: all(
                publisher.get_subscription_count() for publisher in self._publishers.values()
            )
        )
        self.pause(1)

    def connect_sensors(self):
        self.connect(image=Image, camera_info=CameraInfo, depth=Image, odom=Odometry)

    def publish(self, topic, message):
        self._publishers[topic].publish(message)

    def play(self, frames):
        """In lock-step, on whichever topics are connected."""
        for frame in frames:
            if frame.calibration and "camera_info" in self._publishers:
                (width, height), matrix = frame.calibration.size, frame.calibration.matrix
                self.publish(
                    "camera_info", CameraInfo(width=width, height=height, k=matrix.ravel().tolist())
                )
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
