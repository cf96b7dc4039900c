"""The large products in the comparison of views: of patches, of descriptors, and of templates."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from vpr_ros.features.cuda_graph import Recorded, padded
from vpr_ros.features.local import MAX_POINTS, LocalFeatures
from vpr_ros.matching.nearest import Nearest
from vpr_ros.matching.templates import MAX_TEMPLATES, TEMPLATE, WINDOW

_VIEWS_AT_ONCE = 16  # A multiple of this is compared, so that few graphs serve any number.


class Similarities:
    """Stands in for `patches.similarities`."""

    def __init__(self, device: str) -> None:
        self._similarities = Recorded(lambda _: _similarities, device)

    def __call__(self, matches: np.ndarray, query: np.ndarray) -> np.ndarray:
        count = len(matches)
        (cosines,) = self._similarities(padded(matches, count + -count % _VIEWS_AT_ONCE), query)
        return cosines[:count]


def _similarities(matches: Tensor, query: Tensor) -> list[Tensor]:
    return [_centred(matches) @ _centred(query).T]


def _centred(views: Tensor) -> Tensor:
    patches = functional.normalize(views.float(), dim=-1)
    is_visible = (views != 0).any(-1, keepdim=True)
    mean = patches.sum(-2, keepdim=True) / is_visible.sum(-2, keepdim=True).clip(min=1)
    return functional.normalize(patches - mean, dim=-1) * is_visible


class NearestDescriptors:
    """Stands in for `nearest.nearest_descriptors`."""

    def __init__(self, device: str) -> None:
        self._nearest = Recorded(lambda _: _nearest, device)

    def __call__(self, query: LocalFeatures, match: LocalFeatures) -> Nearest:
        # No cosine is negative, so a row of zeros is never nearer than a real one.
        descriptors = [padded(each.descriptors, MAX_POINTS) for each in (query, match)]
        return Nearest(*(field[: len(query.points)] for field in self._nearest(*descriptors)))


def _nearest(query: Tensor, match: Tensor) -> list[Tensor]:
    similarity = functional.normalize(query.float()) @ functional.normalize(match.float()).T
    top, nearest = similarity.max(1)
    is_mutual = top >= similarity.amax(0)[nearest]
    second = similarity.scatter_(1, nearest[:, None], 0).amax(1)
    return [nearest, top, second, is_mutual]


class ShiftedProducts:
    """Stands in for `templates.shifted_products`."""

    def __init__(self, device: str) -> None:
        self._products = Recorded(lambda _: _shifted_products, device)

    def __call__(self, source: np.ndarray, target: np.ndarray, cells: np.ndarray) -> np.ndarray:
        (products,) = self._products(source, target, padded(cells, MAX_TEMPLATES))
        return products[: len(cells)]


def _shifted_products(source: Tensor, target: Tensor, cells: Tensor) -> list[Tensor]:
    templates = _squares(source, cells, TEMPLATE)
    windows = _squares(target, cells, WINDOW)
    products = functional.conv2d(windows, templates[:, None], groups=len(windows))
    return [products.unflatten(0, (-1, len(cells))).sum(0).round().int()]


def _squares(edges: Tensor, cells: Tensor, side: int) -> Tensor:
    """(directions * N, side, side), of the squares that start at (N, 2) cells."""
    columns, rows = cells.T
    planes = edges.permute(2, 0, 1).float()
    return planes.unfold(1, side, 1).unfold(2, side, 1)[:, rows, columns].flatten(0, 1).contiguous()
