"""The two large products in the comparison of two views: of descriptors, and of templates."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from vpr_ros.features.cuda_graph import Recorded, padded
from vpr_ros.features.local import MAX_POINTS, LocalFeatures
from vpr_ros.matching.templates import MAX_TEMPLATES, TEMPLATE, WINDOW
from vpr_ros.matching.verification import Nearest


class NearestDescriptors:
    """Stands in for `verification.nearest_descriptors`."""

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
    templates = templates - templates.mean((1, 2), keepdim=True)
    windows = _squares(target, cells, WINDOW)
    products = functional.conv2d(windows, templates[:, None], groups=len(windows))
    return [products.unflatten(0, (len(source), -1)).sum(0)]


def _squares(planes: Tensor, cells: Tensor, side: int) -> Tensor:
    """(planes * N, side, side), of the squares that start at (N, 2) cells."""
    columns, rows = cells.T
    return planes.unfold(1, side, 1).unfold(2, side, 1)[:, rows, columns].flatten(0, 1).contiguous()
