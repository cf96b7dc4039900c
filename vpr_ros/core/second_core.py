"""Runs two parts of a keyframe's work side by side."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

Long = TypeVar("Long")
Short = TypeVar("Short")


class SecondCore:
    def __init__(self, is_available: bool) -> None:
        """Without a second core, the parts run one after the other, with the same results."""
        self.is_available = is_available
        self._thread = ThreadPoolExecutor(1, "second core")

    def run_both(
        self,
        long: Callable[[], Long],
        short: Callable[[], Short],
        in_spare_time: Callable[[Short], None],
    ) -> tuple[Long, Short]:
        """Run `long` on this thread and `short` on the other, and return when both are done.

        If `short` ends first, its result goes to `in_spare_time`, whose work must be optional.
        """
        if not self.is_available:
            short_result = short()
            return long(), short_result

        long_is_done = threading.Event()

        def beside() -> Short:
            result = short()
            if not long_is_done.is_set():
                in_spare_time(result)
            return result

        future = self._thread.submit(contextvars.copy_context().run, beside)
        try:
            long_result = long()
        finally:
            long_is_done.set()
            wait([future])  # Even after an error, nothing may still be at work on this frame.
        return long_result, future.result()

    def close(self) -> None:
        self._thread.shutdown()
