"""Judges a run's closures and candidates against the truth."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from vpr_ros.core import transforms
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.evaluation.curves import Curve, expected_hits
from vpr_ros.evaluation.frames import first_occurrences
from vpr_ros.evaluation.matches import Closures, Matches
from vpr_ros.evaluation.run import Run
from vpr_ros.evaluation.truth.labels import HARD, SOFT, UNKNOWN, WRONG, Truth, is_known
from vpr_ros.features.appearance import unit

RECALL_KS = (1, 5, 10)  # the ranks that papers on place recognition usually report
_CHUNK = 100_000  # pairs that are labelled at once, which bounds the memory


@dataclass(frozen=True)
class Verdicts:
    """One entry for each closure. Errors are NaN where there is no pose to compare."""

    scored: np.ndarray
    right_place: np.ndarray
    right: np.ndarray  # at the right place, and with no pose error above the limits
    error_m: np.ndarray
    error_deg: np.ndarray
    squared_sigmas: np.ndarray  # the squared Mahalanobis distance of the error

    @property
    def false(self) -> np.ndarray:
        return self.scored & ~self.right


@dataclass(frozen=True)
class Retrieval:
    revisits: int  # among the frames that have candidates
    curves: dict[str, Curve]
    recall_at_k: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Ranking:
    """Candidates with their true labels, from the highest score down."""

    queries: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def subset(self, chosen: np.ndarray) -> "Ranking":
        return Ranking(self.queries[chosen], self.scores[chosen], self.labels[chosen])

    def best_of_each_query(self) -> "Ranking":
        """A tie between a right and a wrong match goes to the wrong one."""
        _, best, group = np.unique(self.queries, return_index=True, return_inverse=True)
        ties_with_best = self.scores == self.scores[best][group]
        rivals = np.flatnonzero(ties_with_best & (self.labels == WRONG))
        best[group[rivals]] = rivals
        return self.subset(best)

    def curve(self, positives: int) -> Curve:
        return Curve.of(self.scores, self.labels == HARD, positives)


class Scoring:
    """A run beside its truth. A revisit is a query that has a hard match which is old enough."""

    def __init__(self, run: Run, truth: Truth, exclude_recent_s: float) -> None:
        self.run = run
        self.truth = truth
        self.exclude_recent_s = exclude_recent_s

        queries = range(len(run.frames.queries))
        self.hard_counts = np.array([len(self.revisited(query)) for query in queries])
        self.is_revisit = self.hard_counts > 0
        self.verdicts = None if run.closures is None else self._judge(run.closures)

        self.rankings = {stage: self._rank(matches) for stage, matches in run.rankings.items()}
        # All stages are judged on the same queries, also those for which one has found nothing.
        was_asked = np.full(len(queries), run.ranks_every_query)
        for ranking in self.rankings.values():
            was_asked[ranking.queries] = True
        self.retrievals = {
            stage: self._retrieval(ranking, was_asked) for stage, ranking in self.rankings.items()
        }
        self.retrieval = next(iter(self.retrievals.values()), None)

    def revisited(self, query: int) -> np.ndarray:
        """The database frames that this query should be matched to."""
        matches = self.truth.hard_matches(query)
        if self.truth.lists_revisits:
            return matches
        queries = np.full(len(matches), query)
        return matches[self.is_old(queries, matches)]

    def is_old(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """Whether each match is from another session, or far enough back to be a revisit."""
        frames = self.run.frames
        if not frames.single_session:
            return np.ones(len(matches), bool)
        from_earlier_session = matches >= len(frames.queries)
        age_ns = frames.queries[queries] - frames.database[matches]
        return from_earlier_session | (age_ns > self.exclude_recent_s * NS_PER_S)

    def found(self, closures: np.ndarray) -> np.ndarray:
        """The mask of the revisits that have one of the closures in this mask."""
        has_closure = np.zeros_like(self.is_revisit)
        if self.run.closures is not None:
            has_closure[self.run.closures.queries[closures]] = True
        return has_closure & self.is_revisit

    def labels(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        labels = np.empty(len(queries), np.int8)
        for start in range(0, len(queries), _CHUNK):
            part = slice(start, start + _CHUNK)
            labels[part] = self.truth.labels(queries[part], matches[part])
        return labels

    def _judge(self, closures: Closures) -> Verdicts:
        labels = self.labels(closures.queries, closures.matches)
        across = closures.cameras[:, 0] != closures.cameras[:, 1]
        labels[across] = self.truth.labels_across_cameras(
            closures.queries[across], closures.matches[across]
        )
        scored = labels != UNKNOWN
        if not self.truth.lists_revisits:
            scored &= self.is_old(closures.queries, closures.matches)
        right_place = scored & (labels >= SOFT)

        error_m, error_deg, squared_sigmas = np.full((3, len(labels)), np.nan)
        for i, match_T_query in self._true_poses(closures, right_place).items():
            kind = closures.kinds[i]
            error = transforms.difference(closures.poses[i], match_T_query)
            covariance = closures.covariances[i]
            if kind != "coarse":  # It promises no more than its covariance.
                error_deg[i] = np.degrees(np.linalg.norm(error[3:]))
            if kind == "metric":
                error_m[i] = np.linalg.norm(error[:3])
            if kind == "up_to_scale":
                error, covariance = _without_length(closures.poses[i], error, covariance)
            squared_sigmas[i] = _squared_sigmas(error, covariance)

        right = right_place.copy()
        if self.truth.max_error_m is not None:
            right[error_m > self.truth.max_error_m] = False
        if self.truth.max_error_deg is not None:
            right[error_deg > self.truth.max_error_deg] = False
        return Verdicts(
            scored=scored,
            right_place=right_place,
            right=right,
            error_m=error_m,
            error_deg=error_deg,
            squared_sigmas=squared_sigmas,
        )

    def _true_poses(self, closures: Closures, wanted: np.ndarray) -> dict[int, np.ndarray]:
        """match_T_query of those wanted closures that can be compared with the truth, by index."""
        track = self.truth.camera_track
        if track is None:
            return {}

        frames = self.run.frames
        world_T_queries = track.at(frames.queries[closures.queries])
        world_T_matches = track.at(frames.database[closures.matches])
        has_truth = is_known(world_T_queries) & is_known(world_T_matches)
        has_pose = closures.kinds != "none"
        of_first_camera = ~closures.cameras.any(axis=1)  # the truth tracks no other

        comparable = np.flatnonzero(wanted & has_truth & has_pose & of_first_camera).tolist()
        return {i: transforms.between(world_T_matches[i], world_T_queries[i]) for i in comparable}

    def _retrieval(self, ranking: Ranking, asked: np.ndarray) -> Retrieval:
        """As in the tutorial that `curves` follows, a match that is only soft is passed over."""
        revisits = int(self.is_revisit[asked].sum())
        if not revisits:
            return Retrieval(0, {}, {})

        strict = ranking.subset((ranking.labels == HARD) | (ranking.labels == WRONG))
        hard_pairs = int(self.hard_counts[asked].sum())
        curves = {
            "single_best": strict.best_of_each_query().curve(positives=revisits),
            "multi_match": strict.curve(positives=hard_pairs),
        }
        tolerant = ranking.subset(ranking.labels != UNKNOWN)
        recall_at_k = {
            "recall_at_k": self._recall_at_k(strict, revisits),
            "tolerant_recall_at_k": self._recall_at_k(tolerant, revisits),
        }
        return Retrieval(revisits, curves, recall_at_k)

    def _rank(self, candidates: Matches) -> Ranking:
        """The candidates that are old enough. A pair that is listed twice counts once."""
        order = np.flatnonzero(self.is_old(candidates.queries, candidates.matches))
        order = order[np.argsort(-candidates.scores[order], kind="stable")]

        width = len(self.run.frames.database)
        pair_keys = candidates.queries[order].astype(np.int64) * width + candidates.matches[order]
        order = order[first_occurrences(pair_keys)]

        queries = candidates.queries[order]
        labels = self.labels(queries, candidates.matches[order])
        return Ranking(queries, candidates.scores[order], labels)

    def _recall_at_k(self, ranking: Ranking, revisits: int) -> dict[str, float]:
        ranking = ranking.subset(self.is_revisit[ranking.queries])
        right = ranking.labels >= SOFT
        recalls = {}
        for k in RECALL_KS:
            hits = expected_hits(ranking.queries, ranking.scores, right, k)
            recalls[str(k)] = float(hits.sum()) / revisits
        return recalls


def _without_length(
    pose: np.ndarray, error: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An error and its covariance in five dimensions: two across the direction, and the turn."""
    direction = pose[:3, 3]
    true_direction = unit(direction + error[:3])
    _, _, axes = np.linalg.svd(direction[None])
    kept = block_diag(axes[1:], np.eye(3))
    return kept @ np.concatenate([true_direction, error[3:]]), kept @ covariance @ kept.T


def _squared_sigmas(error: np.ndarray, covariance: np.ndarray) -> float:
    if np.isnan(covariance).any():
        return np.nan
    try:
        whitened = np.linalg.solve(np.linalg.cholesky(covariance), error)
    except np.linalg.LinAlgError:
        # No error fits a covariance that is not positive definite.
        return float(np.finfo(np.float32).max)
    return float(np.sum(whitened**2))
