"""Random murals: each has its own colours and kinds of shape, and detail at several scales.

The numbers in this file only shape the pictures. Changing one, or the order of the random draws,
changes every simulated image.
"""

import colorsys
import string
from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

_MIN_SIDE_PX = 8

# A pair is the range of a uniform draw. Hue, lightness and saturation run from 0 to 1.
_CONTRAST_SHARE = 0.3  # of the colours, which take the mural's second hue
_HUE_SIGMA = 0.04
_SATURATION = (0.3, 0.9)
_SHAPE_LIGHTNESS = (0.05, 0.95)

# The background blends a small grid of colours.
_BACKGROUND_ROWS = 3
_BACKGROUND_COLUMNS = 4
_BACKGROUND_LIGHTNESS = (0.3, 0.8)
_BACKGROUND_VARIATION = (-0.1, 0.1)

_KINDS_PER_MURAL = 2
_MIN_RADIUS_M = 0.04
_RADIUS_RATIO = 12  # of the largest shape to the smallest
_RADIUS_SKEW = 2.5  # Above 1, small shapes are the commonest.
_CORNERS = 5
_CORNER_REACH = (-1.4, 1.4)  # in radii
_ELLIPSE_ASPECT = (0.4, 1)
_ARC_DEG = (150, 360)
_MIN_STROKE_PX = 2
_STROKES_PER_RADIUS = 5
_CHARACTERS = list(string.ascii_uppercase + string.digits)
_MAX_WORD_LENGTH = 3
_RADIUS_PX_PER_FONT_SCALE = 14

# Fine grain gives even a plain surface some detail.
_GRAIN_PX = 5
_GRAIN_LEVELS = 30

_Colour = tuple[int, ...]


class _Shape(IntEnum):
    RECTANGLE = 0
    ELLIPSE = 1
    TRIANGLE = 2
    ZIGZAG = 3
    ARC = 4
    WORD = 5


@dataclass(frozen=True)
class _Palette:
    hue: float
    contrast_hue: float

    def colour(self, rng: np.random.Generator, lightness: float) -> _Colour:
        hue = self.contrast_hue if rng.random() < _CONTRAST_SHARE else self.hue
        hue += rng.normal(0, _HUE_SIGMA)
        saturation = rng.uniform(*_SATURATION)
        channels = colorsys.hls_to_rgb(hue % 1, lightness, saturation)
        return tuple(round(255 * channel) for channel in channels)


def mural(
    rng: np.random.Generator, size_m: tuple[float, float], px_per_m: float, shapes_per_m2: float
) -> np.ndarray:
    """A BGR texture for a surface of this width and height."""
    width_m, height_m = size_m
    width = max(_MIN_SIDE_PX, round(width_m * px_per_m))
    height = max(_MIN_SIDE_PX, round(height_m * px_per_m))
    palette = _Palette(hue=rng.random(), contrast_hue=rng.random())
    texture = _background(rng, palette, width, height)

    kinds = rng.choice(len(_Shape), _KINDS_PER_MURAL, replace=False)
    count = round(shapes_per_m2 * width_m * height_m)
    radii_m = _MIN_RADIUS_M * _RADIUS_RATIO ** (rng.random(count) ** _RADIUS_SKEW)
    for radius_m in sorted(radii_m, reverse=True):
        centre = rng.random(2) * (width, height)
        shape = _Shape(rng.choice(kinds))
        ink = palette.colour(rng, lightness=rng.uniform(*_SHAPE_LIGHTNESS))
        _draw(texture, rng, shape, centre=centre, radius_px=radius_m * px_per_m, ink=ink)

    return cv2.subtract(texture, _grain(rng, width, height))


def _background(rng: np.random.Generator, palette: _Palette, width: int, height: int) -> np.ndarray:
    mean_lightness = rng.uniform(*_BACKGROUND_LIGHTNESS)
    grid = np.zeros((_BACKGROUND_ROWS, _BACKGROUND_COLUMNS, 3), np.uint8)
    for cell in np.ndindex(_BACKGROUND_ROWS, _BACKGROUND_COLUMNS):
        lightness = mean_lightness + rng.uniform(*_BACKGROUND_VARIATION)
        grid[cell] = palette.colour(rng, lightness)
    return cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC)


def _grain(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    coarse_shape = (height // _GRAIN_PX + 1, width // _GRAIN_PX + 1)
    coarse = rng.integers(0, _GRAIN_LEVELS, coarse_shape, dtype=np.uint8)
    grain = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.cvtColor(grain, cv2.COLOR_GRAY2BGR)


def _draw(
    texture: np.ndarray,
    rng: np.random.Generator,
    shape: _Shape,
    centre: np.ndarray,
    radius_px: float,
    ink: _Colour,
) -> None:
    at = (int(centre[0]), int(centre[1]))
    stroke = max(_MIN_STROKE_PX, round(radius_px / _STROKES_PER_RADIUS))
    offsets = rng.uniform(*_CORNER_REACH, (_CORNERS, 2)) * radius_px
    corners = (centre + offsets).astype(np.int32)
    aspect = rng.uniform(*_ELLIPSE_ASPECT)
    axes = (round(radius_px), round(radius_px * aspect))

    if shape is _Shape.RECTANGLE:
        corner, opposite = corners[:2].tolist()
        cv2.rectangle(texture, tuple(corner), tuple(opposite), ink, cv2.FILLED)
    elif shape is _Shape.ELLIPSE:
        tilt_deg = rng.uniform(0, 180)
        cv2.ellipse(texture, at, axes, tilt_deg, 0, 360, ink, cv2.FILLED, cv2.LINE_AA)
    elif shape is _Shape.TRIANGLE:
        cv2.fillPoly(texture, [corners[:3]], ink, cv2.LINE_AA)
    elif shape is _Shape.ZIGZAG:
        cv2.polylines(texture, [corners], False, ink, stroke, cv2.LINE_AA)
    elif shape is _Shape.ARC:
        tilt_deg = rng.uniform(0, 360)
        arc_deg = rng.uniform(*_ARC_DEG)
        cv2.ellipse(texture, at, axes, tilt_deg, 0, arc_deg, ink, stroke, cv2.LINE_AA)
    else:
        length = rng.integers(1, _MAX_WORD_LENGTH + 1)
        word = "".join(rng.choice(_CHARACTERS, length))
        scale = radius_px / _RADIUS_PX_PER_FONT_SCALE
        cv2.putText(texture, word, at, cv2.FONT_HERSHEY_DUPLEX, scale, ink, stroke, cv2.LINE_AA)
