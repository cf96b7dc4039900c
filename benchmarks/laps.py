"""A pose graph of many laps, without images: drifting odometry, and closures with earlier laps."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from vpr_ros.backend.edges import Edge
from vpr_ros.core.odometry import Odometry
from vpr_ros.core.transforms import between, diagonal_covariance, perturb, rigid

_LAP = 250  # keyframes
_STEP_M = 0.5
_ODOMETRY_SIGMAS = np.array([0.01, 0.01, 0.002, 0.0003, 0.0003, 0.002])  # of one step
_STEADY_TURN_RAD = 0.0005  # added in each step
_CLOSURE_SIGMAS = np.repeat([0.02, 0.005], 3)
_CLOSED_SHARE = 0.4  # of the keyframes
_STRETCH = 25  # keyframes that close loops with the same earlier lap, or with none
_WRONG_APART = 10  # keyframes, at least, between a wrong match and the right one


@dataclass(frozen=True)
class Laps:
    truth: list[np.ndarray]
    odometry: list[Odometry]
    closures: list[Edge]  # in the order of their queries
    wrong: list[Edge]  # as many as make up a fifth of all, likewise


def laps(keyframes: int, seed: int = 0) -> Laps:
    rng = np.random.default_rng(seed)
    radius_m = _LAP * _STEP_M / (2 * np.pi)
    truth = []
    for angle in np.arange(keyframes) * 2 * np.pi / _LAP:
        position = radius_m * np.array([np.sin(angle), 1 - np.cos(angle), 0])
        truth.append(rigid(Rotation.from_euler("z", angle).as_matrix(), position))

    odometry = [Odometry(truth[0], 0, 0.0, _STEP_M)]
    for n in range(1, keyframes):
        error = rng.normal([0, 0, 0, 0, 0, _STEADY_TURN_RAD], _ODOMETRY_SIGMAS)
        pose = odometry[-1].odom_T_camera @ perturb(between(truth[n - 1], truth[n]), error)
        odometry.append(Odometry(pose, 0, n * _STEP_M, _STEP_M))

    closures = _closures(truth, rng)
    return Laps(truth, odometry, closures, _wrong_closures(closures, keyframes, rng))


def _closures(truth: list[np.ndarray], rng: np.random.Generator) -> list[Edge]:
    covariance = diagonal_covariance(*_CLOSURE_SIGMAS[[0, 3]] ** 2)
    starts = np.arange(_LAP, len(truth) - _STRETCH + 1, _STRETCH)
    count = min(round(_CLOSED_SHARE * len(truth) / _STRETCH), len(starts))
    closures = []
    for start in sorted(rng.choice(starts, count, replace=False).tolist()):
        back = _LAP * int(rng.integers(1, start // _LAP + 1))
        for query in range(start, start + _STRETCH):
            true = between(truth[query - back], truth[query])
            measured = perturb(true, rng.normal(0, _CLOSURE_SIGMAS))
            closures.append(Edge(query - back, query, measured, covariance))
    return closures


def _wrong_closures(right: list[Edge], keyframes: int, rng: np.random.Generator) -> list[Edge]:
    wrong = []
    for query in sorted(rng.integers(_LAP, keyframes, len(right) // 4).tolist()):
        laps_back = int(rng.integers(query // _LAP))
        match = query - _LAP * laps_back - int(rng.integers(_WRONG_APART, _LAP - _WRONG_APART))
        model = right[rng.integers(len(right))]
        wrong.append(Edge(match, query, model.a_T_b, model.covariance))
    return wrong
