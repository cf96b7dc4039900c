"""Checks a survey's predictions against a later drive."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from training.truth import read_pairs
from vpr_ros import LoopDetector, simulation
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.core.frame import Frame
from vpr_ros.maps.map_file import MapFile
from vpr_ros.simulation.warehouse import AISLE_SPACING_M
from vpr_ros.tools.survey.surveying import survey_of

_LATER_NS = 10**12
_BARE_BLUR_PX = 25  # leaves shades, and no texture


@dataclass(frozen=True)
class Trial:
    name: str
    mapped: list[Frame]
    later: list[Frame]
    nearest: dict[int, int]  # by a later frame's stamp: that of a mapped one at its place
    is_right: Callable[[int, int], bool]  # a fix, by its later and its mapped stamp
    facing_back: frozenset[int] = frozenset()  # later stamps


def run(setup: Setup) -> None:
    trials = [_real(path, list(each.frames())) for path, each in setup.recordings.items()]
    trials += [
        _simulated("Different aisles"),
        _simulated("Identical aisles", different_share=0),
        _simulated("A bare stretch", bare_x_m=(6, 14)),
        _simulated("Driven back", is_driven_back=True),
    ]
    header = ["Map", "Places", "With a look-alike", "No right fix: flagged", "A right fix: flagged"]
    print_table(header, (row(each, setup.scratch / f"{n}.vpr") for n, each in enumerate(trials)))


def _real(sequence: Path, frames: list[Frame]) -> Trial:
    """The map ends at the first revisit."""
    pairs = read_pairs(sequence)
    hard = [pair for pair, is_hard in pairs.items() if is_hard]
    split_ns = min((query for query, _ in hard), default=np.inf)
    mapped = [frame for frame in frames if frame.stamp_ns < split_ns]
    nearest = {query: match for query, match in hard if match < split_ns}
    return Trial(sequence.name, mapped, frames[len(mapped) :], nearest, lambda *pair: pair in pairs)


def _simulated(
    name: str,
    different_share: float = 1,
    bare_x_m: tuple[float, float] = (0, 0),
    is_driven_back: bool = False,
) -> Trial:
    """Two aisles, and one camera without depth. Only the mapping run has odometry."""
    warehouse = simulation.Warehouse(aisles=2, different_share=different_share)
    mounting = simulation.camera_mounting()
    calibration = simulation.pinhole(320, 240)

    def image(pose: np.ndarray) -> np.ndarray:
        sharp, _ = warehouse.render(pose @ mounting, calibration)
        is_bare = bare_x_m[0] < pose[0, 3] < bare_x_m[1]
        return cv2.GaussianBlur(sharp, (0, 0), _BARE_BLUR_PX) if is_bare else sharp

    def frame_at(stamp_ns: int, pose: np.ndarray) -> Frame:
        return Frame(
            stamp_ns, partial(image, pose), calibration=calibration, base_T_camera=mounting
        )

    stamps, poses = simulation.aisle_route([0, 1], [True, True])
    mapped = [
        replace(frame_at(stamp, pose), odom_T_base=pose)
        for stamp, pose in zip(stamps.tolist(), poses, strict=True)
    ]
    eastwards = [not is_driven_back] * 2
    later_stamps, later_poses = simulation.aisle_route([0, 1], eastwards, step_m=0.45)
    later_poses[:, 1, 3] += 0.15
    later = []
    nearest = {}
    facing_back = set()
    for stamp, pose in zip((later_stamps + _LATER_NS).tolist(), later_poses, strict=True):
        later.append(frame_at(stamp, pose))
        cosines = poses[:, :3, 0] @ pose[:3, 0]
        # The heading decides only between poses at one spot.
        number = np.argmin(np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1) - cosines / 10)
        nearest[stamp] = int(stamps[number])
        if cosines[number] < 0:
            facing_back.add(stamp)
    y_m = {
        frame.stamp_ns: pose[1, 3]
        for frame, pose in zip(mapped + later, [*poses, *later_poses], strict=True)
    }

    def is_in_the_aisle(later_ns: int, mapped_ns: int) -> bool:
        return abs(y_m[later_ns] - y_m[mapped_ns]) < AISLE_SPACING_M / 2

    return Trial(name, mapped, later, nearest, is_in_the_aisle, frozenset(facing_back))


def row(trial: Trial, path: Path) -> list:
    with LoopDetector(map_path=path) as detector:
        for frame in trial.mapped:
            detector.process(frame)
    with closing(MapFile(path, writable=False)) as file:
        places = survey_of(file).places
        place_at = {file.keyframes[n].stamp_ns: each for each in places for n in each.keyframes}
    with LoopDetector(map_path=path, localize_only=True) as detector:
        results = [detector.process(frame) for frame in trial.later]

    flagged: dict[bool, list[bool]] = {False: [], True: []}  # by whether there was a right fix
    for result in results:
        place = place_at.get(trial.nearest.get(result.stamp_ns, -1))
        if place and result.localization:
            is_unseen = place.one_direction and result.stamp_ns in trial.facing_back
            is_flagged = bool(place.look_alikes) or not place.is_usable or is_unseen
            found = result.localization
            is_localized = found.state == "localized"
            has_fix = is_localized and trial.is_right(result.stamp_ns, found.hypotheses[0].stamp_ns)
            flagged[has_fix].append(is_flagged)
    alike = sum(bool(place.look_alikes) for place in places)
    return [trial.name, len(places), alike, *(f"{sum(f)} of {len(f)}" for f in flagged.values())]
