"""`vpr map remove`, `label`, `align`, `prune` and `salvage`."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vpr_ros.cli.map_store import map_file
from vpr_ros.core.errors import InputError
from vpr_ros.core.sizes import parse_size

if TYPE_CHECKING:
    from vpr_ros.tools.editing import Report

_MAX_ERROR_M = 0.5  # about as exactly as a label marks a place


def register(commands: Any) -> None:
    remove = _add_edit(commands, "remove", _remove, "take out sessions, closures or regions")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    remove.add_argument("--session", type=int, metavar="N", help="counted from 0", **repeated)
    remove.add_argument(
        "--closure", type=int, metavar="ID", help="as `show` and `export` list it", **repeated
    )
    remove.add_argument(
        "--group", type=int, metavar="ID", help="closures, as `survey` lists them", **repeated
    )
    remove.add_argument(
        "--region",
        nargs="+",
        metavar="M",
        help="opposite corners in the map frame: X1 Y1 X2 Y2, or X1 Y1 Z1 X2 Y2 Z2",
        **repeated,
    )

    label = _add_edit(commands, "label", _label, "name a place, or take a name away")
    label.add_argument("name")
    place = label.add_mutually_exclusive_group(required=True)
    place.add_argument("--keyframe", type=int, metavar="ID", help="the place of this keyframe")
    place.add_argument("--at", nargs="+", metavar="M", help="X Y, or X Y Z, in the map frame")
    place.add_argument("--remove", action="store_true", help="take the name away")

    align = _add_edit(commands, "align", _align, "move a map into the site's own frame")
    onto = align.add_mutually_exclusive_group(required=True)
    onto.add_argument(
        "--points", type=Path, metavar="FILE", help="a table with the columns label, x and y"
    )
    onto.add_argument("--gnss", action="store_true", help="x east and y north, by its positions")
    align.add_argument(
        "--max-error-m", type=float, default=_MAX_ERROR_M, metavar="X", help="of any of --points"
    )
    align.add_argument(
        "--origin", type=float, nargs=2, metavar=("LAT", "LON"), help="for --gnss, in degrees"
    )

    prune = _add_edit(commands, "prune", _prune, "thin a map's views to a size of file")
    prune.add_argument("--size", required=True, help="such as 200MB or 1.5G")

    _add_edit(commands, "salvage", _salvage, "save what is left of a damaged map")


def _add_edit(
    commands: Any, name: str, edit: Callable[[argparse.Namespace], "Report"], text: str
) -> Any:
    def run(args: argparse.Namespace) -> int:
        report = edit(args)
        print(report.summary)
        for note in report.notes:
            print(f"Note: {note}")
        return 0

    parser = commands.add_parser(name, help=text)
    # argparse would take -1,-2 and -1e3 for options.
    parser._negative_number_matcher = re.compile(r"-[\d.]")
    parser.add_argument("file", type=map_file, help="it stays unchanged")
    parser.add_argument("--out", type=map_file, required=True, metavar="NEW", help="the new map")
    parser.set_defaults(run=run)
    return parser


def _metres(words: list[str], option: str, counts: tuple[int, int]) -> list[float]:
    """Spaces or commas may part the numbers."""
    text = " ".join(words)
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) not in counts or not all(map(math.isfinite, numbers)):
        raise InputError(f"{option} takes {counts[0]} or {counts[1]} numbers, not {text!r}")
    return numbers


def _remove(args: argparse.Namespace) -> "Report":
    from vpr_ros.tools.editing import Box, remove

    if not (args.session or args.closure or args.group or args.region):
        raise InputError("say what to remove: --session, --closure, --group or --region")
    regions = []
    for words in args.region:
        numbers = _metres(words, "--region", counts=(4, 6))
        half = len(numbers) // 2
        regions.append(Box(numbers[:half], numbers[half:]))
    return remove(args.file, args.out, set(args.session), set(args.closure), regions, args.group)


def _label(args: argparse.Namespace) -> "Report":
    from vpr_ros.tools.editing import label, unlabel

    if args.remove:
        return unlabel(args.file, args.out, args.name)
    place = _metres(args.at, "--at", counts=(2, 3)) if args.at else args.keyframe
    return label(args.file, args.out, args.name, place)


def _align(args: argparse.Namespace) -> "Report":
    from vpr_ros.tools.aligning import align_to_gnss, align_to_points

    if not 0 < args.max_error_m < math.inf:
        raise InputError(f"--max-error-m must be above 0, not {args.max_error_m}")
    if args.origin and not (args.gnss and abs(args.origin[0]) <= 90 and abs(args.origin[1]) <= 180):
        raise InputError("--origin takes a latitude and a longitude, and needs --gnss")
    if args.gnss:
        return align_to_gnss(args.file, args.out, args.origin)
    return align_to_points(args.file, args.out, args.points, args.max_error_m)


def _prune(args: argparse.Namespace) -> "Report":
    from vpr_ros.tools.editing import prune

    return prune(args.file, args.out, parse_size(args.size))


def _salvage(args: argparse.Namespace) -> "Report":
    from vpr_ros.tools.salvage import salvage

    return salvage(args.file, args.out)
