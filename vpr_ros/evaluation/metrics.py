"""The contents of metrics.json.

A figure that is undefined is null, with its reason under "undefined". The functions that compute
the figures add those reasons to the dictionary `undefined` that they are given.
"""

from collections import Counter
from typing import Any

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.evaluation.availability import availability
from vpr_ros.evaluation.scoring import Scoring, Verdicts
from vpr_ros.evaluation.truth.labels import HARD, SOFT, WRONG, Track

# The 95% quantile of chi-squared, for the six or five degrees of freedom of each kind of pose.
_BOUNDS_95 = {"metric": 12.5916, "coarse": 12.5916, "up_to_scale": 11.0705}
_MIN_ALIGNED_POSITIONS = 3  # fewer do not fix a rotation
_SUSPECT_MEDIAN_ERROR_DEG = 10  # above it, the truth may well be that of another frame
_NO_REVISITS = "the truth has no revisit among these images"


def compute_metrics(scoring: Scoring) -> dict[str, Any]:
    run = scoring.run
    truth_settings = dict(scoring.truth.settings)
    if not scoring.truth.lists_revisits:
        truth_settings["exclude_recent_s"] = scoring.exclude_recent_s

    undefined: dict[str, str] = {}
    metrics = _closures(scoring, undefined)
    metrics |= {
        "frames": len(run.frames.queries),
        "mode": "single_session" if run.frames.single_session else "database_against_query",
        **_retrieval(scoring, undefined),
        "at_threshold": _at_threshold(scoring),
        "pose": _pose(scoring, undefined),
        "trajectory": _trajectory(scoring, undefined),
        "relocalization": _relocalization(scoring, undefined),
        "latency_ms": {stage: _spread(ms) for stage, ms in run.measured_times_ms().items()},
        "outcomes": dict(run.outcomes.most_common()),
        "truth": truth_settings,
        "input": str(run.info.get("input", "")),
        "database": run.info.get("database"),
        "method": run.info.get("method"),
        "device": run.info.get("device"),
    }
    metrics["notes"] = _notes(scoring, metrics)
    metrics["undefined"] = undefined
    return metrics


def aligned(positions: np.ndarray, true_positions: np.ndarray) -> np.ndarray | None:
    """The (N, 3) positions after the rigid motion that fits them best to the true ones.

    Rows of NaN take no part in the fit. The result is None if fewer than three are left.
    """
    known = np.isfinite(positions[:, 0] + true_positions[:, 0])
    if known.sum() < _MIN_ALIGNED_POSITIONS:
        return None

    centre = positions[known].mean(axis=0)
    true_centre = true_positions[known].mean(axis=0)
    offsets = positions[known] - centre
    true_offsets = true_positions[known] - true_centre

    # Kabsch's method. The determinant keeps the rotation from being a reflection.
    u, _, vt = np.linalg.svd(true_offsets.T @ offsets)
    handedness = np.linalg.det(u @ vt)
    rotation = u @ np.diag([1, 1, handedness]) @ vt
    truth_T_run = transforms.rigid(rotation, true_centre - rotation @ centre)
    return transforms.apply(truth_T_run, positions)


def _notes(scoring: Scoring, metrics: dict[str, Any]) -> list[str]:
    notes = [*scoring.run.info.get("notes", []), *scoring.truth.notes]

    frames = scoring.run.frames
    if frames.single_session and len(frames.database) > len(frames.queries):
        notes.append("of an earlier session, only the frames that were proposed can make a revisit")

    unscored = metrics["unscored_closures"]
    if unscored:
        notes.append(f"{unscored} closures are not scored: their match is recent, or has no truth")

    rotation_error_deg = (metrics["pose"] or {}).get("rotation_error_deg")
    if rotation_error_deg and rotation_error_deg["median"] > _SUSPECT_MEDIAN_ERROR_DEG:
        notes.append(
            "most poses are far off: is the truth that of the optical frame? (--truth-to-camera)"
        )
    return notes


def _spread(values: np.ndarray) -> dict[str, float]:
    values = values[np.isfinite(values)]
    median, p95, largest = np.percentile(values, [50, 95, 100]).tolist()
    return {
        "count": len(values),
        "mean": float(values.mean()),
        "median": median,
        "p95": p95,
        "max": largest,
    }


def _closures(scoring: Scoring, undefined: dict[str, str]) -> dict[str, Any]:
    verdicts = scoring.verdicts
    closures = scoring.run.closures
    is_revisit = scoring.is_revisit
    revisits = int(is_revisit.sum())
    if verdicts is None or closures is None:
        names = ("recall", "precision", "false_closures", "closures", "retracted_closures")
        undefined |= dict.fromkeys(names, "there is no list of accepted closures")
        return dict.fromkeys(names) | {"revisits": revisits, "unscored_closures": 0}

    def share(name: str, part: np.ndarray, whole: np.ndarray, reason: str) -> float | None:
        if not whole.any():
            undefined[name] = reason
            return None
        return int((part & whole).sum()) / int(whole.sum())

    found = scoring.found(verdicts.right)
    found_with_metric_pose = scoring.found(verdicts.right & (closures.kinds == "metric"))
    metrics = {
        "recall": share("recall", found, is_revisit, _NO_REVISITS),
        "precision": share(
            "precision", verdicts.right, verdicts.scored, "no closure was accepted and scored"
        ),
        "false_closures": int(verdicts.false.sum()),
        "closures": len(verdicts.scored),
        "retracted_closures": int(closures.retracted.sum()),
        "retracted_false_closures": int((closures.retracted & verdicts.false).sum()),
        "revisits": revisits,
        "revisits_found": int(found.sum()),
        "wrong_poses": int((verdicts.right_place & ~verdicts.right).sum()),
        "unscored_closures": int((~verdicts.scored).sum()),
        "metric_recall": share("metric_recall", found_with_metric_pose, is_revisit, _NO_REVISITS),
        "pose_kinds": dict(Counter(closures.kinds.tolist())),
    }
    if scoring.run.keyframes is not None:
        at_keyframes = is_revisit & scoring.run.keyframes
        metrics["keyframe_recall"] = share("keyframe_recall", found, at_keyframes, _NO_REVISITS)
    return metrics


def _retrieval(scoring: Scoring, undefined: dict[str, str]) -> dict[str, Any]:
    """The figures of the first stage, its curves, and the figures of every stage."""
    first = scoring.retrieval
    if first is None or not first.revisits:
        undefined["retrieval"] = "no revisit has candidates" if first else "there are no candidates"
        return {"retrieval": None}

    stages = {}
    for stage, retrieval in scoring.retrievals.items():
        curves = {name: curve.figures() for name, curve in retrieval.curves.items()}
        stages[stage] = {"revisits": retrieval.revisits, **retrieval.recall_at_k, **curves}
    first_stage = next(iter(stages))
    drawn = {name: curve.precision_by_recall() for name, curve in first.curves.items()}
    return {
        "retrieval": {"stage": first_stage, **stages[first_stage]},
        "stages": stages,
        "precision_by_recall": drawn,
    }


def _at_threshold(scoring: Scoring) -> dict[str, Any] | None:
    """What the threshold of `vpr retrieve` accepts. A soft pair is right, but need not be found."""
    threshold = scoring.run.info.get("threshold")
    if threshold is None or not scoring.rankings:
        return None
    (ranking,) = scoring.rankings.values()
    multi = ranking.subset(ranking.scores >= threshold)
    single = multi.best_of_each_query()
    found_revisits = (single.labels >= SOFT) & scoring.is_revisit[single.queries]
    return {
        "threshold": threshold,
        "single_best": _accepted(single.labels, found_revisits, scoring.is_revisit.sum()),
        "multi_match": _accepted(multi.labels, multi.labels == HARD, scoring.hard_counts.sum()),
    }


def _accepted(labels: np.ndarray, found: np.ndarray, wanted: int) -> dict[str, Any]:
    right = int((labels >= SOFT).sum())
    false = int((labels == WRONG).sum())
    return {
        "matches": len(labels),
        "false": false,
        "precision": right / (right + false) if right + false else None,
        "recall": float(found.sum() / wanted) if wanted else None,
    }


def _pose(scoring: Scoring, undefined: dict[str, str]) -> dict[str, Any] | None:
    verdicts = scoring.verdicts
    closures = scoring.run.closures
    pose = _pose_figures(verdicts, closures.kinds) if verdicts and closures else {}
    if not pose and scoring.truth.camera_track:
        undefined["pose"] = "no right closure has a pose"
    elif not pose:
        undefined["pose"] = "the truth has no poses of the camera"
    return pose or None


def _pose_figures(verdicts: Verdicts, kinds: np.ndarray) -> dict[str, Any]:
    pose: dict[str, Any] = {}
    if np.isfinite(verdicts.error_deg).any():
        pose["rotation_error_deg"] = _spread(verdicts.error_deg)
    is_metric = np.isfinite(verdicts.error_m)
    if is_metric.any():
        pose["translation_error_m"] = _spread(verdicts.error_m)
        pose["median_error_m"] = pose["translation_error_m"]["median"]
        pose["median_error_deg"] = float(np.median(verdicts.error_deg[is_metric]))

    for kind, bound in _BOUNDS_95.items():
        has_covariance = (kinds == kind) & np.isfinite(verdicts.squared_sigmas)
        squared_sigmas = verdicts.squared_sigmas[has_covariance]
        if not len(squared_sigmas):
            continue
        inside = float(np.mean(squared_sigmas <= bound))
        pose.setdefault("inside_95_bound_by_kind", {})[kind] = inside
        if kind == "metric":
            # If the covariances are right, these two are 0.95 and 5.35.
            pose["inside_95_bound"] = inside
            pose["median_squared_mahalanobis"] = float(np.median(squared_sigmas))
    return pose


def _position_error(
    stamps: np.ndarray, positions: np.ndarray, track: Track | None
) -> dict[str, float] | None:
    if track is None:
        return None
    true_positions = track.positions_at(stamps)
    fitted = aligned(positions, true_positions)
    if fitted is None:
        return None

    errors = np.linalg.norm(fitted - true_positions, axis=1)
    return {
        "rmse_m": float(np.sqrt(np.nanmean(errors**2))),
        "max_m": float(np.nanmax(errors)),
    }


def _trajectory(scoring: Scoring, undefined: dict[str, str]) -> dict[str, Any] | None:
    if not scoring.run.trajectories:
        undefined["trajectory"] = "the run has no trajectory"
        return None

    errors = {}
    for name, trajectory in scoring.run.trajectories.items():
        error = _position_error(trajectory.stamps, trajectory.positions, scoring.truth.track)
        if error:
            errors[name] = error
    if not errors:
        undefined["trajectory"] = "the truth has no positions for it"
        return None
    return errors


def _relocalization(scoring: Scoring, undefined: dict[str, str]) -> dict[str, Any] | None:
    localization = scoring.run.localization
    if localization is None:
        return None

    stamps = scoring.run.frames.queries[localization.queries]
    claimed = (localization.states == "localized") & (localization.matches >= 0)
    labels = scoring.labels(localization.queries, localization.matches.clip(min=0))
    right = claimed & (labels >= SOFT)
    wrong = claimed & (labels == WRONG)

    time_to_relocalize_s = None
    frames_to_relocalize = None
    if right.any():
        first_right = int(np.argmax(right))
        time_to_relocalize_s = int(stamps[first_right] - stamps[0]) / NS_PER_S
        frames_to_relocalize = first_right + 1
    else:
        undefined["time_to_relocalize_s"] = "the run never localized at the right place"

    waits_s = _waits_s(stamps, scoring.is_revisit[localization.queries], right)
    right_positions = localization.positions[right]
    available = availability(scoring.run)
    return {
        "localized_share": available.share,
        "longest_outage_s": available.longest_outage_s,
        "time_to_relocalize_s": time_to_relocalize_s,
        "frames_to_relocalize": frames_to_relocalize,
        "waits_s": _spread(np.array(waits_s)) if waits_s else None,
        "right_frames": int(right.sum()),
        "wrong_frames": int(wrong.sum()),
        "states": dict(Counter(localization.states.tolist())),
        "position_error": _position_error(stamps[right], right_positions, scoring.truth.track),
    }


def _waits_s(stamps: np.ndarray, is_mapped: np.ndarray, right: np.ndarray) -> list[float]:
    """How long each wait for a right answer took.

    A wait starts at the first image of a mapped place without a right answer, and ends at the next
    right answer. If the very first image of a mapped place is answered rightly, its wait is zero.
    """
    waits_s: list[float] = []
    waiting_since = None
    for i, stamp in enumerate(stamps.tolist()):
        stays_localized = right[i] and len(waits_s) > 0
        if waiting_since is None and is_mapped[i] and not stays_localized:
            waiting_since = stamp
        if right[i] and waiting_since is not None:
            waits_s.append((stamp - waiting_since) / NS_PER_S)
            waiting_since = None
    return waits_s
