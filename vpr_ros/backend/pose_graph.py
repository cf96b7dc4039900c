"""A pose graph that is robust to wrong closures.

A robust kernel alone is not enough: a precise wrong closure bends the odometry until its own
residual is small. So closures are grouped with their consistent neighbours. Each group, largest
first, is kept only if the whole graph's cost rises no more than the group's size explains.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from vpr_ros.backend.edges import Edge, odometry_edge
from vpr_ros.backend.groups import consistent_groups, with_shared_errors
from vpr_ros.backend.optimizer import Optimizer
from vpr_ros.core.odometry import Odometry
from vpr_ros.core.transforms import inverse

# A shorter session does not set the frame, because a false start must not be all that gets poses.
_ANCHOR_KEYFRAMES = 10
# How much a group may raise the cost, which is half a squared Mahalanobis distance, as GTSAM
# counts. Both limits are chosen, not derived.
_COST_PER_GROUP = 15.0
_COST_PER_CLOSURE = 20.0


@dataclass(frozen=True)
class _Latest:
    """The keyframe from which a session's next odometry edge starts."""

    key: Hashable
    odometry: Odometry


class PoseGraph:
    def __init__(self) -> None:
        self.odometry: list[Edge] = []
        self.closures: list[Edge] = []
        self.rejected: list[Edge] = []  # by the latest `optimize`
        self._chained: dict[Hashable, np.ndarray] = {}  # dead reckoning within each session
        self._session_of: dict[Hashable, Hashable] = {}
        self._latest: dict[Hashable, _Latest] = {}  # of each session
        self._fixed: dict[Hashable, np.ndarray] = {}
        self._pinned_by_closures: set[Hashable] = set()
        self._retracted: set[frozenset[Hashable]] = set()  # the ends of each

    def __contains__(self, key: Hashable) -> bool:
        return key in self._chained

    def add_keyframe(self, key: Hashable, session: Hashable, odometry: Odometry) -> None:
        pose = odometry.odom_T_camera
        previous = self._latest.get(session)
        if previous is not None:
            edge = odometry_edge(previous.key, key, previous.odometry, odometry)
            self.odometry.append(edge)
            pose = self._chained[previous.key] @ edge.a_T_b

        self._chained[key] = pose
        self._session_of[key] = session
        self._latest[session] = _Latest(key, odometry)

    def fix(self, key: Hashable, map_T_camera: np.ndarray) -> None:
        """Pin a keyframe, which needs no odometry.

        If none is pinned, the first session's odometry sets the frame.
        """
        self._fixed[key] = map_T_camera
        self._chained.setdefault(key, map_T_camera)
        self._session_of.setdefault(key, ("fixed", key))

    def add_closure(self, edge: Edge, map_T_a: np.ndarray | None = None) -> bool:
        """Returns False if it has been retracted already.

        `map_T_a` pins an end that is not in the graph: a keyframe of a stored map.
        """
        if _ends(edge) in self._retracted:
            return False
        if map_T_a is not None and edge.a not in self:
            self.fix(edge.a, map_T_a)
            self._pinned_by_closures.add(edge.a)
        self.closures.append(edge)
        return True

    def retract(self, a: Hashable, b: Hashable) -> bool:
        """Drop the closures between two keyframes, also any that come later.

        Returns whether the graph had one.
        """
        ends = frozenset((a, b))
        self._retracted.add(ends)
        count = len(self.closures)
        self.closures = [edge for edge in self.closures if _ends(edge) != ends]

        # A pin that no closure leads to would still set the frame, and leave every session outside.
        for key in ends & self._pinned_by_closures:
            if not any(key in _ends(edge) for edge in self.closures):
                self._unpin(key)
        return len(self.closures) < count

    def _unpin(self, key: Hashable) -> None:
        self._pinned_by_closures.remove(key)
        del self._fixed[key]
        del self._chained[key]
        del self._session_of[key]

    def weighed_closures(self) -> list[Edge]:
        """With the covariances that an optimizer should use."""
        return with_shared_errors(self.closures, self._chained)

    def initial_poses(self) -> dict[Hashable, np.ndarray]:
        """Odometry alone, with each session placed by a closure.

        Sessions that nothing ties to the map are left out.
        """
        return self._placed(self._groups())

    def optimize(self) -> dict[Hashable, np.ndarray]:
        """map_T_camera of every keyframe that is tied to the map."""
        groups = self._groups()
        optimizer = Optimizer(self._placed(groups), self._anchors(), self._fixed)
        optimizer.add(self.odometry)

        self.rejected = []
        for group in groups:
            allowed_cost = optimizer.cost + _COST_PER_GROUP + _COST_PER_CLOSURE * len(group)
            if not optimizer.try_to_add(group, allowed_cost):
                self.rejected += group
        return optimizer.optimized_poses()

    def _groups(self) -> list[list[Edge]]:
        """Pinned keyframes without odometry all lie in the map's frame, as if in one session."""
        driven = {key: each for key, each in self._session_of.items() if each in self._latest}
        return consistent_groups(self.weighed_closures(), self._chained, driven)

    def _anchors(self) -> dict[Hashable, np.ndarray]:
        """map_T_camera of the keyframes that set the map's frame."""
        if self._fixed or not self._chained:
            return self._fixed

        sizes = Counter(self._session_of.values())
        for key, session in self._session_of.items():
            if sizes[session] >= _ANCHOR_KEYFRAMES:
                return {key: self._chained[key]}

        first = next(iter(self._chained))
        return {first: self._chained[first]}

    def _placed(self, groups: list[list[Edge]]) -> dict[Hashable, np.ndarray]:
        """map_T_camera of the keyframes of every session that the groups lead to from an anchor."""
        origins: dict[Hashable, np.ndarray] = {}  # map_T_odom of each placed session

        def place(key: Hashable, map_T_camera: np.ndarray) -> None:
            origins[self._session_of[key]] = map_T_camera @ inverse(self._chained[key])

        def is_placed(key: Hashable) -> bool:
            return self._session_of[key] in origins

        def pose_of(key: Hashable) -> np.ndarray:
            if key in self._fixed:
                return self._fixed[key]
            return origins[self._session_of[key]] @ self._chained[key]

        def link_to_another_session() -> Edge | None:
            for group in groups:
                link = group[0]
                if is_placed(link.a) != is_placed(link.b):
                    return link
            return None

        for key, map_T_camera in self._anchors().items():
            place(key, map_T_camera)

        link = link_to_another_session()
        while link is not None:
            if is_placed(link.a):
                place(link.b, pose_of(link.a) @ link.a_T_b)
            else:
                place(link.a, pose_of(link.b) @ inverse(link.a_T_b))
            link = link_to_another_session()

        return {key: pose_of(key) for key in self._chained if is_placed(key)}


def _ends(edge: Edge) -> frozenset[Hashable]:
    return frozenset((edge.a, edge.b))
