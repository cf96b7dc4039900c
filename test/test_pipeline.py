"""The pipeline's behaviour on simulated loops, with the real network."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from sequences import SECOND, camera_pose, closures_of, noisy, run, shot, simulated, still

from vpr_ros import simulation
from vpr_ros.config import Config
from vpr_ros.core.closure import PoseKind
from vpr_ros.core.errors import BadMessage
from vpr_ros.core.frame import Fix, Frame
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.transforms import angle_rad, between, distance_m, rigid


def errors(closures, frames):
    truth = {(frame.stamp_ns, frame.camera): camera_pose(frame) for frame in frames}
    for closure in closures:
        match, query = (truth[end.stamp_ns, end.camera] for end in (closure.match, closure.query))
        yield between(match, query), closure.pose.match_T_query


def bare(frames):
    return [Frame(frame.stamp_ns, frame.image) for frame in frames]


def restamped(frames, start_s=1):
    return [
        replace(frame, stamp_ns=round((start_s + 1.5 * n) * SECOND))
        for n, frame in enumerate(frames)
    ]


@pytest.fixture(scope="module")
def results():
    return run(simulated(), threads=1)


def test_a_keyframe_with_ample_proof_closes_a_loop_at_once():
    sudden = run(restamped(bare([*simulated()[:28], simulated()[43]])))
    assert [closure.query.id for closure in sudden[28].closures] == [28]


def test_the_first_keyframe_of_a_weaker_loop_waits_and_is_published_later(results):
    frames = restamped(bare(simulated()[:28] + simulated()[43:49]))
    sudden = run(frames, max_features=300)
    assert sudden[28].outcome is not Outcome.CLOSURE
    assert not sudden[28].closures
    assert [closure.query.id for closure in closures_of(sudden)] == list(range(28, 34))
    assert {result.outcome for result in results[41:]} == {Outcome.CLOSURE}


def test_recent_keyframes_are_suppressed_before_the_top_k_is_taken(results):
    assert all(
        r.stamp_ns - c.keyframe.stamp_ns > 30 * SECOND for r in results for c in r.candidates
    )
    assert all(len(result.candidates) >= Config().candidates for result in results[30:])
    assert results[20].outcome is Outcome.NO_CANDIDATES


def test_no_result_depends_on_a_later_frame_or_on_threads(results):
    def facts(some):
        return [(r.outcome, [(c.query.id, c.match.id, c.score) for c in r.closures]) for r in some]

    assert facts(run(simulated()[:44], threads=2)) == facts(results[:44])


@pytest.mark.parametrize(
    ("without", "kind", "tolerance_m"),
    [
        ({}, PoseKind.METRIC, 0.03),
        ({"depth": None}, PoseKind.METRIC, 0.15),
        ({"depth": None, "odom_T_base": None}, PoseKind.UP_TO_SCALE, None),
        ({"depth": None, "base_T_camera": None}, PoseKind.UP_TO_SCALE, None),
        ({"calibration": None}, PoseKind.COARSE, None),
        ({"calibration": None, "odom_T_base": None}, PoseKind.NONE, None),
    ],
)
def test_pose_kind_follows_the_sensors(without, kind, tolerance_m):
    closures = closures_of(run([replace(frame, **without) for frame in simulated()]))
    kinds = [closure.pose.kind for closure in closures]
    assert kinds.count(kind) >= 6
    assert kind is PoseKind.METRIC or PoseKind.METRIC not in kinds
    measured = [c for c in closures if c.pose.kind is kind]
    for true, found in errors([] if "calibration" in without else measured, simulated()):
        assert angle_rad(between(true, found)) < np.radians(1.5)
        if tolerance_m:
            assert distance_m(between(true, found)) < tolerance_m
        else:
            assert true[:3, 3] @ found[:3, 3] / distance_m(true) == pytest.approx(1, abs=0.05)


def test_standing_still_adds_nothing_and_closes_nothing():
    frames = restamped(bare(simulated()[:16]))
    image, stop_s = frames[9].image(), frames[9].stamp_ns / SECOND
    waiting = []
    for second in range(1, 90):
        view = noisy(
            image * (1 + 0.15 * np.sin(second)), second
        )  # The exposure hunts, and somebody walks past.
        cv2.rectangle(view, (3 * second, 80), (3 * second + 30, 240), (30, 30, 90), -1)
        waiting.append(still(stop_s + second, view))
    results = run(frames[:10] + waiting + restamped(frames[10:], stop_s + 90))
    assert {result.outcome for result in results[10:99]} == {Outcome.STATIONARY}
    assert not closures_of(results)
    assert not any(result.candidates for result in results)


def test_bad_frames_get_an_outcome_and_close_nothing():
    def broken():
        raise BadMessage("too short")

    a, b, c = (frame.image() for frame in simulated()[:9:3])
    frames = {
        still(100, a): Outcome.NO_CANDIDATES,
        still(100, b): Outcome.REPEATED_STAMP,
        still(20, a): Outcome.OUT_OF_ORDER,
        Frame(101 * SECOND, broken): Outcome.BAD_IMAGE,
        still(102, np.zeros_like(a)): Outcome.BLANK,
        still(103, noisy(np.full_like(a, 200), 0)): Outcome.BLANK,
        still(104, a[:8, :8]): Outcome.BAD_IMAGE,
        still(105, cv2.resize(c, (1000, 300))[..., 0]): Outcome.NO_CANDIDATES,
    }
    results = run(frames)
    assert [result.outcome for result in results] == list(frames.values())
    assert results[3].detail == "too short"
    assert {result.keyframe.session.number for result in results if result.keyframe} == {0}


def test_a_looped_bag_starts_a_session_that_closes_loops_at_once():
    lap = simulated()[:12]
    closures = closures_of(run(lap + lap))
    assert len(closures) >= 10
    assert all((c.query.session.number, c.match.session.number) == (1, 0) for c in closures)
    assert all(c.query.stamp_ns == c.match.stamp_ns for c in closures)


def twin_route(third_visit=False):
    """The same five pictures at two places 14 m apart on a straight road, and other scenery."""
    poster, scenery = simulated()[:5], simulated(1.0, world=1)
    frames = (
        poster
        + scenery[:23]
        + poster
        + (scenery[23:] + simulated(1.0, world=2)[:8] + poster) * third_visit
    )
    return [
        still(
            1 + 1.5 * n,
            noisy(np.roll(f.image(), n // 9, 1), n),
            odom_T_base=rigid(np.eye(3), [0.5 * n, 0, 0]),
            base_T_camera=f.base_T_camera,
        )
        for n, f in enumerate(frames)
    ]


def test_odometry_refuses_an_identical_place_elsewhere():
    results = run(twin_route())
    assert not closures_of(results)
    assert results[-1].outcome is Outcome.ODOMETRY_CONFLICT
    assert closures_of(run(twin_route(), max_odometry_drift=0.0))


def test_a_passer_by_is_not_taken_for_a_carry():
    frames = twin_route()
    parked, stop_s = frames[10], frames[10].stamp_ns / SECOND
    views = [np.flipud(parked.image()), np.fliplr(parked.image()), parked.image()]
    stop = [
        replace(parked, stamp_ns=round((stop_s + 0.3 * n) * SECOND), image=lambda v=v: v)
        for n, v in enumerate(views, 1)
    ]
    assert run(frames[:11] + stop + frames[11:])[-1].outcome is Outcome.ODOMETRY_CONFLICT


def test_a_camera_that_stops_does_not_hold_up_the_others():
    frames = [replace(simulated(1.0, world=1)[0], camera=1), *simulated()]
    assert len(closures_of(run(frames, global_descriptor="none"))) >= 11


def test_two_identical_places_are_ambiguous():
    frames = twin_route(third_visit=True)
    results = run(frames[:-5] + bare(frames[-5:]))
    assert not closures_of(results)
    assert results[-1].outcome is Outcome.AMBIGUOUS
    assert results[-1].localization.state.value == "ambiguous"
    assert len([h for h in results[-1].localization.hypotheses if h.probability > 0.1]) == 2


def test_a_coarse_position_rules_out_a_distant_twin():
    def closures(metres_a_frame):
        fixes = (Fix(48 + n * metres_a_frame / 111e3, 2.0, 3.0) for n in range(99))
        return closures_of(
            run(
                [
                    Frame(f.stamp_ns, f.image, fix=fix)
                    for f, fix in zip(twin_route(), fixes, strict=False)
                ]
            )
        )

    assert closures(0.5)
    assert not closures(20)


@pytest.mark.parametrize("fault", ["reset", "jump", "carried"])
@pytest.mark.slow
def test_broken_odometry_does_not_block_closures(fault):
    frames, start = list(simulated()), simulated()[20].odom_T_base
    for n in range(20, len(frames)):
        pose = frames[n].odom_T_base
        carried = start @ between(simulated()[30].odom_T_base, pose) if n > 30 else start
        moved = {
            "reset": between(start, pose),
            "jump": rigid(np.eye(3), [300, 0, 0]) @ pose,
            "carried": carried,
        }
        frames[n] = replace(frames[n], odom_T_base=moved[fault])
    assert len(closures_of(run(frames))) >= 12


def test_a_rear_camera_closes_loops_on_the_way_back():
    _, poses = simulation.route(0.6, 40)
    turned = [pose @ rigid(np.diag([-1.0, -1, 1]), [0, 0.2, 0]) for pose in poses[::-1]]
    frames = [
        shot((1 + 3 * n) * SECOND, pose, simulation.camera_mounting(180 * camera), camera=camera)
        for n, pose in enumerate([*poses, *turned])
        for camera in (0, 1)
    ]
    closures = closures_of(run(frames))
    assert sum((c.query.camera, c.match.camera) == (1, 0) for c in closures) >= 10
    assert all(c.query.camera != c.match.camera for c in closures)
    metric = [closure for closure in closures if closure.pose.kind is PoseKind.METRIC]
    assert max(distance_m(between(*pair)) for pair in errors(metric, frames)) < 0.1


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.slow
def test_what_is_fixed_to_the_camera_closes_no_loop(masked, tmp_path):
    body = simulated(1.0, world=2)[0].image()[100:200]
    frames = restamped(bare(simulated()[:25] + simulated(1.0, world=1)[:20]))
    frames = [
        replace(f, image=lambda f=f: noisy(np.vstack([f.image()[:140], body]), f.stamp_ns))
        for f in frames
    ]
    cv2.imwrite(
        str(tmp_path / "mask.png"), np.repeat(np.uint8([255] * 7 + [0] * 5)[:, None], 16, axis=1)
    )
    results = run(frames, mask=str(tmp_path / "mask.png") if masked else "")
    assert not closures_of(results)
    last = results[0 if masked else -1]
    assert (last.view.features.points["xy"][:, 1] > 0.62 * len(last.image)).mean() < (
        0.001 if masked else 0.1
    )


def test_a_calibration_of_another_image_is_reported_and_not_used():
    (result,) = run([replace(simulated()[0], calibration=simulation.pinhole(640, 360))])
    assert "640x360" in result.detail
    assert result.view.features.focal_px == 0
