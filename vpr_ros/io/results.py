"""Writes the files of a run.

The command line and the evaluator node give it the same plain records.
"""

import csv
import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.core.closure import REPORTED_RANKS, Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import to_xyz_quat
from vpr_ros.io.output_folder import RANKING_FILES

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
POSE_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")
CLOSURE_COLUMNS = (
    "query_stamp_ns",
    "match_stamp_ns",
    "score",
    "pose_kind",
    *POSE_COLUMNS,
    "inliers",
    "query_keyframe",
    "match_keyframe",
    "query_session",
    "match_session",
    "query_camera",
    "match_camera",
    "covariance",
    "probability",
    "retracted",
)
_FRAME_COLUMNS = (
    "stamp_ns",
    "outcome",
    "ms",
    "keyframe",
    "session",
    "camera",
    *(f"{stage}_ms" for stage in STAGES),
    "latency_ms",
)
_CANDIDATE_COLUMNS = ("query_stamp_ns", "match_stamp_ns", "rank", "score", "probability")
_LOCALIZATION_COLUMNS = (
    "stamp_ns",
    "state",
    "match_stamp_ns",
    "probability",
    *POSE_COLUMNS,
    "label",
    "pose_kind",
    "covariance",
)
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")  # such as the floor -1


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
    probability: float
    is_retracted: bool


@dataclass(frozen=True)
class FrameRow:
    stamp_ns: int
    camera: int
    outcome: str
    ms: float | None  # None if it was never processed
    stage_ms: dict[str, float]
    end: End | None = None  # if it became a keyframe
    latency_ms: float | None = None


@dataclass(frozen=True)
class Ranked:
    """One of a keyframe's candidates."""

    stamp_ns: int
    score: float
    probability: float = math.nan  # known only after verification


@dataclass(frozen=True)
class CandidateRow:
    query_stamp_ns: int
    rank: int  # 1 is the best
    match: Ranked


@dataclass(frozen=True)
class LocalizationRow:
    stamp_ns: int
    state: str
    match_stamp_ns: int | None  # None if there is no hypothesis
    probability: float
    map_T_camera: np.ndarray | None
    label: str = ""
    is_metric: bool = False  # or else the pose is that of the matched keyframe
    covariance: np.ndarray | None = None


@dataclass
class RunFiles:
    frames: list[FrameRow] = field(default_factory=list)
    closures: list[ClosureRow] = field(default_factory=list)
    rankings: dict[str, list[CandidateRow]] = field(default_factory=dict)  # by stage
    localizations: list[LocalizationRow] = field(default_factory=list)

    def add_ranking(self, stage: str, stamp_ns: int, ranked: Sequence[Ranked]) -> None:
        """`stage` is one of RANKING_FILES, and `ranked` has the best first."""
        rows = self.rankings.setdefault(stage, [])
        for rank, match in enumerate(ranked[:REPORTED_RANKS], 1):
            rows.append(CandidateRow(stamp_ns, rank, match))

    def write(self, folder: Path, parameters: str, info: dict[str, Any]) -> None:
        """`folder` is an empty one, from OutputFolder.replacing."""
        (folder / "run.json").write_text(json.dumps(info, indent=2) + "\n")
        (folder / "params.yaml").write_text(parameters)

        closures = sorted(self.closures, key=lambda row: (row.query.keyframe, -row.score))
        write_csv(folder / "closures.csv", CLOSURE_COLUMNS, map(closure_cells, closures))

        # Some closures were confirmed only after their frame's outcome was recorded.
        closed = {closure.query for closure in self.closures}
        frame_rows = (_frame_cells(frame, frame.end in closed) for frame in self.frames)
        write_csv(folder / "frames.csv", _FRAME_COLUMNS, frame_rows)

        for stage, name in RANKING_FILES.items():
            candidate_rows = map(_candidate_cells, self.rankings.get(stage, []))
            write_csv(folder / name, _CANDIDATE_COLUMNS, candidate_rows)

        if self.localizations:
            localization_rows = map(_localization_cells, self.localizations)
            write_csv(folder / "localization.csv", _LOCALIZATION_COLUMNS, localization_rows)


def end_of(keyframe: Keyframe) -> End:
    return End(keyframe.stamp_ns, keyframe.id, keyframe.session.number, keyframe.camera)


def closure_row(closure: Closure, is_retracted: bool) -> ClosureRow:
    return ClosureRow(
        query=end_of(closure.query),
        match=end_of(closure.match),
        score=closure.score,
        inliers=closure.inliers,
        pose_kind=closure.pose.kind.value,
        match_T_query=closure.pose.match_T_query,
        covariance=closure.pose.covariance,
        probability=closure.probability,
        is_retracted=is_retracted,
    )


def closure_cells(closure: ClosureRow) -> list[Any]:
    pose = None if closure.pose_kind == "none" else closure.match_T_query
    return [
        closure.query.stamp_ns,
        closure.match.stamp_ns,
        f"{closure.score:.4f}",
        closure.pose_kind,
        *pose_cells(pose),
        closure.inliers,
        closure.query.keyframe,
        closure.match.keyframe,
        closure.query.session,
        closure.match.session,
        closure.query.camera,
        closure.match.camera,
        _covariance_cell(None if pose is None else closure.covariance),
        _probability_cell(closure.probability),
        int(closure.is_retracted),
    ]


def _frame_cells(frame: FrameRow, closed: bool) -> list[Any]:
    return [
        frame.stamp_ns,
        "closure" if closed else frame.outcome,
        _time_cell(frame.ms),
        frame.end.keyframe if frame.end else "",
        frame.end.session if frame.end else "",
        frame.camera,
        *(_time_cell(frame.stage_ms.get(stage)) for stage in STAGES),
        _time_cell(frame.latency_ms),
    ]


def _candidate_cells(candidate: CandidateRow) -> list[Any]:
    return [
        candidate.query_stamp_ns,
        candidate.match.stamp_ns,
        candidate.rank,
        round(candidate.match.score, 5),
        _probability_cell(candidate.match.probability),
    ]


def _localization_cells(row: LocalizationRow) -> list[Any]:
    return [
        row.stamp_ns,
        row.state,
        row.match_stamp_ns,
        round(row.probability, 4),
        *pose_cells(row.map_T_camera),
        text_cell(row.label),
        "none" if row.map_T_camera is None else "metric" if row.is_metric else "of_keyframe",
        _covariance_cell(row.covariance),
    ]


def _covariance_cell(covariance: np.ndarray | None) -> str:
    return "" if covariance is None else " ".join(f"{value:.6e}" for value in covariance.flat)


def text_cell(text: str) -> str:
    """A spreadsheet takes what follows an apostrophe as text."""
    is_formula = _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def _probability_cell(probability: float) -> str:
    return "" if math.isnan(probability) else f"{probability:.6f}"


def _time_cell(ms: float | None) -> str:
    return "" if ms is None else f"{ms:.2f}"


def pose_cells(pose: np.ndarray | None) -> list[str]:
    if pose is None:
        return [""] * len(POSE_COLUMNS)
    return [f"{value:.6f}" for value in to_xyz_quat(pose)]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with open(path, "w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
