"""The whole pipeline, and the commands, in ever larger maps."""

import itertools
import shutil
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import commands
from benchmarks.distractor_maps import DistractorMaps
from benchmarks.sizes import in_new_process, sizes_up_to
from vpr_ros.bench.harness import KB_PER_MB, Setup, memory_mb, print_table, spread
from vpr_ros.config import Config
from vpr_ros.core.libraries import tune_process
from vpr_ros.io.recording import open_recording
from vpr_ros.loop_detector import LoopDetector

_FRAMES = 200  # real frames that are timed in each map
_SMALLEST = 1000  # keyframes of the map that the others are compared with
_SIZES = (_SMALLEST, 10_000, 100_000)  # keyframes; each gives a row
_DEFAULT_KEYFRAMES = 100_000


@dataclass(frozen=True)
class _Measurement:
    open_s: float
    keyframe_ms: list[float]
    peak_mb: float


def run(setup: Setup) -> None:
    maps = DistractorMaps(setup)
    limit = setup.keyframes or _DEFAULT_KEYFRAMES
    paths = {size: setup.scratch / f"{size}.vpr" for size in sizes_up_to(limit, [*_SIZES, limit])}
    for size, path in paths.items():
        maps.write(path, size)

    print(
        f"\nThe pipeline maps the first {_FRAMES} frames of the first input "
        "into a map of distractors."
    )
    header = [
        "Keyframes",
        "Open, s",
        "Frame, ms",
        f"Against {_SMALLEST:,}",
        "Peak MB",
        "KB for each further keyframe",
    ]
    # Each large map and the small one go back to back, so that both meet the same load.
    rows = (
        _row(size, _measure_copy(setup, path), _measure_copy(setup, paths[min(paths)]))
        for size, path in paths.items()
    )
    print_table(header, rows)

    print("\nSeconds for a command on each map. The first input is localized, and merged into it.")
    seconds = [commands.seconds_on(path, setup) for path in paths.values()]
    by_name = ([f"`{name}`", *(f"{each[name]:.1f}" for each in seconds)] for name in seconds[0])
    print_table(["Command", *map(str, paths)], by_name)


def _row(size: int, large: _Measurement, small: _Measurement) -> list[object]:
    ratio = np.median(large.keyframe_ms) / np.median(small.keyframe_ms)
    kb_each = "-"
    if size > _SMALLEST:
        extra_kb = KB_PER_MB * (large.peak_mb - small.peak_mb)
        kb_each = f"{extra_kb / (size - _SMALLEST):.1f}"
    return [
        size,
        f"{large.open_s:.1f}",
        spread(large.keyframe_ms),
        f"{ratio:.2f}",
        round(large.peak_mb),
        kb_each,
    ]


def _measure_copy(setup: Setup, map_path: Path) -> _Measurement:
    """The real frames go into a copy, so that the map stays free of them."""
    trial_path = setup.scratch / "trial.vpr"
    shutil.copy(map_path, trial_path)
    config = replace(setup.config, map_path=str(trial_path))
    return in_new_process(_measure, config, setup.first_input)


def _measure(config: Config, input_path: Path) -> _Measurement:
    tune_process()
    started_s = time.perf_counter()
    with LoopDetector(**asdict(config)) as detector:
        open_s = time.perf_counter() - started_s

        frames = itertools.islice(open_recording(input_path).frames(), _FRAMES)
        results = map(detector.process, frames)
        keyframe_ms = [result.ms for result in results if result.keyframe]
        return _Measurement(open_s, keyframe_ms, peak_mb=memory_mb(kind="VmHWM"))
