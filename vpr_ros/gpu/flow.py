"""Follows points from one image into another, by Lucas and Kanade's method on a pyramid."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from vpr_ros.features.cuda_graph import Recorded, Shape, padded
from vpr_ros.features.depth import FLOW_LEVELS, FLOW_WINDOW_PX
from vpr_ros.features.local import MAX_POINTS
from vpr_ros.gpu.filters import SeparableFilter, in_grid, sample

_ROUNDS = 12  # on each level. A graph cannot stop early, and more find hardly any more points.
# These are OpenCV's.
_PYRAMID_KERNEL = np.array([1, 4, 6, 4, 1]) / 16
_SCHARR_SIDE = 3 / 16  # the weight of each neighbouring row in a derivative
_MIN_TEXTURE = 0.1  # the mean squared slope in a window's flattest direction, in grey levels


class Flow:
    """Stands in for `depth.there_and_back`."""

    def __init__(self, device: str) -> None:
        self._follow = Recorded(functools.partial(_Follower, device=device), device)

    def __call__(
        self, left: np.ndarray, right: np.ndarray, xy: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        right_xy, round_trip_px = self._follow(left, right, padded(xy, MAX_POINTS))
        return right_xy[: len(xy)], round_trip_px[: len(xy)]


class _Follower:
    """For images of one shape."""

    def __init__(self, shape: Shape, device: str) -> None:
        self._blurs: list[SeparableFilter] = []
        while len(self._blurs) < FLOW_LEVELS and min(shape) > 2 * FLOW_WINDOW_PX:
            self._blurs.append(SeparableFilter(np.tile(_PYRAMID_KERNEL, (2, 1)), shape, device))
            shape = tuple((side + 1) // 2 for side in shape)

        # The window has a margin of one pixel, for its derivatives.
        along = torch.arange(FLOW_WINDOW_PX + 2.0, device=device) - (FLOW_WINDOW_PX + 1) / 2
        self._window = torch.stack(torch.meshgrid(along, along, indexing="xy"), dim=-1)

    def __call__(self, left: Tensor, right: Tensor, xy: Tensor) -> list[Tensor]:
        pairs = [torch.stack([left, right]).float()]
        for blur in self._blurs:
            pairs.append(blur(pairs[-1])[:, ::2, ::2].contiguous())
        lefts = [pair[0] for pair in pairs]
        rights = [pair[1] for pair in pairs]

        right_xy, found = self._follow(lefts, rights, xy)
        back_xy, _ = self._follow(rights, lefts, right_xy)
        return [right_xy, (back_xy - xy).norm(dim=1).where(found, math.inf)]

    def _follow(
        self, sources: list[Tensor], targets: list[Tensor], xy: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Where the points end, and which were found. Both pyramids start with the full size."""
        shift = torch.zeros_like(xy)
        for level in reversed(range(len(sources))):
            shift, has_texture = self._align(
                sources[level], targets[level], xy / 2**level, 2 * shift
            )

        moved = xy + shift
        is_inside = (in_grid(moved, targets[0]).abs() <= 1).all(1)
        return moved, has_texture & is_inside

    def _align(
        self, source: Tensor, target: Tensor, xy: Tensor, shift: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A better `shift` on one level, and which windows have the texture to tell."""
        grid = in_grid(xy[:, None, None] + self._window, source)
        patch = sample(source, grid.flatten(1, 2)).view(grid.shape[:3])
        is_inside = (grid.abs() <= 1).all(-1)[:, 1:-1, 1:-1]
        slopes = torch.stack([_slope(patch), _slope(patch.mT).mT], dim=1) * is_inside[:, None]
        solver, has_texture = _least_squares(slopes.flatten(2))

        # The rounds work in the sampler's coordinates, which saves a conversion in each.
        per_pixel = grid[:1, 1, 1] - grid[:1, 0, 0]
        solver = solver * per_pixel[..., None]
        template = patch[:, 1:-1, 1:-1].flatten(1)
        start = grid[:, 1:-1, 1:-1].flatten(1, 2)
        shift = shift * per_pixel
        for _ in range(_ROUNDS):
            miss = template - sample(target, start + shift[:, None])
            shift = shift + (solver * miss[:, None]).sum(-1)
        return shift / per_pixel, has_texture


def _slope(patch: Tensor) -> Tensor:
    """Scharr's derivative along the last axis of (N, side, side), without the margin."""
    across = (patch[:, :, 2:] - patch[:, :, :-2]) / 2
    beside = across[:, 2:] + across[:, :-2]
    return _SCHARR_SIDE * beside + (1 - 2 * _SCHARR_SIDE) * across[:, 1:-1]


def _least_squares(slopes: Tensor) -> tuple[Tensor, Tensor]:
    """The pseudo-inverses of (N, 2, pixels) slopes, and which exist. The others are zero."""
    dx, dy = slopes.unbind(1)
    moments = (slopes[:, :, None] * slopes[:, None]).sum(-1, keepdim=True)
    xx, xy, _, yy = moments.flatten(1, 2).unbind(1)
    flattest = (xx + yy - (xx - yy).hypot(2 * xy)) / 2
    has_texture = flattest >= _MIN_TEXTURE * FLOW_WINDOW_PX**2

    determinant = (xx * yy - xy * xy).where(has_texture, math.inf)
    solver = torch.stack([yy * dx - xy * dy, xx * dy - xy * dx], dim=1) / determinant[:, None]
    return solver, has_texture[:, 0]
