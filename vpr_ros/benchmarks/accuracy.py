"""Recall after each stage of the pipeline, and the false closures."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from vpr_ros.apps.offline import OfflineRun
from vpr_ros.benchmarks.common import Setup, print_table
from vpr_ros.core.errors import InputError
from vpr_ros.decision.candidates import Candidate
from vpr_ros.evaluation import TruthOptions
from vpr_ros.evaluation.evaluate import evaluate
from vpr_ros.evaluation.run import read_run
from vpr_ros.io.output_folder import RUN_FILES, OutputFolder
from vpr_ros.io.recording import Recording
from vpr_ros.io.tables import Table
from vpr_ros.loop_detector import LoopDetector

_RANKINGS: dict[str, Callable[[Candidate], float]] = {
    "Descriptor": lambda candidate: candidate.descriptor_score,
    "Tree": lambda candidate: candidate.word_score,
    "Pooled and verified": lambda candidate: candidate.quality,
}


def read_pairs(folder: Path) -> dict[tuple[int, int], bool]:
    """The pairs of stamps that may be matched, and whether they must be."""
    if not (folder / "truth.csv").is_file():
        raise InputError(
            f"{folder} has no truth.csv with the columns query_stamp_ns, match_stamp_ns and hard"
        )
    return dict(
        Table(folder / "truth.csv").rows(
            lambda cells: ((int(cells[0]), int(cells[1])), cells[2] == "1")
        )
    )


def run(setup: Setup) -> None:
    print(
        "\nThe first three columns are the share of revisits whose best candidate is right; the next three are recall."
    )
    header = ["Sequence", *_RANKINGS, "Closed at once", "With waiting", "Batch", "False (batch)"]
    print_table(
        header, (_row(setup, path, recording) for path, recording in setup.recordings.items())
    )


def _row(setup: Setup, folder: Path, recording: Recording) -> list[object]:
    pairs = read_pairs(folder)
    revisits = {query for (query, _), hard in pairs.items() if hard}
    right = dict.fromkeys([*_RANKINGS, "at once"], 0)
    with LoopDetector(**asdict(setup.config)) as detector:
        offline = OfflineRun(detector)
        for result in map(detector.process, recording.frames()):
            offline.record(result)
            if result.stamp_ns in revisits and result.candidates:
                for name, key in _RANKINGS.items():
                    right[name] += (
                        result.stamp_ns,
                        max(result.candidates, key=key).keyframe.stamp_ns,
                    ) in pairs
                own = [closure for closure in result.closures if closure.query is result.keyframe]
                right["at once"] += any(
                    (result.stamp_ns, closure.match.stamp_ns) in pairs for closure in own
                )
        online, batch = _scores(setup, offline, folder)
    shares = [count / len(revisits) if revisits else "-" for count in right.values()]
    recalls = [
        "-" if metrics["recall"] is None else metrics["recall"] for metrics in (online, batch)
    ]
    return [
        folder.name,
        *shares,
        *recalls,
        f"{online['false_closures']} ({batch['false_closures']})",
    ]


def _scores(setup: Setup, offline: OfflineRun, folder: Path) -> Iterator[dict]:
    for batch in (False, True):
        if batch:
            offline.look_both_ways()
        offline.write(OutputFolder(setup.scratch / "run", RUN_FILES), str(folder), [])
        yield evaluate(
            read_run(setup.scratch / "run"), str(folder / "truth.csv"), TruthOptions(), None, None
        )
