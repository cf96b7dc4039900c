"""Verification with local features: how many matches does one camera motion explain?"""

from dataclasses import dataclass

import numpy as np

from vpr_ros.features.appearance import unit
from vpr_ros.features.local import LocalFeatures
from vpr_ros.matching import solvers

_RATIO = 0.85
_MIN_MATCHES = 12
_STILL_PX = 1.5
_EPIPOLAR_PX = 1.5


@dataclass(frozen=True)
class Verification:
    pairs: np.ndarray  # (N, 2) plausible matches: index in the query, index in the match
    inliers: int = 0
    zoom: float = 0.0  # |log| of how much larger the scene appears in one view than in the other


def match_features(query: LocalFeatures, match: LocalFeatures, ratio: float = _RATIO) -> np.ndarray:
    """Mutual, distinctive matches that agree on the turn and change of scale, and are not fixed to the camera."""
    none = np.zeros((0, 2), int)
    if min(len(query.points), len(match.points)) < _MIN_MATCHES:
        return none
    similarity = unit(query.descriptors) @ unit(match.descriptors).T
    rows, best = np.arange(len(similarity)), similarity.argmax(1)
    top = similarity[rows, best]
    mutual = top >= similarity.max(0)[best]
    similarity[rows, best] = 0
    pairs = np.column_stack([rows, best])[mutual & (1 - top < ratio**2 * (1 - similarity.max(1)))]

    a, b = query.points[pairs[:, 0]], match.points[pairs[:, 1]]
    still = np.linalg.norm(a["xy"] - b["xy"], axis=1) < _STILL_PX
    if still.any() and not _is_same_picture(a["xy"][still], query.points["xy"]):
        pairs, a, b = pairs[~still], a[~still], b[~still]
    if len(pairs) < _MIN_MATCHES:
        return none

    turn = np.radians(a["angle_deg"].astype(np.float32) - b["angle_deg"])
    growth = np.log(a["size"].astype(np.float32) / b["size"])
    heading = np.column_stack([np.cos(turn), np.sin(turn)])
    alike = (heading @ heading.T > np.cos(np.radians(30))) & (
        np.abs(growth[:, None] - growth) < 0.55
    )
    pairs = pairs[alike[alike.sum(1).argmax()]]
    # One corner often gives several keypoints; it is one piece of evidence.
    return pairs[
        np.unique(np.rint(query.points["xy"][pairs[:, 0]]) @ [1, 4096], return_index=True)[1]
    ]


def _is_same_picture(still: np.ndarray, everything: np.ndarray) -> bool:
    """Whether unmoved matches fill the view, as when the camera is exactly where it was; an overlay fills a part."""
    occupied, matched = (len(np.unique(xy // 25 @ [1, 4096])) for xy in (everything, still))
    return matched >= max(0.6 * occupied, 30)


def verify(query: LocalFeatures, match: LocalFeatures) -> Verification:
    pairs = match_features(query, match)
    if len(pairs) < _MIN_MATCHES:
        return Verification(pairs)
    a, b = query.points[pairs[:, 0]], match.points[pairs[:, 1]]
    if query.focal_px and match.focal_px:
        xy_a, xy_b = (
            a["ray"].astype(float) * query.focal_px,
            b["ray"].astype(float) * match.focal_px,
        )
    else:
        xy_a, xy_b = a["xy"].astype(float), b["xy"].astype(float)
    inliers = (
        np.linalg.norm(xy_a - xy_b, axis=1) < _STILL_PX
    )  # No motion is a motion too, but no F describes it.
    if inliers.mean() < 0.8:
        inliers = solvers.epipolar_inliers(xy_a, xy_b, _EPIPOLAR_PX)
    if inliers.sum() < 8:
        return Verification(pairs)
    spread_a, spread_b = (
        np.median(np.linalg.norm(xy - xy.mean(0), axis=1)) + 1
        for xy in (xy_a[inliers], xy_b[inliers])
    )
    zoom = (
        spread_a
        / spread_b
        * (match.focal_px / query.focal_px if query.focal_px and match.focal_px else 1)
    )
    return Verification(pairs, int(inliers.sum()), abs(float(np.log(zoom))))
