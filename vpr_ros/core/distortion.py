"""Lens models, in OpenCV's notation. Points are (N, 2), on the plane z = 1."""

import re

import cv2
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
    if not coefficients or not len(points):
        return points
    if model == "equidistant":
        points = points[:, None].astype(float)
        return cv2.fisheye.distortPoints(points, np.eye(3), np.array(coefficients))[:, 0]
    return distort_standard(points, coefficients)[0]


def distort_standard(
    points: np.ndarray, coefficients: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Also returns (N, 2, 2): how each distorted point changes with its x and with its y."""
    rays = np.column_stack([points, np.ones(len(points))])
    at_rest = np.zeros(3)
    distorted, changes = cv2.projectPoints(
        rays, at_rest, at_rest, np.eye(3), np.array(coefficients)
    )
    by_translation = changes[:, 3:5]
    return distorted[:, 0], by_translation.reshape(-1, 2, 2)
