"""Scores a run, and writes metrics.json and report.html."""

import json
from pathlib import Path
from typing import Any

from vpr_ros.evaluation.metrics import compute_metrics
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.run import DEFAULT_EXCLUDE_RECENT_S, Run, read_run
from vpr_ros.evaluation.scoring import Scoring
from vpr_ros.evaluation.truth_loading import truth_for
from vpr_ros.io.options import Recording
from vpr_ros.io.output_folder import SCORE_FILES, OutputFolder


def evaluate_run(
    run_dir: Path,
    truth_spec: str,
    options: TruthOptions | None = None,
    recording: Recording | None = None,
) -> dict[str, Any]:
    """Score a run folder in place. Without the recording, the report has no images."""
    run = read_run(run_dir)
    out = OutputFolder(run_dir, SCORE_FILES, [truth_spec])
    return evaluate(run, truth_spec, options or TruthOptions(), recording, out)


def evaluate(
    run: Run,
    truth_spec: str,
    options: TruthOptions,
    recording: Recording | None,
    out: OutputFolder | None,
) -> dict[str, Any]:
    """The metrics of a run. With `out`, they and the report are also written there."""
    path = None
    camera_frame = ""
    if recording is not None:
        path = recording.path
        camera_frame = _first_camera_frame(recording)
    elif run.info.get("input"):
        path = Path(str(run.info["input"]))
    truth = truth_for(truth_spec, run.frames, path, options, camera_frame)

    exclude_recent_s = options.exclude_recent_s
    if exclude_recent_s is None:
        exclude_recent_s = run.info.get("exclude_recent_s", DEFAULT_EXCLUDE_RECENT_S)
    scoring = Scoring(run, truth, exclude_recent_s)
    metrics = compute_metrics(scoring)

    if out is not None:
        metrics["report"] = str(out.path / "report.html")
        _write(out, scoring, metrics, recording)
    return metrics


def _first_camera_frame(recording: Recording) -> str:
    """The tf frame of camera 0, or "" if that camera has no image."""
    for frame in recording.frames():
        if frame.camera == 0:
            return frame.frame_id
    return ""


def _write(
    out: OutputFolder, scoring: Scoring, metrics: dict[str, Any], recording: Recording | None
) -> None:
    from vpr_ros.evaluation.report import render_report  # Matplotlib is slow to import

    with out.replacing() as folder:
        text = json.dumps(metrics, indent=2, allow_nan=False)
        (folder / "metrics.json").write_text(text + "\n", "utf-8")
        html = render_report(scoring, metrics, recording)
        (folder / "report.html").write_text(html, "utf-8", errors="replace")
