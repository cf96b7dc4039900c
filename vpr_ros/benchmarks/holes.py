"""False closures when random stretches of the first pass are missing from the map."""

from vpr_ros.benchmarks import stress
from vpr_ros.benchmarks.accuracy import read_pairs
from vpr_ros.benchmarks.common import Setup, print_table
from vpr_ros.benchmarks.variations import Shot, with_random_holes


def run(setup: Setup) -> None:
    rows = []
    for path, recording in setup.recordings.items():
        shots = [Shot(frame, path.name, frame.stamp_ns) for frame in recording.frames()]
        pairs, seeds = (
            {path.name: read_pairs(path)},
            range(max((setup.keyframes or 5000) // len(shots), 1)),
        )
        trials = [
            stress.score(setup.config, with_random_holes(shots, seed), pairs, batch=True)
            for seed in seeds
        ]
        recalls, false = zip(*trials, strict=True)
        rows.append([path.name, len(seeds), sum(recalls) / len(seeds), sum(false)])
    print("\nWith --batch, which keeps every online closure.")
    print_table(["Sequence", "Trials", "Mean recall", "False closures"], rows)
