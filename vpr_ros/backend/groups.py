"""Groups closures that lie next to each other and agree with the odometry between them."""

import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from vpr_ros.backend.edges import Edge
from vpr_ros.core.transforms import angle_rad, between, distance_m

# These limits are chosen, not derived.
_NEIGHBOURS = 8  # Keyframes by which a closure may lie beside the one before it, at both ends.
# How far a loop of two closures may fail to close: a fixed margin, a share of the distance between
# the closures, and a multiple of their own standard deviation.
_MARGIN_M = 0.05
_MARGIN_RAD = 0.03
_DRIFT_SHARE = 0.03
_SIGMAS = 3
_SHARED_OVER = 15  # keyframes to either side, over which coarse closures have one error


def consistent_groups(
    closures: list[Edge],
    chained: Mapping[Hashable, np.ndarray],
    session_of: Mapping[Hashable, Hashable],
) -> list[list[Edge]]:
    """The groups, largest first. Closures with an end that is not in `chained` are left out.

    `chained` has the keyframes' poses by dead reckoning, in the order in which they were taken.
    No odometry joins two sessions, so a group stays within one at each end.
    """
    order = {key: number for number, key in enumerate(chained)}
    groups: list[list[Edge]] = []
    # For a keyframe's number, the groups with a closure whose end b is there.
    ending_at: dict[int, list[list[Edge]]] = defaultdict(list)

    def sessions(edge: Edge) -> tuple[Hashable, Hashable]:
        return session_of.get(edge.a), session_of.get(edge.b)

    def group_continued_by(edge: Edge) -> list[Edge] | None:
        for back in range(_NEIGHBOURS):
            for group in ending_at[order[edge.b] - back]:
                last = group[-1]
                starts_nearby = abs(order[last.a] - order[edge.a]) <= _NEIGHBOURS
                if (
                    starts_nearby
                    and sessions(last) == sessions(edge)
                    and _agree(last, edge, chained)
                ):
                    return group
        return None

    usable = [edge for edge in closures if edge.a in order and edge.b in order]
    for edge in sorted(usable, key=lambda closure: order[closure.b]):
        group = group_continued_by(edge)
        if group is None:
            group = []
            groups.append(group)
        group.append(edge)
        ending_at[order[edge.b]].append(group)
    return sorted(groups, key=len, reverse=True)


def with_shared_errors(closures: list[Edge], keyframes: Iterable[Hashable]) -> list[Edge]:
    """Each coarse closure, weakened by the number of those near it. `keyframes` are in order.

    Along a stretch they all miss by the same step sideways, so together they say no more than one.
    """
    order = {key: number for number, key in enumerate(keyframes)}
    coarse = sorted(order[edge.b] for edge in closures if edge.is_coarse and edge.b in order)

    def weakened(edge: Edge) -> Edge:
        if not edge.is_coarse or edge.b not in order:
            return edge
        first = bisect.bisect_left(coarse, order[edge.b] - _SHARED_OVER)
        last = bisect.bisect_right(coarse, order[edge.b] + _SHARED_OVER)
        return replace(edge, covariance=(last - first) * edge.covariance)

    return [weakened(edge) for edge in closures]


def _agree(first: Edge, second: Edge, chained: Mapping[Hashable, np.ndarray]) -> bool:
    """Whether two closures and the odometry between their ends form a closed loop."""
    along_a = between(chained[first.a], chained[second.a])
    along_b = between(chained[first.b], chained[second.b])
    error = between(along_a @ second.a_T_b, first.a_T_b @ along_b)

    variances = np.diag(first.covariance + second.covariance)
    sigma_m = variances[:3].sum() ** 0.5
    sigma_rad = variances[3:].sum() ** 0.5
    apart_m = distance_m(along_a) + distance_m(along_b)

    allowed_m = _MARGIN_M + _DRIFT_SHARE * apart_m + _SIGMAS * sigma_m
    allowed_rad = _MARGIN_RAD + _SIGMAS * sigma_rad
    return distance_m(error) <= allowed_m and angle_rad(error) <= allowed_rad
