"""Two-view bundle adjustment: the most likely relative pose, and its covariance."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.core.transforms import perturb

_PIXEL_SIGMA = 0.5  # of a keypoint in the working image
_INLIER = 9.0  # squared, whitened residual of a point


@dataclass(frozen=True)
class Adjustment:
    a_T_b: np.ndarray
    covariance: np.ndarray  # ROS convention
    inliers: np.ndarray
    inverse_depth: np.ndarray  # of each point in view a, and its sigma
    inverse_depth_sigma: np.ndarray


def adjust(
    a: np.ndarray, b: np.ndarray, focal_px: tuple[float, float], a_T_b: np.ndarray, metric: bool
) -> Adjustment:
    """Refine a pose over matched points, each with a ray in both views and a depth in either, both or neither.

    Without `metric`, depths are ignored and the translation keeps its length. A point is (u, v, 1 / z) in view a.
    """
    measured = np.column_stack([a["ray"], a["inverse_depth"], b["ray"], b["inverse_depth"]]).astype(
        float
    )
    sigmas = np.column_stack([_sigmas(a, focal_px[0]), _sigmas(b, focal_px[1])])
    known = np.isfinite(measured) & [True, True, metric, True, True, metric]
    whiten, measured = np.where(known, 1 / sigmas, 0), np.where(known, measured, 0)
    points = measured[:, :3].copy()
    points[:, 2] = np.where(
        known[:, 2], points[:, 2], _triangulate(measured[:, :2], measured[:, 3:5], a_T_b)
    )
    gauge = np.zeros(6)

    for iteration in range(7):
        residuals, by_pose, by_point = _linearize(points, a_T_b, measured, whiten)
        errors = np.einsum("nr,nr->n", residuals, residuals)
        weights = (
            1 / (1 + errors / _INLIER) if iteration < 4 else (errors < 2 * _INLIER).astype(float)
        )
        point_covariances = _invert(by_point.swapaxes(1, 2) @ by_point)
        solver = point_covariances @ by_point.swapaxes(1, 2)
        reduced = by_pose - by_point @ (
            solver @ by_pose
        )  # what a pose change does once the points have adapted
        weighted = (reduced * weights[:, None, None]).reshape(-1, 6)
        if not metric:
            gauge[:3] = a_T_b[:3, 3] * 1e4
        covariance = _invert(weighted.T @ reduced.reshape(-1, 6) + np.outer(gauge, gauge))
        delta = -covariance @ weighted.T @ residuals.ravel()
        points -= (solver @ (residuals + by_pose @ delta)[..., None])[..., 0]
        a_T_b = perturb(a_T_b, delta)

    inverse_depth_sigma = np.sqrt(np.abs(point_covariances[:, 2, 2]))
    inliers = (errors < _INLIER) & (points[:, 2] > -3 * inverse_depth_sigma)
    freedom = max(int((known.sum(1) - 3) @ weights) - 6, 1)
    noise = max(
        float(errors @ weights) / freedom, 0.25
    )  # The residuals say how noisy these points really are.
    return Adjustment(a_T_b, noise * covariance, inliers, points[:, 2], inverse_depth_sigma)


def _invert(information: np.ndarray) -> np.ndarray:
    """A direction that nothing constrains gets a huge variance instead of raising an error."""
    damping = 1e-4 + 1e-12 * np.abs(information).max((-2, -1), keepdims=True)
    return np.linalg.inv(information + damping * np.eye(information.shape[-1]))


def _sigmas(points: np.ndarray, focal_px: float) -> np.ndarray:
    ray = _PIXEL_SIGMA * np.sqrt(np.clip(points["size"].astype(float) / 3, 1, 4)) / focal_px
    return np.column_stack([ray, ray, points["inverse_depth_sigma"]])


def _triangulate(ray_a: np.ndarray, ray_b: np.ndarray, a_T_b: np.ndarray) -> np.ndarray:
    """Inverse depths in view a."""
    direction = np.column_stack([ray_a, np.ones(len(ray_a))]) @ a_T_b[:3, :3]
    shift = a_T_b[:3, 3] @ a_T_b[:3, :3]
    offset, slope = direction[:, :2] - ray_b * direction[:, 2:], shift[:2] - ray_b * shift[2]
    return np.maximum((offset * slope).sum(1) / ((slope * slope).sum(1) + 1e-9), 0)


def _linearize(
    points: np.ndarray, a_T_b: np.ndarray, measured: np.ndarray, whiten: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whitened (N, 6) residuals, and their derivatives by the pose (N, 6, 6) and by each point (N, 6, 3)."""
    rotation, translation, count = a_T_b[:3, :3], a_T_b[:3, 3], len(points)
    inverse_depth = points[:, 2:]
    from_b = (
        np.column_stack([points[:, :2], np.ones(count)]) - inverse_depth * translation
    )  # in a's axes
    in_b = from_b @ rotation
    scale = 1 / np.maximum(in_b[:, 2:], 1e-3)
    seen = np.column_stack([in_b[:, :2], inverse_depth]) * scale

    by_in_b = np.zeros((count, 3, 3))
    by_in_b[:, 0, 0] = by_in_b[:, 1, 1] = scale[:, 0]
    by_in_b[:, :, 2] = -seen * scale
    by_from_b = by_in_b @ rotation.T
    by_pose, by_point = np.zeros((count, 6, 6)), np.zeros((count, 6, 3))
    by_pose[:, 3:, :3] = -by_from_b * inverse_depth[..., None]
    by_pose[:, 3:, 3:] = np.cross(by_from_b, from_b[:, None])
    by_point[:, :3] = np.eye(3)
    by_point[:, 3:, :2], by_point[:, 3:, 2] = by_from_b[..., :2], -by_from_b @ translation
    by_point[:, 5, 2] += scale[:, 0]
    residuals = np.hstack([points, seen]) - measured
    return residuals * whiten, by_pose * whiten[..., None], by_point * whiten[..., None]
