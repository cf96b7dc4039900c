"""Two-view bundle adjustment: the most likely relative pose, and its covariance.

Each of N points has three unknowns, (u, v, 1 / z) in view a, and up to six measurements: (u, v,
1 / z) in view a and then in view b. (u, v) is the point's ray, on the plane z = 1. A residual is
*whitened* when it has been divided by the standard deviation of its measurement.

A rolling shutter that moves makes an image *lean*: each row is shifted in proportion to its v. A
rigid fit takes that for a turn of several degrees. So b's lean against a can be fitted too.
"""

from dataclasses import dataclass

import numpy as np

from vpr_ros.core.transforms import perturb, skew

# The noise of a keypoint in the working image. Its variance grows with the keypoint's size,
# because a large blob is placed less exactly. All three were chosen on the test sequences.
_PIXEL_SIGMA = 0.5
_SMALL_KEYPOINT_PX = 3
_MAX_VARIANCE_GROWTH = 4

# The first iterations weigh every point by its error, so that a rough start loses no good ones.
# The others count a point fully or not at all, so that the covariance is that of the points kept.
_ITERATIONS = 7
_SOFT_ITERATIONS = 4
INLIER_ERROR = 9.0  # of a point's squared, whitened residuals: three standard deviations
_KEPT_ERROR = 2 * INLIER_ERROR
_BEHIND_SIGMAS = 3  # Noise alone can put a distant point this far below zero inverse depth.
# Residuals that happen to be tiny must not promise more than half the assumed noise.
_MIN_NOISE_VARIANCE = 0.25

_LENGTH_STIFFNESS = 1e4  # holds the translation's length where no depth measures it
# Added to an information matrix, as it is and in proportion to its largest entry, to invert it.
_DAMPING = 1e-4
_RELATIVE_DAMPING = 1e-12
# These two prevent a division by zero.
_MIN_SQUARED_SLOPE = 1e-9
_MIN_DEPTH_RATIO = 1e-3

_LEAN_SIGMA = 0.05  # of a shift over v; a phone that is panned quickly reaches twice this

_POINT_UNKNOWNS = 3
POSE_UNKNOWNS = 6
_CROSS = np.array([skew(axis).ravel() for axis in np.eye(3)])  # v @ _CROSS is skew(v), flattened


@dataclass(frozen=True)
class Adjustment:
    a_T_b: np.ndarray
    covariance: np.ndarray  # ROS convention
    inliers: np.ndarray
    inverse_depth: np.ndarray  # of each point in view a
    lean: float = 0.0  # its size, if it was fitted

    @property
    def translation_sigma(self) -> float:
        return _largest_sigma(self.covariance[:3, :3])

    @property
    def rotation_sigma(self) -> float:
        return _largest_sigma(self.covariance[3:, 3:])


def _largest_sigma(covariance: np.ndarray) -> float:
    if not np.isfinite(covariance).all():
        return np.inf
    return float(np.sqrt(np.linalg.eigvalsh(covariance)[-1]))


@dataclass(frozen=True)
class _Measurements:
    """Three (N, 6) arrays. The numbers are 0 where a measurement is not known."""

    values: np.ndarray
    inverse_sigmas: np.ndarray
    known: np.ndarray


@dataclass(frozen=True)
class _Linearization:
    """Whitened residuals and their derivatives."""

    residuals: np.ndarray  # (N, 6)
    by_pose: np.ndarray  # (N, 6, U): by the pose, and then by the lean if that is fitted
    by_point: np.ndarray  # (N, 6, 3)


@dataclass(frozen=True)
class _Step:
    """One Gauss-Newton step, and the covariances at its start."""

    pose_change: np.ndarray  # (U,)
    point_changes: np.ndarray  # (N, 3)
    pose_covariance: np.ndarray  # (U, U)
    point_covariances: np.ndarray  # (N, 3, 3)


def adjust(
    a: np.ndarray,
    b: np.ndarray,
    focal_px: tuple[float, float],
    a_T_b: np.ndarray,
    metric: bool,
    may_lean: bool = False,
) -> Adjustment:
    """Refine a pose over matched points.

    Each point has a ray in both views, and a depth in either, both or neither. Without `metric`,
    depths are ignored and the translation keeps its length.
    """
    measured = _measurements(a, b, focal_px, metric)
    points = _initial_points(measured, a_T_b)
    by_lean = _by_lean(measured)[..., : 2 * may_lean]
    lean = np.zeros(by_lean.shape[-1])
    prior = np.diag([0.0] * POSE_UNKNOWNS + [_LEAN_SIGMA**-2] * len(lean))

    for iteration in range(_ITERATIONS):
        rigid = _linearize(points, a_T_b, measured)
        by_unknowns = np.concatenate([rigid.by_pose, by_lean], axis=2)
        linear = _Linearization(rigid.residuals + by_lean @ lean, by_unknowns, rigid.by_point)
        errors = np.einsum("nr,nr->n", linear.residuals, linear.residuals)
        weights = _weights(errors, iteration)
        if not metric:
            held_direction = a_T_b[:3, 3] * _LENGTH_STIFFNESS
            prior[:3, :3] = np.outer(held_direction, held_direction)
        step = _solve(linear, weights, prior, np.append(np.zeros(POSE_UNKNOWNS), lean))
        points += step.point_changes
        a_T_b = perturb(a_T_b, step.pose_change[:POSE_UNKNOWNS])
        lean += step.pose_change[POSE_UNKNOWNS:]

    covariance = step.pose_covariance[:POSE_UNKNOWNS, :POSE_UNKNOWNS]
    inverse_depth = points[:, 2]
    inverse_depth_sigma = np.sqrt(np.abs(step.point_covariances[:, 2, 2]))
    in_front = inverse_depth > -_BEHIND_SIGMAS * inverse_depth_sigma
    return Adjustment(
        a_T_b=a_T_b,
        covariance=_noise_variance(measured, errors, weights) * covariance,
        inliers=(errors < INLIER_ERROR) & in_front,
        inverse_depth=inverse_depth,
        lean=float(np.linalg.norm(lean)),
    )


def _measurements(
    a: np.ndarray, b: np.ndarray, focal_px: tuple[float, float], metric: bool
) -> _Measurements:
    focal_a_px, focal_b_px = focal_px
    columns = [a["ray"], a["inverse_depth"], b["ray"], b["inverse_depth"]]
    values = np.column_stack(columns).astype(float)
    sigmas = np.column_stack([measured_sigmas(a, focal_a_px), measured_sigmas(b, focal_b_px)])

    wanted_in_a_view = [True, True, metric]
    known = np.isfinite(values) & (wanted_in_a_view * 2)
    return _Measurements(
        values=np.where(known, values, 0),
        inverse_sigmas=np.where(known, 1 / sigmas, 0),
        known=known,
    )


def measured_sigmas(points: np.ndarray, focal_px: float) -> np.ndarray:
    """(N, 3) standard deviations of one view's measurements."""
    relative_size = points["size"].astype(float) / _SMALL_KEYPOINT_PX
    growth = np.clip(relative_size, 1, _MAX_VARIANCE_GROWTH)
    ray_sigma = _PIXEL_SIGMA * np.sqrt(growth) / focal_px
    return np.column_stack([ray_sigma, ray_sigma, points["inverse_depth_sigma"]])


def _initial_points(measured: _Measurements, a_T_b: np.ndarray) -> np.ndarray:
    """The points as view a measures them, triangulated where it has no depth."""
    points = measured.values[:, :3].copy()
    rays_a = measured.values[:, :2]
    rays_b = measured.values[:, 3:5]
    has_depth = measured.known[:, 2]
    triangulated = _triangulate(rays_a, rays_b, a_T_b)
    points[:, 2] = np.where(has_depth, points[:, 2], triangulated)
    return points


def _triangulate(rays_a: np.ndarray, rays_b: np.ndarray, a_T_b: np.ndarray) -> np.ndarray:
    """Inverse depths in view a: the least-squares solution of offset = slope * inverse depth."""
    rotation = a_T_b[:3, :3]
    direction = on_unit_plane(rays_a) @ rotation
    shift = a_T_b[:3, 3] @ rotation

    offset = direction[:, :2] - rays_b * direction[:, 2:]
    slope = shift[:2] - rays_b * shift[2]
    squared_slope = (slope * slope).sum(1) + _MIN_SQUARED_SLOPE
    return np.maximum((offset * slope).sum(1) / squared_slope, 0)


def on_unit_plane(rays: np.ndarray) -> np.ndarray:
    """(N, 2) rays as (N, 3) points with z = 1."""
    return np.column_stack([rays, np.ones(len(rays))])


def _linearize(points: np.ndarray, a_T_b: np.ndarray, measured: _Measurements) -> _Linearization:
    rotation = a_T_b[:3, :3]
    translation = a_T_b[:3, 3]
    count = len(points)

    # Each point as camera b sees it, divided by its depth in a: along a's axes, then along b's.
    inverse_depth = points[:, 2:]
    from_b = on_unit_plane(points[:, :2]) - inverse_depth * translation
    in_b = from_b @ rotation
    scale = 1 / np.maximum(in_b[:, 2:], _MIN_DEPTH_RATIO)
    predicted_in_b = np.column_stack([in_b[:, :2], inverse_depth]) * scale
    residuals = np.hstack([points, predicted_in_b]) - measured.values

    # The derivatives of that prediction by the two intermediate values.
    by_in_b = np.zeros((count, 3, 3))
    by_in_b[:, 0, 0] = scale[:, 0]
    by_in_b[:, 1, 1] = scale[:, 0]
    by_in_b[:, :, 2] = -predicted_in_b * scale
    by_from_b = by_in_b @ rotation.T

    by_pose = np.zeros((count, 6, POSE_UNKNOWNS))
    by_pose[:, 3:, :3] = -by_from_b * inverse_depth[..., None]
    by_pose[:, 3:, 3:] = by_from_b @ (from_b @ _CROSS).reshape(count, 3, 3)

    by_point = np.zeros((count, 6, _POINT_UNKNOWNS))
    by_point[:, :3] = np.eye(3)
    by_point[:, 3:, :2] = by_from_b[..., :2]
    by_point[:, 3:, 2] = -by_from_b @ translation
    by_point[:, 5, 2] += scale[:, 0]

    whiten = measured.inverse_sigmas
    return _Linearization(
        residuals=residuals * whiten,
        by_pose=by_pose * whiten[..., None],
        by_point=by_point * whiten[..., None],
    )


def _by_lean(measured: _Measurements) -> np.ndarray:
    """(N, 6, 2): how the whitened residuals change as b's rows shift along u, and along v."""
    derivatives = np.zeros((*measured.values.shape, 2))
    v_in_b = measured.values[:, 4]
    derivatives[:, 3, 0] = v_in_b
    derivatives[:, 4, 1] = v_in_b
    return derivatives * measured.inverse_sigmas[..., None]


def _weights(errors: np.ndarray, iteration: int) -> np.ndarray:
    if iteration < _SOFT_ITERATIONS:
        return 1 / (1 + errors / INLIER_ERROR)
    return (errors < _KEPT_ERROR).astype(float)


def _solve(
    linear: _Linearization, weights: np.ndarray, prior: np.ndarray, offset: np.ndarray
) -> _Step:
    """Eliminate the points, solve for the pose, and then let the points follow it.

    `prior` is the information that draws the U unknowns back by their `offset`.
    """
    by_point_transposed = linear.by_point.swapaxes(1, 2)
    point_covariances = damped_inverse(by_point_transposed @ linear.by_point)
    point_solver = point_covariances @ by_point_transposed

    # What a change of the pose does to the residuals once the points have adapted.
    reduced = linear.by_pose - linear.by_point @ (point_solver @ linear.by_pose)
    weighted = reduced * weights[:, None, None]
    weighted = weighted.reshape(-1, len(prior))
    information = weighted.T @ reduced.reshape(weighted.shape)
    pose_covariance = damped_inverse(information + prior)
    pose_change = -pose_covariance @ (weighted.T @ linear.residuals.ravel() + prior @ offset)

    remaining = linear.residuals + linear.by_pose @ pose_change
    point_errors = point_solver @ remaining[..., None]
    return _Step(
        pose_change=pose_change,
        point_changes=-point_errors[..., 0],
        pose_covariance=pose_covariance,
        point_covariances=point_covariances,
    )


def damped_inverse(information: np.ndarray) -> np.ndarray:
    """A direction that nothing constrains gets a huge variance instead of raising an error."""
    largest = np.abs(information).max((-2, -1), keepdims=True)
    damping = _DAMPING + _RELATIVE_DAMPING * largest
    identity = np.eye(information.shape[-1])
    return np.linalg.inv(information + damping * identity)


def _noise_variance(measured: _Measurements, errors: np.ndarray, weights: np.ndarray) -> float:
    """How noisy the residuals show these points to be, as a multiple of the assumed variance."""
    spare_measurements = measured.known.sum(1) - _POINT_UNKNOWNS
    degrees_of_freedom = max(int(spare_measurements @ weights) - POSE_UNKNOWNS, 1)
    return max(float(errors @ weights) / degrees_of_freedom, _MIN_NOISE_VARIANCE)
