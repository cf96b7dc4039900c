"""Fixes and odometry, fused."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from sequences import SECOND

from vpr_ros import simulation
from vpr_ros.backend.fusion import Estimate, Fusion
from vpr_ros.core import transforms as tf

_, TRUTH = simulation.route(1, 400)
ODOMETRY = tf.from_xyz_quat([5, -3, 0, 0, 0, 0.6, 0.8]) @ simulation.drifting_odometry(TRUTH)
SIGMAS = np.repeat([0.03, 0.01], 3)
ASIDE = tf.rigid(np.eye(3), [0, 3, 0])


def stamp(n):
    return n * SECOND // 10


def exact(pose):
    return Estimate(pose, np.diag(SIGMAS**2))


def localized(until, planar=False):
    fusion = Fusion(planar)
    for n in range(until + 1):
        fusion.move(stamp(n), ODOMETRY[n])
        if n % 5 == 0:
            assert fusion.correct(stamp(n), exact(TRUTH[n]), is_measured=True)
    return fusion


def error_m(fusion, true):
    return tf.distance_m(tf.between(true, fusion.estimate.map_T_base))


def test_there_is_no_pose_before_a_fix():
    fusion = Fusion(planar=False)
    assert not fusion.correct(0, exact(TRUTH[0]), is_measured=True)
    fusion.move(0, ODOMETRY[0])
    assert fusion.estimate is None
    assert fusion.map_T_odom is None


def test_late_and_noisy_fixes_give_a_better_pose_with_an_honest_covariance():
    rng = np.random.default_rng(0)
    fusion = Fusion(planar=False)
    errors = []
    squared_sigmas = []
    for n, pose in enumerate(ODOMETRY):
        if n % 2 == 0:  # so that every fix lies between two poses
            fusion.move(stamp(n), pose)
        if n % 4 == 0 and n:
            noisy = tf.perturb(TRUTH[n - 3], rng.normal(0, SIGMAS))
            assert fusion.correct(stamp(n - 3), exact(noisy), is_measured=True)
            error = tf.difference(fusion.estimate.map_T_base, TRUTH[n])
            errors.append(np.linalg.norm(error[:3]))
            squared_sigmas.append(error @ np.linalg.solve(fusion.estimate.covariance, error))
            assert fusion.map_T_odom @ pose == pytest.approx(fusion.estimate.map_T_base)
    assert np.median(errors) < 0.045
    assert np.mean(np.array(squared_sigmas) < 12.59) >= 0.95


def test_without_fixes_the_covariance_grows_and_covers_the_drift():
    fusion = localized(20)
    variances = []
    for n in range(21, 200):
        fusion.move(stamp(n), ODOMETRY[n])
        variances.append(fusion.estimate.covariance[5, 5])
    assert np.all(np.diff(variances) > 0)
    assert 0.1 < error_m(fusion, TRUTH[199]) < 3 * fusion.estimate.covariance[:2, :2].trace() ** 0.5


def test_single_outliers_move_nothing_but_two_in_a_row_mean_that_the_robot_was_carried():
    fusion = localized(20)
    for n, is_aside in zip(range(21, 26), (True, False, True, False, True), strict=True):
        fusion.move(stamp(n), ODOMETRY[n])
        fusion.correct(
            stamp(n), exact(ASIDE @ TRUTH[n] if is_aside else TRUTH[n]), is_measured=True
        )
        assert error_m(fusion, TRUTH[n]) < 0.02
    fusion.move(stamp(26), ODOMETRY[26])
    assert fusion.correct(stamp(26), exact(ASIDE @ TRUTH[26]), is_measured=True)
    assert error_m(fusion, ASIDE @ TRUTH[26]) < 0.02


def test_keyframes_poses_do_not_drag_a_measured_one():
    fusion = localized(20)
    for n in range(21, 40):
        fusion.move(stamp(n), ODOMETRY[n])
        beside = Estimate(tf.perturb(TRUTH[n], np.eye(6)[1]), tf.diagonal_covariance(1, 0.1))
        assert fusion.correct(stamp(n), beside, is_measured=False)
    assert error_m(fusion, TRUTH[39]) < 0.1


def test_a_reset_of_odometry_does_not_move_the_robot():
    fusion = localized(100)
    fusion.move(stamp(101), np.eye(4))
    assert error_m(fusion, TRUTH[101]) < 0.2
    assert fusion.estimate.covariance[0, 0] > 0.5


@pytest.mark.parametrize(("now", "is_used"), [(22, True), (200, False)])
def test_after_a_restart_the_last_fix_serves_a_robot_that_has_hardly_moved(now, is_used):
    fusion = Fusion(planar=False)
    fusion.move(stamp(now), ODOMETRY[now])
    assert fusion.is_too_late_for(stamp(20))
    fusion.recall(exact(TRUTH[20]), ODOMETRY[20], is_measured=True)
    assert error_m(fusion, TRUTH[now]) < 0.02 if is_used else fusion.estimate is None


def test_another_cameras_earlier_fix_does_not_undo_a_later_one():
    fusion = Fusion(planar=False)
    for n in range(3):
        fusion.move(stamp(n), ODOMETRY[n])
    fusion.correct(stamp(2), exact(TRUTH[2]), is_measured=True)
    beside = Estimate(tf.perturb(TRUTH[1], np.eye(6)[1]), tf.diagonal_covariance(1, 0.1))
    fusion.correct(stamp(1), beside, is_measured=False)
    assert error_m(fusion, TRUTH[2]) < 0.02


@pytest.mark.parametrize(
    "stamp_of",
    [lambda n: n - 80 * (n > 100), lambda n: n + 36000 * (n == 101), lambda n: n * (n != 101)],
    ids=["set back", "one far ahead", "one of zero"],
)
def test_odd_stamps_cost_only_a_few_poses(stamp_of):
    fusion = localized(100)
    taken = [fusion.move(stamp(stamp_of(n)), ODOMETRY[n]) for n in range(101, 110)]
    assert all(taken[4:])
    assert error_m(fusion, TRUTH[109]) < 0.05


def test_a_hint_holds_until_the_next_fix():
    fusion = localized(20)
    fusion.hint(Estimate(ASIDE, tf.diagonal_covariance(0.25, 0.07)))
    assert error_m(fusion, ASIDE) == pytest.approx(0)
    fusion.move(stamp(21), ODOMETRY[21])
    assert fusion.correct(stamp(21), exact(TRUTH[21]), is_measured=True)
    assert error_m(fusion, TRUTH[21]) < 0.02


def test_planar_takes_a_tilted_fix_and_stays_flat():
    fusion = localized(20, planar=True)
    fusion.move(stamp(21), ODOMETRY[21])
    tilted = tf.perturb(TRUTH[21], np.array([0, 0, 0.5, 0.1, -0.1, 0]))
    assert fusion.correct(stamp(21), exact(tilted), is_measured=True)
    pose = fusion.estimate.map_T_base
    assert [pose[2, 3], *Rotation.from_matrix(pose[:3, :3]).as_rotvec()[:2]] == pytest.approx(
        [0] * 3
    )
