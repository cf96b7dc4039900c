"""What a check says about one kind of fault. Where the motions cannot tell, it says nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from vpr_ros.core.fault import Effect, FaultKind

_MEDIAN_SIGMAS = 1.86  # a median's standard error, in median deviations over the root of the count


@dataclass(frozen=True)
class Finding:
    kind: FaultKind
    text: str = ""  # empty if the sensors do not have this fault
    effect: Effect = field(default_factory=Effect)


@dataclass(frozen=True)
class Estimate:
    """Of an error, which is 0 if all is well."""

    value: float
    margin: float

    @property
    def least(self) -> float:
        """The error's size lies between this and `most`."""
        return max(abs(self.value) - self.margin, 0.0)

    @property
    def most(self) -> float:
        return abs(self.value) + self.margin

    def exceeds(self, limit: float) -> bool:
        """Whether there surely is an error, and it probably is above the limit."""
        return self.least > 0 and abs(self.value) > limit


UNKNOWN = Estimate(0.0, math.inf)


def median_of(
    errors: Sequence[float], min_count: int, sigmas: float, min_deviation: float = 0.0
) -> Estimate:
    """With a margin of so many standard errors. A few values may agree by chance."""
    if len(errors) < min_count:
        return UNKNOWN
    median = float(np.median(errors))
    deviation = max(float(np.median(np.abs(np.array(errors) - median))), min_deviation)
    return Estimate(median, sigmas * _MEDIAN_SIGMAS * deviation / math.sqrt(len(errors)))


def factor(value: float) -> str:
    """To two digits, as in 0.25, 4.0 or 1000."""
    rounded = float(f"{value:.2g}")
    decimals = max(1 - math.floor(math.log10(rounded)), 0)
    return f"{rounded:.{decimals}f}"
