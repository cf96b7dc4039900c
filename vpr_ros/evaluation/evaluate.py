"""Scores a run, and writes metrics.json and report.html."""

import json
from pathlib import Path
from typing import Any

from vpr_ros.evaluation.metrics import compute_metrics
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.run import DEFAULT_EXCLUDE_RECENT_S, Run, read_run
from vpr_ros.evaluation.scoring import Scoring
from vpr_ros.evaluation.truth_loading import truth_for
from vpr_ros.io.output_folder import SCORE_FILES, OutputFolder
from vpr_ros.io.recording import Recording


def evaluate_run(
    run_dir: Path,
    truth_spec: str,
    options: TruthOptions | None = None,
    recording: Recording | None = None,
) -> dict[str, Any]:
    """Without the recording, the report has no images."""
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
    path, camera_frame = None, ""
    if recording is not None:
        path, camera_frame = (
            recording.path,
            next((f.frame_id for f in recording.frames() if not f.camera), ""),
        )
    elif run.info.get("input"):
        path = Path(str(run.info["input"]))
    truth = truth_for(truth_spec, run.frames, path, options, camera_frame)
    exclude_recent_s = options.exclude_recent_s
    if exclude_recent_s is None:
        exclude_recent_s = run.info.get("exclude_recent_s", DEFAULT_EXCLUDE_RECENT_S)
    scoring = Scoring(run, truth, exclude_recent_s)
    metrics = compute_metrics(scoring)
    if out is not None:
        from vpr_ros.evaluation.report import render_report  # Matplotlib is slow to import

        metrics["report"] = str(out.path / "report.html")
        with out.replacing() as folder:
            (folder / "metrics.json").write_text(
                json.dumps(metrics, indent=2, allow_nan=False) + "\n", "utf-8"
            )
            (folder / "report.html").write_text(
                render_report(scoring, metrics, recording), "utf-8", errors="replace"
            )
    return metrics
