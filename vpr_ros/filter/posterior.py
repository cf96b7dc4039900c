"""What the model believes about one query, read as probabilities of places."""

import functools
from dataclasses import dataclass

import numpy as np

from vpr_ros.filter.cues import FREE_SIGMAS, RULED_OUT_SIGMAS
from vpr_ros.filter.measurements import Measurements
from vpr_ros.matching.guided import FAILED_BELOW_INLIERS, RELIGHTINGS
from vpr_ros.matching.patches import NOISE_AGREEMENT, PROMISING_AGREEMENT

# Of the keyframes at a place, those with less than this share of the likeliest one's belief are
# passed over, even if they look more alike.
_PLAUSIBLE_SHARE = 0.5
_LEAST_INLIERS = 20  # Unrelated views have fewer.
_LEAST_UNCHECKED = 0.06  # for a small image, unless it has
_LEAST_GUIDED = 12  # so many guided inliers


@dataclass(frozen=True)
class Place:
    candidate: int
    belief: float


@dataclass(frozen=True, eq=False)
class Posterior:
    measurements: Measurements
    revisit: np.ndarray  # (N,): that the camera is at exactly this candidate
    coasting: np.ndarray  # (N,): the part of that from tracks which this image does not fit at all
    any_match: np.ndarray  # (directions, N): like `revisit`, or at a place that only looks like it
    # (N,): the candidates that are proven alike, if they are of several places and none leads
    is_tied: np.ndarray

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        """(N,): that the camera is at each candidate's place."""
        return np.minimum(self.measurements.is_same_place @ self.revisit, 1)

    def best_above(self, threshold: float) -> int | None:
        """The candidate to close a loop with, if any has this probability."""
        is_sure = self.probabilities >= threshold  # false for NaN
        beliefs = np.where(is_sure, self.revisit, 0)
        if not beliefs.any():
            return None

        pairs = self.measurements.pairs
        is_here = self.measurements.is_same_place[beliefs.argmax()]
        # The views of a place share a proof, but a closure must be of the pair that has it.
        is_eligible = is_here & (pairs["inliers"] >= FAILED_BELOW_INLIERS)
        if not is_eligible.any():
            is_plausible = beliefs >= _PLAUSIBLE_SHARE * beliefs.max()
            fits = (2 * self.coasting <= self.revisit) | (pairs["prior_sigmas"] <= FREE_SIGMAS)
            fits |= ~pairs["is_small"] & (pairs["agreement"] >= PROMISING_AGREEMENT)
            is_eligible = is_plausible & fits & shows_something(pairs)
        is_eligible &= is_sure & ~pairs["stayed_in_sight"]
        is_eligible &= ~(pairs["prior_sigmas"] > RULED_OUT_SIGMAS)

        # Candidates are in the order of their quality.
        eligible = np.flatnonzero(is_eligible).tolist()
        return min(eligible, key=lambda row: pairs["is_recent"][row], default=None)

    @property
    def whereabouts(self) -> np.ndarray:
        """(N,): like `revisit`, but with the belief in a look-alike shared among places that tie.

        The camera may be at any of them, or as well at one more that the map does not have.
        """
        places = self.places(1.0 * self.is_tied, len(self.is_tied))
        ties = [place.candidate for place in places if place.belief]
        beliefs = self.revisit.copy()
        beliefs[ties] += (self.any_match.sum() - self.revisit.sum()) / (len(ties) + 1)
        return beliefs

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


def shows_something(pairs: np.ndarray) -> np.ndarray:
    """A track coasts over an image that shows nothing, but cannot say whose partner that is."""
    is_unchecked = pairs["is_small"] & ~(pairs["guided_inliers"] >= _LEAST_GUIDED)
    is_alike = pairs["agreement"] >= np.where(is_unchecked, _LEAST_UNCHECKED, NOISE_AGREEMENT)
    is_alike &= ~(is_unchecked & (pairs["relighting"] < min(RELIGHTINGS)))  # No light excuses it.
    has_points = ~is_unchecked & (pairs["inliers"] >= _LEAST_INLIERS)
    return is_alike | has_points | (pairs["prior_sigmas"] <= FREE_SIGMAS)
