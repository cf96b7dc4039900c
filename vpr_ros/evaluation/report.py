"""report.html: one file, with no script and nothing to fetch. All text passes through `escape`."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from vpr_ros.evaluation import examples, figures
from vpr_ros.evaluation.scoring import Scoring
from vpr_ros.evaluation.summaries import figure, shown
from vpr_ros.io.recording import Recording

MAX_PICTURED_CLOSURES = 1000  # further false closures are listed without their images

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2530; background: #fff; max-width: 1160px; margin: 0 auto;
       padding: 24px; overflow-wrap: anywhere }
h1 { margin: 0 } h2 { margin: 1.6em 0 .5em; border-bottom: 1px solid #d8dee5 } h3 { margin: .6em 0 .3em }
p, figcaption, .tiles span { color: #505c69 } img { max-width: 100% } figure { margin: 0; font-size: 12px }
.tiles { display: flex; flex-wrap: wrap; gap: 10px; margin: 16px 0 }
.tiles div { flex: 1 1 100px; display: grid; align-content: space-between;
             padding: 10px 14px; background: #f1f4f8; border-radius: 8px }
.tiles b { display: block; font-size: 24px; white-space: nowrap } .tiles .bad b { color: #c3200f }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 460px), 1fr)); gap: 12px 28px }
.pair { display: grid; grid-template-columns: 1fr 1fr; gap: 4px } .pair img { width: 100% }
table { border-collapse: collapse; width: 100%; margin-bottom: 12px; font-variant-numeric: tabular-nums }
td, th { padding: 3px 8px; text-align: left; border-bottom: 1px solid #e6eaef }
td:first-child { min-width: 9em } pre { background: #f1f4f8; padding: 12px; white-space: pre-wrap }
li { color: #7a4b00 }
"""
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
    "wrong_poses",
    "unscored_closures",
)


def render_report(scoring: Scoring, metrics: dict[str, Any], recording: Recording | None) -> str:
    false, missed = examples.false_closures(scoring), examples.misses(scoring)
    images = examples.thumbnails(false[:MAX_PICTURED_CLOSURES] + missed, recording)
    tiles = [
        f'<div class="{"bad" if place == "false_closures" and value else ""}">'
        f"<span>{label}</span><b>{shown(value)}</b></div>"
        for place, label in _TILES.items()
        if (value := figure(metrics, place)) is not None or "." not in place
    ]
    counts = {
        key: metrics.get(key)
        for key in (*_CLOSURE_FIGURES, "keyframe_recall", "metric_recall", "pose_kinds")
    }
    settings = {"mode": metrics["mode"], "device": metrics["device"], "truth": metrics["truth"]}
    body = [
        f"<h1>Place recognition report</h1><p>{escape(metrics['input'])}</p>",
        f'<div class="tiles">{"".join(tiles)}</div>',
        "<ul>" + "".join(f"<li>{escape(note)}</li>" for note in metrics["notes"]) + "</ul>",
        _grid(
            _plot("Precision and recall of the candidates", figures.precision_recall(scoring)),
            _plot("Similarity, with the truth overlaid", figures.similarity(scoring)),
            *(_plot(title, png) for title, png in figures.routes(scoring)),
        ),
        "<h2>Figures</h2>",
        _grid(
            _part("Accepted closures", _values(counts)),
            _part("Candidates, before verification", _retrieval(metrics["retrieval"])),
            _part("Poses of the closures", _values(metrics["pose"])),
            _part("Trajectory, after rigid alignment", _values(metrics["trajectory"])),
            _part("Relocalization", _values(metrics["relocalization"])),
            _part("Undefined, and why", _values(metrics["undefined"])),
        ),
        _time_and_outcomes(scoring, metrics),
        f"<h2>False closures ({len(false)})</h2>",
        _grid(*(_pair(example, images) for example in false)) if false else "<p>None.</p>",
        "<h2>Sample of the missed revisits</h2>",
        _grid(*(_pair(example, images) for example in missed)) if missed else "<p>None.</p>",
        "<h2>Settings</h2>",
        _grid(
            _part("Evaluation", _values(settings)),
            _part(
                "Parameters",
                scoring.run.parameters and f"<pre>{escape(scoring.run.parameters)}</pre>",
            ),
        ),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; """
        """style-src 'unsafe-inline'">"""
        f"<title>vpr_ros: {escape(metrics['input'])}</title><style>{_STYLE}</style></head><body>\n"
        + "\n".join(body)
        + "\n</body></html>\n"
    )


def _time_and_outcomes(scoring: Scoring, metrics: dict[str, Any]) -> str:
    if not (total := sum(metrics["outcomes"].values())):
        return ""
    stages = [[_words(stage), *spread.values()] for stage, spread in metrics["latency_ms"].items()]
    outcomes = [
        [name, count, f"{count / total:.1%}"] for name, count in metrics["outcomes"].items()
    ]
    tables = _part(
        "Time by stage (ms)", _table(stages, ("Stage", "Frames", "Mean", "Median", "95%", "Max"))
    )
    tables += _part("What became of each frame", _table(outcomes, ("Outcome", "Frames", "Share")))
    plot = _plot("Time for each frame", figures.latency(scoring))
    return "<h2>Latency and outcomes</h2>" + _grid(plot, f"<div>{tables}</div>")


def _retrieval(retrieval: dict[str, Any] | None) -> str:
    if not retrieval:
        return ""
    single, multi = retrieval["single_best"], retrieval["multi_match"]
    strict, tolerant = retrieval["recall_at_k"], retrieval["tolerant_recall_at_k"]
    curves = _table(
        [[_words(key), single[key], multi[key]] for key in single],
        ("", "Single best", "Multi-match"),
    )
    return curves + _table(
        [[f"recall@{k}", strict[k], tolerant[k]] for k in strict], ("", "Hard", "Hard or soft")
    )


def _values(values: dict[str, Any] | None) -> str:
    rows = []
    for key, value in (values or {}).items():
        if key == "truth":
            rows += [[f"truth: {_words(name)}", setting] for name, setting in value.items()]
        elif isinstance(value, dict) and value:
            rows.append(
                [
                    _words(key),
                    ", ".join(f"{_words(name)} {shown(part)}" for name, part in value.items()),
                ]
            )
        elif value not in (None, {}):
            rows.append([_words(key), value])
    return _table(rows)


def _table(rows: Iterable[Sequence[Any]], headings: Sequence[str] = ()) -> str:
    lines = ["".join(f"<td>{escape(shown(cell))}</td>" for cell in row) for row in rows]
    head = ["".join(f"<th>{heading}</th>" for heading in headings)] if headings else []
    return (
        "<table>" + "".join(f"<tr>{line}</tr>" for line in head + lines) + "</table>"
        if lines
        else ""
    )


def _pair(example: examples.Example, images: dict[tuple[int, int], bytes]) -> str:
    sides = []
    for role, shot in (("Query", example.query), ("Match", example.match)):
        seconds, nanoseconds = divmod(shot.stamp_ns, 10**9)
        label = f"{role}: {'map ' * shot.in_map}frame {shot.frame}, {seconds}.{nanoseconds // 10**6:03d} s"
        jpeg = None if shot.in_map else images.get((shot.stamp_ns, shot.camera))
        sides.append(
            f"<figure>{_image(jpeg, 'jpeg', label) if jpeg else ''}<figcaption>{label}</figcaption></figure>"
        )
    return f'<div><b>{escape(example.reason)}</b><div class="pair">{"".join(sides)}</div></div>'


def _plot(title: str, png: bytes | None) -> str:
    return _part(title, _image(png, "png", title) if png else "")


def _image(data: bytes, kind: str, description: str) -> str:
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{b64encode(data).decode()}">'


def _part(title: str, content: str) -> str:
    return f"<section><h3>{escape(title)}</h3>{content}</section>" if content else ""


def _grid(*parts: str) -> str:
    return f'<div class="grid">{"".join(parts)}</div>'


def _words(key: str) -> str:
    return key.replace("_", " ")
