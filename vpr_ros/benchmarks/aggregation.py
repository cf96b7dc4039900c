"""The detector with other aggregations of the patches in place of its grid.

Each sequence is also judged with the aggregation that does best on all the others.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from vpr_ros.apps.offline import OfflineRun
from vpr_ros.benchmarks import stress
from vpr_ros.benchmarks.accuracy import metrics_of, read_pairs
from vpr_ros.benchmarks.common import Setup, print_table
from vpr_ros.benchmarks.variations import VARIATIONS, VARIED_UP_TO, shots_of
from vpr_ros.features.appearance import (
    DESCRIPTOR_SIZE,
    PATCH_SIZE,
    Aggregate,
    grid_descriptor,
    projection,
    unit,
)
from vpr_ros.io.options import Recording
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.retrieval import descriptors, vectors
from vpr_ros.retrieval.method import STEPS

_VARIATIONS = ("shifted", "rolled", "darkened", "holes", "reversed")


def _hdc(patches: np.ndarray) -> np.ndarray:
    return _as_stored(descriptors.hdc(patches[None]))


def _vlad(patches: np.ndarray) -> np.ndarray:
    """Its words are fixed directions, since a robot has no images to learn them from at first."""
    directions = projection(STEPS["vlad"].size, PATCH_SIZE)
    short = directions / np.sqrt(PATCH_SIZE)  # about as long as the mean of a word's patches
    return _as_stored(descriptors.vlad(patches[None], short))


def _as_stored(vector: np.ndarray) -> np.ndarray:
    return unit(vectors.randomly_projected(vector, DESCRIPTOR_SIZE)[0])


_AGGREGATIONS: dict[str, Aggregate] = {
    "grid": grid_descriptor,
    "hdc": _hdc,
    "vlad": _vlad,
    "hdc+vlad": lambda patches: _hdc(patches) + _vlad(patches),
}


@dataclass(frozen=True)
class _Score:
    recall: float | None  # of the keyframes; None without revisits
    false_closures: int

    def __str__(self) -> str:
        recall = "-" if self.recall is None else f"{self.recall:.3f}"
        return f"{recall}, {self.false_closures}"


Scores = dict[str, _Score]  # by aggregation


def run(setup: Setup) -> None:
    by_sequence = {
        folder.name: {
            name: _score(setup, folder, recording, aggregate)
            for name, aggregate in _AGGREGATIONS.items()
        }
        for folder, recording in setup.recordings.items()
    }

    rows: list[list[object]] = []
    left_out = []
    for sequence, scores in by_sequence.items():
        chosen = _best([each for name, each in by_sequence.items() if name != sequence])
        left_out.append(scores[chosen])
        rows.append([sequence, *scores.values(), f"{scores[chosen]} ({chosen})"])
    totals = [_total([scores[name] for scores in by_sequence.values()]) for name in _AGGREGATIONS]
    rows.append(["Mean, sum", *totals, _total(left_out)])

    print("\nRecall of the keyframes, and false closures.")
    print_table(["Sequence", *_AGGREGATIONS, "Chosen without it"], rows)

    others = [name for name in _AGGREGATIONS if name != "grid"]
    names = ["grid", _best(list(by_sequence.values()), among=others)]
    print("\nThe grid and the best other, over harder versions of the shorter sequences.")
    print_table(["Variation", *names], _varied_rows(setup, names))


def _varied_rows(setup: Setup, names: list[str]) -> Iterator[list[object]]:
    pairs = {folder.name: read_pairs(folder) for folder in setup.recordings}
    played = [shots_of(recording, folder.name) for folder, recording in setup.recordings.items()]
    for variation in _VARIATIONS:
        varied = [VARIATIONS[variation](shots) for shots in played if len(shots) <= VARIED_UP_TO]
        totals = []
        for name in names:
            scores = []
            for shots in varied:
                recall, false = stress.score(
                    setup.config, shots, pairs, aggregate=_AGGREGATIONS[name]
                )
                has_revisits = stress.revisits_of(shots, pairs, setup.config.exclude_recent_s)
                scores.append(_Score(recall if has_revisits else None, false))
            totals.append(_total(scores))
        yield [variation, *totals]


def _score(setup: Setup, folder: Path, recording: Recording, aggregate: Aggregate) -> _Score:
    with LoopDetector(**asdict(setup.config)) as detector:
        detector.pipeline.describer.aggregate = aggregate
        offline = OfflineRun(detector)
        offline.feed(recording.frames())
        metrics = metrics_of(setup, offline, folder)
    return _Score(metrics["keyframe_recall"], metrics["false_closures"])


def _total(scores: list[_Score]) -> _Score:
    recalls = [score.recall for score in scores if score.recall is not None]
    mean = float(np.mean(recalls)) if recalls else None
    return _Score(mean, sum(score.false_closures for score in scores))


def _best(sequences: list[Scores], among: Iterable[str] = _AGGREGATIONS) -> str:
    """The fewest false closures, and then the most recall. A tie goes to the grid."""

    def rank(name: str) -> tuple[int, float]:
        total = _total([scores[name] for scores in sequences])
        return total.false_closures, -(total.recall or 0)

    return min(among, key=rank)
