"""SIFT's orientations and descriptors, from a small grid of samples around each blob.

Angles and the order of components are OpenCV's, so the two can be matched with each other,
although OpenCV reads every pixel. Stored maps rely on that.
"""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

from vpr_ros.core.compiled import Floats1, Floats2, Ints2, compiled, helper
from vpr_ros.core.offload import offloadable
from vpr_ros.core.products import COLUMNS, multiply
from vpr_ros.features.scale_space import Array, Blobs, find_blobs


@dataclass(frozen=True)
class Keypoints:
    """Strongest first, in the pixels of the image."""

    xy: np.ndarray  # (N, 2)
    diameter: np.ndarray
    angle_rad: np.ndarray
    histograms: np.ndarray  # (N, 128)


@dataclass(frozen=True)
class Grid:
    """A square of samples around a blob. Lengths are in the blob's sigmas."""

    side: int  # samples along a side
    spacing: float

    @functools.cache  # noqa: B019, as the two grids live for good
    def positions(self) -> np.ndarray:
        """(2, side²) x and y of the samples, row by row."""
        along = (np.arange(self.side) - (self.side - 1) / 2) * self.spacing
        return np.array([np.tile(along, self.side), np.repeat(along, self.side)], np.float32)

    def square_centres(self) -> np.ndarray:
        """Along one axis, the centre of the square between each sample and the next.

        The last sample starts no square, so it is put out of every window's reach.
        """
        squares = self.side - 1
        centres = (np.arange(squares) - (squares - 1) / 2) * self.spacing
        return np.append(centres, _OUT_OF_REACH)


_OUT_OF_REACH = 1e3  # sigmas

# These were chosen on the test sequences. More samples take more time.
ORIENTATION_GRID = Grid(side=9, spacing=1.0)
DESCRIPTOR_GRID = Grid(side=12, spacing=1.2)
ANGLES = 72  # bins of the orientation histogram
_SMOOTHING_DEG = 11  # sigma of the blur on that histogram
SECOND_PEAK = 0.9  # share of the highest peak at which another direction makes a keypoint too

# These are Lowe's, and OpenCV's.
_ORIENTATION_WINDOW_SIGMAS = 1.5
_CELLS = 4  # along a side of the descriptor
_CELL_SIGMAS = 3.0  # a cell's width
DIRECTIONS = 8  # bins in a cell
MAX_COMPONENT = 0.2  # share of the descriptor's length, so that no one edge dominates it

_RAW_BINS = ANGLES + 1  # A direction may be rounded up to a full turn.
_f = np.float32  # Numba would compute in float64 with any other kind of number.


@offloadable
def keypoints(grey: np.ndarray, mask: np.ndarray | None, count: int) -> Keypoints:
    """Up to `count` of them, outside the zeros of `mask`."""
    blobs = find_blobs(grey)
    if mask is not None:
        xy, _ = blobs.in_image()
        x, y = np.rint(xy).astype(int).T
        blobs = blobs[mask[y, x] > 0]
    if not len(blobs.sigma):
        no_histograms = np.zeros((0, _CELLS * _CELLS * DIRECTIONS))
        return Keypoints(blobs.xy, blobs.sigma, np.zeros(0), no_histograms)

    blobs, angle = orient(blobs[:count])
    # A blob with two directions now appears twice, so there may be too many again.
    blobs = blobs[:count]
    angle = angle[:count]
    return Keypoints(*blobs.in_image(), angle, describe(blobs, angle))


def orient(blobs: Blobs) -> tuple[Blobs, np.ndarray]:
    """Each blob once for each of its main gradient directions, and those directions.

    They are in radians, from x towards y.
    """
    histograms = _orientation_histograms(blobs)
    before = histograms[:, :-2]
    here = histograms[:, 1:-1]
    after = histograms[:, 2:]
    is_peak = (here > before) & (here >= after)
    is_high = here >= SECOND_PEAK * here.max(axis=1, keepdims=True)
    peaks = np.nonzero(is_peak & is_high)

    rows, bins = peaks
    top = bins + parabola_top(before[peaks], here[peaks], after[peaks])
    return blobs[rows], top % ANGLES * (2 * np.pi / ANGLES)


def _orientation_histograms(blobs: Blobs) -> np.ndarray:
    """(N, ANGLES + 2) smoothed histograms. The bin at each end repeats one from the other end."""
    gradients = _gradients(blobs, np.zeros(len(blobs.sigma)), ORIENTATION_GRID)
    return _votes_by_angle(*gradients, orientation_window()) @ orientation_smoothing()


@compiled
def _votes_by_angle(magnitude: Floats2, direction: Floats2, window: Floats1) -> np.ndarray:
    sums = np.zeros((len(magnitude), _RAW_BINS), np.float32)
    for blob in range(len(magnitude)):
        for square in range(len(window)):
            angle = np.uint32(direction[blob, square] * _f(ANGLES / 2 / np.pi))
            sums[blob, angle] += magnitude[blob, square] * window[square]
    return sums


def parabola_top(before: Array, here: Array, after: Array) -> Array:
    """How far from the middle one of three values the parabola through them has its top."""
    return (before - after) / (before + after - 2 * here) / 2


def describe(blobs: Blobs, angle: np.ndarray) -> np.ndarray:
    """(N, 128) gradient histograms: 4 rows of 4 cells of 8 directions."""
    histograms = _votes_by_cell(*_gradients(blobs, angle, DESCRIPTOR_GRID), cell_shares())
    lengths = np.sqrt(np.einsum("nd,nd->n", histograms, histograms))
    return np.minimum(histograms, MAX_COMPONENT * lengths[:, None])


@compiled
def _votes_by_cell(magnitude: Floats2, direction: Floats2, shares: Floats2) -> np.ndarray:
    cells, squares = shares.shape
    histograms = np.empty((len(magnitude), cells * DIRECTIONS), np.float32)
    votes = np.empty((squares, COLUMNS), np.float32)  # of several blobs, side by side
    sums = np.empty((cells, COLUMNS), np.float32)
    for first in range(0, len(magnitude), COLUMNS // DIRECTIONS):
        count = min(COLUMNS // DIRECTIONS, len(magnitude) - first)
        votes[:] = 0
        for n in range(count):
            _vote(magnitude[first + n], direction[first + n], votes, n * DIRECTIONS)
        multiply(shares, votes, sums)
        for n in range(count):
            for cell in range(cells):
                for d in range(DIRECTIONS):
                    histograms[first + n, cell * DIRECTIONS + d] = sums[cell, n * DIRECTIONS + d]
    return histograms


@helper
def _vote(magnitude: np.ndarray, direction: np.ndarray, votes: np.ndarray, column: int) -> None:
    """Each square of one blob shares its magnitude between the two nearest directions."""
    for square in range(len(votes)):
        in_bins = direction_in_bins(direction[square])
        lower = np.uint32(in_bins)
        of_upper = magnitude[square] * (in_bins - _f(lower))
        votes[square, column + lower % DIRECTIONS] = magnitude[square] - of_upper
        votes[square, column + (lower + 1) % DIRECTIONS] = of_upper


@helper
def direction_in_bins(direction: Array) -> Array:
    """Above 0, and to be taken modulo a turn.

    OpenCV's bins count from x towards -y. One is taken off for the 45° of the diagonals.
    """
    return -direction * _f(DIRECTIONS / 2 / np.pi) + _f(2 * DIRECTIONS - 1)


def _gradients(blobs: Blobs, angle: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """(N, side²) magnitudes and directions, on a grid that is turned by `angle`.

    Each is for the square that has a sample at its top left. The differences run along the
    square's diagonals, so a direction of 0 is 45° from the grid's x. Outside the image, all is 0.
    """
    frames = np.column_stack([blobs.xy, blobs.sigma * np.cos(angle), blobs.sigma * np.sin(angle)])
    levels = blobs.levels[blobs.level]
    return cv2.cartToPolar(*_differences(blobs.pixels, levels, frames, grid.positions(), grid.side))


@compiled
def _differences(
    pixels: Floats1, levels: Ints2, frames: Floats2, positions: Floats2, side: int
) -> np.ndarray:
    """(2, N, side²): down to the right, and down to the left."""
    count = side * side
    differences = np.zeros((2, len(frames), count), np.float32)
    samples = np.zeros(count + side + 1, np.float32)  # The rest lets them be read shifted.
    lower = samples[side:]
    for blob in range(len(frames)):
        start, height, width = levels[blob]
        _sample(pixels[start:], height, width, frames[blob], positions, samples)
        for n in range(count):
            down_right = lower[n + 1] - samples[n]
            down_left = lower[n] - samples[n + 1]
            differences[0, blob, n] = _f(0) if np.isnan(down_right) else down_right
            differences[1, blob, n] = _f(0) if np.isnan(down_left) else down_left
    return differences


@helper
def _sample(
    image: np.ndarray,
    height: int,
    width: int,
    frame: np.ndarray,
    positions: np.ndarray,
    samples: np.ndarray,
) -> None:
    """Grey values on one blob's turned grid, with NaN outside the flattened image."""
    centre_x, centre_y, cos, sin = frame
    next_row = image[width:]
    for n in range(positions.shape[1]):
        x = centre_x + cos * positions[0, n] - sin * positions[1, n]
        y = centre_y + sin * positions[0, n] + cos * positions[1, n]
        if not (_f(0) <= x < _f(width - 1) and _f(0) <= y < _f(height - 1)):
            samples[n] = np.nan
            continue
        left, top = np.int32(x), np.int32(y)
        at, beside = np.uint32(top * width + left), np.uint32(top * width + left + 1)
        above = image[at] + (x - _f(left)) * (image[beside] - image[at])
        below = next_row[at] + (x - _f(left)) * (next_row[beside] - next_row[at])
        samples[n] = above + (y - _f(top)) * (below - above)


def _gaussian(distance: np.ndarray, sigma: float) -> np.ndarray:
    return np.exp(-0.5 * (distance / sigma) ** 2)


def _triangle(distance: np.ndarray) -> np.ndarray:
    """The weight of linear interpolation: 1 at a distance of 0, and 0 from a distance of 1 on."""
    return np.maximum(1 - np.abs(distance), 0)


def _shortest_way(difference: np.ndarray, full_turn: int) -> np.ndarray:
    """A difference of directions, brought within half a turn of 0."""
    half_turn = full_turn / 2
    return (difference + half_turn) % full_turn - half_turn


@functools.cache
def orientation_window() -> np.ndarray:
    """(side²,) weights of the squares in the orientation grid."""
    along = _gaussian(ORIENTATION_GRID.square_centres(), _ORIENTATION_WINDOW_SIGMAS)
    return np.kron(along, along).astype(np.float32)


@functools.cache
def orientation_smoothing() -> np.ndarray:
    """The matrix that smooths a raw histogram, turns it by 45° and wraps its two ends."""
    eighth_turn = ANGLES / 8
    source = np.arange(_RAW_BINS) + 0.5 + eighth_turn
    target = np.arange(-1, ANGLES + 1)
    apart_deg = _shortest_way((source[:, None] - target) * 360 / ANGLES, full_turn=360)
    return _gaussian(apart_deg, _SMOOTHING_DEG).astype(np.float32)


@functools.cache
def cell_shares() -> np.ndarray:
    """(16, side²) shares that each cell gets of each square of the descriptor grid."""
    in_cells = DESCRIPTOR_GRID.square_centres()[:, None] / _CELL_SIGMAS
    cell_centres = np.arange(_CELLS) - (_CELLS - 1) / 2
    along = _triangle(in_cells - cell_centres) * _gaussian(in_cells, sigma=_CELLS / 2)
    return np.kron(along, along).T.astype(np.float32, order="C")
