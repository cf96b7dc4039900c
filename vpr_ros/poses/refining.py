"""Bundle adjustment of a map: its poses and landmarks together, beside odometry and closures."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from vpr_ros.backend.optimizer import Optimizer, import_gtsam
from vpr_ros.maps import poses
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import StoredPose
from vpr_ros.poses.stretches import Stretch, stretches

_MAX_VIEWS = 5000  # Each takes some 8 ms, and the solver's memory grows faster.
_LANDMARKS_PER_VIEW = 20  # that begin there. More would share their errors, and cost time.
# These multiply a keypoint's sigma. Both were chosen on the test sequences.
_ODOMETRY_ERROR_FACTOR = 12  # for how far the pose graph's poses may miss it
_SHARED_ERROR_FACTOR = 3  # A rolling shutter and the calibration move many points alike.
# With less, the images contradict odometry, as on a body that rocks above flat odometry. A blend of
# the two would be worse than either.
_MIN_FITTING_SHARE = 0.8
_ROBUST_FROM_SIGMAS = 2.0


def optimize_and_refine(file: MapFile) -> None:
    """Like `poses.optimize`, and then with the landmarks, where the images give any."""
    graph = poses.optimize(file)
    start: dict[Hashable, np.ndarray] = {
        each.id: pose.map_T_camera for each, pose in file.poses.items()
    }
    movable = [each for each, pose in file.poses.items() if not pose.is_external]
    if not movable or file.view_count > _MAX_VIEWS:
        return

    optimizer = Optimizer(start, graph.anchors())
    guess = optimizer.guess(start)
    factors = []
    for stretch in stretches(file, _ODOMETRY_ERROR_FACTOR):
        if stretch.fitting_share >= _MIN_FITTING_SHARE:
            factors += _factors(stretch, optimizer, guess.values)
    if not factors:
        return
    factors += [pull.factor(optimizer) for pull in graph.pulls]
    solution = optimizer.solve(graph.believed, guess, factors)
    refined = {each: optimizer.pose(each.id, solution) for each in movable}
    file.set_poses({each: StoredPose(pose, is_external=False) for each, pose in refined.items()})


def _factors(stretch: Stretch, optimizer: Optimizer, values: Any) -> list[Any]:
    """One for each sighting of the chosen landmarks, whose positions it adds to `values`."""
    gtsam = import_gtsam()
    sightings = stretch.sightings
    is_chosen = _chosen(stretch)
    first_key = values.size()
    keys = first_key + np.cumsum(is_chosen) - 1
    for key, position in enumerate(stretch.positions[is_chosen], first_key):
        values.insert(key, position)

    factors = []
    for entry in np.flatnonzero(is_chosen[sightings.landmark]):
        camera = optimizer.number(stretch.keyframes[sightings.view[entry]].id)
        key = int(keys[sightings.landmark[entry]])
        sigmas = _SHARED_ERROR_FACTOR * sightings.sigmas[entry]
        factors.append(_factor(gtsam, sightings.values[entry], sigmas, camera, key))
    return factors


def _chosen(stretch: Stretch) -> np.ndarray:
    """(L,) bool: of the landmarks that begin in each view, those that are followed longest."""
    sightings = stretch.sightings
    first_view = sightings.view[sightings.first]
    order = np.lexsort([-sightings.counts, first_view])
    rank = np.arange(len(order)) - np.searchsorted(first_view[order], first_view[order])
    return np.isin(np.arange(len(order)), order[rank < _LANDMARKS_PER_VIEW])


def _factor(
    gtsam: Any, measured: np.ndarray, sigmas: np.ndarray, camera: int, landmark: int
) -> Any:
    """With a focal length and a baseline of 1, an inverse depth is a stereo pair's disparity."""
    u, v, inverse_depth = measured
    loss = gtsam.noiseModel.mEstimator.Huber(_ROBUST_FROM_SIGMAS)
    if not np.isfinite(inverse_depth):
        noise = gtsam.noiseModel.Robust(loss, gtsam.noiseModel.Isotropic.Sigma(2, sigmas[0]))
        return gtsam.GenericProjectionFactorCal3_S2(
            [u, v], noise, camera, landmark, gtsam.Cal3_S2()
        )

    to_stereo = np.array([[1, 0, 0], [1, 0, -1], [0, 1, 0]])  # left u, right u, and v
    covariance = to_stereo @ np.diag(sigmas**2) @ to_stereo.T
    noise = gtsam.noiseModel.Robust(loss, gtsam.noiseModel.Gaussian.Covariance(covariance))
    seen = gtsam.StereoPoint2(*(to_stereo @ measured))
    lens = gtsam.Cal3_S2Stereo(1, 1, 0, 0, 0, 1)
    return gtsam.GenericStereoFactor3D(seen, noise, camera, landmark, lens)
