"""Which frames become keyframes, and in which session. All this comes before any costly work."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.core.frame import Frame
from vpr_ros.core.odometry import Odometer, Reading
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.timing import timed
from vpr_ros.features.pictures import Pictures, load_pictures
from vpr_ros.keyframes import thumbnails
from vpr_ros.keyframes.clocks import Clock, Leaps, Verdict
from vpr_ros.keyframes.pacing import Attention, Look, Need, Pacer
from vpr_ros.keyframes.standstill import Stops
from vpr_ros.keyframes.turns import Turns

# A slow robot also has frames between keyframes. Only a longer wait than this is a stop.
_STOP_AFTER_NS = 2 * NS_PER_S
# Frames are missing if one comes later than both of these. Cameras jitter by less.
_GAP_INTERVALS = 4
_MIN_GAP_NS = 2 * NS_PER_S
_LEADS_FOR_NS = NS_PER_S  # after a camera was last seen to move. Then the rig's next is looked at.
_REMEMBERED_INTERVALS = 11  # enough for a median that one gap does not move

_TWO_CLOCKS = (
    "the images' stamps alternate between two clocks, as when two publishers share the topic; "
    "only those of one clock are used"
)


@dataclass(frozen=True)
class Selected:
    pictures: Pictures
    session_number: int  # counts the sessions of this selector
    reading: Reading | None  # of the odometer
    moving_ns: int  # the stamp, less the time spent standing still
    change: float = 0.0  # the share of the image that differs from the last keyframe's
    max_step: float = 1.0  # Video limits the step, by how much of the view is new.
    after_gap: bool = False  # Frames are missing before this one.
    is_for_the_map: bool = False  # Otherwise it is only matched.
    # Only a frame with a key is selected although it is not new, or even blank.
    is_new: bool = False
    is_blank: bool = False


@dataclass(frozen=True)
class Skipped:
    outcome: Outcome
    detail: str = ""


@dataclass
class _Camera:
    """What the selector remembers of one camera."""

    pacer: Pacer
    clock: Clock = field(default_factory=Clock)
    leaps: Leaps = field(default_factory=Leaps)
    stops: Stops = field(default_factory=Stops)
    zone: str = ""  # of the latest frame
    look: Look | None = None  # the latest; None if that frame was blank or bad
    is_in_step: bool = False  # It was there at its rig's last keyframe.
    moved_ns: int = 0  # when it was last seen to have moved
    look_ns: int = 0  # the stamp of the last frame that was decoded
    has_gap: bool = False  # since the last keyframe
    still_ns: int = 0  # time spent standing still
    usable_ns: int | None = None  # the stamp of the last frame that showed anything
    intervals_ns: deque[int] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_INTERVALS))

    def is_leading(self, stamp_ns: int) -> bool:
        return self.look is not None and stamp_ns - self.moved_ns <= _LEADS_FOR_NS

    def follows_gap(self, stamp_ns: int) -> bool:
        """Takes the stamp of each usable frame that is looked at."""
        previous_ns = self.usable_ns
        self.usable_ns = stamp_ns
        earlier_ns = list(self.intervals_ns)[:-1]
        if previous_ns is None or not earlier_ns:
            return False
        return stamp_ns - previous_ns > max(_GAP_INTERVALS * median(earlier_ns), _MIN_GAP_NS)


@dataclass(frozen=True)
class _Arrival:
    camera: _Camera
    reading: Reading | None


class Selector:
    def __init__(self, config: Config, masks: Mapping[int, np.ndarray]) -> None:
        """`masks` are the user's, by camera."""
        self._config = config
        self._masks = masks
        self._usable_blocks = {each: thumbnails.usable_blocks(masks[each]) for each in masks}
        self._session_number = 0
        self._cameras: dict[int, _Camera] = {}
        self._turns = Turns()
        self._odometer = Odometer()
        self._odom_start_ns = 0

    def take_next(self) -> None:
        """Make each camera's next usable frame a keyframe, even if nothing moves."""
        for camera in self._cameras.values():
            camera.pacer.take_next()

    def attend(self, cameras: Sequence[int], attention: Attention) -> None:
        """Takes what the decision has made of these cameras' keyframe."""
        for camera in self._cameras.keys() & cameras:
            self._cameras[camera].pacer.attention = attention

    @timed("select")
    def select(self, frames: Sequence[Frame], has_time: bool = True) -> list[Selected | Skipped]:
        """Takes the frames of one moment. The first camera that moves sets the pace of a rig.

        A frame with a key is never skipped. If it cannot be used, that raises InputError.
        """
        if any(frame.key is not None for frame in frames):
            pictures = [self._keyed_pictures(frame) for frame in frames]
            return [self._look_at(each, self._arrive(each.frame)) for each in pictures]

        selections = []
        led = None
        resting: set[int] = set()
        for position, frame in enumerate(frames):
            selections.append(self._select(frame, has_time, led, frame.camera in resting))
            camera = self._cameras[frame.camera]
            later = [each.camera for each in frames[position + 1 :]]
            if led is None and camera.look and isinstance(selections[-1], Selected):
                led = camera.look
                is_stored = led.need is Need.STORE and not self._config.localize_only
                resting = self._turns.resting(later, is_stored)
            elif led is None and camera.is_leading(frame.stamp_ns):
                resting = set(later)
        if led:
            for number, camera in self._cameras.items():
                camera.is_in_step = any(frame.camera == number for frame in frames)
        return selections

    def _select(
        self, frame: Frame, has_time: bool, led: Look | None, may_rest: bool
    ) -> Selected | Skipped:
        """`led` is the look that has made a keyframe of this moment, if any has."""
        skipped = self._check_stamp(frame)
        if skipped:
            return skipped
        arrival = self._arrive(frame)
        camera = arrival.camera
        if may_rest and camera.is_in_step and camera.pacer.can_be_led:
            camera.usable_ns = frame.stamp_ns if camera.look else camera.usable_ns
            return Skipped(Outcome.STATIONARY)
        if not led and not camera.pacer.is_due(frame, camera.look_ns):
            return Skipped(Outcome.STATIONARY)
        if not has_time:
            return Skipped(Outcome.OVER_BUDGET)

        camera.look = None
        try:
            pictures = load_pictures(frame)
        except BadMessage as error:
            return Skipped(Outcome.BAD_IMAGE, str(error))
        selected = self._look_at(pictures, arrival, led)
        if selected.is_blank:
            return Skipped(Outcome.BLANK)
        if selected.is_new:
            return selected
        return Skipped(Outcome.STATIONARY, camera.pacer.standstill.doubt)

    def is_blank(self, pictures: Pictures) -> bool:
        return thumbnails.is_blank(self._thumbnail(pictures))

    def _keyed_pictures(self, frame: Frame) -> Pictures:
        """A frame that is refused changes nothing."""
        camera = self._cameras.get(frame.camera)
        latest_ns = camera.clock.latest_ns if camera else None
        if latest_ns is not None and frame.stamp_ns < latest_ns:
            raise InputError(
                f"the image with key {frame.key!r} has the stamp {frame.stamp_ns}, "
                f"which is before that of the previous image, {latest_ns}"
            )
        return load_pictures(frame)

    def _arrive(self, frame: Frame) -> _Arrival:
        """Move the camera's clock and the odometer on to a frame."""
        if frame.camera not in self._cameras:
            pacer = self._new_pacer(frame.camera)
            self._cameras[frame.camera] = _Camera(pacer, look_ns=frame.stamp_ns)
        camera = self._cameras[frame.camera]
        latest_ns = camera.clock.latest_ns
        if latest_ns is not None and frame.stamp_ns > latest_ns:
            camera.intervals_ns.append(frame.stamp_ns - latest_ns)
            camera.pacer.count(camera.intervals_ns[-1] // (1 + frame.dropped_before))
        camera.clock.follow(frame.stamp_ns)
        if frame.zone != camera.zone:
            camera.zone = frame.zone
            camera.pacer.take_next()  # After a lift ride, the same view shows another place.
        reading = None
        if frame.odom_T_base is not None:
            if frame.odom_start_ns != self._odom_start_ns:
                self._odom_start_ns = frame.odom_start_ns
                self._odometer.lose_track()
            is_sparse = frame.key is not None  # A SLAM system sends no keyframes while it stands.
            reading = self._odometer.follow(
                frame.stamp_ns, frame.odom_T_base, is_sparse, frame.odom_covariance
            )
        return _Arrival(camera, reading)

    def _look_at(self, pictures: Pictures, arrival: _Arrival, led: Look | None = None) -> Selected:
        frame = pictures.frame
        camera = arrival.camera
        thumbnail = self._thumbnail(pictures)
        previous_look_ns = camera.look_ns
        camera.look_ns = frame.stamp_ns
        if thumbnails.is_blank(thumbnail):
            moving_ns = self._moving_ns(frame.stamp_ns)
            return Selected(
                pictures, self._session_number, arrival.reading, moving_ns, is_blank=True
            )

        reading = arrival.reading
        odom_T_base = frame.odom_T_base
        if odom_T_base is not None and camera.stops.was_carried(odom_T_base, thumbnail):
            reading = self._odometer.lose_track()
        after_gap = camera.follows_gap(frame.stamp_ns) or camera.has_gap

        look = camera.pacer.look_at(frame, pictures.working, thumbnail, led)
        camera.look = look
        is_new = look.need is not Need.NOTHING
        # A gap counts at the next keyframe, unless the view is the same after it.
        camera.has_gap = after_gap and look.has_moved and not is_new
        if look.has_moved or is_new:
            camera.moved_ns = frame.stamp_ns
        else:
            still_since_ns = max(previous_look_ns, camera.moved_ns + _STOP_AFTER_NS)
            camera.still_ns += max(frame.stamp_ns - still_since_ns, 0)
        if frame.key is None:
            moved_ns = frame.stamp_ns - previous_look_ns if look.has_moved else 0
            camera.leaps.follow(frame.stamp_ns, moved_ns)

        return Selected(
            pictures=pictures,
            session_number=self._session_number,
            reading=reading,
            moving_ns=self._moving_ns(frame.stamp_ns),
            change=look.change,
            max_step=look.max_step,
            after_gap=after_gap,
            is_new=is_new,
            is_for_the_map=look.need is Need.STORE or frame.key is not None,
        )

    def _moving_ns(self, stamp_ns: int) -> int:
        cameras = self._cameras.values()
        return stamp_ns - min(camera.still_ns + camera.leaps.uncounted_ns for camera in cameras)

    def _new_pacer(self, camera: int) -> Pacer:
        return Pacer(self._config, self._masks.get(camera))

    def _thumbnail(self, pictures: Pictures) -> np.ndarray:
        blocks = thumbnails.thumbnail(pictures.working)
        usable = self._usable_blocks.get(pictures.frame.camera)
        return blocks if usable is None else blocks[usable]

    def _check_stamp(self, frame: Frame) -> Skipped | None:
        """A clock that was reset, as when a bag loops, starts a new session."""
        camera = self._cameras.get(frame.camera)
        if camera is None:
            return None
        clock = camera.clock
        verdict = clock.judge(frame.stamp_ns)
        if verdict is Verdict.REPEATED:
            return Skipped(Outcome.REPEATED_STAMP)
        if verdict is Verdict.STRAY:
            camera.leaps.hear_stray(frame.stamp_ns)
            return Skipped(Outcome.OUT_OF_ORDER, _TWO_CLOCKS if clock.is_contested else "")
        if verdict is Verdict.RESET:
            self._session_number += 1
            pacer = self._new_pacer(frame.camera)
            self._cameras = {frame.camera: _Camera(pacer, clock, look_ns=frame.stamp_ns)}
            self._odometer = Odometer()
        return None
