"""Robust fits of two-view geometry to matched points, with OpenCV.

The same input always gives the same result. Points are (N, 2) arrays whose rows correspond. A ray
is an undistorted point on the plane z = 1.
"""

from collections.abc import Callable

import cv2
import numpy as np

from vpr_ros.core.transforms import rigid

# RANSAC stops early once it is this sure to have drawn a sample without an outlier.
_CONFIDENCE = 0.9999
# Most samples to draw. The matches have passed several tests already, so those of a true pair are
# mostly right.
_EPIPOLAR_SAMPLES = 100
_HOMOGRAPHY_SAMPLES = 50
_CAMERA_SAMPLES = 500  # With depth, the doubtful matches are tried too.
# A model from a minimal sample misses good points. So it is fitted again to those within these
# multiples of the tolerance, from loose to tight.
_REFIT_TOLERANCES = (2.0, 1.5, 1.0)
_MIN_REFIT_POINTS = 8  # as the eight-point algorithm needs
_TINY = np.finfo(float).tiny  # prevents a division by zero


def epipolar_inliers(a: np.ndarray, b: np.ndarray, tolerance: float) -> np.ndarray:
    """(N,) bool: the matches within a Sampson distance of `tolerance` of one fundamental matrix."""
    # OpenCV measures the distance to the line in one image, which is about √2 times Sampson's.
    line_tolerance = 2**0.5 * tolerance
    # Its newer USAC methods give no matrix at all for some flat scenes, and differ between
    # releases.
    fundamental, _ = cv2.findFundamentalMat(
        a, b, cv2.FM_RANSAC, line_tolerance, _CONFIDENCE, _EPIPOLAR_SAMPLES
    )

    def fit(chosen: np.ndarray) -> np.ndarray | None:
        model, _ = cv2.findFundamentalMat(a[chosen], b[chosen], cv2.FM_8POINT)
        return model

    columns_a = np.vstack([a.T, np.ones(len(a))])
    columns_b = np.vstack([b.T, np.ones(len(b))])

    def errors(model: np.ndarray) -> np.ndarray:
        return _sampson_distances(model, columns_a, columns_b) / tolerance

    return _refitted_inliers(len(a), fundamental, fit, errors)


def plane_inliers(a: np.ndarray, b: np.ndarray, tolerance: float) -> np.ndarray:
    """(N,) bool: the matches that one homography maps from a to within `tolerance` of b."""
    if len(a) < _MIN_REFIT_POINTS:
        return np.ones(len(a), bool)  # So few cannot show that a scene has depth.
    homography, _ = cv2.findHomography(
        a, b, cv2.RANSAC, tolerance, maxIters=_HOMOGRAPHY_SAMPLES, confidence=_CONFIDENCE
    )

    def fit(chosen: np.ndarray) -> np.ndarray | None:
        model, _ = cv2.findHomography(a[chosen], b[chosen])
        return model

    def errors(model: np.ndarray) -> np.ndarray:
        mapped = cv2.perspectiveTransform(a[None], model)[0]
        return np.linalg.norm(mapped - b, axis=1) / tolerance

    return _refitted_inliers(len(a), homography, fit, errors)


def camera_pose(
    points: np.ndarray, rays: np.ndarray, tolerance: float, min_inliers: int
) -> np.ndarray | None:
    """camera_T_points of a camera that sees (N, 3) points along these rays, within `tolerance`."""
    found, _, _, inliers = cv2.solvePnPRansac(
        points,
        rays,
        np.eye(3),
        None,
        iterationsCount=_CAMERA_SAMPLES,
        reprojectionError=tolerance,
        confidence=_CONFIDENCE,
        flags=cv2.SOLVEPNP_AP3P,
    )
    if not found or len(inliers) < min_inliers:
        return None

    chosen = inliers.ravel()
    return _fitted_pose(points[chosen], rays[chosen])


def _fitted_pose(points: np.ndarray, rays: np.ndarray) -> np.ndarray | None:
    """The pose that RANSAC returns comes from EPnP, which often fails on a flat wall."""
    try:
        found, rotation, translation = cv2.solvePnP(
            points, rays, np.eye(3), None, flags=cv2.SOLVEPNP_SQPNP
        )
    except cv2.error:  # The points lie on a line or in one spot.
        return None
    if not found:
        return None

    rotation, translation = cv2.solvePnPRefineLM(
        points, rays, np.eye(3), None, rotation, translation
    )
    rotation_matrix, _ = cv2.Rodrigues(rotation)
    pose = rigid(rotation_matrix, translation.ravel())
    return pose if np.isfinite(pose).all() else None


def motion(rays_a: np.ndarray, rays_b: np.ndarray, tolerance: float) -> np.ndarray | None:
    """a_T_b with a translation of length 1."""
    # The method has constants that are meant for pixels, so it is given a camera in which the
    # tolerance is one pixel.
    camera = np.diag([1 / tolerance, 1 / tolerance, 1])
    essential, inliers = cv2.findEssentialMat(
        rays_b / tolerance,
        rays_a / tolerance,
        camera,
        method=cv2.USAC_MAGSAC,
        prob=_CONFIDENCE,
        threshold=1.0,
        maxIters=_EPIPOLAR_SAMPLES,
    )
    if essential is None:
        return None

    # By default, OpenCV leaves out points beyond 50 baselines, which may be all of them.
    _, rotation, translation, *_ = cv2.recoverPose(
        essential, rays_b, rays_a, np.eye(3), distanceThresh=np.inf, mask=inliers
    )
    return rigid(rotation, translation.ravel())


def _refitted_inliers(
    count: int,
    model: np.ndarray | None,
    fit: Callable[[np.ndarray], np.ndarray | None],
    errors_of: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The largest set of inliers of `model` and its refits.

    Errors are in units of the tolerance.
    """
    if model is None:
        return np.zeros(count, bool)
    errors = errors_of(model)
    best = errors < 1
    for tolerance in _REFIT_TOLERANCES:
        chosen = errors < tolerance
        if best.all() or chosen.sum() < _MIN_REFIT_POINTS:
            break
        model = fit(chosen)
        if model is None:
            break
        errors = errors_of(model)
        best = max(best, errors < 1, key=np.count_nonzero)
    return best


def _sampson_distances(fundamental: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """To first order, how far each pair of (3, N) homogeneous points must move to fit."""
    lines_in_b = fundamental @ a
    lines_in_a = fundamental.T @ b
    residuals = np.einsum("in,in->n", b, lines_in_b)
    normals = np.concatenate([lines_in_b[:2], lines_in_a[:2]])
    slopes = np.sqrt(np.einsum("in,in->n", normals, normals))
    return np.abs(residuals) / np.maximum(slopes, _TINY)
