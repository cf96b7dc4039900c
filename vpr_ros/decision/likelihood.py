"""From one query's cues to the odds of each kind of match at each of its candidates.

`odds` takes NumPy arrays, or batches of torch tensors, so that the weights are fitted by the very
code that uses them. Shapes name K kinds, N candidates, and the M candidates of the query before.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.decision import motion
from vpr_ros.decision.cues import NAMES, NEAR_UNIT
from vpr_ros.decision.measurements import Measurements
from vpr_ros.decision.weights import Array, Weights
from vpr_ros.maps.topology import SAME_PLACE

# These are not fitted. All odds are natural logarithms.
_RULED_OUT = 12.0  # odds against a revisit: twice what any image can give for one
_FREE_SIGMAS = 2.25  # Odometry misses a true match by this much, over its three axes, at no cost.
_LEAST_EVIDENCE = -6.0  # One spoilt image must not end a track for good.
_MOST_ENTRY = 3.0  # Even odometry's word leaves room for doubt.
# A driver may deliver old buffers, so a picture that it has delivered before counts for less.
_COPY_WEIGHT = 0.3
_LEAVING_NEAR = 0.02  # of the usual rate at which tracks end, where odometry is sure
_LOST_IN_GAP = 0.9  # the chance that a track has ended while frames were missing


@dataclass(frozen=True)
class Inputs:
    """What no weight has a part in. The first axis is that of the directions."""

    cues: Array  # (1, cues, N)
    paces: Array  # (2, M, N)
    leaps: Array  # (2, M, N)
    shares: Array  # (1, 1, N)
    in_sight: Array  # (1, 1, N): odds against a revisit, for a place that was never left
    by_odometry: Array  # (1, 1, N): and for one that odometry puts elsewhere
    # The rest are (1, 1, 1).
    step: Array  # up to 1
    # Images that overlap are not independent, so each counts only for its step.
    weight: Array
    lost_in_gap: Array
    may_leave: Array  # from 1 down: a track seldom ends while odometry keeps it on the map
    is_lost_start: Array

    def without_odometry(self) -> "Inputs":
        return replace(self, by_odometry=0 * self.by_odometry)


@dataclass(frozen=True)
class Odds:
    """One step of the hidden Markov model. Nothing here is a logarithm."""

    leave: Array  # (1, K, 1): the chance that a track ends
    change: Array  # (1, K, K): that it becomes the row's kind, if it was the column's
    leap: Array  # (1, K, 1): that it moves by `leaps`, and not by `paces`
    paces: Array
    leaps: Array
    entry: Array  # (1, K, N): the odds that a track starts
    likelihood: Array  # (1, K, N): of the image, over that of a place that is not in the map


def inputs(measurements: Measurements, cues: np.ndarray) -> Inputs:
    pairs = measurements.pairs
    step = min(measurements.step, 1)
    sigmas = np.nan_to_num(pairs["odometry_sigmas"].astype(float))
    by_odometry = np.clip((sigmas**2 - _FREE_SIGMAS**2) / 2, 0, _RULED_OUT)
    return Inputs(
        cues=cues[None],
        paces=motion.paces(measurements),
        leaps=motion.leaps(measurements),
        shares=_row(motion.shares(measurements)),
        in_sight=_row(_RULED_OUT * pairs["stayed_in_sight"]),
        by_odometry=_row(by_odometry),
        step=_row(step),
        weight=_row(step * (_COPY_WEIGHT if pairs["is_copy"].any() else 1)),
        lost_in_gap=_row(_LOST_IN_GAP if measurements.step >= SAME_PLACE else 0),
        may_leave=_row(_LEAVING_NEAR ** (cues[NAMES.index("near")].max(initial=0) / NEAR_UNIT)),
        is_lost_start=_row(measurements.is_lost_start),
    )


def odds(weights: Weights, given: Inputs) -> Odds:
    evidence = _at_most(weights.evidence @ given.cues + weights.bias, weights.cap)
    evidence = -_at_most(-evidence, -_LEAST_EVIDENCE)
    against = weights.is_revisit * (given.in_sight + given.by_odometry)

    entry = _at_most(weights.entry + weights.entry_cues @ given.cues, _MOST_ENTRY) - against
    entry = entry + given.is_lost_start * (weights.lost_entry + weights.lost_gain * evidence)

    leave = _exp(weights.leave) * given.step * given.may_leave
    is_same_kind = 1.0 * (weights.change == 0)
    change = (1 - is_same_kind) * _exp(weights.change) * given.step
    return Odds(
        leave=leave + given.lost_in_gap * (1 - leave),
        change=change + is_same_kind * (1 - change.sum(axis=-2, keepdims=True)),
        leap=_exp(weights.leap) + 0 * given.step,
        paces=given.paces,
        leaps=given.leaps,
        entry=_exp(entry) * given.shares * given.step,
        likelihood=_exp(given.weight * evidence - given.step * against),
    )


def _row(values: np.ndarray | float) -> np.ndarray:
    return np.asarray(values, float).reshape(1, 1, -1)


def _exp(values: Array) -> Array:
    return math.e**values


def _at_most(values: Array, limit: Array) -> Array:
    """A minimum whose corner is rounded, so that a fit can feel its way around it."""
    room = limit - values
    return limit - (room + (room * room + 1) ** 0.5) / 2
