"""Holds the messages of one topic of a bag, and picks those that an image needs."""

from collections import deque
from dataclasses import replace

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.io.bags.bag import BagMessage
from vpr_ros.io.pairing.sync import CALIBRATION_ROLES, FIX_TOLERANCE_NS, ODOMETRY_STEP_NS
from vpr_ros.io.pairing.timeline import MAX_GAP_NS

# One tf topic carries many links, so it has no single nearest message. An image gets all that
# arrived within this time of it.
TF_WINDOW_NS = NS_PER_S // 2
# Bounds the memory of each topic. Past this size, images are handed out early. Other topics may
# hold twice as much, and then lose their oldest messages.
MAX_QUEUE_BYTES = 2**27

_ROLES_FOR_ALL_CAMERAS = ("odom", "fix")


class TopicQueue:
    """The messages of one topic that have been read, but not yet handed out."""

    def __init__(self, role: str, camera: int) -> None:
        self.role = role
        self.camera = camera
        self.waiting: deque[BagMessage] = deque()
        self._waiting_bytes = 0
        # The two messages around one image may also be the nearest to the next.
        self._sent: deque[BagMessage] = deque(maxlen=2)

    @property
    def is_full(self) -> bool:
        return self._waiting_bytes > MAX_QUEUE_BYTES

    def push(self, message: BagMessage, oldest_arrival_ns: int) -> None:
        """Add a message. Of those before `oldest_arrival_ns`, only the last one is still needed."""
        self.waiting.append(replace(message, role=self.role, camera=self.camera))
        self._waiting_bytes += message.size_bytes
        if self.role == "image":
            return

        while len(self.waiting) > 1:
            is_stale = self.role != "tf_static" and self.waiting[1].arrival_ns < oldest_arrival_ns
            if not is_stale and self._waiting_bytes <= 2 * MAX_QUEUE_BYTES:
                break
            self.pop()

    def pop(self) -> BagMessage:
        message = self.waiting.popleft()
        self._waiting_bytes -= message.size_bytes
        return message

    def take(self, image: BagMessage, tolerance_ns: int) -> list[BagMessage]:
        """Hand out what this image needs, and drop what came before that."""
        if not self.waiting:
            return []
        wanted_ids = {id(message) for message in self._wanted(image, tolerance_ns)}
        wanted_ids -= {id(message) for message in self._sent}

        taken: list[BagMessage] = []
        while wanted_ids:
            message = self.pop()
            if id(message) in wanted_ids or self._is_on_the_way(message, image):
                wanted_ids.discard(id(message))
                taken.append(message)
                self._sent.append(message)
        return taken

    def _is_on_the_way(self, message: BagMessage, image: BagMessage) -> bool:
        """Between sparse images, some odometry is handed out too."""
        if self.role != "odom" or not self._sent:
            return False
        since_last_ns = message.stamp_ns - self._sent[-1].stamp_ns
        return min(since_last_ns, image.stamp_ns - message.stamp_ns) >= ODOMETRY_STEP_NS

    def _wanted(self, image: BagMessage, tolerance_ns: int) -> list[BagMessage]:
        if self.role == "tf_static":
            return list(self.waiting)
        if self.role == "tf":
            return [
                message
                for message in self.waiting
                if abs(message.arrival_ns - image.arrival_ns) <= TF_WINDOW_NS
            ]
        if self.role == "zone":  # It has no stamp, and holds from its arrival on.
            return self._arrived_by(image)[-1:]
        if self.camera != image.camera and self.role not in _ROLES_FOR_ALL_CAMERAS:
            return []

        by_offset = self._by_offset_from(image.stamp_ns)
        nearest_offset = min(by_offset, key=abs)
        if abs(nearest_offset) <= self._near_enough_ns(tolerance_ns):
            return [by_offset[nearest_offset]]
        if self.role in CALIBRATION_ROLES:  # It may be published only once, and stays valid.
            return self._latest_calibration(image)
        return self._neighbours(by_offset)

    def _by_offset_from(self, stamp_ns: int) -> dict[int, BagMessage]:
        """The sent and the waiting messages, by how many ns after `stamp_ns` they are stamped."""
        by_offset: dict[int, BagMessage] = {}
        for message in (*self._sent, *self.waiting):
            by_offset.setdefault(message.stamp_ns - stamp_ns, message)
        return by_offset

    def _near_enough_ns(self, tolerance_ns: int) -> int:
        """How near to an image's stamp a message must be for the image to need no other."""
        if self.role == "odom":
            return 0
        if self.role == "fix":
            return FIX_TOLERANCE_NS
        return tolerance_ns

    def _arrived_by(self, image: BagMessage) -> list[BagMessage]:
        return [message for message in self.waiting if message.arrival_ns <= image.arrival_ns]

    def _latest_calibration(self, image: BagMessage) -> list[BagMessage]:
        """The last one that arrived before the image. A later one serves if none was sent yet."""
        earlier = self._arrived_by(image)
        if earlier:
            return [earlier[-1]]
        return [] if self._sent else [self.waiting[0]]

    def _neighbours(self, by_offset: dict[int, BagMessage]) -> list[BagMessage]:
        """Odometry is interpolated, so it needs a message on each side of the image.

        Of other streams, a later message shows that waiting is of no use.
        """
        neighbours = []
        if self.role == "odom":
            before = [offset for offset in by_offset if -MAX_GAP_NS <= offset < 0]
            if before:
                neighbours.append(by_offset[max(before)])

        after = [offset for offset in by_offset if 0 < offset <= MAX_GAP_NS]
        if after:
            neighbours.append(by_offset[min(after)])
        return neighbours
