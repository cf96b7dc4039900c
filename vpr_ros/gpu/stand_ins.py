"""Which steps the GPU takes over, once they have given the CPU's results on this machine."""

import logging

import cv2
import numpy as np

from vpr_ros.core.errors import one_line
from vpr_ros.core.offload import StandIns, offloaded
from vpr_ros.features import depth, sift
from vpr_ros.features.appearance import GRID, PATCH_SIZE
from vpr_ros.features.local import Extractor, LocalFeatures
from vpr_ros.gpu.flow import Flow
from vpr_ros.gpu.matching import NearestDescriptors, ShiftedProducts, Similarities
from vpr_ros.gpu.sift import Sift
from vpr_ros.matching import nearest, patches, templates

# The check looks for one picture in a shifted copy. It is small, so that it hardly delays a start.
_PICTURE_SIZE = (160, 120)
_BLOCK_PX = 5
_SHIFT_PX = (4, 0)
_POINTS = 100
_TOLERANCE_PX = 0.5
_MIN_SHARE_OF_CPU = 0.9  # of the points that the CPU finds again. Rounding loses a few.
_log = logging.getLogger(__name__)


def stand_ins(device: str) -> StandIns:
    return {
        sift.keypoints: Sift(device),
        depth.there_and_back: Flow(device),
        patches.similarities: Similarities(device),
        nearest.nearest_descriptors: NearestDescriptors(device),
        templates.shifted_products: ShiftedProducts(device),
    }


def checked_stand_ins(device: str) -> StandIns:
    """None at all, with a warning, if one of them fails here."""
    fault = fault_of(stand_ins(device))  # Its graphs are of no use for a camera's images.
    if fault:
        _log.warning("local features and matching stay on the CPU: on %s, %s", device, fault)
        return {}
    return stand_ins(device)


def fault_of(candidates: StandIns) -> str:
    """Empty if they work."""
    expected = _found_again()
    try:
        with offloaded(candidates):
            found = _found_again()
    except Exception as error:  # Drivers and torch's builds fail with every kind of exception.
        return f"they do not run: {one_line(error)}"
    for way, count in found.items():
        if count < _MIN_SHARE_OF_CPU * expected[way]:
            return f"{way} find {count} of the CPU's {expected[way]} points"
    return ""


def _found_again() -> dict[str, int]:
    """How many points each way of matching finds at the right place in the shifted copy."""
    width, height = _PICTURE_SIZE
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 256, (height // _BLOCK_PX, width // _BLOCK_PX), np.uint8)
    picture = cv2.resize(blocks, _PICTURE_SIZE, interpolation=cv2.INTER_CUBIC)
    shifted = np.roll(picture, _SHIFT_PX, axis=(1, 0))

    extract = Extractor("sift", _POINTS)
    first = LocalFeatures(extract(picture))
    second = LocalFeatures(extract(shifted))
    xy = np.ascontiguousarray(first.points["xy"])
    partners = nearest.nearest_descriptors(first, second).index
    followed, _ = depth.there_and_back(picture, shifted, xy)
    ends = {
        "descriptors": second.points["xy"][partners],
        "stereo windows": followed,
        "templates": templates.find(picture, shifted, xy),
    }
    misses_px = {way: np.linalg.norm(end - xy - _SHIFT_PX, axis=1) for way, end in ends.items()}
    counts = {way: int(np.sum(miss < _TOLERANCE_PX)) for way, miss in misses_px.items()}

    view = rng.integers(-100, 100, (GRID[0] * GRID[1], PATCH_SIZE), np.int8)
    (agreement,) = patches.agreements(view, [view])
    return counts | {"patches": round(agreement * len(view))}
