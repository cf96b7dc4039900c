"""Offline detection: after the online pass, grow each confirmed loop backwards in time and across its gaps."""

import itertools

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.bridging import HEADING_FROM
from vpr_ros.decision.closing import Closer
from vpr_ros.decision.search import Search
from vpr_ros.decision.sequence_filter import Query
from vpr_ros.maps.place_map import PlaceMap

_MAX_GAP = 15  # keyframes


def look_both_ways(
    config: Config, places: PlaceMap, limits: dict[Keyframe, int], closures: list[Closure]
) -> list[Closure]:
    """Further closures, given those that the online pass found. None of those is withdrawn.

    `limits` holds the keyframes to look at, each with the id from which others were too recent for it. Each pass's own
    similarities (its travel) say how far along a gap a keyframe lies, and so where its match must be.
    """
    matches, search, added = (
        {closure.query: closure.match for closure in reversed(closures)},
        Search(config, places),
        [],
    )
    for _, chain in itertools.groupby(
        sorted(limits, key=lambda k: (k.chain, k.id)), key=lambda k: k.chain
    ):
        stream = list(chain)
        for first, last in itertools.pairwise(
            [-1, *(n for n, keyframe in enumerate(stream) if keyframe in matches)]
        ):
            gap = [
                keyframe
                for keyframe in stream[max(first + 1, last - _MAX_GAP) : last]
                if keyframe.has_view
            ]
            queries = [
                Query(keyframe, places.view(keyframe), None, 1.0, limits[keyframe])
                for keyframe in gap
            ]
            closer = Closer(config, places, search, queries)
            added += closer.look_back(queries, matches[stream[last]])
            if queries and first >= 0 and last - first <= _MAX_GAP + 1:
                ends, reach = (stream[first], stream[last]), range(-len(gap) - 2, len(gap) + 3)
                for query in queries:
                    search.revisit(
                        query,
                        [
                            keyframe
                            for end in ends
                            for keyframe in places.along(matches[end], reach)
                        ],
                        1,
                    )
                closed = [
                    k
                    for k in (*stream[max(first - HEADING_FROM, 0) : first], *ends)
                    if k in matches
                ]
                *start, end = (
                    Query(k, queries[0].view, None, 1.0, 0, settled=True, match=matches[k])
                    for k in closed
                )
                added += closer.bridge([*start, *queries, end], _MAX_GAP)
    for closure in added:
        places.file.add_closure(closure)
    return added
