"""SIFT's detector (Lowe, 2004): the extrema of differences of Gaussians, in whole-array steps."""

from dataclasses import dataclass

import cv2
import numpy as np

# Lowe doubles the image to reach small blobs. A low nominal sigma reaches them too, for a quarter of the work, and a
# stronger first blur than that sigma calls for keeps noise from making any.
_SIGMA, _FIRST_BLUR = 0.8, 1.2
_STEPS = 2  # levels to an octave
_BORDER_PX = 3
_MIN_CONTRAST = 1.2  # grey levels
_MAX_ELONGATION = 10.0  # ratio of the two curvatures, beyond which an extremum lies on an edge


@dataclass(frozen=True)
class Blobs:
    """Strongest first. Positions and sigmas are in the pixels of each blob's own level."""

    levels: list[np.ndarray]  # blurred images
    level: np.ndarray
    xy: np.ndarray
    sigma: np.ndarray

    def in_image(self) -> tuple[np.ndarray, np.ndarray]:
        """Positions and diameters in the pixels of the image."""
        spacing = 2.0 ** (self.level // _STEPS)
        return self.xy * spacing[:, None], 2 * self.sigma * spacing

    def __getitem__(self, rows: np.ndarray | slice) -> "Blobs":
        return Blobs(self.levels, self.level[rows], self.xy[rows], self.sigma[rows])


def find_blobs(grey: np.ndarray) -> Blobs:
    octaves = _octaves(grey)
    found = [_peaks(octave) for octave in octaves]
    number = np.repeat(np.arange(len(found)), [len(cubes) for _, cubes in found])
    where, cubes = (np.concatenate(parts) for parts in zip(*found, strict=True))
    rows, offset, contrast = _refine(cubes)
    order = np.argsort(-contrast, kind="stable")
    rows, offset = rows[order], offset[order]
    step, y, x = (where[rows] + offset).T
    levels = [level for octave in octaves for level in octave[1 : _STEPS + 1]]
    level = number[rows] * _STEPS + where[rows, 0] - 1
    return Blobs(levels, level, np.column_stack([x, y]), _SIGMA * 2 ** (step / _STEPS))


def _blur(image: np.ndarray, sigma: float, out: np.ndarray | None = None) -> np.ndarray:
    side = 2 * round(3 * sigma) + 1
    return cv2.GaussianBlur(image, (side, side), sigma, out)


def _octaves(grey: np.ndarray) -> list[np.ndarray]:
    """Stacks of ever more blurred images, each stack half as wide as the one before."""
    base = _blur(grey.astype(np.float32), _FIRST_BLUR)
    increments = np.sqrt(np.diff((_SIGMA * 2 ** (np.arange(_STEPS + 3) / _STEPS)) ** 2))
    octaves: list[np.ndarray] = []
    while not octaves or min(base.shape) > 6 * _BORDER_PX:
        octaves.append(stack := np.empty((_STEPS + 3, *base.shape), np.float32))
        stack[0] = base
        for step, sigma in enumerate(increments.tolist()):
            _blur(stack[step], sigma, stack[step + 1])
        base = stack[_STEPS, ::2, ::2]
    return octaves


def _peaks(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Step, y and x of each extremum within its own level, and the 27 differences around it, signed to be a maximum."""
    _, height, width = stack.shape
    found = []
    for step in range(1, _STEPS + 1):
        strength = cv2.absdiff(stack[step + 1], stack[step])
        is_peak = strength >= cv2.dilate(strength, None)
        is_peak &= strength > 0.8 * _MIN_CONTRAST
        is_peak[:_BORDER_PX] = is_peak[-_BORDER_PX:] = is_peak[:, :_BORDER_PX] = is_peak[
            :, -_BORDER_PX:
        ] = False
        found.append(np.flatnonzero(is_peak) + step * height * width)
    at, steps = np.concatenate(found), np.arange(-1, 3) * height * width
    # Most are no extremum across scales, which four values show.
    below, centre, above = np.diff(stack.take(at + steps[:, None]), axis=0)
    kept = (centre - below) * (centre - above) >= 0
    at, sign = at[kept], np.sign(centre[kept])
    around = steps[:, None] + (np.arange(-1, 2)[:, None] * width + np.arange(-1, 2)).ravel()
    values = stack.take(at[:, None] + around.ravel())
    return np.column_stack(np.unravel_index(at, stack.shape)), (
        values[:, 9:] - values[:, :-9]
    ) * sign[:, None]


def _refine(cubes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that are stable extrema, with the offset (step, y, x) and height of a quadratic's top."""
    rows = np.flatnonzero(cubes.argmax(1) == 13)
    c = cubes[rows].T.reshape(3, 3, 3, -1).astype(float)
    centre = c[1, 1, 1]
    lines, planes = (c[:, 1, 1], c[1, :, 1], c[1, 1]), (c[1], c[:, 1], c[:, :, 1])
    slope = np.array([line[2] - line[0] for line in lines]) / 2
    ss, yy, xx = (line[0] + line[2] - 2 * centre for line in lines)
    yx, sx, sy = ((plane[0, 0] + plane[2, 2] - plane[0, 2] - plane[2, 0]) / 4 for plane in planes)
    flat, sy_minor, sx_minor, yx_minor = (
        yy * xx - yx**2,
        yx * sx - sy * xx,
        sy * yx - yy * sx,
        sy * sx - ss * yx,
    )
    adjugate = np.array(
        [
            [flat, sy_minor, sx_minor],
            [sy_minor, ss * xx - sx**2, yx_minor],
            [sx_minor, yx_minor, ss * yy - sy**2],
        ]
    )
    determinant = ss * flat + sy * sy_minor + sx * sx_minor
    offset = (adjugate * slope).sum(1) / np.maximum(-determinant, 1e-12)
    contrast = centre + (slope * offset).sum(0) / 2
    is_round = (yy + xx) ** 2 * _MAX_ELONGATION < (_MAX_ELONGATION + 1) ** 2 * flat
    stable = is_round & (contrast >= _MIN_CONTRAST) & (np.abs(offset).max(0, initial=0) < 1.2)
    return rows[stable], offset.T[stable], contrast[stable]
