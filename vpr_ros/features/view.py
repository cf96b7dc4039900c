"""What a map keeps of a keyframe's image, and its form in the map file."""

import struct
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.features.appearance import GRID, PATCH_SIZE
from vpr_ros.features.grey_image import GreyImage
from vpr_ros.features.local import CODE_BYTES, LocalFeatures, point_type

_MAX_POINTS = 1023  # the limit of the parameter max_features
_MAX_MAGNITUDE = 1e4  # far beyond any real position, size, angle or ray in a working image
_PATCH_COUNT = GRID[0] * GRID[1]
# The focal length, the number of patches, the number of points, and the bytes in a point's code.
_HEADER = struct.Struct("<fHHH")


@dataclass(frozen=True)
class View:
    features: LocalFeatures
    patches: np.ndarray | None  # None with the vocabulary tree alone
    grey: GreyImage | None = None  # None in format 1, and if the user has turned it off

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
        """The header, the patches, the points, and the grey image if there is one."""
        points = self.features.points
        point_count, code_bytes = points["code"].shape
        patches = np.zeros(0, np.int8) if self.patches is None else self.patches
        header = _HEADER.pack(self.features.focal_px, len(patches), point_count, code_bytes)
        grey = self.grey.to_bytes() if self.grey else b""
        return header + patches.tobytes() + points.tobytes() + grey

    @staticmethod
    def from_bytes(data: bytes) -> "View":
        padded = data.ljust(_HEADER.size, b"\0")  # A cut header then fails the checks below.
        focal_px, patch_count, point_count, code_bytes = _HEADER.unpack_from(padded)
        patch_bytes = patch_count * PATCH_SIZE
        points_start = _HEADER.size + patch_bytes
        points_end = points_start + point_count * point_type(code_bytes).itemsize
        if (
            code_bytes not in CODE_BYTES.values()
            or patch_count not in (0, _PATCH_COUNT)
            or point_count > _MAX_POINTS
            or not 0 <= focal_px < np.inf
            or len(data) < points_end
        ):
            raise BadMessage("a keyframe's view is malformed")

        points = np.frombuffer(data, point_type(code_bytes), count=point_count, offset=points_start)
        features = LocalFeatures(points, focal_px)
        if not patch_count:
            return View(features, None)
        patches = np.frombuffer(data, np.int8, count=patch_bytes, offset=_HEADER.size)
        grey = GreyImage.from_bytes(data[points_end:]) if len(data) > points_end else None
        return View(features, patches.reshape(-1, PATCH_SIZE), grey)
