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
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo

from vpr_ros.config import Config
from vpr_ros.core.durations import to_ns
from vpr_ros.core.frame import Frame
from vpr_ros.io.calibration.rectification import counts_as_rectified
from vpr_ros.io.images.video_packets import is_video
from vpr_ros.io.images.video_stream import VideoStream
from vpr_ros.io.pairing.sync import (
    CALIBRATION_ROLES,
    CAMERA_ROLES,
    PAIRED_IMAGE_ROLES,
    Synchronizer,
)
from vpr_ros.io.pairing.timeline import stamp_ns
from vpr_ros.nodes.common import qos
from vpr_ros.nodes.common.subscriptions import MatchedSubscription
from vpr_ros.nodes.common.topics import (
    HOST,
    MAIN_IMAGE,
    ODOMETRY_KINDS,
    STAMP_BYTES,
    StreamKey,
    check_transport,
    input_streams,
)
from vpr_ros.nodes.loop_closure.inputs import host, no_images
from vpr_ros.nodes.loop_closure.inputs.intake import Intake, IntakeGroup, Source
from vpr_ros.nodes.loop_closure.inputs.losses import Losses
from vpr_ros.nodes.loop_closure.inputs.moments import Moments
from vpr_ros.nodes.loop_closure.inputs.overflow import Label

_FRAME_ROLES = ("image", "host_keyframes")  # Each of their messages becomes a frame.
_LATCHABLE_ROLES = (*CALIBRATION_ROLES, "tf_static", "zone")
# The others are small, and can wait for the next frame. A zone must not pass an earlier image.
_URGENT_ROLES = (*_FRAME_ROLES, *PAIRED_IMAGE_ROLES, "zone")
_ZONE: StreamKey = ("zone", 0)

# DDS silently pushes the oldest image out of a full subscription, and on a busy machine a whole
# burst can come before the first is taken. Only what waits takes memory: at most 700 MB at 720p.
_FRAME_QUEUE = 250
_MIN_PAIRED_IMAGE_QUEUE = 10  # Of a burst, only the last frames are processed.
# Waiting for a stream that is always late would delay every frame. So once it has been late, it
# gets only a short grace, and the full wait again after a while.
_GRACE_S = 0.02
_RETRY_LATE_S = 5.0
_LONGEST_GATHERING_S = 1.0  # An image waits so long for the rest of its rig, if nothing else comes.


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

    def label(self) -> Label:
        header = self.message.header
        key = self.host.key if self.host else ""
        return Label(stamp_ns(header), self.camera, header.frame_id, key)


class Inputs:
    """Its callbacks run on the intake's thread."""

    def __init__(
        self,
        node: Node,
        config: Config,
        on_moment: Callable[["Inputs", list[Arrival]], None],
        on_error: Callable[[Exception], None],
        zone: str | None = None,
    ) -> None:
        """`zone` is the last that earlier Inputs have heard, since it may never be sent again."""
        self._node = node
        self._config = config
        check_transport(config)
        self.streams = input_streams(node, config)

        rectified = {}
        for (role, camera), stream in self.streams.items():
            if role == "image":
                rectified[camera] = counts_as_rectified(stream.topic, config.rectified)
        self._on_moment = partial(on_moment, self)
        self._moments = Moments(len(rectified), self._on_moment)
        self.sync = Synchronizer(
            config.sync_tolerance_s,
            rectified,
            config.base_frame,
            config.mountings(),
            config.depth_scale,
            config.odom_frame,
        )
        self.sync.zone = zone
        self._changed = threading.Condition()  # guards `sync`, and tells of each new message

        self._hosts_pose_is_of_base = False
        self._calibration_bytes: dict[StreamKey, bytes] = {}  # the latest, without the stamp
        self._videos: dict[StreamKey, VideoStream] = {}
        self._offered: set[StreamKey] = set()  # the streams that have a publisher
        self._late_s: dict[StreamKey, float] = {}  # when each last missed the full wait

        self._sources = {key: self._source(key) for key in self.streams}
        self._matched = {key: source.matched for key, source in self._sources.items()}
        self._intake = Intake(node.context, list(self._sources.values()), on_error)
        self.follow_publishers()
        self._intake.start()

    def _source(self, key: StreamKey) -> Source:
        role, camera = key
        stream = self.streams[key]
        is_frames = role in _FRAME_ROLES
        receive = partial(self._receive_frame if is_frames else self._receive, role, camera)
        if role in ("image", "right_image"):
            receive = partial(self._receive_pictures, key, receive)
        losses = Losses()
        matched = MatchedSubscription(
            self._node,
            stream.topic,
            ODOMETRY_KINDS if role == "odom" else [stream.kind],
            receive,
            depth=self._queue_length(role),
            other_topic=stream.bare_topic,
            can_latch=role in _LATCHABLE_ROLES,
            is_raw=role in CALIBRATION_ROLES,
            group=IntakeGroup(),
            on_lost=losses.report if is_frames else None,
        )
        return Source(matched, is_frames, role in _URGENT_ROLES, losses)

    def _queue_length(self, role: str) -> int:
        may_be_video = role == "right_image" and self._config.image_transport != "raw"
        if role in _FRAME_ROLES or may_be_video:
            return max(self._config.queue_size, _FRAME_QUEUE)
        if role in PAIRED_IMAGE_ROLES:
            return max(self._config.queue_size, _MIN_PAIRED_IMAGE_QUEUE)
        if role == "zone":
            return 1  # A latched publisher's earlier zones must not be replayed.
        return qos.STREAM_QUEUE

    @property
    def lost_frames(self) -> int:
        return sum(source.losses.count for source in self._sources.values())

    @property
    def has_host(self) -> bool:
        return HOST in self._offered

    def follow_publishers(self) -> None:
        """Call this every FOLLOW_EVERY_S.

        While a host chooses the keyframes, the main camera's own images would be in the way.
        """
        self._moments.release(after_s=max(_LONGEST_GATHERING_S, self._config.sync_wait_s))
        has_host = self._matched[HOST].follow()
        offered = {HOST} if has_host else set()
        for key, matched in self._matched.items():
            if key == MAIN_IMAGE and has_host:
                matched.stop()
            elif key != HOST and matched.follow():
                offered.add(key)
        with self._changed:
            self._offered = offered
            if ("odom", 0) in offered:
                self.sync.odometry.tf_frame = ""

    def map_T_base(self, stamp_ns: int) -> np.ndarray | None:
        """As tf has it."""
        with self._changed:
            base_frame = self.sync.odometry.base_frame
            tolerance_ns = to_ns(self._config.sync_tolerance_s)
            return self.sync.tf.lookup(self._config.map_frame, base_frame, stamp_ns, tolerance_ns)

    def _receive_pictures(
        self, key: StreamKey, receive: Callable[[Any], None], message: Any
    ) -> None:
        """Video is decoded here, before any queue can drop a packet that later ones need."""
        if not is_video(message):
            receive(message)
            return
        if key not in self._videos:
            self._videos[key] = VideoStream()
        for picture in self._videos[key].add(message, self._node.get_clock().now().nanoseconds):
            receive(picture)

    def _receive_frame(self, role: str, camera: int, message: Any) -> None:
        hosts = None if role == "image" else message
        image = host.image_of(message) if hosts else message
        ros_time_ns = self._node.get_clock().now().nanoseconds
        arrival = Arrival(image, camera, ros_time_ns, time.monotonic(), self._zone_now(), hosts)
        if hosts or self.has_host:  # Its keyframes come at no moment of the other cameras.
            self._on_moment([self._paired_now(arrival) if hosts else arrival])
        else:
            self._moments.add(arrival, camera, stamp_ns(image.header) or ros_time_ns)

    def _receive(self, role: str, camera: int, message: Any) -> None:
        if role in CALIBRATION_ROLES:
            # A driver repeats the same one with every image.
            content = message[STAMP_BYTES.stop :]
            if content == self._calibration_bytes.get((role, camera)):
                return
            self._calibration_bytes[role, camera] = content
            message = deserialize_message(message, CameraInfo)
        is_image = role in PAIRED_IMAGE_ROLES
        arrival_ns = self._node.get_clock().now().nanoseconds if is_image else 0
        with self._changed:
            self.sync.add(role, message, camera, arrival_ns)
            # A new set, since the worker's thread may be reading the old one.
            self._offered = self._offered | {(role, camera)}
            self._changed.notify_all()

    def _paired_now(self, arrival: Arrival) -> Arrival:
        """A host's keyframe may wait in the queue for longer than its depth is kept."""
        with self._changed:
            expected = self._expected_roles(0) - {"zone"}
            if self.sync.missing(arrival.message, expected, 0, arrival.ros_time_ns):
                return arrival
            return replace(arrival, frame=self.sync.frame(arrival.message, 0, arrival.ros_time_ns))

    def _zone_now(self) -> str | None:
        if self.sync.zone is not None:
            return self.sync.zone
        return None if self._matched[_ZONE].is_latched else ""

    def frame(self, arrival: Arrival, dropped_before: int) -> Frame:
        """Wait briefly for the image's other streams, and pair it with them."""
        camera = arrival.camera
        expected = self._expected_roles(camera)
        with self._changed:
            if arrival.zone is not None:
                expected.discard("zone")
                self._late_s.pop(("zone", camera), None)
            missing = set() if arrival.frame else self._wait_for(expected, arrival)
            self._intake.relax()
            for role in expected - missing:
                self._late_s.pop((role, camera), None)
            frame = arrival.frame or self.sync.frame(arrival.message, camera, arrival.ros_time_ns)
        if arrival.host:
            self._hosts_pose_is_of_base = (
                arrival.host.has_pose and not arrival.host.pose_is_of_camera
            )
            frame = host.with_hosts_part(frame, arrival.host)
        return replace(
            frame,
            zone=frame.zone if arrival.zone is None else arrival.zone,
            dropped_before=dropped_before,
            topic=self.streams["image", camera].topic,
            right_topic=self.streams["right_image", camera].topic,
        )

    def odom_frame(self, arrival: Arrival) -> str:
        if arrival.host and arrival.host.has_pose:
            return str(arrival.host.odom_frame_id or self._config.odom_frame)
        return self.sync.odometry.odom_frame

    def _expected_roles(self, camera: int) -> set[str]:
        """The roles that are published, apart from images and other cameras' streams."""
        roles = set()
        for role, owner in self._offered:
            is_anothers = owner != camera and role in CAMERA_ROLES
            if role not in _FRAME_ROLES and not is_anothers:
                roles.add(role)
        return roles

    def _wait_for(self, expected: set[str], arrival: Arrival) -> set[str]:
        """Returns the roles that did not come in time. The caller holds `_changed`."""
        camera = arrival.camera
        while True:
            missing = self.sync.missing(arrival.message, expected, camera, arrival.ros_time_ns)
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
            if not missing.issubset(_URGENT_ROLES):
                self._intake.hurry()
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
        return no_images.explain(self._node, self.streams[MAIN_IMAGE], self._config.image_transport)

    def destroy(self) -> None:
        self._intake.stop()
        self._moments.release(after_s=0)
        for matched in self._matched.values():
            matched.stop()
