"""Local features: keypoints with descriptors, and what calibration and depth add to them."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

from vpr_ros.features import sift
from vpr_ros.features.scale_space import find_blobs

WORKING_PIXELS = 120_000  # Every image is scaled to about this, so that one set of thresholds serves every camera.
CODE_BYTES = {"sift": 64, "mser": 64, "orb": 32}
DIMENSIONS = {"sift": 128, "mser": 128, "orb": 256}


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


@dataclass(frozen=True)
class LocalFeatures:
    points: np.ndarray  # of point_type, strongest first
    focal_px: float = 0.0  # in the working image; 0 without calibration
    scale_sigma: float = (
        0.01  # relative error that all its depths share; a map stores only those from a sensor
    )

    @functools.cached_property
    def descriptors(self) -> np.ndarray:
        """(N, D) uint8, comparable by Euclidean distance."""
        codes = self.points["code"]
        if is_orb(self.points):
            return np.unpackbits(codes, axis=1) * np.uint8(255)
        return np.hstack([codes & 0xF0, codes << 4])


def to_grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def working_size(shape: tuple[int, ...]) -> tuple[int, int]:
    scale = min(2.0, (WORKING_PIXELS / (shape[0] * shape[1])) ** 0.5)
    return max(round(shape[1] * scale), 1), max(round(shape[0] * scale), 1)


def working_image(grey: np.ndarray) -> np.ndarray:
    size = working_size(grey.shape)
    return cv2.resize(
        grey, size, interpolation=cv2.INTER_AREA if size[0] < grey.shape[1] else cv2.INTER_CUBIC
    )


class Extractor:
    def __init__(self, kind: str, count: int) -> None:
        self._kind, self._count = kind, count
        self._equalizer = cv2.createCLAHE(2.0, (4, 4))
        self._orb = cv2.ORB_create(count, edgeThreshold=19, fastThreshold=10)
        self._mser = cv2.MSER_create(3, 15, WORKING_PIXELS // 20)

    def __call__(self, grey: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """The points of a working image, outside the zeros of `mask`."""
        grey = self._equalizer.apply(grey)
        if self._kind == "sift":
            return self._blobs(grey, mask)
        if self._kind == "mser":
            keypoints, descriptors = cv2.SIFT_create().compute(grey, self._regions(grey, mask))
        else:
            keypoints, descriptors = self._orb.detectAndCompute(grey, mask)
        if not keypoints:
            return self._none()
        table = np.array([(*k.pt, k.size, k.angle, -k.response) for k in keypoints])
        order = np.lexsort(table.T)[: self._count]
        codes = descriptors[order] if self._kind == "orb" else _pack(descriptors[order])
        return _points(table[order, :2], table[order, 2], table[order, 3], codes)

    def _none(self) -> np.ndarray:
        return np.zeros(0, point_type(CODE_BYTES[self._kind]))

    def _blobs(self, grey: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        blobs = find_blobs(grey)
        if mask is not None:
            x, y = np.rint(blobs.in_image()[0]).astype(int).T
            blobs = blobs[mask[y, x] > 0]
        if not len(blobs.sigma):
            return self._none()
        blobs, angle = sift.orient(blobs[: self._count])
        blobs, angle = blobs[: self._count], angle[: self._count]
        return _points(*blobs.in_image(), np.degrees(angle), _pack(sift.describe(blobs, angle)))

    def _regions(self, grey: np.ndarray, mask: np.ndarray | None) -> list[cv2.KeyPoint]:
        """A keypoint for each MSER region: its centre, its mean radius, and the direction in which it brightens."""
        keypoints: dict[tuple[int, int, int], cv2.KeyPoint] = {}
        for region in self._mser.detectRegions(grey)[0]:
            (x, y), radius = region.mean(0), (len(region) / np.pi) ** 0.5
            key = (
                round(x / 3),
                round(y / 3),
                round(np.log2(radius)),
            )  # nested regions repeat each other
            if key in keypoints or (mask is not None and not mask[round(y), round(x)]):
                continue
            side = 2 * round(2 * radius) + 1
            window = cv2.getGaussianKernel(side, radius, cv2.CV_32F)
            patch = cv2.getRectSubPix(grey, (side, side), (x, y)).astype(np.float32)
            slope = (patch - patch.mean()) * window * window.T
            offsets = np.arange(side) - side // 2
            angle = np.degrees(np.arctan2(slope.sum(1) @ offsets, slope.sum(0) @ offsets)) % 360
            keypoints[key] = cv2.KeyPoint(x, y, radius, angle, float(patch.std()))
        return sorted(keypoints.values(), key=lambda keypoint: -keypoint.response)[: self._count]


def _points(
    xy: np.ndarray, size: np.ndarray, angle_deg: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    points = np.empty(len(xy), point_type(codes.shape[1]))
    points["xy"], points["size"], points["angle_deg"], points["code"] = xy, size, angle_deg, codes
    points["ray"] = points["inverse_depth"] = points["inverse_depth_sigma"] = np.nan
    return points


def _pack(histograms: np.ndarray) -> np.ndarray:
    root = np.sqrt(histograms / np.maximum(histograms.sum(1, keepdims=True), 1e-9))
    levels = np.minimum(np.rint(root * 56), 15).astype(np.uint8)
    return levels[:, :64] << 4 | levels[:, 64:]
