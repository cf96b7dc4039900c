"""Makes the decider retract, so that all that follows it can be tested on ordinary images."""

from dataclasses import replace

from vpr_ros.decision.decider import Decider

_decide = Decider.decide


def decide_and_retract(decider, query, by_words=None):
    """Each closure is retracted by the next decision."""
    decision = _decide(decider, query, by_words)
    earlier = getattr(decider, "last_closures", [])
    decider.last_closures = decision.closures
    return replace(decision, retractions=earlier)
