"""Small pictures of the keyframes that a map's closures join."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.view import View
from vpr_ros.maps.map_file import MapFile

_MAX_SIDE_PX = 320  # enough to tell two places apart
_JPEG_QUALITY = 60
_MAX_BYTES = 15_000_000  # in base64; the page can then still be sent by mail
_MAX_CLOSURES = 2000  # It bounds the reading where views have no images.


@dataclass(frozen=True)
class Pictures:
    jpegs: dict[int, str]  # in base64, by keyframe id; empty where the map has no image
    closure_count: int  # how many of the closures these are for


def pictures_of(file: MapFile, closures: Sequence[Closure]) -> Pictures:
    """For as many of the first closures as fit in a page."""
    jpegs: dict[int, str] = {}
    size_bytes = 0
    count = 0
    for closure in closures[:_MAX_CLOSURES]:
        if size_bytes >= _MAX_BYTES:
            break
        count += 1
        for keyframe in (closure.query, closure.match):
            if keyframe.id not in jpegs:
                pixels = _pixels(file, keyframe)
                jpegs[keyframe.id] = "" if pixels is None else _encoded(pixels)
                size_bytes += len(jpegs[keyframe.id])
    return Pictures(jpegs, count)


def _pixels(file: MapFile, keyframe: Keyframe) -> np.ndarray | None:
    jpeg = file.jpeg(keyframe)
    stored = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR) if jpeg else None
    if stored is not None:
        return stored
    view_bytes = file.view_bytes(keyframe)  # empty also if a running node has just dropped it
    grey = View.from_bytes(view_bytes).grey if view_bytes else None
    return grey.pixels() if grey else None


def _encoded(pixels: np.ndarray) -> str:
    height, width = pixels.shape[:2]
    scale = min(1, _MAX_SIDE_PX / max(height, width))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return b64encode(jpeg.tobytes()).decode()
