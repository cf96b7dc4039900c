"""Finds small parts of one grey image in another that is roughly aligned with it.

What is compared is how strongly the brightness changes in each of four directions, and not which
side is brighter. A wall that is dark against the sky by day is bright against it at night.
The numbers in this file were chosen on the test sequences.
"""

import cv2
import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

_DARK = 3.0  # grey levels added before the logarithm, which would else make much of noise
_BLUR_PX = 0.7
_CELL_PX = 2  # Edges are pooled in cells, which quarters the work.
_POOLING_CELLS = 0.5
_TEMPLATE = 16  # cells
_WINDOW = 32  # cells, so that a template may lie 16 px from where it is expected
_SHIFTS = _WINDOW - _TEMPLATE + 1

_MIN_CORRELATION = 0.2
_MAX_RIVAL_SHARE = 0.85  # of the peak, for the best shift that is not part of it
_PEAK_CELLS = 2
_FLAT_ENERGY = 0.01  # keeps a blank part of the image from correlating


def find(source: np.ndarray, target: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Where (N, 2) pixels of `source` are in `target`, which has its size. NaN where in doubt."""
    cells = np.rint((xy + 0.5) / _CELL_PX).astype(int)
    scores = _correlations(_edges(source), _edges(target), cells)
    return xy + _CELL_PX * _peaks(scores)


def _edges(grey: np.ndarray) -> np.ndarray:
    """(4, rows, columns) of cells. Faint and strong edges come out much alike."""
    logarithm = cv2.GaussianBlur(cv2.log(grey + np.float32(_DARK)), (0, 0), _BLUR_PX)
    dx = cv2.Sobel(logarithm, cv2.CV_32F, 1, 0)
    dy = cv2.Sobel(logarithm, cv2.CV_32F, 0, 1)
    slopes = (dx, dy, (dx + dy) * 0.5**0.5, (dx - dy) * 0.5**0.5)

    rows, columns = np.floor_divide(grey.shape, _CELL_PX)
    edges = np.empty((len(slopes), rows, columns), np.float32)
    for plane, slope in zip(edges, slopes, strict=True):
        whole_cells = np.abs(slope[: rows * _CELL_PX, : columns * _CELL_PX])
        pooled = cv2.resize(whole_cells, (columns, rows), interpolation=cv2.INTER_AREA)
        plane[:] = cv2.GaussianBlur(pooled, (0, 0), _POOLING_CELLS)
    strength = edges.mean(0)
    return edges / (strength + strength.mean() + np.finfo(np.float32).eps)


def _correlations(source: np.ndarray, target: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(N, shifts, shifts): the normalized correlation of each template at each shift."""
    templates = _squares(_padded(source, _TEMPLATE), cells, _TEMPLATE)
    templates -= templates.mean((-2, -1), keepdims=True)
    template_energy = np.einsum("dnyx,dnyx->n", templates, templates)

    padded = _padded(target, _WINDOW)
    spectra = scipy.fft.rfft2(_squares(padded, cells, _WINDOW))
    spectra *= scipy.fft.rfft2(templates, (_WINDOW, _WINDOW)).conj()
    products = scipy.fft.irfft2(spectra.sum(0))[:, :_SHIFTS, :_SHIFTS]

    squared_means = sum(_template_sums(plane) ** 2 for plane in padded) / _TEMPLATE**2
    energy = _template_sums((padded**2).sum(0)) - squared_means
    window_energy = _squares(energy.clip(0), cells, _SHIFTS)
    return products / np.sqrt(template_energy[:, None, None] * window_energy + _FLAT_ENERGY)


def _padded(edges: np.ndarray, side: int) -> np.ndarray:
    """So that the square which starts at a cell has its centre at that cell of `edges`."""
    margin = (side // 2, side // 2 + 1)
    return np.pad(edges, [(0, 0), margin, margin])


def _squares(planes: np.ndarray, cells: np.ndarray, side: int) -> np.ndarray:
    """(..., N, side, side)."""
    columns, rows = cells.T
    return sliding_window_view(planes, (side, side), (-2, -1))[..., rows, columns, :, :]


def _template_sums(plane: np.ndarray) -> np.ndarray:
    return cv2.boxFilter(plane, -1, (_TEMPLATE, _TEMPLATE), anchor=(0, 0), normalize=False)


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
