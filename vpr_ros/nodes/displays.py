"""Markers and a match image for RViz. Neither costs anything while nobody subscribes."""

import array
import time
from collections import OrderedDict, deque

import cv2
import numpy as np
from geometry_msgs.msg import Point
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.local import working_image
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.nodes.conversions import header
from vpr_ros.result import Result

_SHOWN = 3000  # the latest keyframes


class Displays:
    def __init__(self, node: Node, places: PlaceMap, map_frame: str) -> None:
        self._node, self._places, self._map_frame = node, places, map_frame
        self._markers = node.create_publisher(MarkerArray, "markers", 1)
        self._images = node.create_publisher(Image, "match_image", 1)
        self._closures: deque[Closure] = deque(maxlen=_SHOWN)
        self._jpegs: OrderedDict[int, bytes] = OrderedDict()
        self._drawn_s = 0.0

    def update(self, result: Result, odom_frame: str) -> None:
        self._closures.extend(result.closures)
        if result.keyframe and result.image is not None and self._images.get_subscription_count():
            self._publish_match(result, result.keyframe, result.image)
        if self._markers.get_subscription_count() and time.monotonic() > self._drawn_s + 1:
            self._publish_markers(odom_frame)
            self._drawn_s = time.monotonic()

    def _publish_markers(self, odom_frame: str) -> None:
        """This session's keyframes where odometry puts them, and a stored map's where the map does."""
        keyframes = self._places.keyframes[-_SHOWN:]
        session = (
            keyframes[-1].session if keyframes and self._places.file.database.writable else None
        )
        driven = {
            k: _point(k.odometry.odom_T_camera)
            for k in keyframes
            if k.odometry and k.session is session
        }
        poses = self._places.file.poses
        stored = {
            k: _point(poses[k].map_T_camera)
            for k in keyframes
            if k in poses and k.session is not session
        }
        ends = [
            driven[end]
            for c in self._closures
            if {c.query, c.match} <= driven.keys()
            for end in (c.query, c.match)
        ]
        markers = [
            _marker(
                "keyframes",
                Marker.SPHERE_LIST,
                odom_frame,
                list(driven.values()),
                0.15,
                (0.2, 0.5, 1.0),
            ),
            _marker(
                "map",
                Marker.SPHERE_LIST,
                self._map_frame,
                list(stored.values()),
                0.15,
                (0.6, 0.6, 0.6),
            ),
            _marker("closures", Marker.LINE_LIST, odom_frame, ends, 0.05, (0.1, 0.9, 0.2)),
        ]
        self._markers.publish(MarkerArray(markers=[marker for marker in markers if marker.points]))

    def _publish_match(self, result: Result, keyframe: Keyframe, image: np.ndarray) -> None:
        self._jpegs[keyframe.id] = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 60])[
            1
        ].tobytes()
        if len(self._jpegs) > _SHOWN:
            self._jpegs.popitem(last=False)
        matches = [closure.match for closure in result.closures if closure.query is keyframe]
        if not (
            match := next(
                (candidate for candidate in result.candidates if candidate.keyframe in matches),
                None,
            )
        ):
            return
        jpeg = self._jpegs.get(match.keyframe.id) or self._places.file.jpeg(match.keyframe)
        earlier = (
            working_image(cv2.imdecode(np.frombuffer(jpeg, np.uint8), 0))
            if jpeg
            else np.zeros_like(image)
        )
        canvas = np.zeros(
            (max(len(image), len(earlier)), image.shape[1] + earlier.shape[1], 3), np.uint8
        )
        canvas[: len(image), : image.shape[1]] = image[..., None]
        canvas[: len(earlier), image.shape[1] :] = earlier[..., None]
        for own, other in (
            match.verification.pairs[:40] if match.verification and result.view else ()
        ):
            assert result.view
            line = [
                result.view.features.points["xy"][own],
                match.view.features.points["xy"][other] + (image.shape[1], 0),
            ]
            cv2.polylines(canvas, [np.array(line, np.int32)], False, (60, 230, 60), 1, cv2.LINE_AA)
        caption = f"keyframe {match.keyframe.id}" + ("" if jpeg else " (set store_images)")
        cv2.putText(
            canvas, caption, (image.shape[1] + 6, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (0, 255, 255)
        )
        message = Image(
            header=header(keyframe.stamp_ns, keyframe.frame_id),
            encoding="bgr8",
            step=canvas.strides[0],
        )
        message.height, message.width = canvas.shape[:2]
        message.data = array.array("B", canvas.tobytes())
        self._images.publish(message)

    def destroy(self) -> None:
        self._node.destroy_publisher(self._markers)
        self._node.destroy_publisher(self._images)


def _point(pose: np.ndarray) -> Point:
    x, y, z = pose[:3, 3].tolist()
    return Point(x=x, y=y, z=z)


def _marker(
    name: str, kind: int, frame: str, points: list[Point], size_m: float, rgb: tuple[float, ...]
) -> Marker:
    marker = Marker(header=header(0, frame), ns=name, type=kind, points=points)
    marker.color = ColorRGBA(r=rgb[0], g=rgb[1], b=rgb[2], a=1.0)
    marker.scale.x = marker.scale.y = marker.scale.z = size_m
    return marker
