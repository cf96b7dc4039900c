"""Subscribes to the sensors as their publishers offer them, and pairs their messages into frames."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks

from vpr_ros.config import Config
from vpr_ros.core.frame import Frame
from vpr_ros.io.sync import Synchronizer, is_rectified
from vpr_ros.nodes.runtime import steady_timer
from vpr_ros.nodes.topics import input_streams

_IMAGE_TYPES = {"sensor_msgs/msg/Image": "raw", "sensor_msgs/msg/CompressedImage": "compressed"}
_LATCHABLE = ("camera_info", "right_camera_info", "tf_static")
_RETRY_LATE_S = 5.0
_GRACE_S = 0.02


@dataclass(frozen=True)
class Arrival:
    message: Any
    camera: int
    ros_time_ns: int
    monotonic_s: float


@dataclass(frozen=True)
class _Policy:
    reliability: ReliabilityPolicy
    durability: DurabilityPolicy


def _policies(offers: list[QoSProfile], can_latch: bool) -> set[_Policy]:
    """The subscriptions that it takes to get the most from these publishers.

    A reliable one loses no large images, but hears nothing from a best-effort publisher. A latched one gets what was
    published before it existed, but hears nothing from a volatile publisher.
    """
    latched = [
        offer
        for offer in offers
        if can_latch and offer.durability == DurabilityPolicy.TRANSIENT_LOCAL
    ]
    policies = set()
    if latched:
        policies.add(_Policy(_reliability(latched), DurabilityPolicy.TRANSIENT_LOCAL))
    if not latched or len(latched) < len(offers):
        policies.add(_Policy(_reliability(offers), DurabilityPolicy.VOLATILE))
    return policies


def _reliability(offers: list[QoSProfile]) -> ReliabilityPolicy:
    is_lossy = any(offer.reliability == ReliabilityPolicy.BEST_EFFORT for offer in offers)
    return ReliabilityPolicy.BEST_EFFORT if is_lossy else ReliabilityPolicy.RELIABLE


class Inputs:
    def __init__(self, node: Node, config: Config, on_image: Callable[[Arrival], None]) -> None:
        self._node, self._config, self._on_image = node, config, on_image
        self.streams = input_streams(node, config)
        rectified = {
            camera: is_rectified(stream.topic)
            if config.rectified == "auto"
            else config.rectified == "yes"
            for (role, camera), stream in self.streams.items()
            if role == "image"
        }
        self.sync = Synchronizer(
            config.sync_tolerance_s, rectified, config.base_frame, config.base_T_camera()
        )
        self._changed = threading.Condition()
        self._subscriptions: dict[tuple[str, int], dict[_Policy, Any]] = {
            key: {} for key in self.streams
        }
        self._offered: set[tuple[str, int]] = set()
        self._late: dict[tuple[str, int], float] = {}
        self._follow_publishers()
        self._timer = steady_timer(node, 0.2, self._follow_publishers)

    def _follow_publishers(self) -> None:
        offered = set()
        for key, stream in self.streams.items():
            offers = [
                info.qos_profile for info in self._node.get_publishers_info_by_topic(stream.topic)
            ]
            if offers:
                offered.add(key)
            if offers or not self._subscriptions[key]:
                self._subscribe(key, _policies(offers, can_latch=key[0] in _LATCHABLE))
        self._offered = offered

    def _subscribe(self, key: tuple[str, int], policies: set[_Policy]) -> None:
        """Leave a stream with one subscription for each of these policies."""
        subscriptions = self._subscriptions[key]
        stream = self.streams[key]
        for policy in subscriptions.keys() - policies:
            self._node.destroy_subscription(subscriptions.pop(policy))
        for policy in policies - subscriptions.keys():
            depth = (
                max(self._config.queue_size, 10)
                if key[0] in ("image", "depth", "right_image")
                else 100
            )
            subscriptions[policy] = self._node.create_subscription(
                stream.kind,
                stream.topic,
                partial(self._receive, *key),
                QoSProfile(
                    depth=depth, reliability=policy.reliability, durability=policy.durability
                ),
                # rclpy would warn of each publisher that one subscription cannot hear, although another does.
                event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
            )

    def _receive(self, role: str, camera: int, message: Any) -> None:
        if role == "image":
            self._on_image(
                Arrival(message, camera, self._node.get_clock().now().nanoseconds, time.monotonic())
            )
            return
        with self._changed:
            self.sync.add(role, message, camera)
            self._offered = self._offered | {(role, camera)}
            self._changed.notify_all()

    def frame(self, arrival: Arrival) -> Frame:
        """Wait briefly for the image's other streams. One that was late before is hardly waited for."""
        camera = arrival.camera
        expected = {
            role
            for role, own in self._offered
            if role != "image" and (own == camera or "info" not in role)
        }
        with self._changed:
            while missing := self.sync.missing(arrival.message, expected, camera):
                now = time.monotonic()
                hopeful = [
                    role
                    for role in missing
                    if now - self._late.get((role, camera), -1e9) > _RETRY_LATE_S
                ]
                left_s = (
                    arrival.monotonic_s + (self._config.sync_wait_s if hopeful else _GRACE_S) - now
                )
                if left_s <= 0:
                    self._late.update({(role, camera): now for role in hopeful})
                    break
                self._changed.wait(left_s)
            for role in expected - missing:
                self._late.pop((role, camera), None)
            return self.sync.frame(arrival.message, camera, arrival.ros_time_ns)

    def problems(self) -> dict[str, str]:
        """What is wrong with each stream, by role."""
        with self._changed:
            late = {role: f"{role} is published, but is missing or late" for role, _ in self._late}
            problems = late | self.sync.problems
        if (
            ("odom", 0) not in self._offered and not self._config.localize_only
        ):  # Then nothing needs the mounting.
            problems = {role: text for role, text in problems.items() if not role.startswith("tf")}
        return problems

    def why_no_images(self) -> str:
        stream = self.streams["image", 0]
        topics = {
            name: _IMAGE_TYPES[kind]
            for name, _ in self._node.get_topic_names_and_types()
            for kind in {info.topic_type for info in self._node.get_publishers_info_by_topic(name)}
            & _IMAGE_TYPES.keys()
            if not name.endswith("/match_image")
        }
        base, own = stream.topic.removesuffix("/compressed"), self._config.image_transport
        other = next(
            (
                kind
                for name in (base, f"{base}/compressed")
                if (kind := topics.get(name, own)) != own
            ),
            None,
        )
        if topics.get(stream.topic) == own:
            cause = (
                f"{stream.topic} has a publisher, but no image arrives: the camera is silent, or large best-effort "
                "images are being lost (use config/fastdds_large_images.xml)"
            )
        elif other:
            cause = f"{base} is published {other}, not {own}: set image_transport:={other}"
        else:
            cause = f"nothing publishes images on {stream.topic}"
        return f"{cause}. Image topics: {', '.join(sorted(topics)) or 'none'}"

    def destroy(self) -> None:
        self._node.destroy_timer(self._timer)
        for key in self.streams:
            self._subscribe(key, set())
