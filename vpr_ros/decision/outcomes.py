"""Names the reason why a query has no closure. Nothing is decided here."""

from vpr_ros.core.outcome import Outcome
from vpr_ros.decision.cues import RULED_OUT_SIGMAS
from vpr_ros.decision.position import Position

_LIKELY = 0.5
_PROMISING = 0.1
_SURELY_MATCHED = 0.9
_MANY_INLIERS = 40  # more than unrelated views have


def why_no_closure(position: Position, threshold: float, was_on_loop: bool) -> Outcome:
    """`was_on_loop` says that the query before has a closure."""
    pairs = position.measurements.pairs
    if pairs["is_recent"].all():
        return Outcome.NO_CANDIDATES
    if position.any_match[:, pairs["prior_sigmas"] > RULED_OUT_SIGMAS].sum() >= _LIKELY:
        return Outcome.ODOMETRY_CONFLICT
    if _is_ambiguous(position, threshold):
        return Outcome.AMBIGUOUS
    if position.probabilities[~pairs["is_recent"]].max() < _PROMISING:
        return Outcome.NEW_PLACE
    return Outcome.UNVERIFIED if was_on_loop else Outcome.UNCONFIRMED


def _is_ambiguous(position: Position, threshold: float) -> bool:
    """Whether the image surely fits the map, and a second place alone would prevent a closure."""
    beliefs = position.any_match.sum(0)
    _, *others = position.places(beliefs, count=2)
    is_disputed = position.is_tied.any() or any(each.belief > 1 - threshold for each in others)
    has_inliers = (position.measurements.pairs["inliers"] >= _MANY_INLIERS).any()
    is_promising = has_inliers or position.revisit.sum() >= _LIKELY
    return bool(is_disputed and is_promising and beliefs.sum() >= _SURELY_MATCHED)
