"""What the model believes about one query, read as probabilities of places."""

import functools
from dataclasses import dataclass

import numpy as np

from vpr_ros.decision.measurements import Measurements
from vpr_ros.decision.strengths import DISTANT, ramp, strengths, twins_among

# Of the keyframes at a place, those with less than this share of the likeliest one's belief are
# passed over, even if they look more alike.
_PLAUSIBLE_SHARE = 0.5
_DOUBT_IN_A_TIE = 0.5  # so that of two twins, neither gets more than three quarters
_TIE_SHARES = (0.6, 1.0)  # A place that is only partly level with the best is no twin of it.
_RULED_OUT_SIGMAS = 3.5  # by odometry


def ties_of(measurements: Measurements, min_inliers: int) -> np.ndarray:
    """(N,) from 0 to 1: the places that the image cannot tell apart, and nothing else rules out."""
    pairs = measurements.pairs
    if not len(pairs):
        return np.zeros(0)
    twins = twins_among(strengths(pairs, min_inliers), measurements.is_same_place)
    is_ruled_out = pairs["stayed_in_sight"] | (pairs["odometry_sigmas"] > _RULED_OUT_SIGMAS)
    numbers = np.arange(len(pairs))
    is_apart = (np.abs(measurements.offsets[twins.best]) > DISTANT) | (numbers == twins.best)
    return ramp(twins.share, _TIE_SHARES) * (twins.peaks == numbers) * is_apart * ~is_ruled_out


def shared_among(beliefs: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """Spreads a part of the (..., N) beliefs evenly over places that tie.

    Between twins, the smoother's choice rests on which has its keyframes at the luckier spots.
    """
    if np.count_nonzero(ties) < 2:
        return beliefs
    doubt = _DOUBT_IN_A_TIE * np.sort(ties)[-2]
    return (1 - doubt) * beliefs + doubt * beliefs.sum(-1, keepdims=True) * ties / ties.sum()


@dataclass(frozen=True)
class Place:
    candidate: int
    belief: float


@dataclass(frozen=True, eq=False)
class Position:
    measurements: Measurements
    revisit: np.ndarray  # (N,): that the camera is at exactly this candidate
    any_match: np.ndarray  # (directions, N): the same, or at a place that only looks like it

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        """(N,): that the camera is at each candidate's place."""
        return np.minimum(self.measurements.is_same_place @ self.revisit, 1)

    def best_above(self, threshold: float) -> int | None:
        """The candidate to close a loop with, if any has this probability."""
        beliefs = np.where(self.probabilities >= threshold, self.revisit, 0)  # also for NaN
        if not beliefs.any():
            return None
        # Candidates are in the order of their likeness.
        return int(np.argmax(beliefs >= _PLAUSIBLE_SHARE * beliefs.max()))

    def places(self, beliefs: np.ndarray, count: int, first: int | None = None) -> list[Place]:
        """Up to `count` places, each around the likeliest of the candidates that are left."""
        is_left = np.ones(len(beliefs), bool)
        places: list[Place] = []
        while is_left.any() and len(places) < count:
            best = int(np.where(is_left, beliefs, -1).argmax())
            if first is not None and not places:
                best = first
            is_here = is_left & self.measurements.is_same_place[best]
            places.append(Place(best, min(float(beliefs[is_here].sum()), 1.0)))
            is_left &= ~is_here
        return places
