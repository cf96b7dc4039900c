"""SIFT's detector (Lowe, 2004): the extrema of differences of Gaussians, in whole-array steps.

An octave is a stack of ever more blurred images of one size, and a step is a place in that stack.
A cube is the 3x3x3 differences of Gaussians around a pixel, in the order step, y, x.
"""

from dataclasses import dataclass

import cv2
import numpy as np

# Lowe doubles the image to reach small blobs. A low nominal sigma reaches them too, for a quarter
# of the work. A stronger first blur than that sigma calls for keeps noise from making any.
_SIGMA = 0.8
_FIRST_BLUR = 1.2
_STEPS = 2  # levels to an octave; fewer than Lowe's 3, for speed
_STACK_HEIGHT = _STEPS + 3  # so that each level's difference has one below it and one above
_KERNEL_SIGMAS = 3  # A Gaussian has next to no weight beyond this.
_MAX_ELONGATION = 10.0  # Lowe's ratio of the two curvatures, beyond which an extremum is an edge

# These were chosen on the test sequences.
_BORDER_PX = 3  # No blob is sought this near the edge of an octave.
_MIN_SIDE_PX = 6 * _BORDER_PX  # Only the first octave may be this small.
_MIN_CONTRAST = 1.2  # grey levels
_MIN_SAMPLED_CONTRAST = 0.8 * _MIN_CONTRAST  # lower, since the true top lies between the samples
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
        spacing = 2.0 ** (self.level // _STEPS)
        return self.xy * spacing[:, None], 2 * self.sigma * spacing

    def __getitem__(self, rows: np.ndarray | slice) -> "Blobs":
        return Blobs(self.levels, self.level[rows], self.xy[rows], self.sigma[rows])


@dataclass(frozen=True)
class _Peaks:
    """The pixels of an octave that may be extrema across scales too."""

    where: np.ndarray  # (N, 3) step, y and x
    cubes: np.ndarray  # (N, 27), each signed so that its centre is positive


@dataclass(frozen=True)
class _Extrema:
    """The cubes that hold a stable extremum, and the top of a quadratic fitted to each."""

    rows: np.ndarray  # (N,) indices of the cubes
    offset: np.ndarray  # (N, 3) step, y and x from the cube's centre
    contrast: np.ndarray  # (N,) height in grey levels


@dataclass(frozen=True)
class _Hessian:
    """Second derivatives at the centres of N cubes, along the step (s), y and x."""

    ss: np.ndarray
    yy: np.ndarray
    xx: np.ndarray
    yx: np.ndarray
    sx: np.ndarray
    sy: np.ndarray

    def is_round(self) -> np.ndarray:
        """Lowe's test that the two curvatures in the image are alike, as they are not on edges."""
        trace = self.yy + self.xx
        determinant = self.yy * self.xx - self.yx**2
        return trace**2 * _MAX_ELONGATION < (_MAX_ELONGATION + 1) ** 2 * determinant

    def offset_to_top(self, slope: np.ndarray) -> np.ndarray:
        """(3, N) Newton steps for (3, N) slopes, by Cramer's rule."""
        cofactor_ss = self.yy * self.xx - self.yx**2
        cofactor_yy = self.ss * self.xx - self.sx**2
        cofactor_xx = self.ss * self.yy - self.sy**2
        cofactor_sy = self.yx * self.sx - self.sy * self.xx
        cofactor_sx = self.sy * self.yx - self.yy * self.sx
        cofactor_yx = self.sy * self.sx - self.ss * self.yx
        adjugate = np.array(
            [
                [cofactor_ss, cofactor_sy, cofactor_sx],
                [cofactor_sy, cofactor_yy, cofactor_yx],
                [cofactor_sx, cofactor_yx, cofactor_xx],
            ]
        )
        determinant = self.ss * cofactor_ss + self.sy * cofactor_sy + self.sx * cofactor_sx
        # At a maximum the determinant is negative. Elsewhere the offset comes out huge.
        return (adjugate * slope).sum(axis=1) / np.maximum(-determinant, 1e-12)


def find_blobs(grey: np.ndarray) -> Blobs:
    octaves = _octaves(grey)
    found = [_peaks(octave) for octave in octaves]
    counts = [len(peaks.where) for peaks in found]
    octave_number = np.repeat(np.arange(len(octaves)), counts)
    where = np.concatenate([peaks.where for peaks in found])
    cubes = np.concatenate([peaks.cubes for peaks in found])

    extrema = _refine(cubes)
    strongest_first = np.argsort(-extrema.contrast, kind="stable")
    rows = extrema.rows[strongest_first]
    where = where[rows]
    whole_step = where[:, 0]
    step, y, x = (where + extrema.offset[strongest_first]).T

    levels: list[np.ndarray] = []
    for octave in octaves:
        levels.extend(octave[1 : _STEPS + 1])
    return Blobs(
        levels=levels,
        level=octave_number[rows] * _STEPS + whole_step - 1,
        xy=np.column_stack([x, y]),
        sigma=_sigma_at(step),
    )


def _sigma_at(step: np.ndarray) -> np.ndarray:
    return _SIGMA * 2 ** (step / _STEPS)


def _blur(image: np.ndarray, sigma: float, out: np.ndarray | None = None) -> np.ndarray:
    side = 2 * round(_KERNEL_SIGMAS * sigma) + 1
    return cv2.GaussianBlur(image, (side, side), sigma, out)


def _octaves(grey: np.ndarray) -> list[np.ndarray]:
    """(_STACK_HEIGHT, H, W) stacks, each half as wide as the one before."""
    variances = _sigma_at(np.arange(_STACK_HEIGHT)) ** 2
    added_sigmas = np.sqrt(np.diff(variances)).tolist()

    base = _blur(grey.astype(np.float32), _FIRST_BLUR)
    octaves: list[np.ndarray] = []
    while not octaves or min(base.shape) > _MIN_SIDE_PX:
        stack = np.empty((_STACK_HEIGHT, *base.shape), np.float32)
        stack[0] = base
        for step, sigma in enumerate(added_sigmas):
            _blur(stack[step], sigma, out=stack[step + 1])
        octaves.append(stack)
        base = stack[_STEPS, ::2, ::2]
    return octaves


def _peaks(stack: np.ndarray) -> _Peaks:
    """Works with indices into the flattened stack, in which a neighbour is a fixed offset away."""
    _, height, width = stack.shape
    indices = np.concatenate([_level_peaks(stack, step) for step in range(1, _STEPS + 1)])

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
    is_peak &= strength > _MIN_SAMPLED_CONTRAST
    is_peak[:_BORDER_PX] = False
    is_peak[-_BORDER_PX:] = False
    is_peak[:, :_BORDER_PX] = False
    is_peak[:, -_BORDER_PX:] = False
    return np.flatnonzero(is_peak) + step * strength.size


def _refine(flat_cubes: np.ndarray) -> _Extrema:
    rows = np.flatnonzero(flat_cubes.argmax(axis=1) == _CUBE_CENTRE)
    cubes = flat_cubes[rows].T.reshape(3, 3, 3, -1).astype(float)
    centre = cubes[1, 1, 1]
    along_step = cubes[:, 1, 1]
    along_y = cubes[1, :, 1]
    along_x = cubes[1, 1, :]

    slope = np.array([_slope(along_step), _slope(along_y), _slope(along_x)])
    hessian = _Hessian(
        ss=_curvature(along_step),
        yy=_curvature(along_y),
        xx=_curvature(along_x),
        yx=_mixed_derivative(cubes[1, :, :]),
        sx=_mixed_derivative(cubes[:, 1, :]),
        sy=_mixed_derivative(cubes[:, :, 1]),
    )
    offset = hessian.offset_to_top(slope)
    contrast = centre + (slope * offset).sum(axis=0) / 2

    is_near = np.abs(offset).max(axis=0, initial=0) < _MAX_OFFSET
    stable = hessian.is_round() & (contrast >= _MIN_CONTRAST) & is_near
    return _Extrema(rows[stable], offset.T[stable], contrast[stable])


def _slope(line: np.ndarray) -> np.ndarray:
    before, _, after = line
    return (after - before) / 2


def _curvature(line: np.ndarray) -> np.ndarray:
    before, centre, after = line
    return before + after - 2 * centre


def _mixed_derivative(plane: np.ndarray) -> np.ndarray:
    diagonal = plane[0, 0] + plane[2, 2]
    return (diagonal - plane[0, 2] - plane[2, 0]) / 4
