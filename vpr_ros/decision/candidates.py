"""A keyframe to be matched, and the earlier keyframes that might show its place."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.view import View
from vpr_ros.matching.verification import Verification

# Levels of patch agreement, chosen on the test sequences.
NOISE_AGREEMENT = 0.018  # what unrelated views reach
NEAR_AGREEMENT = 0.055  # below this, views that share features were taken far apart
CLEAR_CONTRAST = 0.7  # the log of twice the agreement of any rival place
WORKING_FEATURES = 3  # times min_inliers: so many show that local features work in this light

# In `quality`, this many inliers count as much as full agreement. Words only break ties.
_FULL_INLIERS = 400
_FULL_WORD_SCORE = 100
_HALF_SCORE_QUALITY = 0.1  # that of a modest true match, which so scores 0.5


@dataclass(frozen=True, eq=False)
class Query:
    keyframe: Keyframe
    view: View
    descriptor: np.ndarray | None
    before: int  # Keyframes from this id on are too recent to be its match.


@dataclass(frozen=True, eq=False)
class Candidate:
    keyframe: Keyframe
    view: View
    descriptor_score: float = 0.0  # cosine, if the global descriptor proposed it
    word_score: float = 0.0  # if the vocabulary tree did
    agreement: float = 0.0  # of its patches with the query's, from 0 to 1
    verification: Verification | None = None  # if its local features were compared
    contrast: float = 0.0  # log of its agreement over that of the best rival place
    shortfall: float = 0.0  # log of the best agreement on its own stretch over its own
    outmatched: bool = False  # A rival place has far more inliers.
    probability: float = 0.0  # that the camera is at its place

    @property
    def inliers(self) -> int:
        return self.verification.inliers if self.verification else 0

    @property
    def quality(self) -> float:
        """Ranks views of one place. It grows as the viewpoints coincide."""
        return self.agreement + self.inliers / _FULL_INLIERS + self.word_score / _FULL_WORD_SCORE

    @property
    def score(self) -> float:
        """`quality` on a scale from 0 to 1."""
        return self.quality / (self.quality + _HALF_SCORE_QUALITY)


class Comparisons:
    """The latest measurements of one query against each of its candidates.

    Later keyframes may call for a closer look at an earlier query, so this grows over time. Only
    Search adds to it.
    """

    def __init__(self, query: Query, step: float = 1.0) -> None:
        """`step` is the travel since the previous query, from 0 to 1."""
        self.query = query
        self.step = step
        self._candidates: dict[Keyframe, Candidate] = {}

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self._candidates.values())

    def __len__(self) -> int:
        return len(self._candidates)

    def __contains__(self, keyframe: Keyframe) -> bool:
        return keyframe in self._candidates

    def __getitem__(self, keyframe: Keyframe) -> Candidate:
        return self._candidates[keyframe]

    def update(self, candidates: Iterable[Candidate]) -> None:
        self._candidates.update({candidate.keyframe: candidate for candidate in candidates})
