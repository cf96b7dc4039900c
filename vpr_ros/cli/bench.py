"""`vpr bench`, and the command line that the benchmarks outside the package share with it."""

import argparse
import importlib
import tempfile
from pathlib import Path
from typing import Any

from vpr_ros.cli import inputs

# Each is a module of vpr_ros.bench.
_KINDS = {
    "speed": (
        "stage times, memory, disk, start-up and node latency, "
        "beside the plain implementation and RTAB-Map"
    ),
    "video": "processor time and disk for each second of video; a simulated loop at three speeds",
    "gpu": "the network on CUDA, against the CPU",
    "stream": "the node on raw 1280x720 images at 30 Hz, for --minutes",
}


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("bench", help="measure the speed on this machine")
    parser.add_argument("--what", choices=_KINDS, default="speed")
    parser.add_argument("--minutes", type=float, default=20.0)
    add_arguments(parser, _KINDS)
    parser.set_defaults(run=_bench)


def _bench(args: argparse.Namespace) -> int:
    return measure(f"vpr_ros.bench.{args.what}", args, minutes=args.minutes)


def add_arguments(parser: argparse.ArgumentParser, kinds: dict[str, str]) -> None:
    """`kinds` describes each benchmark, for the help."""
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n".join(f"{kind:13}{text}" for kind, text in kinds.items())
    parser.add_argument(
        "inputs", type=Path, nargs="*", metavar="INPUT", help="default: a simulated loop"
    )
    inputs.add_input_arguments(parser)
    inputs.add_parameter_arguments(parser)


def measure(module: str, args: argparse.Namespace, **settings: Any) -> int:
    """Call the module's `run` with a `Setup`, whose optional fields are `settings`."""
    from vpr_ros.bench.harness import Setup, hardware
    from vpr_ros.core.libraries import tune_process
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

        print(hardware(), flush=True)
        importlib.import_module(module).run(Setup(config, recordings, scratch, **settings))
    return 0
