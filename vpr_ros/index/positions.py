"""Narrows a search by GNSS position."""

import itertools
from collections import defaultdict

import numpy as np

from vpr_ros.core.frame import Fix

_EARTH_RADIUS_M = 6.371e6
_MAX_SIGMAS = 3  # Two fixes of one place are hardly ever further apart, if their sigmas are true.
# This only narrows the search, and the prior then weighs each candidate's distance. It is wide,
# since receivers understate their error among buildings, and a camera sees further than it stands.
_MARGIN_M = 75.0
_CELL_M = 100.0  # Over _MARGIN_M, so that the cells next to a precise fix cover its margin.


def _point(fix: Fix) -> np.ndarray:
    """The position in metres from the centre of a spherical Earth."""
    latitude, longitude = np.radians([fix.latitude_deg, fix.longitude_deg])
    x = np.cos(latitude) * np.cos(longitude)
    y = np.cos(latitude) * np.sin(longitude)
    z = np.sin(latitude)
    return _EARTH_RADIUS_M * np.array([x, y, z])


def _cell(fix: Fix) -> tuple[int, ...]:
    indices = (_point(fix) // _CELL_M).astype(int)
    return tuple(indices.tolist())


def distance_m(a: Fix, b: Fix) -> float:
    return float(np.linalg.norm(_point(a) - _point(b)))


def may_coincide(a: Fix | None, b: Fix | None) -> bool:
    """Whether two fixes may belong to one place. A missing fix rules nothing out."""
    if a is None or b is None or a.is_unset or b.is_unset:
        return True
    sigma_m = np.hypot(a.sigma_m, b.sigma_m)
    return bool(distance_m(a, b) <= _MARGIN_M + _MAX_SIGMAS * sigma_m)


class PositionIndex:
    """Sorts rows into cubic cells by their fixes."""

    def __init__(self) -> None:
        self._cells: dict[tuple[int, ...], list[int]] = defaultdict(list)

    def add(self, row: int, fix: Fix) -> None:
        self._cells[_cell(fix)].append(row)

    def around(self, fix: Fix) -> np.ndarray:
        """The rows in the cell of `fix` and in those that touch it."""
        spans = [range(index - 1, index + 2) for index in _cell(fix)]
        rows: list[int] = []
        for cell in itertools.product(*spans):
            rows += self._cells.get(cell, [])
        return np.array(rows, int)
