"""The motion between two consecutive keyframes, as the images and the depth each give it.

The limits in this file were chosen on the test sequences. They are loose, since a wrong calibration
must still give a motion.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.core.fault import Lens
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import between, distance_m, inverse, rigid
from vpr_ros.features.depth import MIN_POINTS_WITH_DEPTH, median_depth_m
from vpr_ros.geometry import solvers
from vpr_ros.geometry.bundle import INLIER_ERROR, on_unit_plane
from vpr_ros.geometry.joint_fit import FittedMotion, Tracks, fit_motions
from vpr_ros.matching.candidates import Query
from vpr_ros.matching.verification import match_features

_POINTS = 80  # More would cost time, and add little to errors that they share.
_MIN_POINTS = 20
_MIN_INLIER_SHARE = 0.5
# Edges and wrong stereo matches spoil about 5% of the points, and a Kinect in a fast turn 20%. With
# more than this, the images alone give the better motion.
MAX_DEPTH_MISFIT = 0.3

_PIXEL_SIGMA = 0.7  # of a match, which has the noise of both its keypoints
# Of an inverse depth, as a share of the view's median. The sensor's own may have a wrong unit.
_DEPTH_SIGMA_SHARE = 0.03
_EPIPOLAR_TOLERANCE_PX = 2
_REPROJECTION_TOLERANCE_PX = 6
_PLANE_SIGMAS = 3
_FLAT_SHARE = 0.9  # of the inliers
# A flat scene fits two motions. The one that depth or odometry suggests is taken, unless the points
# prefer the other by this much cost.
_CLEARLY_BETTER = 5.0
_MIN_LENGTH = 1e-9  # prevents a division by zero


@dataclass(frozen=True)
class Sample:
    """Its motions are start_T_end."""

    start: Keyframe
    end: Keyframe
    tracks: Tracks
    by_images: FittedMotion
    by_depth: FittedMotion | None  # in units of scene_m
    scene_m: float  # the median depth; NaN without depth

    @functools.cached_property
    def driven(self) -> np.ndarray | None:
        return _driven(self.start, self.end)

    @functools.cached_property
    def inliers(self) -> np.ndarray:
        """(N,) bool: the points that fit the motion of the images alone."""
        return (self.tracks.ray_weights > 0) & (self.by_images.errors < INLIER_ERROR)

    @functools.cached_property
    def is_reliable(self) -> bool:
        needed = max(_MIN_POINTS, _MIN_INLIER_SHARE * np.count_nonzero(self.tracks.ray_weights))
        return bool(self.inliers.sum() >= needed)

    @functools.cached_property
    def is_flat(self) -> bool:
        """Whether one plane explains the inliers."""
        rays_a, rays_b = self.tracks.rays[:, self.inliers]
        tolerance = _PLANE_SIGMAS / self.tracks.ray_weights.max()
        on_plane = solvers.plane_inliers(rays_a, rays_b, tolerance)
        return bool(on_plane.sum() >= _FLAT_SHARE * len(on_plane))

    @functools.cached_property
    def depth_misfit(self) -> float:
        """The share of the inliers with a depth that no longer fit once it counts. May be NaN."""
        tested = self.inliers & (self.tracks.depth_weights[0] > 0)
        if self.by_depth is None or tested.sum() < MIN_POINTS_WITH_DEPTH:
            return math.nan
        return float(np.mean(self.by_depth.errors[tested] > INLIER_ERROR))


def measure(start: Query, end: Query) -> Sample | None:
    """None if the two views share too little, or have no calibration."""
    features_a = start.view.features
    features_b = end.view.features
    if not (features_a.focal_px and features_b.focal_px):
        return None
    pairs = match_features(features_a, features_b)
    if len(pairs) < _MIN_POINTS:
        return None

    # The pairs are in the order of the image's rows, so this spreads them over it.
    chosen = np.linspace(0, len(pairs) - 1, min(len(pairs), _POINTS)).astype(int)
    a = features_a.points[pairs[chosen, 0]]
    b = features_b.points[pairs[chosen, 1]]
    scene_m = median_depth_m(a)
    tracks = _tracks(a, b, features_b.focal_px, scene_m)

    rays_a, rays_b = tracks.rays[:, : len(a)]
    pixel = 1 / features_b.focal_px
    searched = solvers.motion(rays_a, rays_b, _EPIPOLAR_TOLERANCE_PX * pixel)
    if searched is None:
        return None
    located = _located(rays_a, rays_b, a["inverse_depth"] * scene_m, pixel)
    driven = _driven(start.keyframe, end.keyframe)
    suggested = next(each for each in (located, driven, searched) if each is not None)

    problems = [tracks.without_depth()] * 2
    guesses = [searched, _of_unit_length(suggested)]
    if math.isfinite(scene_m):
        problems.append(tracks)
        guesses.append(rigid(searched[:3, :3], np.zeros(3)) if located is None else located)
    from_search, from_suggestion, *with_depth = fit_motions(problems, guesses, Lens())

    is_search_better = from_search.cost < from_suggestion.cost - _CLEARLY_BETTER
    by_images = from_search if is_search_better else from_suggestion
    by_depth = with_depth[0] if with_depth else None
    return Sample(start.keyframe, end.keyframe, tracks, by_images, by_depth, scene_m)


def searched_motion(tracks: Tracks, lens: Lens) -> np.ndarray:
    """a_T_b of the images alone, as another lens sees them. At rest if none is found."""
    rays_a, rays_b = lens.true_rays(tracks.rays[:, tracks.ray_weights > 0])
    pixel = 1 / (_PIXEL_SIGMA * tracks.ray_weights.max())
    found = solvers.motion(rays_a, rays_b, _EPIPOLAR_TOLERANCE_PX * pixel)
    return np.eye(4) if found is None else found


def refitted(samples: Sequence[Sample], lens: Lens) -> list[Sample]:
    """The same samples, as another lens sees them."""
    problems = [each.tracks.without_depth() for each in samples]
    guesses = [each.by_images.a_T_b for each in samples]
    for each in samples:
        if each.by_depth:
            problems.append(each.tracks)
            guesses.append(each.by_depth.a_T_b)
    fitted = fit_motions(problems, guesses, lens) if samples else []

    by_depth = iter(fitted[len(samples) :])
    return [
        replace(each, by_images=by_images, by_depth=each.by_depth and next(by_depth))
        for each, by_images in zip(samples, fitted, strict=False)
    ]


def _driven(start: Keyframe, end: Keyframe) -> np.ndarray | None:
    """Also across a break: odometry in too small a unit seems to jump at every frame."""
    if start.odometry is None or end.odometry is None:
        return None
    return between(start.odometry.odom_T_camera, end.odometry.odom_T_camera)


def _tracks(a: np.ndarray, b: np.ndarray, focal_px: float, scene_m: float) -> Tracks:
    """Filled up to `_POINTS` with points of no weight."""
    rays = np.zeros((2, _POINTS, 2))
    rays[:, : len(a)] = [a["ray"], b["ray"]]
    ray_weights = np.where(np.arange(_POINTS) < len(a), focal_px / _PIXEL_SIGMA, 0)

    inverse_depths = np.full((2, _POINTS), np.nan)
    inverse_depths[:, : len(a)] = [a["inverse_depth"], b["inverse_depth"]]
    inverse_depths *= scene_m
    is_known = (inverse_depths > 0) & (inverse_depths[0] > 0)
    sigmas = _DEPTH_SIGMA_SHARE * np.fmax(inverse_depths, 1)
    return Tracks(rays, ray_weights, np.where(is_known, inverse_depths, 0), is_known / sigmas)


def _located(
    rays_a: np.ndarray, rays_b: np.ndarray, inverse_depths: np.ndarray, pixel: float
) -> np.ndarray | None:
    """a_T_b from the depths in view a. `pixel` is the size of one on the plane z = 1."""
    known = inverse_depths > 0
    if known.sum() < MIN_POINTS_WITH_DEPTH:
        return None
    points = on_unit_plane(rays_a[known]) / inverse_depths[known, None]
    tolerance = _REPROJECTION_TOLERANCE_PX * pixel
    b_T_a = solvers.camera_pose(points, rays_b[known], tolerance, MIN_POINTS_WITH_DEPTH)
    return None if b_T_a is None else inverse(b_T_a)


def _of_unit_length(pose: np.ndarray) -> np.ndarray:
    return rigid(pose[:3, :3], pose[:3, 3] / max(distance_m(pose), _MIN_LENGTH))
