"""Real and simulated sequences, and the independent scorer."""

import csv
import functools
import json
import subprocess
import sys

import numpy as np
from paths import DATA, SHARED

from vpr_ros import LoopDetector, simulation
from vpr_ros.core.frame import Frame
from vpr_ros.io.recording import open_recording

SECOND = 10**9
WORLD = functools.cache(simulation.World)
CALIBRATION = simulation.pinhole(320, 240)


def score(sequence, closures):
    command = [sys.executable, SHARED / "score.py", DATA / sequence, closures]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@functools.cache
def real_frames(sequence):
    return list(open_recording(DATA / sequence / "bag").frames())


@functools.cache
def allowed_pairs(sequence):
    return {
        (int(row["query_stamp_ns"]), int(row["match_stamp_ns"]))
        for row in rows(DATA / sequence / "truth.csv")
    }


def run(frames, **parameters):
    with LoopDetector(**parameters) as detector:
        return [detector.process(frame) for frame in frames]


def closures_of(results):
    return [closure for result in results for closure in result.closures]


def still(stamp_s, image, **fields):
    return Frame(round(stamp_s * SECOND), lambda: image, **fields)


def shot(stamp_ns, world_T_base, mounting, world=0, depth=True, **fields):
    """One simulated frame, with true odometry unless it is given."""
    image, metres = WORLD(world).render(world_T_base @ mounting, CALIBRATION)
    fields = {
        "odom_T_base": world_T_base,
        "base_T_camera": mounting,
        "calibration": CALIBRATION,
    } | fields
    return Frame(int(stamp_ns), lambda: image, depth=(lambda: metres) if depth else None, **fields)


@functools.cache
def simulated(laps=1.3, world=0):
    """Frames of a 40-frame lap, whose odom_T_base is the true pose."""
    stamps, poses = simulation.route(laps, 40)
    return [
        shot(stamp, pose, simulation.camera_mounting(), world)
        for stamp, pose in zip(stamps, poses, strict=True)
    ]


def camera_pose(frame):
    return frame.odom_T_base @ frame.base_T_camera


def noisy(image, seed, sigma=3):
    return np.clip(
        image + np.random.default_rng(seed).normal(0, sigma, image.shape), 0, 255
    ).astype(np.uint8)


def make_case(folder, name, **options):
    """One of the shared failing inputs, or with `options` another example of its kind."""
    script = (
        f"import more_cases, pathlib; more_cases.{name}(pathlib.Path(r'{folder}'), **{options})"
    )
    subprocess.run([sys.executable, "-B", "-c", script], cwd=SHARED, check=True)
    return folder
