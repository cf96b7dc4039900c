"""Fits the weights to recorded trials, by gradient descent through the smoother itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import softplus

from vpr_ros.benchmarks import examples
from vpr_ros.benchmarks.examples import CANDIDATES, SOON, Examples
from vpr_ros.benchmarks.trials import Recorded
from vpr_ros.decision import smoother, weights
from vpr_ros.decision.cues import AGAINST, NAMES
from vpr_ros.decision.likelihood import Odds, odds
from vpr_ros.decision.motion import DIRECTIONS
from vpr_ros.decision.smoother import Belief
from vpr_ros.decision.weights import Array, Weights

_FIRST_GUESS = Path(__file__).with_name("first_guess.json")
_LOST_FIELDS = ("lost_entry", "lost_gain")
_TRACK_FIELDS = ("evidence", "bias", "cap", "entry", "entry_cues", "leave", "leap", "change")
_ENTRY_CUES = ("near", "background", "repetition")  # These tell of the place, not of the image.

# What mistakes cost. A revisit is missed until its log-odds pass _SURE. Beyond _HOPELESS it costs
# little more, so that images which show nothing do not drag the weights.
_SURE = 3.0
_HOPELESS = 3.0
_WRONG_COST = 1.5
_FALSE_CLOSURE_COST = 60  # for each unit of log-odds beyond _SURE
_IDLE_COST = 0.1  # of following any track in a new place, which wastes time
_WEIGHT_DECAY = 3e-4  # draws the cues' weights to 0
_RATE_DECAY = 6e-5  # and the rates to the first guess

_MAX_CAP = 6.0  # One image alone must not outweigh the odds against a new loop.
# Where odometry is sure, it cancels those odds. Where it is only half sure, it must not. The trials
# have too few such loops to leave this to the fit.
_NEAR_ENTRY = (1.2, 1.6)
_LEAST_LOOK_ALIKE_LEAVE = (
    -4.0
)  # Look-alikes that never ended would take the place of "off the map".

# The trials' queries stand in for first images, but differ in two ways. A robot that localizes is
# more often on mapped ground. And before the running mean has settled, unrelated views agree more.
# These were chosen on real first images.
_LOST_SHIFTS = {"points": 1.5, "appearance": -2.5}

_EPOCHS = 30
_BATCHES = 10
_LOST_EPOCHS = 25
_GUIDED_EPOCHS = 6
_LEARNING_RATE = 0.06
_MAX_GRADIENT = 0.3
_TINY = 1e-20
_ALMOST_ONE = 1 - 1e-6


@dataclass(frozen=True)
class _Range:
    low: np.ndarray
    high: np.ndarray


class Fitter:
    """Lays the records out once, for all the fits that are made from them."""

    def __init__(self, records: Sequence[Recorded]) -> None:
        self._records = records
        self._stretches = examples.stretches(records)

    def without(self, environment: str) -> Weights:
        """Only the weights of tracks, which are all that a mapping run uses."""
        return _for_tracks(self._stretches.without(environment))

    def on_all(self) -> Weights:
        """With the weights of a lost robot's first image."""
        first_images = examples.first_images(self._records)
        fitted = _descend(_for_tracks(self._stretches), _LOST_FIELDS, first_images, _LOST_EPOCHS)
        shifts = np.array([[_LOST_SHIFTS.get(kind, 0)] for kind in fitted.kinds])
        return replace(fitted, lost_entry=fitted.lost_entry + shifts)


def _for_tracks(stretches: Examples) -> Weights:
    """Guided points come last, so that the other weights also suit a map without grey images."""
    guess = weights.read(_FIRST_GUESS)
    fitted = _descend(guess, _TRACK_FIELDS, stretches, _EPOCHS, held_cues=["guided"])
    others = [name for name in NAMES if name != "guided"]
    return _descend(fitted, ["evidence"], stretches, _GUIDED_EPOCHS, held_cues=others)


def _descend(
    start: Weights, names: Sequence[str], data: Examples, epochs: int, held_cues: Sequence[str] = ()
) -> Weights:
    """`names` are the fields that may change. The evidence of `held_cues` does not."""
    torch.set_flush_denormal(True)  # Beliefs fade towards 0, where arithmetic would crawl.
    arrays = [field.name for field in fields(start) if field.name != "kinds"]
    first = {name: torch.tensor(getattr(start, name), dtype=torch.float32) for name in arrays}
    free = {name: first[name].clone().requires_grad_() for name in names}
    current = Weights(start.kinds, **(first | free))
    ranges = _ranges(start)

    optimizer = torch.optim.Adam(free.values(), _LEARNING_RATE, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * _BATCHES)
    for batch in _batches(data, epochs):
        decay = _WEIGHT_DECAY * (
            current.evidence.square().sum() + current.entry_cues.square().sum()
        )
        drift = sum((free[name] - first[name]).square().sum() for name in names)
        optimizer.zero_grad()
        (_loss(current, batch) + decay + _RATE_DECAY * drift).backward()
        for tensor in free.values():
            assert tensor.grad is not None
            tensor.grad.nan_to_num_(0, 0, 0)
        if current.evidence.grad is not None:
            current.evidence.grad[:, np.isin(NAMES, held_cues)] = 0
        torch.nn.utils.clip_grad_norm_(free.values(), _MAX_GRADIENT)
        optimizer.step()
        schedule.step()
        for name, tensor in free.items():
            tensor.data[:] = torch.tensor(
                tensor.data.numpy().clip(ranges[name].low, ranges[name].high)
            )
    fitted: dict[str, Array] = {name: each.detach().double().numpy() for name, each in free.items()}
    return replace(start, **fitted)


def _batches(data: Examples, epochs: int) -> Iterator[Examples]:
    generator = torch.Generator().manual_seed(0)
    for _ in range(epochs):
        for stretches in torch.randperm(len(data), generator=generator).chunk(_BATCHES):
            yield data.some(stretches)


def _ranges(start: Weights) -> dict[str, _Range]:
    """For a revisit, a better cue never gives less. Each rate stays that of a rare event."""
    is_against = np.isin(NAMES, AGAINST)
    is_revisit = start.is_revisit > 0
    low = np.where(is_revisit & ~is_against, 0, -np.inf)
    high = np.where(is_revisit & is_against, 0, np.inf)
    is_entry = np.isin(NAMES, _ENTRY_CUES)
    is_other_kind = start.change != 0

    entry_low = np.where(is_entry, low, 0)
    entry_high = np.where(is_entry, high, 0)
    near = (start.kinds.index("points"), NAMES.index("near"))
    entry_low[near], entry_high[near] = _NEAR_ENTRY

    def between(low: float, high: float) -> _Range:
        return _Range(np.array(low), np.array(high))

    return {
        "evidence": _Range(low, high),
        "entry_cues": _Range(entry_low, entry_high),
        "bias": between(-np.inf, np.inf),
        "cap": between(0, _MAX_CAP),
        "entry": between(-12, -4),
        "leave": _Range(np.where(is_revisit, -6, _LEAST_LOOK_ALIKE_LEAVE), np.array(-1)),
        "leap": between(-6, 0),
        "change": _Range(-10.0 * is_other_kind, -1.5 * is_other_kind),
        "lost_entry": between(-np.inf, np.inf),
        "lost_gain": between(0, np.inf),
    }


def _loss(current: Weights, data: Examples) -> torch.Tensor:
    whole = odds(current, data.inputs)
    columns = [getattr(whole, field.name).unbind() for field in fields(whole)]
    steps = [Odds(*values) for values in zip(*columns, strict=True)]

    shape = (len(data), len(DIRECTIONS), len(current.kinds), CANDIDATES)
    belief = Belief(torch.zeros(shape), torch.ones(len(data), 1, 1, 1))
    at_once = []
    for step in steps:
        belief = smoother.forward(belief, step)
        at_once.append(belief)
    later = _smoothed(at_once, steps, lag=len(steps))
    soon = _smoothed(at_once, steps, lag=SOON)

    on_map = 1 - torch.stack([each.off_map.flatten() for each in at_once])
    is_new_place = 1 - data.tensors["is_right"].amax(-1)
    costs = _IDLE_COST * on_map * is_new_place
    costs = (
        costs + _costs(current, soon, data, "late_cost") + _costs(current, later, data, "miss_cost")
    )
    importance = data.tensors["importance"]
    return (importance * costs).sum() / importance.sum()


def _smoothed(beliefs: list[Belief], steps: list[Odds], lag: int) -> list[Belief]:
    """Each in the light of the rest of its block of `lag` queries."""
    smoothed: list[Belief] = []
    for start in range(0, len(steps), lag):
        block = slice(start, start + lag)
        smoothed += reversed(list(smoother.backward(beliefs[block], steps[block])))
    return smoothed


def _costs(current: Weights, beliefs: list[Belief], data: Examples, miss: str) -> torch.Tensor:
    """(time, stretches). `miss` names the tensor that says what a missed revisit costs."""
    is_right = data.tensors["is_right"]
    on_map = torch.stack([belief.on_map for belief in beliefs])
    revisit = (on_map * current.is_revisit).sum((-3, -2))

    by_place = data.tensors["is_same_place"] @ (revisit * is_right)[..., None]
    right = _log_odds((by_place[..., 0] * is_right).amax(-1))
    wrong = _log_odds((revisit * (1 - is_right)).sum(-1))

    missed = _HOPELESS * torch.log1p(softplus(_SURE - right) / _HOPELESS)
    false_closure = softplus(wrong - _SURE, beta=2)
    costs = _WRONG_COST * softplus(wrong) + _FALSE_CLOSURE_COST * false_closure
    return costs + data.tensors[miss] * missed


def _log_odds(probability: torch.Tensor) -> torch.Tensor:
    return torch.logit(probability.clamp(_TINY, _ALMOST_ONE))
