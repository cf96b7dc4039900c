"""Metrics for a terminal: a summary, thresholds, and a table of several runs.

A place is a dotted path into metrics.json, such as "pose.median_error_m".
"""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpr_ros.core.errors import InputError


@dataclass(frozen=True)
class _Measure:
    place: str
    more_is_better: bool = False


# The columns of a comparison, by heading.
_MEASURES = {
    "recall": _Measure("recall", more_is_better=True),
    "precision": _Measure("precision", more_is_better=True),
    "false": _Measure("false_closures"),
    "recall@1": _Measure("retrieval.recall_at_k.1", more_is_better=True),
    "PR area": _Measure("retrieval.single_best.area", more_is_better=True),
    "pose m": _Measure("pose.median_error_m"),
    "trajectory m": _Measure("trajectory.optimized.rmse_m"),
    "relocalize s": _Measure("relocalization.time_to_relocalize_s"),
    "median ms": _Measure("latency_ms.total.median"),
}


def figure(metrics: Any, place: str) -> Any:
    """The value at a place, or None."""
    for key in place.split("."):
        metrics = metrics.get(key) if isinstance(metrics, dict) else None
    return metrics


def shown(value: Any) -> str:
    if value is None:
        return "undefined"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"


def summary(metrics: dict[str, Any]) -> str:
    lines = []

    def add(template: str, *places: str) -> None:
        """Add a line, unless its first figure is undefined."""
        values = [figure(metrics, place) for place in places]
        if values[0] is not None:
            lines.append(template.format(*map(shown, values)))

    add("Recall {} ({} of {} revisits)", "recall", "revisits_found", "revisits")
    add("Recall is undefined: {}", "undefined.recall")
    add("{} closures, {} false; precision {}", "closures", "false_closures", "precision")
    if metrics.get("retracted_closures"):
        add(
            "{} of them retracted, {} of those false",
            "retracted_closures",
            "retracted_false_closures",
        )
    add(
        "Retrieval: recall@1 {}, recall@10 {}, area under the curve {}",
        "retrieval.recall_at_k.1",
        "retrieval.recall_at_k.10",
        "retrieval.single_best.area",
    )
    add("Median pose error {} m, {} deg", "pose.median_error_m", "pose.median_error_deg")
    add("Share of errors inside the 95% bound: {}", "pose.inside_95_bound")
    add("The same for coarse poses: {}", "pose.inside_95_bound_by_kind.coarse")
    add(
        "Trajectory error {} m (odometry alone {})",
        "trajectory.optimized.rmse_m",
        "trajectory.odometry.rmse_m",
    )
    add(
        "Relocalized after {} s; {} frames right, {} wrong",
        "relocalization.time_to_relocalize_s",
        "relocalization.right_frames",
        "relocalization.wrong_frames",
    )
    add("Time to relocalize is undefined: {}", "undefined.time_to_relocalize_s")
    add(
        "Time a frame: median {} ms, 95% under {} ms",
        "latency_ms.total.median",
        "latency_ms.total.p95",
    )
    for note in metrics.get("notes", []):
        lines.append(f"Note: {note}")
    add("Report: {}", "report")
    return "\n".join(lines)


def failed_thresholds(
    metrics: dict[str, Any],
    min_recall: float | None = None,
    max_false: int | None = None,
    min_precision: float | None = None,
    max_trajectory_error_m: float | None = None,
    max_median_ms: float | None = None,
) -> list[str]:
    """One line for each threshold that is missed. An undefined figure misses its threshold."""
    limits = {
        "recall": min_recall,
        "false": max_false,
        "precision": min_precision,
        "trajectory m": max_trajectory_error_m,
        "median ms": max_median_ms,
    }
    failures = []
    for heading, limit in limits.items():
        if limit is None:
            continue
        failure = _failure(metrics, _MEASURES[heading], limit)
        if failure:
            failures.append(failure)
    return failures


def comparison(runs: list[Path]) -> str:
    """A Markdown table of scored runs.

    Mean, best and worst are over the runs in which a figure is defined.
    """
    loaded = [_read_metrics(run) for run in runs]
    names = [str(run).replace("|", "\\|") for run in runs]
    columns = [["run", *names, "mean", "best", "worst"]]
    for heading, measure in _MEASURES.items():
        values = [figure(metrics, measure.place) for metrics in loaded]
        known = [value for value in values if isinstance(value, int | float)]
        if not known:
            continue
        best_first = sorted(known, reverse=measure.more_is_better)
        values += [statistics.fmean(best_first), best_first[0], best_first[-1]]
        cells = ["-" if value is None else shown(value) for value in values]
        columns.append([heading, *cells])
    return _markdown_table(columns)


def _failure(metrics: dict[str, Any], measure: _Measure, limit: float) -> str | None:
    value = figure(metrics, measure.place)
    if value is None:
        section = measure.place.split(".")[0]
        reason = figure(metrics, f"undefined.{section}") or "it was not measured"
        return f"{measure.place} is undefined: {reason}"

    is_met = value >= limit if measure.more_is_better else value <= limit
    if is_met:
        return None
    side = "below" if measure.more_is_better else "above"
    return f"{measure.place} is {value:g}, {side} the limit of {limit:g}"


def _markdown_table(columns: list[list[str]]) -> str:
    """Each column starts with its heading."""
    padded = []
    for heading, *cells in columns:
        width = max(len(text) for text in (heading, *cells))
        column = [heading, "-" * width, *cells]
        padded.append([text.ljust(width) for text in column])
    rows = zip(*padded, strict=True)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _read_metrics(run: Path) -> dict[str, Any]:
    path = run / "metrics.json" if run.is_dir() else run
    if not path.is_file():
        raise InputError(
            f"{path} does not exist: score the run first, with vpr evaluate or vpr score"
        )
    try:
        metrics = json.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if not isinstance(metrics, dict) or "recall" not in metrics:
        raise InputError(f"{path} is not a metrics.json: it has no recall")
    return metrics
