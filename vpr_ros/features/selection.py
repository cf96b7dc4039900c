"""Which frames become keyframes, and on which clock: everything that is decided before any costly work."""

from collections import deque
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import Frame
from vpr_ros.core.odometry import Odometer, is_still
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.timing import Stopwatch
from vpr_ros.core.transforms import between
from vpr_ros.features import motion
from vpr_ros.features.local import to_grey, working_image
from vpr_ros.result import Result

_JUMP_BACK_NS = (
    10**9
)  # Frames that go on from further back than this are a new session, not stragglers.
_MIN_INTERVAL_NS = 40_000_000  # Frames that follow a keyframe more closely are not even decoded.
_MIN_SIDE_PX = 32
_SECOND_LOOKS = (
    3  # for a robot that relocalizes standing still: its first image may precede its other streams
)


@dataclass
class Selected:
    frame: Frame
    image: np.ndarray
    grey: np.ndarray
    working: np.ndarray
    odometer: Odometer  # one for each session, so a new one marks a new session
    reading: tuple[int, float] | None
    moving_ns: int  # the stamp, less the time spent standing still
    change: float
    after_gap: bool  # frames are missing before this one
    watch: Stopwatch


@dataclass
class _Camera:
    stamp_ns: int | None = None  # of the latest frame
    straggler_ns: int | None = None  # of the last frame, if it was earlier than that
    keyframe_ns: int = 0
    thumbnail: np.ndarray | None = None
    still_ns: int = 0
    looks_left: int = 0
    usable_ns: deque[int] = field(
        default_factory=lambda: deque(maxlen=12)
    )  # stamps of the latest usable frames
    parked: tuple[np.ndarray, np.ndarray, np.ndarray] | None = (
        None  # odometry, and the first and last view from there
    )

    def follows_gap(self, stamp_ns: int) -> bool:
        self.usable_ns.append(stamp_ns)
        *usual, latest = np.diff(self.usable_ns).tolist() or [0]
        return bool(usual) and latest > max(4 * median(usual), 2e9)

    def was_carried(self, odom_T_base: np.ndarray, thumbnail: np.ndarray) -> bool:
        """Whether the robot drives off facing another view than it stopped at. A passer-by has left by then."""
        if self.parked and is_still(between(self.parked[0], odom_T_base)):
            self.parked = *self.parked[:2], thumbnail
            return False
        parked, self.parked = self.parked, (odom_T_base, thumbnail, thumbnail)
        return (
            parked is not None
            and parked[1] is not parked[2]
            and motion.changed_share(*parked[1:], 0) > 0.7
        )


class Selector:
    def __init__(self, config: Config, mask: np.ndarray | None) -> None:
        self._min_change, self._blocks = config.keyframe_change, motion.usable_blocks(mask)
        self._second_looks = _SECOND_LOOKS * config.localize_only
        self._start_session()

    def _start_session(self) -> None:
        self._cameras: dict[int, _Camera] = {}
        self._odometer = Odometer()

    def take_next(self) -> None:
        """Make each camera's next usable frame a keyframe, even if nothing moves."""
        for camera in self._cameras.values():
            camera.thumbnail = None

    def select(self, frame: Frame) -> Selected | Result:
        watch, stamp_ns = Stopwatch(), frame.stamp_ns

        def skipped(outcome: Outcome, detail: str = "") -> Result:
            watch.lap("select")
            return Result(
                stamp_ns, frame.camera, outcome, detail, stage_ms=watch.ms, ms=watch.ms["select"]
            )

        if fault := self._check_stamp(frame):
            return skipped(fault)
        camera = self._cameras.setdefault(frame.camera, _Camera())
        previous_ns, camera.stamp_ns = camera.stamp_ns or stamp_ns, stamp_ns
        reading = (
            None
            if frame.odom_T_base is None
            else self._odometer.follow(stamp_ns, frame.odom_T_base)
        )
        if (
            camera.thumbnail is not None
            and self._min_change
            and stamp_ns - camera.keyframe_ns < _MIN_INTERVAL_NS
        ):
            return skipped(Outcome.STATIONARY)

        watch.lap("select")
        try:
            image = frame.image()
        except BadMessage as error:
            return skipped(Outcome.BAD_IMAGE, str(error))
        watch.lap("decode")
        if min(image.shape[:2]) < _MIN_SIDE_PX or max(image.shape[:2]) > 50 * min(image.shape[:2]):
            return skipped(
                Outcome.BAD_IMAGE,
                f"an image of {image.shape[1]}x{image.shape[0]} is too small or narrow",
            )
        grey = to_grey(image)
        working = working_image(grey)
        thumbnail = motion.thumbnail(working)[self._blocks if frame.camera == 0 else slice(None)]
        if motion.is_blank(thumbnail):
            return skipped(Outcome.BLANK)
        if frame.odom_T_base is not None and camera.was_carried(frame.odom_T_base, thumbnail):
            reading = self._odometer.lose_track()
        after_gap = camera.follows_gap(stamp_ns)
        elapsed_s = (stamp_ns - camera.keyframe_ns) / 1e9
        change = (
            1.0
            if camera.thumbnail is None
            else motion.changed_share(camera.thumbnail, thumbnail, elapsed_s)
        )
        if change >= self._min_change:
            camera.looks_left = self._second_looks
        elif camera.looks_left and elapsed_s >= 1:
            camera.looks_left -= 1
        else:
            # A slow robot also has frames between keyframes. Only a longer wait is a stop.
            camera.still_ns += max(stamp_ns - max(previous_ns, camera.keyframe_ns + 2 * 10**9), 0)
            return skipped(Outcome.STATIONARY)

        camera.thumbnail, camera.keyframe_ns = thumbnail, stamp_ns
        moving_ns = stamp_ns - min(other.still_ns for other in self._cameras.values())
        watch.lap("select")
        return Selected(
            frame,
            image,
            grey,
            working,
            self._odometer,
            reading,
            moving_ns,
            change,
            after_gap,
            watch,
        )

    def _check_stamp(self, frame: Frame) -> Outcome | None:
        camera, stamp_ns = self._cameras.get(frame.camera), frame.stamp_ns
        if camera is None or camera.stamp_ns is None:
            return None
        straggler_ns, camera.straggler_ns = camera.straggler_ns, None
        if stamp_ns >= camera.stamp_ns:
            return Outcome.REPEATED_STAMP if stamp_ns == camera.stamp_ns else None
        if straggler_ns is not None and straggler_ns < stamp_ns < camera.stamp_ns - _JUMP_BACK_NS:
            self._start_session()
            return None
        camera.straggler_ns = stamp_ns
        return Outcome.OUT_OF_ORDER
