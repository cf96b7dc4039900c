"""Judges weights on recorded trials: their closures, and whether their probabilities hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from training.trials import Recorded
from vpr_ros.config import Config
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.filter.policy import Verdict
from vpr_ros.filter.replay import replay
from vpr_ros.filter.weights import Weights

_BINS = 10
_COVERS_NS = NS_PER_S // 2  # In video, frames are skipped on purpose.


@dataclass(frozen=True)
class Judged:
    revisits: int  # frames
    found: int  # those with a right closure within half a second
    false_closures: int
    # Of each query's best candidate, when that query was the latest.
    probabilities: list[float]
    is_right: list[bool]
    false_retracted: int = 0

    @property
    def coverage(self) -> float | None:
        return self.found / self.revisits if self.revisits else None


@dataclass(frozen=True)
class Bin:
    """Best candidates with about the same probability."""

    count: int
    probability: float
    share_right: float


def judge(record: Recorded, config: Config, weights: Weights) -> Judged:
    replayed = replay(record.queries, config, weights)
    right_of = dict(zip(record.queries, record.is_right, strict=True))

    def is_right(verdict: Verdict) -> bool:
        return bool(right_of[verdict.measurements][verdict.candidate])

    closed_ns = np.array(
        [each.measurements.stamp_ns for each in replayed.accepted if is_right(each)]
    )
    return Judged(
        revisits=len(record.revisits_ns),
        found=sum(bool((abs(closed_ns - each) <= _COVERS_NS).any()) for each in record.revisits_ns),
        false_closures=len(replayed.accepted) - len(closed_ns),
        false_retracted=sum(not is_right(each) for each in replayed.retracted),
        probabilities=_of_best(record, replayed.probabilities),
        is_right=_of_best(record, record.is_right),
    )


def _of_best(record: Recorded, values: list[np.ndarray]) -> list:
    """For each query, the value of its best candidate that is not too recent, if there is one."""
    pairs = zip(record.queries, values, strict=True)
    return [best for query, each in pairs for best in each[~query.pairs["is_recent"]][:1].tolist()]


def pooled(several: Iterable[Judged]) -> Judged:
    parts = list(several)
    return Judged(
        revisits=sum(part.revisits for part in parts),
        found=sum(part.found for part in parts),
        false_closures=sum(part.false_closures for part in parts),
        false_retracted=sum(part.false_retracted for part in parts),
        probabilities=[value for part in parts for value in part.probabilities],
        is_right=[value for part in parts for value in part.is_right],
    )


def reliability(judged: Judged) -> list[Bin]:
    """Bins of equal width, without the empty ones."""
    probabilities = np.array(judged.probabilities)
    is_right = np.array(judged.is_right)
    numbers = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
    members = [numbers == number for number in np.unique(numbers)]
    return [
        Bin(int(m.sum()), float(probabilities[m].mean()), float(is_right[m].mean()))
        for m in members
    ]


def calibration_error(judged: Judged) -> float:
    """The expected calibration error: the mean gap between a probability and how often it held."""
    gaps = [each.count * abs(each.probability - each.share_right) for each in reliability(judged)]
    return sum(gaps) / max(len(judged.probabilities), 1)


def plot_reliability(curves: dict[str, Judged], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    shares, counts = figure.subplots(1, 2)
    shares.plot((0, 1), (0, 1), color="grey", linestyle=":")
    for name, judged in curves.items():
        bins: Sequence[Bin] = reliability(judged)
        probabilities = [each.probability for each in bins]
        label = f"{name}: error {calibration_error(judged):.3f}"
        shares.plot(probabilities, [each.share_right for each in bins], marker="o", label=label)
        counts.semilogy(probabilities, [each.count for each in bins], marker="o")
    shares.set(xlabel="probability of the best candidate", ylabel="share that is right")
    counts.set(xlabel="probability of the best candidate", ylabel="keyframes")
    shares.legend(loc="lower right")
    figure.savefig(path, dpi=90)
