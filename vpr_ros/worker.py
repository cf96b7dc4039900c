"""One thread that owns the pipeline, behind bounded queues."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Worker(Generic[T]):
    """Takes items from several lanes in turn, and runs jobs between them. `failure` holds what stopped it."""

    def __init__(self, process: Callable[[T], None], queue_size: int) -> None:
        self.failure: BaseException | None = None
        self._process, self._queue_size = process, queue_size
        self._lanes: dict[int, deque[T]] = {}
        self._jobs: dict[Callable[[], Any], Future] = {}
        self._changed, self._stopping = threading.Condition(), False
        self._thread = threading.Thread(target=self._run, name="pipeline", daemon=True)
        self._thread.start()

    def put(self, lane: int, item: T) -> T | None:
        """Returns the oldest item of the lane if it had to make room."""
        with self._changed:
            queue = self._lanes.setdefault(lane, deque())
            queue.append(item)
            self._changed.notify()
            return queue.popleft() if len(queue) > self._queue_size else None

    def submit(self, job: Callable[[], Any]) -> Future:
        """A job that is waiting already is not queued twice."""
        with self._changed:
            self._changed.notify()
            return self._jobs.setdefault(job, Future())

    def _run(self) -> None:
        jobs: dict[Callable[[], Any], Future] = {}
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._stopping or self._jobs or any(self._lanes.values()))
                    if self._stopping:
                        return
                    jobs, self._jobs, item = self._jobs, {}, None
                    if (lane := next((lane for lane, queue in self._lanes.items() if queue), None)) is not None:
                        item = self._lanes[lane].popleft()
                        self._lanes[lane] = self._lanes.pop(lane)  # to the back of the line
                for job, future in jobs.items():
                    future.set_result(job())
                if item is not None:
                    self._process(item)
        except BaseException as error:
            self.failure = error
            for future in [*jobs.values(), *self._jobs.values()]:
                future.cancel()

    def stop(self) -> None:
        """Finish the item in hand, and drop the rest."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()
