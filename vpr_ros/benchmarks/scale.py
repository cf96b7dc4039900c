"""The whole pipeline in ever larger maps."""

import itertools
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from vpr_ros.benchmarks import distractors
from vpr_ros.benchmarks.common import Setup, in_new_process, memory_mb, print_table, spread
from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.execution.libraries import tune_process
from vpr_ros.features.describer import Describer
from vpr_ros.io.recording import open_recording
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.maps.place_map import PlaceMap

_FRAMES = 200


def run(setup: Setup) -> None:
    print(
        f"\nThe pipeline maps the first {_FRAMES} frames of the first input into a map of distractors."
    )
    header = [
        "Keyframes",
        "Open, s",
        "Frame, ms",
        "Against 1,000",
        "Peak MB",
        "KB for each further keyframe",
    ]
    print_table(header, _grow(setup, setup.keyframes or 100_000))


def _grow(setup: Setup, limit: int) -> Iterator[list[object]]:
    results = distractors.real_keyframes(setup)
    real = [result.view for result in results if result.view]
    descriptors = itertools.chain.from_iterable(
        distractors.descriptors(np.array([r.descriptor for r in results]))
    )
    views, signature = distractors.views(real), Describer(setup.config).signature
    large, small, trial = (setup.scratch / f"{name}.vpr" for name in ("large", "small", "trial"))
    for size in sorted({min(size, limit) for size in (1000, 10_000, 100_000, limit)}):
        with closing(PlaceMap(replace(setup.config, map_path=str(large)), signature)) as places:
            session = places.file.add_session(size, "distractors")
            for number in range(len(places.keyframes), size):
                places.add(
                    Keyframe(number, session, 0, "", number, float(number)),
                    next(views),
                    next(descriptors),
                )
                places.update_tree()
        del places
        if not small.exists():
            shutil.copy(large, small)
        measured = []
        for source in (large, small):  # back to back, so that both meet the same machine
            shutil.copy(source, trial)
            measured.append(
                in_new_process(
                    _map, replace(setup.config, map_path=str(trial)), next(iter(setup.recordings))
                )
            )
        (open_s, times, peak_mb), (_, baseline, baseline_mb) = measured
        ratio = f"{np.median(times) / np.median(baseline):.2f}"
        each_kb = f"{1024 * (peak_mb - baseline_mb) / (size - 1000):.1f}" if size > 1000 else "-"
        yield [size, f"{open_s:.1f}", spread(times), ratio, round(peak_mb), each_kb]


def _map(config: Config, path: Path) -> tuple[float, list[float], float]:
    tune_process()
    started = time.perf_counter()
    with LoopDetector(**asdict(config)) as detector:
        open_s = time.perf_counter() - started
        results = map(detector.process, itertools.islice(open_recording(path).frames(), _FRAMES))
        return open_s, [result.ms for result in results if result.keyframe], memory_mb(kind="VmHWM")
