"""Offline detection: after the online pass, grow each confirmed loop backwards in time and across its gaps."""

import itertools

from vpr_ros.config import Config
from vpr_ros.detector import Detector
from vpr_ros.maps.keyframe import Closure, Keyframe
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.retrieval.bridging import bridges
from vpr_ros.retrieval.sequence_filter import Query

_MAX_GAP = 15  # keyframes


def look_both_ways(
    config: Config, places: PlaceMap, keyframes: list[Keyframe], closures: list[Closure]
) -> list[Closure]:
    """Further closures for `keyframes`, given those that the online pass found. None of those is withdrawn.

    Each pass's own similarities (its travel) say how far along a gap a keyframe lies, and so where its match must be.
    """
    matches = {closure.query: closure.match for closure in reversed(closures)}
    added: list[Closure] = []
    for _, chain in itertools.groupby(sorted(keyframes, key=lambda k: (k.chain, k.id)), key=lambda k: k.chain):
        stream = list(chain)
        closed = [number for number, keyframe in enumerate(stream) if keyframe in matches]
        for first, last in itertools.pairwise([-1, *closed]):
            gap = [keyframe for keyframe in stream[max(first + 1, last - _MAX_GAP) : last] if keyframe.has_view]
            start = stream[first] if first >= 0 and last - first <= _MAX_GAP + 1 else None
            if gap:
                added += _fill(config, places, start, gap, stream[last], matches)
    for closure in added:
        places.file.add_closure(closure)
    return added


def _fill(
    config: Config,
    places: PlaceMap,
    start: Keyframe | None,
    gap: list[Keyframe],
    end: Keyframe,
    matches: dict[Keyframe, Keyframe],
) -> list[Closure]:
    detector, closures = Detector(config, places), []
    queries: list[Query] = []
    guide: Keyframe | None = matches[end]
    for keyframe in reversed(gap):
        near = [*places.along(guide, range(-3, 4))] if guide else []
        if start:
            near += [k for e in (start, end) for k in places.along(matches[e], range(-len(gap) - 2, len(gap) + 3))]
        query = detector.compare(keyframe, [k for k in dict.fromkeys(near) if _is_old_enough(config, keyframe, k)])
        queries.insert(0, query)
        # Walk back for as long as local features vouch for each keyframe in turn.
        best = max(query.candidates, key=lambda candidate: candidate.inliers, default=None)
        step = guide.offset_to(best.keyframe) if guide and best else None
        guide = None
        if best and step is not None and abs(step) <= 3 and detector.is_close_view(best, advancing=False):
            closures += detector.settle(query, best)
            guide = query.match
    if start:
        ends = [Query(keyframe, queries[0].view, 1, settled=True, match=matches[keyframe]) for keyframe in (start, end)]
        for query, candidate in bridges([ends[0], *queries, ends[1]], _MAX_GAP):
            closures += detector.settle(query, candidate)
    return closures


def _is_old_enough(config: Config, query: Keyframe, match: Keyframe) -> bool:
    if query.session is not match.session:
        return match.id < query.id
    return query.stamp_ns - match.stamp_ns > config.exclude_recent_s * 1e9
