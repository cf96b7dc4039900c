"""`vpr bench`."""

import argparse
import importlib
import tempfile
from pathlib import Path
from typing import Any

from vpr_ros.cli import inputs

# Each is a module of vpr_ros.benchmarks, with a function `run(setup)`.
_KINDS = {
    "speed": (
        "stage times, memory, disk, start-up and node latency, "
        "beside the plain implementation and RTAB-Map"
    ),
    "video": "processor time and disk for each second of video; a simulated loop at three speeds",
    "accuracy": (
        "recall after each stage; each INPUT is a folder with bag/ and a pair list truth.csv"
    ),
    "methods": "every step of `vpr retrieve`, on two passes; INPUT as for accuracy",
    "viewpoint": "aggregations on views from the side and from the far end; INPUT as for accuracy",
    "aggregation": "the detector with each aggregation of the patches; INPUT as for accuracy",
    "stress": (
        "recall and false closures on mirrored, reversed, darkened, blurred, thinned and joined "
        "sequences"
    ),
    "holes": (
        "false closures with random stretches missing from the map, "
        "over --keyframes (default: 5,000) an INPUT"
    ),
    "decision": (
        "fits the decision's weights, and judges them with each environment left out; INPUT as "
        "for accuracy. What --out holds already is not made again"
    ),
    "sift": "our SIFT beside OpenCV's: time, recall and poses; INPUT as for accuracy",
    "ukbench": (
        "the vocabulary tree's experiments; INPUT is a folder whose image n shows object n // 4"
    ),
    "index": "the descriptor index, up to --keyframes (default: a million)",
    "tree": "the vocabulary tree, up to --keyframes (default: a million)",
    "store": (
        "a fleet store's search, up to --keyframes (default: a million, in 5 GB of TMPDIR), and "
        "recall against it; the first INPUT as for accuracy"
    ),
    "scale": "the whole pipeline, up to --keyframes (default: 100,000, in 16 GB of TMPDIR)",
    "prune": "recall in twenty simulated sessions under changing light, before and after pruning",
    "backend": "the pose graph on simulated laps, up to --keyframes (default: 10,000)",
    "outage": "eight robots push --keyframes (default: 4,000) while the store is killed",
    "gpu": "the network on CUDA, against the CPU",
    "stream": "the node on raw 1280x720 images at 30 Hz, for --minutes",
}


def register(subparsers: Any) -> None:
    kind_lines = [f"{kind:13}{text}" for kind, text in _KINDS.items()]
    parser = subparsers.add_parser(
        "bench",
        help="measure speed, accuracy and scale",
        epilog="\n".join(kind_lines),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "inputs", type=Path, nargs="*", metavar="INPUT", help="default: a simulated loop"
    )
    parser.add_argument("--what", choices=_KINDS, default="speed")
    parser.add_argument("--keyframes", type=int, metavar="N")
    parser.add_argument("--minutes", type=float, default=20.0)
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep what `decision` makes")
    inputs.add_input_arguments(parser)
    inputs.add_parameter_arguments(parser)
    parser.set_defaults(run=_bench)


def _bench(args: argparse.Namespace) -> int:
    from vpr_ros.benchmarks.common import Setup, hardware
    from vpr_ros.execution.libraries import tune_process
    from vpr_ros.simulation.demo import write_demo

    tune_process()
    config = inputs.read_config(args, map_path="", store="", localize_only=False, fleet_topic="")
    with tempfile.TemporaryDirectory(prefix="vpr_bench_") as scratch_name:
        scratch = Path(scratch_name)
        paths = args.inputs
        if not paths:
            simulated = scratch / "simulated"
            write_demo(simulated)
            paths = [simulated]
        recordings = {path: inputs.open_input(path, args, config) for path in paths}
        setup = Setup(config, recordings, scratch, args.keyframes, args.minutes, args.out)

        print(hardware(), flush=True)
        benchmark = importlib.import_module(f"vpr_ros.benchmarks.{args.what}")
        benchmark.run(setup)
    return 0
