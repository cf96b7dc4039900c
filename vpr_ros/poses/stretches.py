"""A whole map's landmarks, followed along each camera's way, one stretch at a time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from vpr_ros.core.keyframe import Chain, Keyframe
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.geometry import solvers
from vpr_ros.geometry.tracks import Landmarks, Sightings, follow, triangulate
from vpr_ros.maps.map_file import MapFile
from vpr_ros.matching.verification import match_features

_STRETCH_KEYFRAMES = 200  # bounds the memory
_MIN_MATCHES = 20  # Fewer may be chance.
_EPIPOLAR_PX = 1.5
# A map's poses are less exact than a keypoint, so a landmark may miss by this many times more.
_POSE_ERROR_FACTOR = 4
_MAX_SIGMA_SHARE = 0.2  # of a landmark's inverse depth, with that error


@dataclass(frozen=True)
class Stretch:
    keyframes: list[Keyframe]
    views: list[View]
    sightings: Sightings  # Each landmark has at least two.
    positions: np.ndarray  # (L, 3), in the map's frame
    fitting_share: float  # of all points that were followed: those that fit the map's poses


def stretches(file: MapFile, pose_error_factor: float = _POSE_ERROR_FACTOR) -> Iterator[Stretch]:
    """Of the keyframes that have a pose, a calibration and sound sensors.

    A stretch begins with the keyframe that the one before it ends with.
    """
    chains: dict[Chain, list[Keyframe]] = defaultdict(list)
    for keyframe in file.keyframes:
        is_sound = not any(fault.covers(keyframe) for fault in file.faults)
        if keyframe in file.poses and file.has_view(keyframe) and is_sound:
            chains[keyframe.chain].append(keyframe)

    for chain in chains.values():
        for start in range(0, len(chain) - 1, _STRETCH_KEYFRAMES):
            views = _calibrated_views(file, chain[start : start + _STRETCH_KEYFRAMES + 1])
            if len(views) > 1:
                yield _stretch(file, views, pose_error_factor)


def _calibrated_views(file: MapFile, keyframes: list[Keyframe]) -> dict[Keyframe, View]:
    """A node that writes the map may have dropped a view meanwhile."""
    stored = {each: file.view_bytes(each) for each in keyframes}
    views = {each: View.from_bytes(data) for each, data in stored.items() if data}
    return {each: view for each, view in views.items() if view.features.focal_px}


def _stretch(file: MapFile, views: dict[Keyframe, View], pose_error_factor: float) -> Stretch:
    features = [view.features for view in views.values()]
    matches = {(n, n + 1): _matched(*both) for n, both in enumerate(pairwise(features))}
    sightings = follow(features, matches).matched()

    map_T_views = np.array([file.poses[each].map_T_camera for each in views])
    landmarks = _triangulated(sightings, map_T_views, pose_error_factor)
    is_kept = landmarks.has_depth_within(_MAX_SIGMA_SHARE * pose_error_factor / _POSE_ERROR_FACTOR)
    kept = sightings.only(is_kept[sightings.landmark])
    positions = landmarks.positions(map_T_views)[is_kept]
    fitting_share = landmarks.is_sound.sum() / max(len(is_kept), 1)
    return Stretch(list(views), list(views.values()), kept, positions, fitting_share)


def _triangulated(sightings: Sightings, map_T_views: np.ndarray, factor: float) -> Landmarks:
    widened = sightings.sigmas * [factor, factor, 1]
    return triangulate(replace(sightings, sigmas=widened), map_T_views)


def _matched(a: LocalFeatures, b: LocalFeatures) -> np.ndarray:
    """(N, 2) rows of the points that fit one motion."""
    pairs = match_features(a, b)
    if len(pairs) < _MIN_MATCHES:
        return pairs[:0]
    pixels_a = a.points["ray"][pairs[:, 0]].astype(float) * a.focal_px
    pixels_b = b.points["ray"][pairs[:, 1]].astype(float) * b.focal_px
    inliers = pairs[solvers.epipolar_inliers(pixels_a, pixels_b, _EPIPOLAR_PX)]
    return inliers if len(inliers) >= _MIN_MATCHES else pairs[:0]
