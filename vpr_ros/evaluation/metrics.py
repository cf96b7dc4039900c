"""The contents of metrics.json. A figure that is undefined is null, with its reason under "undefined"."""

from collections import Counter
from typing import Any

import numpy as np

from vpr_ros.core import transforms
from vpr_ros.evaluation.run import Localization
from vpr_ros.evaluation.scoring import Scoring
from vpr_ros.evaluation.truth import SOFT, WRONG, Track

CHI2_95_6DOF = 12.5916
_NO_REVISITS = "the truth has no revisit among these images"


def compute_metrics(scoring: Scoring) -> dict[str, Any]:
    run, truth = scoring.run, scoring.truth
    undefined: dict[str, str] = {}
    metrics = _closures(scoring, undefined)
    metrics |= {
        "frames": len(run.frames.queries),
        "mode": "single_session" if run.frames.single_session else "database_against_query",
        "retrieval": _retrieval(scoring, undefined),
        "pose": _pose(scoring, undefined),
        "trajectory": _trajectory(scoring, undefined),
        "relocalization": run.localization
        and _relocalization(scoring, run.localization, undefined),
        "latency_ms": {
            stage: _spread(ms) for stage, ms in run.times_ms.items() if np.isfinite(ms).any()
        },
        "outcomes": dict(run.outcomes.most_common()),
        "truth": truth.settings
        | ({} if truth.lists_revisits else {"exclude_recent_s": scoring.exclude_recent_s}),
        "input": str(run.info.get("input", "")),
        "device": run.info.get("device"),
        "notes": [*run.info.get("notes", []), *truth.notes],
        "undefined": undefined,
    }
    if run.frames.single_session and len(run.frames.database) > len(run.frames.queries):
        metrics["notes"].append(
            "of an earlier session, only the frames that were proposed can make a revisit"
        )
    if unscored := metrics["unscored_closures"]:
        metrics["notes"].append(
            f"{unscored} closures are not scored: their match is recent, or has no truth"
        )
    if metrics["pose"] and metrics["pose"]["rotation_error_deg"]["median"] > 10:
        metrics["notes"].append(
            "most poses are far off: is the truth that of the optical frame? (--truth-to-camera)"
        )
    return metrics


def aligned(positions: np.ndarray, true_positions: np.ndarray) -> np.ndarray | None:
    """The positions after the rigid motion that fits them best to the true ones; None with fewer than three."""
    known = np.isfinite(positions[:, 0] + true_positions[:, 0])
    if known.sum() < 3:
        return None
    centre, true_centre = positions[known].mean(axis=0), true_positions[known].mean(axis=0)
    u, _, vt = np.linalg.svd((true_positions[known] - true_centre).T @ (positions[known] - centre))
    rotation = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
    return transforms.apply(transforms.rigid(rotation, true_centre - rotation @ centre), positions)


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
    verdicts, closures, revisits = (
        scoring.verdicts,
        scoring.run.closures,
        int(scoring.is_revisit.sum()),
    )
    if verdicts is None or closures is None:
        names = ("recall", "precision", "false_closures", "closures")
        undefined |= dict.fromkeys(names, "there is no list of accepted closures")
        return dict.fromkeys(names) | {"revisits": revisits, "unscored_closures": 0}

    def share(name: str, part: np.ndarray, whole: np.ndarray, reason: str) -> float | None:
        if not whole.any():
            undefined[name] = reason
            return None
        return int((part & whole).sum()) / int(whole.sum())

    found, is_metric = scoring.found(verdicts.right), closures.kinds == "metric"
    metrics = {
        "recall": share("recall", found, scoring.is_revisit, _NO_REVISITS),
        "precision": share(
            "precision", verdicts.right, verdicts.scored, "no closure was accepted and scored"
        ),
        "false_closures": int((verdicts.scored & ~verdicts.right).sum()),
        "closures": len(verdicts.scored),
        "revisits": revisits,
        "revisits_found": int(found.sum()),
        "wrong_poses": int((verdicts.right_place & ~verdicts.right).sum()),
        "unscored_closures": int((~verdicts.scored).sum()),
        "metric_recall": share(
            "metric_recall",
            scoring.found(verdicts.right & is_metric),
            scoring.is_revisit,
            _NO_REVISITS,
        ),
        "pose_kinds": dict(Counter(closures.kinds.tolist())),
    }
    if (keyframes := scoring.run.keyframes) is not None:
        metrics["keyframe_recall"] = share(
            "keyframe_recall", found, scoring.is_revisit & keyframes, _NO_REVISITS
        )
    return metrics


def _retrieval(scoring: Scoring, undefined: dict[str, str]) -> dict[str, Any] | None:
    retrieval = scoring.retrieval
    if retrieval is None or not retrieval.revisits:
        undefined["retrieval"] = (
            "there are no candidates" if retrieval is None else "no revisit has candidates"
        )
        return None
    curves = {name: curve.figures() for name, curve in retrieval.curves.items()}
    return {"revisits": retrieval.revisits, **retrieval.recall_at_k, **curves}


def _pose(scoring: Scoring, undefined: dict[str, str]) -> dict[str, Any] | None:
    verdicts, track = scoring.verdicts, scoring.truth.track
    if verdicts is None or np.isnan(verdicts.error_deg).all():
        has_poses = track and track.is_camera
        undefined["pose"] = (
            "no right closure has a pose" if has_poses else "the truth has no poses of the camera"
        )
        return None
    pose: dict[str, Any] = {"rotation_error_deg": _spread(verdicts.error_deg)}
    if (is_metric := np.isfinite(verdicts.error_m)).any():
        pose["translation_error_m"] = _spread(verdicts.error_m)
        pose["median_error_m"] = pose["translation_error_m"]["median"]
        pose["median_error_deg"] = float(np.median(verdicts.error_deg[is_metric]))
    if len(squared := verdicts.squared_sigmas[np.isfinite(verdicts.squared_sigmas)]):
        pose["inside_95_bound"] = float(np.mean(squared <= CHI2_95_6DOF))
        pose["median_squared_mahalanobis"] = float(
            np.median(squared)
        )  # 5.35 if the covariances are right
    return pose


def _position_error(
    stamps: np.ndarray, positions: np.ndarray, track: Track | None
) -> dict[str, float] | None:
    if track is None or (fitted := aligned(positions, true := track.at(stamps)[:, :3, 3])) is None:
        return None
    errors = np.linalg.norm(fitted - true, axis=1)
    return {"rmse_m": float(np.sqrt(np.nanmean(errors**2))), "max_m": float(np.nanmax(errors))}


def _trajectory(scoring: Scoring, undefined: dict[str, str]) -> dict[str, Any] | None:
    errors = {
        "optimized" if name == "trajectory" else name: error
        for name, (stamps, poses) in scoring.run.trajectories.items()
        if (error := _position_error(stamps, poses[:, :3, 3], scoring.truth.track))
    }
    if not errors:
        has_one = scoring.run.trajectories
        undefined["trajectory"] = (
            "the truth has no positions for it" if has_one else "the run has no trajectory"
        )
    return errors or None


def _relocalization(
    scoring: Scoring, localization: Localization, undefined: dict[str, str]
) -> dict[str, Any]:
    stamps = scoring.run.frames.queries[localization.queries]
    claimed = (localization.states == "localized") & (localization.matches >= 0)
    labels = scoring.labels(localization.queries, localization.matches.clip(min=0))
    right, wrong = claimed & (labels >= SOFT), claimed & (labels == WRONG)
    # A wait starts at the first image of a mapped place without a right answer, and ends at the next right answer.
    waits_s: list[float] = []
    since = None
    for i, stamp in enumerate(stamps.tolist()):
        if (
            since is None
            and scoring.is_revisit[localization.queries[i]]
            and not (right[i] and waits_s)
        ):
            since = stamp
        if right[i] and since is not None:
            waits_s.append((stamp - since) / 1e9)
            since = None
    first = int(np.argmax(right)) if right.any() else None
    if first is None:
        undefined["time_to_relocalize_s"] = "the run never localized at the right place"
    return {
        "time_to_relocalize_s": None if first is None else int(stamps[first] - stamps[0]) / 1e9,
        "frames_to_relocalize": None if first is None else first + 1,
        "waits_s": _spread(np.array(waits_s)) if waits_s else None,
        "right_frames": int(right.sum()),
        "wrong_frames": int(wrong.sum()),
        "states": dict(Counter(localization.states.tolist())),
        "position_error": _position_error(
            stamps[right], localization.positions[right], scoring.truth.track
        ),
    }
