"""SIFT's detector (Lowe, 2004): the extrema of differences of Gaussians, in whole-array steps.

An octave is a stack of ever more blurred images of one size, and a step is a place in that stack.
A cube is the 3x3x3 differences of Gaussians around a pixel, in the order step, y, x.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

Array = Any  # NumPy's or torch's: the GPU shares the functions that take one.

# Lowe doubles the image to reach small blobs. A low nominal sigma reaches them too, for a quarter
# of the work. A stronger first blur than that sigma calls for keeps noise from making any.
_SIGMA = 0.8
FIRST_BLUR = 1.2
STEPS = 2  # levels to an octave; fewer than Lowe's 3, for speed
STACK_HEIGHT = STEPS + 3  # so that each level's difference has one below it and one above
_KERNEL_SIGMAS = 3  # A Gaussian has next to no weight beyond this.
_MAX_ELONGATION = 10.0  # Lowe's ratio of the two curvatures, beyond which an extremum is an edge

# These were chosen on the test sequences.
BORDER_PX = 3  # No blob is sought this near the edge of an octave.
_MIN_SIDE_PX = 6 * BORDER_PX  # Only the first octave may be this small.
_MIN_CONTRAST = 1.2  # grey levels
MIN_SAMPLED_CONTRAST = 0.8 * _MIN_CONTRAST  # lower, since the true top lies between the samples
_MAX_OFFSET = 1.2  # steps or pixels from a cube's centre, beyond which its fit is not trusted

_PLANE = 9  # values in one step of a cube
_CUBE_CENTRE = 13  # in a flattened cube


@dataclass(frozen=True)
class Blobs:
    """Strongest first. Positions and sigmas are in the pixels of each blob's own level."""

    levels: list[np.ndarray]  # blurred images
    level: np.ndarray  # (N,) indices into `levels`
    xy: np.ndarray  # (N, 2)
    sigma: np.ndarray  # (N,)

    def in_image(self) -> tuple[np.ndarray, np.ndarray]:
        """Positions and diameters in the pixels of the image."""
        spacing = 2.0 ** (self.level // STEPS)
        return self.xy * spacing[:, None], 2 * self.sigma * spacing

    def __getitem__(self, rows: np.ndarray | slice) -> "Blobs":
        return Blobs(self.levels, self.level[rows], self.xy[rows], self.sigma[rows])


@dataclass(frozen=True)
class _Peaks:
    """The pixels of an octave that may be extrema across scales too."""

    where: np.ndarray  # (N, 3) step, y and x
    cubes: np.ndarray  # (N, 27), each signed so that its centre is positive


@dataclass(frozen=True)
class Tops:
    """The top of a quadratic that is fitted to each of N cubes."""

    offset: list[Array]  # step, y and x from the cube's centre
    contrast: Array  # height in grey levels
    is_stable: Array


@dataclass(frozen=True)
class _Hessian:
    """Second derivatives at the centres of N cubes, along the step (s), y and x."""

    ss: Array
    yy: Array
    xx: Array
    yx: Array
    sx: Array
    sy: Array

    def is_round(self) -> Array:
        """Lowe's test that the two curvatures in the image are alike, as they are not on edges."""
        trace = self.yy + self.xx
        determinant = self.yy * self.xx - self.yx**2
        return trace**2 * _MAX_ELONGATION < (_MAX_ELONGATION + 1) ** 2 * determinant

    def offset_to_top(self, slope: list[Array]) -> list[Array]:
        """Newton's step along the step, y and x, by Cramer's rule."""
        cofactor_ss = self.yy * self.xx - self.yx**2
        cofactor_yy = self.ss * self.xx - self.sx**2
        cofactor_xx = self.ss * self.yy - self.sy**2
        cofactor_sy = self.yx * self.sx - self.sy * self.xx
        cofactor_sx = self.sy * self.yx - self.yy * self.sx
        cofactor_yx = self.sy * self.sx - self.ss * self.yx
        adjugate = [
            [cofactor_ss, cofactor_sy, cofactor_sx],
            [cofactor_sy, cofactor_yy, cofactor_yx],
            [cofactor_sx, cofactor_yx, cofactor_xx],
        ]
        determinant = self.ss * cofactor_ss + self.sy * cofactor_sy + self.sx * cofactor_sx
        # At a maximum the determinant is negative. Elsewhere the offset comes out huge.
        divisor = (-determinant).clip(min=1e-12)
        return [_dot(row, slope) / divisor for row in adjugate]


def find_blobs(grey: np.ndarray) -> Blobs:
    octaves = _octaves(grey)
    found = [_peaks(octave) for octave in octaves]
    counts = [len(peaks.where) for peaks in found]
    octave_number = np.repeat(np.arange(len(octaves)), counts)
    where = np.concatenate([peaks.where for peaks in found])
    cubes = np.concatenate([peaks.cubes for peaks in found])

    rows = np.flatnonzero(cubes.argmax(axis=1) == _CUBE_CENTRE)
    tops = fit_tops(cubes[rows].T.reshape(3, 3, 3, -1).astype(float))
    stable = np.flatnonzero(tops.is_stable)
    strongest_first = stable[np.argsort(-tops.contrast[stable], kind="stable")]
    rows = rows[strongest_first]
    where = where[rows]
    whole_step = where[:, 0]
    step, y, x = where.T + np.array(tops.offset)[:, strongest_first]

    levels: list[np.ndarray] = []
    for octave in octaves:
        levels.extend(octave[1 : STEPS + 1])
    return Blobs(
        levels=levels,
        level=octave_number[rows] * STEPS + whole_step - 1,
        xy=np.column_stack([x, y]),
        sigma=sigma_at(step),
    )


def sigma_at(step: Array) -> Array:
    return _SIGMA * 2 ** (step / STEPS)


def added_sigmas() -> list[float]:
    """The blur that leads from each step of an octave to the next."""
    variances = sigma_at(np.arange(STACK_HEIGHT)) ** 2
    return np.sqrt(np.diff(variances)).tolist()


def kernel_side(sigma: float) -> int:
    return 2 * round(_KERNEL_SIGMAS * sigma) + 1


def _blur(image: np.ndarray, sigma: float, out: np.ndarray | None = None) -> np.ndarray:
    side = kernel_side(sigma)
    return cv2.GaussianBlur(image, (side, side), sigma, out)


def octave_shapes(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Each octave has every second pixel of the one before."""
    halved = tuple((side + 1) // 2 for side in shape)
    return [shape, *octave_shapes(halved)] if min(halved) > _MIN_SIDE_PX else [shape]


def _octaves(grey: np.ndarray) -> list[np.ndarray]:
    """(STACK_HEIGHT, H, W) stacks."""
    sigmas = added_sigmas()
    base = _blur(grey.astype(np.float32), FIRST_BLUR)
    octaves = []
    for shape in octave_shapes(grey.shape):
        stack = np.empty((STACK_HEIGHT, *shape), np.float32)
        stack[0] = base
        for step, sigma in enumerate(sigmas):
            _blur(stack[step], sigma, out=stack[step + 1])
        octaves.append(stack)
        base = stack[STEPS, ::2, ::2]
    return octaves


def _peaks(stack: np.ndarray) -> _Peaks:
    """Works with indices into the flattened stack, in which a neighbour is a fixed offset away."""
    _, height, width = stack.shape
    indices = np.concatenate([_level_peaks(stack, step) for step in range(1, STEPS + 1)])

    # Most are no extremum across scales, which the pixel's values in four images show.
    step_offsets = np.arange(-1, 3)[:, None] * height * width
    below, centre, above = np.diff(stack.take(indices + step_offsets), axis=0)
    kept = (centre - below) * (centre - above) >= 0
    indices = indices[kept]
    sign = np.sign(centre[kept])

    neighbours = np.arange(-1, 2)
    plane_offsets = (neighbours[:, None] * width + neighbours).ravel()
    offsets = (step_offsets + plane_offsets).ravel()
    values = stack.take(indices[:, None] + offsets)
    differences = values[:, _PLANE:] - values[:, :-_PLANE]
    return _Peaks(
        where=np.column_stack(np.unravel_index(indices, stack.shape)),
        cubes=differences * sign[:, None],
    )


def _level_peaks(stack: np.ndarray, step: int) -> np.ndarray:
    """The extrema within one difference of Gaussians, as indices into the flattened stack."""
    strength = cv2.absdiff(stack[step + 1], stack[step])
    is_peak = strength >= cv2.dilate(strength, None)
    is_peak &= strength > MIN_SAMPLED_CONTRAST
    is_peak[:BORDER_PX] = False
    is_peak[-BORDER_PX:] = False
    is_peak[:, :BORDER_PX] = False
    is_peak[:, -BORDER_PX:] = False
    return np.flatnonzero(is_peak) + step * strength.size


def fit_tops(cubes: Array) -> Tops:
    """Of (3, 3, 3, N) cubes, each signed so that its centre is positive."""
    centre = cubes[1, 1, 1]
    along_step = cubes[:, 1, 1]
    along_y = cubes[1, :, 1]
    along_x = cubes[1, 1, :]

    slope = [_slope(along_step), _slope(along_y), _slope(along_x)]
    hessian = _Hessian(
        ss=_curvature(along_step),
        yy=_curvature(along_y),
        xx=_curvature(along_x),
        yx=_mixed_derivative(cubes[1, :, :]),
        sx=_mixed_derivative(cubes[:, 1, :]),
        sy=_mixed_derivative(cubes[:, :, 1]),
    )
    offset = hessian.offset_to_top(slope)
    contrast = centre + _dot(slope, offset) / 2

    is_stable = hessian.is_round() & (contrast >= _MIN_CONTRAST)
    for along in offset:
        is_stable &= abs(along) < _MAX_OFFSET
    return Tops(offset, contrast, is_stable)


def _dot(a: list[Array], b: list[Array]) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _slope(line: Array) -> Array:
    before, _, after = line
    return (after - before) / 2


def _curvature(line: Array) -> Array:
    before, centre, after = line
    return before + after - 2 * centre


def _mixed_derivative(plane: Array) -> Array:
    diagonal = plane[0, 0] + plane[2, 2]
    return (diagonal - plane[0, 2] - plane[2, 0]) / 4
