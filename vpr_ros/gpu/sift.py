"""`features.sift` with fixed shapes."""

import functools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vpr_ros.features import sift
from vpr_ros.features.cuda_graph import Recorded, Shape
from vpr_ros.gpu.filters import in_grid, sample
from vpr_ros.gpu.scale_space import BlobFinder, Blobs

_FULL_TURN = 2 * math.pi


class Sift:
    """Stands in for `sift.keypoints`."""

    def __init__(self, device: str) -> None:
        def record(count: int) -> Recorded:
            return Recorded(functools.partial(_Extractor, count=count, device=device), device)

        self._for_count = functools.cache(record)

    def __call__(self, grey: np.ndarray, mask: np.ndarray | None, count: int) -> sift.Keypoints:
        if mask is None:
            mask = np.ones_like(grey)
        is_real, *columns = self._for_count(count)(grey, mask)
        return sift.Keypoints(*(column[is_real] for column in columns))


class _Extractor:
    """For images of one shape."""

    def __init__(self, shape: Shape, count: int, device: str) -> None:
        constant = functools.partial(torch.tensor, device=device)
        self._count = count
        self._find_blobs = BlobFinder(shape, device)
        self._orientation_grid = constant(sift.ORIENTATION_GRID.positions())
        self._orientation_window = constant(sift.orientation_window())
        self._orientation_smoothing = constant(sift.orientation_smoothing())
        self._descriptor_grid = constant(sift.DESCRIPTOR_GRID.positions())
        self._bins = torch.arange(sift.DIRECTIONS, device=device)
        self._cell_shares = constant(sift.cell_shares())

    def __call__(self, grey: Tensor, mask: Tensor) -> list[Tensor]:
        """Which rows are no filler, and then the fields of Keypoints."""
        blobs = self._find_blobs(grey, mask, self._count)
        is_real, rows, angle = self._orient(blobs)
        blobs = blobs[rows]
        xy = blobs.xy * blobs.spacing[:, None]
        diameter = 2 * blobs.sigma * blobs.spacing
        return [is_real, xy, diameter, angle, self._describe(blobs, angle)]

    def _orient(self, blobs: Blobs) -> tuple[Tensor, Tensor, Tensor]:
        """For each keypoint: whether it is no filler, its blob's row, and its direction."""
        upright = torch.zeros_like(blobs.sigma)
        magnitude, direction = _gradients(blobs, upright, self._orientation_grid)
        votes = magnitude * self._orientation_window
        bins = (direction * (sift.ANGLES / _FULL_TURN)).long()
        # Adding into bins would sum in another order each time.
        histograms = (votes[:, None] @ self._orientation_smoothing[bins])[:, 0]

        before, here, after = histograms.unfold(1, 3, 1).unbind(-1)
        is_high = here >= sift.SECOND_PEAK * here.amax(1, keepdim=True)
        is_peak = (here > before) & (here >= after) & is_high & blobs.is_real[:, None]

        peaks_so_far = is_peak.flatten().cumsum(0)
        numbers = torch.arange(1, self._count + 1, device=here.device)
        peaks = torch.searchsorted(peaks_so_far, numbers)
        is_real = peaks < is_peak.numel()
        peaks = peaks * is_real

        top = peaks % sift.ANGLES + sift.parabola_top(before, here, after).take(peaks)
        angle = top.where(is_real, 0) % sift.ANGLES * (_FULL_TURN / sift.ANGLES)
        return is_real, peaks // sift.ANGLES, angle

    def _describe(self, blobs: Blobs, angle: Tensor) -> Tensor:
        magnitude, direction = _gradients(blobs, angle, self._descriptor_grid)
        half_turn = sift.DIRECTIONS / 2
        apart = sift.direction_in_bins(direction)[..., None] - self._bins
        apart = (apart + half_turn) % sift.DIRECTIONS - half_turn
        votes = (1 - apart.abs()).relu() * magnitude[..., None]
        histograms = (self._cell_shares @ votes).flatten(1)
        return histograms.minimum(sift.MAX_COMPONENT * histograms.norm(dim=1, keepdim=True))


def _gradients(blobs: Blobs, angle: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """(N, side²) magnitudes and directions, on a (2, side²) grid that is turned by `angle`."""
    cos = (blobs.sigma * angle.cos())[:, None]
    sin = (blobs.sigma * angle.sin())[:, None]
    along, across = grid
    turned = torch.stack([cos * along - sin * across, sin * along + cos * across], dim=-1)
    xy = blobs.xy[:, None] + turned
    is_inside = ((xy >= 0) & (xy < blobs.last_pixel[:, None])).all(-1)
    samples = sample(blobs.levels, in_grid(xy + blobs.corner[:, None], blobs.levels))

    side = math.isqrt(len(along))
    squares = samples.where(is_inside, math.nan).view(-1, side, side)
    squares = functional.pad(squares, (0, 1, 0, 1))
    down_right = (squares[:, 1:, 1:] - squares[:, :-1, :-1]).nan_to_num().flatten(1)
    down_left = (squares[:, 1:, :-1] - squares[:, :-1, 1:]).nan_to_num().flatten(1)
    return down_right.hypot(down_left), down_left.atan2(down_right) % _FULL_TURN
