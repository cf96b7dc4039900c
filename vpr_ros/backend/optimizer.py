"""Optimizes poses with GTSAM, which is imported only when it is needed."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vpr_ros.backend.edges import Edge
from vpr_ros.core.errors import ConfigError

_ANCHOR_SIGMA = 1e-5  # in metres and radians: far below any edge's, so that an anchor stays put
# GTSAM's default damping holds back the bending of a long chain, and so takes more iterations.
_FIRST_DAMPING = 1e-9
# GTSAM's default order makes a tree as deep as a chain is long, and overflows the stack with it.
# METIS's is shallow, and quicker for a large graph.
_METIS_FROM = 10_000  # keyframes


def import_gtsam() -> Any:
    try:
        import gtsam
    except ImportError as error:
        raise ConfigError("optimizing poses needs GTSAM: pip install gtsam") from error
    return gtsam


@dataclass(frozen=True)
class Solution:
    values: Any  # gtsam.Values
    cost: float  # half a squared Mahalanobis distance, as GTSAM counts
    graph: Any = None  # the factors that it solves; None for a guess


class Optimizer:
    """Solves for one set of keyframes, with any choice of the edges between them."""

    def __init__(self, keys: Iterable[Hashable], anchors: Mapping[Hashable, np.ndarray]) -> None:
        """`anchors` has map_T_camera of the keyframes that are held."""
        gtsam = import_gtsam()
        self._gtsam = gtsam
        self._numbers = {key: number for number, key in enumerate(keys)}
        self._factors: dict[Edge, Any] = {}
        self._eliminated: Any = None
        self._eliminated_of: Any = None  # the graph
        noise = gtsam.noiseModel.Isotropic.Sigma(6, _ANCHOR_SIGMA)
        self._priors = [
            gtsam.PriorFactorPose3(self._numbers[key], gtsam.Pose3(pose), noise)
            for key, pose in anchors.items()
        ]

    def guess(self, poses: Mapping[Hashable, np.ndarray]) -> Solution:
        """A start for `solve`, from map_T_camera of every keyframe."""
        values = self._gtsam.Values()
        for key, number in self._numbers.items():
            values.insert(number, self._gtsam.Pose3(poses[key]))
        return Solution(values, cost=0.0)

    def number(self, key: Hashable) -> int:
        """A keyframe's key in GTSAM. They count from 0."""
        return self._numbers[key]

    def solve(self, edges: Iterable[Edge], start: Solution, others: Iterable[Any] = ()) -> Solution:
        """`others` are further factors of GTSAM."""
        graph = self._gtsam.NonlinearFactorGraph()
        for factor in [*self._priors, *map(self._factor, edges), *others]:
            graph.add(factor)
        settings = self._gtsam.LevenbergMarquardtParams()
        settings.setlambdaInitial(_FIRST_DAMPING)
        settings.setOrdering(self._ordering(graph))
        values = self._gtsam.LevenbergMarquardtOptimizer(graph, start.values, settings).optimize()
        return Solution(values, graph.error(values), graph)

    def cost(self, edges: Iterable[Edge], solution: Solution) -> float:
        return sum(self._factor(edge).error(solution.values) for edge in edges)

    def least_cost(self, edge: Edge, solution: Solution) -> float:
        """What one more edge would add to the cost, to first order. This takes no solve."""
        if self._eliminated_of is not solution.graph:
            linear = solution.graph.linearize(solution.values)
            try:
                self._eliminated = linear.eliminateMultifrontal(self._ordering(solution.graph))
            except RuntimeError:  # A session that nothing holds yet can move at no cost.
                self._eliminated = None
            self._eliminated_of = solution.graph
        if self._eliminated is None:
            return 0.0
        a, b = self._numbers[edge.a], self._numbers[edge.b]
        ends = self._gtsam.Ordering()
        ends.push_back(a)
        ends.push_back(b)
        information, _ = self._eliminated.joint(a, b).hessian(ends)

        jacobian, residual = self._factor(edge).linearize(solution.values).jacobian()
        innovation = jacobian @ np.linalg.solve(information, jacobian.T) + np.eye(len(residual))
        return float(residual @ np.linalg.solve(innovation, residual)) / 2

    def pose(self, key: Hashable, solution: Solution) -> np.ndarray:
        return solution.values.atPose3(self._numbers[key]).matrix()

    def _ordering(self, graph: Any) -> Any:
        if len(self._numbers) < _METIS_FROM:
            return self._gtsam.Ordering.ColamdNonlinearFactorGraph(graph)
        return self._gtsam.Ordering.MetisNonlinearFactorGraph(graph)

    def _factor(self, edge: Edge) -> Any:
        if edge not in self._factors:
            a_T_b = self._gtsam.Pose3(edge.a_T_b)
            noise = self._gtsam.noiseModel.Gaussian.Covariance(edge.gtsam_covariance())
            a = self._numbers[edge.a]
            b = self._numbers[edge.b]
            self._factors[edge] = self._gtsam.BetweenFactorPose3(a, b, a_T_b, noise)
        return self._factors[edge]
