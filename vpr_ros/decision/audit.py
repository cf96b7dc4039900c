"""How well odometry has agreed with the motion that the images show between keyframes."""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakSet

import numpy as np

from vpr_ros.core.closure import PoseKind
from vpr_ros.core.transforms import between, difference, distance_m
from vpr_ros.decision.candidates import Query
from vpr_ros.decision.triangulation import has_depth
from vpr_ros.matching.pose import relative_pose
from vpr_ros.matching.verification import match_features

_MIN_SAMPLES = 6  # With fewer, their scatter says little.
_MAX_SAMPLES = 40
_FIRST_POSES = 12  # for each keyframe, until there are enough samples. Each takes some 10 ms.
_MIN_BASELINE_M = 0.1  # Over less, the images' own error hides any drift.
_MEDIAN_SIGMAS = 1.86  # a median's standard error, in median deviations over the root of the count
_BOUND_SIGMAS = 2


@dataclass(frozen=True)
class Bounds:
    """Between which the size of a steady error lies."""

    least: float = 0.0
    most: float = math.inf


class Audit:
    def __init__(self) -> None:
        self.heading_rad_per_m = Bounds()
        self.scale = Bounds()  # as a share of odometry's distance
        self._headings: deque[float] = deque(maxlen=_MAX_SAMPLES)
        self._scales: deque[float] = deque(maxlen=_MAX_SAMPLES)
        self._examined: WeakSet[Query] = WeakSet()

    def examine(self, queries: Sequence[Query]) -> None:
        """Measure the latest few motions that have not been measured. `queries` are consecutive."""
        needs_depth = has_depth(queries[-1].view.features)  # It gives the better poses.
        motions = [
            (start, end)
            for start, end in itertools.pairwise(queries)
            if end not in self._examined and _is_measurable(start, end, needs_depth)
        ]
        count = _FIRST_POSES if len(self._headings) < _MAX_SAMPLES else 1
        for start, end in motions[-count:]:
            self._examined.add(end)
            self._compare(start, end)
        self.heading_rad_per_m = _bounds(self._headings)
        self.scale = _bounds(self._scales)

    def _compare(self, start: Query, end: Query) -> None:
        pairs = match_features(end.view.features, start.view.features)
        seen = relative_pose(end.view.features, start.view.features, pairs)
        if seen.kind is PoseKind.NONE:
            return
        assert start.keyframe.odometry and end.keyframe.odometry
        odom_T_start = start.keyframe.odometry.odom_T_camera
        driven = between(odom_T_start, end.keyframe.odometry.odom_T_camera)
        driven_m = distance_m(driven)

        turn = difference(seen.match_T_query, driven)[3:]
        self._headings.append(float(turn @ _vertical(start)) / driven_m)
        if seen.kind is PoseKind.METRIC:
            self._scales.append(1 - distance_m(seen.match_T_query) / driven_m)


def _vertical(query: Query) -> np.ndarray:
    """In the optical frame. Where odometry has no up axis, the image is taken to be upright."""
    keyframe = query.keyframe
    if keyframe.odometry and keyframe.has_up_axis:
        return keyframe.odometry.odom_T_camera[2, :3]
    return np.array([0, -1, 0])


def _is_measurable(start: Query, end: Query, needs_depth: bool) -> bool:
    a = start.keyframe.odometry
    b = end.keyframe.odometry
    if a is None or b is None or a.segment != b.segment or not end.view.features.focal_px:
        return False
    if needs_depth and not (has_depth(start.view.features) and has_depth(end.view.features)):
        return False
    return distance_m(between(a.odom_T_camera, b.odom_T_camera)) >= _MIN_BASELINE_M


def _bounds(errors: Sequence[float]) -> Bounds:
    if len(errors) < _MIN_SAMPLES:
        return Bounds()
    median = float(np.median(errors))
    deviation = float(np.median(np.abs(np.array(errors) - median)))
    margin = _BOUND_SIGMAS * _MEDIAN_SIGMAS * deviation / math.sqrt(len(errors))
    return Bounds(max(abs(median) - margin, 0.0), abs(median) + margin)
