"""A pose graph that is kept up to date while keyframes, closures and retractions come in any order.

New closures are solved in a window of the latest keyframes, with all earlier poses held. That costs
the same in a graph of any size. A whole solve depends only on what has come, and not on when.
"""

import bisect
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from vpr_ros.backend.edges import Edge, odometry_edge
from vpr_ros.backend.frames import Key, Link, Session, SharedFrame, Vertex, graphs_of
from vpr_ros.backend.pose_graph import PoseGraph
from vpr_ros.core.transforms import inverse, on_floor

_WINDOW_MARGIN = 30  # keyframes before the last closure that held, which may move too


@dataclass
class _Changes:
    """Since the last update."""

    vertices: list[Vertex] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    needs_whole_solve: bool = False


class LiveGraph:
    def __init__(self) -> None:
        self.poses: dict[Hashable, np.ndarray] = {}  # map_T_camera, of those that have a frame
        self.is_exact = True  # The poses are those that `solve` would give.
        self._sessions: dict[int, Session] = {}
        self._vertices: dict[Key, Vertex] = {}
        self._links: dict[frozenset, Link] = {}  # by their ends
        self._retracted: set[frozenset] = set()
        self._links_from: dict[Key, list[Link]] = defaultdict(list)  # by their query
        self._awaiting: dict[Key, list[Link]] = defaultdict(list)  # by an end that has not come
        self._rejected: set[Edge] = set()
        self._frame_of: dict[int, SharedFrame] = {}  # by session
        self._changes = _Changes()

    def add_keyframe(self, vertex: Vertex) -> bool:
        """Returns whether it was new."""
        if vertex.key in self._vertices:
            return False
        self._vertices[vertex.key] = vertex
        session = self._sessions.setdefault(vertex.session, [])
        if not session or vertex.key < session[-1].key:
            self._changes.needs_whole_solve |= vertex.is_own or vertex.session in self._frame_of
        bisect.insort(session, vertex, key=_key_of)
        self._changes.vertices.append(vertex)
        self._changes.links += self._awaiting.pop(vertex.key, [])
        return True

    def add_closure(self, link: Link) -> bool:
        """Returns False if it has come before, or has been retracted."""
        if link.ends in self._links or link.ends in self._retracted:
            return False
        self._links[link.ends] = link
        self._links_from[link.query].append(link)
        self._changes.links.append(link)
        return True

    def retract(self, ends: frozenset[Key]) -> bool:
        """Drop the closure between two keyframes, also if it comes later.

        Returns whether the graph had it.
        """
        self._retracted.add(ends)
        link = self._links.pop(ends, None)
        if link:
            self._links_from[link.query].remove(link)
            self._changes.needs_whole_solve = True
        return link is not None

    def own_keyframes(self) -> list[Vertex]:
        """Session by session."""
        own = [session for session in self._sessions.values() if session[0].is_own]
        own.sort(key=lambda session: (session[0].key[1], session[0].stamp_ns))
        return [vertex for session in own for vertex in session]

    def map_T_odom(self, session: int, planar: bool = False) -> np.ndarray | None:
        """At the session's latest keyframe. None while nothing ties it to the map's frame."""
        vertices = self._sessions.get(session)
        if not vertices or vertices[-1].key not in self.poses:
            return None
        latest = vertices[-1]
        map_T_camera = on_floor(self.poses[latest.key], latest.base_T_camera if planar else None)
        return map_T_camera @ inverse(latest.odometry.odom_T_camera)

    def update(self) -> bool:
        """Take in what has come. Returns whether there was anything."""
        changes = self._changes
        self._changes = _Changes()
        links = [link for link in changes.links if self._is_ready(link)]
        if changes.needs_whole_solve or any(map(self._changes_a_frame, links)):
            self.solve()
            return True

        for vertex in changes.vertices:
            self._extend_by_odometry(vertex)
        links = [link for link in links if link.query in self.poses]
        if links:
            self._solve_window(links)
        return bool(changes.vertices or links)

    def solve(self) -> None:
        """Solve the whole graph. If updates are to follow, call this only right after one."""
        self.poses = {}
        self._rejected = set()
        self._frame_of = {}
        for frame in graphs_of(self._sessions, list(self._links.values())):
            self.poses.update(frame.graph.optimize())
            self._rejected.update(frame.graph.rejected)
            self._frame_of.update(dict.fromkeys(frame.sessions, frame))
        self.is_exact = True

    def _is_ready(self, link: Link) -> bool:
        """If it is not, it is put aside until its missing end comes."""
        missing = [end for end in link.ends if end not in self._vertices]
        for end in missing:
            self._awaiting[end].append(link)
        is_complete = not missing or (missing == [link.match] and link.map_T_match is not None)
        return is_complete and link.ends in self._links

    def _changes_a_frame(self, link: Link) -> bool:
        query = self._vertices[link.query]
        match = self._vertices.get(link.match)
        frame = self._frame_of.get(query.session)
        if match:
            return frame is not self._frame_of.get(match.session)
        if frame is None:
            return query.is_own
        return frame.owner is None or (link.owner == query.robot != frame.owner and query.is_own)

    def _extend_by_odometry(self, vertex: Vertex) -> None:
        if vertex.session not in self._frame_of:
            return
        previous = self._sessions[vertex.session][self._position(vertex.key) - 1]
        edge = odometry_edge(previous.key, vertex.key, previous.odometry, vertex.odometry)
        self.poses[vertex.key] = self.poses[previous.key] @ edge.a_T_b

    def _solve_window(self, fresh: list[Link]) -> None:
        graph = PoseGraph()
        window = self._window(fresh)
        for vertex in window:
            graph.add_keyframe(vertex.key, vertex.session, vertex.odometry, vertex.base_T_camera)
        for first in {vertex.session: vertex for vertex in reversed(window)}.values():
            graph.pin(first.key, self.poses[first.key])

        for vertex in window:
            for link in self._links_from.get(vertex.key, ()):
                is_in_this_frame = link.owner == self._frame_of[vertex.session].owner
                pin = link.map_T_match if is_in_this_frame else None
                map_T_match = self.poses.get(link.match, pin)
                if map_T_match is None:
                    continue
                if link.match not in graph:
                    graph.pin(link.match, map_T_match)
                graph.add_closure(link.edge)

        solved = graph.optimize()
        self.poses.update({vertex.key: solved[vertex.key] for vertex in window})
        self._rejected.difference_update(graph.closures)
        self._rejected.update(graph.rejected)
        self.is_exact = False

    def _window(self, fresh: list[Link]) -> list[Vertex]:
        """Of each session with a fresh closure: all that has drifted since the one before."""
        starts: dict[int, int] = {}
        for key in sorted((link.query for link in fresh), reverse=True):
            starts[self._vertices[key].session] = self._position(key)

        window = []
        for uid, start in starts.items():
            session = self._sessions[uid]
            earlier = (n for n in range(start - 1, 0, -1) if self._is_held(session[n].key))
            window += session[max(next(earlier, 0) - _WINDOW_MARGIN, 0) :]
        return window

    def _is_held(self, key: Key) -> bool:
        return any(link.edge not in self._rejected for link in self._links_from.get(key, ()))

    def _position(self, key: Key) -> int:
        return bisect.bisect_left(self._sessions[self._vertices[key].session], key, key=_key_of)


def _key_of(vertex: Vertex) -> Key:
    return vertex.key
