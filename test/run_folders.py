"""Run folders with chosen contents, for the evaluator's tests."""

import csv
import subprocess
import sys

from paths import ROOT

from vpr_ros.core import transforms


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def closure(query, match, pose=None, kind="metric", covariance=None, score=0.9):
    """A row of closures.csv."""
    if pose is None:
        kind = "none"
        values = [""] * 7
    else:
        values = transforms.to_xyz_quat(pose)
    spread = "" if covariance is None else " ".join(map(str, covariance.ravel()))
    inliers = 50
    return [query, match, score, kind, *values, inliers, spread]


def write_run(folder, stamps, closures=(), candidates=None):
    folder.mkdir(exist_ok=True)
    frames = []
    for i, stamp in enumerate(stamps):
        outcome = "no_match" if i else "first"
        total_ms = 10 + i % 3
        describe_ms = 7 if i else ""
        frames.append([stamp, outcome, total_ms, i, 0, 0, describe_ms])
    header = "stamp_ns,outcome,ms,keyframe,session,camera,describe_ms"
    write_csv(folder / "frames.csv", header, frames)

    header = "query_stamp_ns,match_stamp_ns,score,pose_kind,x,y,z,qx,qy,qz,qw,inliers,covariance"
    write_csv(folder / "closures.csv", header, closures)
    if candidates is not None:
        rows = [[query, match, 1, score] for query, match, score in candidates]
        write_csv(folder / "candidates.csv", "query_stamp_ns,match_stamp_ns,rank,score", rows)
    return folder


def benchmark(*arguments):
    """What `python -m benchmarks` prints."""
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
