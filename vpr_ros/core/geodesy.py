"""Latitudes, longitudes and UTM coordinates as metres around one place."""

import numpy as np

from vpr_ros.core.errors import InputError

# The ellipsoid of WGS 84.
_EARTH_RADIUS_M = 6_378_137.0
_FLATTENING = 1 / 298.257223563
_ECCENTRICITY_SQUARED = _FLATTENING * (2 - _FLATTENING)

# The definition of UTM.
_UTM_SCALE = 0.9996
_UTM_MERIDIAN_EAST_M = 500_000.0
_UTM_EQUATOR_NORTH_M = 10_000_000.0  # in the southern hemisphere; in the northern it is 0
_UTM_ZONE_DEG = 6


def local_metres(degrees: np.ndarray, source: str) -> np.ndarray:
    """(N, 2) latitudes and longitudes as (N, 3) metres east, north and up of the first known one.

    They lie on the ellipsoid, so "up" falls with the distance as the Earth curves away.
    """
    if (abs(degrees) > (90, 360)).any():
        raise InputError(f"{source} has a latitude or longitude that is out of range")
    origin = np.isfinite(degrees).all(axis=1).argmax()
    origin_longitude = degrees[origin, 1]
    latitude, longitude = np.radians(degrees - (0, origin_longitude)).T

    # Coordinates from the Earth's centre: x to the origin's meridian, y east, z to the north pole.
    sine = np.sin(latitude)
    normal_radius = _EARTH_RADIUS_M / np.sqrt(1 - _ECCENTRICITY_SQUARED * sine**2)
    from_axis = normal_radius * np.cos(latitude)
    x = from_axis * np.cos(longitude)
    east = from_axis * np.sin(longitude)
    z = normal_radius * (1 - _ECCENTRICITY_SQUARED) * sine

    dx = x - x[origin]
    dz = z - z[origin]
    north = dz * np.cos(latitude[origin]) - dx * np.sin(latitude[origin])
    up = dz * np.sin(latitude[origin]) + dx * np.cos(latitude[origin])
    return np.column_stack([east, north, up])


def degrees_of_utm(metres: np.ndarray, zones: np.ndarray, is_northern: np.ndarray) -> np.ndarray:
    """(N, 2) eastings and northings as latitudes and longitudes, by Krüger's series."""
    n = _FLATTENING / (2 - _FLATTENING)
    radius_m = _UTM_SCALE * _EARTH_RADIUS_M / (1 + n) * (1 + n**2 / 4)
    east_m = metres[:, 0] - _UTM_MERIDIAN_EAST_M
    north_m = metres[:, 1] - np.where(is_northern, 0, _UTM_EQUATOR_NORTH_M)

    on_ellipsoid = (north_m + 1j * east_m) / radius_m
    on_sphere = on_ellipsoid - _sine_series(on_ellipsoid, n / 2 - 2 * n**2 / 3, n**2 / 48)
    conformal = np.arcsin(np.sin(on_sphere.real) / np.cosh(on_sphere.imag))
    latitude = conformal + _sine_series(conformal, 2 * n - 2 * n**2 / 3, 7 * n**2 / 3)
    from_meridian = np.arctan2(np.sinh(on_sphere.imag), np.cos(on_sphere.real))

    meridian_deg = (zones - 0.5) * _UTM_ZONE_DEG - 180
    return np.column_stack([np.degrees(latitude), meridian_deg + np.degrees(from_meridian)])


def _sine_series(angle: np.ndarray, first: float, second: float) -> np.ndarray:
    """Two terms are right to some decimetres, and far better between neighbouring places."""
    return first * np.sin(2 * angle) + second * np.sin(4 * angle)
