"""Checks of the units of depth and odometry: against each other, and against common sense."""

import math

import numpy as np

from vpr_ros.core.fault import Effect, FaultKind, Lens
from vpr_ros.health.camera import CameraCheck
from vpr_ros.health.comparison import FROZEN_M, Comparison
from vpr_ros.health.findings import Estimate, Finding, factor, median_of

_MAX_SCALE_ERROR = 0.1  # of its logarithm: 20 cm in a closure of 2 m. Tyres differ by less.
_MAX_SCALE_BY_LENS = 0.8  # A focal length is seldom wrong by more than a factor of two.
_MIN_SCALE_SAMPLES = 3
_SCALE_SIGMAS = 3
_MIN_SCALE_DEVIATION = 0.02
_CLEAR_DIRECTION_SIGMA = 0.2  # A vaguer move is too short to give a scale.
_SCALE_SIGMA_SHARE = 0.05  # of a pose that has been brought to odometry's scale
# No depth sensor or stereo pair measures a whole scene outside this range.
_NEAREST_SCENE_M = 0.04
_FURTHEST_DEPTH_M = 200.0
_FURTHEST_SCENE_M = 1000.0  # by odometry, which may be that of an aircraft
_MIN_UNIT_SAMPLES = 8
_WRONG_UNIT_SHARE = 2.0  # of a pose, which then has next to no say in a pose graph


def log_depth_ratios(comparison: Comparison) -> np.ndarray:
    """Of each clear move with depth: the logarithm of its length by depth over odometry's."""
    ratios = comparison.scenes_m / _scenes_by_odometry_m(comparison)
    return np.log(ratios[np.isfinite(ratios)])


def log_depth_ratio(comparison: Comparison) -> Estimate:
    ratios = log_depth_ratios(comparison).tolist()
    return median_of(ratios, _MIN_SCALE_SAMPLES, _SCALE_SIGMAS, _MIN_SCALE_DEVIATION)


def _scenes_by_odometry_m(comparison: Comparison) -> np.ndarray:
    """(M,) distances to the scene. NaN where the move is too short to tell."""
    driven_m = comparison.driven.lengths
    is_clear = (comparison.direction_sigmas < _CLEAR_DIRECTION_SIGMA) & (driven_m > FROZEN_M)
    return driven_m / np.where(is_clear, comparison.seen.lengths, np.nan)


def is_wrong(log_ratio: Estimate) -> bool:
    return log_ratio.least > _MAX_SCALE_ERROR


def is_absurd_depth(scene_m: float) -> bool:
    return scene_m < _NEAREST_SCENE_M or scene_m > _FURTHEST_DEPTH_M


def check_odometrys_unit(comparison: Comparison) -> Finding | None:
    """Odometry in a wrong unit shows even without depth."""
    scenes_m = _scenes_by_odometry_m(comparison)
    scenes_m = scenes_m[np.isfinite(scenes_m)]
    if len(scenes_m) < _MIN_UNIT_SAMPLES:
        return None
    scene_m = float(np.median(scenes_m))
    log_ratio = log_depth_ratio(comparison)
    is_absurd = scene_m < _NEAREST_SCENE_M or scene_m > _FURTHEST_SCENE_M
    if not is_absurd or log_ratio.most < _MAX_SCALE_ERROR:
        return None

    text = f"odometry's scale puts the scene {factor(scene_m)} m away"
    if math.isfinite(log_ratio.margin):
        text += f", which is {factor(math.exp(-log_ratio.value))} times depth's scale"
    effect = Effect(shift_share=_WRONG_UNIT_SHARE)
    return Finding(FaultKind.ODOMETRY, f"{text}: its unit must be metres", effect)


def check_depth_scale(
    log_ratio: Estimate, scene_m: float, depth_misfit: float, lens: CameraCheck
) -> list[Finding]:
    """`scene_m` is the usual distance to the scene by depth, or NaN."""
    is_absurd = is_absurd_depth(scene_m)
    is_off = is_wrong(log_ratio)
    if log_ratio.most < _MAX_SCALE_ERROR:
        return [Finding(FaultKind.SCALE)]
    if not is_off and not is_absurd:
        return []

    ratio = math.exp(log_ratio.value) if is_off else math.nan
    facts = []
    if is_off:
        facts.append(f"is {factor(ratio)} times odometry's scale")
    remedy = "check the parameter depth_scale or the stereo baseline, and odometry's wheel radius"
    is_moderate = is_off and abs(log_ratio.value) < _MAX_SCALE_BY_LENS
    if is_moderate and not lens.rules_out(Lens(1 / ratio)):
        remedy += "; the focal length may also be wrong"
    share = _SCALE_SIGMA_SHARE + (log_ratio.margin / _SCALE_SIGMAS if is_off else 0)
    effect = Effect(depth_ratio=ratio, shift_share=share)
    if is_absurd:
        facts.append(f"puts the scene {factor(scene_m)} m away")
        remedy = "check its unit (the parameter depth_scale), or that of the stereo baseline"
        # Whole numbers in too large a unit are also too coarse.
        effect = Effect(
            depth_ratio=ratio,
            is_depth_absurd=True,
            shift_share=share + depth_misfit,
            turn_share=depth_misfit,
        )
    return [Finding(FaultKind.SCALE, f"depth {', and '.join(facts)}: {remedy}", effect)]
