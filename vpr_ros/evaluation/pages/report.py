"""report.html. All text passes through `escape`."""

from html import escape
from pathlib import PurePath
from typing import Any

from vpr_ros.evaluation.pages import examples, figures, page
from vpr_ros.evaluation.pages.examples import Example, Shot, Thumbnails
from vpr_ros.evaluation.scoring import Scoring
from vpr_ros.evaluation.summaries import figure, shown
from vpr_ros.io.options import Recording

# Further false closures are listed without their images, which bounds the size of the file.
MAX_PICTURED_CLOSURES = 1000

# The headline figures: their places in metrics.json, and their labels.
_TILES = {
    "relocalization.localized_share": "Share of the time localized",
    "relocalization.longest_outage_s": "Longest outage (s)",
    "recall": "Recall",
    "false_closures": "False closures",
    "precision": "Precision",
    "retrieval.recall_at_k.1": "Recall@1: {stage}",
    "pose.median_error_m": "Median pose error (m)",
    "trajectory.optimized.rmse_m": "Trajectory error (m)",
    "relocalization.time_to_relocalize_s": "Time to relocalize (s)",
    "latency_ms.total.median": "Median time (ms)",
}
_STAGE_TITLES = {
    "descriptor": "Ranked by the global descriptor alone",
    "tree": "Ranked by the vocabulary tree alone",
    "verified": "All candidates, ranked after verification",
}
_CLOSURE_FIGURES = (
    "frames",
    "revisits",
    "revisits_found",
    "closures",
    "retracted_closures",
    "retracted_false_closures",
    "wrong_poses",
    "unscored_closures",
    "keyframe_recall",
    "metric_recall",
    "pose_kinds",
)


def render_report(
    scoring: Scoring, metrics: dict[str, Any], queries: Recording | None, database: Recording | None
) -> str:
    false = examples.false_closures(scoring)
    missed = examples.misses(scoring)
    best = examples.best_matches(scoring)
    images = examples.thumbnails(false[:MAX_PICTURED_CLOSURES] + missed + best, queries, database)

    body = [
        _heading(metrics),
        _tiles(metrics),
        _notes(metrics),
        _plots(scoring),
        "<h2>Figures</h2>",
        _figure_tables(metrics),
        _time_and_outcomes(scoring, metrics),
        f"<h2>False closures ({len(false)})</h2>",
        _gallery(false, images),
        "<h2>Sample of the missed revisits</h2>",
        _gallery(missed, images),
        _best_matches(scoring, best, images),
        "<h2>Settings</h2>",
        _settings(metrics, scoring.run.parameters),
    ]
    return page.whole(metrics["input"], "\n".join(body))


def render_unscored(scoring: Scoring, queries: Recording, database: Recording) -> str:
    """For a retrieval without truth."""
    info = scoring.run.info
    best = examples.best_matches(scoring)
    settings = {key: info[key] for key in ("method", "threshold", "device")}
    body = [
        _heading(info),
        _notes(info),
        page.grid(
            page.plot("Similarity", figures.similarity(scoring)),
            page.part("Settings", _values(settings)),
        ),
        _best_matches(scoring, best, examples.thumbnails(best, queries, database)),
    ]
    return page.whole(info["input"], "\n".join(body))


def _heading(info: dict[str, Any]) -> str:
    inputs = " against ".join(filter(None, [info["input"], info["database"]]))
    return f"<h1>Place recognition report</h1><p>{escape(inputs)}</p>"


def _notes(info: dict[str, Any]) -> str:
    items = "".join(f"<li>{escape(note)}</li>" for note in info["notes"])
    return f"<ul>{items}</ul>"


def _best_matches(scoring: Scoring, best: list[Example], images: Thumbnails) -> str:
    if not best:
        return ""
    total = len(scoring.run.frames.queries)
    return f"<h2>Best matches ({len(best)} of {total} queries)</h2>{_gallery(best, images)}"


def _tiles(metrics: dict[str, Any]) -> str:
    """The headline figures. Those at the top level of the metrics show even when undefined."""
    tiles = []
    for place, label in _TILES.items():
        value = figure(metrics, place)
        if value is None and "." in place:
            continue
        style = "bad" if place == "false_closures" and value else ""
        label = escape(label.format(stage=figure(metrics, "retrieval.stage")))
        tiles.append(f'<div class="{style}"><span>{label}</span><b>{shown(value)}</b></div>')
    return f'<div class="tiles">{"".join(tiles)}</div>'


def _plots(scoring: Scoring) -> str:
    pictures = {
        f"Precision and recall: {next(iter(scoring.rankings), '')}": figures.precision_recall(
            scoring
        ),
        "Similarity, with the truth overlaid": figures.similarity(scoring),
        **figures.routes(scoring),
    }
    return page.grid(*(page.plot(title, png) for title, png in pictures.items()))


def _figure_tables(metrics: dict[str, Any]) -> str:
    closures = {key: metrics.get(key) for key in _CLOSURE_FIGURES}
    return page.grid(
        page.part("Accepted closures", _values(closures)),
        *(
            page.part(_STAGE_TITLES.get(stage, f"Ranked by {stage}"), _retrieval(retrieval))
            for stage, retrieval in metrics.get("stages", {}).items()
        ),
        page.part("Accepted by the threshold alone", _values(metrics["at_threshold"])),
        page.part("Poses of the closures", _values(metrics["pose"])),
        page.part("Trajectory, after rigid alignment", _values(metrics["trajectory"])),
        page.part("Relocalization", _values(metrics["relocalization"])),
        page.part("Undefined, and why", _values(metrics["undefined"])),
    )


def _time_and_outcomes(scoring: Scoring, metrics: dict[str, Any]) -> str:
    total = sum(metrics["outcomes"].values())
    if not total:
        return ""

    stage_rows = []
    for stage, spread in metrics["latency_ms"].items():
        stage_rows.append([_words(stage), *spread.values()])
    stages = page.table(stage_rows, ("Stage", "Frames", "Mean", "Median", "95%", "Max"))

    outcome_rows = []
    for name, count in metrics["outcomes"].items():
        outcome_rows.append([name, count, f"{count / total:.1%}"])
    outcomes = page.table(outcome_rows, ("Outcome", "Frames", "Share"))

    tables = page.part("Time by stage (ms)", stages) + page.part(
        "What became of each frame", outcomes
    )
    plot = page.plot("Time for each frame", figures.latency(scoring))
    return "<h2>Latency and outcomes</h2>" + page.grid(plot, f"<div>{tables}</div>")


def _settings(metrics: dict[str, Any], parameters: str) -> str:
    settings = {key: metrics[key] for key in ("mode", "method", "device", "truth")}
    listing = f"<pre>{escape(parameters)}</pre>" if parameters else ""
    return page.grid(page.part("Evaluation", _values(settings)), page.part("Parameters", listing))


def _retrieval(retrieval: dict[str, Any]) -> str:
    single = retrieval["single_best"]
    multi = retrieval["multi_match"]
    curve_rows = [[_words(key), single[key], multi[key]] for key in single]
    curves = page.table(curve_rows, ("", "Single best", "Multi-match"))

    strict = retrieval["recall_at_k"]
    tolerant = retrieval["tolerant_recall_at_k"]
    recall_rows = [[f"recall@{k}", strict[k], tolerant[k]] for k in strict]
    return curves + page.table(recall_rows, ("", "Hard", "Hard or soft"))


def _values(values: dict[str, Any] | None) -> str:
    """A table of names and values, without those that are undefined or empty."""
    rows = []
    for key, value in (values or {}).items():
        if value in (None, {}):
            continue
        if key == "truth":
            for name, setting in value.items():
                rows.append([f"truth: {_words(name)}", setting])
        elif isinstance(value, dict):
            parts = [f"{_words(name)} {shown(part)}" for name, part in value.items()]
            rows.append([_words(key), ", ".join(parts)])
        else:
            rows.append([_words(key), value])
    return page.table(rows)


def _gallery(pairs: list[Example], images: Thumbnails) -> str:
    if not pairs:
        return "<p>None.</p>"
    return page.grid(*(_pair(example, images) for example in pairs))


def _pair(example: Example, images: Thumbnails) -> str:
    query = _captioned("Query", example.query, images)
    match = _captioned("Match", example.match, images)
    return f'<div><b>{escape(example.reason)}</b><div class="pair">{query}{match}</div></div>'


def _captioned(role: str, shot: Shot, images: Thumbnails) -> str:
    seconds, nanoseconds = divmod(shot.stamp_ns, 10**9)
    milliseconds = nanoseconds // 10**6
    kind = "map frame" if shot.in_map else "frame"
    caption = f"{role}: {kind} {shot.frame}, {seconds}.{milliseconds:03d} s"
    if shot.name:
        caption = f"{role}: {PurePath(shot.name).name}"

    jpeg = images.get(shot.key)
    image = page.image(jpeg, "jpeg", caption) if jpeg else ""
    return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"


def _words(key: str) -> str:
    return key.replace("_", " ")
