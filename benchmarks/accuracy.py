"""Recall after each stage of the pipeline, and the false closures."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from training.truth import Pairs, read_pairs
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.evaluation.evaluate import evaluate
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.run import read_run
from vpr_ros.io.options import Recording
from vpr_ros.io.output_folder import RUN_FILES, OutputFolder
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.result import Result
from vpr_ros.tools.offline import OfflineRun

_RANKINGS: dict[str, Callable[[Result], Iterable[Keyframe]]] = {
    "Descriptor": lambda result: result.by_descriptor,
    "Tree": lambda result: result.by_words,
    "Pooled and verified": lambda result: (each.keyframe for each in result.candidates),
}
_AT_ONCE = "Closed at once"
_STAGES = (*_RANKINGS, _AT_ONCE)


def run(setup: Setup) -> None:
    print(
        "\nThe first three columns are the share of revisits whose best candidate is right; "
        "the next three are recall."
    )
    header = ["Sequence", *_STAGES, "With waiting", "Batch", "False (batch)"]
    rows = (_row(setup, folder, recording) for folder, recording in setup.recordings.items())
    print_table(header, rows)


def _row(setup: Setup, folder: Path, recording: Recording) -> list[object]:
    pairs = read_pairs(folder)
    revisits = {query_ns for (query_ns, _), is_hard in pairs.items() if is_hard}

    right_counts: Counter[str] = Counter()
    with LoopDetector(**asdict(setup.config)) as detector:
        offline = OfflineRun(detector, batch=True)
        for frame in recording.frames():
            result = detector.process(frame)
            offline.record(result)
            if result.stamp_ns in revisits and result.candidates:
                right_counts.update(_right_stages(result, pairs))
        online = metrics_of(setup, offline, folder)

        offline.finish()
        batch = metrics_of(setup, offline, folder)

    shares = [right_counts[stage] / len(revisits) if revisits else "-" for stage in _STAGES]
    false_counts = f"{online['false_closures']} ({batch['false_closures']})"
    return [folder.name, *shares, _recall(online), _recall(batch), false_counts]


def _right_stages(result: Result, pairs: Pairs) -> list[str]:
    """The stages after which a keyframe's best match is a right one."""
    stages = []
    for name, ranking in _RANKINGS.items():
        best = next(iter(ranking(result)), None)
        if best and (result.stamp_ns, best.stamp_ns) in pairs:
            stages.append(name)

    matches = [closure.match for closure in result.closures if closure.query is result.keyframe]
    if any((result.stamp_ns, match.stamp_ns) in pairs for match in matches):
        stages.append(_AT_ONCE)
    return stages


def metrics_of(setup: Setup, offline: OfflineRun, folder: Path) -> dict[str, Any]:
    """Scores the closures so far from their files, as `vpr evaluate` does."""
    run_folder = setup.scratch / "run"
    offline.write(OutputFolder(run_folder, RUN_FILES), source=str(folder), notes=[])
    truth = str(folder / "truth.csv")
    return evaluate(read_run(run_folder), truth, TruthOptions(), recording=None, out=None)


def _recall(metrics: dict[str, Any]) -> object:
    return "-" if metrics["recall"] is None else metrics["recall"]
