"""The forward and backward passes of a hidden Markov model, over each query's candidates.

The camera is off the map, or at one candidate, moving in one direction, with one kind of match.
Like the likelihood, this takes NumPy arrays or batches of torch tensors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vpr_ros.filter.likelihood import Odds
from vpr_ros.filter.transitions import DIRECTIONS
from vpr_ros.filter.weights import Array

_TURN = 0.01  # the chance that the direction changes between two queries


@dataclass(frozen=True)
class Belief:
    on_map: Array  # (directions, kinds, candidates)
    off_map: Array  # (1, 1, 1)

    @property
    def total(self) -> Array:
        return _total(self.on_map) + self.off_map

    def normalized(self) -> "Belief":
        total = self.total
        return Belief(self.on_map / total, self.off_map / total)


def off_the_map(kinds: int) -> Belief:
    """Before the first query."""
    return Belief(np.zeros((len(DIRECTIONS), kinds, 0)), np.ones((1, 1, 1)))


def forward(belief: Belief, odds: Odds) -> Belief:
    """The belief after the next query."""
    return weighed(belief, odds).normalized()


def weighed(belief: Belief, odds: Odds) -> Belief:
    """The same, times how well the model explains that query."""
    off_map = belief.off_map + _total(belief.on_map * odds.leave)
    staying = odds.change @ _turned(belief.on_map * (1 - odds.leave))
    moved = ((1 - odds.leap) * staying) @ odds.paces + (odds.leap * staying) @ odds.leaps
    on_map = (moved + off_map * odds.entry) * odds.likelihood
    return Belief(on_map, off_map)


def backward(beliefs: Sequence[Belief], odds: Sequence[Odds]) -> Iterator[Belief]:
    """Each query's belief given the later ones too, from the last query to the first."""
    last = beliefs[-1]
    yield last
    later = Belief(last.on_map * 0 + 1, last.off_map * 0 + 1)
    for belief, following in zip(beliefs[-2::-1], odds[:0:-1], strict=True):
        later = _step_back(later, following)
        yield Belief(belief.on_map * later.on_map, belief.off_map * later.off_map).normalized()


def _step_back(later: Belief, odds: Odds) -> Belief:
    """How well each state of the query before explains this query and the later ones."""
    explained = later.on_map * odds.likelihood
    off_map = later.off_map + _total(explained * odds.entry)
    by_paces = explained @ odds.paces.swapaxes(-1, -2)
    by_leaps = explained @ odds.leaps.swapaxes(-1, -2)
    staying = odds.change.swapaxes(-1, -2) @ ((1 - odds.leap) * by_paces + odds.leap * by_leaps)
    on_map = _turned(staying) * (1 - odds.leave) + off_map * odds.leave
    return Belief(on_map, off_map).normalized()


def _turned(on_map: Array) -> Array:
    return (1 - 2 * _TURN) * on_map + _TURN * on_map.sum(axis=-3, keepdims=True)


def _total(on_map: Array) -> Array:
    return on_map.sum(axis=(-3, -2, -1), keepdims=True)
