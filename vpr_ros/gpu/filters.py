"""Filtering and sampling of images, with OpenCV's borders and pixel centres."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vpr_ros.features.cuda_graph import Shape


class SeparableFilter:
    """Filters each of several planes with its own kernel, along both axes.

    With one group for each plane, torch computes in full float32 and does not load cuDNN.
    """

    def __init__(self, kernels: np.ndarray, shape: Shape, device: str) -> None:
        """`kernels` is (planes, side), and `shape` that of one plane."""
        self._kernels = torch.tensor(kernels[:, None, None], dtype=torch.float32, device=device)
        reach = kernels.shape[1] // 2
        rows, columns = (np.pad(np.arange(side), reach, "reflect") for side in shape)
        self._rows = torch.tensor(rows[:, None], device=device)
        self._columns = torch.tensor(columns, device=device)

    def __call__(self, planes: Tensor) -> Tensor:
        padded = planes[:, self._rows, self._columns].contiguous()
        along_x = functional.conv2d(padded, self._kernels, groups=len(planes))
        return functional.conv2d(along_x, self._kernels.mT, groups=len(planes))


def in_grid(xy: Tensor, image: Tensor) -> Tensor:
    """(..., 2) pixels in the coordinates that `sample` takes, from -1 to 1 across the image."""
    height, width = image.shape
    x, y = xy.unbind(-1)
    return torch.stack([x * (2 / max(width - 1, 1)) - 1, y * (2 / max(height - 1, 1)) - 1], dim=-1)


def sample(image: Tensor, grid: Tensor) -> Tensor:
    """(N, M) interpolated values at (N, M, 2) positions. The image is mirrored at its edges."""
    values = functional.grid_sample(
        image[None, None], grid[None], padding_mode="reflection", align_corners=True
    )
    return values[0, 0]
