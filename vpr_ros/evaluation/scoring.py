"""Judges a run's closures and candidates against the truth."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.evaluation.curves import Curve, expected_hits
from vpr_ros.evaluation.run import Closures, Matches, Run
from vpr_ros.evaluation.truth import HARD, SOFT, UNKNOWN, WRONG, Truth

RECALL_KS = (1, 5, 10)
_CHUNK = 100_000


@dataclass(frozen=True)
class Verdicts:
    """One entry for each closure. Errors are NaN where there is no pose to compare."""

    scored: np.ndarray
    right_place: np.ndarray
    right: np.ndarray
    error_m: np.ndarray
    error_deg: np.ndarray
    squared_sigmas: np.ndarray  # the squared Mahalanobis distance of the error


@dataclass(frozen=True)
class Retrieval:
    revisits: int  # among the frames that have candidates
    curves: dict[str, Curve]
    recall_at_k: dict[str, dict[str, float]]


class Scoring:
    def __init__(self, run: Run, truth: Truth, exclude_recent_s: float) -> None:
        self.run, self.truth, self.exclude_recent_s = run, truth, exclude_recent_s
        self.hard_counts = np.array(
            [len(self.revisited(query)) for query in range(len(run.frames.queries))]
        )
        self.is_revisit = self.hard_counts > 0
        self.verdicts = None if run.closures is None else self._judge(run.closures)
        self.retrieval = None if run.candidates is None else self._retrieval(run.candidates)

    def revisited(self, query: int) -> np.ndarray:
        """The database frames that this query should be matched to."""
        matches = self.truth.hard_matches(query)
        return (
            matches
            if self.truth.lists_revisits
            else matches[self.is_old(np.full(len(matches), query), matches)]
        )

    def is_old(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """Whether each match is from another session, or far enough in the past to be a revisit."""
        frames = self.run.frames
        age_ns = frames.queries[queries] - frames.database[matches]
        return (
            (age_ns > self.exclude_recent_s * 1e9)
            | (matches >= len(frames.queries))
            | (not frames.single_session)
        )

    def found(self, closures: np.ndarray) -> np.ndarray:
        """The mask of the revisits that have one of these closures."""
        mask = np.zeros_like(self.is_revisit)
        if self.run.closures is not None:
            mask[self.run.closures.queries[closures]] = True
        return mask & self.is_revisit

    def labels(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        labels = np.empty(len(queries), np.int8)
        for start in range(0, len(queries), _CHUNK):
            part = np.s_[start : start + _CHUNK]
            labels[part] = self.truth.labels(queries[part], matches[part])
        return labels

    def _judge(self, closures: Closures) -> Verdicts:
        truth, labels = self.truth, self.labels(closures.queries, closures.matches)
        scored = (labels != UNKNOWN) & (
            truth.lists_revisits | self.is_old(closures.queries, closures.matches)
        )
        right_place = scored & (labels >= SOFT)
        metres, degrees, squared_sigmas = np.full((3, len(labels)), np.nan)
        if truth.track and truth.track.is_camera:
            queries = truth.track.at(self.run.frames.queries[closures.queries])
            matches = truth.track.at(self.run.frames.database[closures.matches])
            comparable = np.isfinite(queries[:, 0, 3] + matches[:, 0, 3]) & ~closures.cameras.any(
                axis=1
            )
            for i in np.flatnonzero(right_place & comparable & (closures.kinds != "none")):
                error = transforms.difference(
                    closures.poses[i], transforms.between(matches[i], queries[i])
                )
                degrees[i] = np.degrees(np.linalg.norm(error[3:]))
                if closures.kinds[i] == "metric":
                    metres[i] = np.linalg.norm(error[:3])
                    squared_sigmas[i] = _squared_sigmas(error, closures.covariances[i])
        right = right_place.copy()
        for errors, limit in ((metres, truth.max_error_m), (degrees, truth.max_error_deg)):
            if limit is not None:
                right &= ~(errors > limit)
        return Verdicts(scored, right_place, right, metres, degrees, squared_sigmas)

    def _retrieval(self, candidates: Matches) -> Retrieval:
        """As in the tutorial, a match that is only soft is neither right nor wrong, but passed over."""
        size = len(self.run.frames.database)
        old = np.flatnonzero(self.is_old(candidates.queries, candidates.matches))
        old = old[np.argsort(-candidates.scores[old], kind="stable")]
        keys = candidates.queries[old].astype(np.int64) * size + candidates.matches[old]
        old = old[
            np.sort(np.unique(keys, return_index=True)[1])
        ]  # a pair that is listed twice counts once
        queries, matches, scores = (
            candidates.queries[old],
            candidates.matches[old],
            candidates.scores[old],
        )
        labels, asked = self.labels(queries, matches), np.unique(queries)
        revisits = asked[self.is_revisit[asked]]
        if not len(revisits):
            return Retrieval(0, {}, {})
        strict = np.flatnonzero((labels == HARD) | (labels == WRONG))
        best = strict[_best_of_each(queries[strict], scores[strict], labels[strict])]
        curves = {
            "single_best": Curve.of(scores[best], labels[best] == HARD, len(revisits)),
            "multi_match": Curve.of(
                scores[strict], labels[strict] == HARD, int(self.hard_counts[asked].sum())
            ),
        }
        recall_at_k = {}
        for name, pairs in (
            ("recall_at_k", strict),
            ("tolerant_recall_at_k", np.flatnonzero(labels != UNKNOWN)),
        ):
            pairs = pairs[self.is_revisit[queries[pairs]]]
            hits = {
                k: expected_hits(queries[pairs], scores[pairs], labels[pairs] >= SOFT, k)
                for k in RECALL_KS
            }
            recall_at_k[name] = {
                str(k): float(hit.sum()) / len(revisits) for k, hit in hits.items()
            }
        return Retrieval(len(revisits), curves, recall_at_k)


def _best_of_each(
    queries: np.ndarray, falling_scores: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """The index of each query's best pair. A tie between a right and a wrong match goes to the wrong one."""
    _, best, group = np.unique(queries, return_index=True, return_inverse=True)
    rivals = np.flatnonzero((falling_scores == falling_scores[best][group]) & (labels == WRONG))
    best[group[rivals]] = rivals
    return best


def _squared_sigmas(error: np.ndarray, covariance: np.ndarray) -> float:
    if np.isnan(covariance).any():
        return np.nan
    try:
        return float(np.sum(np.linalg.solve(np.linalg.cholesky(covariance), error) ** 2))
    except np.linalg.LinAlgError:
        return float(
            np.finfo(np.float32).max
        )  # no error fits a covariance that is not positive definite
