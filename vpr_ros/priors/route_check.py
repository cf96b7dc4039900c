"""Undoes a loop, however old, if the route then goes on over mapped ground and nothing matches.

A look-alike ends where the two places begin to differ. So does a revisit at a junction, and only
odometry can tell the two apart.
"""

from collections import deque
from functools import partial

from vpr_ros.core.closure import Closure, PoseKind
from vpr_ros.maps.places import Places
from vpr_ros.matching.candidates import Query
from vpr_ros.priors.drift import Drift

# A stretch may have been refurnished. So the contradiction must last for this much travel, and for
# more than the loop did.
_LEAST_MISSED = 8.0
_LEAST_POINTS = 200  # A view with fewer, such as one in the dark, is too bare to contradict.
_MOST_CLOSURES = 1000  # that are kept of one loop. A patrol's never ends.


class RouteCheck:
    """Follows the queries of one camera or rig."""

    def __init__(self, drift: Drift, places: Places) -> None:
        self._drift = drift
        self._places = places
        self._loop: deque[Closure] = deque(maxlen=_MOST_CLOSURES)  # since the camera met the map
        self._start = 0.0  # the travel at which it did
        self._is_in_same_light = False
        self._missed = 0.0  # travel since the last closure
        self._travel = 0.0  # at the last query

    def take(self, closure: Closure, is_by_descriptors: bool) -> None:
        if closure.query.odometry is None:
            return
        if not self._loop:
            self._start = closure.query.travel
            self._is_in_same_light = False
        self._loop.append(closure)
        self._is_in_same_light |= is_by_descriptors
        self._missed = 0.0

    def drop(self, retracted: Closure) -> None:
        others = [closure for closure in self._loop if closure is not retracted]
        self._loop = deque(others, _MOST_CLOSURES)

    def forget(self) -> None:
        self._loop.clear()

    def refuted(self, query: Query, has_match: bool) -> list[Closure]:
        """Takes each query. Returns the closures that it has shown to be wrong."""
        step = min(query.keyframe.travel - self._travel, 1)
        self._travel = query.keyframe.travel
        if self._drift.was_carried:
            self.forget()
        if has_match or not self._loop:
            return []

        last = max(self._loop, key=lambda closure: closure.query.id)
        # A loop often ends with coarse poses, which are too vague to lead anywhere.
        exact = max(self._loop, key=lambda each: (each.pose.kind is PoseKind.METRIC, each.query.id))
        leads_to = partial(self._drift.on_mapped_route, query.keyframe)
        expected = leads_to(last) or leads_to(exact)
        if expected is None or not self._is_in_same_light:
            self.forget()  # Off the map or in other light, nothing is bound to match.
            return []

        views = (query.view, self._places.view(expected))
        if all(len(view.features.points) >= _LEAST_POINTS for view in views):
            self._missed += step
        if self._missed <= max(last.query.travel - self._start, _LEAST_MISSED):
            return []
        refuted = list(self._loop)
        self.forget()
        self._drift.forget_closure()
        return refuted
