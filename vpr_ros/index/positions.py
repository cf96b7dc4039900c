"""Narrows a search by coarse position on Earth."""

import itertools
from collections import defaultdict

import numpy as np

from vpr_ros.core.frame import Fix

_EARTH_RADIUS_M = 6.371e6
_MARGIN_M = 75.0  # Receivers understate their error among buildings, and a camera sees further than it stands.
_CELL_M = 100.0


def _point(fix: Fix) -> np.ndarray:
    latitude, longitude = np.radians([fix.latitude_deg, fix.longitude_deg])
    ring = np.cos(latitude)
    return _EARTH_RADIUS_M * np.array(
        [ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)]
    )


def may_coincide(a: Fix | None, b: Fix | None) -> bool:
    if a is None or b is None:
        return True
    return bool(
        np.linalg.norm(_point(a) - _point(b)) <= _MARGIN_M + 3 * np.hypot(a.sigma_m, b.sigma_m)
    )


class PositionIndex:
    def __init__(self) -> None:
        self._cells: dict[tuple[int, ...], list[int]] = defaultdict(list)

    def add(self, row: int, fix: Fix) -> None:
        self._cells[tuple((_point(fix) // _CELL_M).astype(int).tolist())].append(row)

    def around(self, fix: Fix) -> np.ndarray:
        """The rows within about a cell of `fix`."""
        cells = itertools.product(
            *(range(c - 1, c + 2) for c in (_point(fix) // _CELL_M).astype(int))
        )
        return np.concatenate([np.array(self._cells.get(cell, []), int) for cell in cells])
