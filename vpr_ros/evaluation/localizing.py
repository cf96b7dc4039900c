"""Scores a run of `vpr localize` as an operator would, by the new drive's truth alone."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import InputError
from vpr_ros.evaluation.availability import Availability, availability
from vpr_ros.evaluation.frames import Frames, distinct
from vpr_ros.evaluation.metrics import aligned
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.run import Run, read_run
from vpr_ros.evaluation.truth.labels import Track
from vpr_ros.evaluation.truth.loading import truth_for
from vpr_ros.io.options import Recording
from vpr_ros.io.output_folder import SCORE_FILES, OutputFolder

# The truth is taken to be in another frame if the median error is above this, and a rigid fit
# takes away all but this share of it.
_OTHER_FRAME_M = 1.0
_OTHER_FRAME_SHARE = 0.3


@dataclass(frozen=True)
class Scored:
    """Each array has a row for each localized keyframe with a pose and a true position."""

    availability: Availability
    times_s: np.ndarray  # from the first image
    misses_m: np.ndarray  # (N, 3)
    offset_m: float | None  # the median miss before a rigid fit, if one was made
    notes: list[str]

    @property
    def errors_m(self) -> np.ndarray:
        return np.linalg.norm(self.misses_m, axis=1)

    def metrics(self) -> dict[str, Any]:
        """A jump is how far the pose moves between two fixes, beyond the robot's true motion."""
        jumps_m = np.linalg.norm(np.diff(self.misses_m, axis=0), axis=1)
        return {
            "localized_share": round(self.availability.share, 4),
            "longest_outage_s": round(self.availability.longest_outage_s, 2),
            "median_error_m": _percentile(self.errors_m, 50),
            "p95_error_m": _percentile(self.errors_m, 95),
            "largest_error_m": _percentile(self.errors_m, 100),
            "largest_jump_m": _percentile(jumps_m, 100),
            "fitted_offset_m": self.offset_m,
            "scored_poses": len(self.times_s),
            "outages_s": self.availability.outages_s.round(2).tolist(),
            "notes": self.notes,
        }


def _percentile(values: np.ndarray, percent: float) -> float | None:
    return round(float(np.percentile(values, percent)), 3) if len(values) else None


def true_track(spec: str, recording: Recording, options: TruthOptions) -> Track:
    """Raises InputError if it has no positions for the recording's images."""
    shots = [(frame.stamp_ns, frame.frame_id) for frame in recording.frames() if frame.camera == 0]
    stamps_ns = distinct(np.array([stamp_ns for stamp_ns, _ in shots], np.int64))
    camera_frame = shots[0][1] if shots else ""
    truth = truth_for(spec, Frames(stamps_ns, stamps_ns), recording.path, options, camera_frame)
    if truth.track is None:
        raise InputError(f"truth {spec} has no positions: give the drive's trajectory")
    return truth.track


def scored(run: Run, track: Track) -> Scored:
    notes = list(track.notes)
    stamps_ns = np.zeros(0, np.int64)
    positions = np.zeros((0, 3))
    if run.localization:
        is_localized = run.localization.states == "localized"
        stamps_ns = run.frames.queries[run.localization.queries[is_localized]]
        positions = run.localization.positions[is_localized]
    true_positions = track.positions_at(stamps_ns)
    is_known = np.isfinite(positions + true_positions).all(axis=1)
    if not is_known.all():
        notes.append(f"{np.sum(~is_known)} fixes have no pose in the map, or no true position")

    misses_m = (positions - true_positions)[is_known]
    offset_m = None
    fitted = aligned(positions[is_known], true_positions[is_known])
    if fitted is not None:
        fitted_misses_m = fitted - true_positions[is_known]
        before_m, after_m = np.median(np.linalg.norm([misses_m, fitted_misses_m], axis=2), axis=1)
        if before_m > _OTHER_FRAME_M and after_m < _OTHER_FRAME_SHARE * before_m:
            misses_m = fitted_misses_m
            offset_m = round(float(before_m), 3)
            notes.append(
                f"the poses lie {before_m:.1f} m from the truth, which is taken to be in another "
                "frame than the map: the errors are those after a rigid fit. If the frames are "
                "one, the robot was that far from where it thought"
            )
    times_s = (stamps_ns[is_known] - run.frames.queries.min()) / NS_PER_S
    return Scored(availability(run), times_s, misses_m, offset_m, notes)


def evaluate_localization(run_dir: Path, track: Track) -> dict[str, Any]:
    """Writes metrics.json and report.html into the run's folder."""
    from vpr_ros.evaluation.pages.localization_page import render  # Matplotlib is slow to import

    run = read_run(run_dir)
    result = scored(run, track)
    metrics = {"input": run.info["input"], **result.metrics()}
    metrics["sensor_notes"] = run.info.get("notes", [])
    with OutputFolder(run_dir, SCORE_FILES).replacing() as folder:
        (folder / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n", "utf-8")
        html = render(metrics, result.times_s, result.errors_m)
        (folder / "report.html").write_text(html, "utf-8", errors="replace")
    return metrics
