"""Subscribes to the sensors as their publishers offer them, and pairs messages into frames."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks

from vpr_ros.config import Config
from vpr_ros.core.frame import Frame
from vpr_ros.io.sync import Synchronizer, is_rectified
from vpr_ros.nodes import qos
from vpr_ros.nodes.runtime import steady_timer
from vpr_ros.nodes.topics import MAIN_IMAGE, StreamKey, input_streams

_TRANSPORTS = {"sensor_msgs/msg/Image": "raw", "sensor_msgs/msg/CompressedImage": "compressed"}
_IMAGE_ROLES = ("image", "depth", "right_image")
_LATCHABLE_ROLES = ("camera_info", "right_camera_info", "tf_static", "zone")
_ZONE: StreamKey = ("zone", 0)

_MIN_IMAGE_QUEUE = 10  # enough for a short burst; images are too large to hold many
_FOLLOW_EVERY_S = 0.2  # Humble has no event for a new publisher, so they are polled.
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


@dataclass(frozen=True)
class _Policy:
    reliability: ReliabilityPolicy
    durability: DurabilityPolicy


def _policies(offers: list[QoSProfile], can_latch: bool) -> set[_Policy]:
    """The subscriptions that it takes to get the most from these publishers.

    A reliable one loses no large images, but hears nothing from a best-effort publisher. A latched
    one gets what was published before it existed, but hears nothing from a volatile publisher.
    """
    latched = []
    if can_latch:
        latched = [each for each in offers if each.durability == DurabilityPolicy.TRANSIENT_LOCAL]

    policies = set()
    if latched:
        policies.add(_Policy(_reliability(latched), DurabilityPolicy.TRANSIENT_LOCAL))
    if not latched or len(latched) < len(offers):
        policies.add(_Policy(_reliability(offers), DurabilityPolicy.VOLATILE))
    return policies


def _reliability(offers: list[QoSProfile]) -> ReliabilityPolicy:
    is_lossy = any(offer.reliability == ReliabilityPolicy.BEST_EFFORT for offer in offers)
    return ReliabilityPolicy.BEST_EFFORT if is_lossy else ReliabilityPolicy.RELIABLE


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
        )
        self.sync.zone = zone
        self._changed = threading.Condition()  # guards `sync`, and tells of each new message

        self._subscriptions: dict[StreamKey, dict[_Policy, Any]] = {key: {} for key in self.streams}
        self._offered: set[StreamKey] = set()  # the streams that have a publisher
        self._late_s: dict[StreamKey, float] = {}  # when each last missed the full wait
        self._follow_publishers()
        self._timer = steady_timer(node, _FOLLOW_EVERY_S, self._follow_publishers)

    def _follow_publishers(self) -> None:
        offered = set()
        for key, stream in self.streams.items():
            role, _ = key
            publishers = self._node.get_publishers_info_by_topic(stream.topic)
            offers = [publisher.qos_profile for publisher in publishers]
            if offers:
                offered.add(key)
            if offers or not self._subscriptions[key]:
                self._subscribe(key, _policies(offers, can_latch=role in _LATCHABLE_ROLES))
        self._offered = offered

    def _subscribe(self, key: StreamKey, policies: set[_Policy]) -> None:
        """Leave a stream with one subscription for each of these policies."""
        subscriptions = self._subscriptions[key]
        for policy in subscriptions.keys() - policies:
            self._node.destroy_subscription(subscriptions.pop(policy))
        for policy in policies - subscriptions.keys():
            subscriptions[policy] = self._create_subscription(key, policy)

    def _create_subscription(self, key: StreamKey, policy: _Policy) -> Any:
        role, camera = key
        stream = self.streams[key]
        depth = qos.STREAM_QUEUE
        if role in _IMAGE_ROLES:
            depth = max(self._config.queue_size, _MIN_IMAGE_QUEUE)
        elif role == "zone":
            depth = 1  # A latched publisher's earlier zones must not be replayed.
        return self._node.create_subscription(
            stream.kind,
            stream.topic,
            partial(self._receive, role, camera),
            QoSProfile(depth=depth, reliability=policy.reliability, durability=policy.durability),
            # rclpy would warn of each publisher that one subscription cannot hear, although
            # another does.
            event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
        )

    def _receive(self, role: str, camera: int, message: Any) -> None:
        if role == "image":
            ros_time_ns = self._node.get_clock().now().nanoseconds
            self._on_image(
                Arrival(message, camera, ros_time_ns, time.monotonic(), self._zone_now())
            )
            return
        with self._changed:
            self.sync.add(role, message, camera)
            # A new set, since the worker's thread may be reading the old one.
            self._offered = self._offered | {(role, camera)}
            self._changed.notify_all()

    def _zone_now(self) -> str | None:
        if self.sync.zone is not None:
            return self.sync.zone
        durabilities = [policy.durability for policy in self._subscriptions[_ZONE]]
        return None if DurabilityPolicy.TRANSIENT_LOCAL in durabilities else ""

    def frame(self, arrival: Arrival) -> Frame:
        """Wait briefly for the image's other streams, and pair it with them."""
        camera = arrival.camera
        expected = self._expected_roles(camera)
        with self._changed:
            if arrival.zone is not None:
                expected.discard("zone")
                self._late_s.pop(("zone", camera), None)
            missing = self._wait_for(expected, arrival)
            for role in expected - missing:
                self._late_s.pop((role, camera), None)
            frame = self.sync.frame(arrival.message, camera, arrival.ros_time_ns)
        return frame if arrival.zone is None else replace(frame, zone=arrival.zone)

    def _expected_roles(self, camera: int) -> set[str]:
        """The roles that are published, apart from images and other cameras' calibrations."""
        roles = set()
        for role, owner in self._offered:
            is_other_calibration = owner != camera and role.endswith("camera_info")
            if role != "image" and not is_other_calibration:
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

        needs_mounting = ("odom", 0) in self._offered or self._config.localize_only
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
        for key in self.streams:
            self._subscribe(key, set())
