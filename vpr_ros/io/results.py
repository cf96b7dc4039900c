"""Writes the files of a run. The command line and the evaluator node give it the same plain records."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.core.transforms import to_xyz_quat

STAGES = (
    "decode",
    "select",
    "describe",
    "features",
    "tree",
    "retrieve",
    "verify",
    "filter",
    "pose",
    "store",
)
_POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")


@dataclass(frozen=True)
class End:
    """One end of a closure."""

    stamp_ns: int
    keyframe: int
    session: int
    camera: int


@dataclass(frozen=True)
class ClosureRow:
    query: End
    match: End
    score: float
    inliers: int
    pose_kind: str
    match_T_query: np.ndarray
    covariance: np.ndarray


@dataclass(frozen=True)
class FrameRow:
    stamp_ns: int
    camera: int
    outcome: str
    ms: float | None  # None if it was never processed
    stage_ms: dict[str, float]
    end: End | None = None  # if it became a keyframe
    latency_ms: float | None = None


@dataclass
class RunFiles:
    frames: list[FrameRow] = field(default_factory=list)
    closures: list[ClosureRow] = field(default_factory=list)
    candidates: list[tuple[int, int, int, float]] = field(default_factory=list)
    fixes: list[tuple[int, str, int | None, float, np.ndarray | None]] = field(default_factory=list)

    def add_candidates(self, stamp_ns: int, ranked: Iterable[tuple[int, float]]) -> None:
        """`ranked` holds each candidate's stamp and score."""
        self.candidates += [
            (stamp_ns, match, rank, round(score, 5))
            for rank, (match, score) in enumerate(ranked, 1)
        ]

    def write(self, folder: Path, parameters: str, info: dict[str, Any]) -> None:
        """`folder` is an empty one, from OutputFolder.replacing."""
        (folder / "run.json").write_text(json.dumps(info, indent=2) + "\n")
        (folder / "params.yaml").write_text(parameters)
        ends = [
            f"{end}_{name}"
            for name in ("keyframe", "session", "camera")
            for end in ("query", "match")
        ]
        header = [
            "query_stamp_ns",
            "match_stamp_ns",
            "score",
            "pose_kind",
            *_POSE,
            "inliers",
            *ends,
            "covariance",
        ]
        ordered = sorted(
            self.closures, key=lambda closure: (closure.query.keyframe, -closure.score)
        )
        _write(folder / "closures.csv", header, map(_closure_cells, ordered))

        closed = {
            closure.query for closure in self.closures
        }  # some were confirmed after their frame's outcome
        header = [
            "stamp_ns",
            "outcome",
            "ms",
            "keyframe",
            "session",
            "camera",
            *(f"{s}_ms" for s in STAGES),
            "latency_ms",
        ]
        _write(
            folder / "frames.csv",
            header,
            (_frame_cells(frame, frame.end in closed) for frame in self.frames),
        )
        _write(
            folder / "candidates.csv",
            ["query_stamp_ns", "match_stamp_ns", "rank", "score"],
            self.candidates,
        )
        if self.fixes:
            rows = ([*fix[:3], round(fix[3], 4), *_pose_cells(fix[4])] for fix in self.fixes)
            _write(
                folder / "localization.csv",
                ["stamp_ns", "state", "match_stamp_ns", "probability", *_POSE],
                rows,
            )


def _closure_cells(closure: ClosureRow) -> list[Any]:
    query, match, kind = closure.query, closure.match, closure.pose_kind
    return [
        *(query.stamp_ns, match.stamp_ns, f"{closure.score:.4f}", kind),
        *_pose_cells(None if kind == "none" else closure.match_T_query),
        *(
            closure.inliers,
            query.keyframe,
            match.keyframe,
            query.session,
            match.session,
            query.camera,
            match.camera,
        ),
        " ".join(f"{value:.6e}" for value in closure.covariance.flat) if kind == "metric" else "",
    ]


def _frame_cells(frame: FrameRow, closed: bool) -> list[Any]:
    times = [*map(frame.stage_ms.get, STAGES), frame.latency_ms]
    return [
        *(
            frame.stamp_ns,
            "closure" if closed else frame.outcome,
            "" if frame.ms is None else f"{frame.ms:.2f}",
        ),
        *((frame.end.keyframe, frame.end.session) if frame.end else ("", "")),
        frame.camera,
        *("" if ms is None else f"{ms:.2f}" for ms in times),
    ]


def _pose_cells(pose: np.ndarray | None) -> list[str]:
    return [""] * 7 if pose is None else [f"{value:.6f}" for value in to_xyz_quat(pose)]


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
