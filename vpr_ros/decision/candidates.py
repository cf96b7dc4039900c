"""Earlier keyframes that might show the query's place, and the evidence that one image gives for each."""

import math
from dataclasses import dataclass

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.odometry import SIGHT_M, are_near
from vpr_ros.features.view import View
from vpr_ros.matching.verification import Verification

SAME_PLACE = 5.0  # travel within which two keyframes are one place, not rivals
NEAR_AGREEMENT = 0.055  # below this, views that share features were taken far apart
CLEAR_CONTRAST = 0.7  # twice the agreement of any rival place
NOISE_AGREEMENT = 0.018  # what the patches of unrelated views reach


@dataclass(eq=False)
class Candidate:
    keyframe: Keyframe
    view: View
    descriptor_score: float = 0.0  # cosine, if the global descriptor proposed it
    word_score: float = 0.0  # if the vocabulary tree did
    agreement: float = 0.0  # of patches
    verification: Verification | None = None
    contrast: float = 0.0  # log of its agreement over that of the best rival place
    shortfall: float = 0.0  # log of the best agreement on its own stretch over its own
    outmatched: bool = False  # a rival place has far more inliers

    @property
    def inliers(self) -> int:
        return self.verification.inliers if self.verification else 0

    @property
    def quality(self) -> float:
        """Ranks views of one place; grows as the viewpoints coincide."""
        return self.agreement + self.inliers / 400 + self.word_score / 100

    @property
    def score(self) -> float:
        """`quality` on a scale from 0 to 1."""
        return self.quality / (self.quality + 0.1)


def same_stretch(a: Keyframe, b: Keyframe) -> bool:
    offset = a.offset_to(b)
    return offset is not None and abs(offset) <= SAME_PLACE


def same_place(a: Keyframe, b: Keyframe) -> bool:
    """Also true for two passes that no closure has linked, if their poses are close."""
    if a.map_T_camera is not None and b.map_T_camera is not None:
        near = math.dist(a.map_T_camera[:3, 3], b.map_T_camera[:3, 3]) <= SIGHT_M
    else:
        near = a.session is b.session and bool(
            a.odometry and b.odometry and are_near(a.odometry, b.odometry)
        )
    return near or same_stretch(a, b)


def compare_appearance(
    candidates: list[Candidate], others: list[Candidate], usual_agreement: float
) -> None:
    """Set each candidate's standing against the best at any other place, among the candidates and `others`.

    A score means little alone: it is low at night and high in any corridor. Its ratio to the best rival's is
    comparable across both. Where the map offers no rival, `usual_agreement` stands in.
    """
    ranked = sorted(candidates + others, key=lambda candidate: -candidate.agreement)
    for candidate in candidates:
        rival = next(
            (other for other in ranked if not same_stretch(candidate.keyframe, other.keyframe)),
            None,
        )
        peak = next(other for other in ranked if same_stretch(candidate.keyframe, other.keyframe))
        candidate.shortfall = math.log(max(peak.agreement, 1e-3) / max(candidate.agreement, 1e-3))
        level = max(rival.agreement if rival else usual_agreement, NOISE_AGREEMENT)
        candidate.contrast = math.log(max(candidate.agreement, 1e-3) / level)


def compare_inliers(candidates: list[Candidate]) -> None:
    for candidate in candidates:
        candidate.outmatched = candidate.inliers > 0 and any(
            0.6 * other.inliers > candidate.inliers
            and not same_place(candidate.keyframe, other.keyframe)
            for other in candidates
        )
