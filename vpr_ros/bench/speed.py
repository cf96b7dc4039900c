"""Time a frame, beside the plain implementation and RTAB-Map on the same frames."""

import importlib.util
import re
import shutil
import subprocess
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from vpr_ros.bench.harness import MS_PER_S, Setup, memory_mb, print_table, spread, time_call
from vpr_ros.bench.stream import run_with_node
from vpr_ros.config import Config
from vpr_ros.core.frame import Frame
from vpr_ros.io.results import STAGES
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.tools.offline import OfflineRun

# The default settings and RTAB-Map take turns, so that a busy spell on a shared machine does not
# hit just one.
_ROUNDS = 4
_BYTES_PER_KB = 1e3
_TOTAL = "Keyframe"
_PROCESSOR = "Its processor time"  # of all threads together

# One keyframe's milliseconds in each stage, as _TOTAL, and as _PROCESSOR.
StageTimes = dict[str, float]


@dataclass(frozen=True)
class _Measurement:
    times: list[StageTimes]
    resources: str  # the device, disk and memory, as a line for the user


def run(setup: Setup) -> None:
    columns = []
    for recording in setup.recordings.values():
        frames = list(recording.frames())
        column, resources = _compare(setup, frames)
        columns.append(column)

    print("\nIn ms. A keyframe's stages follow each other, but features and tree run in describe.")
    header = ["", *(path.name for path in setup.recordings)]
    print_table(header, ([name, *(each.get(name) for each in columns)] for name in columns[0]))
    print(f"\nOn the last input: {resources}")
    if importlib.util.find_spec("rclpy"):
        run_with_node("latency", setup, frames)


def _compare(setup: Setup, frames: list[Frame]) -> tuple[dict[str, str], str]:
    """The table's cells by the names of their rows, and the line on resources."""
    folder = setup.scratch / "images"
    _write_images(folder, frames)

    times = []
    rtabmap_ms = []
    replays_ms = []
    for _ in range(_ROUNDS):
        rtabmap_ms += _time_rtabmap(folder)
        default = _measure(setup.config, frames, serial=False)
        times += default.times
        replays_ms.append(_replay_ms(setup.config, frames))
    all_cores = setup.config.thread_count() + 1  # The network leaves one to the local features.
    plain_config = replace(setup.config, device="cpu", precision="float32", threads=all_cores)
    plain = _measure(plain_config, frames, serial=True)

    cells = {stage: spread(_stage_ms(times, stage)) for stage in (*STAGES, _TOTAL, _PROCESSOR)}
    del cells["decode"]  # It was done beforehand.
    cells["Plain keyframe"] = spread(_stage_ms(plain.times, _TOTAL))
    cells["Replay, for each frame"] = f"{np.median(replays_ms):.1f}"
    if rtabmap_ms:
        of_keyframe = np.median(_stage_ms(times, _TOTAL)) / np.median(rtabmap_ms)
        cells["RTAB-Map"] = spread(rtabmap_ms)
        cells["Keyframe over RTAB-Map's median"] = f"{of_keyframe:.2f}"
        cells["Replay over RTAB-Map's mean"] = f"{np.median(replays_ms) / np.mean(rtabmap_ms):.2f}"
    return cells, default.resources


def _replay_ms(config: Config, frames: list[Frame]) -> float:
    with LoopDetector(**asdict(config)) as detector:
        _, ms = time_call(OfflineRun(detector).feed, frames)
    return ms / len(frames)


def _write_images(folder: Path, frames: list[Frame]) -> None:
    """For RTAB-Map, which reads numbered files."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number, frame in enumerate(frames, start=1):
        cv2.imwrite(str(folder / f"{number}.png"), frame.image())


def _stage_ms(times: list[StageTimes], stage: str) -> list[float]:
    return [of_keyframe[stage] for of_keyframe in times if stage in of_keyframe]


def _measure(config: Config, frames: list[Frame], serial: bool) -> _Measurement:
    """With `serial`, the local features wait for the network instead of using a second core."""
    with LoopDetector(**asdict(config)) as detector:
        if serial:
            detector.pipeline.second_core.is_available = False

        times = []
        for frame in frames:
            decoded = _decoded(frame)
            started_s = time.process_time()
            result = detector.process(decoded)
            processor_ms = MS_PER_S * (time.process_time() - started_s)
            if result.keyframe:
                times.append({**result.stage_ms, _TOTAL: result.ms, _PROCESSOR: processor_ms})

        database = detector.places.file.database
        database.commit()
        keyframe_count = max(len(detector.places.viewed), 1)
        disk_kb = database.size_bytes / _BYTES_PER_KB / keyframe_count
        resources = (
            f"{detector.device}; {disk_kb:.0f} KB of disk a keyframe; {memory_mb():.0f} MB in all"
        )
        return _Measurement(times, resources)


def _decoded(frame: Frame) -> Frame:
    """So that decoding its image is not counted."""
    image = frame.image()
    return replace(frame, image=lambda: image)


def _time_rtabmap(folder: Path) -> list[float]:
    """RTAB-Map's own timing of each frame, without reading the image; none if it is not installed.

    It runs in appearance-only mode, with its defaults.
    """
    program = shutil.which("rtabmap-console")
    if not program:
        return []

    finished = subprocess.run(
        [program, str(folder)], cwd=folder.parent, capture_output=True, text=True, check=False
    )
    times_s = re.findall(r"iteration.* time=([\d.]+)s/", finished.stdout)
    return [MS_PER_S * float(seconds) for seconds in times_s]
