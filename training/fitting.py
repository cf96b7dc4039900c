"""Fits the weights to recorded trials, by gradient descent through the smoother itself.

The forward pass sums the odds of all the ways that the camera may have gone. It is run three times,
with other rewards for some of those ways, and the differences say what a mistake would gain.
"""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import Bounds, minimize

from training.examples import CANDIDATES, Examples, rows_by_trial
from training.trials import Recorded
from vpr_ros.filter import smoother, weights
from vpr_ros.filter.cues import AGAINST, NAMES
from vpr_ros.filter.likelihood import Odds, odds
from vpr_ros.filter.smoother import Belief
from vpr_ros.filter.transitions import DIRECTIONS
from vpr_ros.filter.weights import Array, Weights

FIRST_GUESS = Path(__file__).with_name("first_guess.json")

# A wrong revisit must lose by these log-odds: for each step, and for its start.
_WRONG_MARGIN = 0.2
_WRONG_ENTRY_MARGIN = 2.0
_WRONG_COST = 11.0  # beside that of a miss
_HOPELESS = 5.0  # A stretch whose wrong ways gain more than this counts for less and less.
# A revisit counts while it wins or loses by less than this, so that hopeless ones drag no weight.
_RIGHT_MARGIN = 1.0
_PULL = 20.0  # towards the first guess
_ROUNDS = 15


class Fitter:
    """Lays the records out once, for all the fits that are made from them."""

    def __init__(self, records: Sequence[Recorded]) -> None:
        self._rows = rows_by_trial(records)

    def without(self, environment: str = "") -> Weights:
        """Fitted to all the trials that do not show this environment."""
        kept = [rows for trial, rows in self._rows.items() if not trial.shows(environment)]
        return _fit(Examples.of([row for rows in kept for row in rows]))


def _fit(data: Examples) -> Weights:
    torch.set_flush_denormal(True)  # Beliefs fade towards 0, where arithmetic would crawl.
    guess = weights.read(FIRST_GUESS)
    start = _table(guess)
    as_tensors: dict[str, Array] = {
        name: torch.tensor(each).float() for name, each in _arrays(guess).items()
    }

    def cost(changes: np.ndarray) -> tuple[float, np.ndarray]:
        free = torch.tensor(changes.reshape(start.shape), requires_grad=True)
        table = (torch.tensor(start) + free).float()
        current = _with_table(replace(guess, **as_tensors), table)
        loss = _loss(current, data) + _PULL * free.square().sum()
        (gradient,) = torch.autograd.grad(loss, free)
        return loss.item(), gradient.numpy().ravel()

    low, high = (each - start for each in _limits(guess))
    found = minimize(
        cost,
        np.zeros(start.size),
        jac=True,
        bounds=Bounds(low.ravel(), high.ravel()),
        options={"maxfun": _ROUNDS},
    )
    return _with_table(guess, start + found.x.reshape(start.shape))


def _arrays(of: Weights) -> dict[str, Array]:
    return {field.name: getattr(of, field.name) for field in fields(of) if field.name != "kinds"}


def _table(of: Weights) -> np.ndarray:
    """The fields that are fitted, side by side."""
    return np.hstack([of.evidence, of.bias, of.entry])


def _with_table(start: Weights, table: Array) -> Weights:
    return replace(start, evidence=table[:, :-2], bias=table[:, -2:-1], entry=table[:, -1:])


def _limits(guess: Weights) -> tuple[np.ndarray, np.ndarray]:
    """A kind uses only the cues of its first guess, and a better cue never gives a revisit less.

    What speaks against a revisit may only count for more. A fit that has not seen some look-alike
    would else give up the very cue that exposes it.
    """
    is_against = np.isin(NAMES, AGAINST)
    free = np.full((len(guess.kinds), 2), np.inf)
    low = np.hstack([np.where(is_against, -np.inf, 0 * guess.evidence), -free])
    high = np.hstack([np.where(is_against, guess.evidence, np.inf), free])

    # The look-alike is the yardstick. And `shortfall` only says where in a place the camera is.
    start = _table(guess)
    is_held = (start == 0) | (guess.is_revisit == 0)
    is_held[:, NAMES.index("shortfall")] = True
    return np.where(is_held, start, low), np.where(is_held, start, high)


def _loss(current: Weights, data: Examples) -> torch.Tensor:
    whole = odds(current, data.inputs)
    step = data.inputs.step
    is_wrong = current.is_revisit * data.tensors["is_wrong"]
    reward = (_RIGHT_MARGIN * step * current.is_revisit * data.tensors["worth"]).exp()

    only_right = whole.likelihood * (1 - is_wrong)
    with_wrong = whole.likelihood * (_WRONG_MARGIN * step * is_wrong).exp()
    wrong_entry = whole.entry * (_WRONG_ENTRY_MARGIN * is_wrong).exp()
    likelihood = torch.stack([with_wrong / reward, only_right / reward, only_right * reward], 1)
    entry = torch.stack([wrong_entry, whole.entry, whole.entry], 1)
    by_any, by_right, by_rewarded = _log_odds(replace(whole, entry=entry, likelihood=likelihood))

    wrong = (data.tensors["importance"] * (by_any - by_right)).sum(0)
    found = (data.tensors["recall_weight"] * (by_rewarded - by_right)).sum(0)
    return (_WRONG_COST * _HOPELESS * torch.log1p(wrong / _HOPELESS) - found).sum()


def _log_odds(whole: Odds) -> torch.Tensor:
    """(runs, time, stretches): how well each query is explained, against being off the map."""
    runs, stretches, _, kinds, _ = whole.entry.shape[1:]
    shape = (runs, stretches, len(DIRECTIONS), kinds, CANDIDATES)
    belief = Belief(torch.zeros(shape), torch.ones(runs, stretches, 1, 1, 1))
    totals = []
    for values in zip(
        *(getattr(whole, field.name).unbind() for field in fields(whole)), strict=True
    ):
        belief = smoother.weighed(belief, Odds(*values))
        totals.append(belief.total.flatten(1))
        belief = belief.normalized()
    return torch.stack(totals, 1).log()
