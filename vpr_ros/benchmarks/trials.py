"""The runs on which deciding is fitted and judged, and their recorded measurements."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from vpr_ros.benchmarks import aisles, stress, traps
from vpr_ros.benchmarks.variations import VARIATIONS, VARIED_UP_TO, Shot, with_random_holes
from vpr_ros.config import Config
from vpr_ros.decision import replay
from vpr_ros.decision.measurements import Measurements
from vpr_ros.loop_detector import LoopDetector

AS_RECORDED = "as recorded"
_WAREHOUSE = "warehouse"

_VARIATIONS = ("reversed", "thinned", "holes", "darkened", "blurred", "rolled")
_FRAMES_WITH_HOLES = 1200  # in all the trials with random holes of one sequence
_MAX_HOLE_TRIALS = 6
_TRAPS_EACH = 2  # posters, and leaders
_PICTURE_FRAME = 10  # of another sequence, which serves as a poster or a leader
# Identical aisles can be told apart only by odometry at the first visit, and later by the way in.
_DRIVES = {
    "identical aisles": aisles.Drive((0, 1, 2, 3, 0, 1, 2, 3), 0.0, odometry_share=0.55),
    "similar aisles": aisles.Drive((0, 1, 2, 3, 2, 1, 0, 1), 0.3, odometry_share=0.55, seed=1),
    "different aisles": aisles.Drive((0, 1, 2, 3, 0, 1), 0.7, odometry_share=0.0, seed=2),
}


@dataclass(frozen=True)
class Trial:
    environment: str
    kind: str
    shots: Callable[[], list[Shot]]
    seed: int = 0
    borrows_from: tuple[str, ...] = ()  # other environments whose images it shows

    @property
    def name(self) -> str:
        return f"{self.environment}-{self.kind}-{self.seed}".replace(" ", "_")


@dataclass(frozen=True)
class Recorded:
    trial: Trial
    queries: list[Measurements]
    is_right: list[np.ndarray]  # for each query: which candidates may be matched
    is_revisit: list[bool]  # for each query: whether one must be


def trials_of(sequences: dict[str, list[Shot]], pairs: stress.PairsBySequence) -> list[Trial]:
    """The warehouse's truth is added to `pairs`."""
    trials: list[Trial] = []
    for name, shots in sequences.items():
        trials += _varied(name, shots)
    trials += _trapped(sequences)
    for kind, plan in _DRIVES.items():
        shots, pairs[kind] = aisles.drive(kind, plan)
        trials.append(Trial(_WAREHOUSE, kind, shots.copy))
    return trials


def _varied(name: str, shots: list[Shot]) -> Iterator[Trial]:
    yield Trial(name, AS_RECORDED, shots.copy)
    kinds = _VARIATIONS if len(shots) <= VARIED_UP_TO else ()
    for kind in kinds:
        yield Trial(name, kind, functools.partial(VARIATIONS[kind], shots))
    for seed in range(np.clip(_FRAMES_WITH_HOLES // len(shots), 1, _MAX_HOLE_TRIALS)):
        yield Trial(name, "holes", functools.partial(with_random_holes, shots, seed), seed + 1)


def _trapped(sequences: dict[str, list[Shot]]) -> Iterator[Trial]:
    names = [name for name, shots in sequences.items() if len(shots) >= traps.MIN_FRAMES]
    seeds = itertools.count()
    for position, name in enumerate(names):
        shots = sequences[name]
        yield Trial(name, "slow", functools.partial(traps.slow, shots, next(seeds)))
        yield Trial(name, "stale frames", functools.partial(traps.stale_frames, shots, next(seeds)))

        others = names[position + 1 :] + names[:position]
        for route, source in list(itertools.pairwise(others))[:_TRAPS_EACH]:
            seed = next(seeds)
            picture = sequences[source][_PICTURE_FRAME].frame.image()
            poster = functools.partial(traps.poster, shots, sequences[route], picture, seed)
            leader = functools.partial(traps.leader, shots, picture, seed)
            yield Trial(name, "poster", poster, seed, borrows_from=(route, source))
            yield Trial(name, "leader", leader, seed, borrows_from=(source,))


def recorded(trial: Trial, config: Config, pairs: stress.PairsBySequence, folder: Path) -> Recorded:
    """Runs the detector, unless the folder holds this trial's measurements already."""
    shots = trial.shots()
    path = folder / f"{trial.name}.npz"
    if not path.exists():
        with LoopDetector(**asdict(config)) as detector:
            results = (detector.process(shot.frame) for shot in shots)
            replay.save([result.measurements for result in results if result.measurements], path)

    queries = replay.load(path)
    shot_at = {shot.frame.stamp_ns: shot for shot in shots}
    is_right = []
    for query in queries:
        matches = [shot_at[stamp_ns] for stamp_ns in query.pairs["stamp_ns"].tolist()]
        verdicts = [stress.may_match(shot_at[query.stamp_ns], match, pairs) for match in matches]
        is_right.append(np.array(verdicts, bool))

    # At a crawl, the keyframes just passed are old enough by the clock, but are no revisits.
    revisits = stress.revisits_of(shots, pairs, config.exclude_recent_s)
    is_revisit = [query.stamp_ns in revisits and trial.kind != "slow" for query in queries]
    return Recorded(trial, queries, is_right, is_revisit)
