"""`vpr map grid` and `survey`."""

import argparse
import json
import math
from contextlib import closing
from pathlib import Path
from typing import Any

from vpr_ros.cli import inputs
from vpr_ros.cli.map_store import map_file
from vpr_ros.core.errors import InputError

_RESOLUTION_M = 0.05  # Nav2's usual one
_HEIGHTS_M = (0.15, 1.5)  # from clear of a noisy floor, to above most robots


def register(commands: Any) -> None:
    grid = commands.add_parser("grid", help="write an occupancy grid for Nav2")
    grid.add_argument("file", type=map_file)
    grid.add_argument(
        "inputs", type=Path, nargs="+", metavar="INPUT", help="recordings that the map holds"
    )
    grid.add_argument("--out", type=Path, required=True, metavar="DIR")
    grid.add_argument("--resolution-m", type=float, default=_RESOLUTION_M, metavar="X")
    grid.add_argument(
        "--max-range-m", type=float, metavar="X", help="default: 10 for scans, 5 for cameras"
    )
    grid.add_argument(
        "--heights-m",
        type=float,
        nargs=2,
        default=_HEIGHTS_M,
        metavar=("LOW", "HIGH"),
        help="above the base, between which a camera's points are obstacles (default: 0.15 1.5)",
    )
    grid.add_argument(
        "--scan-topic", default="", metavar="TOPIC", help="found automatically; 'none' uses cameras"
    )
    grid.add_argument("--zone", metavar="NAME", help="the floor, if the recording has several")
    inputs.add_input_arguments(grid)
    inputs.add_parameter_arguments(grid)
    grid.set_defaults(run=_grid)

    survey = commands.add_parser("survey", help="say where localization will be weak")
    survey.add_argument("file", type=map_file)
    survey.add_argument(
        "--against", type=Path, metavar="INPUT", help="a later drive, to find what has changed"
    )
    survey.add_argument("--json", action="store_true")
    survey.add_argument("--out", type=Path, metavar="PAGE.html", help="also draw it")
    survey.add_argument("--grid", type=Path, metavar="DIR", help="to draw it over")
    inputs.add_input_arguments(survey)
    inputs.add_parameter_arguments(survey)
    survey.set_defaults(run=_survey)


def _grid(args: argparse.Namespace) -> int:
    from vpr_ros.core.libraries import tune_process
    from vpr_ros.maps.map_file import MapFile
    from vpr_ros.tools.grid.making import make_grid

    for name in ("resolution_m", "max_range_m"):
        value = getattr(args, name)
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{inputs.option_name(name)} must be above 0, not {value}")
    low_m, high_m = args.heights_m
    if not low_m < high_m:
        raise InputError("--heights-m takes the lower height first")

    tune_process()
    config = inputs.read_config(args)
    recordings = [inputs.open_input(path, args, config) for path in args.inputs]
    with closing(MapFile(args.file, writable=False)) as file:
        report = make_grid(
            file,
            recordings,
            args.out,
            config,
            resolution_m=args.resolution_m,
            max_range_m=args.max_range_m,
            heights_m=(low_m, high_m),
            scan_topic=args.scan_topic,
            zone=args.zone,
        )
    print(report.summary)
    for note in report.notes:
        print(f"Note: {note}")
    return 0


def _survey(args: argparse.Namespace) -> int:
    from vpr_ros.core.libraries import tune_process
    from vpr_ros.io.grid_files import read_grid
    from vpr_ros.maps.map_file import MapFile
    from vpr_ros.tools.survey.changes import against
    from vpr_ros.tools.survey.surveying import survey_of
    from vpr_ros.tools.viewing.page import write_page

    if args.grid and not args.out:
        raise InputError("--grid needs --out")
    if args.out and args.out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out names a page, such as survey.html, and not {args.out}")
    tune_process()
    grid = read_grid(args.grid) if args.grid else None
    config = inputs.read_config(args, map_path=str(args.file), localize_only=True, store="")
    recording = inputs.open_input(args.against, args, config) if args.against else None
    with closing(MapFile(args.file, writable=False)) as file:
        survey = survey_of(file)
        if recording:
            survey = against(survey, file, recording, config)
        if args.out:
            write_page(file, args.out, survey=survey, grid=grid)
    print(json.dumps(survey.facts(), indent=2) if args.json else "\n".join(survey.lines()))
    return 0
