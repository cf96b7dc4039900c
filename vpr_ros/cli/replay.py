"""`vpr replay`."""

import argparse
import csv
import sys
from pathlib import Path
from typing import Any

from vpr_ros.cli import inputs
from vpr_ros.core.errors import InputError

_COLUMNS = ("query_stamp_ns", "match_stamp_ns", "pose_kind", "probability", "retracted")


def register(subparsers: Any) -> None:
    text = "decide again, without images, on a run made with --measurements; prints a CSV table"
    parser = subparsers.add_parser("replay", help=text, description=text)
    parser.add_argument("folder", type=Path, metavar="RUN")
    inputs.add_parameter_arguments(parser)
    parser.set_defaults(run=_replay)


def _replay(args: argparse.Namespace) -> int:
    from vpr_ros.filter.replay import load, replay

    config = inputs.read_config(args, map_path="", store="", localize_only=False)
    path = args.folder / "measurements.npz"
    if not path.is_file():
        raise InputError(f"{path} does not exist: make the run with --measurements")
    replayed = replay(load(path), config)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for verdict in sorted(replayed.accepted, key=lambda each: each.measurements.stamp_ns):
        is_retracted = verdict in replayed.retracted
        probability = f"{verdict.probability:.6f}"
        stamps_ns = [verdict.measurements.stamp_ns, verdict.match_stamp_ns]
        writer.writerow([*stamps_ns, "none", probability, int(is_retracted)])
    return 0
