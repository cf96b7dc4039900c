"""The whole pipeline in ever larger maps."""

import itertools
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import distractors
from benchmarks.sizes import in_new_process, sizes_up_to
from vpr_ros.bench.harness import KB_PER_MB, Setup, memory_mb, print_table, spread
from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.libraries import tune_process
from vpr_ros.features.describer import Describer
from vpr_ros.io.recording import open_recording
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.maps.place_map import PlaceMap

_FRAMES = 200  # real frames that are timed in each map
_SMALLEST = 1000  # keyframes of the map that the others are compared with
_SIZES = (_SMALLEST, 10_000, 100_000)  # keyframes; each gives a row
_DEFAULT_KEYFRAMES = 100_000


@dataclass(frozen=True)
class _Measurement:
    open_s: float
    keyframe_ms: list[float]
    peak_mb: float


class _DistractorMap:
    """A map file that grows by keyframes of places that do not exist."""

    def __init__(self, setup: Setup, path: Path) -> None:
        real = distractors.real_keyframes(setup)
        blocks = distractors.descriptors(distractors.descriptors_of(real))
        self._descriptors = itertools.chain.from_iterable(blocks)
        self._views = distractors.views(distractors.views_of(real))
        self._signature = Describer(setup.config).signature
        self._config = replace(setup.config, map_path=str(path))

    def grow_to(self, size: int) -> None:
        with closing(PlaceMap(self._config, self._signature)) as places:
            session = places.file.add_session(uid=size, robot="distractors")
            for number in range(len(places.keyframes), size):
                keyframe = Keyframe(
                    number, session, camera=0, frame_id="", stamp_ns=number, travel=float(number)
                )
                places.add(keyframe, next(self._views), next(self._descriptors))
                places.update_tree()


def run(setup: Setup) -> None:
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
    print_table(header, _grow(setup, setup.keyframes or _DEFAULT_KEYFRAMES))


def _grow(setup: Setup, limit: int) -> Iterator[list[object]]:
    large_path = setup.scratch / "large.vpr"
    small_path = setup.scratch / "small.vpr"
    large_map = _DistractorMap(setup, large_path)

    for size in sizes_up_to(limit, [*_SIZES, limit]):
        large_map.grow_to(size)
        if not small_path.exists():
            shutil.copy(large_path, small_path)

        # Back to back, so that both meet the same load on the machine.
        large = _measure_copy(setup, large_path)
        small = _measure_copy(setup, small_path)
        yield _row(size, large, small)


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
