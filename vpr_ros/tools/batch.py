"""After the online pass, judges each keyframe again in the light of all that followed it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.closing import close
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.filter.measurements import Measurements
from vpr_ros.filter.policy import Policy, Verdict
from vpr_ros.filter.weights import shipped
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.matching.candidates import Candidate, Query
from vpr_ros.priors.drift import Drift
from vpr_ros.result import Result

_NO_VIEW = View(LocalFeatures(np.zeros(0)), None)
_NEIGHBOURS = range(-3, 4)  # keyframes around a query, to triangulate with


@dataclass(frozen=True)
class _Seen:
    keyframe: Keyframe  # the query's
    candidate: Candidate  # without its large view


class SecondPass:
    """The online model, with no limit on how far back a later keyframe counts."""

    def __init__(self, config: Config, places: PlaceMap) -> None:
        self._config = config
        self._places = places
        self._runs: list[Policy] = []
        self._by_camera: dict[int, Policy] = {}
        self._seen: dict[Measurements, dict[int, _Seen]] = {}  # by their row in the table
        self._settled: set[int] = set()  # the ids of keyframes that get no further closure

    def record(self, result: Result) -> None:
        measurements = result.measurements
        if measurements is None or result.keyframe is None:
            return
        if measurements.is_first:
            self._runs.append(Policy(self._config, shipped(), lag=None))
            self._by_camera[measurements.camera] = self._runs[-1]
        self._by_camera[measurements.camera].observe(measurements)

        rows = np.flatnonzero(~measurements.pairs["is_recent"]).tolist()
        bare = [replace(each, view=_NO_VIEW) for each in result.candidates]
        seen = map(_Seen, result.compared_with, bare)
        self._seen[measurements] = dict(zip(rows, seen, strict=True))
        self._settled.update(closure.query.id for closure in result.closures)
        if result.retractions:
            first = min(closure.query.id for closure in result.retractions)
            self._settled.update(range(first, result.keyframe.id))

    def closures(self) -> list[Closure]:
        """Those that the online pass has missed. They are added to the map."""
        added: list[Closure] = []
        for policy in self._runs:
            for verdict in policy.decide().accepted:
                added += self._close(verdict)
        for closure in added:
            self._places.file.add_closure(closure)
        return added

    def _close(self, verdict: Verdict) -> Iterator[Closure]:
        places = self._places
        if verdict.is_recent:
            return
        of_moment = self._seen[verdict.measurements]
        seen = of_moment[verdict.candidate]
        candidate = seen.candidate
        is_open = self._settled.isdisjoint(each.keyframe.id for each in of_moment.values())
        if not is_open or not all(map(places.file.has_view, (seen.keyframe, candidate.keyframe))):
            return
        of_other_cameras = (e for e in of_moment.values() if e.keyframe is not seen.keyframe)
        if any(each.candidate.inliers > candidate.inliers for each in of_other_cameras):
            return  # That camera's pose may have refuted it.
        closure = close(
            Query(seen.keyframe, places.view(seen.keyframe), None, before=seen.keyframe.id),
            replace(candidate, view=places.view(candidate.keyframe)),
            verdict.probability,
            places=places,
            drift=Drift(self._config.max_odometry_drift, places),
            neighbours={
                each: places.view(each) for each in places.along(seen.keyframe, _NEIGHBOURS)
            },
        )
        if isinstance(closure, Closure):
            yield closure
