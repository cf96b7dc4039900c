"""Precision and recall, after Schubert et al., "Visual Place Recognition: A Tutorial"."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Curve:
    """One point for each distinct score, from the highest down. Tied scores are accepted together."""

    precision: np.ndarray
    recall: np.ndarray
    thresholds: np.ndarray

    @staticmethod
    def of(scores: np.ndarray, right: np.ndarray, positives: int) -> "Curve":
        """`positives` includes those that were never proposed, so the recall may end below 1."""
        order = np.argsort(-scores, kind="stable")
        scores = scores[order]
        last_of_tie = np.flatnonzero(np.append(scores[1:] != scores[:-1], True)[: len(scores)])
        found = np.cumsum(right[order])[last_of_tie]
        return Curve(found / (last_of_tie + 1), found / positives, scores[last_of_tie])

    def figures(self) -> dict[str, float]:
        widths, heights = np.diff(self.recall, prepend=0), np.append(1, self.precision)
        figures = {
            "area": float(
                widths @ (heights[1:] + heights[:-1]) / 2
            ),  # trapezoids, from recall 0 at precision 1
            "average_precision": float(widths @ self.precision),
            "precision": float(heights[-1]),  # with every proposal accepted
            "recall": float(self.recall.max(initial=0)),
        }
        for percent in (100, 99, 95):
            precise = self.precision >= percent / 100
            figures[f"recall_at_{percent}_precision"] = float(self.recall[precise].max(initial=0))
        return figures


def expected_hits(queries: np.ndarray, scores: np.ndarray, right: np.ndarray, k: int) -> np.ndarray:
    """For each query index, the chance that its best k hold a right match, if ties are ordered at random."""
    size = int(queries.max(initial=-1)) + 1
    best_right = np.full(size, -np.inf)
    np.maximum.at(best_right, queries[right], scores[right])
    above = np.bincount(queries[scores > best_right[queries]], minlength=size)
    is_tied = scores == best_right[queries]
    tied, tied_wrong = (
        np.bincount(queries[mask], minlength=size) for mask in (is_tied, is_tied & ~right)
    )
    miss = np.ones(size)
    for draw in range(min(k, int(tied.max(initial=0)))):
        miss *= np.where(
            (above + draw < k) & (draw < tied), (tied_wrong - draw) / np.maximum(tied - draw, 1), 1
        )
    return 1 - miss
