"""Checks of odometry against the images: in its axes, its time and its turns.

The limits in this file lie between what the sound test sequences show, and what faulty ones do.
"""

import math
from collections.abc import Sequence

import numpy as np

from vpr_ros.core.fault import Effect, FaultKind
from vpr_ros.core.frame import StampedPose
from vpr_ros.health.camera import CameraCheck
from vpr_ros.health.comparison import FROZEN_M, Comparison
from vpr_ros.health.explanations import Explanation, by_axes, by_delay, by_gain, by_offset
from vpr_ros.health.findings import Finding

# An explanation must save this cost, and this share of all. One motion counts only up to a limit,
# since its images may have been matched wrongly. So it takes at least four.
_MIN_SAVED = 7.0
_MIN_SAVED_SHARE = 0.2
_MAX_SAVED_BY_ONE = 2.0
# On a flat floor, a mirror explains just as much as a camera that is upside down.
_MIRROR_HANDICAP = 0.8

# A motion contradicts odometry if it misses by so many standard deviations, and by either of these.
_FAR_SIGMAS = 3
_FAR_TURN_RAD = np.radians(4)
_FAR_DIRECTION = np.radians(25)
_MAX_FAR_SHARE = 0.5
_MAX_FAR_SHARE_LEFT = 0.15  # by the right explanation. A wrong one fits some motions by chance.
_MIN_SAMPLES = 8
_UNEXPLAINED_SHARE = 2.0  # of a pose: a motion that is reversed misses by twice its size
# Motions that are all alike hide a delay or a turn of the axes, so they cannot clear odometry.
_VARIED_TURNS_RAD = np.radians(2)
_AGREEING_SIGMAS = 1.5


def in_known_axes(comparison: Comparison, lens: CameraCheck) -> Comparison:
    """Flat odometry is compared on the floor alone, since the body may rock above it.

    But a body that does not rock shows a wrong mounting in all axes, and best so.
    """
    on_the_floor = comparison.on_the_floor()
    if on_the_floor is comparison:
        return comparison
    remounted = (by_axes(comparison, lens, is_mirrored) for is_mirrored in (False, True))
    return comparison if any(_agrees(each.undone) for each in remounted) else on_the_floor


def explain(
    comparison: Comparison, route: Sequence[StampedPose], lens: CameraCheck
) -> Explanation | None:
    """The fault that accounts best for how odometry differs from the images, if any does."""
    costs = comparison.costs
    needed = max(_MIN_SAVED, _MIN_SAVED_SHARE * np.minimum(costs, _MAX_SAVED_BY_ONE).sum())
    if costs.sum() < needed:
        return None

    def saved(explanation: Explanation, limit: float) -> float:
        is_mirror = np.linalg.det(explanation.finding.effect.stated_R_true) < 0
        savings = np.clip(costs - explanation.undone.costs, -limit, limit)
        return float(savings.sum()) * (_MIRROR_HANDICAP if is_mirror else 1)

    explanations = [
        by_axes(comparison, lens, is_mirrored=False),
        by_axes(comparison, lens, is_mirrored=True),
        by_offset(comparison),
        by_delay(comparison, route),
        by_gain(comparison, lens),
    ]
    best = max(filter(None, explanations), key=lambda each: saved(each, math.inf))
    is_enough = saved(best, _MAX_SAVED_BY_ONE) >= needed
    # Where odometry is sparse, even the right delay leaves much.
    is_delay = best.finding.kind is FaultKind.TIME
    is_whole = is_delay or _far_motions(best.undone).mean() <= _MAX_FAR_SHARE_LEFT
    return best if is_enough and is_whole else None


def _far_motions(comparison: Comparison) -> np.ndarray:
    """(M,) bool: those that contradict odometry."""
    by_turn, by_direction = comparison.misses > _FAR_SIGMAS
    by_turn &= comparison.turn_errors > _FAR_TURN_RAD
    by_direction &= comparison.direction_errors > _FAR_DIRECTION
    return by_turn | by_direction


def is_contradicted(comparison: Comparison) -> bool:
    """By most of the motions, and also by most of the latest."""
    is_far = _far_motions(comparison)
    far_share = min(is_far.mean(), is_far[-_MIN_SAMPLES:].mean())
    return len(is_far) >= _MIN_SAMPLES and far_share > _MAX_FAR_SHARE


def is_confirmed(comparison: Comparison) -> bool:
    is_varied = np.linalg.norm(comparison.seen.turns.std(0)) > _VARIED_TURNS_RAD
    return bool(len(comparison.samples) >= _MIN_SAMPLES and is_varied and _agrees(comparison))


def _agrees(comparison: Comparison) -> bool:
    return bool(np.median(comparison.misses.max(0)) < _AGREEING_SIGMAS)


def contradiction(comparison: Comparison) -> Finding:
    """For odometry that no single fault explains."""
    turn_rad = float(np.median(comparison.turn_errors))
    direction_rad = 2 * math.asin(min(np.median(comparison.direction_errors) / 2, 1))
    text = (
        f"odometry contradicts the images, by {math.degrees(turn_rad):.0f} degrees in the turn and "
        f"{math.degrees(direction_rad):.0f} in the direction of a typical motion: "
        "check that it is not inverted, its clock, and the camera's mounting"
    )
    if np.median(comparison.driven.lengths) < FROZEN_M:
        text = "odometry stands still while the images move: check its driver"
    share = _UNEXPLAINED_SHARE
    effect = Effect(
        sigma_m=float(np.median(comparison.driven.lengths)),
        sigma_rad=turn_rad,
        shift_share=share,
        turn_share=share,
    )
    return Finding(FaultKind.ODOMETRY, text, effect)
