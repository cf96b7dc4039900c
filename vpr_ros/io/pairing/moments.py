"""Gathers the images that a rig's cameras took at one moment. Not thread-safe."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.frame import Frame

T = TypeVar("T")

# Cameras need not fire together. Images are of one moment if their stamps differ by less than both
# this time and this share of the time between two images.
_SAME_MOMENT_NS = NS_PER_S // 10
_SAME_MOMENT_SHARE = 0.75
_MAX_LAG_NS = NS_PER_S // 4  # A camera that lags by more is not waited for until it is heard again.
_MAX_WAITING = 16  # images of one camera, in case its stamps do not advance
_RATE_STAMPS = 4  # The shortest interval among so many is the rate, since a pause is none.
_SAME_CLOCK_NS = NS_PER_S  # Stamps that differ by more say nothing of which image is the older.


@dataclass(frozen=True)
class _Waiting(Generic[T]):
    image: T
    camera: int
    stamp_ns: int
    interval_ns: int  # between its camera's images, or 0
    number: int  # in the order of arrival

    @property
    def moment_ends_ns(self) -> float:
        by_rate_ns = _SAME_MOMENT_SHARE * self.interval_ns or _SAME_MOMENT_NS
        return self.stamp_ns + min(_SAME_MOMENT_NS, by_rate_ns)


class Gatherer(Generic[T]):
    """Each moment that it returns holds at most one image of a camera, in the cameras' order."""

    def __init__(self, camera_count: int) -> None:
        self._queues: list[deque[_Waiting[T]]] = [deque() for _ in range(camera_count)]
        self._stamps_ns: list[deque[int]] = [deque(maxlen=_RATE_STAMPS) for _ in self._queues]
        self._next_ns = dict.fromkeys(range(camera_count), -math.inf)  # Silent cameras have none.
        self._count = 0

    def __len__(self) -> int:
        """The images that wait."""
        return sum(map(len, self._queues))

    def add(self, image: T, camera: int, stamp_ns: int) -> list[list[T]]:
        """Returns the moments that this image completes."""
        stamps_ns = self._stamps_ns[camera]
        stamps_ns.append(stamp_ns)
        interval_ns = min((abs(b - a) for a, b in pairwise(stamps_ns)), default=0)
        self._next_ns[camera] = stamp_ns + _SAME_MOMENT_SHARE * interval_ns
        self._count += 1
        queue = self._queues[camera]
        queue.append(_Waiting(image, camera, stamp_ns, interval_ns, self._count))
        if len(queue) > _MAX_WAITING or abs(stamp_ns - queue[0].stamp_ns) > _MAX_LAG_NS:
            self._give_up_on_the_silent()
        return self._complete()

    def flush(self) -> list[list[T]]:
        """All images that wait, in moments that may lack some cameras."""
        moments = []
        while len(self):
            self._give_up_on_the_silent()
            moments += self._complete()
        return moments

    def _give_up_on_the_silent(self) -> None:
        self._next_ns = {each: ns for each, ns in self._next_ns.items() if self._queues[each]}

    def _complete(self) -> list[list[T]]:
        moments = []
        while len(self):
            heads = [queue[0] for queue in self._queues if queue]
            first = min(heads, key=lambda each: each.number)
            near = [each for each in heads if abs(each.stamp_ns - first.stamp_ns) < _SAME_CLOCK_NS]
            end_ns = min(near, key=lambda each: each.stamp_ns).moment_ends_ns
            if any(ns <= end_ns and not self._queues[each] for each, ns in self._next_ns.items()):
                break
            joined = [each for each in near if each.stamp_ns <= end_ns]
            moments.append([self._queues[each.camera].popleft().image for each in joined])
        return moments


def moments_of(frames: Iterable[Frame], camera_count: int) -> Iterator[list[Frame]]:
    gatherer: Gatherer[Frame] = Gatherer(camera_count)
    for frame in frames:
        yield from gatherer.add(frame, frame.camera, frame.stamp_ns)
    yield from gatherer.flush()
