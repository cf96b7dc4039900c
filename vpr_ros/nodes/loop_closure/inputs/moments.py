"""Gathers a rig's images as they arrive. Any thread may call it."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from vpr_ros.io.pairing.moments import Gatherer

T = TypeVar("T")


class Moments(Generic[T]):
    def __init__(self, camera_count: int, on_moment: Callable[[list[T]], None]) -> None:
        self._gatherer: Gatherer[T] = Gatherer(camera_count)
        self._on_moment = on_moment
        self._lock = threading.Lock()
        self._added_s = 0.0

    def add(self, image: T, camera: int, stamp_ns: int) -> None:
        with self._lock:
            self._added_s = time.monotonic()
            for moment in self._gatherer.add(image, camera, stamp_ns):
                self._on_moment(moment)

    def release(self, after_s: float) -> None:
        """Hands on the images that wait, if none has come for this long."""
        with self._lock:
            if time.monotonic() - self._added_s >= after_s:
                for moment in self._gatherer.flush():
                    self._on_moment(moment)
