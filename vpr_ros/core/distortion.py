"""Lens models, in OpenCV's notation. Points are (N, 2), on the plane z = 1."""

import re

import numpy as np

from vpr_ros.core.errors import BadMessage

MODELS = ("plumb_bob", "rational_polynomial", "equidistant")  # Stored maps depend on their order.
MAX_COEFFICIENTS = 14  # k1 k2 p1 p2 k3, k4 k5 k6, the thin prism's four, and the sensor's two tilts
RATIONAL_COEFFICIENTS = 8
_PLUMB_BOB_COEFFICIENTS = 5
_FISHEYE_COEFFICIENTS = 4

# What drivers and tools call the two families, without case and punctuation. The first is OpenCV's
# standard model, in which the number of coefficients says more than the name.
_STANDARD_NAMES = (
    "",
    "plumbbob",
    "rationalpolynomial",
    "rational",
    "radtan",
    "radtan8",
    "radialtangential",
    "brownconrady",
    "opencv",
    "fullopencv",
)
_FISHEYE_NAMES = (
    "equidistant",
    "equi",
    "fisheye",
    "opencvfisheye",
    "kannalabrandt",
    "kannalabrandt4",
    "kb4",
)
_MIN_RADIUS = 1e-12  # prevents a division by zero on the optical axis


def checked_distortion(model: str, coefficients: np.ndarray) -> tuple[str, tuple[float, ...]]:
    """One of MODELS, and as many coefficients as the lens takes: none for a pinhole."""
    name = re.sub("[^a-z0-9]", "", str(model).lower())
    count = len(np.trim_zeros(coefficients, "b"))
    padded = np.append(coefficients, np.zeros(MAX_COEFFICIENTS)).tolist()
    if name in _FISHEYE_NAMES:  # Zero coefficients still describe a fisheye.
        return "equidistant", _fisheye_coefficients(padded, count)
    if not count:
        return "plumb_bob", ()

    if name not in _STANDARD_NAMES:
        raise BadMessage(f"distortion model {model!r} is not one of {', '.join(MODELS)}")
    if count > MAX_COEFFICIENTS:
        raise BadMessage(f"{model} takes up to {MAX_COEFFICIENTS} coefficients, not {count}")
    if count <= _PLUMB_BOB_COEFFICIENTS:
        return "plumb_bob", tuple(padded[:_PLUMB_BOB_COEFFICIENTS])
    taken = RATIONAL_COEFFICIENTS if count <= RATIONAL_COEFFICIENTS else MAX_COEFFICIENTS
    return "rational_polynomial", tuple(padded[:taken])


def _fisheye_coefficients(padded: list[float], count: int) -> tuple[float, ...]:
    """`count` is that of the coefficients up to the last that is not zero."""
    if count <= _FISHEYE_COEFFICIENTS:
        return tuple(padded[:_FISHEYE_COEFFICIENTS])

    # Orbbec's driver writes every lens in the order of the standard model.
    k1, k2, p1, p2, k3, k4, *rest = padded
    if any([p1, p2, *rest]):
        raise BadMessage(f"equidistant takes {_FISHEYE_COEFFICIENTS} coefficients, not {count}")
    return k1, k2, k3, k4


def distort(points: np.ndarray, model: str, coefficients: tuple[float, ...]) -> np.ndarray:
    if not coefficients:
        return points
    if model == "equidistant":
        return _distort_fisheye(points, coefficients)
    return _distort_standard(points, coefficients)


def _distort_fisheye(points: np.ndarray, coefficients: tuple[float, ...]) -> np.ndarray:
    x, y = points.T
    radius = np.maximum(np.sqrt(x * x + y * y), _MIN_RADIUS)
    angle = np.arctan(radius)
    polynomial = [*reversed(coefficients), 1]
    distorted_radius = angle * np.polyval(polynomial, angle**2)
    return points * (distorted_radius / radius)[:, None]


def _distort_standard(points: np.ndarray, coefficients: tuple[float, ...]) -> np.ndarray:
    padded = (*coefficients, *[0.0] * MAX_COEFFICIENTS)
    k1, k2, p1, p2, k3, k4, k5, k6 = padded[:RATIONAL_COEFFICIENTS]
    x, y = points.T
    r2 = x * x + y * y

    numerator = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
    denominator = 1 + r2 * (k4 + r2 * (k5 + r2 * k6))
    radial = numerator / denominator

    tangential_x = 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
    tangential_y = p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
    distorted = points * radial[:, None] + np.column_stack([tangential_x, tangential_y])
    if len(coefficients) <= RATIONAL_COEFFICIENTS:
        return distorted

    s1, s2, s3, s4, tau_x, tau_y = padded[RATIONAL_COEFFICIENTS:MAX_COEFFICIENTS]
    prism = np.column_stack([r2 * (s1 + r2 * s2), r2 * (s3 + r2 * s4)])
    return _on_tilted_sensor(distorted + prism, tau_x, tau_y)


def _on_tilted_sensor(points: np.ndarray, tau_x: float, tau_y: float) -> np.ndarray:
    """The sensor is turned about x and then about y. The optical axis keeps its pixel."""
    x, y = points.T
    cos_x, cos_y = np.cos([tau_x, tau_y])
    sin_x, sin_y = np.sin([tau_x, tau_y])
    across = cos_x * x
    down = cos_y * y - sin_x * sin_y * x
    ahead = sin_y * x - sin_x * cos_y * y + cos_x * cos_y
    return np.column_stack([across, down]) / ahead[:, None]
