"""The unit of a TUM folder's depth, which no file states.

The format sets it to 1/5000 m, but many programs write the same layout in millimetres.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.io.images.image_files import TUM_DEPTH_UNITS_PER_M, load_pixels

_SAMPLED_FILES = 12  # from all over the folder, so that one close view decides nothing
_PIXEL_STEP = 4  # Neighbouring pixels say the same.
_UNITS_PER_MM = 5  # A sensor's whole millimetres become multiples of this in TUM's unit.
# Most depth cameras are blind below 0.3 m, and few scenes are closer than 0.8 m as a whole.
# Millimetres of a room, read in TUM's unit, fall below one of the two.
_NEAREST_M = 0.3
_NEAREST_PERCENT = 1  # leaves out stray pixels
_LEAST_MEDIAN_M = 0.8


@dataclass(frozen=True)
class DepthUnit:
    note: str
    is_doubtful: bool = False  # A wrong unit makes every metric pose wrong.


def assumed_unit(files: Sequence[Path]) -> DepthUnit:
    """What holds for these depth files where `depth_scale` is not set."""
    values = _sampled_values(files)
    if values.dtype.kind == "f":
        return DepthUnit("depth is taken to be in metres; for another unit, set depth_scale")

    assumed = (
        f"depth is taken to be in TUM's unit of 1/{TUM_DEPTH_UNITS_PER_M} m; "
        "if it is in millimetres, set -p depth_scale:=0.001"
    )
    if not values.size or np.gcd.reduce(values) == _UNITS_PER_MM:
        return DepthUnit(assumed)
    nearest_m, median_m = np.percentile(values, [_NEAREST_PERCENT, 50]) / TUM_DEPTH_UNITS_PER_M
    if nearest_m >= _NEAREST_M and median_m >= _LEAST_MEDIAN_M:
        return DepthUnit(assumed)
    return DepthUnit(
        "depth is not used, as it seems to be in millimetres: "
        f"TUM's unit of 1/{TUM_DEPTH_UNITS_PER_M} m would put the scene {median_m:.2f} m away, "
        f"and parts of it {nearest_m:.2f} m. For metric poses, set -p depth_scale:=0.001 "
        f"(millimetres) or -p depth_scale:={1 / TUM_DEPTH_UNITS_PER_M} (TUM's unit)",
        is_doubtful=True,
    )


def _sampled_values(files: Sequence[Path]) -> np.ndarray:
    """The known depths of some of the files. A bad file is reported when its frame is read."""
    samples = [np.empty(0, np.uint16)]
    for file in files[:: max(len(files) // _SAMPLED_FILES, 1)]:
        with suppress(BadMessage):
            pixels = load_pixels(file)[::_PIXEL_STEP, ::_PIXEL_STEP]
            if pixels.ndim == 2 and pixels.dtype in (np.uint16, np.float32):
                is_known = (pixels > 0) & (pixels < np.iinfo(np.uint16).max)
                samples.append(pixels[is_known])
    return np.concatenate(samples)
