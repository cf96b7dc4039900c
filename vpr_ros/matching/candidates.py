"""A keyframe to be matched, and the earlier keyframes that might show its place."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.view import View
from vpr_ros.matching.guided import GuidedMatches
from vpr_ros.matching.patches import PatchMatch
from vpr_ros.matching.verification import Verification

# In `quality`, this many inliers count as much as full agreement. Words only break ties.
FULL_INLIERS = 400
_FULL_WORD_SCORE = 100
_HALF_SCORE_QUALITY = 0.1  # that of a modest true match, which so scores 0.5

ExternalPose = Callable[[Keyframe], np.ndarray | None]  # map_T_camera, by the user's SLAM system


@dataclass(frozen=True)
class Hint:
    """Where in the map a user says that the robot's base is."""

    x_m: float
    y_m: float
    sigma_m: float


@dataclass(frozen=True, eq=False)
class Query:
    keyframe: Keyframe
    view: View
    descriptor: np.ndarray | None
    before: int  # Keyframes from this id on are too recent to be its match.
    hint: Hint | None = None
    # Those from `before` up to this id lie far enough back to be recognized. They make no closure,
    # but the map learns that they show the query's place.
    behind: int = 0
    external_pose: ExternalPose | None = None


@dataclass(frozen=True, eq=False)
class Candidate:
    keyframe: Keyframe
    view: View
    descriptor_score: float = 0.0  # cosine, if the global descriptor proposed it
    word_score: float = 0.0  # if the vocabulary tree did
    patches: PatchMatch = field(default_factory=PatchMatch)
    verification: Verification | None = None  # if its local features were compared
    guided: GuidedMatches | None = None  # if those failed, and the patches guided a second try
    stayed_in_sight: bool = False  # ever since it was stored
    probability: float = 0.0  # that the camera is at its place, by the images so far

    @property
    def agreement(self) -> float:
        return self.patches.agreement

    @property
    def inliers(self) -> int:
        return self.verification.inliers if self.verification else 0

    @property
    def quality(self) -> float:
        """Ranks views of one place. It grows as the viewpoints coincide."""
        return self.agreement + self.inliers / FULL_INLIERS + self.word_score / _FULL_WORD_SCORE

    @property
    def score(self) -> float:
        """`quality` on a scale from 0 to 1."""
        return self.quality / (self.quality + _HALF_SCORE_QUALITY)


@dataclass(frozen=True, eq=False)
class Pair:
    """A candidate, and the query that it was compared with. A rig has several at one moment."""

    query: Query
    candidate: Candidate
