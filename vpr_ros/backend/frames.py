"""Which sessions share a frame, and what sets it. Robots that know the same all choose alike."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from vpr_ros.backend.edges import Edge
from vpr_ros.backend.pose_graph import ANCHOR_KEYFRAMES, PoseGraph
from vpr_ros.core.odometry import Odometry

Key = tuple[int, int]  # a session's uid, and the keyframe's id


@dataclass(frozen=True, slots=True)
class Vertex:
    """A keyframe with odometry."""

    key: Key
    stamp_ns: int
    odometry: Odometry
    base_T_camera: np.ndarray
    robot: str = ""
    is_own: bool = True  # and not another robot's
    map_has_frame: bool = False  # Its session extends a map that has poses, and may set no frame.

    @property
    def session(self) -> int:
        return self.key[0]


@dataclass(frozen=True, eq=False, slots=True)
class Link:
    """A closure."""

    match: Key
    query: Key
    edge: Edge
    map_T_match: np.ndarray | None = None  # if the match is in a stored map
    owner: str = ""  # the robot that has that map

    @property
    def ends(self) -> frozenset:
        return frozenset((self.match, self.query))


Session = list[Vertex]  # in order


@dataclass(frozen=True, eq=False)
class SharedFrame:
    sessions: list[int]
    graph: PoseGraph
    owner: str | None  # the robot whose stored map sets it; None if a session's odometry does


def graphs_of(sessions: Mapping[int, Session], links: list[Link]) -> Iterator[SharedFrame]:
    """A graph for each set of sessions that closures join, if it has one of our own and a frame."""
    vertices = {vertex.key: vertex for session in sessions.values() for vertex in session}
    links = sorted(links, key=lambda link: (link.query, link.match))
    between = [link for link in links if link.match in vertices and link.query in vertices]
    to_maps = [
        link
        for link in links
        if link.match not in vertices and link.query in vertices and link.map_T_match is not None
    ]

    for joined in _joined(sessions, between):
        uids = [session[0].session for session in joined]
        pins = _of_one_map([link for link in to_maps if link.query[0] in uids], joined)
        founder = _founder(joined)
        if not any(session[0].is_own for session in joined) or not (pins or founder):
            continue

        graph = PoseGraph()
        for session in joined:
            for vertex in session:
                graph.add_keyframe(
                    vertex.key, vertex.session, vertex.odometry, vertex.base_T_camera
                )
        for link in pins:
            assert link.map_T_match is not None
            graph.pin(link.match, link.map_T_match)
        if founder and not pins:
            graph.pin(founder.key, founder.odometry.odom_T_camera)
        for link in pins + [link for link in between if link.query[0] in uids]:
            graph.add_closure(link.edge)
        yield SharedFrame(uids, graph, owner=pins[0].owner if pins else None)


def in_order(sessions: Iterable[Session]) -> list[Session]:
    """Robot by robot, the first to start first. Its clock may have been set back since."""
    by_id = sorted(sessions, key=lambda each: (each[0].key[1], each[0].stamp_ns, each[0].session))
    started_ns = {each[0].robot: each[0].stamp_ns for each in reversed(by_id)}
    return sorted(by_id, key=lambda each: (started_ns[each[0].robot], each[0].robot))


def _joined(sessions: Mapping[int, Session], links: list[Link]) -> Iterator[list[Session]]:
    """Each set has its oldest session first."""
    by_age = in_order(sessions.values())
    numbers = {session[0].session: number for number, session in enumerate(by_age)}
    matches = [numbers[link.match[0]] for link in links]
    queries = [numbers[link.query[0]] for link in links]
    ties = coo_matrix((np.ones(len(links)), (matches, queries)), shape=(len(by_age),) * 2)
    count, labels = connected_components(ties, directed=False)
    for label in range(count):
        yield [by_age[number] for number in np.flatnonzero(labels == label)]


def _of_one_map(pins: list[Link], joined: list[Session]) -> list[Link]:
    """Two robots' stored maps may be in different frames. A robot that has one keeps to it."""
    own = [session[0] for session in joined if session[0].is_own]
    owners = {link.owner for link in pins}
    mine = [first.robot for first in own if first.map_has_frame or first.robot in owners]
    chosen = mine[0] if mine else min(owners, default="")
    return [link for link in pins if link.owner == chosen]


def _founder(joined: list[Session]) -> Vertex | None:
    """The keyframe whose odometry sets the frame, if no stored map does."""
    free = [session for session in joined if not session[0].map_has_frame]
    long = [session for session in free if len(session) >= ANCHOR_KEYFRAMES]
    return (long or free)[0][0] if free else None
