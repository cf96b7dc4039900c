"""Recall and false closures on harder versions of the sequences."""

from dataclasses import asdict

from vpr_ros.apps.batch import look_both_ways
from vpr_ros.benchmarks.accuracy import read_pairs
from vpr_ros.benchmarks.common import Setup, print_table
from vpr_ros.benchmarks.variations import VARIATIONS, Shot, joined
from vpr_ros.config import Config
from vpr_ros.loop_detector import LoopDetector

Pairs = dict[str, dict[tuple[int, int], bool]]  # by sequence


def run(setup: Setup) -> None:
    pairs = {path.name: read_pairs(path) for path in setup.recordings}
    sequences = {
        path.name: [Shot(frame, path.name, frame.stamp_ns) for frame in recording.frames()]
        for path, recording in setup.recordings.items()
    }
    print("\nRecall / false closures, from the images alone.")
    rows = (
        [
            name,
            *(
                "{:.2f} / {}".format(*score(setup.config, vary(shots), pairs))
                for vary in VARIATIONS.values()
            ),
        ]
        for name, shots in sequences.items()
    )
    print_table(["Sequence", *VARIATIONS], rows)
    halves = [shots[: len(shots) // 2] for shots in sequences.values()]
    halves += [shots[len(shots) // 2 :] for shots in sequences.values()][::-1]
    print(
        "\nAll first halves, then all second halves, as one run: {:.2f} / {}".format(
            *score(setup.config, joined(halves), pairs)
        )
    )


def score(
    config: Config, shots: list[Shot], pairs: Pairs, batch: bool = False
) -> tuple[float, int]:
    """Recall and the number of false closures."""
    with LoopDetector(**asdict(config)) as detector:
        closures, limits = [], {}
        for result in (detector.process(shot.frame) for shot in shots):
            closures += result.closures
            if result.keyframe:
                limits[result.keyframe] = result.before
        if batch:
            closures += look_both_ways(config, detector.places, limits, closures)
    shown = {shot.frame.stamp_ns: shot for shot in shots}
    played = {(shot.sequence, shot.source_ns): shot.frame.stamp_ns for shot in shots}
    revisits = set()
    for name, table in pairs.items():
        for pair, hard in table.items():
            stamps = [played[name, stamp] for stamp in pair if (name, stamp) in played]
            if (
                hard
                and len(stamps) == 2
                and max(stamps) - min(stamps) > config.exclude_recent_s * 1e9
            ):
                revisits.add(max(stamps))

    def is_right(a: Shot, b: Shot) -> bool:
        ends = max(a.source_ns, b.source_ns), min(a.source_ns, b.source_ns)
        return a.sequence == b.sequence and ends in pairs[a.sequence]

    right = [
        c.query.stamp_ns
        for c in closures
        if is_right(shown[c.query.stamp_ns], shown[c.match.stamp_ns])
    ]
    return len(revisits.intersection(right)) / max(len(revisits), 1), len(closures) - len(right)
