"""`features.scale_space` with fixed shapes. All octaves lie on one canvas, one below the other."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vpr_ros.features import scale_space
from vpr_ros.features.cuda_graph import Shape
from vpr_ros.features.scale_space import BORDER_PX, STACK_HEIGHT, STEPS
from vpr_ros.gpu.filters import SeparableFilter

_MAX_EXTREMA = 8192  # that are refined. Pure noise gives fewer in a working image.


@dataclass(frozen=True)
class Blobs:
    """A fixed number of rows, strongest first. Lengths are in the pixels of the blob's octave."""

    levels: Tensor  # (STEPS * canvas height, canvas width): the blurred canvases in one image
    is_real: Tensor  # The other rows are filler, and come last.
    xy: Tensor  # (N, 2)
    sigma: Tensor
    spacing: Tensor  # pixels of the image for each pixel of the octave
    corner: Tensor  # (N, 2): where the blob's level starts in `levels`
    last_pixel: Tensor  # (N, 2) of its octave

    def __getitem__(self, rows: Tensor) -> "Blobs":
        columns = (self.is_real, self.xy, self.sigma, self.spacing, self.corner, self.last_pixel)
        return Blobs(self.levels, *(column[rows] for column in columns))


class BlobFinder:
    """For images of one shape."""

    def __init__(self, shape: Shape, device: str) -> None:
        shapes = scale_space.octave_shapes(shape)
        first_blurs = [scale_space.FIRST_BLUR] + [0.0] * (len(shapes) - 1)
        self._blurs = [
            SeparableFilter(_stack_kernels(first_blur), octave_shape, device)
            for first_blur, octave_shape in zip(first_blurs, shapes, strict=True)
        ]

        heights = [height for height, _ in shapes]
        tops = np.cumsum([0, *heights[:-1]])
        is_sought = np.zeros((sum(heights), shape[1]), bool)
        for top, (height, width) in zip(tops, shapes, strict=True):
            is_sought[top : top + height, :width][BORDER_PX:-BORDER_PX, BORDER_PX:-BORDER_PX] = True
        self._is_sought = torch.tensor(is_sought, device=device)

        # These say, for each row of the canvas, what holds for its octave.
        octave = np.repeat(np.arange(len(shapes)), heights)
        self._top = torch.tensor(tops[octave], device=device)
        self._spacing = torch.tensor(2**octave, device=device)
        self._last_pixel = torch.tensor(np.fliplr(shapes)[octave] - 1, device=device)

        step, y, x = np.indices((3, 3, 3)) - 1
        cube = step * is_sought.size + y * shape[1] + x
        self._cube = torch.tensor(cube[..., None], device=device)

    def __call__(self, grey: Tensor, mask: Tensor, count: int) -> Blobs:
        stack = self._canvas(grey)
        _, height, width = stack.shape
        differences = stack.diff(dim=0)
        strength, peaks = self._extrema(differences)

        cubes = differences.take((peaks + self._cube).clip(0, differences.numel() - 1))
        tops = scale_space.fit_top(cubes * cubes[1, 1, 1].sign())
        is_real = tops.is_stable & (strength > 0)
        step_offset, y_offset, x_offset = torch.stack(tops.offset).where(is_real, 0)

        step = peaks // (height * width)
        row = peaks // width % height
        xy = torch.stack([peaks % width + x_offset, row - self._top[row] + y_offset], dim=1)
        x, y = (xy * self._spacing[row, None]).round().long().T
        is_real &= mask.take((y * width + x).where(is_real, 0)) > 0

        level_top = (step - 1) * height + self._top[row]
        blobs = Blobs(
            levels=stack[1 : STEPS + 1].flatten(0, 1),
            is_real=is_real,
            xy=xy,
            sigma=scale_space.sigma_at(step + step_offset),
            spacing=self._spacing[row],
            corner=functional.pad(level_top[:, None], (1, 0)),
            last_pixel=self._last_pixel[row],
        )
        order = tops.contrast.where(is_real, 0).argsort(descending=True, stable=True)
        return blobs[order[:count]]

    def _canvas(self, grey: Tensor) -> Tensor:
        """(STACK_HEIGHT, canvas height, canvas width) blurred images."""
        octaves = []
        base = grey.float()
        for blur in self._blurs:
            stack = blur(base.expand(STACK_HEIGHT, -1, -1))
            octaves.append(functional.pad(stack, (0, grey.shape[1] - stack.shape[2])))
            base = stack[STEPS, ::2, ::2]
        return torch.cat(octaves, dim=1)

    def _extrema(self, differences: Tensor) -> tuple[Tensor, Tensor]:
        """The strongest extrema's heights, 0 for filler, and their flat indices."""
        signed = torch.stack([differences, -differences])
        in_plane = functional.max_pool2d(signed, 3, stride=1, padding=1)
        in_cube = in_plane.unfold(1, 3, 1).amax(-1)
        strength = signed[:, 1:-1]

        is_peak = (strength >= in_cube) & (strength >= in_plane[:, 1:-1].amax(0))
        is_peak &= (strength > scale_space.MIN_SAMPLED_CONTRAST) & self._is_sought
        heights = (strength * is_peak).amax(0).flatten()
        best, indices = heights.topk(min(_MAX_EXTREMA, len(heights)))
        return best, indices + self._is_sought.numel()  # The first difference has none.


def _stack_kernels(first_blur: float) -> np.ndarray:
    """(STACK_HEIGHT, side) kernels, each of which leads from an octave's base to one step."""
    kernel = np.ones(1)
    kernels = []
    for sigma in [first_blur, *scale_space.added_sigmas()]:
        gaussian = cv2.getGaussianKernel(scale_space.kernel_side(sigma), sigma)
        kernel = np.convolve(kernel, gaussian.ravel())
        kernels.append(kernel)
    return np.array([np.pad(each, (len(kernel) - len(each)) // 2) for each in kernels])
