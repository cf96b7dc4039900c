"""A first pass as a database and the second as its queries, and the figures of a method on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from training.truth import read_pairs
from vpr_ros.config import Config
from vpr_ros.core.errors import InputError
from vpr_ros.core.frame import Frame
from vpr_ros.evaluation.frames import Frames
from vpr_ros.evaluation.retrieval_files import ranking_of
from vpr_ros.evaluation.run import Run
from vpr_ros.evaluation.scoring import Retrieval, Scoring
from vpr_ros.evaluation.truth.labels import HARD, SOFT, WRONG, PairTruth
from vpr_ros.io.options import Recording
from vpr_ros.retrieval.extraction import Extraction
from vpr_ros.retrieval.similarity import Comparer


@dataclass(frozen=True)
class Passes:
    database: Sequence[Frame]
    queries: Sequence[Frame]
    labels: np.ndarray  # (database, queries): WRONG, SOFT or HARD


def passes_of(folder: Path, recording: Recording) -> Passes:
    """The queries start with the first revisit."""
    pairs = read_pairs(folder)
    revisits = [query_ns for (query_ns, _), is_hard in pairs.items() if is_hard]
    if not revisits:
        raise InputError(f"{folder} has no revisit, and so no second pass")
    start_ns = min(revisits)
    frames = list(recording.frames())
    database = [frame for frame in frames if frame.stamp_ns < start_ns]
    queries = [frame for frame in frames if frame.stamp_ns >= start_ns]

    rows = {frame.stamp_ns: row for row, frame in enumerate(database)}
    columns = {frame.stamp_ns: column for column, frame in enumerate(queries)}
    labels = np.full((len(database), len(queries)), WRONG)
    for (query_ns, match_ns), is_hard in pairs.items():
        if query_ns in columns and match_ns in rows:
            labels[rows[match_ns], columns[query_ns]] = HARD if is_hard else SOFT
    return Passes(database, queries, labels)


def compared(passes: Passes, extraction: Extraction, config: Config) -> tuple[Comparer, np.ndarray]:
    """Also returns the labels of the images that are usable."""
    database, queries = (
        extraction(frames, np.array([frame.stamp_ns for frame in frames]))
        for frames in (passes.database, passes.queries)
    )
    labels = passes.labels[np.ix_(database.usable, queries.usable)]
    return Comparer(database, queries, config), labels


def scored(similarity: np.ndarray, labels: np.ndarray) -> Retrieval:
    """As `vpr retrieve` scores it."""
    rows, columns = labels.shape
    frames = Frames(np.arange(columns), np.arange(rows), single_session=False)
    run = Run(frames, rankings={"": ranking_of(similarity, rows)}, ranks_every_query=True)
    hard, soft = (np.argwhere(label == labels.T) for label in (HARD, SOFT))
    truth = PairTruth(frames, "pair list", hard, soft)
    return Scoring(run, truth, exclude_recent_s=0).retrievals[""]
