"""The `vpr` command.

Each subcommand imports what it needs only when it runs, so that help and errors come at once.
"""

import argparse
import sys
from collections.abc import Callable, Sequence

from vpr_ros.cli import bench, detect, doctor, maps, replay, retrieve, score, vocab
from vpr_ros.core import passwords
from vpr_ros.core.errors import VprError

_EXIT_ERROR = 2  # as argparse exits; 1 stands for a missed threshold or a failed check
_EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="vpr", description="Visual loop closure and relocalization."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (detect, retrieve, score, replay, maps, vocab, bench, doctor):
        module.register(subparsers)
    given = sys.argv[1:] if arguments is None else arguments
    args = parser.parse_args([passwords.hide(argument) for argument in given])
    return run_command(args.run, args)


def run_command(command: Callable[[argparse.Namespace], int], args: argparse.Namespace) -> int:
    """Returns its exit status. An error that the user can cause is printed as one line."""
    try:
        return command(args)
    except (VprError, OSError) as error:
        print(f"vpr: error: {error}", file=sys.stderr)
        return _EXIT_ERROR
    except KeyboardInterrupt:
        print("vpr: interrupted", file=sys.stderr)
        return _EXIT_INTERRUPTED
