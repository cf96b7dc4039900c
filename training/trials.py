"""The runs on which deciding is fitted and judged, and their recorded measurements."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from training import aisles, traps
from training.truth import PairsBySequence, may_match, revisits_of
from training.variations import (
    VARIATIONS,
    VARIED_UP_TO,
    Shot,
    images_only,
    saved_again,
    with_random_holes,
)
from vpr_ros.config import Config
from vpr_ros.filter import replay
from vpr_ros.filter.measurements import Measurements
from vpr_ros.loop_detector import LoopDetector

AS_RECORDED = "as recorded"
IMAGES_ALONE = "images alone"
SAVED_AGAIN = "saved again"
_WAREHOUSE = "warehouse"
# These show the place of another sequence, and are left out of a fit together with it.
_SAME_ENVIRONMENT = {
    "tower_revisited": "tower_floors",
    "tum_video": "tum_fr1_desk",
    "sped_tiny": "night_gallery",
    "short_laps": "rtabmap_samples",
}

_VARIATIONS = ("reversed", "thinned", "holes", "darkened", "blurred", "rolled")
_FRAMES_WITH_HOLES = 1200  # in all the trials with random holes of one sequence
_MAX_HOLE_TRIALS = 6
_TRAPS_EACH = 2  # posters, and leaders
_PICTURE_FRAME = 10  # of another sequence, which serves as a poster or a leader
# These serve only to judge. What was saved again is nearly what was recorded, and no image tells
# such aisles apart.
UNFITTED = (SAVED_AGAIN, "identical aisles", "similar aisles")
# Identical aisles can be told apart only by odometry at the first visit, and later by the way in.
_DRIVES = {
    "identical aisles": aisles.Drive((0, 1, 2, 3, 0, 1, 2, 3), 0.0, odometry_share=0.55),
    "similar aisles": aisles.Drive((0, 1, 2, 3, 2, 1, 0, 1), 0.3, odometry_share=0.55, seed=1),
    "different aisles": aisles.Drive((0, 1, 2, 3, 0, 1), 0.7, odometry_share=0.0, seed=2),
    "drifting in aisles": aisles.Drive((0, 1, 2, 0, 1), 0.7, 1.0, seed=3, is_drifting=True),
}


@dataclass(frozen=True)
class Trial:
    sequence: str
    kind: str
    shots: Callable[[], list[Shot]]
    seed: int = 0
    borrows_from: tuple[str, ...] = ()  # other sequences whose images it shows

    @property
    def name(self) -> str:
        return f"{self.sequence}-{self.kind}-{self.seed}".replace(" ", "_")

    @property
    def environment(self) -> str:
        return _environment_of(self.sequence)

    def shows(self, environment: str) -> bool:
        return environment in map(_environment_of, (self.sequence, *self.borrows_from))


def _environment_of(sequence: str) -> str:
    return _SAME_ENVIRONMENT.get(sequence, sequence)


@dataclass(frozen=True, eq=False)
class Recorded:
    trial: Trial
    queries: list[Measurements]
    is_right: list[np.ndarray]  # for each query: which candidates may be matched
    revisits_ns: frozenset[int]  # the stamps of the frames that must be matched, keyframes or not


def trials_of(sequences: dict[str, list[Shot]], pairs: PairsBySequence) -> list[Trial]:
    """The truth of the warehouse and of the mirror images is added to `pairs`."""
    trials: list[Trial] = []
    for name, shots in sequences.items():
        trials += _varied(name, shots)
        pairs[traps.mirrored_name(name)] = pairs[name]
    trials += _trapped(sequences)
    for kind, plan in _DRIVES.items():
        shots, pairs[kind] = aisles.drive(kind, plan)
        trials.append(Trial(_WAREHOUSE, kind, shots.copy))
    return trials


def _varied(name: str, shots: list[Shot]) -> Iterator[Trial]:
    yield Trial(name, AS_RECORDED, shots.copy)
    if any(shot.frame.calibration or shot.frame.odom_T_base is not None for shot in shots):
        yield Trial(name, IMAGES_ALONE, functools.partial(images_only, shots))
    yield Trial(name, SAVED_AGAIN, functools.partial(saved_again, shots))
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

        yield Trial(name, "mirror image", functools.partial(traps.mirror_image, shots))

        others = names[position + 1 :] + names[:position]
        for route, source in list(itertools.pairwise(others))[:_TRAPS_EACH]:
            seed = next(seeds)
            picture = sequences[source][_PICTURE_FRAME].frame.image()
            poster = functools.partial(traps.poster, shots, sequences[route], picture, seed)
            leader = functools.partial(traps.leader, shots, picture, seed)
            yield Trial(name, "poster", poster, seed, borrows_from=(route, source))
            yield Trial(name, "leader", leader, seed, borrows_from=(source,))


def record(trial: Trial, config: Config, folder: Path) -> None:
    """Runs the detector, unless the folder holds this trial's measurements already."""
    path = folder / f"{trial.name}.npz"
    if path.exists():
        return
    with LoopDetector(**asdict(config)) as detector:
        results = (detector.process(shot.frame) for shot in trial.shots())
        queries = [result.measurements for result in results if result.measurements]
    draft = path.with_suffix(".draft.npz")  # A run that is interrupted leaves no half of a file.
    replay.save(queries, draft)
    draft.replace(path)


def recorded(trial: Trial, config: Config, pairs: PairsBySequence, folder: Path) -> Recorded:
    """What `record` has left in the folder, with its truth."""
    shots = trial.shots()
    queries = replay.load(folder / f"{trial.name}.npz")
    shot_at = {shot.frame.stamp_ns: shot for shot in shots}
    is_right = []
    for query in queries:
        matches = [shot_at[stamp_ns] for stamp_ns in query.pairs["stamp_ns"].tolist()]
        verdicts = [may_match(shot_at[query.stamp_ns], match, pairs) for match in matches]
        is_right.append(np.array(verdicts, bool))

    # At a crawl, the keyframes just passed are old enough by the clock, but are no revisits.
    revisits = revisits_of(shots, pairs, config.exclude_recent_s)
    if trial.kind == "slow":
        revisits = set()
    return Recorded(trial, queries, is_right, frozenset(revisits))
