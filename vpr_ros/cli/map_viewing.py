"""`vpr map info`, `show` and `export`."""

import argparse
import json
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vpr_ros.cli import map_store
from vpr_ros.core.errors import InputError
from vpr_ros.core.passwords import is_store

if TYPE_CHECKING:
    from vpr_ros.maps.map_file import MapFile


def register(commands: Any) -> None:
    info = commands.add_parser("info", help="check a map and say what it holds")
    info.add_argument("file", help="a map, or the address of a store")
    info.add_argument("--json", action="store_true")
    info.set_defaults(run=_info)

    show = commands.add_parser("show", help="write a page with a map's route and closures")
    show.add_argument("file")
    show.add_argument("--out", type=Path, required=True, metavar="PAGE.html")
    show.add_argument(
        "--images-from",
        type=int,
        default=1,
        metavar="RANK",
        help="where not all images fit, start with this closure; 1 is the most doubtful",
    )
    show.set_defaults(run=_show)

    export = commands.add_parser(
        "export", help="write a map's poses, closures and landmarks for other tools"
    )
    export.add_argument("file")
    export.add_argument("--out", type=Path, required=True, metavar="DIR")
    export.add_argument(
        "--landmarks",
        action=argparse.BooleanOptionalAction,
        help="write the cloud and the COLMAP model; by default, only of a small map",
    )
    export.set_defaults(run=_export)


def _info(args: argparse.Namespace) -> int:
    if is_store(args.file):
        return map_store.info(args)

    from vpr_ros.tools.viewing.summary import summarize

    with _opened(args.file) as file:
        summary = summarize(file)
    print(json.dumps(summary.facts(), indent=2) if args.json else "\n".join(summary.lines()))
    return 0


def _show(args: argparse.Namespace) -> int:
    from vpr_ros.tools.viewing.page import write_page

    with _opened(args.file) as file:
        notes = write_page(file, args.out, args.images_from)
    return _report(file, args.out, notes)


def _export(args: argparse.Namespace) -> int:
    from vpr_ros.tools.viewing.export import export

    with _opened(args.file) as file:
        notes = export(file, args.out, args.landmarks)
    return _report(file, args.out, notes)


def _opened(name: str) -> "closing[MapFile]":
    from vpr_ros.maps.map_file import MapFile

    if is_store(name):
        raise InputError("this needs a map file: copy the store's sessions with `vpr map pull`")
    return closing(MapFile(Path(name), writable=False))


def _report(file: "MapFile", out: Path, notes: list[str]) -> int:
    print(f"Wrote {out}: {len(file.keyframes)} keyframes and {file.closure_count} closures")
    for note in notes:
        print(f"Note: {note}")
    return 0
