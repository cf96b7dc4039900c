"""Which pairs of a similarity matrix are matches."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.matching.patches import agreements
from vpr_ros.retrieval.chance import Chance
from vpr_ros.retrieval.refinement import AGREEMENT_PER_DEVIATION

# One Gaussian value in a million lies further out, as Schubert et al. choose their threshold.
_THRESHOLD_DEVIATIONS = 4.753
# What the similarity and the patches must reach together. On the test sequences, wrong best
# matches stay below it in int8 and in float32, unless the two places are built the same.
_VERIFIED_DEVIATIONS = 13.5
_MAX_SIMILARITY_DEVIATIONS = 7.0  # The patches must give the rest, however high the similarity.


@dataclass(frozen=True)
class Decisions:
    threshold: float  # Every pair that reaches it is a multi-match.
    best: np.ndarray  # for each query, its most similar database image
    is_closure: np.ndarray  # for each query, whether that one is accepted


def decide(
    similarity: np.ndarray,
    threshold: float | None = None,
    patches: tuple[np.ndarray, np.ndarray] | None = None,
) -> Decisions:
    """With the database's and the queries' patches, a closure must be verified.

    It then need not reach the automatic threshold, but must reach one that is given.
    """
    chance = Chance.of(similarity)
    automatic = chance.mean + _THRESHOLD_DEVIATIONS * chance.deviation
    # In the matrix's own precision, so that every reader finds the same pairs above it.
    in_force = float(np.float32(automatic if threshold is None else threshold))
    best = similarity.argmax(axis=0)
    scores = similarity.max(axis=0)

    is_closure = scores >= in_force
    if patches is not None:
        is_verified = _verified(chance.deviations_above(scores), best, *patches)
        is_closure = is_verified if threshold is None else is_verified & is_closure
    return Decisions(in_force, best, is_closure)


def _verified(
    deviations: np.ndarray, best: np.ndarray, database: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    pairs = zip(queries, best, strict=True)
    agreement = np.array([agreements(query, [database[match]])[0] for query, match in pairs])
    evidence = deviations.clip(0, _MAX_SIMILARITY_DEVIATIONS) + agreement / AGREEMENT_PER_DEVIATION
    return evidence >= _VERIFIED_DEVIATIONS
