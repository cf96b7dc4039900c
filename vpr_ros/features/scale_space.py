"""SIFT's detector (Lowe, 2004): the extrema of differences of Gaussians.

An octave is a stack of ever more blurred images of one size, and a step is a place in that stack.
A cube is the 3x3x3 differences of Gaussians around a pixel, in the order step, y, x.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from vpr_ros.core.compiled import Bytes2, Floats2, Ints2, compiled, helper

Array = Any  # A number, or a tensor of them: the GPU shares the functions that take one.

# Lowe doubles the image to reach small blobs. A low nominal sigma reaches them too, for a quarter
# of the work. A stronger first blur than that sigma calls for keeps noise from making any.
_SIGMA = 0.8
FIRST_BLUR = 1.2
STEPS = 2  # levels to an octave; fewer than Lowe's 3, for speed
STACK_HEIGHT = STEPS + 3  # so that each level's difference has one below it and one above
_KERNEL_SIGMAS = 3  # A Gaussian has next to no weight beyond this.
_REACH_PX = 7  # that of the widest blur. A fixed number lets the compiler unroll the sums.
_MAX_ELONGATION = 10.0  # Lowe's ratio of the two curvatures, beyond which an extremum is an edge

# These were chosen on the test sequences.
BORDER_PX = 3  # No blob is sought this near the edge of an octave.
_MIN_SIDE_PX = 6 * BORDER_PX  # Only the first octave may be this small.
_MIN_CONTRAST = 1.2  # grey levels
MIN_SAMPLED_CONTRAST = 0.8 * _MIN_CONTRAST  # lower, since the true top lies between the samples
_MAX_OFFSET = 1.2  # steps or pixels from a cube's centre, beyond which its fit is not trusted

_CUBE_CENTRE = 13  # in a flattened cube


@dataclass(frozen=True)
class Blobs:
    """Strongest first. Positions and sigmas are in the pixels of each blob's own level."""

    pixels: np.ndarray  # of all blurred images, end to end
    levels: np.ndarray  # (levels, 3): where each starts in `pixels`, its height and its width
    level: np.ndarray  # (N,) rows of `levels`
    xy: np.ndarray  # (N, 2)
    sigma: np.ndarray  # (N,)

    def in_image(self) -> tuple[np.ndarray, np.ndarray]:
        """Positions and diameters in the pixels of the image."""
        spacing = 2.0 ** (self.level // STEPS)
        return self.xy * spacing[:, None], 2 * self.sigma * spacing

    def __getitem__(self, rows: np.ndarray | slice) -> "Blobs":
        return Blobs(self.pixels, self.levels, self.level[rows], self.xy[rows], self.sigma[rows])


class Top(NamedTuple):
    """The top of a quadratic that is fitted to a cube."""

    offset: tuple[Array, Array, Array]  # step, y and x from the cube's centre
    contrast: Array  # height in grey levels
    is_stable: Array


class _Hessian(NamedTuple):
    """Second derivatives at the centre of a cube, along the step (s), y and x."""

    ss: Array
    yy: Array
    xx: Array
    yx: Array
    sx: Array
    sy: Array


def find_blobs(grey: np.ndarray) -> Blobs:
    shapes = np.array(octave_shapes(grey.shape))
    pixels, levels, extrema = _search_octaves(grey, shapes, _half_kernels())
    _, level, fine_step, y, x = extrema[np.argsort(-extrema[:, 0], kind="stable")].T
    return Blobs(pixels, levels, level.astype(int), np.column_stack([x, y]), sigma_at(fine_step))


def sigma_at(step: Array) -> Array:
    return _SIGMA * 2 ** (step / STEPS)


@functools.cache
def added_sigmas() -> list[float]:
    """The blur that leads from each step of an octave to the next."""
    variances = sigma_at(np.arange(STACK_HEIGHT)) ** 2
    return np.sqrt(np.diff(variances)).tolist()


def kernel_side(sigma: float) -> int:
    return 2 * round(_KERNEL_SIGMAS * sigma) + 1


@functools.cache
def _half_kernels() -> np.ndarray:
    """For each step, the weights of the blur that leads to it: from the centre on, then zeros."""
    sigmas = [FIRST_BLUR, *added_sigmas()]
    halves = np.zeros((STACK_HEIGHT, _REACH_PX + 1), np.float32)
    for half, sigma in zip(halves, sigmas, strict=True):
        radius = kernel_side(sigma) // 2
        half[: radius + 1] = cv2.getGaussianKernel(kernel_side(sigma), sigma)[radius:, 0]
    return halves


def octave_shapes(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Each octave has every second pixel of the one before."""
    halved = tuple((side + 1) // 2 for side in shape)
    return [shape, *octave_shapes(halved)] if min(halved) > _MIN_SIDE_PX else [shape]


@compiled
def _search_octaves(
    grey: Bytes2, shapes: Ints2, kernels: Floats2
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `pixels` and `levels` of Blobs, and the rows of `_add_extrema`."""
    area = 0
    for height, width in shapes:
        area += height * width
    pixels = np.empty(STACK_HEIGHT * area, np.float32)
    levels = np.empty((STEPS * len(shapes), 3), np.int32)
    extrema = np.empty((area, 5))
    count = start = 0
    before = grey.astype(np.float32)
    for octave in range(len(shapes)):
        height, width = shapes[octave]
        size = height * width
        stack = pixels[start : start + STACK_HEIGHT * size].reshape(STACK_HEIGHT, height, width)
        if octave:
            _halve(before, stack[0])
        else:
            _blur(before, kernels[0], stack[0])
        for step in range(1, STACK_HEIGHT):
            _blur(stack[step - 1], kernels[step], stack[step])

        for step in range(STEPS):
            level = levels[STEPS * octave + step]
            level[0], level[1], level[2] = start + (step + 1) * size, height, width
        count += _add_extrema(stack, STEPS * octave, extrema[count:])
        start += stack.size
        before = stack[STEPS]
    return pixels, levels, extrema[:count]


@helper
def _halve(image: np.ndarray, out: np.ndarray) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = image[2 * y, 2 * x]


@helper
def _blur(image: np.ndarray, half: np.ndarray, out: np.ndarray) -> None:
    """Row by row: first down the columns, and then along the row."""
    height, width = image.shape
    row = np.empty(_REACH_PX + width + _REACH_PX, np.float32)
    for y in range(height):
        for x in range(width):
            total = half[0] * image[y, x]
            for n in range(1, _REACH_PX + 1):
                above, below = _mirrored(y - n, height), _mirrored(y + n, height)
                total += half[n] * (image[above, x] + image[below, x])
            row[_REACH_PX + x] = total

        for n in range(1, _REACH_PX + 1):
            row[_REACH_PX - n] = row[_REACH_PX + _mirrored(-n, width)]
            row[_REACH_PX + width - 1 + n] = row[_REACH_PX + _mirrored(width - 1 + n, width)]
        for x in range(width):
            total = half[0] * row[x + _REACH_PX]
            for n in range(1, _REACH_PX + 1):
                total += half[n] * (row[x + _REACH_PX - n] + row[x + _REACH_PX + n])
            out[y, x] = total


@helper
def _mirrored(index: int, length: int) -> int:
    """An image goes on beyond its outermost pixels as its mirror image."""
    return max(length - 1 - abs(length - 1 - abs(index)), 0)


@helper
def _add_extrema(stack: np.ndarray, first_level: int, rows: np.ndarray) -> int:
    """Fills a row for each stable extremum of an octave: its contrast, level, step, y and x.

    Returns how many there are. No two are neighbours, so they are fewer than the pixels.
    """
    _, height, width = stack.shape
    count = 0
    is_peak = np.zeros(width, np.bool_)
    cube = np.empty((3, 3, 3))
    for step in range(1, STEPS + 1):
        for y in range(BORDER_PX, height - BORDER_PX):
            _mark_peaks(stack, step, y, is_peak)
            for x in range(BORDER_PX, width - BORDER_PX):
                if not (is_peak[x] and _read_extremum(stack, step, y, x, cube)):
                    continue
                top = fit_top(cube)
                if top.is_stable:
                    rows[count, 0] = top.contrast
                    rows[count, 1] = first_level + step - 1
                    rows[count, 2] = step + top.offset[0]
                    rows[count, 3] = y + top.offset[1]
                    rows[count, 4] = x + top.offset[2]
                    count += 1
    return count


@helper
def _mark_peaks(stack: np.ndarray, step: int, y: int, is_peak: np.ndarray) -> None:
    """The pixels of a row that stand out in their own difference, and from the two next to it."""
    under, lower, upper, over = stack[step - 1], stack[step], stack[step + 1], stack[step + 2]
    for left in range(len(is_peak) - 2):
        x = left + 1
        centre = upper[y, x] - lower[y, x]
        below = lower[y, x] - under[y, x]
        above = over[y, x] - upper[y, x]
        stands_out = abs(centre) > np.float32(MIN_SAMPLED_CONTRAST)
        stands_out &= (centre - below) * (centre - above) >= np.float32(0)
        for row in range(y - 1, y + 2):
            stands_out &= abs(centre) >= abs(upper[row, left] - lower[row, left])
            stands_out &= abs(centre) >= abs(upper[row, x] - lower[row, x])
            stands_out &= abs(centre) >= abs(upper[row, x + 1] - lower[row, x + 1])
        is_peak[x] = stands_out


@helper
def _read_extremum(stack: np.ndarray, step: int, y: int, x: int, cube: np.ndarray) -> bool:
    """Fills the cube, signed so that its centre is positive. Is that its first maximum?"""
    centre = stack[step + 1, y, x] - stack[step, y, x]
    sign = np.sign(centre)
    is_highest = True
    for s in range(3):
        for row in range(3):
            for column in range(3):
                at_y, at_x = y + row - 1, x + column - 1
                value = sign * (stack[step + s, at_y, at_x] - stack[step + s - 1, at_y, at_x])
                cube[s, row, column] = value
                is_before = 9 * s + 3 * row + column < _CUBE_CENTRE
                is_highest &= value < abs(centre) if is_before else value <= abs(centre)
    return is_highest


@helper
def fit_top(cube: Array) -> Top:
    """Of a cube whose centre is positive, or of a (3, 3, 3, N) tensor of them."""
    centre = cube[1, 1, 1]
    slope = (
        (cube[2, 1, 1] - cube[0, 1, 1]) / 2,
        (cube[1, 2, 1] - cube[1, 0, 1]) / 2,
        (cube[1, 1, 2] - cube[1, 1, 0]) / 2,
    )
    hessian = _Hessian(
        ss=cube[0, 1, 1] + cube[2, 1, 1] - 2 * centre,
        yy=cube[1, 0, 1] + cube[1, 2, 1] - 2 * centre,
        xx=cube[1, 1, 0] + cube[1, 1, 2] - 2 * centre,
        yx=(cube[1, 0, 0] + cube[1, 2, 2] - cube[1, 0, 2] - cube[1, 2, 0]) / 4,
        sx=(cube[0, 1, 0] + cube[2, 1, 2] - cube[0, 1, 2] - cube[2, 1, 0]) / 4,
        sy=(cube[0, 0, 1] + cube[2, 2, 1] - cube[0, 2, 1] - cube[2, 0, 1]) / 4,
    )
    offset, is_maximum = _offset_to_top(hessian, slope)
    contrast = centre + _dot(slope, offset) / 2

    is_stable = is_maximum & _is_round(hessian) & (contrast >= _MIN_CONTRAST)
    for along in offset:
        is_stable &= abs(along) < _MAX_OFFSET
    return Top(offset, contrast, is_stable)


@helper
def _is_round(h: _Hessian) -> Array:
    """Lowe's test that the two curvatures in the image are alike, as they are not on edges."""
    trace = h.yy + h.xx
    determinant = h.yy * h.xx - h.yx**2
    return trace**2 * _MAX_ELONGATION < (_MAX_ELONGATION + 1) ** 2 * determinant


@helper
def _offset_to_top(h: _Hessian, slope: Array) -> tuple[Array, Array]:
    """Newton's step along the step, y and x, by Cramer's rule, and whether it leads to a top."""
    cofactor_ss = h.yy * h.xx - h.yx**2
    cofactor_yy = h.ss * h.xx - h.sx**2
    cofactor_xx = h.ss * h.yy - h.sy**2
    cofactor_sy = h.yx * h.sx - h.sy * h.xx
    cofactor_sx = h.sy * h.yx - h.yy * h.sx
    cofactor_yx = h.sy * h.sx - h.ss * h.yx
    determinant = h.ss * cofactor_ss + h.sy * cofactor_sy + h.sx * cofactor_sx
    offset = (
        -_dot((cofactor_ss, cofactor_sy, cofactor_sx), slope) / determinant,
        -_dot((cofactor_sy, cofactor_yy, cofactor_yx), slope) / determinant,
        -_dot((cofactor_sx, cofactor_yx, cofactor_xx), slope) / determinant,
    )
    return offset, determinant < 0


@helper
def _dot(a: Array, b: Array) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
