"""Metrics for a terminal: a summary, thresholds, and a table of several runs."""

import json
import statistics
from pathlib import Path
from typing import Any

from vpr_ros.core.errors import InputError

# heading: place in metrics.json, whether more is better
_COMPARED = {
    "recall": ("recall", True),
    "precision": ("precision", True),
    "false": ("false_closures", False),
    "recall@1": ("retrieval.recall_at_k.1", True),
    "PR area": ("retrieval.single_best.area", True),
    "pose m": ("pose.median_error_m", False),
    "trajectory m": ("trajectory.optimized.rmse_m", False),
    "relocalize s": ("relocalization.time_to_relocalize_s", False),
    "median ms": ("latency_ms.total.median", False),
}


def figure(metrics: Any, place: str) -> Any:
    """The value at a dotted path, or None."""
    for key in place.split("."):
        metrics = metrics.get(key) if isinstance(metrics, dict) else None
    return metrics


def shown(value: Any) -> str:
    if value is None:
        return "undefined"
    return f"{value:.{3 if abs(value) < 10 else 1}f}" if isinstance(value, float) else str(value)


def summary(metrics: dict[str, Any]) -> str:
    def line(template: str, *places: str) -> list[str]:
        values = [figure(metrics, place) for place in places]
        return [] if values[0] is None else [template.format(*map(shown, values))]

    lines = [
        *line("Recall {} ({} of {} revisits)", "recall", "revisits_found", "revisits"),
        *line("Recall is undefined: {}", "undefined.recall"),
        *line("{} closures, {} false; precision {}", "closures", "false_closures", "precision"),
        *line(
            "Retrieval: recall@1 {}, recall@10 {}, area under the curve {}",
            *("retrieval.recall_at_k.1", "retrieval.recall_at_k.10", "retrieval.single_best.area"),
        ),
        *line("Median pose error {} m, {} deg", "pose.median_error_m", "pose.median_error_deg"),
        *line("Share of errors inside the 95% bound: {}", "pose.inside_95_bound"),
        *line(
            "Trajectory error {} m (odometry alone {})",
            "trajectory.optimized.rmse_m",
            "trajectory.odometry.rmse_m",
        ),
        *line(
            "Relocalized after {} s; {} frames right, {} wrong",
            *(
                f"relocalization.{key}"
                for key in ("time_to_relocalize_s", "right_frames", "wrong_frames")
            ),
        ),
        *line("Time to relocalize is undefined: {}", "undefined.time_to_relocalize_s"),
        *line(
            "Time a frame: median {} ms, 95% under {} ms",
            "latency_ms.total.median",
            "latency_ms.total.p95",
        ),
        *(f"Note: {note}" for note in metrics.get("notes", [])),
        *line("Report: {}", "report"),
    ]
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
    failures = []
    for place, limit, is_minimum in (
        ("recall", min_recall, True),
        ("false_closures", max_false, False),
        ("precision", min_precision, True),
        ("trajectory.optimized.rmse_m", max_trajectory_error_m, False),
        ("latency_ms.total.median", max_median_ms, False),
    ):
        value = figure(metrics, place)
        if limit is not None and value is None:
            reason = figure(metrics, f"undefined.{place.split('.')[0]}") or "it was not measured"
            failures.append(f"{place} is undefined: {reason}")
        elif limit is not None and not (value >= limit if is_minimum else value <= limit):
            failures.append(
                f"{place} is {value:g}, {'below' if is_minimum else 'above'} the limit of {limit:g}"
            )
    return failures


def comparison(runs: list[Path]) -> str:
    """A Markdown table of scored runs. Mean, best and worst are over the runs in which a figure is defined."""
    loaded = [_read_metrics(run / "metrics.json" if run.is_dir() else run) for run in runs]
    names = [str(run).replace("|", "\\|") for run in runs]
    columns = [["run", *names, "mean", "best", "worst"]]
    for heading, (place, more_is_better) in _COMPARED.items():
        values = [figure(metrics, place) for metrics in loaded]
        if known := sorted(
            (value for value in values if isinstance(value, int | float)), reverse=more_is_better
        ):
            cells = [*values, statistics.fmean(known), known[0], known[-1]]
            columns.append([heading, *("-" if value is None else shown(value) for value in cells)])
    widths = [max(map(len, column)) for column in columns]
    rows = [
        [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        for row in zip(*columns, strict=True)
    ]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _read_metrics(path: Path) -> dict[str, Any]:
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
