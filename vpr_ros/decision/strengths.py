"""How strong each candidate is beside the others, with the benefit of the doubt for rivals."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.decision.candidates import FULL_INLIERS
from vpr_ros.maps.topology import SAME_PLACE

DISTANT = 3 * SAME_PLACE  # No view reaches this far along the map.
AGREEMENT_FLOOR = 0.01  # Less is noise.
_DEFAULT_MIN_INLIERS = 20  # with which the weights were fitted
# A rival place with many inliers may be a twin, and owe its lower figures to the viewpoint alone.
_TWIN_INLIERS = (20, 60)  # from where that begins to count to where it does fully
_VIEWPOINT_FACTORS = (1.6, 2.2)  # in quality: what the viewpoint explains fully, and not at all
BEST_QUALITY = 0.6  # More than this comes only of standing on the very same spot.
_UNVERIFIED_SHARE = 0.95  # keeps a guess at the inliers below the count that it is made from


@dataclass(frozen=True)
class Strengths:
    """Of each candidate, as they are compared with the others'."""

    agreement: np.ndarray
    likeness: np.ndarray
    inliers: np.ndarray

    @property
    def quality(self) -> np.ndarray:
        return self.agreement + self.inliers / FULL_INLIERS


@dataclass(frozen=True)
class Twins:
    """Puts each good rival place level with the best one.

    Along two identical aisles, one is always seen from a slightly better spot. That must not add
    up, step by step, to certainty. Each array has an entry for each candidate.
    """

    best: int  # of all candidates
    peaks: np.ndarray  # the best candidate of its own place
    behind: np.ndarray  # the quality of `best` over that of its peak
    share: np.ndarray  # of that gap which is put down to the viewpoint

    def raised(self, own: Strengths) -> Strengths:
        factor = 1 + self.share * (self.behind - 1)
        return Strengths(own.agreement * factor, own.likeness, own.inliers * factor)

    def levelled(self, cue: np.ndarray) -> np.ndarray:
        return cue + self.share * (cue[self.best] - cue[self.peaks])


def strengths(pairs: np.ndarray, min_inliers: int) -> Strengths:
    """A candidate without a count of inliers is taken to have as many as its patches promise.

    A rival must not lose only because there was no time to look at it.
    """
    agreement = pairs["agreement"].astype(float)
    counted = pairs["inliers"].astype(float) * _DEFAULT_MIN_INLIERS / min_inliers
    winner = counted.argmax()
    guessed = promised(counted[winner], agreement[winner], agreement)
    inliers = np.where(pairs["is_verified"], counted, guessed)
    return Strengths(agreement, pairs["likeness"].astype(float), inliers)


def promised(inliers: float, agreement: float, other_agreements: np.ndarray) -> np.ndarray:
    """The inliers to expect of other candidates, if one with this agreement has so many."""
    shares = other_agreements / max(agreement, 2 * AGREEMENT_FLOOR)
    return inliers * np.minimum(shares, _UNVERIFIED_SHARE) ** 2


def twins_among(own: Strengths, is_here: np.ndarray) -> Twins:
    peaks = np.where(is_here, own.quality, -1).argmax(1)
    quality = np.maximum(own.quality[peaks], AGREEMENT_FLOOR)
    behind = quality.max() / quality
    is_explained = 1 - ramp(min(quality.max(), BEST_QUALITY) / quality, _VIEWPOINT_FACTORS)
    share = ramp(own.inliers[peaks], _TWIN_INLIERS) * is_explained
    return Twins(int(own.quality.argmax()), peaks, behind, share)


def ramp(values: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
    """0 up to the first end, and 1 from the second."""
    return np.interp(values, ends, (0, 1))
