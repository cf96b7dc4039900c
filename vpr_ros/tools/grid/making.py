"""Replays a recording's ranges into a grid, and writes it."""

from collections import Counter
from pathlib import Path

import numpy as np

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


def make_grid(
    file: MapFile,
    recording: Recording,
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
    bag_path = find_bag(recording.path)
    bag = Bag(bag_path) if bag_path else None
    topic = sweeps.scan_topic(bag, scan_topic)
    poses.complete(file)
    route = Route(file, recording, zone)

    problems: Counter[str] = Counter()
    if bag and topic:
        seen = sweeps.scan_sweeps(bag, topic, route, config.base_frame, problems)
        source, usual_range_m = f"scans of {topic}", _SCANNER_RANGE_M
    else:
        seen = sweeps.camera_sweeps(recording, route, config, problems)
        source, usual_range_m = "depth images or stereo pairs", _CAMERA_RANGE_M
    route_xy = np.array([route.map_T_bases[each][:2, 3] for each in route.keyframes])
    options = GridOptions(resolution_m, max_range_m or usual_range_m, heights_m)
    occupancy = Occupancy(route_xy, options)
    count = 0
    for sweep in seen:
        occupancy.add(sweep)
        count += 1

    commonest = problems.most_common(_NOTED_PROBLEMS)
    notes = [f"{number} were not used: {problem}" for problem, number in commonest]
    if not count:
        cause = commonest[0][0] if commonest else "none lies between the keyframes' stamps"
        raise InputError(f"{recording.path} has no usable {source}: {cause}")
    grid = occupancy.grid()
    with out.replacing() as draft:
        grid_files.write_grid(draft, grid)
    height, width = grid.pixels.shape
    size = f"{width * resolution_m:.1f} by {height * resolution_m:.1f} m"
    return Report(f"Wrote {folder / grid_files.FILES[0]}: {size}, from {count} {source}", notes)
