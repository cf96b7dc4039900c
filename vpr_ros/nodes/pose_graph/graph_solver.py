"""Solves the pose graph in a process of its own.

GTSAM holds Python's lock while it works, so in the node's process it would stop map -> odom.
"""

import multiprocessing
import signal
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from rclpy.serialization import serialize_message
from threadpoolctl import threadpool_limits

from vpr_ros.backend.frames import Key, Link, Vertex
from vpr_ros.backend.live_graph import LiveGraph
from vpr_ros.config import PoseGraphConfig
from vpr_ros.core.errors import VprError
from vpr_ros.core.transforms import flattened, inverse
from vpr_ros.nodes.common import conversions

_REST_FACTOR = 20  # Whole solves that can wait take at most a twentieth of a core.
_PATH_POSES_PER_UPDATE = 2000  # A longer path is sent less often, so that it costs no more.


@dataclass
class News:
    """What has come since the last update."""

    vertices: list[Vertex] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    retractions: list[frozenset[Key]] = field(default_factory=list)
    session: int = 0  # the one that is being driven


@dataclass(frozen=True)
class Answer:
    session: int
    map_T_odom: np.ndarray | None  # None while nothing ties the session to the map
    path: bytes | None  # a serialized Path, if it is time for a new one


@dataclass(frozen=True)
class _PathPose:
    map_T_camera: np.ndarray
    message: PoseStamped


class Solver:
    def __init__(self, config: PoseGraphConfig) -> None:
        self.graph = LiveGraph()
        self._map_frame = config.map_frame
        self._planar = config.planar
        self._rested_s = 0.0
        self._path: dict[Key, _PathPose] = {}
        self._is_path_outdated = False
        self._updates_since_path = 0

    def update(self, news: News) -> Answer:
        graph = self.graph
        for vertex in news.vertices:
            graph.add_keyframe(vertex)
        for ends in news.retractions:
            graph.retract(ends)
        for link in news.links:
            graph.add_closure(link)
        self._is_path_outdated |= graph.update()

        started_s = time.monotonic()
        if not graph.is_exact and started_s >= self._rested_s:
            graph.solve()
            self._rested_s = started_s + _REST_FACTOR * (time.monotonic() - started_s)
            self._is_path_outdated = True
        return Answer(
            news.session, graph.map_T_odom(news.session, self._planar), self._path_if_due()
        )

    def _path_if_due(self) -> bytes | None:
        self._updates_since_path += 1
        is_due = self._updates_since_path * _PATH_POSES_PER_UPDATE >= len(self._path)
        if not (is_due and self._is_path_outdated):
            return None
        self._updates_since_path = 0
        self._is_path_outdated = False

        had_poses = bool(self._path)
        placed = [each for each in self.graph.own_keyframes() if each.key in self.graph.poses]
        self._path = {vertex.key: self._path_pose(vertex) for vertex in placed}
        if not (placed or had_poses):
            return None
        header = conversions.header(placed[-1].stamp_ns if placed else 0, self._map_frame)
        path = Path(header=header, poses=[each.message for each in self._path.values()])
        return bytes(serialize_message(path))

    def _path_pose(self, vertex: Vertex) -> _PathPose:
        map_T_camera = self.graph.poses[vertex.key]
        known = self._path.get(vertex.key)
        if known and known.map_T_camera is map_T_camera:
            return known
        header = conversions.header(vertex.stamp_ns, self._map_frame)
        map_T_base = map_T_camera @ inverse(vertex.base_T_camera)
        pose = conversions.to_pose(flattened(map_T_base) if self._planar else map_T_base)
        return _PathPose(map_T_camera, PoseStamped(header=header, pose=pose))


class SolverProcess:
    """Works on one update at a time. It ends with the node, even if that is killed."""

    def __init__(self, config: PoseGraphConfig) -> None:
        context = multiprocessing.get_context("spawn")  # A fork would copy DDS's locks.
        self._pipe, far_end = context.Pipe()
        context.Process(target=_serve, args=(far_end, config), daemon=True).start()
        far_end.close()
        self.is_busy = True  # until it says that it has started

    def start(self, news: News) -> None:
        self._pipe.send(news)
        self.is_busy = True

    def answer(self) -> Answer | None:
        """Never waits. Raises VprError if the process has ended."""
        if not self._pipe.poll():
            return None
        self.is_busy = False
        try:
            answer: Answer | None = self._pipe.recv()
        except (EOFError, ConnectionError) as error:
            raise VprError("the pose graph's solver has stopped") from error
        return answer


def _serve(pipe: Connection, config: PoseGraphConfig) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group.
    threadpool_limits(1, "blas")
    solver = Solver(config)
    try:
        pipe.send(None)
        while True:
            pipe.send(solver.update(pipe.recv()))
    except (EOFError, ConnectionError):
        return
