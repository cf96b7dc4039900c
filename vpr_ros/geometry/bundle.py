"""Two-view bundle adjustment: the most likely relative pose, and its covariance.

Each of N points has three unknowns, (u, v, 1 / z) in view a, and up to six measurements: (u, v,
1 / z) in view a and then in view b. (u, v) is the point's ray, on the plane z = 1. A residual is
*whitened* when it has been divided by the standard deviation of its measurement.

A rolling shutter that moves makes an image *lean*: each row is shifted in proportion to its v. A
rigid fit takes that for a turn of several degrees. So b's lean against a can be fitted too.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vpr_ros.core.compiled import Doubles1, Doubles2, Doubles3, compiled, helper
from vpr_ros.core.products import invert_3x3
from vpr_ros.core.transforms import perturb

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
_UNKNOWNS = POSE_UNKNOWNS + 2  # with the lean along u and along v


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


class _Reduced(NamedTuple):
    """The normal equations of the pose and the lean, once the points have adapted to them."""

    information: np.ndarray  # (U, U)
    gradient: np.ndarray  # (U,)
    # (N, 3, U + 1): a point must move back by this, times the U changes and a 1.
    point_gains: np.ndarray
    inverse_depth_variances: np.ndarray
    errors: np.ndarray  # (N,): each point's squared, whitened residuals
    weights: np.ndarray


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
    free = _UNKNOWNS if may_lean else POSE_UNKNOWNS
    prior = np.diag([0.0] * POSE_UNKNOWNS + [_LEAN_SIGMA**-2] * 2)[:free, :free]
    lean = np.zeros(2)
    change = np.append(np.zeros(_UNKNOWNS), 1)

    for iteration in range(_ITERATIONS):
        is_soft = iteration < _SOFT_ITERATIONS
        reduced = _reduce(points, a_T_b, lean, measured.values, measured.inverse_sigmas, is_soft)
        if not metric:
            held_direction = a_T_b[:3, 3] * _LENGTH_STIFFNESS
            prior[:3, :3] = np.outer(held_direction, held_direction)
        reduced.gradient[POSE_UNKNOWNS:] += _LEAN_SIGMA**-2 * lean
        covariance = _damped_inverse(reduced.information[:free, :free] + prior)
        change[:free] = -covariance @ reduced.gradient[:free]

        points -= (reduced.point_gains.reshape(-1, len(change)) @ change).reshape(-1, 3)
        a_T_b = perturb(a_T_b, change[:POSE_UNKNOWNS])
        lean += change[POSE_UNKNOWNS:_UNKNOWNS]

    errors, weights = reduced.errors, reduced.weights
    covariance = covariance[:POSE_UNKNOWNS, :POSE_UNKNOWNS]
    inverse_depth = points[:, 2]
    inverse_depth_sigma = np.sqrt(np.abs(reduced.inverse_depth_variances))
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


@compiled
def _reduce(
    points: Doubles2,
    a_T_b: Doubles2,
    lean: Doubles1,
    values: Doubles2,
    inverse_sigmas: Doubles2,
    is_soft: bool,
) -> _Reduced:
    count = len(points)
    normal = np.zeros((_UNKNOWNS, _UNKNOWNS + 1))  # The last column of each is the residuals'.
    gains = np.empty((count, 3, _UNKNOWNS + 1))
    variances, errors, weights = np.empty(count), np.empty(count), np.empty(count)
    by_unknowns, coupling = np.zeros((3, _UNKNOWNS + 1)), np.empty((3, _UNKNOWNS + 1))
    by_point, information, covariance = np.empty((3, 3)), np.empty((3, 3)), np.empty((3, 3))
    for n in range(count):
        _in_view_b(points[n], a_T_b, by_unknowns, by_point)
        for row in range(2):
            by_unknowns[row, POSE_UNKNOWNS + row] = values[n, 4]
            by_unknowns[row, -1] += lean[row] * values[n, 4]
        error = 0.0
        for row in range(3):
            by_unknowns[row, -1] -= values[n, 3 + row]
            _scale_row(by_unknowns, row, inverse_sigmas[n, 3 + row])
            _scale_row(by_point, row, inverse_sigmas[n, 3 + row])
            error += by_unknowns[row, -1] ** 2

        _transposed_times(by_point, by_point, information)
        _transposed_times(by_point, by_unknowns, coupling)
        for row in range(3):  # View a measures the point itself.
            in_a = (points[n, row] - values[n, row]) * inverse_sigmas[n, row]
            information[row, row] += inverse_sigmas[n, row] ** 2
            coupling[row, -1] += inverse_sigmas[n, row] * in_a
            error += in_a**2
        _invert_damped(information, covariance)
        _transposed_times(covariance, coupling, gains[n])

        weight = 1 / (1 + error / INLIER_ERROR) if is_soft else 1.0 * (error < _KEPT_ERROR)
        for i in range(_UNKNOWNS):
            for j in range(_UNKNOWNS + 1):
                for row in range(3):
                    direct = by_unknowns[row, i] * by_unknowns[row, j]
                    normal[i, j] += weight * (direct - coupling[row, i] * gains[n, row, j])
        variances[n], errors[n], weights[n] = covariance[2, 2], error, weight
    return _Reduced(normal[:, :-1], normal[:, -1], gains, variances, errors, weights)


@helper
def _in_view_b(
    point: np.ndarray, a_T_b: np.ndarray, by_unknowns: np.ndarray, by_point: np.ndarray
) -> None:
    """Fills in the derivatives of what b would measure, and that itself as a last column."""
    inverse_depth = point[2]
    # The point as camera b sees it, divided by its depth in a: along a's axes, then along b's.
    x = point[0] - inverse_depth * a_T_b[0, 3]
    y = point[1] - inverse_depth * a_T_b[1, 3]
    z = 1 - inverse_depth * a_T_b[2, 3]
    scale = 1 / max(x * a_T_b[0, 2] + y * a_T_b[1, 2] + z * a_T_b[2, 2], _MIN_DEPTH_RATIO)

    for row in range(3):
        is_ray = row < 2
        along = x * a_T_b[0, row] + y * a_T_b[1, row] + z * a_T_b[2, row]
        predicted = scale * (along if is_ray else inverse_depth)
        by_x = scale * (is_ray * a_T_b[0, row] - predicted * a_T_b[0, 2])
        by_y = scale * (is_ray * a_T_b[1, row] - predicted * a_T_b[1, 2])
        by_z = scale * (is_ray * a_T_b[2, row] - predicted * a_T_b[2, 2])

        by_unknowns[row, 0] = -by_x * inverse_depth
        by_unknowns[row, 1] = -by_y * inverse_depth
        by_unknowns[row, 2] = -by_z * inverse_depth
        by_unknowns[row, 3] = by_y * z - by_z * y
        by_unknowns[row, 4] = by_z * x - by_x * z
        by_unknowns[row, 5] = by_x * y - by_y * x
        by_unknowns[row, -1] = predicted
        by_point[row, 0] = by_x
        by_point[row, 1] = by_y
        by_point[row, 2] = -(by_x * a_T_b[0, 3] + by_y * a_T_b[1, 3] + by_z * a_T_b[2, 3])
    by_point[2, 2] += scale


@helper
def _scale_row(matrix: np.ndarray, row: int, factor: float) -> None:
    for column in range(matrix.shape[1]):
        matrix[row, column] *= factor


@helper
def _transposed_times(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Of a (3, 3) matrix and one with three rows."""
    for i in range(3):
        for j in range(b.shape[1]):
            out[i, j] = a[0, i] * b[0, j] + a[1, i] * b[1, j] + a[2, i] * b[2, j]


@helper
def _damping(largest_entry: float) -> float:
    """With it, a direction that nothing constrains gets a huge variance and no error."""
    return _DAMPING + _RELATIVE_DAMPING * largest_entry


def _damped_inverse(information: np.ndarray) -> np.ndarray:
    damping = _damping(np.abs(information).max())
    return np.linalg.inv(information + damping * np.eye(len(information)))


@helper
def _invert_damped(information: np.ndarray, covariance: np.ndarray) -> None:
    """Both are (3, 3), and both are changed."""
    damping = _damping(max(information[0, 0], information[1, 1], information[2, 2]))
    for n in range(3):
        information[n, n] += damping
    invert_3x3(information, covariance)


@compiled
def point_covariances(informations: Doubles3) -> np.ndarray:
    """Of (N, 3, 3) information matrices."""
    damped = informations.copy()
    covariances = np.empty_like(damped)
    for n in range(len(damped)):
        _invert_damped(damped[n], covariances[n])
    return covariances


def _noise_variance(measured: _Measurements, errors: np.ndarray, weights: np.ndarray) -> float:
    """How noisy the residuals show these points to be, as a multiple of the assumed variance."""
    spare_measurements = measured.known.sum(1) - _POINT_UNKNOWNS
    degrees_of_freedom = max(int(spare_measurements @ weights) - POSE_UNKNOWNS, 1)
    return max(float(errors @ weights) / degrees_of_freedom, _MIN_NOISE_VARIANCE)
