"""Ways in which odometry may differ from the images. Each is fitted, and undone.

The limits in this file lie between what a careful set-up achieves, and what harms a trajectory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from vpr_ros.core.durations import to_seconds
from vpr_ros.core.fault import Effect, FaultKind, Lens
from vpr_ros.core.frame import StampedPose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import angle_rad, inverse, rigid
from vpr_ros.health.camera import MAX_FOCAL_ERROR, CameraCheck, misplacing
from vpr_ros.health.comparison import Comparison, Moves
from vpr_ros.health.findings import Finding, factor, median_of

_MAX_MOUNTING_RAD = np.radians(7)
_MAX_TURN_BY_CENTRE_RAD = np.radians(35)  # A principal point further off lies outside the image.
_AXES_ITERATIONS = 4
_STAY_INFORMATION = 1.0  # A turn about an axis that no motion shows is left at zero.
_AXES_SIGMA_SHARE = 0.1  # of a pose: what the fitted axes, and the camera's position, may be off by
_BODY_R_OPTICAL = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_UPSIDE_DOWN = np.diag([-1, -1, 1])
_ALIKE_COSINE = math.cos(math.radians(20))  # for naming one of those two

_OFFSET_RATIOS = np.geomspace(1e-3, 1e3, 61)
_OFFSET_STAY_COST = 0.2  # Of ratios that fit alike, this picks the one nearest to 1.
_MAX_LOG_OFFSET_RATIO = 0.5
_MAX_OFFSET_SHARE = 3.0  # of a pose's translation: by then it has no say in a pose graph
_OFFSET_SIGMA_M = 0.1

# From 20 ms to 3 s, each about 10% more than the last.
_DELAYS_S = np.outer([-1, 1], np.geomspace(0.02, 3, 50)).ravel()
# A delay is harmless if the camera moves less than both of these meanwhile.
_HARMLESS_RAD = np.radians(1)
_HARMLESS_M = 0.05
_MIN_SPLINE_POSES = 4

_CLEAR_TURN_SIGMAS = 2  # A smaller turn may be all drift.
_MIN_TURNS = 4
_MIN_GAIN_DEVIATION = 0.02
_GAIN_SIGMAS = 3


@dataclass(frozen=True)
class Explanation:
    finding: Finding  # without a text if it is too small to matter
    undone: Comparison
    is_of_scale: bool = False  # Odometry in a wrong unit has this effect too.


def by_axes(comparison: Comparison, lens: CameraCheck, is_mirrored: bool) -> Explanation:
    """Odometry moves along other axes than the camera: turned ones, or their mirror image."""
    sign = -1 if is_mirrored else 1
    seen = np.vstack([sign * comparison.seen.turns, comparison.seen.directions])
    driven = np.vstack([comparison.driven.turns, comparison.driven.directions])
    information = np.concatenate([comparison.turn_sigmas, comparison.direction_sigmas]) ** -2

    weights = np.ones(len(seen))
    for _ in range(_AXES_ITERATIONS):
        correlation = (driven.T * information * weights) @ seen + _STAY_INFORMATION * np.eye(3)
        left, _, right = np.linalg.svd(correlation)
        left[:, 2] *= sign * np.linalg.det(left @ right)
        stated_R_true = left @ right
        undone = comparison.with_driven(comparison.driven.in_axes(stated_R_true))
        weights = undone.weights.ravel()

    share = _AXES_SIGMA_SHARE
    effect = Effect(stated_R_true=stated_R_true, shift_share=share, turn_share=share)
    text = _axes_text(stated_R_true, lens)
    return Explanation(Finding(FaultKind.MOUNTING, text, effect), undone)


def _axes_text(stated_R_true: np.ndarray, lens: CameraCheck) -> str:
    if np.linalg.det(stated_R_true) < 0:
        return (
            "odometry is a mirror image of the motion that the images show: "
            "check the signs of its axes and turns, and that the image is not flipped"
        )
    turn_rad = angle_rad(rigid(stated_R_true, np.zeros(3)))
    if turn_rad < _MAX_MOUNTING_RAD:
        return ""

    cause = "check tf or the parameter camera_mounting"
    if _are_alike(stated_R_true, _BODY_R_OPTICAL):
        cause = "the images' frame has x forward, and is not an optical frame"
    elif _are_alike(stated_R_true, _UPSIDE_DOWN):
        cause = "the camera is upside down, or odometry is mirrored"
    elif stated_R_true[2, 2] < math.cos(_MAX_MOUNTING_RAD) and turn_rad < _MAX_TURN_BY_CENTRE_RAD:
        is_centred = lens.rules_out(Lens(centre=(turn_rad, 0.0)))
        cause += "" if is_centred else "; the calibration's principal point may also be wrong"
    return (
        f"the camera's mounting is turned by {math.degrees(turn_rad):.0f} degrees "
        f"against the axes that odometry moves along: {cause}"
    )


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    return bool((np.trace(a.T @ b) - 1) / 2 > _ALIKE_COSINE)


def by_offset(comparison: Comparison) -> Explanation:
    """The camera swings about the base as it turns, by another length than odometry's scale gives.

    So either the mounting's offset or odometry's unit is wrong.
    """
    swings = np.zeros_like(comparison.driven.shifts)
    turns = Rotation.from_rotvec(comparison.driven.turns)
    for number, sample in enumerate(comparison.samples):
        if sample.start.base_T_camera is not None:
            base_in_camera = inverse(sample.start.base_T_camera)[:3, 3]
            swings[number] = base_in_camera - turns[number].apply(base_in_camera)

    def undone(ratio: float) -> Comparison:
        shifts = comparison.driven.shifts + swings * (1 / ratio - 1)
        return comparison.with_driven(Moves(comparison.driven.turns, shifts))

    def cost(ratio: float) -> float:
        return float(undone(ratio).costs.sum()) + _OFFSET_STAY_COST * abs(math.log(ratio))

    ratio = float(min(_OFFSET_RATIOS, key=cost))
    text = ""
    if abs(math.log(ratio)) > _MAX_LOG_OFFSET_RATIO:
        text = (
            f"the mounting puts the camera about {factor(ratio)} times as far from the base as "
            "its motion shows, by odometry's scale: check both"
        )
    share = min(abs(ratio - 1), _MAX_OFFSET_SHARE)  # in case odometry's unit is the wrong one
    effect = Effect(shift_share=share, sigma_m=_OFFSET_SIGMA_M)
    return Explanation(Finding(FaultKind.MOUNTING, text, effect), undone(ratio), is_of_scale=True)


def by_delay(comparison: Comparison, route: Sequence[StampedPose]) -> Explanation | None:
    """The images were taken at another time than their stamps say, by odometry's clock.

    `route` holds odom_T_camera around the samples, with rising stamps.
    """
    if len(route) < _MIN_SPLINE_POSES:
        return None
    path = _Path(route)
    starts_s = path.seconds([each.start for each in comparison.samples])
    ends_s = path.seconds([each.end for each in comparison.samples])

    def undone(delay_s: float) -> Comparison:
        return comparison.with_driven(path.moves(starts_s - delay_s, ends_s - delay_s))

    delay_s = float(min(_DELAYS_S, key=lambda each: undone(each).costs.sum()))
    meanwhile = path.moves(starts_s - delay_s, starts_s)
    sigma_m = float(np.sqrt(np.mean(meanwhile.lengths**2)))
    sigma_rad = float(np.sqrt(np.mean(meanwhile.angles**2)))

    text = ""
    if sigma_m > _HARMLESS_M or sigma_rad > _HARMLESS_RAD:
        text = (
            f"the images' stamps are about {factor(abs(delay_s))} s "
            f"{'late' if delay_s > 0 else 'early'} against odometry's: "
            "check both clocks, and that each stamp is the time of the measurement"
        )
    effect = Effect(sigma_m=sigma_m, sigma_rad=sigma_rad)
    return Explanation(Finding(FaultKind.TIME, text, effect), undone(delay_s))


class _Path:
    """Odometry at any time, by a spline through its poses."""

    def __init__(self, route: Sequence[StampedPose]) -> None:
        self._first_ns = route[0].stamp_ns
        poses = np.array([each.pose for each in route])
        quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
        flips = np.where((quaternions[1:] * quaternions[:-1]).sum(1) < 0, -1, 1)
        quaternions[1:] *= np.cumprod(flips)[:, None]
        values = np.hstack([poses[:, :3, 3], quaternions])
        self._spline = CubicSpline(self.seconds(route), values, bc_type="natural")

    def seconds(self, stamped: Sequence[Keyframe | StampedPose]) -> np.ndarray:
        return np.array([to_seconds(each.stamp_ns - self._first_ns) for each in stamped])

    def moves(self, starts_s: np.ndarray, ends_s: np.ndarray) -> Moves:
        starts, ends = self._spline(np.clip([starts_s, ends_s], 0, self._spline.x[-1]))
        start_R_odom = Rotation.from_quat(starts[:, 3:]).inv()
        turns = (start_R_odom * Rotation.from_quat(ends[:, 3:])).as_rotvec()
        return Moves(turns, start_R_odom.apply(ends[:, :3] - starts[:, :3]))


def by_gain(comparison: Comparison, lens: CameraCheck) -> Explanation | None:
    """The images turn further than odometry, or less far.

    A wrong focal length does that, and a car's images alone cannot show it in any other way.
    """
    seen = comparison.seen
    driven = comparison.driven
    smaller = np.minimum(seen.angles, driven.angles)
    is_clear = smaller > _CLEAR_TURN_SIGMAS * comparison.turn_sigmas
    log_gains = np.log(seen.angles[is_clear] / driven.angles[is_clear])
    log_gain = median_of(log_gains.tolist(), _MIN_TURNS, _GAIN_SIGMAS, _MIN_GAIN_DEVIATION)
    if log_gain.least <= MAX_FOCAL_ERROR:
        return None

    gain = math.exp(log_gain.value)
    share = abs(log_gain.value)
    if lens.rules_out(Lens(1 / gain)):
        text = (
            f"odometry turns {factor(1 / gain)} times as far as the images show: "
            "check its wheel base or its gyroscope"
        )
        finding = Finding(FaultKind.ODOMETRY, text, Effect(shift_share=share, turn_share=share))
        return Explanation(
            finding, comparison.with_driven(Moves(gain * driven.turns, driven.shifts))
        )

    text = (
        f"the images turn {factor(gain)} times as far as odometry: the calibration's focal length "
        f"is about {factor(1 / gain)} times the true one, unless odometry's turns are wrong"
    )
    finding = Finding(FaultKind.CALIBRATION, text, misplacing(share, Lens(1 / gain)))
    across = np.array([gain, gain, 1])  # The lens changes nothing along or about its own axis.
    undone = Moves(across * driven.turns, across * driven.shifts)
    return Explanation(finding, comparison.with_driven(undone))
