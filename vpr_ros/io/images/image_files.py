"""Loads image and depth files. Each function raises BadMessage if its file is unusable."""

from pathlib import Path

import numpy as np

from vpr_ros.core.errors import BadMessage
from vpr_ros.io.images.decoding import decode_file, decompress, depth_in_metres

MAX_FILE_BYTES = 2**29  # a file is read whole, so this bounds the memory that it takes
TUM_DEPTH_UNITS_PER_M = 5000  # set by the TUM RGB-D format


def load_image(file: Path) -> np.ndarray:
    try:
        return decode_file(_read(file))
    except BadMessage as error:
        raise BadMessage(f"{file.name}: {error}") from None


def load_pixels(file: Path) -> np.ndarray:
    """At the file's own bit depth."""
    return decompress(_read(file))


def load_tum_depth(file: Path, depth_scale: float = 0.0) -> np.ndarray:
    return depth_in_metres(load_pixels(file), depth_scale, TUM_DEPTH_UNITS_PER_M)


def _read(file: Path) -> bytes:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise BadMessage(f"the file is above the limit of {MAX_FILE_BYTES >> 20} MiB")
        return file.read_bytes()
    except OSError as error:
        raise BadMessage(str(error.strerror)) from None
