"""report.html: one file, with no script and nothing to fetch. All text passes through `escape`."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from vpr_ros.evaluation import examples, figures
from vpr_ros.evaluation.examples import Example, Shot, Thumbnails
from vpr_ros.evaluation.scoring import Scoring
from vpr_ros.evaluation.summaries import figure, shown
from vpr_ros.io.options import Recording

# Further false closures are listed without their images, which bounds the size of the file.
MAX_PICTURED_CLOSURES = 1000

_CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = (
    "\n"
    "body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; background: #fff; "
    "max-width: 1160px; margin: 0 auto;\n"
    "       padding: 24px; overflow-wrap: anywhere }\n"
    "h1 { margin: 0 } "
    "h2 { margin: 1.6em 0 .5em; border-bottom: 1px solid #d8dee5 } "
    "h3 { margin: .6em 0 .3em }\n"
    "p, figcaption, .tiles span { color: #505c69 } "
    "img { max-width: 100% } "
    "figure { margin: 0; font-size: 12px }\n"
    ".tiles { display: flex; flex-wrap: wrap; gap: 10px; margin: 16px 0 }\n"
    ".tiles div { flex: 1 1 100px; display: grid; align-content: space-between;\n"
    "             padding: 10px 14px; background: #f1f4f8; border-radius: 8px }\n"
    ".tiles b { display: block; font-size: 24px; white-space: nowrap } "
    ".tiles .bad b { color: #c3200f }\n"
    ".grid { display: grid; "
    "grid-template-columns: repeat(auto-fill, minmax(min(100%, 460px), 1fr)); "
    "gap: 12px 28px }\n"
    ".pair { display: grid; grid-template-columns: 1fr 1fr; gap: 4px } "
    ".pair img { width: 100% }\n"
    "table { border-collapse: collapse; width: 100%; margin-bottom: 12px; "
    "font-variant-numeric: tabular-nums }\n"
    "td, th { padding: 3px 8px; text-align: left; border-bottom: 1px solid #e6eaef }\n"
    "td:first-child { min-width: 9em } "
    "pre { background: #f1f4f8; padding: 12px; white-space: pre-wrap }\n"
    "li { color: #7a4b00 }\n"
)

# The headline figures: their places in metrics.json, and their labels.
_TILES = {
    "recall": "Recall",
    "false_closures": "False closures",
    "precision": "Precision",
    "retrieval.recall_at_k.1": "Retrieval recall@1",
    "pose.median_error_m": "Median pose error (m)",
    "trajectory.optimized.rmse_m": "Trajectory error (m)",
    "relocalization.time_to_relocalize_s": "Time to relocalize (s)",
    "latency_ms.total.median": "Median time (ms)",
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


def render_report(scoring: Scoring, metrics: dict[str, Any], recording: Recording | None) -> str:
    false = examples.false_closures(scoring)
    missed = examples.misses(scoring)
    images = examples.thumbnails(false[:MAX_PICTURED_CLOSURES] + missed, recording)

    notes = "".join(f"<li>{escape(note)}</li>" for note in metrics["notes"])
    body = [
        f"<h1>Place recognition report</h1><p>{escape(metrics['input'])}</p>",
        _tiles(metrics),
        f"<ul>{notes}</ul>",
        _plots(scoring),
        "<h2>Figures</h2>",
        _figure_tables(metrics),
        _time_and_outcomes(scoring, metrics),
        f"<h2>False closures ({len(false)})</h2>",
        _gallery(false, images),
        "<h2>Sample of the missed revisits</h2>",
        _gallery(missed, images),
        "<h2>Settings</h2>",
        _settings(metrics, scoring.run.parameters),
    ]
    return _page(metrics["input"], "\n".join(body))


def _page(title: str, body: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_POLICY}">'
        f"<title>vpr_ros: {escape(title)}</title><style>{_STYLE}</style></head>"
        f"<body>\n{body}\n</body></html>\n"
    )


def _tiles(metrics: dict[str, Any]) -> str:
    """The headline figures. Those at the top level of the metrics show even when undefined."""
    tiles = []
    for place, label in _TILES.items():
        value = figure(metrics, place)
        if value is None and "." in place:
            continue
        style = "bad" if place == "false_closures" and value else ""
        tiles.append(f'<div class="{style}"><span>{label}</span><b>{shown(value)}</b></div>')
    return f'<div class="tiles">{"".join(tiles)}</div>'


def _plots(scoring: Scoring) -> str:
    pictures = {
        "Precision and recall of the candidates": figures.precision_recall(scoring),
        "Similarity, with the truth overlaid": figures.similarity(scoring),
        **figures.routes(scoring),
    }
    return _grid(*(_plot(title, png) for title, png in pictures.items()))


def _figure_tables(metrics: dict[str, Any]) -> str:
    closures = {key: metrics.get(key) for key in _CLOSURE_FIGURES}
    return _grid(
        _part("Accepted closures", _values(closures)),
        _part("Candidates, before verification", _retrieval(metrics["retrieval"])),
        _part("Poses of the closures", _values(metrics["pose"])),
        _part("Trajectory, after rigid alignment", _values(metrics["trajectory"])),
        _part("Relocalization", _values(metrics["relocalization"])),
        _part("Undefined, and why", _values(metrics["undefined"])),
    )


def _time_and_outcomes(scoring: Scoring, metrics: dict[str, Any]) -> str:
    total = sum(metrics["outcomes"].values())
    if not total:
        return ""

    stage_rows = []
    for stage, spread in metrics["latency_ms"].items():
        stage_rows.append([_words(stage), *spread.values()])
    stages = _table(stage_rows, ("Stage", "Frames", "Mean", "Median", "95%", "Max"))

    outcome_rows = []
    for name, count in metrics["outcomes"].items():
        outcome_rows.append([name, count, f"{count / total:.1%}"])
    outcomes = _table(outcome_rows, ("Outcome", "Frames", "Share"))

    tables = _part("Time by stage (ms)", stages) + _part("What became of each frame", outcomes)
    plot = _plot("Time for each frame", figures.latency(scoring))
    return "<h2>Latency and outcomes</h2>" + _grid(plot, f"<div>{tables}</div>")


def _settings(metrics: dict[str, Any], parameters: str) -> str:
    settings = {key: metrics[key] for key in ("mode", "device", "truth")}
    listing = f"<pre>{escape(parameters)}</pre>" if parameters else ""
    return _grid(_part("Evaluation", _values(settings)), _part("Parameters", listing))


def _retrieval(retrieval: dict[str, Any] | None) -> str:
    if not retrieval:
        return ""

    single = retrieval["single_best"]
    multi = retrieval["multi_match"]
    curve_rows = [[_words(key), single[key], multi[key]] for key in single]
    curves = _table(curve_rows, ("", "Single best", "Multi-match"))

    strict = retrieval["recall_at_k"]
    tolerant = retrieval["tolerant_recall_at_k"]
    recall_rows = [[f"recall@{k}", strict[k], tolerant[k]] for k in strict]
    return curves + _table(recall_rows, ("", "Hard", "Hard or soft"))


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
    return _table(rows)


def _table(rows: Iterable[Sequence[Any]], headings: Sequence[str] = ()) -> str:
    lines = []
    for row in rows:
        cells = [escape(shown(cell)) for cell in row]
        lines.append("".join(f"<td>{cell}</td>" for cell in cells))
    if not lines:
        return ""
    if headings:
        lines.insert(0, "".join(f"<th>{heading}</th>" for heading in headings))
    content = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<table>{content}</table>"


def _gallery(pairs: list[Example], images: Thumbnails) -> str:
    if not pairs:
        return "<p>None.</p>"
    return _grid(*(_pair(example, images) for example in pairs))


def _pair(example: Example, images: Thumbnails) -> str:
    query = _captioned("Query", example.query, images)
    match = _captioned("Match", example.match, images)
    return f'<div><b>{escape(example.reason)}</b><div class="pair">{query}{match}</div></div>'


def _captioned(role: str, shot: Shot, images: Thumbnails) -> str:
    seconds, nanoseconds = divmod(shot.stamp_ns, 10**9)
    milliseconds = nanoseconds // 10**6
    kind = "map frame" if shot.in_map else "frame"
    caption = f"{role}: {kind} {shot.frame}, {seconds}.{milliseconds:03d} s"

    jpeg = None if shot.in_map else images.get((shot.stamp_ns, shot.camera))
    image = _image(jpeg, "jpeg", caption) if jpeg else ""
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def _plot(title: str, png: bytes | None) -> str:
    return _part(title, _image(png, "png", title) if png else "")


def _image(data: bytes, kind: str, description: str) -> str:
    encoded = b64encode(data).decode()
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{encoded}">'


def _part(title: str, content: str) -> str:
    return f"<section><h3>{escape(title)}</h3>{content}</section>" if content else ""


def _grid(*parts: str) -> str:
    return f'<div class="grid">{"".join(parts)}</div>'


def _words(key: str) -> str:
    return key.replace("_", " ")
