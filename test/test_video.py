"""Which frames of video are decoded, matched and stored."""

import time
from dataclasses import replace

import cv2
import numpy as np
import pytest
from sequences import SECOND, WORLD, closures_of, real_frames, run

from vpr_ros import LoopDetector
from vpr_ros.config import Config
from vpr_ros.core.frame import Frame
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.transforms import rigid
from vpr_ros.keyframes.budget import Budget
from vpr_ros.keyframes.novelty import Corners
from vpr_ros.keyframes.pacing import Attention
from vpr_ros.keyframes.selection import Selected, Selector
from vpr_ros.simulation.textures import mural
from vpr_ros.simulation.video import is_false, loop_video, parked_video

WALL = cv2.cvtColor(mural(np.random.default_rng(0), (24, 3), 130, 35), cv2.COLOR_BGR2GRAY)
WIDTH = 400


def window(left_px):
    return WALL[40:340, round(left_px) : round(left_px) + WIDTH]


def panning(px_per_s, seconds, rate_hz=30, **fields):
    return [
        Frame(n * SECOND // rate_hz, lambda n=n: window(n * px_per_s / rate_hz), **fields)
        for n in range(round(seconds * rate_hz))
    ]


def selected(frames, attention=Attention.EXPLORING, **parameters):
    selector = Selector(Config(**parameters), masks={})
    selections = []
    for frame in frames:
        selections.append(selector.select([frame])[0])
        selector.attend([0], attention)
    return [each for each in selections if isinstance(each, Selected)]


@pytest.mark.parametrize("share", [0.1, 0.3, 0.6])
def test_the_new_share_is_what_has_come_into_view_whatever_the_exposure(share):
    corners = Corners(window(0), mask=None)
    for n, left_px in enumerate(np.linspace(0, share * WIDTH, 9)):
        corners.follow(cv2.add(window(left_px), 6 * n))
    assert corners.new_share() == pytest.approx(share, abs=0.12)


def test_backing_away_shows_something_new_too():
    def zoomed(factor):
        matrix = cv2.getRotationMatrix2D((WIDTH / 2, 150), 0, factor)
        return cv2.warpAffine(window(0), matrix, (WIDTH, 300))

    corners = Corners(zoomed(1.4), mask=None)
    for factor in np.linspace(1.4, 1, 9):
        corners.follow(zoomed(factor))
    assert corners.new_share() == pytest.approx(1 - 1 / 1.4**2, abs=0.08)


@pytest.mark.parametrize(("px_per_s", "rate_hz"), [(30, 30), (100, 10), (300, 30), (300, 60)])
def test_a_keyframe_for_each_half_of_the_view_at_any_speed_and_rate(px_per_s, rate_hz):
    halves = 10
    frames = panning(px_per_s, halves * WIDTH / 2 / px_per_s, rate_hz)
    assert halves - 1 <= len(selected(frames)) <= 1.5 * halves


def test_most_frames_are_never_decoded():
    decoded = []
    frames = [
        replace(frame, image=lambda frame=frame: decoded.append(frame) or frame.image())
        for frame in panning(100, 5)
    ]
    selected(frames)
    assert len(decoded) < len(frames) / 4


def test_near_the_map_more_frames_are_matched_but_no_more_stored():
    frames = panning(60, 20)
    exploring, following, searching = (
        selected(frames, attention)
        for attention in (Attention.EXPLORING, Attention.FOLLOWING, Attention.SEARCHING)
    )
    assert 2 * len(exploring) < len(following) < len(searching)
    assert sum(each.is_for_the_map for each in searching) <= len(exploring) + 1
    assert np.diff([each.pictures.frame.stamp_ns for each in following]).max() <= SECOND
    assert sum(each.max_step for each in searching) < 1.5 * len(exploring)


def test_the_parameters_bring_back_every_frame():
    frames = panning(200, 1, rate_hz=20)
    assert len(selected(frames, keyframe_change=0.0)) == len(frames)
    assert len(selected(frames, keyframe_novelty=0.0)) == len(frames)


@pytest.mark.parametrize("has_odometry", [True, False])
@pytest.mark.parametrize("every", [1, 30])
def test_parked_before_a_screen_the_map_does_not_grow(has_odometry, every):
    frames = list(parked_video(WORLD(0), seconds=8))[::every]
    if not has_odometry:
        frames = [Frame(frame.stamp_ns, frame.image) for frame in frames]
    assert len(selected(frames)) == 1


def with_body(frames, share):
    def image(frame):
        rows = round(300 * (1 - share))
        return np.vstack([frame.image()[:rows], window(2600)[rows:]])

    return [replace(frame, image=lambda frame=frame: image(frame)) for frame in frames]


@pytest.mark.parametrize("body_share", [0, 0.2, 0.4])
@pytest.mark.parametrize("odometry", [None, np.eye(4)], ids=["none", "hung"])
def test_neither_the_robots_body_nor_hung_odometry_leaves_holes(body_share, odometry):
    frames = with_body(panning(100, 20, rate_hz=10, odom_T_base=odometry), body_share)
    stamps_ns = [each.pictures.frame.stamp_ns for each in selected(frames)]
    assert np.diff([*stamps_ns, 20 * SECOND]).max() < 0.8 * WIDTH / 100 * SECOND


@pytest.mark.parametrize("free_side", range(4))
def test_hung_odometry_is_not_believed_while_one_side_of_the_view_changes(free_side):
    is_free = np.zeros((100, 100), np.uint8)
    is_free[:80, 15:85] = 1
    is_free = cv2.resize(np.rot90(is_free, free_side).copy(), (WIDTH, 300))

    def within_body(n):
        return np.where(is_free, window(100 * n), window(2600))

    frames = [
        Frame(n * SECOND, lambda n=n: within_body(n), odom_T_base=np.eye(4)) for n in range(20)
    ]
    assert len(selected(frames)) >= 18


def test_a_localizing_robot_on_its_dock_looks_again_each_minute():
    frames = panning(0, 200, rate_hz=1, odom_T_base=np.eye(4))
    looks = selected(frames, localize_only=True, map_path="site.vpr")
    assert [each.pictures.frame.stamp_ns // SECOND for each in looks] == [0, 1, 2, 3, 63, 123, 183]


def test_odometry_holds_against_a_screen_that_fills_most_of_the_view():
    def before_screen(n):
        image = window(0).copy()
        image[20:280, 25:375] = window(400 + 100 * n)[20:280, 25:375]
        return image

    frames = [
        Frame(n * SECOND, lambda n=n: before_screen(n), odom_T_base=np.eye(4)) for n in range(20)
    ]
    assert len(selected(frames)) == 1
    assert "its odometry has hung" in run(frames, global_descriptor="none")[-1].detail


def test_a_covered_lens_is_a_gap_also_after_parking():
    parked = panning(0, 15, odom_T_base=np.eye(4))
    elsewhere = replace(parked[0], stamp_ns=round(17.5 * SECOND), image=lambda: window(2000))
    assert selected([*parked, elsewhere])[-1].after_gap


def test_a_computer_that_drops_most_frames_still_knows_video():
    frames = [replace(frame, dropped_before=8) for frame in panning(60, 20)[::9]]
    assert len(selected(frames)) < len(frames) / 4


def test_a_robot_that_drives_behind_a_window_is_not_parked():
    def through_window(n):
        image = window(0).copy()
        image[50:250, 50:350] = window(7 * n)[50:250, 50:350]
        return image

    frames = [
        Frame(
            n * SECOND // 30,
            lambda n=n: through_window(n),
            odom_T_base=rigid(np.eye(3), [n / 30, 0, 0]),
        )
        for n in range(300)
    ]
    assert len(selected(frames)) >= 5


def test_a_bare_view_that_changes_still_gives_keyframes():
    def shadow(n):
        columns = 120 + 40 * np.sin((np.arange(WIDTH) + 10 * n) / 25)
        return np.tile(columns, (300, 1)).astype(np.uint8)

    frames = [Frame(n * SECOND // 30, lambda n=n: shadow(n)) for n in range(150)]
    assert len(selected(frames)) >= 5


@pytest.mark.data
def test_real_video_gives_at_most_three_keyframes_a_second():
    assert 15 <= len(selected(real_frames("tum_video"))) <= 3 * 15


@pytest.mark.slow
def test_a_loop_closes_at_any_speed_with_a_like_map():
    stored = []
    for speed_m_s in (0.7, 2.0):
        frames, truth = loop_video(WORLD(0), speed_m_s, laps=1.2)
        with LoopDetector(exclude_recent_s=10.0) as detector:
            closures = closures_of([detector.process(frame) for frame in frames])
        assert len(closures) >= 8
        assert not any(is_false(closure, truth) for closure in closures)
        stored.append(len(detector.places.viewed))
    assert max(stored) < 1.5 * min(stored)


def test_a_share_of_a_core_is_kept_by_leaving_frames_out():
    results = run(panning(600, 2), cpu_share=1e-5, global_descriptor="none")
    assert sum(result.keyframe is not None for result in results) == 1
    assert results[-1].outcome is Outcome.OVER_BUDGET


@pytest.mark.parametrize("covers_process", [False, True])
def test_the_budget_gives_each_camera_its_part_across_a_clock_reset(covers_process, monkeypatch):
    used_s = [0.0]
    monkeypatch.setattr(time, "process_time", lambda: used_s[0])
    budget = Budget(share=0.2)
    budget.covers_process = covers_process
    taken = [0, 0]
    for n in [*range(500), *range(500)]:
        used_s[0] += 0.01  # a tenth of a core, between the frames
        for camera in (0, 1):
            with budget.spending(n * SECOND // 10 + camera * 2 * SECOND, camera) as has_time:
                used_s[0] += 0.05 * has_time
                taken[camera] += has_time
    assert taken[0] == taken[1] == pytest.approx(100 if covers_process else 200, abs=3)


def test_a_share_that_cannot_be_kept_still_leaves_a_frame_every_ten_seconds(monkeypatch):
    ticks = iter(range(10_000))
    monkeypatch.setattr(time, "process_time", lambda: next(ticks))
    budget = Budget(share=0.01)
    taken = []
    for second in range(35):
        with budget.spending(second * SECOND) as has_time:
            taken += [second] * has_time
    assert taken == [0, 10, 20, 30]
