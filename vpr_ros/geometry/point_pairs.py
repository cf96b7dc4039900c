"""The matched points of two calibrated views, and the motions that they suggest."""

from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.core.transforms import angle_rad, apply, inverse
from vpr_ros.features.appearance import unit
from vpr_ros.features.local import LocalFeatures, is_orb
from vpr_ros.geometry import solvers
from vpr_ros.geometry.bundle import Adjustment, adjust, on_unit_plane

ALL = slice(None)

# The tolerances and counts in this file were chosen on the test sequences.
_DEPTH_SIGMAS = 3  # An inverse depth nearer to zero than this might be that of infinity.
_EPIPOLAR_TOLERANCE_PX = 1
_CELL_PX = 40  # over which points are spread

# For locating one camera among the other's points with depth.
_MIN_POINTS_TO_LOCATE = 10
_MIN_INLIERS_TO_LOCATE = 8
_REPROJECTION_TOLERANCE_PX = 3
_SETTLED_SHARE = 0.7  # With so many inliers, also by both depths, a second start finds no better.
_SAME_START_RAD = np.radians(1)  # Of two starting poses this alike, only one is refined.

# For measuring the noise of the depths.
_NOISE_ROUNDS = 2
_NOISE_MARGIN = 2  # standard deviations for each median error; 1.5 would hold for a Gaussian
_LEAST_DEPTH_NOISE = 0.1  # as a share of what is assumed for any sensor

_PLANE_TOLERANCE_PX = 2
# ORB places its corners so coarsely that its noise would pass for depth.
_ORB_PLANE_TOLERANCE_PX = 4
_PLANAR_SHARE = 0.85  # With more of the matches on one plane, the rest may just be wrong.


@dataclass(frozen=True)
class PointPairs:
    """Row n of `a` matches row n of `b`. Both are arrays of `point_type`."""

    a: np.ndarray
    b: np.ndarray
    focal_a_px: float
    focal_b_px: float

    @staticmethod
    def of(a: LocalFeatures, b: LocalFeatures, pairs: np.ndarray) -> "PointPairs":
        """`pairs` holds (N, 2) rows of a's points and of b's."""
        in_a, in_b = pairs.T
        return PointPairs(a.points[in_a], b.points[in_b], a.focal_px, b.focal_px)

    def __len__(self) -> int:
        return len(self.a)

    def only(self, rows: np.ndarray) -> "PointPairs":
        return PointPairs(self.a[rows], self.b[rows], self.focal_a_px, self.focal_b_px)

    def spread_over(self, count: int) -> "PointPairs":
        """At most so many. A crowded part of view b, such as a printed box, is thinned first."""
        if len(self) <= count:
            return self
        _, cells = np.unique(self.b["xy"] // _CELL_PX @ [1, 1j], return_inverse=True)
        by_cell = np.argsort(cells, kind="stable")
        ranks = np.arange(len(self)) - np.searchsorted(cells[by_cell], cells[by_cell])
        return self.only(np.sort(by_cell[np.argsort(ranks, kind="stable")[:count]]))

    def with_depth(self) -> np.ndarray:
        """(N,) bool: the matches that have a depth in either view."""
        return _has_depth(self.a) | _has_depth(self.b)

    def with_both_depths(self) -> np.ndarray:
        return _has_depth(self.a) & _has_depth(self.b)

    def motions_from_depth(self) -> list[Adjustment]:
        """Up to two metric motions: one starts from a's depths, and the other from b's."""
        a_T_b = _locate(self.b, self.a, self.focal_a_px)
        solutions = [] if a_T_b is None else [self._refined(a_T_b, metric=True)]
        if solutions and solutions[0].inliers.mean() >= _SETTLED_SHARE:
            return solutions

        b_T_a = _locate(self.a, self.b, self.focal_b_px)
        if b_T_a is not None and (a_T_b is None or angle_rad(b_T_a @ a_T_b) >= _SAME_START_RAD):
            solutions.append(self._refined(inverse(b_T_a), metric=True))
        return solutions

    def refined_by_depth_noise(self, solution: Adjustment) -> Adjustment:
        """Refine a metric motion again, trusting the depths as far as the two views' agree.

        Before a flat scene, only the depths tell a turn from a step sideways.
        """
        for _ in range(_NOISE_ROUNDS):
            both = self.only(solution.inliers & self.with_both_depths())
            if len(both) < _MIN_POINTS_TO_LOCATE:
                break
            in_a = apply(solution.a_T_b, _positions(both.b))
            sigmas = np.hypot(both.a["inverse_depth_sigma"], both.b["inverse_depth_sigma"])
            errors = np.abs(1 / in_a[:, 2] - both.a["inverse_depth"]) / sigmas
            share = np.clip(_NOISE_MARGIN * np.median(errors), _LEAST_DEPTH_NOISE, 1)

            trusting = replace(self, a=self.a.copy(), b=self.b.copy())
            trusting.a["inverse_depth_sigma"] *= share
            trusting.b["inverse_depth_sigma"] *= share
            solution = trusting._refined(solution.a_T_b, metric=True)
        return solution

    def leaning(self, solution: Adjustment) -> Adjustment:
        """Refine a metric motion again, as if one of the images were a rolling shutter's."""
        focal_px = (self.focal_a_px, self.focal_b_px)
        return adjust(self.a, self.b, focal_px, solution.a_T_b, metric=True, may_lean=True)

    def extent_m(self, chosen: np.ndarray) -> float:
        """How far the chosen points with a depth lie from their middle, at the median."""
        points = max((each[chosen & _has_depth(each)] for each in (self.a, self.b)), key=len)
        if not len(points):
            return 0.0
        positions = _positions(points)
        return float(np.median(np.linalg.norm(positions - np.median(positions, axis=0), axis=1)))

    def motion_from_rays(self, subset: slice = ALL) -> Adjustment | None:
        """The motion that the images alone give, with a translation of about unit length.

        It is searched for among a subset of the matches, and then refined with all of them.
        """
        a_T_b = solvers.motion(
            _rays(self.a[subset]),
            _rays(self.b[subset]),
            tolerance=_EPIPOLAR_TOLERANCE_PX / self.focal_a_px,
        )
        if a_T_b is None:
            return None
        return self._refined(a_T_b, metric=False)

    def is_planar(self) -> bool:
        """Whether one homography explains the matches.

        It also does when the camera hardly moved, or only turned.
        """
        tolerance_px = _ORB_PLANE_TOLERANCE_PX if is_orb(self.a) else _PLANE_TOLERANCE_PX
        tolerance = tolerance_px / self.focal_a_px
        on_plane = solvers.plane_inliers(_rays(self.a), _rays(self.b), tolerance)
        return bool(on_plane.sum() > _PLANAR_SHARE * len(self))

    def spread_rad(self) -> float:
        """The standard deviation of the rays' directions in view a.

        It is the geometric mean of those along their widest and their narrowest extent.
        """
        directions = unit(on_unit_plane(self.a["ray"]))
        variances = np.linalg.eigvalsh(np.cov(directions.T))
        _, narrowest, widest = variances.clip(0)
        return float((narrowest * widest) ** 0.25)

    def _refined(self, a_T_b: np.ndarray, metric: bool) -> Adjustment:
        focal_px = (self.focal_a_px, self.focal_b_px)
        return adjust(self.a, self.b, focal_px, a_T_b, metric)


def _rays(points: np.ndarray) -> np.ndarray:
    return points["ray"].astype(float)


def _has_depth(points: np.ndarray) -> np.ndarray:
    return points["inverse_depth"] > _DEPTH_SIGMAS * points["inverse_depth_sigma"]


def _positions(points: np.ndarray) -> np.ndarray:
    """(N, 3), of points that have a depth."""
    return on_unit_plane(points["ray"]) / points["inverse_depth"][:, None]


def _locate(structure: np.ndarray, seen: np.ndarray, focal_px: float) -> np.ndarray | None:
    """seen_T_structure, from the points of `structure` that have a depth."""
    usable = _has_depth(structure)
    if usable.sum() < _MIN_POINTS_TO_LOCATE:
        return None

    return solvers.camera_pose(
        _positions(structure[usable]),
        _rays(seen)[usable],
        tolerance=_REPROJECTION_TOLERANCE_PX / focal_px,
        min_inliers=_MIN_INLIERS_TO_LOCATE,
    )
