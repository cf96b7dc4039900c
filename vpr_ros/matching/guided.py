"""Matches points across light and seasons, where their descriptors fail.

The patches say roughly where each keypoint of either view must be in the other, and a template of
the grey image finds it there. The numbers in this file were chosen on the test sequences.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.geometry import solvers
from vpr_ros.geometry.point_pairs import PointPairs
from vpr_ros.matching import templates
from vpr_ros.matching.patches import alignment
from vpr_ros.matching.verification import position_numbers

FAILED_BELOW_INLIERS = 30  # Descriptors that give fewer seldom give a pose.
WEAK_SHARE = 0.08  # of the points that are looked for: the inliers of a weak true match
RELIGHTINGS = (0.1, 0.22)  # from the same light to another

_CELL_PX = 14  # One point is taken from each. Nearer ones would share most of their template.
_BORDER_PX = 4
_MIN_MATCHES = 12
_EPIPOLAR_PX = 1.5
_AFFINE_PX = 4  # Matches this near one affine map make the alignment of a second search.
_LIGHT_WINDOW_PX = (41, 41)  # wide enough that a rough alignment will do
_DARK = 8.0  # grey levels added before a logarithm, which would else make much of noise
_SIZE_PX = 6  # A template is placed as exactly as a keypoint of this size.

# A search in a small window finds something by chance. So a match counts only if others have moved
# alike that are near it, but not so near that they share its template.
_MIN_SUPPORTERS = 2
_SUPPORTERS_BETWEEN_PX = (16, 60)
_ALIKE_PX = 4

# A point takes its depth from a plane through the keypoints around it, if they lie on one.
_DEPTH_NEIGHBOURS = 6
_DEPTH_REACH_PX = 20
_MAX_DEPTH_MISFIT = 0.05  # as a share of the inverse depth
_LEVELNESS = np.diag([25, 25, 0])  # in px²; it holds the slope where the keypoints lie on a line


@dataclass(frozen=True)
class GuidedMatches:
    """Row n of one array matches row n of the other. Both are (N, 2) pixels of a working image."""

    in_query: np.ndarray
    in_match: np.ndarray
    searched: int  # points that were looked for
    inliers: int = 0  # that one camera motion explains
    # How differently the two are lit: under 0.15 at one time of day, and about 0.35 at night.
    relighting: float = math.nan

    def paired(self, query: View, match: View) -> PointPairs:
        """With rays and depths, for views that both have a calibration. The match is view a."""
        a = _points_at(self.in_match, match)
        b = _points_at(self.in_query, query)
        pairs = PointPairs(a, b, match.features.focal_px, query.features.focal_px)
        return pairs.only(np.isfinite(a["ray"] + b["ray"]).all(1))


def guided_matches(query: View, match: View) -> GuidedMatches | None:
    """None unless both views have patches and a grey image."""
    if not (query.grey and match.grey) or query.patches is None or match.patches is None:
        return None
    affine = alignment(match.patches, query.patches)
    to_query = _to_pixels(query.grey.size) @ affine @ np.linalg.inv(_to_pixels(match.grey.size))
    return _search(query, match, to_query[:2])


def searched_again(query: View, match: View, first: GuidedMatches) -> GuidedMatches:
    """The first matches align the images better than the patches did, and so find more."""
    if len(first.in_query) < _MIN_MATCHES:
        return first
    to_query, _ = cv2.estimateAffine2D(
        first.in_match, first.in_query, ransacReprojThreshold=_AFFINE_PX
    )
    if to_query is None:
        return first
    return max(first, _search(query, match, to_query), key=lambda matches: matches.inliers)


def _search(query: View, match: View, to_query: np.ndarray) -> GuidedMatches:
    """`to_query` is a (2, 3) affine map from the match's pixels to the query's."""
    assert query.grey and match.grey
    query_xy = _mapped(cv2.invertAffineTransform(to_query), query.features.points["xy"])
    xy = _in_turns(match.features.points["xy"], query_xy)
    is_shared = _is_inside(xy, match.grey.size) & _is_inside(_mapped(to_query, xy), query.grey.size)
    xy = _spread_out(xy[is_shared])
    no_matches = GuidedMatches(xy[:0], xy[:0], searched=len(xy))
    if len(xy) < _MIN_MATCHES:
        return no_matches

    aligned = cv2.warpAffine(
        query.grey.pixels(),
        to_query,
        match.grey.size,
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    pixels = match.grey.pixels()
    relighting = _relighting(pixels, aligned, xy)
    found = templates.find(pixels, aligned, xy)
    in_query = _mapped(to_query, found)
    is_kept = _is_inside(in_query, query.grey.size)
    is_kept[is_kept] = _is_supported(xy[is_kept], found[is_kept])
    if is_kept.sum() < _MIN_MATCHES:
        return replace(no_matches, relighting=relighting)

    inliers = solvers.epipolar_inliers(xy[is_kept], in_query[is_kept], _EPIPOLAR_PX)
    return GuidedMatches(in_query[is_kept], xy[is_kept], len(xy), int(inliers.sum()), relighting)


def _relighting(a: np.ndarray, b: np.ndarray, xy: np.ndarray) -> float:
    """The median change in the logarithm of the brightness around these spots, but for exposure."""
    columns, rows = xy.astype(int).T
    of_a, of_b = (cv2.blur(each, _LIGHT_WINDOW_PX)[rows, columns] + _DARK for each in (a, b))
    changes = np.log(of_a / of_b)
    return float(np.median(np.abs(changes - np.median(changes))))


def _to_pixels(size: tuple[int, int]) -> np.ndarray:
    """From the coordinates of an `alignment`."""
    width, height = size
    return np.array([[width, 0, (width - 1) / 2], [0, height, (height - 1) / 2], [0, 0, 1]])


def _mapped(affine: np.ndarray, xy: np.ndarray) -> np.ndarray:
    return xy @ affine[:, :2].T + affine[:, 2]


def _is_inside(xy: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """False for NaN."""
    return np.all((xy >= _BORDER_PX) & (xy < np.subtract(size, _BORDER_PX)), axis=1)


def _in_turns(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The first row of each, then the second of each, and so on."""
    ranks = np.concatenate([np.arange(len(a)), np.arange(len(b))])
    return np.concatenate([a, b])[np.argsort(ranks, kind="stable")]


def _spread_out(xy: np.ndarray) -> np.ndarray:
    """The first point of each cell."""
    _, firsts = np.unique(position_numbers(xy // _CELL_PX), return_index=True)
    return xy[np.sort(firsts)[: templates.MAX_TEMPLATES]]


def _is_supported(xy: np.ndarray, found: np.ndarray) -> np.ndarray:
    nearest_px, furthest_px = _SUPPORTERS_BETWEEN_PX
    apart_px = cdist(xy, xy)
    shifts = found - xy
    are_around = (apart_px > nearest_px) & (apart_px < furthest_px)
    return (are_around & (cdist(shifts, shifts) < _ALIKE_PX)).sum(1) >= _MIN_SUPPORTERS


def _points_at(xy: np.ndarray, view: View) -> np.ndarray:
    """An array of point_type."""
    assert view.grey and view.grey.calibration
    points = np.zeros(len(xy), view.features.points.dtype)
    points["xy"] = xy
    points["size"] = _SIZE_PX
    points["ray"] = view.grey.calibration.normalize(xy)
    points["inverse_depth"], points["inverse_depth_sigma"] = _depths_at(xy, view.features)
    return points


def _depths_at(xy: np.ndarray, features: LocalFeatures) -> tuple[np.ndarray, np.ndarray]:
    """Inverse depths and their sigmas, NaN where unknown."""
    known = features.points[features.points["inverse_depth"] > 0]
    if len(known) < _DEPTH_NEIGHBOURS:
        return np.full(len(xy), np.nan), np.full(len(xy), np.nan)
    distances_px, nearest = KDTree(known["xy"]).query(xy, _DEPTH_NEIGHBOURS)
    around = known[nearest]

    # Over a flat surface, the inverse depth is linear in the pixels.
    offsets = np.insert(around["xy"] - xy[:, None], 2, 1, axis=-1)
    transposed = offsets.swapaxes(1, 2)
    values = around["inverse_depth"][..., None]
    planes = np.linalg.solve(transposed @ offsets + _LEVELNESS, transposed @ values)
    inverse_depth = planes[:, 2, 0]
    misfit = np.abs(offsets @ planes - values).max((1, 2))

    is_near = distances_px[:, 0] < _DEPTH_REACH_PX
    is_flat = misfit < _MAX_DEPTH_MISFIT * inverse_depth
    sigma = np.hypot(around["inverse_depth_sigma"][:, 0], misfit)
    return np.where(is_near & is_flat, inverse_depth, np.nan), sigma
