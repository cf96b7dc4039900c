"""How fast odometry drifts, by the motions that the images show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.fault import Effect
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.odometry import flat_up, off_the_floor
from vpr_ros.core.transforms import difference, distance_m
from vpr_ros.health.comparison import best_motion
from vpr_ros.health.findings import UNKNOWN, Estimate, median_of
from vpr_ros.health.samples import Sample
from vpr_ros.health.weakening import as_stated

_MIN_SAMPLES = 6  # With fewer, their scatter says little.
_SIGMAS = 2
_MIN_BASELINE_M = 0.1  # Over less, the images' own error hides any drift.
_MAX_TURN_SIGMA_RAD = np.radians(1)
# A body that rocks more above flat odometry leaves its vertical unknown, and so its heading too.
_MAX_TILT_RAD = np.radians(1)


@dataclass(frozen=True)
class SteadyErrors:
    heading_rad_per_m: Estimate = UNKNOWN
    scale: Estimate = UNKNOWN  # as a share of odometry's distance


def steady_errors(samples: Sequence[Sample], effect: Effect) -> SteadyErrors:
    """What is left once `effect`, that of the known faults, is undone."""
    headings = []
    scales = []
    min_baseline_m = _MIN_BASELINE_M / max(effect.odometry_unit_m, 1)

    for sample in filter(_is_within_a_segment, samples):
        driven = sample.driven
        motion = best_motion(sample)
        assert driven is not None
        driven_m = distance_m(driven)
        turn_sigma_rad = math.sqrt(np.linalg.eigvalsh(motion.covariance[3:, 3:])[-1])
        is_exact = sample.is_reliable and turn_sigma_rad < _MAX_TURN_SIGMA_RAD
        if driven_m < min_baseline_m or not is_exact:
            continue
        seen = as_stated(motion.a_T_b, effect, effect)
        up = flat_up(sample.start, sample.end)
        miss = difference(seen, driven)
        if up is not None:
            if np.linalg.norm(off_the_floor(miss, up)[3:]) > _MAX_TILT_RAD:
                continue
            seen[:3, 3] -= (seen[:3, 3] @ up) * up
        turn = miss[3:]
        headings.append(float(turn @ _vertical(sample.start)) / driven_m)
        if motion is sample.by_depth and math.isfinite(effect.depth_ratio):
            scales.append(1 - distance_m(seen) * sample.scene_m / effect.depth_ratio / driven_m)
    return SteadyErrors(
        median_of(headings, _MIN_SAMPLES, _SIGMAS), median_of(scales, _MIN_SAMPLES, _SIGMAS)
    )


def _is_within_a_segment(sample: Sample) -> bool:
    start = sample.start.odometry
    end = sample.end.odometry
    return start is not None and end is not None and start.segment == end.segment


def _vertical(keyframe: Keyframe) -> np.ndarray:
    """In the optical frame. Where odometry has no up axis, the image is taken to be upright."""
    if keyframe.odometry and keyframe.has_up_axis:
        return keyframe.odometry.odom_T_camera[2, :3]
    return np.array([0, -1, 0])
