"""Time a frame, beside the plain implementation and RTAB-Map on the same frames."""

import importlib.util
import re
import shutil
import subprocess
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np

from vpr_ros.benchmarks.common import Setup, memory_mb, print_table, spread
from vpr_ros.benchmarks.stream import run_with_node
from vpr_ros.config import Config
from vpr_ros.core.frame import Frame
from vpr_ros.io.results import STAGES
from vpr_ros.loop_detector import LoopDetector

_ROUNDS = (
    4  # The contestants take turns, so that a busy spell on a shared machine does not hit just one.
)


def run(setup: Setup) -> None:
    for path, recording in setup.recordings.items():
        frames = list(recording.frames())
        folder = setup.scratch / "images"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for number, frame in enumerate(frames, 1):
            cv2.imwrite(str(folder / f"{number}.png"), frame.image())
        plain = replace(setup.config, device="cpu", precision="float32")
        runs: dict[str, list[dict[str, float]]] = {"default": [], "plain": [], "RTAB-Map": []}
        for _ in range(_ROUNDS):
            runs["RTAB-Map"] += _rtabmap(folder)
            times, sizes = _time(setup.config, frames, serial=False)
            runs["default"] += times
        runs["plain"] += _time(plain, frames, serial=True)[0]

        print(
            f"\n{path.name}: median / 99th percentile in ms, over keyframes. features and tree run during describe."
        )
        rows = [
            [
                stage,
                *(
                    spread([times[stage] for times in run if stage in times])
                    for run in runs.values()
                ),
            ]
            for stage in (*STAGES, "total")
        ]
        print_table(["Stage", *runs], rows)
        medians = {
            name: np.median([times["total"] for times in run]) for name, run in runs.items() if run
        }
        print(
            "\n"
            + ", ".join(
                f"{medians['default'] / medians[n]:.2f} times {n}"
                for n in medians
                if n != "default"
            )
        )
        print(sizes)
    if importlib.util.find_spec("rclpy"):
        run_with_node("latency", setup, frames)


def _time(config: Config, frames: list[Frame], serial: bool) -> tuple[list[dict[str, float]], str]:
    with LoopDetector(**asdict(config)) as detector:
        detector.pipeline.second_core.is_available &= not serial
        times = [
            {**result.stage_ms, "total": result.ms}
            for result in map(detector.process, frames)
            if result.keyframe
        ]
        detector.places.file.database.commit()
        disk_kb = (
            detector.places.file.database.size_bytes / 1e3 / max(len(detector.places.viewed), 1)
        )
        return (
            times,
            f"{detector.device}; {disk_kb:.0f} KB of disk a keyframe; {memory_mb():.0f} MB in all",
        )


def _rtabmap(folder: Path) -> list[dict[str, float]]:
    """RTAB-Map's own timing of each frame, without reading the image, in appearance-only mode with its defaults."""
    if not (program := shutil.which("rtabmap-console")):
        return []
    log = subprocess.run(
        [program, str(folder)], cwd=folder.parent, capture_output=True, text=True, check=False
    ).stdout
    return [
        {"total": 1e3 * float(seconds)}
        for seconds in re.findall(r"iteration.* time=([\d.]+)s/", log)
    ]
