"""Which frames become keyframes, and in which session. All this comes before any costly work."""

from collections import deque
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.durations import NS_PER_S, to_seconds
from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.core.frame import Frame
from vpr_ros.core.odometry import Odometer, Reading, is_still
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.timing import timed
from vpr_ros.core.transforms import between
from vpr_ros.features import motion
from vpr_ros.features.clocks import Clock, Leaps, Verdict
from vpr_ros.features.local import to_grey, working_image

# Frames that follow a keyframe more closely are not even decoded: at most 25 keyframes a second.
_MIN_INTERVAL_NS = 40_000_000
# A slow robot also has frames between keyframes. Only a longer wait than this is a stop.
_STOP_AFTER_NS = 2 * NS_PER_S
# Smaller or narrower images leave the working image too few rows or columns.
_MIN_SIDE_PX = 32
_MAX_ASPECT_RATIO = 50
# A robot that relocalizes standing still looks again this many times. Its first
# image may have come before its calibration or depth.
_SECOND_LOOKS = 3
_LOOK_EVERY_S = 1
# Frames are missing if one comes later than both of these. Cameras jitter by less.
_GAP_INTERVALS = 4
_MIN_GAP_NS = 2 * NS_PER_S
_REMEMBERED_STAMPS = 12  # enough for a median that one gap does not move
# A parked robot was carried if this share of its view has changed. A moved chair changes less.
_CARRIED_CHANGE = 0.7

_TWO_CLOCKS = (
    "the images' stamps alternate between two clocks, as when two publishers share the topic; "
    "only those of one clock are used"
)


@dataclass(frozen=True)
class Pictures:
    """A frame's image, in the forms that the later stages need."""

    frame: Frame
    image: np.ndarray  # as it came: grey or BGR
    grey: np.ndarray
    working: np.ndarray  # grey, and scaled to the size at which local features are found


@dataclass(frozen=True)
class Selected:
    pictures: Pictures
    session_number: int  # counts the sessions of this selector
    reading: Reading | None  # of the odometer
    moving_ns: int  # the stamp, less the time spent standing still
    change: float = 0.0  # the share of the image that differs from the last keyframe's
    after_gap: bool = False  # Frames are missing before this one.
    # Only a frame with a key is selected although it is not new, or even blank.
    is_new: bool = False
    is_blank: bool = False


@dataclass(frozen=True)
class Skipped:
    outcome: Outcome
    detail: str = ""


def load_pictures(frame: Frame) -> Pictures:
    """Raises BadMessage."""
    with timed("decode"):
        image = frame.image()
    height, width = image.shape[:2]
    shorter, longer = sorted((height, width))
    if shorter < _MIN_SIDE_PX or longer > _MAX_ASPECT_RATIO * shorter:
        raise BadMessage(f"an image of {width}x{height} is too small or narrow")
    grey = to_grey(image)
    return Pictures(frame, image, grey, working_image(grey))


@dataclass(frozen=True)
class _Stop:
    """Where odometry says that the robot stands, and its first and latest view from there."""

    odom_T_base: np.ndarray
    first_thumbnail: np.ndarray
    latest_thumbnail: np.ndarray | None = None


@dataclass
class _Camera:
    """What the selector remembers of one camera."""

    clock: Clock = field(default_factory=Clock)
    leaps: Leaps = field(default_factory=Leaps)
    zone: str = ""  # of the latest frame
    keyframe_ns: int = 0
    thumbnail: np.ndarray | None = None  # of the last keyframe
    still_ns: int = 0  # time spent standing still
    looks_left: int = 0
    usable_ns: deque[int] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_STAMPS))
    stop: _Stop | None = None

    def follows_gap(self, stamp_ns: int) -> bool:
        """Takes the stamp of each usable frame."""
        self.usable_ns.append(stamp_ns)
        intervals_ns = np.diff(self.usable_ns).tolist()
        if len(intervals_ns) < 2:
            return False
        usual_ns = median(intervals_ns[:-1])
        return intervals_ns[-1] > max(_GAP_INTERVALS * usual_ns, _MIN_GAP_NS)

    def was_carried(self, odom_T_base: np.ndarray, thumbnail: np.ndarray) -> bool:
        """Whether the robot drives off facing another view than it stopped at.

        This is asked only when it drives off, because a passer-by has left by then.
        """
        stop = self.stop
        if stop and is_still(between(stop.odom_T_base, odom_T_base)):
            self.stop = replace(stop, latest_thumbnail=thumbnail)
            return False

        self.stop = _Stop(odom_T_base, thumbnail)
        if stop is None or stop.latest_thumbnail is None:
            return False
        change = motion.changed_share(stop.first_thumbnail, stop.latest_thumbnail, 0)
        return change > _CARRIED_CHANGE


@dataclass(frozen=True)
class _Arrival:
    camera: _Camera
    previous_ns: int  # the stamp of that camera's frame before
    reading: Reading | None


class Selector:
    def __init__(self, config: Config, mask: np.ndarray | None) -> None:
        self._min_change = config.keyframe_change
        self._usable_blocks = motion.usable_blocks(mask)
        self._second_looks = _SECOND_LOOKS if config.localize_only else 0
        self._session_number = 0
        self._cameras: dict[int, _Camera] = {}
        self._odometer = Odometer()

    def take_next(self) -> None:
        """Make each camera's next usable frame a keyframe, even if nothing moves."""
        for camera in self._cameras.values():
            camera.thumbnail = None

    @timed("select")
    def select(self, frame: Frame) -> Selected | Skipped:
        """A frame with a key is never skipped. If it cannot be used, that raises InputError."""
        if frame.key is not None:
            return self._select_keyed(frame)

        skipped = self._check_stamp(frame)
        if skipped:
            return skipped
        arrival = self._arrive(frame)
        if self._is_too_soon(arrival.camera, frame.stamp_ns):
            return Skipped(Outcome.STATIONARY)

        try:
            pictures = load_pictures(frame)
        except BadMessage as error:
            return Skipped(Outcome.BAD_IMAGE, str(error))
        selected = self._look_at(pictures, arrival)
        if selected.is_blank:
            return Skipped(Outcome.BLANK)
        return selected if selected.is_new else Skipped(Outcome.STATIONARY)

    def is_blank(self, pictures: Pictures) -> bool:
        return motion.is_blank(self._thumbnail(pictures))

    def _select_keyed(self, frame: Frame) -> Selected:
        """A frame that is refused changes nothing."""
        camera = self._cameras.get(frame.camera)
        latest_ns = camera.clock.latest_ns if camera else None
        if latest_ns is not None and frame.stamp_ns < latest_ns:
            raise InputError(
                f"the image with key {frame.key!r} has the stamp {frame.stamp_ns}, "
                f"which is before that of the previous image, {latest_ns}"
            )
        pictures = load_pictures(frame)
        return self._look_at(pictures, self._arrive(frame))

    def _arrive(self, frame: Frame) -> _Arrival:
        """Move the camera's clock and the odometer on to a frame."""
        camera = self._cameras.setdefault(frame.camera, _Camera())
        latest_ns = camera.clock.latest_ns
        previous_ns = frame.stamp_ns if latest_ns is None else latest_ns
        camera.clock.follow(frame.stamp_ns)
        if frame.zone != camera.zone:
            camera.zone = frame.zone
            camera.thumbnail = None  # After a lift ride, the same view shows another place.
        reading = None
        if frame.odom_T_base is not None:
            is_sparse = frame.key is not None  # A SLAM system sends no keyframes while it stands.
            reading = self._odometer.follow(
                frame.stamp_ns, frame.odom_T_base, is_sparse, frame.odom_covariance
            )
        return _Arrival(camera, previous_ns, reading)

    def _look_at(self, pictures: Pictures, arrival: _Arrival) -> Selected:
        frame = pictures.frame
        camera = arrival.camera
        thumbnail = self._thumbnail(pictures)
        if motion.is_blank(thumbnail):
            moving_ns = self._moving_ns(frame.stamp_ns)
            return Selected(
                pictures, self._session_number, arrival.reading, moving_ns, is_blank=True
            )

        reading = arrival.reading
        if frame.odom_T_base is not None and camera.was_carried(frame.odom_T_base, thumbnail):
            reading = self._odometer.lose_track()
        after_gap = camera.follows_gap(frame.stamp_ns)

        elapsed_s = to_seconds(frame.stamp_ns - camera.keyframe_ns)
        change = 1.0
        if camera.thumbnail is not None:
            change = motion.changed_share(camera.thumbnail, thumbnail, elapsed_s)
        is_new = self._is_worth_a_look(camera, change, elapsed_s)
        if is_new:
            camera.thumbnail = thumbnail
            camera.keyframe_ns = frame.stamp_ns
        else:
            still_since_ns = max(arrival.previous_ns, camera.keyframe_ns + _STOP_AFTER_NS)
            camera.still_ns += max(frame.stamp_ns - still_since_ns, 0)
        if frame.key is None:
            moved_ns = frame.stamp_ns - arrival.previous_ns if is_new else 0
            camera.leaps.follow(frame.stamp_ns, moved_ns)

        return Selected(
            pictures=pictures,
            session_number=self._session_number,
            reading=reading,
            moving_ns=self._moving_ns(frame.stamp_ns),
            change=change,
            after_gap=after_gap,
            is_new=is_new,
        )

    def _moving_ns(self, stamp_ns: int) -> int:
        cameras = self._cameras.values()
        return stamp_ns - min(camera.still_ns + camera.leaps.uncounted_ns for camera in cameras)

    def _is_too_soon(self, camera: _Camera, stamp_ns: int) -> bool:
        if camera.thumbnail is None or not self._min_change:
            return False
        return stamp_ns - camera.keyframe_ns < _MIN_INTERVAL_NS

    def _thumbnail(self, pictures: Pictures) -> np.ndarray:
        blocks = motion.thumbnail(pictures.working)
        return blocks[self._usable_blocks] if pictures.frame.camera == 0 else blocks

    def _is_worth_a_look(self, camera: _Camera, change: float, elapsed_s: float) -> bool:
        if change >= self._min_change:
            camera.looks_left = self._second_looks
            return True
        if camera.looks_left and elapsed_s >= _LOOK_EVERY_S:
            camera.looks_left -= 1
            return True
        return False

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
            self._cameras = {frame.camera: _Camera(clock)}
            self._odometer = Odometer()
        return None
