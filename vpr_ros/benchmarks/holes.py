"""False closures when random stretches of the first pass are missing from the map."""

from vpr_ros.benchmarks import stress
from vpr_ros.benchmarks.accuracy import read_pairs
from vpr_ros.benchmarks.common import Setup, print_table
from vpr_ros.benchmarks.variations import shots_of, with_random_holes

_DEFAULT_KEYFRAMES = 5000  # for each input, over all its trials


def run(setup: Setup) -> None:
    keyframes = setup.keyframes or _DEFAULT_KEYFRAMES
    rows = []
    for path, recording in setup.recordings.items():
        shots = shots_of(recording, path.name)
        pairs = {path.name: read_pairs(path)}
        trial_count = max(keyframes // len(shots), 1)

        recalls = []
        false_count = 0
        for seed in range(trial_count):
            played = with_random_holes(shots, seed)
            recall, false_in_trial = stress.score(setup.config, played, pairs, batch=True)
            recalls.append(recall)
            false_count += false_in_trial
        rows.append([path.name, trial_count, sum(recalls) / trial_count, false_count])

    print("\nWith --batch, which keeps every online closure.")
    print_table(["Sequence", "Trials", "Mean recall", "False closures"], rows)
