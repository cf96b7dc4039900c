"""Compares a query with the keyframes that the camera has just passed.

They show what a true match would get in this light, what a place that merely looks alike gets, and
whether a candidate has ever been out of sight.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.candidates import FULL_INLIERS, Candidate, Query
from vpr_ros.features.appearance import unit
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.matching import patches
from vpr_ros.matching.verification import Verification, verify

# The way is sampled this much travel back. A view fades quickly at first, and then slowly.
_LOOKS_BACK = (3, 6, 12, 24)
_WELL_BEHIND = 2 * SAME_PLACE  # travel after which a recent keyframe no longer shows this place
# The camera has been away from a candidate if a keyframe since has less than this share of its
# agreement with the query. Agreement along a straight street wavers by less.
_AWAY = 0.6
_NOISE_AGREEMENT = 0.018  # what unrelated views reach


@dataclass(frozen=True)
class Hindsight:
    neighbour_inliers: int  # with the previous keyframe
    neighbour_agreement: float
    agreements: dict[Keyframe, float]  # of some recent keyframes with the query
    passed_agreement: float  # the best of those that lie well behind

    def stayed_in_sight(self, query: Query, candidates: Sequence[Candidate]) -> list[bool]:
        """Whether all the way from each candidate to the query has looked like the query.

        That is so for a slow camera on a straight street, and for whatever travels with it.
        """
        has_patches = query.view.patches is not None
        way = dict(self.agreements)
        for candidate in candidates:
            is_measured = has_patches or candidate.verification
            if is_measured and candidate.keyframe.chain == query.keyframe.chain:
                by_points = candidate.inliers / FULL_INLIERS
                way[candidate.keyframe] = candidate.agreement if has_patches else by_points
        return [_stayed_in_sight(candidate.keyframe, way) for candidate in candidates]


def _stayed_in_sight(keyframe: Keyframe, way: dict[Keyframe, float]) -> bool:
    since = [agreement for other, agreement in way.items() if other.id > keyframe.id]
    if keyframe not in way or not since:
        return False
    return min(since) > max(_AWAY * way[keyframe], _NOISE_AGREEMENT)


def look_back(query: Query, recent: Sequence[Query], neighbour: Verification) -> Hindsight:
    """`recent` holds the camera's queries before this one, oldest first.

    `neighbour` compares the query with the last of them.
    """
    if not recent:
        return Hindsight(0, 0.0, {}, 0.0)
    behind = np.array([query.keyframe.travel - each.keyframe.travel for each in recent])
    sampled = [recent[int(np.abs(behind - travel).argmin())] for travel in _LOOKS_BACK]
    passed = [each for each, travel in zip(recent, behind, strict=True) if travel > _WELL_BEHIND]

    agreements = _agreements(
        query, list(dict.fromkeys([recent[-1], *sampled, *_most_alike(query, passed)]))
    )
    passed_agreement = max((agreements.get(each.keyframe, 0.0) for each in passed), default=0.0)
    return Hindsight(
        neighbour.inliers, agreements[recent[-1].keyframe], agreements, passed_agreement
    )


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


def _most_alike(query: Query, others: Sequence[Query]) -> list[Query]:
    if query.descriptor is None or not others:
        return []
    cosines = unit(np.array([each.descriptor for each in others])) @ unit(query.descriptor)
    return [others[int(cosines.argmax())]]
