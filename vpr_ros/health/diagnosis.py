"""Runs the checks in the order in which one fault would pass for another."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vpr_ros.core.fault import FaultKind
from vpr_ros.core.frame import StampedPose
from vpr_ros.health import camera, odometry, scale
from vpr_ros.health.comparison import Comparison, compare
from vpr_ros.health.explanations import Explanation
from vpr_ros.health.findings import UNKNOWN, Estimate, Finding
from vpr_ros.health.samples import Sample, refitted

_ODOMETRYS_KINDS = (FaultKind.MOUNTING, FaultKind.TIME, FaultKind.ODOMETRY)
_LOG_RATIO_BY_TIME = 0.3  # Odometry between two keyframes is a guess, which cuts the corners.
# One motion is suspicious beyond any of these. Few of the sound test sequences' are.
_SUSPICIOUS_SIGMAS = 3.5
_SUSPICIOUS_LOG_RATIO = 0.18
_SUSPICIOUS_MISFIT = 0.25


def diagnose(
    samples: Sequence[Sample],
    route: Sequence[StampedPose],
    scene_m: float,
    known_lens_fault: Finding | None,
) -> list[Finding]:
    """What these samples show. A later finding of a kind replaces an earlier one.

    `route` holds odom_T_camera around them, and `scene_m` their usual depth or NaN.
    """
    is_absurd = scale.is_absurd_depth(scene_m)
    lens = _check_camera(samples, uses_depth=not is_absurd)
    if lens.fault:
        return _with_wrong_camera(lens.fault, samples, scene_m, lens)

    comparison = compare(samples)
    comparison = comparison and odometry.in_known_axes(comparison, lens)
    explanation = odometry.explain(comparison, route, lens) if comparison else None
    if explanation and explanation.finding.kind is FaultKind.CALIBRATION:
        return _with_wrong_camera(explanation.finding, samples, scene_m, lens)
    if known_lens_fault and not (lens.is_right or lens.rules_out(known_lens_fault.effect.lens)):
        return _with_wrong_camera(known_lens_fault, samples, scene_m, lens)

    findings = [Finding(FaultKind.CALIBRATION)] if lens.is_right or known_lens_fault else []
    if not is_absurd:
        findings += camera.check_depth(samples)

    log_ratio = UNKNOWN
    if comparison:
        comparison = explanation.undone if explanation else comparison
        fault = _odometrys_fault(comparison, explanation)
        if fault or odometry.is_confirmed(comparison):
            findings += [Finding(kind) for kind in _ODOMETRYS_KINDS]
        if fault:
            findings.append(fault)
        log_ratio = _log_depth_ratio(comparison, fault)
    misfit = camera.depth_misfit(samples).value
    return findings + scale.check_depth_scale(log_ratio, scene_m, misfit, lens)


def _check_camera(samples: Sequence[Sample], uses_depth: bool) -> camera.CameraCheck:
    """Depth that is not the image's may also be fitted by a strange lens, but not well."""
    check = camera.check_camera(samples, uses_depth)
    if check.fault is None:
        return check
    of_depth = camera.check_depth(refitted(samples, check.fault.effect.lens))
    is_depth_wrong = any(finding.text for finding in of_depth)
    return camera.check_camera(samples, uses_depth=False) if is_depth_wrong else check


def _odometrys_fault(undone: Comparison, explanation: Explanation | None) -> Finding | None:
    if explanation and explanation.is_of_scale:
        unit_fault = scale.check_odometrys_unit(undone)
        if unit_fault or scale.is_wrong(scale.log_depth_ratio(undone)):
            return unit_fault
    if explanation and explanation.finding.text:
        return explanation.finding
    if odometry.is_contradicted(undone):
        return odometry.contradiction(undone)
    return scale.check_odometrys_unit(undone)


def _log_depth_ratio(undone: Comparison, fault: Finding | None) -> Estimate:
    """Where odometry's fault accounts for the ratio, it is taken to be exactly 1."""
    log_ratio = scale.log_depth_ratio(undone)
    if fault is None or not math.isfinite(log_ratio.margin):
        return log_ratio
    is_by_time = fault.kind is FaultKind.TIME and log_ratio.least < _LOG_RATIO_BY_TIME
    return Estimate(0.0, 0.0) if is_by_time or fault.kind is FaultKind.ODOMETRY else log_ratio


def _with_wrong_camera(
    fault: Finding, samples: Sequence[Sample], scene_m: float, lens: camera.CameraCheck
) -> list[Finding]:
    """All else is measured by the camera, and would only repeat its fault in other words."""
    findings = [Finding(kind) for kind in FaultKind]
    comparison = compare(refitted(samples, fault.effect.lens))
    log_ratio = scale.log_depth_ratio(comparison.on_the_floor()) if comparison else UNKNOWN

    depth_ratio = 1.0
    if scale.is_absurd_depth(scene_m):
        findings += scale.check_depth_scale(log_ratio, scene_m, 0.0, lens)
    elif log_ratio.least > 0:  # A stereo pair's depths grow with the focal length.
        depth_ratio = math.exp(log_ratio.value)
    return [*findings, replace(fault, effect=replace(fault.effect, depth_ratio=depth_ratio))]


def is_suspicious(sample: Sample) -> bool:
    """Whether a single motion is reason enough to look at those around it."""
    if not sample.is_reliable or sample.depth_misfit > _SUSPICIOUS_MISFIT:
        return True
    comparison = compare([sample])
    if comparison is None:
        return False
    comparison = comparison.on_the_floor()
    is_off_scale = np.abs(scale.log_depth_ratios(comparison)) > _SUSPICIOUS_LOG_RATIO
    return bool(comparison.misses.max() > _SUSPICIOUS_SIGMAS or is_off_scale.any())
