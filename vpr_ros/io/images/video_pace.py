"""Follows the stamps of a video, for the losses that its packets' own numbers do not show."""

import statistics
from collections import deque
from dataclasses import dataclass
from typing import Any

_REMEMBERED_INTERVALS = 30  # a second of video
# An interval is a pause if it is this many times as long as nine in ten of the others are at most.
# One missing packet doubles it.
_PAUSE_FACTOR = 1.5
_USUAL_SHARE = 0.9


@dataclass(frozen=True)
class Packet:
    header: Any
    stamp_ns: int  # or its time of arrival, if that is zero
    pts: int | None  # ffmpeg_image_transport counts its pictures in this.
    group: int = 0
    is_key: bool = False


class Pace:
    """Tells from the stamps how many pictures may be missing."""

    def __init__(self) -> None:
        self._last: Packet | None = None
        self._intervals_ns: deque[int] = deque(maxlen=_REMEMBERED_INTERVALS)

    def interrupt(self) -> None:
        self._last = None
        if len(self._intervals_ns) == 1:
            self._intervals_ns.clear()  # It may have been a pause.

    def missing_before(self, packet: Packet) -> int:
        """Takes each picture, in the order in which they are shown."""
        last = self._last
        self._last = packet
        if last is None or packet.stamp_ns <= last.stamp_ns:
            return 0
        interval_ns = packet.stamp_ns - last.stamp_ns
        earlier_ns = sorted(self._intervals_ns)
        self._intervals_ns.append(interval_ns)

        is_counted = last.pts is not None and packet.pts == last.pts + 1
        if is_counted or not earlier_ns:
            return 0
        if interval_ns < _PAUSE_FACTOR * earlier_ns[int(_USUAL_SHARE * len(earlier_ns))]:
            return 0
        return round(interval_ns / statistics.median(earlier_ns)) - 1
