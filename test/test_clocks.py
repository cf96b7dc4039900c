"""Two publishers on one topic, against a clock that is reset."""

import itertools
from dataclasses import replace

import pytest
from sequences import SECOND, closures_of, run, simulated, still

from vpr_ros.config import Config
from vpr_ros.core.outcome import Outcome
from vpr_ros.keyframes.clocks import Clock, Verdict
from vpr_ros.keyframes.selection import Selected, Selector

START_S = 10_000
PATTERNS = ["AB", "BA", "AAB", "ABB", "BBA", "AAABBB", "AAAAABBBBB", "ABBBBBBB", "AABABBBAB"]


def judged(stamps_s):
    clock = Clock()
    verdicts = []
    for stamp_s in stamps_s:
        stamp_ns = round(stamp_s * SECOND)
        verdict = clock.judge(stamp_ns)
        if verdict in (Verdict.IN_ORDER, Verdict.RESET):
            clock.follow(stamp_ns)
        verdicts.append(verdict)
    return verdicts, clock


def interleaved(pattern, offset_s, interval_s, count=300):
    """Each frame's publisher, and its stamp. B's clock is ahead by the offset."""
    publishers = list(itertools.islice(itertools.cycle(pattern), count))
    stamps_s = [
        START_S + n * interval_s + offset_s * (publisher == "B")
        for n, publisher in enumerate(publishers)
    ]
    return publishers, stamps_s


@pytest.mark.parametrize("offset_s", [-9000, -40, -5, -1.7, 1.7, 5, 40, 10**9])
@pytest.mark.parametrize("interval_s", [0.03, 0.5, 1.5])
def test_two_publishers_start_no_session(offset_s, interval_s):
    for pattern, alone in itertools.product(PATTERNS, ["", "A" * 23]):
        publishers, stamps_s = interleaved(alone + pattern * 300, offset_s, interval_s)
        verdicts, clock = judged(stamps_s)
        assert Verdict.RESET not in verdicts, pattern
        if abs(offset_s) > len(pattern) * interval_s + 1:
            later = zip(publishers[50:], verdicts[50:], strict=True)
            used = {publisher for publisher, verdict in later if verdict is Verdict.IN_ORDER}
            assert len(used) == 1, pattern
            assert clock.is_contested


@pytest.mark.parametrize("pattern", ["A" * 20 + "B", "A" * 20 + "B" * 20, "A" * 40 + "B" * 9])
@pytest.mark.parametrize("offset_s", [-3600, -5, 5, 3600])
@pytest.mark.parametrize("interval_s", [0.1, 0.5])
def test_long_bursts_start_at_most_one(pattern, offset_s, interval_s):
    verdicts, _ = judged(interleaved(pattern, offset_s, interval_s, count=1000)[1])
    assert verdicts.count(Verdict.RESET) <= 1


def test_clocks_that_are_close_are_reported_too_but_one_late_frame_is_not():
    assert judged(interleaved("AB", 0.3, 0.03)[1])[1].is_contested
    assert not judged([1, 2, 3, 2.5, 4, 5, 4.5, 6])[1].is_contested


@pytest.mark.parametrize("back_s", [3, 5, 15, START_S])
@pytest.mark.parametrize("interval_s", [0.1, 1])
def test_a_clock_that_is_reset_once_starts_one_session(back_s, interval_s):
    stamps_s = [START_S + n * interval_s - back_s * (n >= 40) for n in range(200)]
    verdicts, clock = judged(stamps_s)
    assert verdicts.count(Verdict.RESET) == 1
    assert set(verdicts[61:]) == {Verdict.IN_ORDER}
    assert not clock.is_contested


def test_a_bag_starts_a_session_at_each_loop_also_with_a_gap_in_it():
    lap = [100, 101, 102, 103, 150, 151]
    verdicts, _ = judged(lap * 4)
    assert verdicts[6:] == [Verdict.STRAY, Verdict.RESET, *[Verdict.IN_ORDER] * 4] * 3


def test_the_remaining_publisher_takes_over():
    _, stamps_s = interleaved("AB" * 10 + "A" * 80, offset_s=3600, interval_s=1, count=100)
    verdicts, _ = judged(stamps_s)
    assert verdicts.count(Verdict.RESET) == 1
    assert set(verdicts[52:]) == {Verdict.IN_ORDER}


def test_two_publishers_of_one_camera_close_no_loop_and_are_named():
    _, stamps_s = interleaved("ABB", offset_s=-5, interval_s=0.5, count=24)
    frames = [
        replace(frame, stamp_ns=round(stamp_s * SECOND))
        for frame, stamp_s in zip(simulated(), stamps_s, strict=False)
    ]
    results = run(frames, global_descriptor="none")
    assert not closures_of(results)
    assert {result.keyframe.session.number for result in results if result.keyframe} == {0}
    assert results[-1].outcome is Outcome.OUT_OF_ORDER
    assert "two publishers" in results[-1].detail


@pytest.mark.parametrize(("pattern", "is_a_pause"), [("AAABBB", False), ("AAA" + "B" * 21, True)])
def test_an_hour_has_passed_only_if_the_earlier_clock_stays_silent(pattern, is_a_pause):
    _, stamps_s = interleaved(pattern, offset_s=3600, interval_s=0.5, count=24)
    selector = Selector(Config(), masks={})
    selections = [
        selector.select([still(stamp_s, frame.image())])[0]
        for frame, stamp_s in zip(simulated(), stamps_s, strict=False)
    ]
    times_s = [
        each.moving_ns / SECOND - START_S for each in selections if isinstance(each, Selected)
    ]
    assert times_s == sorted(times_s)
    assert max(times_s[:10]) < 12
    assert (times_s[-1] > 3600) == is_a_pause
