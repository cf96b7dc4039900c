"""The small grey image that a view may keep, so that points can be found in it later."""

import struct
from dataclasses import dataclass

import cv2
import numpy as np

from vpr_ros.core.camera import Calibration
from vpr_ros.core.distortion import (
    MAX_COEFFICIENTS,
    MODELS,
    RATIONAL_COEFFICIENTS,
    checked_distortion,
)
from vpr_ros.core.errors import BadMessage
from vpr_ros.features.depth import rescale

_JPEG_QUALITY = 50  # About 10 KB. At 25, a tenth fewer points match from day to night.
_MAX_PIXELS = 200_000  # more than any working image has
_MAX_JPEG_BYTES = _MAX_PIXELS  # Even pure noise takes under half a byte a pixel.
# Width, height, the model's number, fx, fy, cx, cy and the distortion. fx is 0 without calibration.
_HEADER = struct.Struct(f"<HHB{4 + RATIONAL_COEFFICIENTS}d")
# This is added to the model's number if the header goes on with a thin prism and a tilt.
_LONG = 128
_LONG_HEADER = struct.Struct(f"<HHB{4 + MAX_COEFFICIENTS}d")
_MODEL_BYTE = slice(4, 5)


@dataclass(frozen=True)
class GreyImage:
    size: tuple[int, int]  # width and height, those of the working image
    jpeg: bytes
    calibration: Calibration | None  # at this size

    @staticmethod
    def of(working: np.ndarray, calibration: Calibration | None) -> "GreyImage":
        """`calibration` may be that of any size."""
        height, width = working.shape
        size = (width, height)
        _, jpeg = cv2.imencode(".jpg", working, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        return GreyImage(size, jpeg.tobytes(), calibration and _resized(calibration, size))

    def pixels(self) -> np.ndarray:
        """Black if the JPEG is damaged, so that nothing matches."""
        width, height = self.size
        decoded = cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
        if decoded is None or decoded.shape != (height, width):
            return np.zeros((height, width), np.uint8)
        return decoded

    def to_bytes(self) -> bytes:
        numbers = np.zeros(4 + MAX_COEFFICIENTS)
        model = 0
        camera = self.calibration
        if camera:
            model = MODELS.index(camera.model)
            numbers[:4] = camera.matrix[[0, 1, 0, 1], [0, 1, 2, 2]]
            numbers[4 : 4 + len(camera.distortion)] = camera.distortion
        if numbers[4 + RATIONAL_COEFFICIENTS :].any():
            return _LONG_HEADER.pack(*self.size, model + _LONG, *numbers) + self.jpeg
        return _HEADER.pack(*self.size, model, *numbers[: 4 + RATIONAL_COEFFICIENTS]) + self.jpeg

    @staticmethod
    def from_bytes(data: bytes) -> "GreyImage":
        is_long = int.from_bytes(data[_MODEL_BYTE], "little") >= _LONG
        header = _LONG_HEADER if is_long else _HEADER
        width, height, model, *numbers = header.unpack_from(data.ljust(header.size, b"\0"))
        model %= _LONG
        jpeg = data[header.size :]
        is_sound = 0 < width * height <= _MAX_PIXELS and np.isfinite(numbers).all()
        if not (0 < len(jpeg) <= _MAX_JPEG_BYTES and is_sound and model < len(MODELS)):
            raise BadMessage("a keyframe's grey image is malformed")

        size = (width, height)
        fx, fy, cx, cy = numbers[:4]
        if min(fx, fy) <= 0:
            return GreyImage(size, jpeg, None)
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
        name, distortion = checked_distortion(MODELS[model], np.array(numbers[4:]))
        return GreyImage(size, jpeg, Calibration(size, matrix, name, distortion))


def _resized(calibration: Calibration, size: tuple[int, int]) -> Calibration:
    matrix = np.diag([*np.divide(size, calibration.size) * calibration.matrix.diagonal()[:2], 1])
    matrix[:2, 2] = rescale(calibration.matrix[:2, 2], calibration.size, size)
    return Calibration(size, matrix, calibration.model, calibration.distortion)
