"""Precision and recall, after Schubert et al., "Visual Place Recognition: A Tutorial"."""

from dataclasses import dataclass

import numpy as np

_REPORTED_PRECISIONS_PERCENT = (100, 99, 95)
RECALL_LEVELS = np.linspace(0, 1, 101)  # fine enough for a plot
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Curve:
    """One point for each distinct score, from the highest down. Ties are accepted together."""

    precision: np.ndarray
    recall: np.ndarray
    thresholds: np.ndarray

    @staticmethod
    def of(scores: np.ndarray, right: np.ndarray, positives: int) -> "Curve":
        """`positives` includes those that were never proposed, so the recall may end below 1."""
        order = np.argsort(-scores, kind="stable")
        scores = scores[order]

        ends_tie = np.ones(len(scores), bool)
        ends_tie[:-1] = scores[1:] != scores[:-1]
        last_of_tie = np.flatnonzero(ends_tie)

        accepted = last_of_tie + 1
        found = np.cumsum(right[order])[last_of_tie]
        return Curve(
            precision=found / accepted,
            recall=found / positives,
            thresholds=scores[last_of_tie],
        )

    def figures(self) -> dict[str, float]:
        # The area is a sum of trapezoids. The first is level: starting it at precision 1 would give
        # half of the area to scores that are all the same.
        widths = np.diff(self.recall, prepend=0)
        heights = np.append(self.precision[:1] if len(self.precision) else 1, self.precision)
        summed_sides = heights[1:] + heights[:-1]
        figures = {
            "area": float(widths @ summed_sides / 2),
            "average_precision": float(widths @ self.precision),
            "precision": float(heights[-1]),  # with every proposal accepted
            "recall": float(self.recall.max(initial=0)),
        }
        for percent in _REPORTED_PRECISIONS_PERCENT:
            recalls = self.recall[self.precision >= percent / 100]
            figures[f"recall_at_{percent}_precision"] = float(recalls.max(initial=0))
        return figures

    def precision_by_recall(self) -> list[float | None]:
        """The precision where the recall first reaches each of RECALL_LEVELS, or None if never."""
        first = np.searchsorted(self.recall, RECALL_LEVELS - _ROUNDING).tolist()
        count = len(self.recall)
        return [round(float(self.precision[i]), 4) if i < count else None for i in first]


def expected_hits(queries: np.ndarray, scores: np.ndarray, right: np.ndarray, k: int) -> np.ndarray:
    """For each query index, the chance that its best k matches hold a right one.

    The arrays have one entry for each proposed match. Tied scores are ordered at random.
    """
    size = int(queries.max(initial=-1)) + 1
    best_right_score = np.full(size, -np.inf)
    np.maximum.at(best_right_score, queries[right], scores[right])

    is_above = scores > best_right_score[queries]
    is_tied = scores == best_right_score[queries]
    above = np.bincount(queries[is_above], minlength=size)
    tied = np.bincount(queries[is_tied], minlength=size)
    tied_wrong = np.bincount(queries[is_tied & ~right], minlength=size)

    # The places that the higher scores leave are filled from the tie, one draw at a time.
    miss_chance = np.ones(size)
    largest_tie = int(tied.max(initial=0))
    for draw in range(min(k, largest_tie)):
        is_drawn = (above + draw < k) & (draw < tied)
        wrong_chance = (tied_wrong - draw) / np.maximum(tied - draw, 1)
        miss_chance *= np.where(is_drawn, wrong_chance, 1)
    return 1 - miss_chance
