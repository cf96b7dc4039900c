"""Names the reason why a query has no closure. Nothing is decided here."""

from vpr_ros.core.outcome import Outcome
from vpr_ros.filter.cues import RULED_OUT_SIGMAS
from vpr_ros.filter.posterior import Posterior

_LIKELY = 0.5
_PROMISING = 0.1
_SURELY_MATCHED = 0.9
_MANY_INLIERS = 40  # more than unrelated views have


def why_no_closure(posterior: Posterior, threshold: float, was_on_loop: bool) -> Outcome:
    """`was_on_loop` says that the query before has a closure."""
    pairs = posterior.measurements.pairs
    if pairs["is_recent"].all():
        return Outcome.NO_CANDIDATES
    if posterior.any_match[:, pairs["prior_sigmas"] > RULED_OUT_SIGMAS].sum() >= _LIKELY:
        return Outcome.ODOMETRY_CONFLICT
    if _is_ambiguous(posterior, threshold):
        return Outcome.AMBIGUOUS
    if posterior.probabilities[~pairs["is_recent"]].max() < _PROMISING:
        return Outcome.NEW_PLACE
    return Outcome.UNVERIFIED if was_on_loop else Outcome.UNCONFIRMED


def _is_ambiguous(posterior: Posterior, threshold: float) -> bool:
    """Whether the image surely fits the map, and a second place alone would prevent a closure."""
    beliefs = posterior.any_match.sum(0)
    _, *others = posterior.places(beliefs, count=2)
    is_disputed = posterior.is_tied.any() or any(each.belief > 1 - threshold for each in others)
    has_inliers = (posterior.measurements.pairs["inliers"] >= _MANY_INLIERS).any()
    is_promising = has_inliers or posterior.revisit.sum() >= _LIKELY
    return bool(is_disputed and is_promising and beliefs.sum() >= _SURELY_MATCHED)
