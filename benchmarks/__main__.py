"""`python -m benchmarks KIND INPUT…`, from the root of a checkout."""

import argparse
import sys

from vpr_ros.cli import bench
from vpr_ros.cli.main import run_command

# Each is a module of this package. A sequence is a folder with bag/ and a pair list truth.csv.
_KINDS = {
    "accuracy": "recall after each stage; each INPUT is a sequence",
    "poses": "the closures' poses and the corrected path; sequences with groundtruth.txt",
    "localization": "the rest of a sequence in a map of its start, made with its true poses",
    "survey": "the survey's predictions, against the rest of each sequence and simulated drives",
    "rig": "several cameras in the simulated warehouse: accuracy, and cost at video rate",
    "stress": "recall and false closures on harder versions of the sequences, without a fit",
    "methods": "every step of `vpr retrieve`, on sequences with two passes",
    "aligned": "`vpr retrieve` on two passes whose images correspond by number",
    "viewpoint": "aggregations on views from the side and from the far end",
    "ukbench": "the vocabulary tree, on a folder whose image n shows object n // 4",
    "index": "the descriptor index, up to --keyframes (default: a million)",
    "tree": "the vocabulary tree, up to --keyframes (default: a million)",
    "store": "a store's search, up to --keyframes (default: a million, in 5 GB of TMPDIR)",
    "scale": "the pipeline and commands, up to --keyframes (default: 100,000, in 20 GB of TMPDIR)",
    "prune": "recall in twenty simulated sessions under changing light, before and after pruning",
    "backend": "the pose graph on simulated laps, up to --keyframes (default: 10,000)",
    "outage": "eight robots push --keyframes (default: 4,000) while the store is killed",
}


def _measure(args: argparse.Namespace) -> int:
    return bench.measure(f"benchmarks.{args.kind}", args, keyframes=args.keyframes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("kind", choices=_KINDS, metavar="KIND")
    parser.add_argument("--keyframes", type=int, metavar="N")
    bench.add_arguments(parser, _KINDS)
    sys.exit(run_command(_measure, parser.parse_intermixed_args()))
