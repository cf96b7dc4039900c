"""Where a map's frame lies on the Earth, as GNSS positions of its keyframes show it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vpr_ros.core.frame import Fix
from vpr_ros.core.level_fit import LevelMove, level_fit

# The numbers in this file are chosen. A position is taken to be the camera's, so this much is
# added to its sigma for the way to the antenna.
_ANTENNA_M = 0.2
_STRAY_SIGMAS = 4.0  # A position that is further off counts for nothing.
_MIN_FIXES = 10
_MIN_FITTING_SHARE = 0.5
_MAX_HEADING_SIGMA_RAD = math.radians(2)
_ROUNDS = 30  # of reweighting; the limit for a stray falls by _SHRINK in each
_SHRINK = 0.7


@dataclass(frozen=True)
class EarthTie:
    """Its local frame has x east and y north of the origin, in metres."""

    latitude_deg: float
    longitude_deg: float
    local_T_map: LevelMove
    sigma_m: float = 0.0  # of the tie, at the edge of the mapped ground

    def local_of(self, fixes: Sequence[Fix]) -> np.ndarray:
        """(N, 2) metres."""
        longitudes = [fix.longitude_deg for fix in fixes]
        latitudes = [fix.latitude_deg for fix in fixes]
        return np.column_stack(self._projection()(longitudes, latitudes))

    def degrees_of(self, map_xy: np.ndarray) -> np.ndarray:
        """(N, 2) latitudes and longitudes."""
        east, north = self.local_T_map(map_xy).T
        longitudes, latitudes = self._projection()(east.tolist(), north.tolist(), inverse=True)
        return np.column_stack([latitudes, longitudes])

    def _projection(self) -> Any:
        import pyproj  # Only here, since most maps have no GNSS.

        latitude, longitude = self.latitude_deg, self.longitude_deg
        return pyproj.Proj(proj="aeqd", ellps="WGS84", lat_0=latitude, lon_0=longitude)


@dataclass(frozen=True)
class FittedTie:
    tie: EarthTie
    local_xy: np.ndarray  # (N, 2), of the fixes
    sigmas_m: np.ndarray
    misses_m: np.ndarray
    heading_sigma_rad: float

    @property
    def fits(self) -> np.ndarray:
        return self.misses_m <= _STRAY_SIGMAS * self.sigmas_m

    @property
    def has_heading(self) -> bool:
        """Whether the positions are many and spread enough to turn the map by."""
        return len(self.misses_m) >= _MIN_FIXES and self.heading_sigma_rad <= _MAX_HEADING_SIGMA_RAD

    @property
    def fault(self) -> str:
        """Why the map is not tied to the Earth, or else empty."""
        if not self.has_heading:
            return "its GNSS positions are too few, or too near each other for their accuracy"
        if self.fits.mean() < _MIN_FITTING_SHARE:
            return (
                f"only {self.fits.sum()} of its {len(self.fits)} GNSS positions fit its poses; "
                f"the median is {np.median(self.misses_m):.1f} m off"
            )
        return ""


def fit_tie(map_xy: np.ndarray, fixes: Sequence[Fix]) -> FittedTie:
    """For at least one position. The origin is that of the middle one, by latitude."""
    middle = sorted(fixes, key=lambda fix: fix.latitude_deg)[len(fixes) // 2]
    origin = (middle.latitude_deg, middle.longitude_deg)
    local_xy = EarthTie(*origin, LevelMove()).local_of(fixes)
    sigmas_m = np.hypot([fix.sigma_m for fix in fixes], _ANTENNA_M)

    weights = sigmas_m**-2
    scale = math.inf
    for _ in range(_ROUNDS):
        move = level_fit(map_xy, local_xy, weights)
        misses_m = np.linalg.norm(move(map_xy) - local_xy, axis=1)
        misses = misses_m / sigmas_m
        scale = max(min(_SHRINK * scale, misses.max()), 2 * float(np.median(misses)), 1)
        weights = (sigmas_m * (1 + (misses / scale) ** 2)) ** -2

    arms_m = np.linalg.norm(map_xy - np.average(map_xy, 0, weights), axis=1)
    heading_sigma_rad = 1 / max(math.sqrt(weights @ arms_m**2), 1)
    sigma_m = math.hypot(weights.sum() ** -0.5, heading_sigma_rad * arms_m.max(), _ANTENNA_M)
    tie = EarthTie(*origin, move, sigma_m)
    return FittedTie(tie, local_xy, sigmas_m, misses_m, heading_sigma_rad)
