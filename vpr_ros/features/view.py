"""What a map keeps of a keyframe's image, and its form in the map file."""

import struct
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.features.appearance import GRID, PATCH_SIZE
from vpr_ros.features.local import CODE_BYTES, LocalFeatures, point_type

_MAX_POINTS = 1023  # the limit of the parameter max_features
_HEADER = struct.Struct(
    "<fHHH"
)  # focal length, number of patches, number of points, bytes in a point's code


@dataclass(frozen=True)
class View:
    features: LocalFeatures
    patches: np.ndarray | None  # None with the vocabulary tree alone

    def is_sane(self) -> bool:
        """Whether a view from elsewhere holds only numbers that the geometry can work with."""
        points = self.features.points
        rays, measured = (
            points["ray"] if self.features.focal_px else 0,
            np.isfinite(points["inverse_depth"]),
        )
        bounded = all(
            (np.abs(values) < 1e4).all()
            for values in (points["xy"], points["angle_deg"], points["size"], rays)
        )
        return bool(
            bounded
            and (points["size"] > 0).all()
            and (points["inverse_depth_sigma"][measured] > 0).all()
        )

    def to_bytes(self) -> bytes:
        points = self.features.points
        patches = np.zeros(0, np.int8) if self.patches is None else self.patches
        header = _HEADER.pack(self.features.focal_px, len(patches), *points["code"].shape)
        return header + patches.tobytes() + points.tobytes()

    @staticmethod
    def from_bytes(data: bytes) -> "View":
        focal_px, patch_count, count, code_bytes = _HEADER.unpack_from(
            data.ljust(_HEADER.size, b"\0")
        )
        start = _HEADER.size + patch_count * PATCH_SIZE
        if (
            code_bytes not in CODE_BYTES.values()
            or patch_count not in (0, GRID[0] * GRID[1])
            or count > _MAX_POINTS
            or not 0 <= focal_px < np.inf
            or len(data) != start + count * point_type(code_bytes).itemsize
        ):
            raise BadMessage("a keyframe's view is malformed")
        patches = np.frombuffer(data, np.int8, start - _HEADER.size, _HEADER.size).reshape(
            -1, PATCH_SIZE
        )
        points = np.frombuffer(data, point_type(code_bytes), count, start)
        return View(LocalFeatures(points, focal_px), patches if patch_count else None)
