"""Has a candidate ever been out of sight? The keyframes that the camera has passed since tell."""

from collections.abc import Sequence

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.matching import patches
from vpr_ros.matching.candidates import FULL_INLIERS, Candidate, Query
from vpr_ros.matching.verification import verify

# The way is sampled this much travel back. A view fades quickly at first, and then slowly.
_LOOKS_BACK = (3, 6, 12, 24)
# The camera has been away from a candidate if a keyframe since has less than this share of its
# agreement with the query. Agreement along a straight street wavers by less.
_AWAY = 0.6


def stayed_in_sight(
    query: Query, candidates: Sequence[Candidate], earlier: Sequence[Query]
) -> list[bool]:
    """Whether all the way from each candidate to the query has looked like the query.

    That is so for a slow camera on a straight street, and for whatever travels with it. `earlier`
    holds the camera's queries before this one.
    """
    has_patches = query.view.patches is not None
    way = _agreements(query, _sampled(query, earlier)) if earlier else {}
    for candidate in candidates:
        is_measured = has_patches or candidate.verification
        if is_measured and candidate.keyframe.chain == query.keyframe.chain:
            by_points = candidate.inliers / FULL_INLIERS
            way[candidate.keyframe] = candidate.agreement if has_patches else by_points
    return [_has_stayed(candidate.keyframe, way) for candidate in candidates]


def _has_stayed(keyframe: Keyframe, way: dict[Keyframe, float]) -> bool:
    since = [agreement for other, agreement in way.items() if other.id > keyframe.id]
    if keyframe not in way or not since:
        return False
    return min(since) > max(_AWAY * way[keyframe], patches.NOISE_AGREEMENT)


def _sampled(query: Query, earlier: Sequence[Query]) -> list[Query]:
    behind = np.array([query.keyframe.travel - each.keyframe.travel for each in earlier])
    nearest = (earlier[int(np.abs(behind - travel).argmin())] for travel in _LOOKS_BACK)
    return list(dict.fromkeys(nearest))


def _agreements(query: Query, others: Sequence[Query]) -> dict[Keyframe, float]:
    """Without patches, the inliers stand in for them."""
    if query.view.patches is None:
        return {
            other.keyframe: verify(query.view.features, other.view.features).inliers / FULL_INLIERS
            for other in others
        }
    of_others = [other.view.patches for other in others if other.view.patches is not None]
    agreements = patches.agreements(query.view.patches, of_others).tolist()
    return {other.keyframe: each for other, each in zip(others, agreements, strict=True)}
