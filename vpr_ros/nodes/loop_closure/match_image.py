"""The two images of a closure, for RViz. It costs nothing while nobody subscribes."""

from collections import OrderedDict

import cv2
import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import Image

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.local import working_image
from vpr_ros.features.view import View
from vpr_ros.maps.places import SearchedMap
from vpr_ros.matching.candidates import Candidate
from vpr_ros.nodes.common.conversions import image_message
from vpr_ros.result import Result

_REMEMBERED = 3000  # images of keyframes whose views hold none
_JPEG_QUALITY = 60  # The images are only looked at, and thousands are kept.
_MAX_MATCH_LINES = 40  # More would hide the images.

# Sizes and colours were chosen by eye.
_MATCH_LINE_BGR = (60, 230, 60)
_CAPTION_BGR = (0, 255, 255)
_CAPTION_SCALE = 0.55
_CAPTION_LEFT_PX = 6
_CAPTION_BASELINE_PX = 20


class MatchImage:
    def __init__(self, node: Node, places: SearchedMap) -> None:
        self._node = node
        self._places = places
        self._images = node.create_publisher(Image, "match_image", 1)
        self._jpegs: OrderedDict[int, bytes] = OrderedDict()  # by keyframe id

    def follow(self, result: Result) -> None:
        if result.keyframe and result.image is not None and self._images.get_subscription_count():
            if result.view and not result.view.grey:
                self._remember(result.keyframe, result.image)
            self._publish_match(result, result.keyframe, result.image)

    def _remember(self, keyframe: Keyframe, image: np.ndarray) -> None:
        _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        self._jpegs[keyframe.id] = jpeg.tobytes()
        if len(self._jpegs) > _REMEMBERED:
            self._jpegs.popitem(last=False)

    def _publish_match(self, result: Result, keyframe: Keyframe, image: np.ndarray) -> None:
        """If the keyframe closed a loop, show its image on the left and the match on the right."""
        match = _best_closing_candidate(result, keyframe)
        if match is None:
            return

        caption = f"keyframe {match.keyframe.id}"
        jpeg = None
        if not match.view.grey:
            jpeg = self._jpegs.get(match.keyframe.id) or self._places.jpeg(match.keyframe)
        if match.view.grey:
            earlier = match.view.grey.pixels()
        elif jpeg:
            decoded = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
            earlier = working_image(decoded)
        else:
            earlier = np.zeros_like(image)
            caption += " (the map has no image)"

        canvas = _side_by_side(image, earlier)
        left_width = image.shape[1]
        if result.view:
            _draw_pairs(canvas, result.view, match, left_width)
        origin = (left_width + _CAPTION_LEFT_PX, _CAPTION_BASELINE_PX)
        cv2.putText(canvas, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, _CAPTION_SCALE, _CAPTION_BGR)
        self._images.publish(image_message(keyframe.stamp_ns, keyframe.frame_id, canvas))

    def destroy(self) -> None:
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
    if match.guided and match.guided.inliers > match.inliers:
        own_xy = match.guided.in_query
        match_xy = match.guided.in_match
    elif match.verification:
        own_rows, match_rows = match.verification.pairs.T
        own_xy = view.features.points["xy"][own_rows]
        match_xy = match.view.features.points["xy"][match_rows]
    else:
        return
    lines = np.stack([own_xy, np.add(match_xy, (left_width, 0))], axis=1)[:_MAX_MATCH_LINES]
    for line in lines.astype(np.int32):
        cv2.polylines(canvas, [line], isClosed=False, color=_MATCH_LINE_BGR, lineType=cv2.LINE_AA)
