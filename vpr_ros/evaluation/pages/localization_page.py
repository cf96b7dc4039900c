"""The report of `vpr localize --truth`."""

from html import escape
from typing import Any

import numpy as np

from vpr_ros.evaluation.pages import page
from vpr_ros.evaluation.pages.figures import BLUE, RED, as_png, new_axes
from vpr_ros.evaluation.summaries import localization_figures

_LISTED_OUTAGES = 20


def render(metrics: dict[str, Any], times_s: np.ndarray, errors_m: np.ndarray) -> str:
    figures = localization_figures(metrics).items()
    tiles = "".join(f"<div><span>{title}</span><b>{text}</b></div>" for title, text in figures)
    notes = "".join(
        f"<li>{escape(note)}</li>" for note in metrics["sensor_notes"] + metrics["notes"]
    )
    longest = sorted(metrics["outages_s"], key=lambda outage: outage[0] - outage[1])
    rows = [[f"{s:.1f}" for s in (start, end, end - start)] for start, end in longest]
    outages = page.table(rows[:_LISTED_OUTAGES], ["From, s", "To, s", "Length, s"])
    body = [
        f"<h1>Localization report</h1><p>{escape(metrics['input'])}</p>",
        f'<div class="tiles">{tiles}</div><ul>{notes}</ul>',
        page.grid(
            page.plot("Error over time; outages are red", _errors(metrics, times_s, errors_m)),
            page.part("The longest outages", outages),
        ),
    ]
    return page.whole(metrics["input"], "\n".join(body))


def _errors(metrics: dict[str, Any], times_s: np.ndarray, errors_m: np.ndarray) -> bytes:
    axes = new_axes("Time (s)", "Error of the position (m)")
    for start_s, end_s in metrics["outages_s"]:
        axes.axvspan(start_s, end_s, color=RED, alpha=0.15, linewidth=0)
    axes.plot(times_s, errors_m, ".", color=BLUE)
    axes.set(ylim=(0, None))
    return as_png(axes)
