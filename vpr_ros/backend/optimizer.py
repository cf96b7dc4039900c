"""Optimizes poses with GTSAM, which is imported only when it is needed."""

from collections.abc import Container, Hashable, Mapping
from typing import Any

import numpy as np

from vpr_ros.backend.edges import Edge
from vpr_ros.core.errors import ConfigError

_ANCHOR_SIGMA = 1e-5  # in metres and radians: far below any edge's, so that an anchor stays put


class Optimizer:
    """A factor graph that grows, and its current solution."""

    def __init__(
        self,
        poses: Mapping[Hashable, np.ndarray],
        anchors: Mapping[Hashable, np.ndarray],
        fixed: Container[Hashable],
    ) -> None:
        """Start from `poses`, and hold those in `anchors`. Both map keyframes to map_T_camera.

        Edges between two `fixed` keyframes will be ignored, as will those that start elsewhere
        than in `poses`.
        """
        try:
            import gtsam
        except ImportError as error:
            raise ConfigError("optimizing poses needs GTSAM: pip install gtsam") from error
        self._gtsam = gtsam
        self._fixed = fixed
        self._numbers = {key: number for number, key in enumerate(poses)}
        self.cost = 0.0

        self._values = gtsam.Values()
        for key, pose in poses.items():
            self._values.insert(self._numbers[key], gtsam.Pose3(pose))

        self._graph = gtsam.NonlinearFactorGraph()
        anchor_noise = gtsam.noiseModel.Isotropic.Sigma(6, _ANCHOR_SIGMA)
        for key, pose in anchors.items():
            self._graph.addPriorPose3(self._numbers[key], gtsam.Pose3(pose), anchor_noise)

    def add(self, edges: list[Edge]) -> None:
        """Add the edges, whatever they cost."""
        self._graph = self._graph_with(edges)
        self._values = self._solve(self._graph)
        self.cost = self._graph.error(self._values)

    def try_to_add(self, edges: list[Edge], allowed_cost: float) -> bool:
        """Add the edges if the whole graph then costs no more than is allowed."""
        graph = self._graph_with(edges)
        # Most later edges already fit, and need no optimization of their own.
        already_fit = graph.error(self._values) <= allowed_cost
        values = self._values if already_fit else self._solve(graph)

        cost = graph.error(values)
        is_accepted = cost <= allowed_cost
        if is_accepted:
            self._graph = graph
            self._values = values
            self.cost = cost
        return is_accepted

    def optimized_poses(self) -> dict[Hashable, np.ndarray]:
        values = self._solve(self._graph)
        return {key: values.atPose3(number).matrix() for key, number in self._numbers.items()}

    def _graph_with(self, edges: list[Edge]) -> Any:
        graph = self._gtsam.NonlinearFactorGraph(self._graph)
        for edge in edges:
            both_are_fixed = edge.a in self._fixed and edge.b in self._fixed
            if edge.a in self._numbers and not both_are_fixed:
                graph.add(self._factor(edge))
        return graph

    def _factor(self, edge: Edge) -> Any:
        a_T_b = self._gtsam.Pose3(edge.a_T_b)
        noise = self._gtsam.noiseModel.Gaussian.Covariance(edge.gtsam_covariance())
        a = self._numbers[edge.a]
        b = self._numbers[edge.b]
        return self._gtsam.BetweenFactorPose3(a, b, a_T_b, noise)

    def _solve(self, graph: Any) -> Any:
        return self._gtsam.LevenbergMarquardtOptimizer(graph, self._values).optimize()
