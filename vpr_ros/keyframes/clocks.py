"""Tells a clock that was reset from a second publisher on the same topic, by the stamps alone.

One clock is *followed*. Stamps that do not continue it belong to a *rival*, and are not used. A
rival takes over only when the followed clock has fallen silent, as it does after a reset.
"""

from collections import deque
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import median_low

from vpr_ros.core.durations import NS_PER_S

_APART_NS = NS_PER_S  # A frame that was merely delayed is less late.
# A rival takes over after this many frames in a row, over this time. A burst of a second publisher
# is shorter, and a clock that was reset loses no more than a short gap would cost.
_SILENT_FRAMES = 8
_SILENT_NS = 2 * NS_PER_S
# Once two clocks have taken turns, only this long a silence shows that a publisher has stopped.
_CONTESTED_SILENT_NS = 30 * NS_PER_S
_FORGET_AFTER_NS = 60 * NS_PER_S  # A rival that is silent for longer has gone too.
# A return to the very first stamp is a bag that loops, if the clock ran for this long. After less,
# it may be a burst. The second frame then takes over, so that one stale frame does not.
_SHORTEST_REPLAY_NS = 5 * NS_PER_S
_REPLAY_FRAMES = 2
# Images seldom pause for longer, while two clocks often differ by hours or years.
_DOUBTFUL_LEAP_NS = 600 * NS_PER_S
_NEAR_RIVAL_RETURNS = 5  # A frame is late now and then, but not this often without a cause.
_JITTER = 1.5  # An interval of up to this many times the usual one is no leap.
_REMEMBERED_INTERVALS = 5  # enough for a median that one gap does not move


class Verdict(Enum):
    IN_ORDER = auto()
    REPEATED = auto()
    STRAY = auto()  # not on the followed clock
    RESET = auto()  # on an earlier clock, which is followed from now on


@dataclass(frozen=True)
class _Run:
    """Frames of a rival, with none of the followed clock between them."""

    first_ns: int
    frames: int = 1
    elapsed_ns: int = 0
    interval_ns: int = 0  # between the last two


@dataclass(frozen=True)
class _Rival:
    latest_ns: int
    lead_ns: int  # over the followed clock; negative if it is behind
    is_apart: bool  # by more than a delay explains
    heard_ns: int  # when its latest run began, on the followed clock
    returns: int  # how often it has gone on after the followed clock had a turn
    run: _Run | None = None


class Clock:
    """Of one camera."""

    def __init__(self) -> None:
        self.latest_ns: int | None = None  # of the followed clock
        self._first_ns = 0
        self._intervals_ns: deque[int] = deque(maxlen=_REMEMBERED_INTERVALS)
        self._rival: _Rival | None = None

    @property
    def is_contested(self) -> bool:
        """Whether two clocks have been taking turns."""
        if self._rival is None:
            return False
        needed = 1 if self._rival.is_apart else _NEAR_RIVAL_RETURNS
        return self._rival.returns >= needed

    def judge(self, stamp_ns: int) -> Verdict:
        """Takes the stamp of each frame. Call `follow` for those that are used."""
        latest_ns = self.latest_ns
        if latest_ns is None:
            return Verdict.IN_ORDER
        if stamp_ns >= latest_ns and not self._continues_rival(stamp_ns, latest_ns):
            return Verdict.REPEATED if stamp_ns == latest_ns else Verdict.IN_ORDER

        rival = self._hear(stamp_ns, latest_ns)
        self._rival = rival
        run = rival.run
        assert run
        if not rival.is_apart or not self._has_outlasted(run, latest_ns):
            return Verdict.STRAY

        self._rival = _Rival(latest_ns, -rival.lead_ns, True, stamp_ns, rival.returns)
        self.latest_ns = stamp_ns
        if rival.lead_ns > 0:
            return Verdict.IN_ORDER  # Time only seems to have passed, as in any gap.
        self._first_ns = run.first_ns
        return Verdict.RESET

    def follow(self, stamp_ns: int) -> None:
        if self.latest_ns is None:
            self._first_ns = stamp_ns
        elif stamp_ns > self.latest_ns:
            self._intervals_ns.append(stamp_ns - self.latest_ns)
        self.latest_ns = stamp_ns

        if self._rival and stamp_ns - self._rival.heard_ns <= _FORGET_AFTER_NS:
            self._rival = replace(self._rival, run=None)
        else:
            self._rival = None

    def _usual_interval_ns(self) -> int:
        return median_low(self._intervals_ns) if self._intervals_ns else 0

    def _continues_rival(self, stamp_ns: int, latest_ns: int) -> bool:
        """For a stamp that is late enough to be the followed clock's."""
        rival = self._rival
        if rival is None or not rival.is_apart or stamp_ns <= rival.latest_ns:
            return False
        since_rival_ns = stamp_ns - rival.latest_ns
        if rival.run and since_rival_ns <= _JITTER * rival.run.interval_ns:
            return True
        if rival.lead_ns < 0:
            return False

        # A rival that is ahead has either gone on meanwhile, or resumes where it stopped.
        usual_ns = self._usual_interval_ns()
        leap_ns = stamp_ns - latest_ns - usual_ns
        has_gone_on = abs(leap_ns - rival.lead_ns) < rival.lead_ns / 2
        resumes = leap_ns > _APART_NS and since_rival_ns <= _JITTER * usual_ns
        return has_gone_on or resumes

    def _hear(self, stamp_ns: int, latest_ns: int) -> _Rival:
        """The rival, with one more frame."""
        known = self._rival
        is_apart = abs(stamp_ns - latest_ns) > _APART_NS
        if known and known.run and self._extends_run(known, stamp_ns, latest_ns):
            interval_ns = max(stamp_ns - known.latest_ns, 0)
            run = _Run(
                first_ns=known.run.first_ns,
                frames=known.run.frames + 1,
                elapsed_ns=known.run.elapsed_ns + interval_ns,
                interval_ns=interval_ns,
            )
            return replace(known, latest_ns=stamp_ns, run=run)

        lead_ns = stamp_ns - latest_ns - self._usual_interval_ns()
        returns = 0
        if known and (known.lead_ns > 0) == (lead_ns > 0) and known.is_apart == is_apart:
            has_gone_on = stamp_ns > known.latest_ns
            returns = known.returns + has_gone_on
        return _Rival(stamp_ns, lead_ns, is_apart, latest_ns, returns, _Run(stamp_ns))

    def _extends_run(self, rival: _Rival, stamp_ns: int, latest_ns: int) -> bool:
        """Not if the stamp lies far back, and the run so far was ahead or only delayed."""
        is_far_back = stamp_ns < latest_ns - _APART_NS
        was_far_back = rival.is_apart and rival.lead_ns < 0
        return was_far_back or not is_far_back

    def _has_outlasted(self, run: _Run, latest_ns: int) -> bool:
        """Whether the followed clock has been silent for long enough."""
        if self.is_contested:
            return run.frames >= _SILENT_FRAMES and run.elapsed_ns >= _CONTESTED_SILENT_NS
        has_run_a_while = latest_ns - self._first_ns >= _SHORTEST_REPLAY_NS
        if run.first_ns == self._first_ns and has_run_a_while and run.elapsed_ns:
            return run.frames >= _REPLAY_FRAMES
        return run.frames >= _SILENT_FRAMES and run.elapsed_ns >= _SILENT_NS


class Leaps:
    """Doubts a long leap forward, which may be the first frame of a publisher with a later clock.

    Counted as time, it would make the keyframes just passed old enough to close a loop with.
    """

    def __init__(self) -> None:
        self._refuted_ns = 0
        self._doubted_ns = 0
        self._landed_ns = 0
        self._frames_since = 0

    @property
    def uncounted_ns(self) -> int:
        return self._refuted_ns + self._doubted_ns

    def follow(self, stamp_ns: int, moved_ns: int) -> None:
        """Takes each usable frame, and the time since the last in which the camera has moved."""
        self._frames_since += 1
        has_lasted = stamp_ns - self._landed_ns >= _SILENT_NS
        if has_lasted and self._frames_since >= _SILENT_FRAMES:
            self._doubted_ns = 0
        if moved_ns > _DOUBTFUL_LEAP_NS:
            self._doubted_ns = moved_ns
            self._landed_ns = stamp_ns
            self._frames_since = 0

    def hear_stray(self, stamp_ns: int) -> None:
        """A frame from before the leap shows that the earlier clock still runs."""
        if stamp_ns < self._landed_ns - self._doubted_ns // 2:
            self._refuted_ns += self._doubted_ns
            self._doubted_ns = 0
