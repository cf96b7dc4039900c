"""Finds small parts of one grey image in another that is roughly aligned with it.

What is compared is how strongly the brightness changes in each of four directions, and not which
side is brighter. A wall that is dark against the sky by day is bright against it at night.
The numbers in this file were chosen on the test sequences.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vpr_ros.core.offload import offloadable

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
_FLAT_ENERGY = 0.01  # keeps a blank part of the image from correlating

# Fourier transforms this short are fastest as matrix products, a cache's worth of points at a time.
_POINTS_AT_ONCE = 64
_TURNS = np.outer(np.arange(WINDOW), np.arange(WINDOW)) / WINDOW
_FOURIER = np.exp(-2j * np.pi * _TURNS).astype(np.complex64)
_HALF_SPECTRUM = WINDOW // 2 + 1  # frequencies; a real row's others are their mirror images
_MULTIPLICITY = np.array([1, *[2] * (_HALF_SPECTRUM - 2), 1], np.float32)


def find(source: np.ndarray, target: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Where (N, 2) pixels of `source` are in `target`, which has its size. NaN where in doubt."""
    cells = np.rint((xy + 0.5) / _CELL_PX).astype(int)
    scores = _correlations(_edges(source), _edges(target), cells)
    return xy + _CELL_PX * _peaks(scores)


def _edges(grey: np.ndarray) -> np.ndarray:
    """(4, rows, columns) of cells. Faint and strong edges come out much alike."""
    logarithm = cv2.GaussianBlur(cv2.LUT(grey, _LOGARITHMS), (0, 0), _BLUR_PX)
    rows, columns = np.floor_divide(grey.shape, _CELL_PX)
    whole_cells = np.s_[: rows * _CELL_PX, : columns * _CELL_PX]
    dx = cv2.Sobel(logarithm, cv2.CV_32F, 1, 0)[whole_cells]
    dy = cv2.Sobel(logarithm, cv2.CV_32F, 0, 1)[whole_cells]
    slopes = (dx, dy, dx + dy, dx - dy)

    edges = np.empty((len(slopes), rows, columns), np.float32)
    for plane, slope in zip(edges, slopes, strict=True):
        pooled = cv2.resize(np.abs(slope), (columns, rows), interpolation=cv2.INTER_AREA)
        plane[:] = cv2.GaussianBlur(pooled, (0, 0), _POOLING_CELLS)
    edges[2:] *= 0.5**0.5  # A diagonal is longer than a pixel.
    strength = edges.mean(0)
    return edges / (strength + strength.mean() + np.finfo(np.float32).eps)


def _correlations(source: np.ndarray, target: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(N, shifts, shifts): the normalized correlation of each template at each shift."""
    source = _padded(source, TEMPLATE)
    target = _padded(target, WINDOW)
    products = shifted_products(source, target, cells)

    columns, rows = cells.T
    template_energy = _energy(source)[rows, columns]
    window_energy = sliding_window_view(_energy(target), (_SHIFTS, _SHIFTS))[rows, columns]
    return products / np.sqrt(template_energy[:, None, None] * window_energy + _FLAT_ENERGY)


@offloadable
def shifted_products(source: np.ndarray, target: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(N, shifts, shifts): each template, less its mean, times the target at each shift.

    A template starts at its cell of the padded `source`, and its window at that of `target`.
    """
    groups = np.split(cells, range(_POINTS_AT_ONCE, len(cells), _POINTS_AT_ONCE))
    return np.concatenate([_products(source, target, group) for group in groups])


def _products(source: np.ndarray, target: np.ndarray, cells: np.ndarray) -> np.ndarray:
    spectra = _spectra(_squares(target, cells, WINDOW), _FOURIER)
    spectra *= _spectra(_centred(_squares(source, cells, TEMPLATE)), _FOURIER.conj())
    summed = spectra.reshape(WINDOW, len(source), -1).sum(1)

    rows = _FOURIER[:_SHIFTS].conj() @ summed
    inverse = _FOURIER[:_SHIFTS, :_HALF_SPECTRUM] * (_MULTIPLICITY / WINDOW**2)
    products = _as_real(rows.reshape(-1, _HALF_SPECTRUM)) @ _as_real(inverse).T
    return products.reshape(_SHIFTS, len(cells), _SHIFTS).swapaxes(0, 1)


def _centred(squares: np.ndarray) -> np.ndarray:
    return squares - squares.mean(0).mean(-1, keepdims=True)


def _spectra(squares: np.ndarray, fourier: np.ndarray) -> np.ndarray:
    """(WINDOW, 4 * N * _HALF_SPECTRUM), of the squares filled up with zeros to a window's size."""
    side = len(squares)
    rows = squares.reshape(-1, side) @ _as_real(fourier[:side, :_HALF_SPECTRUM])
    return fourier[:, :side] @ rows.view(np.complex64).reshape(side, -1)


def _as_real(matrix: np.ndarray) -> np.ndarray:
    """With two columns for each complex one."""
    return np.ascontiguousarray(matrix).view(np.float32)


def _padded(edges: np.ndarray, side: int) -> np.ndarray:
    """So that the square which starts at a cell has its centre at that cell of `edges`."""
    margin = (side // 2, side // 2 + 1)
    return np.pad(edges, [(0, 0), margin, margin])


def _squares(planes: np.ndarray, cells: np.ndarray, side: int) -> np.ndarray:
    """(side, 4, N, side): y comes first and x last, so that a matrix can be applied to either."""
    columns, rows = cells.T
    squares = sliding_window_view(planes, (side, side), (1, 2))[:, rows, columns]
    return np.ascontiguousarray(squares.transpose(2, 0, 1, 3))


def _energy(planes: np.ndarray) -> np.ndarray:
    """Of the template that starts at each cell: its squared differences from its planes' means."""
    squared_means = sum(_template_sums(plane) ** 2 for plane in planes) / TEMPLATE**2
    return (_template_sums((planes**2).sum(0)) - squared_means).clip(0)


def _template_sums(plane: np.ndarray) -> np.ndarray:
    return cv2.boxFilter(plane, -1, (TEMPLATE, TEMPLATE), anchor=(0, 0), normalize=False)


def _peaks(scores: np.ndarray) -> np.ndarray:
    """(N, 2) shifts in cells, of the peaks that are high, alone, and inside the window."""
    n = np.arange(len(scores))
    y, x = np.divmod(scores.reshape(len(scores), -1).argmax(1), _SHIFTS)
    top = scores[n, y, x]

    shifts = np.arange(_SHIFTS)
    rows_are_off = np.abs(shifts - y[:, None]) > _PEAK_CELLS
    columns_are_off = np.abs(shifts - x[:, None]) > _PEAK_CELLS
    rival = np.where(rows_are_off[:, :, None] | columns_are_off[:, None], scores, 0).max((1, 2))
    is_inside = (np.minimum(x, y) > 0) & (np.maximum(x, y) < _SHIFTS - 1)
    is_good = is_inside & (top > _MIN_CORRELATION) & (rival < _MAX_RIVAL_SHARE * top)

    n, y, x, top = (values[is_good] for values in (n, y, x, top))
    peaks = np.full((len(scores), 2), np.nan)
    peaks[n, 0] = x + _vertex(scores[n, y, x - 1], top, scores[n, y, x + 1])
    peaks[n, 1] = y + _vertex(scores[n, y - 1, x], top, scores[n, y + 1, x])
    return peaks - _SHIFTS // 2


def _vertex(before: np.ndarray, top: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Of the parabola through three neighbouring values, from the middle one."""
    curvature = np.minimum(before + after - 2 * top, -np.finfo(np.float32).eps)
    return (before - after) / (2 * curvature)
