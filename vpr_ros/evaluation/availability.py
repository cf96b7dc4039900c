"""For how much of a drive the robot knew where it was."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.evaluation.run import Run

_UNSEEN = ("blank", "bad_image", "failed")  # Other skipped frames show what the last one did.


@dataclass(frozen=True)
class Availability:
    share: float  # of the time
    outages_s: np.ndarray  # (N, 2): the start and the end of each, from the first image

    @property
    def longest_outage_s(self) -> float:
        return float(np.diff(self.outages_s).max(initial=0))


def availability(run: Run) -> Availability:
    """Each answer holds until the next, and the last until the last image."""
    stamps_ns = run.frames.queries
    answers = {stamp: False for stamp, outcome in run.outcome_at.items() if outcome in _UNSEEN}
    if run.localization:
        answered_ns = stamps_ns[run.localization.queries].tolist()
        is_localized = run.localization.states == "localized"
        answers |= dict.fromkeys(answered_ns, False)
        answers |= dict.fromkeys(np.compress(is_localized, answered_ns).tolist(), True)

    changes_ns = sorted({int(stamps_ns.min()), *answers})
    is_lost = np.array([not answers.get(stamp, False) for stamp in changes_ns])
    times_s = (np.append(changes_ns, stamps_ns.max()) - changes_ns[0]) / NS_PER_S
    edges = np.flatnonzero(np.diff(is_lost, prepend=False, append=False))
    outages_s = times_s[edges].reshape(-1, 2)
    if not times_s[-1]:
        return Availability(float(not is_lost[0]), outages_s)
    return Availability(1 - float(np.diff(outages_s).sum() / times_s[-1]), outages_s)
