"""Closures for keyframes whose own match is weak, but lies in step between two accepted ones."""

import itertools
from collections.abc import Iterator, Sequence

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.candidates import NOISE_AGREEMENT, SAME_PLACE, Candidate
from vpr_ros.decision.sequence_filter import Query
from vpr_ros.maps.place_map import PlaceMap

_SLACK = 1.1  # travel
HEADING_FROM = 4  # closures before a gap that show which way the camera was going


def bridges(
    places: PlaceMap, queries: Sequence[Query], max_gap: int
) -> Iterator[tuple[Query, Candidate]]:
    """Matches for the unsettled queries in gaps of at most `max_gap` between queries with closures."""
    closed = [(number, query.match) for number, query in enumerate(queries) if query.match]
    for pair, ((first, start), (last, end)) in enumerate(itertools.pairwise(closed)):
        gap = [query for query in queries[first + 1 : last] if not query.settled]
        if not gap or last - first > max_gap + 1:
            continue
        alone, before = last - first == 2, closed[max(pair - HEADING_FROM, 0)][1]
        if not alone and not _leads_on(places, before, start, end):
            continue
        span = queries[last].keyframe.travel - queries[first].keyframe.travel
        for query in gap:
            fraction = (query.keyframe.travel - queries[first].keyframe.travel) / max(span, 1e-9)
            fitting = [
                candidate
                for candidate in query.candidates
                if _in_step(candidate.keyframe, start, end, fraction, span, alone)
                and candidate.agreement >= 1.5 * NOISE_AGREEMENT
                and candidate.contrast > -0.5
            ]
            if fitting:
                yield query, max(fitting, key=lambda candidate: candidate.quality)


def _leads_on(places: PlaceMap, before: Keyframe, start: Keyframe, end: Keyframe) -> bool:
    """Whether the map runs from `start` to `end` in the direction that the camera had, and with no frames missing."""
    length = start.offset_to(end)
    if length is None or length * (before.offset_to(start) or 0) < 0:
        return False
    ends = itertools.product(
        *(filter(None, (keyframe, keyframe.anchor)) for keyframe in (start, end))
    )
    way = places.between(
        *next((a, b) for a, b in ends if a.chain == b.chain and b.travel - a.travel == length)
    )
    return all(b.travel - a.travel <= SAME_PLACE for a, b in itertools.pairwise(way))


def _in_step(
    keyframe: Keyframe, start: Keyframe, end: Keyframe, fraction: float, span: float, alone: bool
) -> bool:
    offset, length = start.offset_to(keyframe), start.offset_to(end)
    if offset is not None and length is not None and 0.4 * span <= abs(length) <= 2 * span + 1:
        return abs(offset - fraction * length) <= _SLACK + abs(length) / 5
    # The two ends may lie on different passes. A single keyframe between them must then be right beside one.
    return alone and any(
        gap is not None and abs(gap) <= _SLACK for gap in (offset, end.offset_to(keyframe))
    )
