"""Tables of several scored runs. Mean, best and worst are over the runs that have a figure."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.summaries import MEASURES, Measure, figure, shown

_OVERALL = ("mean", "best", "worst")
_NO_METHOD = "other runs"  # such as another system's
_UNKNOWN_STAGE = "unknown"
# Their figures are, or may be, those after verification, which is no match for a descriptor's.
_LATE_STAGES = ("verified", _UNKNOWN_STAGE)

Rows = list[list[str]]  # The first holds the headings.


@dataclass(frozen=True)
class Scored:
    path: Path
    metrics: dict[str, Any]

    @property
    def method(self) -> str:
        return str(self.metrics.get("method") or _NO_METHOD)

    @property
    def stage(self) -> str | None:
        """What its figures of retrieval measure. Version 0.2.0 did not say."""
        if not self.metrics.get("retrieval"):
            return None
        return str(figure(self.metrics, "retrieval.stage") or _UNKNOWN_STAGE)

    @property
    def data_set(self) -> str:
        """The images. Another system's run may not name them, so its truth stands for them."""
        if not self.metrics.get("method"):
            return str(figure(self.metrics, "truth.source"))
        inputs = (self.metrics.get("input"), self.metrics.get("database"))
        return " against ".join(str(each) for each in inputs if each)


def read_scored(run: Path) -> Scored:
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
    return Scored(run, metrics)


def grouped(runs: Sequence[Scored], key: Callable[[Scored], str]) -> dict[str, list[Scored]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def over_data_sets(runs: Sequence[Scored]) -> dict[str, list[Scored]]:
    """The runs of each method, if any method has been run on more than one data set."""
    by_method = grouped(runs, lambda run: run.method)
    counts = {method: len({run.data_set for run in group}) for method, group in by_method.items()}
    if counts.get(_NO_METHOD, 0) < len(by_method.get(_NO_METHOD, [])):
        del by_method[_NO_METHOD]  # Two runs on one data set are not of one method.
    return by_method if any(counts[method] > 1 for method in by_method) else {}


def table_of_runs(runs: Sequence[Scored]) -> Rows:
    measures = _measured(runs)
    rows = [["run", *measures, "retrieval stage"]]
    for run in runs:
        values = [figure(run.metrics, measure.place) for measure in measures.values()]
        rows.append([str(run.path), *map(_cell, values), run.stage or "-"])
    return rows + [[*row, ""] for row in _overall_rows(runs, measures)]


def table_of_methods(runs: Sequence[Scored]) -> Rows:
    """Empty unless it would say more than the table of runs does."""
    by_method = over_data_sets(runs)
    if len(by_method) < 2:
        return []
    measures = _measured(runs)
    rows = [["method", "runs", "over data sets", *measures]]
    for method, group in by_method.items():
        rows += [[method, str(len(group)), *row] for row in _overall_rows(group, measures)]
    return rows


def as_text(runs: Sequence[Scored]) -> str:
    """The tables in Markdown."""
    tables = (table_of_runs(runs), table_of_methods(runs))
    return "\n\n".join(_markdown(rows) for rows in tables if rows)


def _measured(runs: Sequence[Scored]) -> dict[str, Measure]:
    return {heading: measure for heading, measure in MEASURES.items() if _known(runs, measure)}


def _known(runs: Sequence[Scored], measure: Measure) -> list[float]:
    """The runs' figures, best first."""
    early = [run for run in runs if run.stage and run.stage not in _LATE_STAGES]
    if measure.place.startswith("retrieval.") and early:
        runs = early
    values = [figure(run.metrics, measure.place) for run in runs]
    numbers = [value for value in values if isinstance(value, int | float)]
    return sorted(numbers, reverse=measure.more_is_better)


def _overall_rows(runs: Sequence[Scored], measures: dict[str, Measure]) -> Rows:
    columns = [list(_OVERALL)]
    for measure in measures.values():
        known = _known(runs, measure)
        overall = [statistics.fmean(known), known[0], known[-1]] if known else [None] * 3
        columns.append([_cell(value) for value in overall])
    return [list(row) for row in zip(*columns, strict=True)]


def _cell(value: Any) -> str:
    return "-" if value is None else shown(value)


def _markdown(rows: Rows) -> str:
    escaped = [[text.replace("|", "\\|") for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped, strict=True)]
    escaped.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(map(str.ljust, row, widths)) for row in escaped)
    return "\n".join(f"| {line} |" for line in lines)
