"""From one query's cues to the odds of each kind of match at each of its candidates.

`odds` takes NumPy arrays, or batches of torch tensors, so that the weights are fitted by the very
code that uses them. Shapes name K kinds, N candidates, and the M candidates of the query before.
"""

import math
from dataclasses import dataclass

import numpy as np

from vpr_ros.filter import transitions
from vpr_ros.filter.cues import FREE_SIGMAS, NAMES, NEAR_UNIT, Cues
from vpr_ros.filter.measurements import Measurements
from vpr_ros.filter.weights import Array, Weights
from vpr_ros.maps.topology import SAME_PLACE

# These are not fitted. All odds are natural logarithms.
_RULED_OUT = 12.0  # odds against a revisit: twice the cap of an image's evidence
_MOST_ENTRY = 3.0  # Even odometry's word leaves room for doubt.
# A driver may deliver old buffers, so a picture that it has delivered before counts for less.
_COPY_WEIGHT = 0.3
_AT_ONCE = 0.8  # Proof that is less ample counts only for its step, or a crawl would add it up.
_LEAVING_NEAR = 0.02  # of the usual rate at which tracks end, where odometry is sure
# A lost robot in a given map is likely to be on mapped ground, and has only one image to go by.
_LOST_ENTRY = 4.0
_LOST_GAIN = 0.8  # That image's evidence counts this much more.
_LOST_IN_GAP = 0.9  # the chance that a track has ended while frames were missing


@dataclass(frozen=True)
class Inputs:
    """What no weight has a part in. The first axis is that of the directions."""

    cues: Array  # (1, cues, N)
    paces: Array  # (2, M, N)
    leaps: Array  # (2, M, N)
    near: Array  # (1, 1, N): the cue
    ample: Array  # (1, 1, N)
    shares: Array  # (1, 1, N)
    in_sight: Array  # (1, 1, N): odds against any match, for a place that was never left
    by_prior: Array  # (1, 1, N): and against a revisit, for one that a prior puts elsewhere
    # The rest are (1, 1, 1).
    step: Array  # up to 1
    # Images that overlap are not independent, so each counts only for its step.
    weight: Array
    lost_in_gap: Array
    may_leave: Array  # from 1 down: a track seldom ends while odometry keeps it on the map
    is_lost_start: Array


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


def inputs(measurements: Measurements, cues: Cues) -> Inputs:
    pairs = measurements.pairs
    step = min(measurements.step, 1)
    sigmas = np.nan_to_num(pairs["prior_sigmas"].astype(float))
    by_prior = np.clip((sigmas**2 - FREE_SIGMAS**2) / 2, 0, _RULED_OUT)
    return Inputs(
        cues=np.array([[getattr(cues, name) for name in NAMES]]),
        near=_row(cues.near),
        ample=_row(cues.ample * np.where(cues.ample >= _AT_ONCE, 1, step)),
        paces=transitions.paces(measurements),
        leaps=transitions.leaps(measurements),
        shares=_row(transitions.shares(measurements)),
        in_sight=_row(_RULED_OUT * pairs["stayed_in_sight"]),
        by_prior=_row(by_prior),
        step=_row(step),
        weight=_row(step * (_COPY_WEIGHT if pairs["is_copy"].any() else 1)),
        lost_in_gap=_row(_LOST_IN_GAP if measurements.step >= SAME_PLACE else 0),
        may_leave=_row(_LEAVING_NEAR ** (cues.near.max(initial=0) / NEAR_UNIT)),
        is_lost_start=_row(measurements.is_lost_start),
    )


def odds(weights: Weights, given: Inputs) -> Odds:
    evidence = _at_most(weights.evidence @ given.cues + weights.bias, weights.cap)
    evidence = -_at_most(-evidence, -weights.floor)
    against = given.in_sight + weights.is_revisit * given.by_prior

    entry = _at_most(weights.entry + weights.entry_if_near * given.near, _MOST_ENTRY) - against
    entry = entry + given.is_lost_start * (_LOST_ENTRY + _LOST_GAIN * evidence)

    leave = _exp(weights.leave) * given.step * given.may_leave
    is_same_kind = 1.0 * (weights.change == 0)
    change = (1 - is_same_kind) * _exp(weights.change) * given.step
    return Odds(
        leave=leave + given.lost_in_gap * (1 - leave),
        change=change + is_same_kind * (1 - change.sum(axis=-2, keepdims=True)),
        leap=_exp(weights.leap) * given.step,
        paces=given.paces,
        leaps=given.leaps,
        entry=_exp(entry) * given.shares * given.weight,
        likelihood=_exp(
            given.weight * evidence - given.step * against + weights.at_once * given.ample
        ),
    )


def _row(values: np.ndarray | float) -> np.ndarray:
    return np.asarray(values, float).reshape(1, 1, -1)


def _exp(values: Array) -> Array:
    return math.e**values


def _at_most(values: Array, limit: Array) -> Array:
    """A minimum whose corner is rounded, so that a fit can feel its way around it."""
    room = limit - values
    return limit - (room + (room * room + 1) ** 0.5) / 2
