"""Matches for keyframes whose own match is weak, but lies in step between two closures."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.candidates import NOISE_AGREEMENT, Candidate, Comparisons
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.maps.topology import SAME_PLACE, Topology

# These numbers were chosen on the test sequences.
HEADING_FROM = 4  # closures before a gap that show which way the camera was going
_SLACK = 1.1  # travel by which a match may miss its expected place: just over one keyframe
_GAP_PER_SLACK = 5  # It may miss by a fifth of the gap's length too.
# The way through the map must be about as long as the camera's way across the gap.
_SHORTEST_WAY = 0.4
_LONGEST_WAY = 2
_SPARE_WAY = 1  # one keyframe more, since the two passes took theirs at different spots
# A match must still be a little better than noise, and not much worse than a rival place.
_MIN_AGREEMENT = 1.5 * NOISE_AGREEMENT
_MIN_CONTRAST = -0.5


@dataclass(frozen=True)
class Gap:
    """Queries without a closure, between two that have one."""

    queries: Sequence[Comparisons]
    first: Keyframe  # the query before the gap
    last: Keyframe  # the query after it
    start: Keyframe  # the match of `first`
    end: Keyframe  # the match of `last`
    came_from: Keyframe  # the match of a closure a little before `first`

    @property
    def travel(self) -> float:
        return self.last.travel - self.first.travel


def gaps_between(
    queries: Sequence[Comparisons], matches: Mapping[Comparisons, Keyframe]
) -> Iterator[Gap]:
    """`matches` holds the match of each query that has a closure."""
    closed = [position for position, query in enumerate(queries) if query in matches]
    for number, (first, last) in enumerate(itertools.pairwise(closed)):
        if last == first + 1:
            continue
        earlier = closed[max(number - HEADING_FROM, 0)]
        yield Gap(
            queries=queries[first + 1 : last],
            first=queries[first].query.keyframe,
            last=queries[last].query.keyframe,
            start=matches[queries[first]],
            end=matches[queries[last]],
            came_from=matches[queries[earlier]],
        )


def map_continues_across(places: PlaceMap, gap: Gap) -> bool:
    """Whether the map runs across a gap in the camera's direction, with no frames missing."""
    ends = places.topology.on_one_chain(gap.start, gap.end)
    if ends is None:
        return False
    start, end = ends
    heading = places.topology.offset(gap.came_from, gap.start) or 0
    if (end.travel - start.travel) * heading < 0:
        return False
    way = places.between(start, end)
    return all(b.travel - a.travel <= SAME_PLACE for a, b in itertools.pairwise(way))


def match_in_step(topology: Topology, gap: Gap, comparisons: Comparisons) -> Candidate | None:
    """The best of a query's candidates that lie as far along the gap as the query does."""
    travelled = comparisons.query.keyframe.travel - gap.first.travel
    fraction = travelled / max(gap.travel, 1e-9)
    fitting = [
        candidate
        for candidate in comparisons
        if candidate.agreement >= _MIN_AGREEMENT
        and candidate.contrast > _MIN_CONTRAST
        and _is_in_step(topology, gap, candidate.keyframe, fraction)
    ]
    return max(fitting, key=lambda candidate: candidate.quality, default=None)


def _is_in_step(topology: Topology, gap: Gap, keyframe: Keyframe, fraction: float) -> bool:
    from_start = topology.offset(gap.start, keyframe)
    way = topology.offset(gap.start, gap.end)
    if from_start is not None and way is not None and _is_about_as_long(way, gap.travel):
        return abs(from_start - fraction * way) <= _SLACK + abs(way) / _GAP_PER_SLACK

    # The two ends may lie on different passes. A single query between them must be beside one.
    offsets = [from_start, topology.offset(gap.end, keyframe)]
    is_beside = any(offset is not None and abs(offset) <= _SLACK for offset in offsets)
    return len(gap.queries) == 1 and is_beside


def _is_about_as_long(way: float, travel: float) -> bool:
    return _SHORTEST_WAY * travel <= abs(way) <= _LONGEST_WAY * travel + _SPARE_WAY
