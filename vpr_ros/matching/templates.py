"""Finds small parts of one grey image in another that is roughly aligned with it.

What is compared is how strongly the brightness changes in each of four directions, and not which
side is brighter. A wall that is dark against the sky by day is bright against it at night.
The numbers in this file were chosen on the test sequences.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided

from vpr_ros.core.compiled import Bytes3, Floats2, Floats3, Ints2, Ints3, compiled, helper
from vpr_ros.core.offload import offloadable
from vpr_ros.core.products import COLUMNS, MAX_RUN_SUM, ROWS, RUN, multiply

MAX_TEMPLATES = 250  # in one search

_DARK = 3.0  # grey levels added before the logarithm, which would else make much of noise
_LOGARITHMS = np.log(np.arange(256, dtype=np.float32) + _DARK)
_BLUR_PX = 0.7
_CELL_PX = 2  # Edges are pooled in cells, which quarters the work.
_POOLING_CELLS = 0.5
TEMPLATE = 16  # cells
WINDOW = 32  # cells, so that a template may lie 16 px from where it is expected
_SHIFTS = WINDOW - TEMPLATE + 1

_MIN_CORRELATION = 0.2
_MAX_RIVAL_SHARE = 0.85  # of the peak, for the best shift that is not part of it
_PEAK_CELLS = 2

_DIRECTIONS = 4  # A cell's edges are one quad.
_MAX_LEVEL = int((MAX_RUN_SUM / (2 * RUN)) ** 0.5)
_LEVELS = _MAX_LEVEL / 1.66  # for a strength of 1. A lone straight edge has 1.66.
_FLAT_ENERGY = 0.01 * _LEVELS**4  # keeps a blank part of the image from correlating
# The positions in a window, row by row, at which ROWS rows of a template may begin.
_POSITIONS = (ROWS + _SHIFTS - 1) * WINDOW
assert _POSITIONS % COLUMNS == 0
_EPSILON = float(np.finfo(np.float32).eps)
_f = np.float32  # Numba would compute in float64 with any other kind of number.


def find(source: np.ndarray, target: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Where (N, 2) pixels of `source` are in `target`, which has its size. NaN where in doubt."""
    cells = np.rint((xy + 0.5) / _CELL_PX).astype(np.int32)
    templates = _edges(source, TEMPLATE)
    windows = _edges(target, WINDOW)
    if (cells < 0).any() or (cells[:, ::-1] + TEMPLATE > templates.shape[:2]).any():
        raise ValueError("a point lies outside the image")
    products = shifted_products(templates, windows, cells)
    return xy + _CELL_PX * _peaks(products, templates, _moments(windows), cells)


def _edges(grey: np.ndarray, side: int) -> np.ndarray:
    """(rows, columns, 4) bytes. Faint and strong edges come out much alike.

    They have margins, so that the square of this side which starts at a cell is centred on it.
    """
    logarithm = cv2.GaussianBlur(cv2.LUT(grey, _LOGARITHMS), (0, 0), _BLUR_PX)
    slopes = _pooled_slopes(cv2.copyMakeBorder(logarithm, 1, 1, 1, 1, cv2.BORDER_REFLECT_101))
    for plane in slopes:
        cv2.GaussianBlur(plane, (0, 0), _POOLING_CELLS, plane)
    return _levelled(slopes, float(slopes.mean()), side)


@compiled
def _pooled_slopes(image: Floats2) -> np.ndarray:
    """(4, rows, columns): each cell's mean of Sobel's slopes. The image has a margin of a pixel."""
    rows, columns = (image.shape[0] - 2) // _CELL_PX, (image.shape[1] - 2) // _CELL_PX
    pooled = np.zeros((_DIRECTIONS, rows, columns), np.float32)
    dx = np.empty(columns * _CELL_PX, np.float32)
    dy = np.empty(columns * _CELL_PX, np.float32)
    for y in range(rows * _CELL_PX):
        up, here, down = image[y], image[y + 1], image[y + 2]
        for x in range(len(dx)):
            dx[x] = up[x + 2] - up[x] + _f(2) * (here[x + 2] - here[x]) + down[x + 2] - down[x]
            dy[x] = down[x] - up[x] + _f(2) * (down[x + 1] - up[x + 1]) + down[x + 2] - up[x + 2]
        _pool(dx, dy, _f(1), _f(0), pooled[0, y // _CELL_PX])
        _pool(dx, dy, _f(0), _f(1), pooled[1, y // _CELL_PX])
        _pool(dx, dy, _f(0.5**0.5), _f(0.5**0.5), pooled[2, y // _CELL_PX])
        _pool(dx, dy, _f(0.5**0.5), _f(-(0.5**0.5)), pooled[3, y // _CELL_PX])
    return pooled


@helper
def _pool(
    dx: np.ndarray, dy: np.ndarray, cos: np.float32, sin: np.float32, row: np.ndarray
) -> None:
    for cell in range(len(row)):
        total = _f(0)
        for within in range(_CELL_PX):
            total += abs(cos * dx[cell * _CELL_PX + within] + sin * dy[cell * _CELL_PX + within])
        row[cell] += total / _f(_CELL_PX**2)


@compiled
def _levelled(slopes: Floats3, mean: float, side: int) -> np.ndarray:
    _, rows, columns = slopes.shape
    edges = np.zeros((rows + side + 1, columns + side + 1, _DIRECTIONS), np.uint8)
    floor = _f(mean + _EPSILON)
    for y in range(rows):
        out = edges[y + side // 2, side // 2 :]
        for x in range(columns):
            total = slopes[0, y, x] + slopes[1, y, x] + slopes[2, y, x] + slopes[3, y, x]
            gain = _f(_LEVELS) / (total / _f(_DIRECTIONS) + floor)
            for direction in range(_DIRECTIONS):
                level = np.int32(slopes[direction, y, x] * gain + _f(0.5))
                out[x, direction] = min(level, np.int32(_MAX_LEVEL))
    return edges


@offloadable
def shifted_products(templates: np.ndarray, windows: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(N, shifts, shifts): each template times its window at each shift. Both start at a cell."""
    return _products(templates.view(np.int32)[..., 0], windows.view(np.int32)[..., 0], cells)


@compiled
def _products(templates: Ints2, windows: Ints2, cells: Ints2) -> np.ndarray:
    products = np.zeros((len(cells), _SHIFTS, _SHIFTS), np.int32)
    window = np.zeros(WINDOW**2 + TEMPLATE, np.int32)
    by_row = np.empty((ROWS, _POSITIONS), np.int32)
    sums = np.empty(_SHIFTS * WINDOW, np.int32)
    for n in range(len(cells)):
        left, top = cells[n]
        for y in range(WINDOW):
            row = windows[top + y, left:]
            for x in range(WINDOW):
                window[y * WINDOW + x] = row[x]

        sums[:] = 0
        for first in range(0, TEMPLATE, ROWS):
            # Row x of this is the window, moved left by x. So the product slides each row along it.
            moved = as_strided(window[first * WINDOW :], (TEMPLATE, _POSITIONS), (4, 4))
            multiply(templates[top + first :, left:], moved, by_row)
            for y in range(ROWS):
                of_row = by_row[y, y * WINDOW :]
                for position in range(len(sums)):
                    sums[position] += of_row[position]
        for y in range(_SHIFTS):
            for x in range(_SHIFTS):
                products[n, y, x] = sums[y * WINDOW + x]
    return products


def _moments(edges: np.ndarray) -> np.ndarray:
    """(5, rows, columns), of the template that starts at each cell.

    They are its mean in each direction, and the sum of its squared differences from those.
    """
    side = (TEMPLATE, TEMPLATE)
    moments = np.empty((_DIRECTIONS + 1, *edges.shape[:2]), np.float32)
    for plane, mean in zip(cv2.split(edges), moments, strict=False):
        cv2.boxFilter(plane, cv2.CV_32F, side, mean, anchor=(0, 0))
    cv2.boxFilter(_squared_lengths(edges), -1, side, moments[-1], anchor=(0, 0), normalize=False)
    moments[-1] -= TEMPLATE**2 * np.einsum("dyx,dyx->yx", moments[:-1], moments[:-1])
    return moments


@compiled
def _squared_lengths(edges: Bytes3) -> np.ndarray:
    values = edges.ravel()
    squares = np.empty(len(values) // _DIRECTIONS, np.float32)
    for cell in range(len(squares)):
        total = _f(0)
        for direction in range(_DIRECTIONS):
            total += _f(values[cell * _DIRECTIONS + direction]) ** 2
        squares[cell] = total
    return squares.reshape(edges.shape[:2])


@compiled
def _peaks(products: Ints3, templates: Bytes3, moments: Floats3, cells: Ints2) -> np.ndarray:
    """(N, 2) shifts in cells, of the normalized correlation's peaks."""
    peaks = np.empty((len(cells), 2))
    scores = np.empty((_SHIFTS, _SHIFTS), np.float32)
    for n in range(len(cells)):
        left, top = cells[n]
        sums, energy = _of_template(templates[top:, left:])
        for y in range(_SHIFTS):
            for x in range(_SHIFTS):
                at_y, at_x = np.uint32(top + y), np.uint32(left + x)
                centred = _f(products[n, y, x])
                for direction in range(_DIRECTIONS):
                    centred -= sums[direction] * moments[direction, at_y, at_x]
                energies = energy * abs(moments[_DIRECTIONS, at_y, at_x])
                scores[y, x] = centred / np.sqrt(energies + _f(_FLAT_ENERGY))
        peaks[n, 0], peaks[n, 1] = _peak(scores)
    return peaks


@helper
def _of_template(edges: np.ndarray) -> tuple[np.ndarray, np.float32]:
    """Its sum in each direction, and that of its squared differences from the means."""
    sums = np.empty(_DIRECTIONS, np.float32)
    energy = np.float64(0)
    for direction in range(_DIRECTIONS):
        total = squares = np.int64(0)
        for y in range(TEMPLATE):
            for x in range(TEMPLATE):
                level = np.int64(edges[y, x, direction])
                total += level
                squares += level * level
        sums[direction] = total
        energy += squares - total**2 / TEMPLATE**2
    return sums, _f(energy)


@helper
def _peak(scores: np.ndarray) -> tuple[float, float]:
    """Its shift in x and y, or NaN unless it is high, alone, and inside the window."""
    y, x = divmod(scores.argmax(), _SHIFTS)
    top = scores[y, x]
    if top <= _MIN_CORRELATION or min(x, y) == 0 or max(x, y) == _SHIFTS - 1:
        return np.nan, np.nan
    for row in range(_SHIFTS):
        for column in range(_SHIFTS):
            is_high = scores[row, column] >= _MAX_RIVAL_SHARE * top
            if is_high and max(abs(row - y), abs(column - x)) > _PEAK_CELLS:
                return np.nan, np.nan
    across = x - _SHIFTS // 2 + _vertex(scores[y, x - 1], top, scores[y, x + 1])
    down = y - _SHIFTS // 2 + _vertex(scores[y - 1, x], top, scores[y + 1, x])
    return across, down


@helper
def _vertex(before: float, top: float, after: float) -> float:
    """Of the parabola through three neighbouring values, from the middle one."""
    curvature = min(before + after - 2 * top, -_EPSILON)
    return (before - after) / (2 * curvature)
