"""One thread that does the detector's work, behind bounded queues."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Worker(Generic[T]):
    """Takes items from several lanes in turn, and runs jobs between them. No error stops it.

    A lane is a queue of at most `queue_size` items, such as the images of one camera.
    """

    def __init__(
        self, process: Callable[[T], None], queue_size: int, on_error: Callable[[Exception], None]
    ) -> None:
        self._on_error = on_error
        self._process = process
        self._queue_size = queue_size
        self._lanes: dict[int, deque[T]] = {}
        self._jobs: dict[Callable[[], Any], Future] = {}
        self._changed = threading.Condition()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="pipeline", daemon=True)
        self._thread.start()

    def put(self, lane: int, item: T, queue_size: int | None = None) -> T | None:
        """Returns the oldest item of the lane if it had to make room."""
        with self._changed:
            queue = self._lanes.setdefault(lane, deque())
            queue.append(item)
            self._changed.notify()
            if len(queue) > (queue_size or self._queue_size):
                return queue.popleft()
            return None

    def submit(self, job: Callable[[], Any]) -> Future:
        """A job that is waiting already is not queued twice."""
        with self._changed:
            self._changed.notify()
            return self._jobs.setdefault(job, Future())

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self._has_something_to_do)
                if self._stopping:
                    return
                jobs = self._jobs
                self._jobs = {}
                item = self._next_item()

            for job, future in jobs.items():
                self._attempt(job, future)
            if item is not None:
                self._attempt(partial(self._process, item), Future())

    def _has_something_to_do(self) -> bool:
        return self._stopping or bool(self._jobs) or any(self._lanes.values())

    def _next_item(self) -> T | None:
        for lane, queue in self._lanes.items():
            if queue:
                self._lanes[lane] = self._lanes.pop(lane)  # to the back of the line
                return queue.popleft()
        return None

    def _attempt(self, job: Callable[[], Any], future: Future) -> None:
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)
            self._on_error(error)

    def stop(self) -> list[T]:
        """Finish the item in hand, and return the rest."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()
        return [item for queue in self._lanes.values() for item in queue]
