import subprocess
import sys

import numpy as np
import pytest
from paths import ROOT
from scipy.spatial.transform import Rotation

from vpr_ros import simulation
from vpr_ros.backend.edges import Edge
from vpr_ros.backend.g2o import write_g2o
from vpr_ros.backend.pose_graph import PoseGraph
from vpr_ros.core import transforms as tf
from vpr_ros.core.closure import Closure, PoseKind, RelativePose
from vpr_ros.core.odometry import Odometry
from vpr_ros.fleet.exchange import swapped

gtsam = pytest.importorskip("gtsam")

MOTION = tf.rigid(Rotation.from_rotvec([0.3, -0.9, 0.5]).as_matrix(), [1.0, -2.0, 0.4])
MIXING = np.random.default_rng(0).normal(size=(6, 6)) * [1, 2, 3, 0.1, 0.2, 0.3]
COVARIANCE = MIXING.T @ MIXING * 1e-4
DELTA = np.array([1, -2, 3, 0.4, 0.2, -0.1]) * 1e-4
SQUARED_DISTANCE = DELTA @ np.linalg.solve(COVARIANCE, DELTA)


def test_gtsam_sees_the_same_mahalanobis_distance():
    noise = gtsam.noiseModel.Gaussian.Covariance(Edge(0, 1, MOTION, COVARIANCE).gtsam_covariance())
    origin = simulation.camera_mounting(40)
    values = gtsam.Values()
    values.insert(0, gtsam.Pose3(origin))
    values.insert(1, gtsam.Pose3(origin @ tf.perturb(MOTION, DELTA)))
    factor = gtsam.BetweenFactorPose3(0, 1, gtsam.Pose3(MOTION), noise)
    assert 2 * factor.error(values) == pytest.approx(SQUARED_DISTANCE, rel=0.01)


def test_the_g2o_file_weighs_the_quaternions_vector_part(tmp_path):
    path = tmp_path / "graph.g2o"
    write_g2o(path, {0: np.eye(4), 1: MOTION}, [Edge(0, 1, MOTION, COVARIANCE)])
    graph, values = gtsam.readG2o(str(path), True)
    assert graph.size() == 1
    assert graph.error(values) == pytest.approx(0, abs=1e-9)

    upper = np.zeros((6, 6))
    upper[np.triu_indices(6)] = path.read_text().split()[-21:]
    information = upper + np.triu(upper, 1).T
    change = tf.between(MOTION, tf.perturb(MOTION, DELTA))
    error = np.array(tf.to_xyz_quat(change)[:6])
    assert error @ information @ error == pytest.approx(SQUARED_DISTANCE, rel=0.01)


def test_exchanging_a_closures_ends_keeps_its_uncertainty():
    closure = Closure(None, None, 1, 1, RelativePose(PoseKind.METRIC, MOTION, COVARIANCE))
    pose = swapped(closure).pose
    error = tf.difference(pose.match_T_query, tf.inverse(tf.perturb(MOTION, DELTA)))
    squared_distance = error @ np.linalg.solve(pose.covariance, error)
    assert squared_distance == pytest.approx(SQUARED_DISTANCE, rel=0.01)


def test_a_stretch_of_coarse_closures_counts_as_one():
    """All of them miss by the same 0.5 m, as when the second pass runs beside the first."""
    _, bases = simulation.route(1.5, 60)
    aside = tf.rigid(np.eye(3), [0.5, 0, 0])
    errors_m = {}
    for is_coarse in (False, True):
        graph = PoseGraph()
        for n, pose in enumerate(bases):
            graph.add_keyframe(n, "session", Odometry(pose, 0, 0.5 * n, 0.5))
        for n in range(60, 76):
            motion = tf.between(bases[n - 60], bases[n]) @ aside
            graph.add_closure(Edge(n - 60, n, motion, tf.diagonal_covariance(0.6, 0.04), is_coarse))
        errors_m[is_coarse] = tf.distance_m(tf.between(bases[68], graph.optimize()[68]))
    assert errors_m[True] < 0.3 * errors_m[False]


def loop(reset_at=None):
    _, bases = simulation.route(1.5, 60)
    mounting = simulation.camera_mounting()
    truth = bases @ mounting
    driven = simulation.drifting_odometry(bases)

    graph = PoseGraph()
    for n, pose in enumerate(driven):
        segment = 0
        if reset_at is not None and n >= reset_at:
            segment = 1
            pose = tf.between(driven[reset_at], pose)
        graph.add_keyframe(n, "session", Odometry(pose @ mounting, segment, 0.5 * n, 0.5))

    covariance = tf.diagonal_covariance(1e-4, 1e-5)
    for n in range(60, 90):
        motion = tf.between(truth[n - 60], truth[n])
        graph.add_closure(Edge(n - 60, n, motion, covariance))
    return graph, tf.inverse(bases[0]) @ truth


def rms(poses, truth, keys=range(90)):
    errors = [poses[n][:3, 3] - truth[n][:3, 3] for n in keys]
    return np.sqrt(np.mean(np.sum(np.square(errors), axis=1)))


def test_closures_remove_the_drift():
    graph, truth = loop()
    assert rms(graph.optimize(), truth) < 0.35 * rms(graph.initial_poses(), truth)
    assert not graph.rejected


@pytest.mark.parametrize("seed", range(4))
def test_a_fifth_of_wrong_closures_changes_little(seed):
    graph, truth = loop()
    clean = rms(graph.optimize(), truth)

    rng = np.random.default_rng(seed)
    run = 4 if seed % 2 else 1  # in runs that agree with each other, or singly
    for _ in range(8 // run):
        a = rng.integers(0, 30)
        b = a + rng.integers(15, 45)
        model = graph.closures[rng.integers(30)]
        for step in range(run):
            graph.add_closure(Edge(a + step, b + step, model.a_T_b, model.covariance))
    assert rms(graph.optimize(), truth) < 1.1 * clean
    assert len(graph.rejected) == 8


def test_a_false_start_does_not_set_the_frame():
    graph = PoseGraph()
    for n in range(13):
        graph.add_keyframe(n, n > 0, Odometry(np.eye(4), 0, 0.0, 0.0))
    assert list(graph.optimize()) == list(range(1, 13))


def test_closures_bridge_an_odometry_reset():
    graph, truth = loop(reset_at=45)
    assert rms(graph.optimize(), truth, range(60, 90)) < 0.3
    assert not graph.rejected


def test_closures_that_run_on_into_the_next_session_place_both():
    graph = PoseGraph()
    for n, session in enumerate([0] * 10 + [1, 1, 2, 2]):
        pose = tf.rigid(np.eye(3), [n % 10, 0, 0])
        graph.add_keyframe(n, session, Odometry(pose, 0, n, 1.0))
    for n in range(4):
        graph.add_closure(Edge(n, 10 + n, np.eye(4), COVARIANCE))
    assert len(graph.optimize()) == 14


LONG_CHAIN = """
import threading
from benchmarks.laps import laps
from vpr_ros.backend.pose_graph import PoseGraph

def solve():
    route = laps(12_000)
    graph = PoseGraph()
    for number, odometry in enumerate(route.odometry):
        graph.add_keyframe(number, 0, odometry)
    for edge in [route.closures[0], route.wrong[0]]:
        graph.add_closure(edge)
    print(len(graph.optimize()), graph.rejected == route.wrong[:1])

threading.stack_size(2**18)
threading.Thread(target=solve).start()
"""


def test_a_long_chain_does_not_overflow_the_stack():
    """A small stack stands in for a longer chain, and a process of its own takes any crash."""
    printed = subprocess.check_output([sys.executable, "-c", LONG_CHAIN], cwd=ROOT, text=True)
    assert printed.split() == ["12000", "True"]
