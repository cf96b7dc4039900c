"""Local features: keypoints with descriptors, and what calibration and depth add to them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vpr_ros.features import sift
from vpr_ros.features.resizing import by_area

# Every image is scaled to about this many pixels, so that one set of thresholds serves every
# camera. The result is called the working image.
WORKING_PIXELS = 120_000
_MAX_ENLARGEMENT = 2.0  # Enlarging a small image adds work but no detail.
MAX_POINTS = 1023  # the limit of the parameter max_features
CODE_BYTES = {"sift": 64, "mser": 64, "orb": 32}
DIMENSIONS = {"sift": 128, "mser": 128, "orb": 256}

# The settings of the equalizer and the detectors were chosen on the test sequences.
_CLAHE_CLIP_LIMIT = 2.0
_CLAHE_TILES = (4, 4)
_ORB_BORDER_PX = 19  # under OpenCV's 31, to use more of a small image
_ORB_FAST_THRESHOLD = 10  # under OpenCV's 20, to find fainter corners
_MSER_DELTA = 3  # grey levels over which a region must be stable
_MSER_MIN_AREA_PX = 15
_MSER_MAX_AREA_PX = WORKING_PIXELS // 20
_MSER_CELL_PX = 3  # Nested regions repeat each other, so a cell keeps one for each octave of size.

# A RootSIFT component is stored in four bits, which this scale fills at 15 / 56 = 0.27. Stored
# maps depend on it.
_ROOT_SIFT_SCALE = 56
_MAX_LEVEL = 15


def point_type(code_bytes: int) -> np.dtype:
    return np.dtype(
        [
            ("xy", "<f4", 2),  # in the working image
            ("size", "<f2"),
            ("angle_deg", "<f2"),
            ("ray", "<f4", 2),  # undistorted, on the plane z = 1; NaN without calibration
            ("inverse_depth", "<f4"),  # 1 / z in 1 / metres; NaN where unknown
            ("inverse_depth_sigma", "<f4"),
            ("code", "u1", code_bytes),  # RootSIFT at four bits a component, or ORB's bits
        ]
    )


def is_orb(points: np.ndarray) -> bool:
    return bool(points["code"].shape[1] == CODE_BYTES["orb"])


@dataclass(frozen=True, eq=False)
class LocalFeatures:
    points: np.ndarray  # of point_type, strongest first
    focal_px: float = 0.0  # in the working image; 0 without calibration
    # The relative error that all its depths share. A map stores only depths from a sensor, for
    # which the default stands.
    scale_sigma: float = 0.01

    @functools.cached_property
    def descriptors(self) -> np.ndarray:
        """(N, D) uint8, comparable by Euclidean distance."""
        codes = self.points["code"]
        if is_orb(self.points):
            return np.unpackbits(codes, axis=1) * np.uint8(255)
        first_half = codes & 0xF0
        second_half = codes << 4
        return np.hstack([first_half, second_half])


def to_grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def working_size(shape: tuple[int, ...]) -> tuple[int, int]:
    """The (width, height) of the working image, for an image of this shape."""
    height, width = shape[:2]
    scale = min(_MAX_ENLARGEMENT, (WORKING_PIXELS / (height * width)) ** 0.5)
    working_width = max(round(width * scale), 1)
    working_height = max(round(height * scale), 1)
    return working_width, working_height


def working_image(grey: np.ndarray) -> np.ndarray:
    width, height = working_size(grey.shape)
    if width < grey.shape[1]:
        return by_area(grey, (width, height))
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_CUBIC)


class Extractor:
    """Finds up to `count` features of one kind: "sift", "mser" or "orb"."""

    def __init__(self, kind: str, count: int) -> None:
        self._kind = kind
        self._count = count
        self._equalizer = cv2.createCLAHE(_CLAHE_CLIP_LIMIT, _CLAHE_TILES)
        self._orb = cv2.ORB_create(
            count, edgeThreshold=_ORB_BORDER_PX, fastThreshold=_ORB_FAST_THRESHOLD
        )
        self._mser = cv2.MSER_create(_MSER_DELTA, _MSER_MIN_AREA_PX, _MSER_MAX_AREA_PX)

    def __call__(self, grey: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """The points of a working image, outside the zeros of `mask`."""
        return self.detect(self._equalizer.apply(grey), mask)

    def detect(self, equalized: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """The points of an equalized working image. A subclass may put its own detector here."""
        if self._kind == "sift":
            return self._sift_points(equalized, mask)
        if self._kind == "mser":
            regions = self._mser_keypoints(equalized, mask)
            keypoints, descriptors = cv2.SIFT_create().compute(equalized, regions)
        else:
            keypoints, descriptors = self._orb.detectAndCompute(equalized, mask)
        return self.strongest_points(keypoints, descriptors)

    def strongest_points(
        self, keypoints: Sequence[cv2.KeyPoint], descriptors: np.ndarray
    ) -> np.ndarray:
        """Up to `count` points, from OpenCV's keypoints and their ORB or SIFT descriptors."""
        if not keypoints:
            return self._no_points()
        xy = np.array([keypoint.pt for keypoint in keypoints])
        size = np.array([keypoint.size for keypoint in keypoints])
        angle_deg = np.array([keypoint.angle for keypoint in keypoints])
        response = np.array([keypoint.response for keypoint in keypoints])

        # The last key leads. The others break ties, so that OpenCV's own order does not matter.
        order = np.lexsort([*xy.T, size, angle_deg, -response])
        best = order[: self._count]
        codes = descriptors[best]
        if self._kind != "orb":
            codes = _pack_root_sift(codes)
        return _points(xy[best], size[best], angle_deg[best], codes)

    def _no_points(self) -> np.ndarray:
        return np.zeros(0, point_type(CODE_BYTES[self._kind]))

    def _sift_points(self, grey: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        found = sift.keypoints(grey, mask, self._count)
        codes = _pack_root_sift(found.histograms)
        return _points(found.xy, found.diameter, np.degrees(found.angle_rad), codes)

    def _mser_keypoints(self, grey: np.ndarray, mask: np.ndarray | None) -> list[cv2.KeyPoint]:
        """A keypoint at the centre of each MSER region, with the region's mean radius as size."""
        regions, _ = self._mser.detectRegions(grey)
        by_cell: dict[tuple[int, int, int], cv2.KeyPoint] = {}
        for region in regions:
            x, y = region.mean(axis=0)
            if mask is not None and not mask[round(y), round(x)]:
                continue
            radius = (len(region) / np.pi) ** 0.5
            octave = round(np.log2(radius))
            cell = (round(x / _MSER_CELL_PX), round(y / _MSER_CELL_PX), octave)
            if cell not in by_cell:
                by_cell[cell] = _oriented_keypoint(grey, x, y, radius)

        strongest_first = sorted(by_cell.values(), key=lambda keypoint: -keypoint.response)
        return strongest_first[: self._count]


def _oriented_keypoint(grey: np.ndarray, x: float, y: float, radius: float) -> cv2.KeyPoint:
    """A keypoint that faces the way the image brightens. Its response is the local contrast."""
    side = 2 * round(2 * radius) + 1
    patch = cv2.getRectSubPix(grey, (side, side), (x, y)).astype(np.float32)
    window = cv2.getGaussianKernel(side, radius, cv2.CV_32F)
    weighted = (patch - patch.mean()) * window * window.T

    offsets = np.arange(side) - side // 2
    moment_x = weighted.sum(axis=0) @ offsets
    moment_y = weighted.sum(axis=1) @ offsets
    angle_deg = np.degrees(np.arctan2(moment_y, moment_x)) % 360
    return cv2.KeyPoint(x, y, radius, angle_deg, float(patch.std()))


def _points(
    xy: np.ndarray, size: np.ndarray, angle_deg: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """An array of point_type, as yet without rays and depths."""
    points = np.empty(len(xy), point_type(codes.shape[1]))
    points["xy"] = xy
    points["size"] = size
    points["angle_deg"] = angle_deg
    points["code"] = codes
    points["ray"] = np.nan
    points["inverse_depth"] = np.nan
    points["inverse_depth_sigma"] = np.nan
    return points


def _pack_root_sift(histograms: np.ndarray) -> np.ndarray:
    """(N, 64) codes of (N, 128) SIFT histograms. The first half goes in the bytes' high bits."""
    totals = histograms.sum(axis=1, keepdims=True)
    root = np.sqrt(histograms / np.maximum(totals, 1e-9))
    levels = np.minimum(np.rint(root * _ROOT_SIFT_SCALE), _MAX_LEVEL).astype(np.uint8)
    first_half, second_half = np.hsplit(levels, 2)
    return first_half << 4 | second_half
