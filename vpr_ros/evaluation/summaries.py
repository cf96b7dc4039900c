"""Metrics for a terminal: a summary, and thresholds.

A place is a dotted path into metrics.json, such as "pose.median_error_m".
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Measure:
    place: str
    more_is_better: bool = False


# The columns of a comparison, by heading.
MEASURES = {
    "recall": Measure("recall", more_is_better=True),
    "precision": Measure("precision", more_is_better=True),
    "false": Measure("false_closures"),
    "recall@1": Measure("retrieval.recall_at_k.1", more_is_better=True),
    "PR area": Measure("retrieval.single_best.area", more_is_better=True),
    "pose m": Measure("pose.median_error_m"),
    "trajectory m": Measure("trajectory.optimized.rmse_m"),
    "relocalize s": Measure("relocalization.time_to_relocalize_s"),
    "median ms": Measure("latency_ms.total.median"),
    "multi-match area": Measure("retrieval.multi_match.area", more_is_better=True),
    "multi-match R@100P": Measure(
        "retrieval.multi_match.recall_at_100_precision", more_is_better=True
    ),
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

    add(
        "Localized for {} of the time; longest outage {} s",
        "relocalization.localized_share",
        "relocalization.longest_outage_s",
    )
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
        "Retrieval ({}): recall@1 {}, recall@10 {}, area under the curve {}",
        "retrieval.stage",
        "retrieval.recall_at_k.1",
        "retrieval.recall_at_k.10",
        "retrieval.single_best.area",
    )
    if figure(metrics, "retrieval.stage") != "verified":
        add("After verification: recall@1 {}", "stages.verified.recall_at_k.1")
    if metrics.get("at_threshold"):
        add(
            "Multi-match: area under the curve {}, recall at 100% precision {}",
            "retrieval.multi_match.area",
            "retrieval.multi_match.recall_at_100_precision",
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
        failure = _failure(metrics, MEASURES[heading], limit)
        if failure:
            failures.append(failure)
    return failures


def _failure(metrics: dict[str, Any], measure: Measure, limit: float) -> str | None:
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


def localization_figures(metrics: dict[str, Any]) -> dict[str, str]:
    """The headline figures of `vpr localize --truth`, by their titles."""

    def metres(name: str) -> str:
        return "-" if metrics[name] is None else f"{metrics[name]:.3f} m"

    figures = {
        "Time localized": f"{metrics['localized_share']:.1%}",
        "Longest outage": f"{metrics['longest_outage_s']:.1f} s",
        "Median error": metres("median_error_m"),
        "Largest error": metres("largest_error_m"),
        "Largest jump": metres("largest_jump_m"),
    }
    if metrics["fitted_offset_m"]:
        figures["Offset, fitted away"] = metres("fitted_offset_m")
    return figures
