"""What the detector costs at camera rate, for each second of video."""

import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace

from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.config import Config
from vpr_ros.core.closure import Closure
from vpr_ros.core.durations import to_seconds
from vpr_ros.core.frame import Frame
from vpr_ros.core.sizes import BYTES_PER_MB
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.simulation import World
from vpr_ros.simulation.video import is_false, loop_video, parked_video

_SPEEDS_M_S = (0.05, 0.5, 2.0)
_LAPS = 1.25
_EXCLUDE_RECENT_S = 10.0  # The fastest lap takes only 17 s.
_PARKED_S = 120
_S_PER_HOUR = 3600


@dataclass(frozen=True)
class _Cost:
    duration_s: float  # of the video
    processor_s: float  # with reading and decoding, and without start-up
    disk_bytes: int
    matched: int
    stored: int
    closures: list[Closure]


def run(setup: Setup) -> None:
    print("\nThe inputs. With keyframe_novelty 0, each frame that has changed is stored.")
    header = ["Input", "keyframe_novelty", "Matched a second", "Stored a second"]
    print_table([*header, "Share of a core", "MB an hour", "Closures"], _recordings(setup))

    world = World()
    print(f"\n{_LAPS} simulated laps at 30 Hz, with exclude_recent_s {_EXCLUDE_RECENT_S:g}.")
    header = ["m/s", "Frames", "Matched", "Stored", "Closures", "False"]
    print_table(header, _loops(setup, world))

    print(f"\nParked before a simulated screen for {_PARKED_S} s.")
    print_table(["Odometry", "Matched", "Stored"], _stops(setup, world))


def _recordings(setup: Setup) -> Iterator[list[object]]:
    configs = [setup.config, replace(setup.config, keyframe_novelty=0.0)]
    for (path, recording), config in itertools.product(setup.recordings.items(), configs):
        cost = _measure(setup, config, recording.frames())
        seconds = cost.duration_s or float("nan")
        yield [
            path.name,
            config.keyframe_novelty,
            cost.matched / seconds,
            cost.stored / seconds,
            cost.processor_s / seconds,
            f"{cost.disk_bytes / BYTES_PER_MB * _S_PER_HOUR / seconds:.0f}",
            len(cost.closures),
        ]


def _loops(setup: Setup, world: World) -> Iterator[list[object]]:
    config = replace(setup.config, exclude_recent_s=_EXCLUDE_RECENT_S)
    for speed_m_s in _SPEEDS_M_S:
        frames, truth = loop_video(world, speed_m_s, _LAPS)
        cost = _measure(setup, config, frames)
        false = sum(is_false(closure, truth) for closure in cost.closures)
        yield [speed_m_s, len(frames), cost.matched, cost.stored, len(cost.closures), false]


def _stops(setup: Setup, world: World) -> Iterator[list[object]]:
    frames = list(parked_video(world, _PARKED_S))
    bare = [Frame(frame.stamp_ns, frame.image) for frame in frames]
    for odometry, video in (("still", frames), ("none", bare)):
        cost = _measure(setup, setup.config, video)
        yield [odometry, cost.matched, cost.stored]


def _measure(setup: Setup, config: Config, frames: Iterable[Frame]) -> _Cost:
    path = setup.scratch / "video.vpr"
    stamps_ns = []
    closures = []
    with LoopDetector(**asdict(replace(config, map_path=str(path)))) as detector:
        started_s = time.process_time()
        for frame in frames:
            closures += detector.process(frame).closures
            stamps_ns.append(frame.stamp_ns)
        processor_s = time.process_time() - started_s

    disk_bytes = path.stat().st_size
    path.unlink()
    return _Cost(
        duration_s=to_seconds(max(stamps_ns) - min(stamps_ns)),
        processor_s=processor_s,
        disk_bytes=disk_bytes,
        matched=len(detector.places.keyframes),
        stored=len(detector.places.viewed),
        closures=closures,
    )
