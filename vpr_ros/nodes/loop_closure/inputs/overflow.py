"""Images that had to leave a full queue, and whether that was a loss.

At camera rate, a few do so during each keyframe. If the next image that is processed is still
stationary, so were they, and the node is not overloaded.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.outcome import Outcome
from vpr_ros.result import Result

_SAME_VIEW_WITHIN_NS = NS_PER_S // 2  # In a longer time, a camera could look away and back.
_MAX_UNDECIDED = 30  # for each camera: that time at 60 Hz


@dataclass(frozen=True)
class Label:
    """What an image's outcome says of it. It holds no pixels."""

    stamp_ns: int
    camera: int
    frame_id: str
    key: str = ""  # of a host's keyframe

    def outcome_before(self, following: Result) -> Outcome:
        is_near = 0 < following.stamp_ns - self.stamp_ns <= _SAME_VIEW_WITHIN_NS
        if is_near and following.outcome is Outcome.STATIONARY:
            return Outcome.STATIONARY
        return Outcome.DROPPED


class Overflow:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._undecided: dict[int, deque[Label]] = defaultdict(deque)  # by camera

    def catch(self, enqueue: Callable[[], list[Label]]) -> list[Label]:
        """Keep the images that `enqueue` pushes out. Returns those that are dropped for certain.

        Both are one step, or the worker might empty its queue in between, and never come for them.
        """
        dropped = []
        with self._lock:
            for label in enqueue():
                undecided = self._undecided[label.camera]
                undecided.append(label)
                if len(undecided) > _MAX_UNDECIDED:
                    dropped.append(undecided.popleft())
        return dropped

    def take(self, camera: int) -> list[Label]:
        with self._lock:
            return list(self._undecided.pop(camera, ()))

    def take_all(self) -> list[Label]:
        return [label for camera in list(self._undecided) for label in self.take(camera)]
