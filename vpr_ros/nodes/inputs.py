"""Subscribes to the sensors as their publishers offer them, and pairs messages into frames."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from rclpy.node import Node

from vpr_ros.config import Config
from vpr_ros.core.durations import to_ns
from vpr_ros.core.frame import Frame
from vpr_ros.io.sync import Synchronizer, is_rectified
from vpr_ros.nodes import host, qos
from vpr_ros.nodes.following import FOLLOW_EVERY_S, Followed
from vpr_ros.nodes.runtime import steady_timer
from vpr_ros.nodes.topics import HOST, MAIN_IMAGE, ODOMETRY_KINDS, StreamKey, input_streams

_TRANSPORTS = {"sensor_msgs/msg/Image": "raw", "sensor_msgs/msg/CompressedImage": "compressed"}
_FRAME_ROLES = ("image", "host_keyframes")  # Each of their messages becomes a frame.
_IMAGE_ROLES = ("image", "depth", "right_image")
_LATCHABLE_ROLES = ("camera_info", "right_camera_info", "tf_static", "zone")
_ZONE: StreamKey = ("zone", 0)

_MIN_IMAGE_QUEUE = 10  # enough for a short burst; images are too large to hold many
# Waiting for a stream that is always late would delay every frame. So once it has been late, it
# gets only a short grace, and the full wait again after a while.
_GRACE_S = 0.02
_RETRY_LATE_S = 5.0


@dataclass(frozen=True)
class Arrival:
    """An image message, and when it came."""

    message: Any
    camera: int
    ros_time_ns: int
    monotonic_s: float
    # The zone in force when it came, however long it then waits. None while a latched one is due.
    zone: str | None
    host: Any = None  # the HostKeyframe that brought the image
    frame: Frame | None = None  # if it has been paired already


def _is_rectified(topic: str, setting: str) -> bool:
    if setting == "auto":
        return is_rectified(topic)
    return setting == "yes"


class Inputs:
    def __init__(
        self,
        node: Node,
        config: Config,
        on_image: Callable[[Arrival], None],
        zone: str | None = None,
    ) -> None:
        """`zone` is the last that earlier Inputs have heard, since it may never be sent again."""
        self._node = node
        self._config = config
        self._on_image = on_image
        self.streams = input_streams(node, config)

        rectified = {}
        for (role, camera), stream in self.streams.items():
            if role == "image":
                rectified[camera] = _is_rectified(stream.topic, config.rectified)
        self.sync = Synchronizer(
            config.sync_tolerance_s,
            rectified,
            config.base_frame,
            config.base_T_camera(),
            config.depth_scale,
            config.odom_frame,
        )
        self.sync.zone = zone
        self._changed = threading.Condition()  # guards `sync`, and tells of each new message

        self._hosts_pose_is_of_base = False
        self._followed = {key: self._follower(key) for key in self.streams}
        self._offered: set[StreamKey] = set()  # the streams that have a publisher
        self._late_s: dict[StreamKey, float] = {}  # when each last missed the full wait
        self._follow_publishers()
        self._timer = steady_timer(node, FOLLOW_EVERY_S, self._follow_publishers)

    def _follower(self, key: StreamKey) -> Followed:
        role, camera = key
        stream = self.streams[key]
        depth = qos.STREAM_QUEUE
        if role in _IMAGE_ROLES:
            depth = max(self._config.queue_size, _MIN_IMAGE_QUEUE)
        elif role == "zone":
            depth = 1  # A latched publisher's earlier zones must not be replayed.
        elif key == HOST:
            depth = host.QUEUE_SIZE
        return Followed(
            self._node,
            stream.topic,
            ODOMETRY_KINDS if role == "odom" else [stream.kind],
            partial(self._receive, role, camera),
            depth=depth,
            can_latch=role in _LATCHABLE_ROLES,
        )

    @property
    def has_host(self) -> bool:
        return HOST in self._offered

    def _follow_publishers(self) -> None:
        """While a host chooses the keyframes, the main camera's own images would be in the way."""
        has_host = self._followed[HOST].follow()
        offered = {HOST} if has_host else set()
        for key, followed in self._followed.items():
            if key == MAIN_IMAGE and has_host:
                followed.stop()
            elif key != HOST and followed.follow():
                offered.add(key)
        self._offered = offered
        if ("odom", 0) in offered:
            self.sync.odometry.tf_frame = ""

    def map_T_base(self, stamp_ns: int) -> np.ndarray | None:
        """As tf has it."""
        with self._changed:
            base_frame = self.sync.odometry.base_frame
            tolerance_ns = to_ns(self._config.sync_tolerance_s)
            return self.sync.tf.lookup(self._config.map_frame, base_frame, stamp_ns, tolerance_ns)

    def _receive(self, role: str, camera: int, message: Any) -> None:
        if role in _FRAME_ROLES:
            hosts = None if role == "image" else message
            image = host.image_of(message) if hosts else message
            ros_time_ns = self._node.get_clock().now().nanoseconds
            zone = self._zone_now()
            arrival = Arrival(image, camera, ros_time_ns, time.monotonic(), zone, hosts)
            self._on_image(self._paired_now(arrival) if hosts else arrival)
            return
        with self._changed:
            self.sync.add(role, message, camera)
            # A new set, since the worker's thread may be reading the old one.
            self._offered = self._offered | {(role, camera)}
            self._changed.notify_all()

    def _paired_now(self, arrival: Arrival) -> Arrival:
        """A host's keyframe may wait in the queue for longer than its depth is kept."""
        with self._changed:
            if self.sync.missing(arrival.message, self._expected_roles(0) - {"zone"}):
                return arrival
            return replace(arrival, frame=self.sync.frame(arrival.message, 0, arrival.ros_time_ns))

    def _zone_now(self) -> str | None:
        if self.sync.zone is not None:
            return self.sync.zone
        return None if self._followed[_ZONE].is_latched else ""

    def frame(self, arrival: Arrival) -> Frame:
        """Wait briefly for the image's other streams, and pair it with them."""
        camera = arrival.camera
        expected = self._expected_roles(camera)
        with self._changed:
            if arrival.zone is not None:
                expected.discard("zone")
                self._late_s.pop(("zone", camera), None)
            missing = set() if arrival.frame else self._wait_for(expected, arrival)
            for role in expected - missing:
                self._late_s.pop((role, camera), None)
            frame = arrival.frame or self.sync.frame(arrival.message, camera, arrival.ros_time_ns)
        if arrival.host:
            self._hosts_pose_is_of_base = (
                arrival.host.has_pose and not arrival.host.pose_is_of_camera
            )
            frame = host.with_hosts_part(frame, arrival.host)
        return frame if arrival.zone is None else replace(frame, zone=arrival.zone)

    def odom_frame(self, arrival: Arrival) -> str:
        if arrival.host and arrival.host.has_pose:
            return str(arrival.host.odom_frame_id or self._config.odom_frame)
        return self.sync.odometry.odom_frame

    def _expected_roles(self, camera: int) -> set[str]:
        """The roles that are published, apart from images and other cameras' calibrations."""
        roles = set()
        for role, owner in self._offered:
            is_other_calibration = owner != camera and role.endswith("camera_info")
            if role not in _FRAME_ROLES and not is_other_calibration:
                roles.add(role)
        return roles

    def _wait_for(self, expected: set[str], arrival: Arrival) -> set[str]:
        """Returns the roles that did not come in time. The caller holds `_changed`."""
        camera = arrival.camera
        while True:
            missing = self.sync.missing(arrival.message, expected, camera)
            if not missing:
                return missing

            now = time.monotonic()
            awaited = [role for role in missing if self._gets_full_wait((role, camera), now)]
            wait_s = self._config.sync_wait_s if awaited else _GRACE_S
            left_s = arrival.monotonic_s + wait_s - now
            if left_s <= 0:
                for role in awaited:
                    self._late_s[role, camera] = now
                return missing
            self._changed.wait(left_s)

    def _gets_full_wait(self, key: StreamKey, now: float) -> bool:
        return now - self._late_s.get(key, -math.inf) > _RETRY_LATE_S

    def problems(self) -> dict[str, str]:
        """What is wrong with each stream, by role."""
        problems = {}
        with self._changed:
            for role, _ in self._late_s:
                problems[role] = f"{role} is published, but is missing or late"
            problems.update(self.sync.problems)

        has_odometry = ("odom", 0) in self._offered or self.sync.odometry.is_from_tf
        needs_mounting = has_odometry or self._hosts_pose_is_of_base or self._config.localize_only
        if not needs_mounting:
            problems.pop("tf", None)
            problems.pop("tf_static", None)
        return problems

    def why_no_images(self) -> str:
        transports = self._published_images()
        names = ", ".join(sorted(transports)) or "none"
        return f"{self._cause_of_silence(transports)}. Image topics: {names}"

    def _published_images(self) -> dict[str, str]:
        """The transport of each image topic that has a publisher, without the match images."""
        transports = {}
        for name, _ in self._node.get_topic_names_and_types():
            if name.endswith("/match_image"):
                continue
            for publisher in self._node.get_publishers_info_by_topic(name):
                if publisher.topic_type in _TRANSPORTS:
                    transports[name] = _TRANSPORTS[publisher.topic_type]
        return transports

    def _cause_of_silence(self, transports: dict[str, str]) -> str:
        topic = self.streams[MAIN_IMAGE].topic
        own = self._config.image_transport
        if transports.get(topic) == own:
            return (
                f"{topic} has a publisher, but no image arrives: the camera is silent, or large "
                "best-effort images are being lost (use config/fastdds_large_images.xml)"
            )

        base = topic.removesuffix("/compressed")
        for name in (base, f"{base}/compressed"):
            other = transports.get(name)
            if other and other != own:
                return f"{base} is published {other}, not {own}: set image_transport:={other}"
        return f"nothing publishes images on {topic}"

    def destroy(self) -> None:
        self._node.destroy_timer(self._timer)
        for followed in self._followed.values():
            followed.stop()
