"""Measures the tables of docs/results.md anew: python -m benchmarks.results DATA [TABLE…]

Each table stands between `<!-- NAME -->` and `<!-- end -->` in that page, under its command.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/results.md"

_FITTED_TO = (
    "castle_church corridor courthouse donkey_bumper duplicates euroc_v101 gardens_night hololens "
    "kitti00 lab_kidnap lip6_outdoor night_gallery nordland_tiny office_floors rtabmap_samples "
    "sped_tiny teach_repeat tower_floors tower_revisited tum_fr1_desk warehouse short_laps"
)
_WITH_POSES = "euroc_v101 hololens tum_fr1_desk night_gallery castle_church kitti00"
_SURVEYED = "tower_floors lip6_outdoor corridor rtabmap_samples kitti00"
_AT_SCALE = "gardens_night rtabmap_samples"

# Each table's command, and its inputs within DATA.
TABLES = {
    "accuracy": ("training", _FITTED_TO),
    "poses": ("benchmarks poses", _WITH_POSES),
    "localization": ("benchmarks localization", "tum_fr1_desk euroc_v101"),
    "survey": ("benchmarks survey", _SURVEYED),
    "rig": ("benchmarks rig", ""),
    "day-night": ("benchmarks aligned", "gardens_night"),
    "methods": ("benchmarks methods", "gardens_night nordland_tiny courthouse"),
    "viewpoint": ("benchmarks viewpoint", "gardens_night courthouse"),
    "speed": ("vpr_ros.cli bench", "kitti00 hololens euroc_v101 gardens_night"),
    "video": ("vpr_ros.cli bench --what video", "tum_video"),
    "stream": ("vpr_ros.cli bench --what stream --minutes 2", "rtabmap_samples"),
    "scale": ("benchmarks scale", _AT_SCALE),
    "index": ("benchmarks index", _AT_SCALE),
    "tree": ("benchmarks tree --keyframes 10000", "kitti00 rtabmap_samples"),
    "store": ("benchmarks store --keyframes 20000", _AT_SCALE),
    "backend": ("benchmarks backend", ""),
    "prune": ("benchmarks prune", ""),
}
_MAX_SHOWN_INPUTS = 4  # More would make the command longer than its table.


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results")
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder of the sequences")
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}")
    parser.add_argument("--fit", metavar="DIR", help="the --out of the accuracy table's command")
    args = parser.parse_intermixed_args()
    for name in set(args.tables) - TABLES.keys():
        parser.error(f"there is no table {name!r}")
    for name in args.tables or TABLES:
        print(f"Measuring {name}", file=sys.stderr)
        _replace(name, _measured(name, args.data.resolve(), args.fit))


def _measured(name: str, data: Path, fit: str | None) -> str:
    command, inputs = (part.split() for part in TABLES[name])
    arguments = [*command, *(str(data / each) for each in inputs)]
    if name == "accuracy" and fit:
        arguments += ["--out", str(Path(fit).resolve())]
    printed = subprocess.check_output(
        [sys.executable, "-m", *arguments], cwd=PAGE.parents[1], text=True
    )
    hardware, _, tables = printed.partition("\n")
    shown = inputs if len(inputs) <= _MAX_SHOWN_INPUTS else ["SEQUENCE…"]
    as_typed = " ".join(["python -m", *command, *shown]).replace("python -m vpr_ros.cli", "vpr")
    return f"`{as_typed}`, on {hardware}.\n\n{tables.strip()}"


def _replace(name: str, text: str) -> None:
    section = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, count = section.subn(lambda found: f"{found[1]}{text}\n{found[2]}", PAGE.read_text())
    if count != 1:
        sys.exit(f"{PAGE} has no single place for the table {name}")
    PAGE.write_text(page)


if __name__ == "__main__":
    main()
