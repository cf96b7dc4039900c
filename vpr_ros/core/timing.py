"""Times the stages for reports. No decision depends on it.

A stage marks itself with `timed`, as a decorator or a block. Its time goes to the stopwatch that is
running, if there is one, so that no stage has to pass a stopwatch on.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_running: ContextVar["Stopwatch | None"] = ContextVar("stopwatch", default=None)


class Stopwatch:
    def __init__(self) -> None:
        self.total_ms = 0.0
        self.stage_ms: dict[str, float] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _running.set(self)
        started_s = time.perf_counter()
        try:
            yield
        finally:
            self.total_ms += _ms_since(started_s)
            _running.reset(token)


@contextmanager
def timed(stage: str) -> Iterator[None]:
    """The time of a stage includes that of the stages within it."""
    started_s = time.perf_counter()
    try:
        yield
    finally:
        stopwatch = _running.get()
        if stopwatch:
            stopwatch.stage_ms[stage] = stopwatch.stage_ms.get(stage, 0.0) + _ms_since(started_s)


def _ms_since(started_s: float) -> float:
    return 1e3 * (time.perf_counter() - started_s)
