"""An occupancy grid, and the files in which Nav2's map_server takes it."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml

from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.io.images.image_files import load_pixels

FILES = ("map.yaml", "map.pgm")
# The grey levels of map_saver, and thresholds that read them back.
OCCUPIED = 0
UNKNOWN = 205
FREE = 254
_READING = {"mode": "trinary", "negate": 0, "occupied_thresh": 0.65, "free_thresh": 0.196}


@dataclass(frozen=True)
class Grid:
    """The pose is that of its lower left corner."""

    pixels: np.ndarray  # The first row has the highest y.
    resolution_m: float
    x_m: float
    y_m: float
    yaw_rad: float = 0.0


def write_grid(folder: Path, grid: Grid) -> None:
    description, image = FILES
    origin = [round(grid.x_m, 4), round(grid.y_m, 4), grid.yaw_rad]
    content = {"image": image, "resolution": grid.resolution_m, "origin": origin, **_READING}
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None)
    (folder / description).write_text(text)
    _, encoded = cv2.imencode(".pgm", grid.pixels)
    (folder / image).write_bytes(encoded.tobytes())


def read_grid(path: Path) -> Grid:
    """Of any map.yaml, or the folder with one. Raises InputError."""
    path = path / FILES[0] if path.is_dir() else path
    try:
        content = yaml.safe_load(path.read_bytes())
        x_m, y_m, yaw_rad = map(float, content["origin"])
        resolution_m = float(content["resolution"])
        if not (math.isfinite(x_m + y_m + yaw_rad + resolution_m) and resolution_m > 0):
            raise ValueError("its origin or resolution is out of range")
        pixels = load_pixels(path.parent / content["image"])
    except (yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError, BadMessage) as error:
        raise InputError(f"{path} is no grid for Nav2's map_server: {error!r}") from error
    return Grid(pixels, resolution_m, x_m, y_m, yaw_rad)
