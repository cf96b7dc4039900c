"""A pose graph that is robust to wrong closures.

A robust kernel alone is not enough: a precise wrong closure bends the odometry until its own residual is small. So
closures are grouped with their consistent neighbours, and a group, largest first, is kept only if the whole graph's
cost rises no more than its size explains.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from vpr_ros.backend.edges import Edge, odometry_edge
from vpr_ros.core.errors import ConfigError
from vpr_ros.core.odometry import Odometry
from vpr_ros.core.transforms import angle_rad, between, distance_m, inverse

_NEIGHBOURS = 8  # keyframes, at both ends
_ANCHOR_KEYFRAMES = 10
_COST_OF_ANY = 15.0  # half a squared Mahalanobis distance, as GTSAM counts
_COST_OF_EACH = 20.0


class PoseGraph:
    def __init__(self) -> None:
        self.odometry: list[Edge] = []
        self.closures: list[Edge] = []
        self.rejected: list[Edge] = []  # by the latest `optimize`
        self._chained: dict[Hashable, np.ndarray] = {}  # dead reckoning within each session
        self._session_of: dict[Hashable, Hashable] = {}
        self._last: dict[Hashable, tuple[Hashable, Odometry]] = {}
        self._fixed: dict[Hashable, np.ndarray] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._chained

    def add_keyframe(self, key: Hashable, session: Hashable, odometry: Odometry) -> None:
        pose = odometry.odom_T_camera
        if session in self._last:
            previous, start = self._last[session]
            self.odometry.append(odometry_edge(previous, key, start, odometry))
            pose = self._chained[previous] @ self.odometry[-1].a_T_b
        self._chained[key], self._session_of[key], self._last[session] = (
            pose,
            session,
            (key, odometry),
        )

    def fix(self, key: Hashable, map_T_camera: np.ndarray) -> None:
        """Pin a keyframe, which needs no odometry. Without any, the first session's odometry sets the frame."""
        self._fixed[key] = map_T_camera
        self._chained.setdefault(key, map_T_camera)
        self._session_of.setdefault(key, ("fixed", key))

    def add_closure(self, edge: Edge) -> None:
        self.closures.append(edge)

    def initial_poses(self) -> dict[Hashable, np.ndarray]:
        """Odometry alone, with each session placed by a closure. Sessions that nothing ties to the map are left out."""
        return self._placed(self._groups())

    def _anchors(self) -> dict[Hashable, np.ndarray]:
        if self._fixed:
            return self._fixed
        sizes = Counter(self._session_of.values())  # A false start must not be all that gets poses.
        keys = [
            key for key, session in self._session_of.items() if sizes[session] >= _ANCHOR_KEYFRAMES
        ] or list(self._chained)
        return {key: self._chained[key] for key in keys[:1]}

    def _placed(self, groups: list[list[Edge]]) -> dict[Hashable, np.ndarray]:
        session, chained = self._session_of, self._chained
        origins = {
            session[key]: pose @ inverse(chained[key]) for key, pose in self._anchors().items()
        }

        def pose(key: Hashable) -> np.ndarray:
            return self._fixed[key] if key in self._fixed else origins[session[key]] @ chained[key]

        links = [group[0] for group in groups]
        while edge := next(
            (e for e in links if (session[e.a] in origins) != (session[e.b] in origins)), None
        ):
            if session[edge.a] in origins:
                origins[session[edge.b]] = pose(edge.a) @ edge.a_T_b @ inverse(chained[edge.b])
            else:
                origins[session[edge.a]] = (
                    pose(edge.b) @ inverse(edge.a_T_b) @ inverse(chained[edge.a])
                )
        return {key: pose(key) for key in chained if session[key] in origins}

    def _groups(self) -> list[list[Edge]]:
        order = {key: number for number, key in enumerate(self._chained)}
        groups: list[list[Edge]] = []
        ending_at: dict[int, list[list[Edge]]] = defaultdict(list)
        for edge in sorted(
            (e for e in self.closures if e.a in order and e.b in order), key=lambda e: order[e.b]
        ):
            nearby = (
                group for back in range(_NEIGHBOURS) for group in ending_at[order[edge.b] - back]
            )
            fits = (
                g
                for g in nearby
                if abs(order[g[-1].a] - order[edge.a]) <= _NEIGHBOURS and self._agree(g[-1], edge)
            )
            if (group := next(fits, None)) is None:
                groups.append(group := [])
            group.append(edge)
            ending_at[order[edge.b]].append(group)
        return sorted(groups, key=len, reverse=True)

    def _agree(self, first: Edge, second: Edge) -> bool:
        """Whether two closures and the odometry between their ends form a closed loop."""
        along_a = between(self._chained[first.a], self._chained[second.a])
        along_b = between(self._chained[first.b], self._chained[second.b])
        error = between(along_a @ second.a_T_b, first.a_T_b @ along_b)
        variances = np.diag(first.covariance + second.covariance)
        metres = (
            0.05
            + 0.03 * (distance_m(along_a) + distance_m(along_b))
            + 3 * variances[:3].sum() ** 0.5
        )
        return (
            distance_m(error) <= metres
            and angle_rad(error) <= 0.03 + 3 * variances[3:].sum() ** 0.5
        )

    def optimize(self) -> dict[Hashable, np.ndarray]:
        """map_T_camera of every keyframe that is tied to the map."""
        try:
            import gtsam
        except ImportError as error:
            raise ConfigError("optimizing poses needs GTSAM: pip install gtsam") from error
        groups = self._groups()
        poses = self._placed(groups)
        index = {key: number for number, key in enumerate(poses)}
        values, graph = gtsam.Values(), gtsam.NonlinearFactorGraph()
        for key, pose in poses.items():
            values.insert(index[key], gtsam.Pose3(pose))
        for key, pose in self._anchors().items():
            graph.addPriorPose3(
                index[key], gtsam.Pose3(pose), gtsam.noiseModel.Isotropic.Sigma(6, 1e-5)
            )

        def with_factors(base: Any, edges: list[Edge]) -> Any:
            extended = gtsam.NonlinearFactorGraph(base)
            for edge in edges:
                if edge.a in index and not (edge.a in self._fixed and edge.b in self._fixed):
                    noise = gtsam.noiseModel.Gaussian.Covariance(edge.gtsam_covariance())
                    extended.add(
                        gtsam.BetweenFactorPose3(
                            index[edge.a], index[edge.b], gtsam.Pose3(edge.a_T_b), noise
                        )
                    )
            return extended

        def solved(factors: Any, start: Any) -> Any:
            return gtsam.LevenbergMarquardtOptimizer(factors, start).optimize()

        graph = with_factors(graph, self.odometry)
        values, self.rejected = solved(graph, values), []
        cost = graph.error(values)
        for group in groups:
            trial, allowed = (
                with_factors(graph, group),
                cost + _COST_OF_ANY + _COST_OF_EACH * len(group),
            )
            # Most later groups already fit, and need no optimization of their own.
            result = values if trial.error(values) <= allowed else solved(trial, values)
            if (trial_cost := trial.error(result)) <= allowed:
                graph, values, cost = trial, result, trial_cost
            else:
                self.rejected += group
        values = solved(graph, values)
        return {key: values.atPose3(number).matrix() for key, number in index.items()}
