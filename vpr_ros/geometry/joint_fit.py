"""Fits the motions of several pairs of views at once, and the one lens that they share.

Unlike `bundle`, this must work where the calibration or the depth is wrong. So it rejects no point,
and only weighs each by its error. There are M pairs of views, a and b, with N points each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from vpr_ros.core.compiled import Doubles2, Doubles3, compiled, helper
from vpr_ros.core.fault import Lens
from vpr_ros.geometry.bundle import POSE_UNKNOWNS

_DERIVATIVE_STEP = 1e-6
_HALF_WEIGHT_ERROR = 4.0  # of a point's squared, whitened residuals: two standard deviations
_MAX_COUNTED_ERROR = 5.0**2
_LOST_ERROR = 50.0**2  # Such a point is a wrong match, and its derivatives may be without bound.
_MOTION_ITERATIONS = 5  # The guesses come from robust fits, and are near.
_LENS_ITERATIONS = 16  # enough for a focal length that is wrong by a factor of two
_MAX_LENS_STEP = 0.15  # Further than this, the linear model does not hold.
_SETTLED_LENS_STEP = 0.003
# Priors that only keep an unknown in place where the points say nothing about it.
_POSE_INFORMATION = np.eye(POSE_UNKNOWNS)
_LENS_INFORMATION = 10 * np.eye(2)
# Neighbouring points share their errors, so a covariance is multiplied by this.
_CORRELATION_FACTOR = 3.0
# These two prevent a division by zero.
_MIN_INFORMATION = 1e-9
_MIN_DEPTH_RATIO = 1e-2

LensModel = Callable[[np.ndarray], Lens]  # of two unknowns, which are 0 if the calibration is right


@dataclass(frozen=True)
class Tracks:
    """The matched points of one pair of views, or with a leading axis those of M pairs.

    A weight is the inverse of a standard deviation, and 0 where nothing was measured.
    """

    rays: np.ndarray  # (2, N, 2): in a and in b, by the stated calibration
    ray_weights: np.ndarray  # (N,)
    inverse_depths: np.ndarray  # (2, N), in a unit in which they are about 1
    depth_weights: np.ndarray  # (2, N)

    def without_depth(self) -> "Tracks":
        return replace(self, depth_weights=np.zeros_like(self.depth_weights))


@dataclass(frozen=True)
class FittedMotion:
    a_T_b: np.ndarray  # in the unit of the depths; without any, of a length of about 1
    covariance: np.ndarray  # (6, 6), in the order of ROS
    errors: np.ndarray  # (N,): each point's squared, whitened residuals
    inverse_depths: np.ndarray  # (N,), in view a

    @property
    def cost(self) -> float:
        return _cost(self.errors)


@dataclass(frozen=True)
class FittedLens:
    lens: Lens
    sigmas: np.ndarray  # (2,), of its model's unknowns
    cost: float  # of all pairs together


@dataclass(frozen=True)
class _Normal:
    """The normal equations of each pair: its pose's unknowns, and then the lens's if it is free."""

    information: np.ndarray  # (M, U, U)
    gradient: np.ndarray  # (M, U, 1)


def fit_motions(
    tracks: Sequence[Tracks], guesses: Sequence[np.ndarray], lens: Lens
) -> list[FittedMotion]:
    """Refine a guess of a_T_b for each pair, with a lens that is known."""
    stacked = _stacked(tracks)
    poses = np.array(guesses)
    for _ in range(_MOTION_ITERATIONS):
        normal = _normal_equations(stacked, poses, lens, nudged_lenses=[])
        covariances = np.linalg.inv(normal.information + _POSE_INFORMATION)
        poses = _moved(poses, -(covariances @ normal.gradient)[..., 0])

    residuals, inverse_depths = _residuals(stacked, poses, lens)
    errors = (residuals**2).sum(-1)
    columns = (poses, _CORRELATION_FACTOR * covariances, errors, inverse_depths)
    return [FittedMotion(*row) for row in zip(*columns, strict=True)]


def fit_lens(
    tracks: Sequence[Tracks],
    guesses: Sequence[np.ndarray],
    model: LensModel,
    start: ArrayLike = (0, 0),
) -> FittedLens:
    """Refine a lens from the unknowns `start`, together with a guess of a_T_b for each pair."""
    stacked = _stacked(tracks)
    poses = np.array(guesses)
    of_pose = slice(POSE_UNKNOWNS)
    of_lens = slice(POSE_UNKNOWNS, None)
    unknowns = np.array(start, float)
    for _ in range(_LENS_ITERATIONS):
        nudged = [model(unknowns + nudge) for nudge in _DERIVATIVE_STEP * np.eye(2)]
        normal = _normal_equations(stacked, poses, model(unknowns), nudged)

        # Eliminate each pair's pose, solve for the lens, and then let the poses follow it.
        covariances = np.linalg.inv(normal.information[:, of_pose, of_pose] + _POSE_INFORMATION)
        coupling = normal.information[:, of_pose, of_lens]
        gain = coupling.swapaxes(1, 2) @ covariances
        informations = normal.information[:, of_lens, of_lens] - gain @ coupling
        gradients = normal.gradient[:, of_lens] - gain @ normal.gradient[:, of_pose]
        information = informations.sum(0) + _LENS_INFORMATION
        pull_back = _LENS_INFORMATION @ unknowns[:, None]
        step = -np.linalg.solve(information, gradients.sum(0) + pull_back)
        size = float(np.abs(step).max())
        step *= _MAX_LENS_STEP / max(size, _MAX_LENS_STEP)

        pose_steps = -covariances @ (normal.gradient[:, of_pose] + coupling @ step)
        poses = _moved(poses, pose_steps[..., 0])
        unknowns += step[:, 0]
        if size < _SETTLED_LENS_STEP:
            break

    # The points of one pair share errors, such as a rolling shutter's. So the lens is only as sure
    # as it stays put when each pair in turn is left out.
    shifts = np.linalg.solve(information - informations, gradients - gradients.mean(0))
    variances = (shifts**2).sum(0)[:, 0] + _CORRELATION_FACTOR * np.diag(np.linalg.inv(information))
    lens = model(unknowns)
    residuals, _ = _residuals(stacked, poses, lens)
    return FittedLens(lens, np.sqrt(variances), _cost((residuals**2).sum(-1)))


def _cost(errors: np.ndarray) -> float:
    """It has a limit for each point, so that it tells how well the right matches fit."""
    return float(np.log1p(np.minimum(errors, _MAX_COUNTED_ERROR) / _HALF_WEIGHT_ERROR).sum())


def _stacked(tracks: Sequence[Tracks]) -> Tracks:
    return Tracks(
        rays=np.array([each.rays for each in tracks]),
        ray_weights=np.array([each.ray_weights for each in tracks]),
        inverse_depths=np.array([each.inverse_depths for each in tracks]),
        depth_weights=np.array([each.depth_weights for each in tracks]),
    )


def _moved(poses: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """As `transforms.perturb`, for (..., 4, 4) poses and (..., 6) steps that broadcast."""
    turns = Rotation.from_rotvec(steps[..., 3:].reshape(-1, 3)).as_matrix()
    rotations = turns.reshape(*steps.shape[:-1], 3, 3) @ poses[..., :3, :3]
    moved = np.broadcast_to(poses, (*rotations.shape[:-2], 4, 4)).copy()
    moved[..., :3, :3] = rotations
    moved[..., :3, 3] += steps[..., :3]
    return moved


def _normal_equations(
    tracks: Tracks, poses: np.ndarray, lens: Lens, nudged_lenses: Sequence[Lens]
) -> _Normal:
    """By finite differences. The first of the nudged poses is the pose itself."""
    nudges = _DERIVATIVE_STEP * np.eye(1 + POSE_UNKNOWNS)[:, None, 1:]
    nudged, _ = _residuals(tracks, _moved(poses, nudges), lens)
    if nudged_lenses:
        by_lens = [_residuals(tracks, poses, each)[0] for each in nudged_lenses]
        nudged = np.concatenate([nudged, by_lens])

    residuals = nudged[0]
    errors = (residuals**2).sum(-1, keepdims=True)
    root_weights = (errors < _LOST_ERROR) / np.sqrt(1 + errors / _HALF_WEIGHT_ERROR)
    derivatives = (nudged[1:] - residuals) * (root_weights / _DERIVATIVE_STEP)
    jacobians = derivatives.reshape(len(derivatives), len(poses), -1).swapaxes(0, 1)
    weighted = (residuals * root_weights).reshape(len(poses), -1, 1)
    return _Normal(jacobians @ jacobians.swapaxes(1, 2), jacobians @ weighted)


def _residuals(tracks: Tracks, poses: np.ndarray, lens: Lens) -> tuple[np.ndarray, np.ndarray]:
    """For (..., M, 4, 4) poses: (..., M, N, 4) whitened residuals, and inverse depths in a.

    Each point is put at its best depth along its ray in a. Its residuals are then those of its ray
    in b, and of its depth in both views.
    """
    shape = (*poses.shape[:-2], -1)
    rays = lens.true_rays(tracks.rays)
    residuals, inverse_depths = _at_best_depths(
        poses.reshape(-1, 4, 4),
        rays[:, 0],
        rays[:, 1],
        tracks.ray_weights / lens.focal_ratio,
        tracks.inverse_depths,
        tracks.depth_weights,
    )
    residuals = residuals.reshape(*shape, 4)
    predicted_rays = lens.stated_rays(residuals[..., :2])
    residuals[..., :2] = (predicted_rays - tracks.rays[:, 1]) * tracks.ray_weights[..., None]
    return residuals, inverse_depths.reshape(shape)


@compiled
def _at_best_depths(
    poses: Doubles3,
    rays_a: Doubles3,
    rays_b: Doubles3,
    ray_weights: Doubles2,
    measured: Doubles3,
    depth_weights: Doubles3,
) -> tuple[np.ndarray, np.ndarray]:
    """Like `_residuals` for a list of poses, with the true ray in b in place of its residuals."""
    pairs, count = ray_weights.shape
    results = np.empty((len(poses), count, 4))
    inverse_depths = np.empty((len(poses), count))
    for number in range(len(poses)):
        pose = poses[number]
        m = number % pairs
        shift_x, shift_y, shift_z = _along_b(pose, pose[0, 3], pose[1, 3], pose[2, 3])
        for n in range(count):
            x, y, z = _along_b(pose, rays_a[m, n, 0], rays_a[m, n, 1], 1.0)
            u, v = rays_b[m, n, 0], rays_b[m, n, 1]

            # The least-squares solution of offset = slope * inverse depth, and of the measured one.
            slope_u, slope_v = shift_x - u * shift_z, shift_y - v * shift_z
            of_ray, of_depth = ray_weights[m, n] ** 2, depth_weights[m, 0, n] ** 2
            pull = of_ray * ((x - u * z) * slope_u + (y - v * z) * slope_v)
            information = of_ray * (slope_u**2 + slope_v**2) + of_depth + _MIN_INFORMATION
            in_a = max((pull + of_depth * measured[m, 0, n]) / information, 0)

            scale = 1 / max(z - in_a * shift_z, _MIN_DEPTH_RATIO)
            results[number, n, 0] = (x - in_a * shift_x) * scale
            results[number, n, 1] = (y - in_a * shift_y) * scale
            results[number, n, 2] = (in_a - measured[m, 0, n]) * depth_weights[m, 0, n]
            results[number, n, 3] = (in_a * scale - measured[m, 1, n]) * depth_weights[m, 1, n]
            inverse_depths[number, n] = in_a
    return results, inverse_depths


@helper
def _along_b(a_T_b: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    """A vector that is given along a's axes."""
    return (
        x * a_T_b[0, 0] + y * a_T_b[1, 0] + z * a_T_b[2, 0],
        x * a_T_b[0, 1] + y * a_T_b[1, 1] + z * a_T_b[2, 1],
        x * a_T_b[0, 2] + y * a_T_b[1, 2] + z * a_T_b[2, 2],
    )
