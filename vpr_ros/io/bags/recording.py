"""Turns a bag's messages into steps, and those into frames.

A step is one image and its companions: the messages of other topics that it needs.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vpr_ros.core.durations import NS_PER_S, to_ns
from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.core.frame import Frame
from vpr_ros.io.bags.bag import Bag, BagMessage
from vpr_ros.io.bags.image_topics import is_video_topic
from vpr_ros.io.bags.queues import TopicQueue
from vpr_ros.io.bags.stamps import Stamper
from vpr_ros.io.bags.topics import find_topics
from vpr_ros.io.bags.video import messages_and_pictures
from vpr_ros.io.calibration.rectification import counts_as_rectified
from vpr_ros.io.options import InputOptions, Recording
from vpr_ros.io.pairing.sync import CAMERA_ROLES, Synchronizer

# How much earlier or later than its image a companion may have been recorded. Twice this much of
# each topic is in memory at a time.
WINDOW_NS = 3 * NS_PER_S
# Reading stops after this many images in a row lie past the end, so that one stray stamp does not
# end it.
_IMAGES_PAST_END = 100

# The field of a frame that each role fills.
_FRAME_FIELDS = {
    "depth": "depth",
    "right_image": "right_image",
    "odom": "odom_T_base",
    "fix": "fix",
}
PICTURE_ROLES = ("image", "right_image")
# What to say of the synchronizer's counters whose names do not tell.
_COUNTER_WORDING = {
    "zero_stamp": "images had no stamp",
    "no_mounting": "images had no camera mounting",
    "unregistered_depth": "depth images were not used",
    "no_fix": "position fixes were not used",
    "lost_odom": "images had no odometry",
}


class BagRecording(Recording):
    def __init__(self, path: Path, options: InputOptions) -> None:
        self.path = path
        self._bag = Bag(path)
        self._options = options
        self._stream_notes: list[str] = []
        self.topics = find_topics(self._bag, options)
        pictures = {each.name for (role, _), each in self.topics.items() if role in PICTURE_ROLES}
        self.videos = sorted(name for name in pictures if is_video_topic(self._bag, name))

        self.rectified: dict[int, bool] = {}  # by camera
        image_count = 0
        for (role, camera), topic in self.topics.items():
            if role == "image":
                self.rectified[camera] = counts_as_rectified(topic.name, options.rectified)
                image_count += self._bag.counts[topic.name]
        self.camera_count = len(self.rectified)
        self.frame_count = None if options.is_trimmed else image_count

    @property
    def notes(self) -> list[str]:
        return self._bag.notes + self._stream_notes

    def steps(self) -> Iterator[list[BagMessage]]:
        """For each image, the companions that no earlier step held, and last the image.

        The packets of a video come as the pictures that they were decoded to.
        """
        queues = [TopicQueue(role, camera) for role, camera in self.topics]
        companion_queues = [queue for queue in queues if queue.role != "image"]
        tolerance_ns = to_ns(self._options.tolerance_s)

        for image in self._between_start_and_end(self._images(queues)):
            companions = []
            for queue in companion_queues:
                companions += queue.take(image, tolerance_ns)
            yield [*companions, image]

    def frames(self) -> Iterator[Frame]:
        sync = Synchronizer(
            tolerance_s=self._options.tolerance_s,
            rectified=self.rectified,
            base_frame=self._options.base_frame,
            mountings=self._options.mountings,
            depth_scale=self._options.depth_scale,
            odom_frame=self._options.odom_frame if self._may_use_tf_odometry() else "",
        )
        unused = [(role, camera) for role, camera in self.topics if role in _FRAME_FIELDS]

        for *companions, image in self.steps():
            _add_companions(sync, companions)
            frame = _frame_of(sync, image)

            unused = [stream for stream in unused if not _has_stream(frame, *stream)]
            right = self.topics.get(("right_image", image.camera))
            yield replace(frame, topic=image.topic.name, right_topic=right.name if right else None)

        self._stream_notes = self._describe_streams(sync, unused)

    def _may_use_tf_odometry(self) -> bool:
        is_chosen = ("odom", 0) in self.topics or self._options.odom_topic
        return self._options.odom_frame not in ("", "none") and not is_chosen

    def _images(self, queues: list[TopicQueue]) -> Iterator[BagMessage]:
        """Yield each image once the messages recorded shortly after it are in their queues."""
        image_queues = [queue for queue in queues if queue.role == "image"]
        queues_by_topic: dict[str, list[TopicQueue]] = {}
        for queue in queues:
            topic = self.topics[queue.role, queue.camera]
            queues_by_topic.setdefault(topic.name, []).append(queue)

        stampers = {name: Stamper(self._bag) for name in queues_by_topic}

        # The queue of each waiting image, in recorded order across the cameras.
        pending: deque[TopicQueue] = deque()

        def oldest_image() -> BagMessage:
            return pending[0].waiting[0]

        for message in messages_and_pictures(self._bag, queues_by_topic, self.videos):
            message = stampers[message.topic.name](message)
            now_ns = oldest_image().arrival_ns if pending else message.arrival_ns
            for queue in queues_by_topic[message.topic.name]:
                queue.push(message, oldest_arrival_ns=now_ns - WINDOW_NS)
                if queue.role == "image":
                    pending.append(queue)

            while pending:
                waited_ns = abs(message.arrival_ns - oldest_image().arrival_ns)
                if waited_ns <= WINDOW_NS and not any(queue.is_full for queue in image_queues):
                    break
                yield pending.popleft().pop()

        while pending:
            yield pending.popleft().pop()

    def _between_start_and_end(self, images: Iterator[BagMessage]) -> Iterator[BagMessage]:
        first_ns = None
        duration_ns = 0
        found_any = False
        images_past_end = 0
        for image in images:
            if first_ns is None:
                first_ns = image.stamp_ns
            elapsed_ns = image.stamp_ns - first_ns
            duration_ns = max(duration_ns, elapsed_ns)

            if self._options.includes(elapsed_ns):
                found_any = True
                images_past_end = 0
                yield image
            elif found_any:
                images_past_end += 1
                if images_past_end > _IMAGES_PAST_END:
                    return

        if first_ns is None and self._bag.notes:
            raise InputError(f"no image of {self.path} can be read: {self._bag.notes[0]}")
        if not found_any:
            raise self._options.nothing_in_range(duration_ns)

    def _describe_streams(self, sync: Synchronizer, unused: list[tuple[str, int]]) -> list[str]:
        has_odometry = ("odom", 0) in self.topics or sync.odometry.is_from_tf
        notes = []
        if ("tf", 0) in self.topics and self._may_use_tf_odometry() and not has_odometry:
            frames = f"from {self._options.odom_frame!r} to {self._options.base_frame!r}"
            notes.append(f"there is no odometry: no such topic, and no transform {frames} on tf")
        for counter, count in sync.counts.items():
            if counter == "no_mounting" and not has_odometry:
                continue  # only odometry needs the mounting
            notes.append(_counter_note(counter, count, sync.causes[counter]))

        for role, camera in unused:
            if role == "odom" and "lost_odom" in sync.counts:
                continue  # its note above has the cause
            name = self.topics[role, camera].name
            notes.append(f"{name} was not used for any image: check its stamps and its frame")
        return notes


def _add_companions(sync: Synchronizer, companions: list[BagMessage]) -> None:
    for message in companions:
        try:
            sync.add(message.role, message.decode(), message.camera, message.stand_in_ns)
        except BadMessage as error:
            sync.reject(message.role, str(error))


def _frame_of(sync: Synchronizer, image: BagMessage) -> Frame:
    try:
        return sync.frame(image.decode(), image.camera, image.stand_in_ns)
    except BadMessage:
        # A damaged image still gets a frame, whose loader raises the same error again.
        return Frame(stamp_ns=image.stamp_ns, image=image.decode, camera=image.camera)


def _has_stream(frame: Frame, role: str, camera: int) -> bool:
    is_own = frame.camera == camera or role not in CAMERA_ROLES
    return is_own and getattr(frame, _FRAME_FIELDS[role]) is not None


def _counter_note(counter: str, count: int, cause: str) -> str:
    """Most counters are named for a kind of fault and a role, as "unpaired_depth" is."""
    kind, _, role = counter.partition("_")
    if counter in _COUNTER_WORDING:
        what = _COUNTER_WORDING[counter]
    elif kind == "unpaired":
        what = f"images had no {role}"
    else:
        what = f"{role} messages were not used"
    return f"{count} {what}: {cause}"
