"""Replays a recording's ranges into a grid, and writes it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vpr_ros.config import Config
from vpr_ros.core.errors import InputError
from vpr_ros.io import grid_files
from vpr_ros.io.bags.bag import Bag
from vpr_ros.io.options import Recording
from vpr_ros.io.recording import find_bag
from vpr_ros.maps import poses
from vpr_ros.maps.map_file import MapFile
from vpr_ros.tools.editing import Report
from vpr_ros.tools.grid import sweeps
from vpr_ros.tools.grid.occupancy import GridOptions, Occupancy
from vpr_ros.tools.grid.route import Route
from vpr_ros.tools.viewing.output import output_folder

# A depth camera's error grows with the square of the range, and a scanner's with the pose's turn.
_CAMERA_RANGE_M = 5.0
_SCANNER_RANGE_M = 10.0
_NOTED_PROBLEMS = 3


@dataclass(frozen=True)
class _Source:
    recording: Recording
    route: Route
    name: str
    usual_range_m: float
    sweeps: Iterator[sweeps.Sweep]
    problems: Counter[str]  # why some gave no sweep, once `sweeps` has been read


def make_grid(
    file: MapFile,
    recordings: list[Recording],
    folder: Path,
    config: Config,
    *,
    resolution_m: float,
    max_range_m: float | None,
    heights_m: tuple[float, float],
    scan_topic: str,
    zone: str | None,
) -> Report:
    out = output_folder(file, folder, grid_files.FILES)
    poses.complete(file)
    sources = [_source(each, Route(file, each, zone), config, scan_topic) for each in recordings]
    range_m = max_range_m or min(source.usual_range_m for source in sources)
    occupancy = Occupancy(
        [source.route.positions() for source in sources],
        GridOptions(resolution_m, range_m, heights_m),
    )
    used = [_replayed(source, occupancy) for source in sources]

    grid = occupancy.grid()
    with out.replacing() as draft:
        grid_files.write_grid(draft, grid)
    height, width = grid.pixels.shape
    size = f"{width * resolution_m:.1f} by {height * resolution_m:.1f} m"
    summary = f"Wrote {folder / grid_files.FILES[0]}: {size}, from {' and '.join(used)}"

    problems = sum((source.problems for source in sources), Counter[str]())
    notes = [f"{n} were not used: {why}" for why, n in problems.most_common(_NOTED_PROBLEMS)]
    covered = {source.route.keyframes[0].session for source in sources}
    if len(covered) < len(file.sessions):
        notes.append(
            f"it is of {len(covered)} of the map's {len(file.sessions)} sessions: "
            "name the recordings of the others too, if they show more of the site"
        )
    return Report(summary, notes)


def _source(recording: Recording, route: Route, config: Config, scan_topic: str) -> _Source:
    bag_path = find_bag(recording.path)
    bag = Bag(bag_path) if bag_path else None
    topic = sweeps.scan_topic(bag, scan_topic)
    problems: Counter[str] = Counter()
    if bag and topic:
        seen = sweeps.scan_sweeps(bag, topic, route, config.base_frame, problems)
        return _Source(recording, route, f"scans of {topic}", _SCANNER_RANGE_M, seen, problems)
    seen = sweeps.camera_sweeps(recording, route, config, problems)
    name = "depth images or stereo pairs"
    return _Source(recording, route, name, _CAMERA_RANGE_M, seen, problems)


def _replayed(source: _Source, occupancy: Occupancy) -> str:
    """Says what was used. Raises InputError if nothing was."""
    count = 0
    for sweep in source.sweeps:
        occupancy.add(sweep)
        count += 1
    if not count:
        commonest = source.problems.most_common(1)
        cause = commonest[0][0] if commonest else "none lies between the keyframes' stamps"
        raise InputError(f"{source.recording.path} has no usable {source.name}: {cause}")
    return f"{count} {source.name}"
