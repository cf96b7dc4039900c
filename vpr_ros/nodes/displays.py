"""Markers and a match image for RViz. Neither costs anything while nobody subscribes."""

import time
from collections import OrderedDict, deque
from dataclasses import dataclass

import cv2
import numpy as np
from geometry_msgs.msg import Point, Vector3
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.candidates import Candidate
from vpr_ros.features.local import working_image
from vpr_ros.features.view import View
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.nodes.conversions import header, image_message
from vpr_ros.result import Result

_SHOWN = 3000  # Only the latest keyframes are shown, which bounds memory and the size of a message.
_REDRAW_EVERY_S = 1.0  # All markers are made anew each time, which is too slow for every frame.
_JPEG_QUALITY = 60  # The images are only looked at, and thousands are kept.
_MAX_MATCH_LINES = 40  # More would hide the images.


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
_MATCH_LINE_BGR = (60, 230, 60)
_CAPTION_BGR = (0, 255, 255)
_CAPTION_SCALE = 0.55
_CAPTION_LEFT_PX = 6
_CAPTION_BASELINE_PX = 20


class Displays:
    def __init__(self, node: Node, places: PlaceMap, map_frame: str) -> None:
        self._node = node
        self._places = places
        self._map_frame = map_frame
        self._markers = node.create_publisher(MarkerArray, "markers", 1)
        self._images = node.create_publisher(Image, "match_image", 1)
        self._closures: deque[Closure] = deque(maxlen=_SHOWN)
        self._jpegs: OrderedDict[int, bytes] = OrderedDict()  # by keyframe id
        self._drawn_s = 0.0
        self._drawn: set[str] = set()  # the names of the markers that RViz shows

    def update(self, result: Result, odom_frame: str) -> None:
        if result.retractions:
            self._forget(result.retractions)
        self._closures.extend(result.closures)
        if result.keyframe and result.image is not None and self._images.get_subscription_count():
            self._remember(result.keyframe, result.image)
            self._publish_match(result, result.keyframe, result.image)

        is_due = time.monotonic() > self._drawn_s + _REDRAW_EVERY_S
        if is_due and self._markers.get_subscription_count():
            self._publish_markers(odom_frame)
            self._drawn_s = time.monotonic()

    def _forget(self, retractions: list[Closure]) -> None:
        ends = {(closure.query, closure.match) for closure in retractions}
        standing = [each for each in self._closures if (each.query, each.match) not in ends]
        self._closures = deque(standing, maxlen=_SHOWN)
        self._drawn_s = 0.0  # The next frame may be long in coming.

    def _publish_markers(self, odom_frame: str) -> None:
        """This session's keyframes are placed by odometry, and earlier ones by the map's poses."""
        keyframes = self._places.keyframes[-_SHOWN:]
        session = None
        if keyframes and self._places.file.database.writable:
            session = keyframes[-1].session

        map_poses = self._places.file.poses
        driven = {}
        stored = []
        for keyframe in keyframes:
            if keyframe.session is session:
                if keyframe.odometry:
                    driven[keyframe] = _point(keyframe.odometry.odom_T_camera)
            elif keyframe in map_poses:
                stored.append(_point(map_poses[keyframe].map_T_camera))

        line_ends = []
        for closure in self._closures:
            if closure.query in driven and closure.match in driven:
                line_ends += [driven[closure.query], driven[closure.match]]

        markers = [
            _marker(_KEYFRAMES, odom_frame, list(driven.values())),
            _marker(_MAP, self._map_frame, stored),
            _marker(_CLOSURES, odom_frame, line_ends),
        ]
        changed = [marker for marker in markers if marker.points or marker.ns in self._drawn]
        self._drawn = {marker.ns for marker in markers if marker.points}
        self._markers.publish(MarkerArray(markers=changed))

    def _remember(self, keyframe: Keyframe, image: np.ndarray) -> None:
        _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        self._jpegs[keyframe.id] = jpeg.tobytes()
        if len(self._jpegs) > _SHOWN:
            self._jpegs.popitem(last=False)

    def _publish_match(self, result: Result, keyframe: Keyframe, image: np.ndarray) -> None:
        """If the keyframe closed a loop, show its image on the left and the match on the right."""
        match = _best_closing_candidate(result, keyframe)
        if match is None:
            return

        caption = f"keyframe {match.keyframe.id}"
        jpeg = self._jpegs.get(match.keyframe.id) or self._places.file.jpeg(match.keyframe)
        if jpeg:
            decoded = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
            earlier = working_image(decoded)
        else:
            earlier = np.zeros_like(image)
            caption += " (set store_images)"

        canvas = _side_by_side(image, earlier)
        left_width = image.shape[1]
        if result.view:
            _draw_pairs(canvas, result.view, match, left_width)
        origin = (left_width + _CAPTION_LEFT_PX, _CAPTION_BASELINE_PX)
        cv2.putText(canvas, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, _CAPTION_SCALE, _CAPTION_BGR)
        self._images.publish(image_message(keyframe.stamp_ns, keyframe.frame_id, canvas))

    def destroy(self) -> None:
        self._node.destroy_publisher(self._markers)
        self._node.destroy_publisher(self._images)


def _best_closing_candidate(result: Result, keyframe: Keyframe) -> Candidate | None:
    matches = [closure.match for closure in result.closures if closure.query is keyframe]
    for candidate in result.candidates:
        if candidate.keyframe in matches:
            return candidate
    return None


def _side_by_side(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Two grey images on one BGR canvas."""
    left_height, left_width = left.shape
    right_height, right_width = right.shape
    height = max(left_height, right_height)
    canvas = np.zeros((height, left_width + right_width, 3), np.uint8)
    canvas[:left_height, :left_width] = left[..., None]
    canvas[:right_height, left_width:] = right[..., None]
    return canvas


def _draw_pairs(canvas: np.ndarray, view: View, match: Candidate, left_width: int) -> None:
    if not match.verification:
        return
    own_xy = view.features.points["xy"]
    match_xy = match.view.features.points["xy"]
    shift = (left_width, 0)
    for own, other in match.verification.pairs[:_MAX_MATCH_LINES]:
        line = np.array([own_xy[own], match_xy[other] + shift], np.int32)
        cv2.polylines(canvas, [line], isClosed=False, color=_MATCH_LINE_BGR, lineType=cv2.LINE_AA)


def _point(pose: np.ndarray) -> Point:
    x, y, z = pose[:3, 3].tolist()
    return Point(x=x, y=y, z=z)


def _marker(style: _Style, frame: str, points: list[Point]) -> Marker:
    return Marker(
        header=header(0, frame),
        ns=style.name,
        type=style.shape,
        action=Marker.ADD if points else Marker.DELETE,
        points=points,
        color=style.colour,
        scale=Vector3(x=style.size_m, y=style.size_m, z=style.size_m),
    )
