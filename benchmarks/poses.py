"""The closures' poses and the corrected path, with all sensors and with one left out."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from benchmarks.accuracy import metrics_of
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.core.frame import Frame
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.tools.offline import OfflineRun

_WITHOUT: dict[str, dict[str, Any]] = {
    "": {},
    "one camera": {"depth": None, "right_image": None, "right_calibration": None},
    "no calibration": {"calibration": None, "right_calibration": None},
}


def run(setup: Setup) -> None:
    header = [
        "Sequence",
        "Metric recall",
        "Median error",
        "Inside the 95% bound: metric; coarse",
        "Path's error, m (odometry's)",
        "False",
    ]
    print_table(header, _rows(setup))


def _rows(setup: Setup) -> Iterator[list[object]]:
    for folder, recording in setup.recordings.items():
        frames = list(recording.frames())
        has_depth = any(frame.depth or frame.right_image for frame in frames)
        for name, dropped in _WITHOUT.items():
            if has_depth or name != "one camera":
                metrics = _metrics(setup, folder, [replace(each, **dropped) for each in frames])
                yield [", ".join(filter(None, [folder.name, name])), *_cells(metrics)]


def _metrics(setup: Setup, folder: Path, frames: list[Frame]) -> dict[str, Any]:
    with LoopDetector(**asdict(setup.config)) as detector:
        offline = OfflineRun(detector, batch=False)
        offline.feed(frames)
        return metrics_of(setup, offline, folder)


def _cells(metrics: dict[str, Any]) -> list[object]:
    pose = metrics["pose"] or {}
    inside = pose.get("inside_95_bound_by_kind") or {}
    counts = metrics["pose_kinds"]
    bounds = [
        "-" if inside.get(kind) is None else f"{inside[kind]:.2f} of {counts[kind]}"
        for kind in ("metric", "coarse")
    ]
    error = "-"
    if counts.get("metric"):
        error = f"{pose['median_error_m']:.3f} m, {pose['median_error_deg']:.2f}°"
    paths = metrics["trajectory"]
    return [
        f"{metrics['metric_recall'] or 0:.2f}",
        error,
        "; ".join(bounds),
        f"{paths['optimized']['rmse_m']:.3f} ({paths['odometry']['rmse_m']:.3f})",
        metrics["false_closures"],
    ]
