"""SIFT's orientations and descriptors, from a small grid of samples around each blob.

Angles and the order of components are OpenCV's, so the two can be matched with each other,
although OpenCV reads every pixel. Stored maps rely on that.
"""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

from vpr_ros.core.offload import offloadable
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

    def positions(self) -> np.ndarray:
        """(3, side²) homogeneous coordinates of the samples, row by row."""
        along = (np.arange(self.side) - (self.side - 1) / 2) * self.spacing
        x = np.tile(along, self.side)
        y = np.repeat(along, self.side)
        return np.array([x, y, np.ones_like(x)], np.float32)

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
_DIRECTIONS = 8  # bins in a cell
MAX_COMPONENT = 0.2  # share of the descriptor's length, so that no one edge dominates it

_RAW_BINS = ANGLES + 1  # A direction may be rounded up to a full turn.


@offloadable
def keypoints(grey: np.ndarray, mask: np.ndarray | None, count: int) -> Keypoints:
    """Up to `count` of them, outside the zeros of `mask`."""
    blobs = find_blobs(grey)
    if mask is not None:
        xy, _ = blobs.in_image()
        x, y = np.rint(xy).astype(int).T
        blobs = blobs[mask[y, x] > 0]
    if not len(blobs.sigma):
        no_histograms = np.zeros((0, _CELLS * _CELLS * _DIRECTIONS))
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
    count = len(blobs.sigma)
    magnitude, direction = _gradients(blobs, np.zeros(count), ORIENTATION_GRID)
    votes = magnitude * orientation_window()

    # All the histograms are counted at once, laid end to end.
    starts = np.arange(count)[:, None] * _RAW_BINS
    bins = (direction * (ANGLES / 2 / np.pi)).astype(np.intp) + starts
    sums = np.bincount(bins.ravel(), weights=votes.ravel(), minlength=count * _RAW_BINS)
    return sums.reshape(count, -1).astype(np.float32) @ orientation_smoothing()


def parabola_top(before: Array, here: Array, after: Array) -> Array:
    """How far from the middle one of three values the parabola through them has its top."""
    return (before - after) / (before + after - 2 * here) / 2


def describe(blobs: Blobs, angle: np.ndarray) -> np.ndarray:
    """(N, 128) gradient histograms: 4 rows of 4 cells of 8 directions."""
    magnitude, direction = _gradients(blobs, angle, DESCRIPTOR_GRID)
    direction_byte = cv2.convertScaleAbs(direction, alpha=255 / 2 / np.pi)

    by_direction = []
    for shares in direction_shares():
        votes = cv2.LUT(direction_byte, shares) * magnitude
        by_direction.append(votes @ cell_shares())
    histograms = np.stack(by_direction, axis=2).reshape(-1, _CELLS * _CELLS * _DIRECTIONS)

    lengths = np.linalg.norm(histograms, axis=1, keepdims=True)
    return np.minimum(histograms, MAX_COMPONENT * lengths)


def _gradients(blobs: Blobs, angle: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """(N, side²) magnitudes and directions, on a grid that is turned by `angle`.

    Each is for the square that has a sample at its top left. The differences run along the
    square's diagonals, so a direction of 0 is 45° from the grid's x. Outside the image, all is 0.
    """
    samples = _sample(blobs, angle, grid).ravel()
    shape = (len(angle), grid.side**2)
    size = len(angle) * grid.side**2

    def shifted(by: int) -> np.ndarray:
        return samples[by : by + size].reshape(shape)

    top_left = shifted(0)
    top_right = shifted(1)
    bottom_left = shifted(grid.side)
    bottom_right = shifted(grid.side + 1)
    down_right = cv2.patchNaNs(bottom_right - top_left)
    down_left = cv2.patchNaNs(bottom_left - top_right)
    return cv2.cartToPolar(down_right, down_left)


def _sample(blobs: Blobs, angle: np.ndarray, grid: Grid) -> np.ndarray:
    """(N + 1, side²) grey values on each blob's turned grid, with NaN outside the image.

    The last row is zeros, so that the others can be read shifted.
    """
    by_level = np.argsort(blobs.level, kind="stable")
    cos = blobs.sigma * np.cos(angle)
    sin = blobs.sigma * np.sin(angle)
    centre_x, centre_y = blobs.xy.T
    positions = grid.positions()
    x = np.array([cos, -sin, centre_x], np.float32).T[by_level] @ positions
    y = np.array([sin, cos, centre_y], np.float32).T[by_level] @ positions

    samples = np.zeros((len(by_level) + 1, grid.side**2), np.float32)
    start = 0
    for level, count in enumerate(np.bincount(blobs.level).tolist()):
        if not count:
            continue
        rows = slice(start, start + count)
        samples[by_level[rows]] = cv2.remap(
            blobs.levels[level], x[rows], y[rows], cv2.INTER_LINEAR, borderValue=np.nan
        )
        start += count
    return samples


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
def direction_shares() -> np.ndarray:
    """(8, 256) shares that each bin gets of a direction, where 255 stands for a full turn."""
    # One bin is added for the 45° of the diagonals. OpenCV's bins count from x towards -y.
    in_bins = -(np.arange(256) * _DIRECTIONS / 255 + 1)
    bins = np.arange(_DIRECTIONS)[:, None]
    apart = _shortest_way(in_bins - bins, full_turn=_DIRECTIONS)
    return _triangle(apart).astype(np.float32)


@functools.cache
def cell_shares() -> np.ndarray:
    """(side², 16) shares that each cell gets of each square in the descriptor grid."""
    in_cells = DESCRIPTOR_GRID.square_centres()[:, None] / _CELL_SIGMAS
    cell_centres = np.arange(_CELLS) - (_CELLS - 1) / 2
    along = _triangle(in_cells - cell_centres) * _gaussian(in_cells, sigma=_CELLS / 2)
    return np.kron(along, along).astype(np.float32)
