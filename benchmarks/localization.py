"""Localizes the rest of a sequence in a map of its start, which has the true poses."""

import contextlib
import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from training.truth import read_pairs
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.cli.main import main
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.transforms import angle_rad, between, distance_m, from_xyz_quat
from vpr_ros.io.results import POSE_COLUMNS
from vpr_ros.io.trajectories import read_trajectory

MAPPED_S = {"tum_fr1_desk": 60, "euroc_v101": 75}
_WITHIN_M = 0.05
_WITHIN_DEG = 5


@dataclass(frozen=True)
class Error:
    metres: float
    degrees: float


def run(setup: Setup) -> None:
    header = ["Sequence", "Mapped, s", "Revisits within 5 cm and 5°"]
    rows = (
        [each.name, MAPPED_S[each.name], localized_share(each, setup.scratch / each.name)]
        for each in setup.recordings
    )
    print_table(header, rows)


def localized_share(sequence: Path, scratch: Path) -> float:
    """Of the later frames that revisit the mapped part."""
    scratch.mkdir(exist_ok=True)
    mapped_s = MAPPED_S[sequence.name]
    truth = sequence / "groundtruth.txt"
    common = [
        str(sequence / "bag"),
        "--map",
        str(scratch / "map.vpr"),
        "--out",
        str(scratch / "run"),
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        main(["detect", *common, "--end", str(mapped_s), "--poses", str(truth)])
        main(["localize", *common, "--start", str(mapped_s)])

    split_ns = read_trajectory(truth)[0][0] + mapped_s * NS_PER_S
    pairs = read_pairs(sequence)
    revisits = {q for (q, match), is_hard in pairs.items() if is_hard and match < split_ns <= q}
    errors = errors_of(scratch / "run", truth)
    near = [n for n, e in errors.items() if e.metres <= _WITHIN_M and e.degrees <= _WITHIN_DEG]
    return len(revisits.intersection(near)) / len(revisits)


def errors_of(run_folder: Path, truth: Path) -> dict[int, Error]:
    """Of the frames that were localized, by stamp."""
    true_poses = dict(zip(*read_trajectory(truth), strict=True))
    errors = {}
    with (run_folder / "localization.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            if row["state"] == "localized":
                stamp_ns = int(row["stamp_ns"])
                pose = from_xyz_quat([float(row[column]) for column in POSE_COLUMNS])
                miss = between(true_poses[stamp_ns], pose)
                errors[stamp_ns] = Error(distance_m(miss), np.degrees(angle_rad(miss)))
    return errors
