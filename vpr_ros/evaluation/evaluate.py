"""Scores a run, and writes metrics.json and report.html."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.evaluation.image_sets import ImageSets
from vpr_ros.evaluation.metrics import compute_metrics
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.run import DEFAULT_EXCLUDE_RECENT_S, Run, read_run
from vpr_ros.evaluation.scoring import Scoring
from vpr_ros.evaluation.truth.labels import PairTruth
from vpr_ros.evaluation.truth.loading import truth_for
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
    database: Recording | None = None,
) -> dict[str, Any]:
    """The metrics of a run. With `out`, they and the report are also written there.

    `database` has the matched images, if `recording` has only the queries.
    """
    path = None
    camera_frame = ""
    if recording is not None:
        path = recording.path
        camera_frame = _first_camera_frame(recording)
    elif run.info.get("input"):
        path = Path(str(run.info["input"]))
    truth = truth_for(
        truth_spec, run.frames, path, options, camera_frame, database.path if database else None
    )

    exclude_recent_s = options.exclude_recent_s
    if exclude_recent_s is None:
        exclude_recent_s = run.info.get("exclude_recent_s", DEFAULT_EXCLUDE_RECENT_S)
    scoring = Scoring(run, truth, exclude_recent_s)
    metrics = compute_metrics(scoring)

    if out is not None:
        metrics["report"] = str(out.path / "report.html")
        _write(out, scoring, metrics, recording, database)
    return metrics


def report_without_truth(run: Run, sets: ImageSets, out: OutputFolder) -> Path:
    """Writes the report of a retrieval, and returns its path."""
    from vpr_ros.evaluation.pages.report import render_unscored

    truth = PairTruth(run.frames, "none", hard=np.empty((0, 2), np.int64))
    truth.known_database = 0
    html = render_unscored(Scoring(run, truth, exclude_recent_s=0), sets.queries, sets.database)
    with out.replacing() as folder:
        (folder / "report.html").write_text(html, "utf-8", errors="replace")
    return out.path / "report.html"


def _first_camera_frame(recording: Recording) -> str:
    """The tf frame of camera 0, or "" if that camera has no image."""
    for frame in recording.frames():
        if frame.camera == 0:
            return frame.frame_id
    return ""


def _write(
    out: OutputFolder,
    scoring: Scoring,
    metrics: dict[str, Any],
    recording: Recording | None,
    database: Recording | None,
) -> None:
    from vpr_ros.evaluation.pages.report import render_report  # Matplotlib is slow to import

    with out.replacing() as folder:
        text = json.dumps(metrics, indent=2, allow_nan=False)
        (folder / "metrics.json").write_text(text + "\n", "utf-8")
        html = render_report(scoring, metrics, recording, database)
        (folder / "report.html").write_text(html, "utf-8", errors="replace")
