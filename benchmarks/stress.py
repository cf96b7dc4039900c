"""Recall and false closures on harder versions of the sequences."""

from dataclasses import asdict

from training.truth import PairsBySequence, may_match, read_pairs, revisits_of
from training.variations import VARIATIONS, Shot, halves, joined, shots_of
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.config import Config
from vpr_ros.core.closure import Closure
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.tools.offline import OfflineRun


def run(setup: Setup) -> None:
    pairs = {path.name: read_pairs(path) for path in setup.recordings}
    sequences = {}
    for path, recording in setup.recordings.items():
        sequences[path.name] = shots_of(recording, path.name)

    print("\nRecall / false closures, from the images alone.")
    rows = (_row(setup.config, name, shots, pairs) for name, shots in sequences.items())
    print_table(["Sequence", *VARIATIONS], rows)

    first_halves = []
    second_halves = []
    for shots in sequences.values():
        first, second = halves(shots)
        first_halves.append(first)
        second_halves.append(second)
    one_run = joined(first_halves + second_halves[::-1])
    cell = _cell(setup.config, one_run, pairs)
    print(f"\nAll first halves, then all second halves, as one run: {cell}")


def _row(config: Config, name: str, shots: list[Shot], pairs: PairsBySequence) -> list[str]:
    cells = [_cell(config, vary(shots), pairs) for vary in VARIATIONS.values()]
    return [name, *cells]


def _cell(config: Config, shots: list[Shot], pairs: PairsBySequence) -> str:
    recall, false_count = score(config, shots, pairs)
    return f"{recall:.2f} / {false_count}"


def score(
    config: Config,
    shots: list[Shot],
    pairs: PairsBySequence,
    batch: bool = False,
) -> tuple[float, int]:
    """Recall and the number of false closures."""
    shot_at = {shot.frame.stamp_ns: shot for shot in shots}
    closed = set()
    false_count = 0
    for closure in _closures(config, shots, batch):
        query = shot_at[closure.query.stamp_ns]
        match = shot_at[closure.match.stamp_ns]
        if may_match(query, match, pairs):
            closed.add(closure.query.stamp_ns)
        else:
            false_count += 1

    revisits = revisits_of(shots, pairs, config.exclude_recent_s)
    recall = len(revisits & closed) / max(len(revisits), 1)
    return recall, false_count


def _closures(config: Config, shots: list[Shot], batch: bool) -> list[Closure]:
    with LoopDetector(**asdict(config)) as detector:
        offline = OfflineRun(detector, batch)
        offline.feed(shot.frame for shot in shots)
    return offline.closures
