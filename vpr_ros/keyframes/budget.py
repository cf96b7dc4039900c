"""Keeps the detector to a share of a processor core, by leaving frames out."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from vpr_ros.core.durations import to_seconds

_SAVED_S = 2.0  # Time that was not used is kept for this long, which covers one turn of the robot.
_LONGEST_WAIT_S = 10.0  # A share that the node cannot keep must not blind it for good.
_SAME_MOMENT_S = 0.02  # Cameras that fire together get the same answer, so that none starves.
_LAG_S = 1.0  # A camera that started late is at most this far behind, in case it has to take over.


class Budget:
    """Time is that of the stamps, so a replay leaves out about as much as the robot would."""

    def __init__(self, share: float) -> None:
        """A `share` of 0 is no limit."""
        # Whether what the process uses between frames counts too. In a host program it must not.
        self.covers_process = False
        self._share = share
        self._credit_s = 0.0  # of processor time
        self._is_open = True
        self._waited_s = 0.0  # since it was last open
        self._stamps_ns: dict[int, int] = {}  # the latest of each camera
        self._clocks_s: dict[int, float] = {}  # how long each has run
        self._now_s = 0.0
        self._counted_s: float | None = None  # the processor time up to which all is charged

    @contextmanager
    def spending(self, stamp_ns: int, camera: int = 0) -> Iterator[bool]:
        """Charges the block's work. Gives whether there is time for the frame with this stamp."""
        if not self._share:
            yield True
            return
        if self._counted_s is None or not self.covers_process:
            self._counted_s = time.process_time()
        self._earn(stamp_ns, camera)
        try:
            yield self._is_open
        finally:
            now_s = time.process_time()
            self._credit_s -= now_s - self._counted_s
            self._counted_s = now_s

    def _earn(self, stamp_ns: int, camera: int) -> None:
        """Cameras may have different clocks. The one that has run longest gives the time."""
        since_s = max(to_seconds(stamp_ns - self._stamps_ns.get(camera, stamp_ns)), 0)
        self._stamps_ns[camera] = stamp_ns
        self._clocks_s[camera] = max(self._clocks_s.get(camera, 0) + since_s, self._now_s - _LAG_S)
        passed_s = self._clocks_s[camera] - self._now_s
        if passed_s < _SAME_MOMENT_S:
            return
        self._now_s = self._clocks_s[camera]
        self._credit_s = min(self._credit_s + self._share * passed_s, self._share * _SAVED_S)
        self._waited_s += passed_s
        self._is_open = self._credit_s >= 0 or self._waited_s >= _LONGEST_WAIT_S
        if self._is_open:
            self._waited_s = 0.0
            self._credit_s = max(self._credit_s, 0)
