"""What a map keeps of a keyframe's image, and its form in the map file."""

import math
import struct
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.features import packing
from vpr_ros.features.appearance import GRID, PATCH_SIZE
from vpr_ros.features.grey_image import GreyImage
from vpr_ros.features.local import CODE_BYTES, MAX_POINTS, LocalFeatures, point_type

_MAX_MAGNITUDE = 1e4  # far beyond any real position, size, angle or ray in a working image
_PATCH_COUNT = GRID[0] * GRID[1]
# The focal length, the numbers of patches and of points, the bytes in a point's code, and whether
# patches and points are packed. In format 1 they are not.
_HEADER = struct.Struct("<fHHBB")
_PACKED_SIZE = struct.Struct("<I")
_MALFORMED = "a keyframe's view is malformed"


@dataclass(frozen=True)
class View:
    features: LocalFeatures
    patches: np.ndarray | None  # None with the vocabulary tree alone
    grey: GreyImage | None = None  # None in format 1, and if the user has turned it off

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of the working image. Without a grey one, as far as the points reach."""
        if self.grey:
            return self.grey.size
        width, height = self.features.points["xy"].max(0, initial=1)
        return math.ceil(width), math.ceil(height)

    def is_sane(self) -> bool:
        """Whether a view from elsewhere holds only numbers that the geometry can work with."""
        if self.grey and bool(self.grey.calibration) != bool(self.features.focal_px):
            return False
        points = self.features.points
        bounded_fields = ["xy", "angle_deg", "size"]
        if self.features.focal_px:
            bounded_fields.append("ray")
        for field in bounded_fields:
            is_bounded = np.abs(points[field]) < _MAX_MAGNITUDE  # false for NaN
            if not is_bounded.all():
                return False

        has_depth = np.isfinite(points["inverse_depth"])
        sigmas = points["inverse_depth_sigma"][has_depth]
        return bool((points["size"] > 0).all() and (sigmas > 0).all())

    def to_bytes(self) -> bytes:
        """The header, the packed patches and points after their size, and any grey image."""
        points = self.features.points
        point_count, code_bytes = points["code"].shape
        patches = np.zeros(0, np.int8) if self.patches is None else self.patches
        header = _HEADER.pack(self.features.focal_px, len(patches), point_count, code_bytes, True)
        packed = packing.pack(patches, points)
        grey = self.grey.to_bytes() if self.grey else b""
        return header + _PACKED_SIZE.pack(len(packed)) + packed + grey

    @staticmethod
    def from_bytes(data: bytes) -> "View":
        """Of either format. Raises BadMessage."""
        header, rest = _cut(data, _HEADER.size)
        focal_px, patch_count, point_count, code_bytes, is_packed = _HEADER.unpack(header)
        if (
            code_bytes not in CODE_BYTES.values()
            or patch_count not in (0, _PATCH_COUNT)
            or point_count > MAX_POINTS
            or not 0 <= focal_px < np.inf
            or is_packed > 1
        ):
            raise BadMessage(_MALFORMED)

        patch_bytes = patch_count * PATCH_SIZE
        if is_packed:
            size, rest = _cut(rest, _PACKED_SIZE.size)
            packed, rest = _cut(rest, *_PACKED_SIZE.unpack(size))
            plain = packing.unpack(packed, patch_bytes, point_count, code_bytes)
        else:
            plain, rest = _cut(rest, patch_bytes + point_count * point_type(code_bytes).itemsize)

        points = np.frombuffer(plain, point_type(code_bytes), point_count, offset=patch_bytes)
        features = LocalFeatures(points, focal_px)
        if not patch_count:
            return View(features, None)
        patches = np.frombuffer(plain, np.int8, patch_bytes).reshape(-1, PATCH_SIZE)
        return View(features, patches, GreyImage.from_bytes(rest) if rest else None)


def _cut(data: bytes, size: int) -> tuple[bytes, bytes]:
    """So many bytes, and the rest."""
    if len(data) < size:
        raise BadMessage(_MALFORMED)
    return data[:size], data[size:]
