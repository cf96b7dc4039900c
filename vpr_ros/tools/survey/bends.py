"""Finds the groups of closures that bend a map's route against its odometry."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import between, distance_m
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import SAME_PLACE

# What sound odometry misses a closure by: this much, and this share of the path between its ends.
_SLACK_M = 0.5
_DRIFT = 0.04
_SIGMAS = 3  # of the closure's own position
_REACH_M = 5.0  # between the ends of a closure without a pose in metres

_Track = tuple[int, int]  # a session, and a segment of its odometry


@dataclass(frozen=True)
class Bend:
    closures: dict[int, Closure]  # by id
    miss_m: float
    path_m: float  # over which odometry would have had to gather the miss

    @property
    def id(self) -> int:
        return min(self.closures)

    @property
    def text(self) -> str:
        closure = self.closures[self.id]
        return (
            f"the {len(self.closures)} closures of group {self.id} join keyframes "
            f"{closure.match.id} and {closure.query.id}, against odometry by {self.miss_m:.1f} m "
            f"in {self.path_m:.0f} m of path. If they are false, `vpr map remove --group {self.id}`"
        )


def groups_of(file: MapFile) -> list[dict[int, Closure]]:
    """The closures by id, in runs that follow each other at both of their ends."""
    groups: list[dict[int, Closure]] = []
    ongoing: list[dict[int, Closure]] = []
    closures = sorted(file.closures_by_id().items(), key=lambda item: item[1].query.id)
    for number, closure in closures:
        ongoing = [group for group in ongoing if _is_near(_last(group).query, closure.query)]
        group = next((g for g in ongoing if _is_near(_last(g).match, closure.match)), {})
        if not group:
            groups.append(group)
            ongoing.append(group)
        group[number] = closure
    return groups


def _last(group: dict[int, Closure]) -> Closure:
    return next(reversed(group.values()))


def _is_near(a: Keyframe, b: Keyframe) -> bool:
    return a.session is b.session and abs(a.travel - b.travel) <= 2 * SAME_PLACE


def bends_of(file: MapFile) -> list[Bend]:
    """The worst first. Between two tracks of odometry, the largest group is taken to be right."""
    ties: dict[tuple[_Track, _Track], Closure] = {}
    bends = []
    for group in sorted(groups_of(file), key=len, reverse=True):
        checks = []
        for closure in group.values():
            if not (closure.match.odometry and closure.query.odometry):
                continue
            tracks = (_track(closure.match), _track(closure.query))
            if tracks[0] == tracks[1] or tracks in ties:
                checks.append(_check(closure, ties.get(tracks)))
            elif closure.pose.kind.is_in_metres:
                ties[tracks] = closure
        if not checks:
            continue
        median = sorted(checks, key=lambda check: check.excess_m)[len(checks) // 2]
        if median.excess_m > 0:
            bends.append(Bend(group, median.miss_m, median.path_m))
    return sorted(bends, key=lambda bend: -bend.miss_m)


def _track(keyframe: Keyframe) -> _Track:
    return keyframe.session.number, keyframe.odometry.segment if keyframe.odometry else -1


def _doubt_m(closure: Closure) -> float:
    if not closure.pose.kind.is_in_metres:
        return _REACH_M
    return _SIGMAS * float(np.sqrt(closure.pose.covariance.diagonal()[:3].max()))


@dataclass(frozen=True)
class _Check:
    miss_m: float
    path_m: float
    excess_m: float  # beyond what sound odometry and the closure's own doubt explain


def _check(closure: Closure, tie: Closure | None) -> _Check:
    """`tie` leads from the match's track to the query's, if they differ."""
    match, query = closure.match, closure.query
    expected, path_m = _driven(match, query)
    doubt_m = _doubt_m(closure)
    if tie:
        before, before_m = _driven(match, tie.match)
        after, after_m = _driven(tie.query, query)
        expected = before @ tie.pose.match_T_query @ after
        path_m = before_m + after_m
        doubt_m += _doubt_m(tie)

    measured = closure.pose.match_T_query if closure.pose.kind.is_in_metres else np.eye(4)
    miss_m = distance_m(between(measured, expected))
    return _Check(miss_m, path_m, miss_m - _SLACK_M - _DRIFT * path_m - doubt_m)


def _driven(start: Keyframe, end: Keyframe) -> tuple[np.ndarray, float]:
    """start_T_end by odometry, and the length of the path."""
    assert start.odometry and end.odometry
    motion = between(start.odometry.odom_T_camera, end.odometry.odom_T_camera)
    return motion, abs(end.odometry.path_m - start.odometry.path_m)
