"""What can be known of a closure's pose if its points give no metric one.

The position is that along the match's route. The patches' shift gives the turn, and their growth
the step forwards. A step sideways looks much like a turn, so both get a wide covariance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from vpr_ros.core.closure import PoseKind, RelativePose
from vpr_ros.core.transforms import rigid
from vpr_ros.features.appearance import unit
from vpr_ros.features.view import View
from vpr_ros.geometry.bundle import on_unit_plane
from vpr_ros.matching.patches import agreements as patch_agreements
from vpr_ros.matching.patches import alignment

# The standard deviations were chosen on the test sequences, and are along the optical axes.
_SCENE_SHARE = 0.28  # of the distance to the scene: how far apart two like views may be taken
_SPACING_SHARE = 0.6  # the same, of the distance over which the view changes by a step
_USUAL_SCENE_M = 2.7  # where no depth is known: a room's
_TRANSLATION_SHAPE = np.array([1, 0.55, 0.7])  # A camera mostly keeps its height.
_ROTATION_RAD = np.array([0.12, 0.22, 0.1])
# The less two views agree, the further apart they may be.
_AGREEMENTS = (0.05, 0.25)
_WIDENINGS = (1.3, 0.65)

_MIN_AGREEMENT = 0.01  # Less is noise, and gives no shift.
_SHARPNESS = 2  # A keyframe of the route counts by this power of its agreement.
_ZOOM_GAIN = 1.3  # An alignment understates how much a view has grown.
_ASPECT_RATIO = 4 / 3  # assumed if the view keeps no image
_VIEW_WIDTH = 1.3  # on the plane z = 1, assumed without calibration: 66°
_PROBES = 0.25 * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])  # spots whose shift gives the turn


@dataclass(frozen=True)
class Station:
    """A keyframe on the match's route."""

    view: View
    match_T_station: np.ndarray


def coarse_pose(
    query: View,
    route: Sequence[Station],
    measured: RelativePose,
    *,
    scene_m: float | None,
    spacing_m: float,
) -> RelativePose:
    """`route` starts with the match itself. `measured` is up to scale, or of no kind."""
    sigma_m = max(_SCENE_SHARE * (scene_m or _USUAL_SCENE_M), _SPACING_SHARE * spacing_m)
    agreements = _agreements(query, route)
    pose = np.eye(4)
    if agreements[0] >= _MIN_AGREEMENT:
        weights = agreements**_SHARPNESS / (agreements**_SHARPNESS).sum()
        guesses = np.array([_seen_from(each, query, sigma_m / _SCENE_SHARE) for each in route])
        turn = Rotation.from_matrix(guesses[:, :3, :3]).mean(weights)
        pose = rigid(turn.as_matrix(), weights @ guesses[:, :3, 3])

    sigmas = np.concatenate([sigma_m * _TRANSLATION_SHAPE, _ROTATION_RAD])
    covariance = np.diag((np.interp(agreements[0], _AGREEMENTS, _WIDENINGS) * sigmas) ** 2)
    if measured.kind is PoseKind.UP_TO_SCALE:
        return _with_length(measured, pose[:3, 3], covariance[:3, :3])
    return RelativePose(PoseKind.COARSE, pose, covariance)


def _with_length(measured: RelativePose, position: np.ndarray, spread: np.ndarray) -> RelativePose:
    """The measured turn and direction, at the length that fits the route's position best."""
    direction = measured.match_T_query[:3, 3]
    weighted = np.linalg.solve(spread, direction)
    length_variance = 1 / (weighted @ direction)
    length_m = max(length_variance * weighted @ position, length_variance**0.5)

    scales = np.repeat([np.sqrt(length_m**2 + length_variance), 1], 3)
    covariance = measured.covariance * np.outer(scales, scales)
    covariance[:3, :3] += length_variance * np.outer(direction, direction)
    pose = rigid(measured.match_T_query[:3, :3], length_m * direction)
    return RelativePose(PoseKind.COARSE, pose, covariance)


def _agreements(query: View, route: Sequence[Station]) -> np.ndarray:
    patches = [each.view.patches for each in route if each.view.patches is not None]
    if query.patches is None or len(patches) < len(route):
        return np.zeros(len(route))
    return patch_agreements(query.patches, patches)


def _seen_from(station: Station, query: View, scene_m: float) -> np.ndarray:
    """match_T_query, if the query has turned at the station, and moved only along its axis."""
    assert query.patches is not None and station.view.patches is not None
    affine = alignment(query.patches, station.view.patches)[:2]
    in_station = on_unit_plane(_PROBES) @ affine.T
    turn, _ = Rotation.align_vectors(_rays(in_station, station.view), _rays(_PROBES, query))

    nearer_by = 1 - np.sqrt(abs(np.linalg.det(affine[:, :2])))
    position = turn.apply([0, 0, _ZOOM_GAIN * nearer_by * scene_m])
    return station.match_T_station @ rigid(turn.as_matrix(), position)


def _rays(spots: np.ndarray, view: View) -> np.ndarray:
    """Unit vectors through spots in the coordinates of an `alignment`. Distortion is left out."""
    size = np.array(view.grey.size if view.grey else (_ASPECT_RATIO, 1))
    focal = size[0] / _VIEW_WIDTH
    if view.grey and view.features.focal_px:
        focal = view.features.focal_px
    return unit(on_unit_plane(spots * size / focal)).astype(float)
