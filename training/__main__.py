"""`python -m training SEQUENCE… --out DIR`, from the root of a checkout."""

import argparse
import sys
from pathlib import Path

from vpr_ros.cli import bench
from vpr_ros.cli.main import run_command


def _fit(args: argparse.Namespace) -> int:
    return bench.measure("training.left_out", args, out=args.out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m training",
        description="Each INPUT is a folder with bag/ and a pair list truth.csv.",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for the weights; what it holds is not made again"
    )
    bench.add_arguments(parser, kinds={})
    sys.exit(run_command(_fit, parser.parse_intermixed_args()))
