"""Counts, for each cell of the floor, the sweeps that hit it and those that saw through it."""

import math
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.io.grid_files import FREE, OCCUPIED, UNKNOWN, Grid
from vpr_ros.tools.grid.sweeps import Sweep

# These numbers are chosen.
_BEARINGS = 360
_OCCUPIED_SHARE = 0.25  # of a cell's sweeps. A passer-by has less, and a grazed wall more.
_MIN_HITS = 2  # One may be a wrong depth.
_BODY_RADIUS_M = 0.15  # No robot is smaller, and where it has stood there is no obstacle.
_MAX_STRIDE_M = 2.0  # Between keyframes further apart, the robot may have been carried.
_MAX_CELLS = 100_000_000  # 1 GB


@dataclass(frozen=True)
class GridOptions:
    resolution_m: float
    max_range_m: float
    heights_m: tuple[float, float]  # above the base, between which a camera's points are obstacles


class Occupancy:
    def __init__(self, routes: list[np.ndarray], options: GridOptions) -> None:
        """Each sensor must be within `max_range_m` of one of the (N, 2) routes."""
        self._options = options
        self._routes = routes
        route_xy = np.vstack(routes)
        margin_m = 2 * options.max_range_m + options.resolution_m
        self._corner = route_xy.min(axis=0) - margin_m
        width, height = (np.ptp(route_xy, axis=0) + 2 * margin_m) / options.resolution_m + 1
        if width * height > _MAX_CELLS:
            raise InputError(
                f"the grid would have {width:.0f} by {height:.0f} cells, over {_MAX_CELLS:,}: "
                "raise --resolution-m, or lower --max-range-m"
            )
        self._hits = np.zeros((int(height), int(width)), np.uint32)
        self._passes = np.zeros_like(self._hits)

    def _cells(self, xy: np.ndarray) -> np.ndarray:
        return np.floor((xy - self._corner) / self._options.resolution_m).astype(np.int32)

    def add(self, sweep: Sweep) -> None:
        offsets = sweep.points[:, :2] - sweep.origin[:2]
        ranges_m = np.linalg.norm(offsets, axis=1)
        is_obstacle = np.ones(len(ranges_m), bool)
        is_used = np.ones(len(ranges_m), bool)
        if sweep.floor_z is not None:
            lowest_m, highest_m = self._options.heights_m
            heights_m = sweep.points[:, 2] - sweep.floor_z
            is_used = heights_m <= highest_m
            is_obstacle = is_used & (heights_m >= lowest_m)

        is_hit = is_obstacle & (ranges_m <= self._options.max_range_m)
        hit = self._cells(sweep.points[is_hit, :2])
        outline = self._outline(offsets[is_used], ranges_m[is_used], is_obstacle[is_used])
        cleared = self._cells(sweep.origin[:2] + outline)
        left, top = np.vstack([hit, cleared]).min(axis=0)
        right, bottom = np.vstack([hit, cleared]).max(axis=0) + 1
        if min(left, top) < 0 or bottom > len(self._hits) or right > self._hits.shape[1]:
            raise InputError("a sensor is mounted further from the base than --max-range-m")

        passes = np.zeros((bottom - top, right - left), np.uint8)
        hits = np.zeros_like(passes)
        cv2.fillPoly(passes, [(cleared - (left, top)).astype(np.int32)], 1)
        hits[hit[:, 1] - top, hit[:, 0] - left] = 1
        self._hits[top:bottom, left:right] += hits
        self._passes[top:bottom, left:right] += passes & ~hits

    def _outline(
        self, offsets: np.ndarray, ranges_m: np.ndarray, is_obstacle: np.ndarray
    ) -> np.ndarray:
        """Each bearing is clear up to its first obstacle, or as far as it shows the floor."""
        turns = np.arctan2(offsets[:, 1], offsets[:, 0]) / (2 * np.pi)
        bearings = np.floor(turns * _BEARINGS).astype(int) % _BEARINGS
        clear_m = np.zeros(_BEARINGS)
        np.maximum.at(clear_m, bearings, ranges_m)
        np.minimum.at(clear_m, bearings[is_obstacle], ranges_m[is_obstacle])
        clear_m = (clear_m - self._options.resolution_m).clip(0, self._options.max_range_m)

        sides = np.arange(_BEARINGS + 1).repeat(2)[1:-1] * 2 * np.pi / _BEARINGS
        return clear_m.repeat(2)[:, None] * np.column_stack([np.cos(sides), np.sin(sides)])

    def grid(self) -> Grid:
        """Cut to the cells that are known."""
        cells = np.where(self._passes > self._hits, FREE, UNKNOWN).astype(np.uint8)
        radius = int(_BODY_RADIUS_M / self._options.resolution_m)
        strides = [
            self._cells(np.array(ends))
            for route_xy in self._routes
            for ends in pairwise(route_xy)
            if math.dist(*ends) <= _MAX_STRIDE_M
        ]
        cv2.polylines(cells, strides, isClosed=False, color=FREE, thickness=2 * radius + 1)
        is_often_hit = self._hits >= _OCCUPIED_SHARE * (self._hits + self._passes)
        cells[is_often_hit & (self._hits >= _MIN_HITS)] = OCCUPIED
        for column, row in self._cells(np.vstack(self._routes)).tolist():
            cv2.circle(cells, (column, row), radius, FREE, cv2.FILLED)

        left, top, width, height = cv2.boundingRect((cells != UNKNOWN).astype(np.uint8))
        x_m, y_m = self._corner + self._options.resolution_m * np.array([left, top])
        known = cells[top : top + height, left : left + width]
        return Grid(known[::-1], self._options.resolution_m, float(x_m), float(y_m))
