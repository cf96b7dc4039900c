"""The map, this run's keyframes, its closures and its hypotheses, for RViz, in the map's frame."""

from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from geometry_msgs.msg import Point, Vector3
from nav_msgs.msg import Path
from rclpy.node import Node
from rclpy.serialization import deserialize_message
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import apply, between
from vpr_ros.decision.relocalization import Hypothesis
from vpr_ros.maps.places import SearchedMap
from vpr_ros.nodes.common import qos
from vpr_ros.nodes.common.conversions import header, to_matrix, to_ns
from vpr_ros.result import Result

_SHOWN = 3000  # of each sort, which bounds memory and the size of a message
_OUTLINE_EVERY = 60  # drawings, since a store's outline costs the link about 2 MB
_CERTAIN_LENGTH_M = 2.0  # of a hypothesis's line, at a probability of 1


@dataclass(frozen=True)
class _Style:
    name: str
    shape: int
    size_m: float
    colour: ColorRGBA


# Sizes and colours were chosen by eye.
_KEYFRAMES = _Style("keyframes", Marker.SPHERE_LIST, 0.15, ColorRGBA(r=0.2, g=0.5, b=1.0, a=1.0))
_MAP = _Style("map", Marker.SPHERE_LIST, 0.15, ColorRGBA(r=0.6, g=0.6, b=0.6, a=1.0))
_CLOSURES = _Style("closures", Marker.LINE_LIST, 0.05, ColorRGBA(r=0.1, g=0.9, b=0.2, a=1.0))
_HYPOTHESES = _Style("hypotheses", Marker.LINE_LIST, 0.12, ColorRGBA(r=1.0, g=0.5, b=0.0, a=1.0))


class Markers:
    """`follow` and `draw` run on the worker's thread."""

    def __init__(self, node: Node, places: SearchedMap, map_frame: str, is_shared: bool) -> None:
        """Others may add to a map that `is_shared`."""
        self._node = node
        self._places = places
        self._is_shared = is_shared
        self._draw_count = 0
        self._map_frame = map_frame
        self._stored = places.outline(_SHOWN)
        self._publisher = node.create_publisher(MarkerArray, "markers", qos.latched(1))
        self._paths: Any = None  # a subscription, while the markers have one
        self._path_bytes: bytes | None = None  # the latest, until it has been read

        # map_T_camera of this run's latest keyframes, or None while nothing says where one is
        self._placed: OrderedDict[Keyframe, np.ndarray | None] = OrderedDict()
        self._closures: deque[Closure] = deque(maxlen=_SHOWN)
        self._hypotheses: list[Hypothesis] = []
        self._drawn: set[str] = set()  # the names of the markers that RViz shows
        self.draw()

    @property
    def shows_map(self) -> bool:
        """Whether the stored map has any poses."""
        return bool(self._stored)

    def is_watched(self) -> bool:
        """Call this now and then, on the executor's thread."""
        is_watched = bool(self._publisher.get_subscription_count())
        if is_watched and self._paths is None:
            self._paths = self._node.create_subscription(
                Path, "corrected_path", self._on_path, qos.latched(1), raw=True
            )
        elif not is_watched:
            self._stop_following_the_path()
        return is_watched

    def _on_path(self, data: bytes) -> None:
        self._path_bytes = data

    def follow(self, result: Result) -> None:
        if result.retractions:
            ends = {(closure.query, closure.match) for closure in result.retractions}
            standing = [each for each in self._closures if (each.query, each.match) not in ends]
            self._closures = deque(standing, maxlen=_SHOWN)
        self._closures.extend(result.closures)
        if result.keyframe and result.localization:
            self._hypotheses = result.localization.hypotheses
            self._placed[result.keyframe] = self._first_guess(result.keyframe, result.closures)
            if len(self._placed) > _SHOWN:
                self._placed.popitem(last=False)

    def _first_guess(self, keyframe: Keyframe, closures: list[Closure]) -> np.ndarray | None:
        """By its own closure, or else by odometry from the keyframe before."""
        for closure in closures:
            map_T_match = self._pose(closure.match)
            if closure.query is keyframe and map_T_match is not None:
                is_known = closure.pose.kind.is_in_metres
                return map_T_match @ closure.pose.match_T_query if is_known else map_T_match

        if keyframe.odometry is None:
            return None
        previous = next(reversed(self._placed), keyframe)
        map_T_previous = self._pose(previous)
        if (
            previous.session is keyframe.session
            and previous.odometry
            and map_T_previous is not None
        ):
            motion = between(previous.odometry.odom_T_camera, keyframe.odometry.odom_T_camera)
            return map_T_previous @ motion
        return None if self._stored else keyframe.odometry.odom_T_camera

    def _pose(self, keyframe: Keyframe) -> np.ndarray | None:
        stored = self._places.topology.pose(keyframe)
        return self._placed.get(keyframe) if stored is None else stored

    def _take_corrected_path(self) -> None:
        data = self._path_bytes
        self._path_bytes = None
        path = deserialize_message(data, Path) if data else Path()
        if path.header.frame_id != self._map_frame:
            return
        by_stamp = {to_ns(each.header.stamp): each.pose for each in path.poses[-_SHOWN:]}
        for keyframe in self._placed:
            if keyframe.stamp_ns in by_stamp and keyframe.base_T_camera is not None:
                map_T_base = to_matrix(by_stamp[keyframe.stamp_ns])
                self._placed[keyframe] = map_T_base @ keyframe.base_T_camera

    def draw(self) -> None:
        self._take_corrected_path()
        self._draw_count += 1
        if self._is_shared and self._draw_count % _OUTLINE_EVERY == 0:
            self._stored = self._places.outline(_SHOWN)
        ends = [self._positions([each.query, each.match]) for each in self._closures]
        markers = [
            self._marker(_MAP, self._positions(self._stored)),
            self._marker(_KEYFRAMES, self._positions(list(self._placed))),
            self._marker(_CLOSURES, [end for pair in ends if len(pair) == 2 for end in pair]),
            self._marker(_HYPOTHESES, [end for each in self._hypotheses for end in _line(each)]),
        ]
        changed = [marker for marker in markers if marker.points or marker.ns in self._drawn]
        self._drawn = {marker.ns for marker in markers if marker.points}
        self._publisher.publish(MarkerArray(markers=changed))

    def _positions(self, keyframes: list[Keyframe]) -> list[np.ndarray]:
        return [pose[:3, 3] for pose in map(self._pose, keyframes) if pose is not None]

    def _marker(self, style: _Style, positions: list[np.ndarray]) -> Marker:
        return Marker(
            header=header(0, self._map_frame),
            ns=style.name,
            type=style.shape,
            action=Marker.ADD if positions else Marker.DELETE,
            points=[Point(x=x, y=y, z=z) for x, y, z in np.array(positions).tolist()],
            color=style.colour,
            scale=Vector3(x=style.size_m, y=style.size_m, z=style.size_m),
        )

    def _stop_following_the_path(self) -> None:
        if self._paths is not None:
            self._node.destroy_subscription(self._paths)
            self._paths = None

    def destroy(self) -> None:
        self._stop_following_the_path()
        self._node.destroy_publisher(self._publisher)


def _line(hypothesis: Hypothesis) -> list[np.ndarray]:
    """Along the camera's axis, as long as the hypothesis is probable."""
    if hypothesis.map_T_camera is None:
        return []
    ends = np.array([[0, 0, 0], [0, 0, _CERTAIN_LENGTH_M * hypothesis.probability]])
    return list(apply(hypothesis.map_T_camera, ends))
