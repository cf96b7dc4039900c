"""Accepts a match above one probability, and retracts it below another. It needs no images."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from vpr_ros.config import Config
from vpr_ros.filter import smoother
from vpr_ros.filter.cues import Cues, cues_of
from vpr_ros.filter.likelihood import Odds, inputs, odds
from vpr_ros.filter.measurements import Measurements
from vpr_ros.filter.posterior import Posterior
from vpr_ros.filter.smoother import Belief
from vpr_ros.filter.weights import Weights

LAG = 48  # queries whose verdict later ones may still change
_RETRACT_BELOW = 0.5  # The closure is then more likely wrong than right.
_UNFIT_BELOW = -1.4  # An image's log-odds for each step: next to the floor of a revisit's.
# If a new query changes the belief about an earlier one by less, it changes none before that.
_UNCHANGED = 1e-4


@dataclass(frozen=True)
class Verdict:
    """Says that a query is at the place of one of its candidates."""

    measurements: Measurements
    candidate: int  # its position among the measurements
    probability: float

    @property
    def match_stamp_ns(self) -> int:
        return int(self.measurements.pairs["stamp_ns"][self.candidate])

    @property
    def is_recent(self) -> bool:
        return bool(self.measurements.pairs["is_recent"][self.candidate])


@dataclass(frozen=True)
class Verdicts:
    accepted: list[Verdict]  # oldest query first
    retracted: list[Verdict]  # each as it was accepted


@dataclass
class _Step:
    """One query, and what has become of it. It gets at most one verdict."""

    measurements: Measurements
    cues: Cues
    odds: Odds
    belief: Belief  # given the queries up to this one
    smoothed: Belief | None = None  # given the later ones too
    verdict: Verdict | None = None
    is_retracted: bool = False


def threshold(config: Config) -> float:
    """The probability that a closure needs."""
    return 1 / (1 + math.exp(-config.min_evidence))


class Policy:
    """Follows the queries of one camera."""

    def __init__(self, config: Config, weights: Weights, lag: int | None = LAG) -> None:
        self._threshold = threshold(config)
        self._min_inliers = config.min_inliers
        self._weights = weights
        self._steps: deque[_Step] = deque(maxlen=lag)
        self._belief = smoother.off_the_map(len(weights.kinds))

    def observe(self, measurements: Measurements) -> Posterior:
        """Where the camera is, by this query and the earlier ones."""
        before = self._steps[-1].cues if self._steps else None
        cues = cues_of(measurements, self._min_inliers, before)
        latest = odds(self._weights, inputs(measurements, cues))
        self._belief = smoother.forward(self._belief, latest)
        self._steps.append(_Step(measurements, cues, latest, self._belief))
        return self._posterior(self._steps[-1], self._belief)

    def decide(self) -> Verdicts:
        """Look at the latest queries again, in the light of those that followed them."""
        beliefs = [step.belief for step in self._steps]
        smoothed = smoother.backward(beliefs, [step.odds for step in self._steps])
        accepted = []
        retracted = []
        for step, belief in zip(reversed(self._steps), smoothed, strict=True):
            if step.smoothed and np.abs(belief.on_map - step.smoothed.on_map).sum() < _UNCHANGED:
                break
            step.smoothed = belief
            posterior = self._posterior(step, belief)

            if step.verdict is None:
                step.verdict = self._verdict(posterior)
                accepted += [step.verdict] if step.verdict else []
            elif not step.is_retracted:
                step.is_retracted = posterior.probabilities[step.verdict.candidate] < _RETRACT_BELOW
                retracted += [step.verdict] if step.is_retracted else []
        return Verdicts(accepted[::-1], retracted[::-1])

    def _posterior(self, step: _Step, belief: Belief) -> Posterior:
        revisit = belief.on_map * self._weights.is_revisit
        is_unfit = step.odds.likelihood < math.exp(_UNFIT_BELOW * min(step.measurements.step, 1))
        return Posterior(
            step.measurements,
            revisit=revisit.sum((0, 1)),
            coasting=(revisit * is_unfit).sum((0, 1)),
            any_match=belief.on_map.sum(1),
            is_tied=step.cues.is_tied,
        )

    def _verdict(self, posterior: Posterior) -> Verdict | None:
        best = posterior.best_above(self._threshold)
        if best is None:
            return None
        return Verdict(posterior.measurements, best, float(posterior.probabilities[best]))
