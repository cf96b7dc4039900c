"""What odometry says about a match, on routes whose every pose is given."""

import itertools
import math
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from sequences import closures_of, run, simulated

from vpr_ros import simulation
from vpr_ros.config import Config
from vpr_ros.core.closure import Closure, PoseKind, RelativePose
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.odometry import Odometry
from vpr_ros.core.outcome import Outcome
from vpr_ros.core.transforms import between, rigid
from vpr_ros.features.local import LocalFeatures, point_type
from vpr_ros.features.view import View
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.priors.drift import Drift

MOUNTING = simulation.camera_mounting()
VIEW = View(LocalFeatures(np.zeros(0, point_type(64))), None)
FOR = 2.25  # standard deviations that cost a match nothing
AGAINST = 4  # and that no image makes up for


@pytest.fixture
def places():
    with closing(PlaceMap(Config(), {"local_features": "sift"})) as places:
        yield places


def driven(positions, session, first_id=0, variance_per_m=None, mounting=MOUNTING):
    lengths = np.linalg.norm(np.diff(positions, axis=0, prepend=[positions[0]]), axis=1)
    keyframes = []
    for n, (position, path_m) in enumerate(zip(positions, lengths.cumsum(), strict=True)):
        variance = np.full(3, variance_per_m * path_m) if variance_per_m else None
        pose = rigid(np.eye(3), position) @ mounting
        odometry = Odometry(pose, 0, path_m, min(lengths[n], 0.5), variance)
        keyframes.append(Keyframe(first_id + n, session, 0, "", n, n, odometry, mounting))
    return keyframes


def after_a_loop(places, length_m, error_m, **options):
    """The standard deviations and the nearness of its start, which odometry misses by `error_m`."""
    shares = np.linspace(0, 1, 100)
    angles = math.tau * shares
    circle = length_m / math.tau * np.column_stack([np.sin(angles), 1 - np.cos(angles), 0 * angles])
    keyframes = driven(circle + np.outer(shares, error_m), Session(0, 1, ""), **options)
    drift = Drift(Config.max_odometry_drift, places)
    for keyframe in keyframes:
        drift.move_on(None, keyframe)
    return drift.sigmas(keyframes[-1], keyframes[0]), drift.nearness(keyframes[-1], keyframes[0])


def test_height_drifts_less_than_heading(places):
    assert after_a_loop(places, 60, (3.5, 0, 0))[0] < FOR
    assert after_a_loop(places, 60, (0, 0, 3.5))[0] > AGAINST


def test_odometry_of_the_optical_frame_has_no_height(places):
    assert after_a_loop(places, 60, (0, 0, 3.5), mounting=np.eye(4))[0] < FOR


def test_a_reported_covariance_narrows_or_widens_the_drift(places):
    assert after_a_loop(places, 60, (3, 0, 0), variance_per_m=1e-4)[0] > AGAINST
    assert after_a_loop(places, 20, (6, 0, 0))[0] > AGAINST
    assert after_a_loop(places, 20, (6, 0, 0), variance_per_m=0.2)[0] < FOR


def test_odometry_vouches_for_a_match_only_while_it_is_exact_and_alive(places):
    assert after_a_loop(places, 15, (0.2, 0, 0))[1] > 0.8
    assert after_a_loop(places, 15, (3, 0, 0))[1] < 0.1
    assert after_a_loop(places, 300, (0, 0, 0))[1] < 0.1
    assert after_a_loop(places, 0, (0, 0, 0))[1] == 0


@pytest.mark.parametrize(("heading", "lapses"), [((1, 0, 0), True), ((0, 1, 0), False)])
def test_a_fix_holds_until_the_images_fail_on_mapped_ground(places, heading, lapses):
    session = places.file.add_session(1, "")
    for keyframe in driven(np.outer(np.arange(100), (0.5, 0, 0)), session):
        places.add(keyframe, VIEW)
    robot = driven(7 + np.outer(np.arange(25), heading) / 2, Session(1, 2, ""), first_id=100)
    drift = Drift(Config.max_odometry_drift, places)
    drift.move_on(None, robot[0])
    drift.take_closure(Closure(robot[0], places.keyframes[5], 1, 99, RelativePose(PoseKind.METRIC)))

    assert drift.sigmas(robot[1], places.keyframes[6]) < FOR
    assert drift.sigmas(robot[1], places.keyframes[85]) > AGAINST
    for previous, keyframe in itertools.pairwise(robot):
        drift.move_on(previous, keyframe)
    assert math.isnan(drift.sigmas(robot[-1], places.keyframes[85])) is lapses


def test_odometry_that_the_images_show_to_be_bad_blocks_no_loop():
    frames = list(simulated())
    extra_turn = rigid(Rotation.from_rotvec((0, 0, np.radians(3))).as_matrix(), (0, 0, 0))
    for n in range(1, len(frames)):
        step = between(simulated()[n - 1].odom_T_base, simulated()[n].odom_T_base)
        frames[n] = replace(frames[n], odom_T_base=frames[n - 1].odom_T_base @ step @ extra_turn)
    assert len(closures_of(run(frames))) >= 11

    unaudited = run([replace(frame, calibration=None, depth=None) for frame in frames])
    assert unaudited[-1].outcome is Outcome.ODOMETRY_CONFLICT
