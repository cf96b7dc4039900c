"""The page of `vpr compare`. Its legends are HTML, so that any name shows as it is."""

import itertools
from collections.abc import Sequence
from html import escape
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from vpr_ros.core.errors import InputError
from vpr_ros.evaluation import comparison
from vpr_ros.evaluation.comparison import Rows, Scored
from vpr_ros.evaluation.curves import RECALL_LEVELS
from vpr_ros.evaluation.pages import page
from vpr_ros.evaluation.pages.figures import AXIS_END, as_png, new_axes
from vpr_ros.evaluation.summaries import figure
from vpr_ros.io.output_folder import OutputFolder

PAGE_NAME = "comparison.html"
_CURVES = {"single_best": "Single best match", "multi_match": "Multi-match"}
# Ten strong colours, and then their pale forms.
_PAIRED_COLOURS = [to_hex(colour) for colour in colormaps["tab20"](range(20))]
_COLOURS = _PAIRED_COLOURS[0::2] + _PAIRED_COLOURS[1::2]
_BAND_OPACITY = 0.15


def write_page(runs: Sequence[Scored], path: Path) -> Path:
    """`path` may also be a folder. Returns the page's path."""
    if path.suffix.lower() not in (".html", ".htm"):
        path = path / PAGE_NAME
    out = OutputFolder(path.parent, [path.name], [run.path for run in runs])
    html = page.whole("comparison", _body(runs))
    with out.replacing() as folder:
        (folder / path.name).write_text(html, "utf-8", errors="replace")
    return path


def _body(runs: Sequence[Scored]) -> str:
    parts = ["<h1>Comparison</h1>", _table(comparison.table_of_runs(runs))]
    drawn = [run for run in runs if "precision_by_recall" in run.metrics]
    for run in runs:
        if run not in drawn:
            parts.append(f"<p>{escape(str(run.path))} has no curves in its metrics.json.</p>")

    by_data_set = comparison.grouped(drawn, lambda run: run.data_set)
    is_crossed = len(by_data_set) > 1 and len(comparison.over_data_sets(drawn)) > 1
    for title, group in (by_data_set if is_crossed else {"All runs": drawn}).items():
        parts += [f"<h2>{escape(title)}</h2>", _overlay({_label(run): [run] for run in group})]

    by_method = comparison.over_data_sets(drawn)
    if by_method:
        parts += [
            "<h2>Over the data sets</h2>",
            "<p>Each line is a method's mean, and its band runs from the worst to the best.</p>",
            _overlay(by_method),
            _table(comparison.table_of_methods(runs)),
        ]
    return "\n".join(parts)


def _table(rows: Rows) -> str:
    return page.table(rows[1:], rows[0]) if rows else ""


def _label(run: Scored) -> str:
    return str(run.path) if run.stage == run.path.name else f"{run.path} ({run.stage})"


def _overlay(lines: dict[str, list[Scored]]) -> str:
    """A plot for each kind of curve, with one line for each entry."""
    if not lines:
        return ""
    colours = dict(zip(lines, itertools.cycle(_COLOURS)))
    plots = []
    for kind, title in _CURVES.items():
        axes = new_axes("Recall", "Precision")
        for label, runs in lines.items():
            precisions = np.array([_precisions(run, kind) for run in runs])
            if len(runs) > 1:
                precisions = np.nan_to_num(precisions)  # A recall that is never reached counts.
                band = (precisions.min(axis=0), precisions.max(axis=0))
                axes.fill_between(RECALL_LEVELS, *band, color=colours[label], alpha=_BAND_OPACITY)
            axes.plot(RECALL_LEVELS, precisions.mean(axis=0), color=colours[label])
        axes.set(xlim=(0, AXIS_END), ylim=(0, AXIS_END))
        plots.append(page.plot(title, as_png(axes)))

    legend = (f'<b style="color: {colours[label]}">━━</b> {escape(label)}' for label in lines)
    return f"{page.grid(*plots)}<p>{'<br>'.join(legend)}</p>"


def _precisions(run: Scored, kind: str) -> np.ndarray:
    """NaN where the recall is not reached."""
    try:
        values = np.array(figure(run.metrics, f"precision_by_recall.{kind}"), float)
        return values.reshape(RECALL_LEVELS.shape)
    except (ValueError, TypeError):
        raise InputError(f"the curves of {run.path} are damaged: score it again") from None
