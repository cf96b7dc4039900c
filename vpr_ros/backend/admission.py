"""Decides which groups of closures a pose graph believes, with as few solves as it can.

A robust kernel alone is not enough: a precise wrong closure bends the odometry until its own
residual is small. So each group, largest first, is kept only if the whole graph's cost rises no
more than the group's size explains.
"""

from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.backend.edges import Edge
from vpr_ros.backend.optimizer import Optimizer, Solution

# How much a group may raise the cost. Both limits are chosen, not derived.
_COST_PER_GROUP = 15.0
_COST_PER_CLOSURE = 20.0
# Several groups pass together only if they cost little more than right closures do, which is 3
# each. With more room, the right ones would hide a wrong one.
_COST_PER_CLOSURE_AMONG_MANY = 4.0
_FIRST_ORDER_MARGIN = 10  # A group whose estimated cost is this many times too high gets no solve.

Group = list[Edge]


@dataclass(frozen=True)
class Optimized:
    poses: dict[Hashable, np.ndarray]  # map_T_camera
    rejected: list[Edge]
    believed: list[Edge]  # odometry, and the other closures


class Admission:
    def __init__(
        self,
        poses: Mapping[Hashable, np.ndarray],
        anchors: Mapping[Hashable, np.ndarray],
        odometry: list[Edge],
    ) -> None:
        """`poses` is a first guess, in the order in which the keyframes were taken."""
        self._poses = poses
        self._anchors = anchors
        self._odometry = odometry
        self._optimizer = Optimizer(poses, anchors)
        self._edges = list(odometry)
        self._solution = self._optimizer.solve(odometry, self._optimizer.guess(poses))

    def admit(self, groups: list[Group]) -> Optimized:
        """`groups` are in the order of their size, largest first."""
        rejected = []
        # Nearly always, every closure is right.
        if len(groups) < 2 or not self._try(groups, self._optimizer.guess(self._closed(groups))):
            rejected = self._admit_in_turn(groups)
            self._solution = self._optimizer.solve(self._edges, self._solution)
        poses = {key: self._optimizer.pose(key, self._solution) for key in self._poses}
        return Optimized(poses, rejected, self._edges)

    def _admit_in_turn(self, groups: list[Group]) -> list[Edge]:
        """Returns the rejected closures. Ever more groups are tried at once, while they pass."""
        waiting = deque(groups)
        rejected: list[Edge] = []
        count = 1
        while waiting:
            batch: list[Group] = []
            while waiting and len(batch) < count:
                group = waiting.popleft()
                cost = self._optimizer.cost(group, self._solution)
                if cost <= _allowed_cost(group):
                    self._accept(group, replace(self._solution, cost=self._solution.cost + cost))
                elif self._is_out_of_reach(group):
                    rejected += group
                else:
                    batch.append(group)

            if not batch or self._try(batch, self._solution):
                count *= 2
            elif len(batch) == 1:
                rejected += batch[0]
            else:
                waiting.extendleft(reversed(batch))
                count = len(batch) // 2
        return rejected

    def _try(self, groups: list[Group], start: Solution) -> bool:
        closures = [edge for group in groups for edge in group]
        solution = self._optimizer.solve(self._edges + closures, start)
        allowed = _allowed_cost(closures)
        is_each_fine = True
        if len(groups) > 1:
            allowed = _COST_PER_GROUP + _COST_PER_CLOSURE_AMONG_MANY * len(closures)
            parts = [*groups, *([edge] for edge in self._odometry)]
            is_each_fine = all(
                self._optimizer.cost(part, solution) <= _allowed_cost(part) for part in parts
            )

        is_accepted = is_each_fine and solution.cost <= self._solution.cost + allowed
        if is_accepted:
            self._accept(closures, solution)
        return is_accepted

    def _accept(self, closures: list[Edge], solution: Solution) -> None:
        self._edges += closures
        self._solution = solution

    def _is_out_of_reach(self, group: Group) -> bool:
        least_cost = self._optimizer.least_cost(group[0], self._solution)
        return least_cost > _FIRST_ORDER_MARGIN * _allowed_cost(group)

    def _closed(self, groups: list[Group]) -> dict[Hashable, np.ndarray]:
        """A guess that follows every closure. After many laps, odometry alone is too far off."""
        leading_to = {edge.b: edge for edge in self._odometry}
        closing = {edge.b: edge for group in groups for edge in group}
        poses = dict(self._anchors)
        for key, first_guess in self._poses.items():
            known = [e for e in (closing.get(key), leading_to.get(key)) if e and e.a in poses]
            poses.setdefault(key, poses[known[0].a] @ known[0].a_T_b if known else first_guess)
        return poses


def _allowed_cost(group: Group) -> float:
    return _COST_PER_GROUP + _COST_PER_CLOSURE * len(group)
