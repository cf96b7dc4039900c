"""Which frames of one camera are looked at, which of those are matched, and which are stored.

Each of the three costs about ten times as much as the one before.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.durations import to_seconds
from vpr_ros.core.frame import Frame
from vpr_ros.keyframes import thumbnails
from vpr_ros.keyframes.novelty import Corners
from vpr_ros.keyframes.standstill import Standstill

# A camera gives video if most of its frames come sooner than this. Slower ones have been thinned
# out already, and each that shows a change is a keyframe.
_VIDEO_INTERVAL_S = 0.25
_MIN_INTERVALS = 4  # before that is judged
_SHORTEST_INTERVAL_S = 0.04  # between any two keyframes

# Video gives at most three keyframes a second, and is looked at once between two of them.
_KEYFRAME_INTERVAL_S = 0.32
_LOOK_INTERVAL_S = 0.16
_CALM_LOOK_INTERVAL_S = 0.32  # off the map, after a look that showed no change
_PARKED_LOOK_INTERVAL_S = 1.0  # while odometry stands still

# Near the mapped route, frames are matched between the stored ones. A camera that crawls would only
# repeat itself, so it waits for a larger shift. Both are shares of the view's width.
_CRAWLING_SHIFT_PER_S = 0.015
_CRAWLING_SHIFT = 0.07
_SEARCHING_INTERVAL_S = 0.45
_FOLLOWING_INTERVAL_S = 0.75  # With the wait for the next look, that is one closure a second.
_LEAST_MAX_STEP = 0.2  # A camera that sways gains no new view, but does move.

# A robot that relocalizes standing still looks again this many times. Its first image may have come
# before its calibration or depth.
_SECOND_LOOKS = 3
_SECOND_LOOK_INTERVAL_S = 1.0
# After that it looks this often, or a robot on its dock would grow too uncertain to drive off.
_REMINDER_INTERVAL_S = 60.0


class Attention(Enum):
    """What the last keyframe has shown."""

    EXPLORING = auto()  # nothing that the map has
    SEARCHING = auto()  # what may be the start of a loop; or the robot is lost
    FOLLOWING = auto()  # a closure


class Need(Enum):
    NOTHING = auto()
    MATCH = auto()
    STORE = auto()  # and match


@dataclass(frozen=True)
class Look:
    need: Need
    has_moved: bool  # since the last look that said so
    change: float = 0.0  # the share of the image that differs from the last keyframe's
    max_step: float = 1.0  # how much of the way between two stored keyframes it has added


@dataclass(frozen=True)
class _Seen:
    stamp_ns: int
    thumbnail: np.ndarray

    def age_s(self, frame: Frame) -> float:
        return to_seconds(frame.stamp_ns - self.stamp_ns)

    def change(self, frame: Frame, thumbnail: np.ndarray) -> float:
        return thumbnails.changed_share(self.thumbnail, thumbnail, self.age_s(frame))


class Pacer:
    def __init__(self, config: Config, mask: np.ndarray | None) -> None:
        self.attention = Attention.EXPLORING
        self._config = config
        self._mask = mask
        self.standstill = Standstill(mask)
        self._intervals = 0
        self._short_intervals = 0
        self._is_video = False  # It then stays so.
        self._has_just_moved = True
        self._second_looks = 0
        self._keyframe: _Seen | None = None
        self._moved: _Seen | None = None
        self._corners: Corners | None = None  # of the last stored keyframe
        self._new_share = 0.0  # at the last keyframe

    @property
    def can_be_led(self) -> bool:
        return self._is_video and self._keyframe is not None

    def take_next(self) -> None:
        """Store the next usable frame, even if nothing moves."""
        self._keyframe = None

    def count(self, interval_ns: int) -> None:
        """Takes the time between any two frames."""
        self._intervals += 1
        self._short_intervals += to_seconds(interval_ns) < _VIDEO_INTERVAL_S
        if self._intervals >= _MIN_INTERVALS and 2 * self._short_intervals > self._intervals:
            self._is_video = self._config.keyframe_novelty > 0

    def is_due(self, frame: Frame, look_ns: int) -> bool:
        """Whether the frame is worth decoding. `look_ns` is the stamp of the last that was."""
        if self._keyframe is None or not self._config.keyframe_change:
            return True
        age_s = self._keyframe.age_s(frame)
        if not self._is_video:
            return age_s >= _SHORTEST_INTERVAL_S

        since_look_s = to_seconds(frame.stamp_ns - look_ns)
        if self.standstill.is_still_by_odometry(frame):
            return since_look_s >= _PARKED_LOOK_INTERVAL_S
        is_calm = self.attention is Attention.EXPLORING and not self._has_just_moved
        return since_look_s >= (_CALM_LOOK_INTERVAL_S if is_calm else _LOOK_INTERVAL_S)

    def look_at(
        self, frame: Frame, working: np.ndarray, thumbnail: np.ndarray, led: Look | None = None
    ) -> Look:
        """`led` is the look of another camera of the rig, if that has made this a keyframe."""
        has_moved = self._has_moved(frame, thumbnail)
        self._has_just_moved = has_moved
        if has_moved:
            self._moved = _Seen(frame.stamp_ns, thumbnail)
            self._second_looks = _SECOND_LOOKS if self._config.localize_only else 0

        is_led = led is not None and has_moved and self._keyframe is not None
        need = led.need if led and is_led else self._need(frame, working, has_moved)
        if need is Need.NOTHING and frame.key is None:
            return Look(need, has_moved)
        change = self._keyframe.change(frame, thumbnail) if self._keyframe else 1.0
        max_step = self._max_step() if frame.key is None else 1.0
        max_step = led.max_step if led and is_led else max_step
        if need is not Need.NOTHING:
            self._take(_Seen(frame.stamp_ns, thumbnail), working, need)
        return Look(need, has_moved, change, max_step)

    def _max_step(self) -> float:
        """Looking more often must add neither travel nor evidence."""
        if self._corners is None or self._keyframe is None:
            return 1.0
        gained = self._corners.new_share() - self._new_share
        return float(np.clip(gained / self._config.keyframe_novelty, _LEAST_MAX_STEP, 1))

    def _has_moved(self, frame: Frame, thumbnail: np.ndarray) -> bool:
        is_parked = self.standstill.is_parked(frame, thumbnail)
        min_change = self._config.keyframe_change
        if self._keyframe is None or self._moved is None or not min_change:
            return True
        return not is_parked and self._moved.change(frame, thumbnail) >= min_change

    def _need(self, frame: Frame, working: np.ndarray, has_moved: bool) -> Need:
        if self._keyframe is None:
            return Need.STORE
        age_s = self._keyframe.age_s(frame)
        corners = self._corners
        if has_moved:
            if corners is None or frame.key is not None:
                return Need.STORE
            corners.follow(working)

        if corners and age_s >= _KEYFRAME_INTERVAL_S:
            need = self._need_of_video(corners, age_s)
            if need is not Need.NOTHING:
                return need
        if self._second_looks and age_s >= _SECOND_LOOK_INTERVAL_S and not has_moved:
            self._second_looks -= 1
            return Need.MATCH
        if self._config.localize_only and age_s >= _REMINDER_INTERVAL_S:
            return Need.MATCH
        return Need.NOTHING

    def _need_of_video(self, corners: Corners, age_s: float) -> Need:
        if corners.new_share() >= self._config.keyframe_novelty:
            return Need.STORE
        min_shift = min(_CRAWLING_SHIFT_PER_S * age_s, _CRAWLING_SHIFT)
        if self.attention is Attention.EXPLORING or corners.shift() < min_shift:
            return Need.NOTHING
        is_searching = self.attention is Attention.SEARCHING
        interval_s = _SEARCHING_INTERVAL_S if is_searching else _FOLLOWING_INTERVAL_S
        return Need.MATCH if age_s >= interval_s else Need.NOTHING

    def _take(self, seen: _Seen, working: np.ndarray, need: Need) -> None:
        self._keyframe = seen
        if need is Need.STORE and self._is_video and self._config.keyframe_change:
            self._corners = Corners(working, self._mask)
        elif self._corners:
            self._corners.mark()
        self._new_share = self._corners.new_share() if self._corners else 0.0
