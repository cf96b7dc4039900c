"""Checks a survey's predictions against a later drive."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from training.truth import read_pairs
from vpr_ros import LoopDetector, simulation
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.core.frame import Frame
from vpr_ros.maps.map_file import MapFile
from vpr_ros.tools.survey.surveying import survey_of

_LATER_NS = 10**12


@dataclass(frozen=True)
class Trial:
    name: str
    mapped: list[Frame]
    later: list[Frame]
    nearest: dict[int, int]  # by a later frame's stamp: that of a mapped one at its place
    facing_back: frozenset[int] = frozenset()  # later stamps


def run(setup: Setup) -> None:
    trials = [_real(path, list(each.frames())) for path, each in setup.recordings.items()]
    trials += [
        _simulated("Different aisles", different_share=1, eastwards=[True, False]),
        _simulated("Identical aisles", different_share=0, eastwards=[True, False]),
        _simulated("Different aisles, driven back", different_share=1, eastwards=[False, True]),
    ]
    header = ["Map", "Places", "With a look-alike", "No fix: flagged", "A fix: flagged"]
    print_table(header, (row(each, setup.scratch / f"{n}.vpr") for n, each in enumerate(trials)))


def _real(sequence: Path, frames: list[Frame]) -> Trial:
    """The map ends at the first revisit."""
    hard = [pair for pair, is_hard in read_pairs(sequence).items() if is_hard]
    split_ns = min((query for query, _ in hard), default=np.inf)
    mapped = [frame for frame in frames if frame.stamp_ns < split_ns]
    nearest = {query: match for query, match in hard if match < split_ns}
    return Trial(sequence.name, mapped, frames[len(mapped) :], nearest)


def _simulated(name: str, different_share: float, eastwards: list[bool]) -> Trial:
    """One camera without depth. Only the mapping run has odometry."""
    warehouse = simulation.Warehouse(aisles=2, different_share=different_share)
    mounting = simulation.camera_mounting()
    calibration = simulation.pinhole(320, 240)

    def image(pose: np.ndarray) -> np.ndarray:
        return warehouse.render(pose @ mounting, calibration)[0]

    stamps, poses = simulation.aisle_route([0, 1])
    mapped = [
        Frame(int(stamp), partial(image, pose), odom_T_base=pose, base_T_camera=mounting)
        for stamp, pose in zip(stamps, poses, strict=True)
    ]
    later_stamps, later_poses = simulation.aisle_route([0, 1], eastwards, step_m=0.45)
    later_poses[:, 1, 3] += 0.15
    later = []
    nearest = {}
    facing_back = set()
    for stamp, pose in zip((later_stamps + _LATER_NS).tolist(), later_poses, strict=True):
        later.append(Frame(stamp, partial(image, pose)))
        cosines = poses[:, :3, 0] @ pose[:3, 0]
        # The heading decides only between poses at one spot.
        number = np.argmin(np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1) - cosines / 10)
        nearest[stamp] = int(stamps[number])
        if cosines[number] < 0:
            facing_back.add(stamp)
    return Trial(name, mapped, later, nearest, frozenset(facing_back))


def row(trial: Trial, path: Path) -> list:
    with LoopDetector(map_path=path) as detector:
        for frame in trial.mapped:
            detector.process(frame)
    with closing(MapFile(path, writable=False)) as file:
        places = survey_of(file).places
        place_at = {file.keyframes[n].stamp_ns: each for each in places for n in each.keyframes}
    with LoopDetector(map_path=path, localize_only=True) as detector:
        results = [detector.process(frame) for frame in trial.later]

    flagged: dict[bool, list[bool]] = {False: [], True: []}  # by whether there was a fix
    for result in results:
        place = place_at.get(trial.nearest.get(result.stamp_ns, -1))
        if place and result.localization:
            is_unseen = place.one_direction and result.stamp_ns in trial.facing_back
            is_flagged = bool(place.look_alikes) or not place.is_usable or is_unseen
            flagged[result.localization.state == "localized"].append(is_flagged)
    alike = sum(bool(place.look_alikes) for place in places)
    return [trial.name, len(places), alike, *(f"{sum(f)} of {len(f)}" for f in flagged.values())]
