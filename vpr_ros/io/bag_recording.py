"""Turns a bag's messages into steps of one image each, and those into frames."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import Frame
from vpr_ros.io.bag import Bag, BagMessage
from vpr_ros.io.options import InputOptions, Recording
from vpr_ros.io.sync import FIX_TOLERANCE_NS, Synchronizer, is_rectified
from vpr_ros.io.timeline import MAX_GAP_NS
from vpr_ros.io.topics import find_topics

WINDOW_NS = 3 * 10**9  # how much earlier or later than its image a companion may have been recorded
TF_WINDOW_NS = 10**9 // 2
MAX_QUEUE_BYTES = 2**27  # for each topic

_IMAGES_PAST_END = 100  # reading stops after these, so that one stray stamp does not end it
_LATCHED = ("camera_info", "right_camera_info", "tf_static")
_COUNTED = {
    "zero_stamp": ("image", "images had no stamp"),
    "no_mounting": ("tf_static", "images had no camera mounting"),
    "unregistered_depth": ("depth", "depth images were not used"),
    "no_fix": ("fix", "position fixes were not used"),
}


class _Queue:
    """The messages of one topic that have been read, but not yet handed out."""

    def __init__(self, role: str, camera: int) -> None:
        self.role, self.camera = role, camera
        self.waiting: deque[BagMessage] = deque()
        self.sent: deque[BagMessage] = deque(maxlen=2)
        self.size = 0

    def push(self, message: BagMessage, oldest_arrival_ns: int) -> None:
        self.waiting.append(replace(message, role=self.role, camera=self.camera))
        self.size += len(message.data)
        while len(self.waiting) > 1 and self.role != "image":
            is_stale = self.role != "tf_static" and self.waiting[1].arrival_ns < oldest_arrival_ns
            if not is_stale and self.size <= 2 * MAX_QUEUE_BYTES:
                break
            self.pop()

    def pop(self) -> BagMessage:
        self.size -= len(self.waiting[0].data)
        return self.waiting.popleft()

    def take(self, image: BagMessage, tolerance_ns: int) -> list[BagMessage]:
        """Hand out what this image needs, and drop what came before that."""
        wanted = self._wanted(image, tolerance_ns) if self.waiting else []
        wanted_ids = {id(message) for message in wanted} - {id(message) for message in self.sent}
        taken: list[BagMessage] = []
        while len(taken) < len(wanted_ids):
            if id(message := self.pop()) in wanted_ids:
                taken.append(message)
        self.sent.extend(taken)
        return taken

    def _wanted(self, image: BagMessage, tolerance_ns: int) -> list[BagMessage]:
        if self.role == "tf_static":
            return list(self.waiting)
        if self.role == "tf":
            return [m for m in self.waiting if abs(m.arrival_ns - image.arrival_ns) <= TF_WINDOW_NS]
        if self.camera != image.camera and self.role not in ("odom", "fix"):
            return []
        stamp = image.stamp_ns
        offsets = [(message.stamp_ns - stamp, message) for message in (*self.sent, *self.waiting)]
        offset, nearest = min(offsets, key=lambda pair: abs(pair[0]))
        if self.role in _LATCHED and abs(offset) > tolerance_ns:
            earlier = [
                message for message in self.waiting if message.arrival_ns <= image.arrival_ns
            ]
            return earlier[-1:] or ([] if self.sent else [self.waiting[0]])
        if abs(offset) <= {"odom": 0, "fix": FIX_TOLERANCE_NS}.get(self.role, tolerance_ns):
            return [nearest]
        # Odometry is interpolated. Of other streams, a later message shows that waiting is of no use.
        before = [pair for pair in offsets if -MAX_GAP_NS <= pair[0] < 0 and self.role == "odom"]
        after = [pair for pair in offsets if 0 < pair[0] <= MAX_GAP_NS]
        return [min(side, key=lambda pair: abs(pair[0]))[1] for side in (before, after) if side]


class BagRecording(Recording):
    def __init__(self, path: Path, options: InputOptions) -> None:
        self.path, self._bag, self._options = path, Bag(path), options
        self.topics = find_topics(self._bag, options)
        images = {
            camera: topic.name for (role, camera), topic in self.topics.items() if role == "image"
        }
        self.rectified = {
            camera: is_rectified(name)
            if options.rectified == "auto"
            else options.rectified == "yes"
            for camera, name in images.items()
        }
        self.frame_count = (
            None if options.is_trimmed else sum(self._bag.counts[name] for name in images.values())
        )
        self._stream_notes: list[str] = []

    @property
    def notes(self) -> list[str]:
        return self._bag.notes + self._stream_notes

    def steps(self) -> Iterator[list[BagMessage]]:
        """For each image, the messages that it needs and that no earlier step held, and last the image."""
        queues = {key: _Queue(*key) for key in self.topics}
        companions = [queue for queue in queues.values() if queue.role != "image"]
        tolerance_ns = round(self._options.tolerance_s * 1e9)
        first_ns, duration_ns, found, outside = None, 0, False, 0
        for image in self._images(queues):
            first_ns = image.stamp_ns if first_ns is None else first_ns
            duration_ns = max(duration_ns, image.stamp_ns - first_ns)
            if self._options.includes(image.stamp_ns - first_ns):
                found, outside = True, 0
                yield [
                    *(
                        message
                        for queue in companions
                        for message in queue.take(image, tolerance_ns)
                    ),
                    image,
                ]
            elif found and (outside := outside + 1) > _IMAGES_PAST_END:
                return
        if not found:
            raise self._options.nothing_in_range(duration_ns)

    def frames(self) -> Iterator[Frame]:
        options = self._options
        sync = Synchronizer(
            options.tolerance_s, self.rectified, options.base_frame, options.base_T_camera
        )
        causes: dict[str, str] = {}
        paired = {
            role: 0 for role in ("depth", "right_image", "odom", "fix") if (role, 0) in self.topics
        }
        for *companions, image in self.steps():
            for message in companions:
                try:
                    sync.add(message.role, message.decode(), message.camera)
                except BadMessage as error:
                    sync.reject(message.role, str(error))
            causes |= sync.problems
            try:
                frame = sync.frame(image.decode(), image.camera, image.arrival_ns)
            except BadMessage:
                frame = Frame(image.stamp_ns, image.decode, image.camera)  # the loader raises again
            causes |= sync.problems
            for role in paired:
                paired[role] += (
                    getattr(frame, "odom_T_base" if role == "odom" else role) is not None
                )
            yield frame
        if ("odom", 0) not in self.topics:  # Only odometry needs the mounting.
            del sync.counts["no_mounting"]
        self._stream_notes = [
            _note(counter, count, causes) for counter, count in sync.counts.items()
        ] + [
            f"{self.topics[role, 0].name} was not used for any image: check its stamps and its frame"
            for role, count in paired.items()
            if not count
        ]

    def _images(self, queues: dict[tuple[str, int], _Queue]) -> Iterator[BagMessage]:
        """Yield each image once the messages recorded shortly after it are in their queues."""
        by_name: dict[str, list[_Queue]] = {}
        for key, topic in self.topics.items():
            by_name.setdefault(topic.name, []).append(queues[key])
        order: deque[_Queue] = deque()
        for message in self._bag.messages(by_name):
            now_ns = order[0].waiting[0].arrival_ns if order else message.arrival_ns
            for queue in by_name[message.topic.name]:
                queue.push(message, now_ns - WINDOW_NS)
                if queue.role == "image":
                    order.append(queue)
            while order and (
                abs(message.arrival_ns - order[0].waiting[0].arrival_ns) > WINDOW_NS
                or any(
                    queue.size > MAX_QUEUE_BYTES
                    for queue in queues.values()
                    if queue.role == "image"
                )
            ):
                yield order.popleft().pop()
        while order:
            yield order.popleft().pop()


def _note(counter: str, count: int, causes: dict[str, str]) -> str:
    kind, _, role = counter.partition("_")
    what = f"images had no {role}" if kind == "unpaired" else f"{role} messages were not used"
    role, what = _COUNTED.get(counter, (role, what))
    return f"{count} {what}: {causes.get(role, kind)}"
