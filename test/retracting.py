"""Makes the decider retract, so that all that follows it can be tested on ordinary images."""

from dataclasses import replace

from vpr_ros.decision.decider import Decider

_decide = Decider.decide


def decide_and_retract(decider, *queries, by_words=()):
    """Each closure is retracted by the next decision."""
    decision = _decide(decider, *queries, by_words=by_words)
    earlier = getattr(decider, "last_closures", [])
    decider.last_closures = decision.closures
    return replace(decision, retractions=earlier)
