"""A pose graph of sessions, closures and pinned keyframes, which is solved as a whole."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from vpr_ros.backend.admission import Admission
from vpr_ros.backend.edges import Edge, odometry_edge
from vpr_ros.backend.gnss import Pull, bent
from vpr_ros.backend.groups import consistent_groups, with_shared_errors
from vpr_ros.core.frame import Fix
from vpr_ros.core.odometry import Odometry
from vpr_ros.core.transforms import inverse

# A shorter session does not set the frame, because a false start must not be all that gets poses.
ANCHOR_KEYFRAMES = 10


@dataclass(frozen=True)
class _Latest:
    """The keyframe from which a session's next odometry edge starts."""

    key: Hashable
    odometry: Odometry
    base_T_camera: np.ndarray | None


class PoseGraph:
    def __init__(self) -> None:
        self.odometry: list[Edge] = []
        self.closures: list[Edge] = []
        # By the latest `optimize`: the closures that it left out, and all edges that it solved.
        self.rejected: list[Edge] = []
        self.believed: list[Edge] = []
        self.pulls: list[Pull] = []  # and the GNSS positions that it solved with them
        self._fixes: dict[Hashable, Fix] = {}
        self._chained: dict[Hashable, np.ndarray] = {}  # dead reckoning within each session
        self._session_of: dict[Hashable, Hashable] = {}
        self._latest: dict[Hashable, _Latest] = {}  # of each session
        self._pinned: dict[Hashable, np.ndarray] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._chained

    def add_keyframe(
        self,
        key: Hashable,
        session: Hashable,
        odometry: Odometry,
        base_T_camera: np.ndarray | None = None,
    ) -> None:
        pose = odometry.odom_T_camera
        previous = self._latest.get(session)
        if previous is not None:
            mountings = (previous.base_T_camera, base_T_camera)
            edge = odometry_edge(previous.key, key, previous.odometry, odometry, mountings)
            self.odometry.append(edge)
            pose = self._chained[previous.key] @ edge.a_T_b

        self._chained[key] = pose
        self._session_of[key] = session
        self._latest[session] = _Latest(key, odometry, base_T_camera)

    def pin(self, key: Hashable, map_T_camera: np.ndarray) -> None:
        """Pin a keyframe, which needs no odometry.

        If none is pinned, the first session's odometry sets the frame.
        """
        self._pinned[key] = map_T_camera
        self._chained.setdefault(key, map_T_camera)
        self._session_of.setdefault(key, ("fixed", key))

    def add_fix(self, key: Hashable, fix: Fix) -> None:
        """Only where z is up. They count unless a keyframe is pinned."""
        self._fixes[key] = fix

    def add_closure(self, edge: Edge) -> None:
        self.closures.append(edge)

    def weighed_closures(self) -> list[Edge]:
        """With the covariances that an optimizer should use."""
        return with_shared_errors(self.closures, self._chained)

    def initial_poses(self) -> dict[Hashable, np.ndarray]:
        """Odometry alone, with each session placed by a closure.

        Sessions that nothing ties to the map are left out.
        """
        return self._placed(self._groups(self.weighed_closures()))

    def optimize(self) -> dict[Hashable, np.ndarray]:
        """map_T_camera of every keyframe that is tied to the map."""
        weighed = self.weighed_closures()
        groups = self._groups(weighed)
        placed = self._placed(groups)

        def movable(edges: list[Edge]) -> list[Edge]:
            free = [
                edge for edge in edges if not (edge.a in self._pinned and edge.b in self._pinned)
            ]
            return [edge for edge in free if edge.a in placed]

        admission = Admission(placed, self.anchors(), movable(self.odometry))
        optimized = admission.admit([group for group in map(movable, groups) if group])
        as_given = dict(zip(weighed, self.closures, strict=True))
        self.rejected = [as_given[edge] for edge in optimized.rejected]
        self.believed = optimized.believed
        if self._pinned or not self._fixes or not placed:
            return optimized.poses
        (anchor,) = self.anchors()
        with_gnss = bent(optimized.poses, self.believed, anchor, self._fixes)
        self.pulls = with_gnss.pulls
        return with_gnss.poses

    def _groups(self, closures: list[Edge]) -> list[list[Edge]]:
        """Pinned keyframes without odometry all lie in the map's frame, as if in one session."""
        driven = {key: each for key, each in self._session_of.items() if each in self._latest}
        return consistent_groups(closures, self._chained, driven)

    def anchors(self) -> dict[Hashable, np.ndarray]:
        """map_T_camera of the keyframes that set the map's frame."""
        if self._pinned or not self._chained:
            return self._pinned

        sizes = Counter(self._session_of.values())
        for key, session in self._session_of.items():
            if sizes[session] >= ANCHOR_KEYFRAMES:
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
            if key in self._pinned:
                return self._pinned[key]
            return origins[self._session_of[key]] @ self._chained[key]

        def link_to_another_session() -> Edge | None:
            for group in groups:
                link = group[0]
                if is_placed(link.a) != is_placed(link.b):
                    return link
            return None

        for key, map_T_camera in self.anchors().items():
            place(key, map_T_camera)

        link = link_to_another_session()
        while link is not None:
            if is_placed(link.a):
                place(link.b, pose_of(link.a) @ link.a_T_b)
            else:
                place(link.a, pose_of(link.b) @ inverse(link.a_T_b))
            link = link_to_another_session()

        return {key: pose_of(key) for key in self._chained if is_placed(key)}
