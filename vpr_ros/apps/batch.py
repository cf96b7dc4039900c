"""After the online pass, grows each confirmed loop backwards in time and across its gaps."""

import itertools
from collections.abc import Iterator

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.bridging import HEADING_FROM
from vpr_ros.decision.candidates import Comparisons, Query
from vpr_ros.decision.closing import Closer
from vpr_ros.decision.rules import Rules
from vpr_ros.decision.search import Search
from vpr_ros.features.view import View
from vpr_ros.maps.place_map import PlaceMap

_MAX_GAP = 15  # keyframes: half as many again as online. Chosen on the test sequences.
_SPARE_REACH = 2  # keyframes beyond a gap's own length, since two passes differ in speed


def look_both_ways(
    config: Config, places: PlaceMap, limits: dict[Keyframe, int], closures: list[Closure]
) -> list[Closure]:
    """Further closures, given those that the online pass found. None of those is withdrawn.

    `limits` holds the keyframes to look at, each with the id from which others were too recent for
    it. The new closures are added to the map.
    """
    second_pass = _SecondPass(config, places, limits, closures)
    ordered = sorted(limits, key=lambda keyframe: (keyframe.chain, keyframe.id))
    added = []
    for _, chain in itertools.groupby(ordered, key=lambda keyframe: keyframe.chain):
        for closure in second_pass.along(list(chain)):
            places.file.add_closure(closure)
            added.append(closure)
    return added


class _SecondPass:
    def __init__(
        self, config: Config, places: PlaceMap, limits: dict[Keyframe, int], closures: list[Closure]
    ) -> None:
        self._config = config
        self._places = places
        self._limits = limits
        self._search = Search(config, places)
        self._rules = Rules(config, places.topology, is_localizing=False)
        self._online: dict[Keyframe, Closure] = {}  # each keyframe's best
        for closure in closures:
            self._online.setdefault(closure.query, closure)

    def along(self, chain: list[Keyframe]) -> Iterator[Closure]:
        """The new closures of one camera's keyframes, gap by gap."""
        closed = [position for position, keyframe in enumerate(chain) if keyframe in self._online]
        for first, last in itertools.pairwise([-1, *closed]):
            reachable = chain[max(first + 1, last - _MAX_GAP) : last]
            queries = [self._query(each) for each in reachable if self._places.file.has_view(each)]
            if not queries:
                continue
            closer = Closer(self._config, self._places, self._search, self._rules, queries)
            after = self._online[chain[last]]
            yield from closer.look_back(queries, after.match, after.probability)

            gap_length = last - first - 1
            if first >= 0 and gap_length <= _MAX_GAP:
                leading_up = chain[max(first - HEADING_FROM, 0) : first + 1]
                before = [self._online[each] for each in leading_up if each in self._online]
                yield from self._bridge(closer, before, queries, after)

    def _bridge(
        self, closer: Closer, before: list[Closure], queries: list[Comparisons], after: Closure
    ) -> list[Closure]:
        """The keyframes in a gap must match near the matches at its two ends."""
        reach = len(queries) + _SPARE_REACH
        nearby = []
        for end in (before[-1], after):
            nearby += self._places.along(end.match, range(-reach, reach + 1))
        for comparisons in queries:
            self._search.remeasure(comparisons, nearby, verified_count=1)

        def closed(closure: Closure) -> Comparisons:
            # Only its keyframe and its match count, and a waypoint has no view of its own.
            comparisons = self._query(closure.query, self._places.view(closure.match))
            closer.take_as_closed(comparisons, closure.match)
            return comparisons

        sequence = [*map(closed, before), *queries, closed(after)]
        probability = min(before[-1].probability, after.probability)
        return closer.bridge(sequence, _MAX_GAP, probability)

    def _query(self, keyframe: Keyframe, view: View | None = None) -> Comparisons:
        view = view or self._places.view(keyframe)
        return Comparisons(Query(keyframe, view, descriptor=None, before=self._limits[keyframe]))
