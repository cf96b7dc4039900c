"""Fits the weights of the decision, and judges them with each environment left out of the fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from training.cores import on_all_cores
from training.fitting import Fitter
from training.judging import Judged, calibration_error, judge, plot_reliability, pooled
from training.trials import (
    AS_RECORDED,
    IMAGES_ALONE,
    SAVED_AGAIN,
    UNFITTED,
    Recorded,
    record,
    recorded,
    trials_of,
)
from training.truth import read_pairs
from training.variations import shots_of
from vpr_ros.bench.harness import Setup, print_table
from vpr_ros.filter import weights


@dataclass(frozen=True)
class _Outcome:
    sequence: str
    kind: str
    fitted: Judged
    left_out: Judged


def run(setup: Setup) -> None:
    folder = setup.out or setup.scratch
    folder.mkdir(parents=True, exist_ok=True)
    pairs = {path.name: read_pairs(path) for path in setup.recordings}
    sequences = {path.name: shots_of(each, path.name) for path, each in setup.recordings.items()}
    trials = trials_of(sequences, pairs)

    cores = setup.config.thread_count()
    config = replace(setup.config, threads=1)
    on_all_cores(lambda trial: record(trial, config, folder), trials, cores)
    records = [recorded(trial, config, pairs, folder) for trial in trials]
    fitter = Fitter([each for each in records if each.trial.kind not in UNFITTED])

    def fit_without(environment: str) -> None:
        torch.set_num_threads(1)  # Each core has a fit of its own.
        path = _weights_file(folder, environment)
        if not path.exists():
            weights.write(fitter.without(environment), path)

    def outcome_of(each: Recorded) -> _Outcome:
        trial = each.trial
        files = (_weights_file(folder, name) for name in ("", trial.environment))
        judged = [judge(each, config, weights.read(file)) for file in files]
        return _Outcome(trial.sequence, trial.kind, *judged)

    on_all_cores(fit_without, ["", *sorted({trial.environment for trial in trials})], cores)
    _report(on_all_cores(outcome_of, records, cores), folder)


def _weights_file(folder: Path, left_out: str) -> Path:
    return folder / (f"weights_without_{left_out}.json" if left_out else "weights.json")


def _report(outcomes: list[_Outcome], folder: Path) -> None:
    print("\nEach cell is left out, then fitted.")
    whole = (AS_RECORDED, IMAGES_ALONE, SAVED_AGAIN)
    for kind in whole:
        of_kind = [each for each in outcomes if each.kind == kind]
        _print(kind.capitalize(), of_kind, lambda each: each.sequence)
    _print(
        "Variation", [each for each in outcomes if each.kind not in whole], lambda each: each.kind
    )

    plain = [each for each in outcomes if each.kind == AS_RECORDED]
    curves = {
        "left out": pooled(each.left_out for each in plain),
        "fitted": pooled(each.fitted for each in plain),
    }
    plot_reliability(curves, folder / "reliability.png")


def _print(title: str, outcomes: list[_Outcome], group_of: Callable[[_Outcome], str]) -> None:
    groups: dict[str, list[_Outcome]] = {}
    for outcome in outcomes:
        groups.setdefault(group_of(outcome), []).append(outcome)
    rows = [_row(name, group) for name, group in (groups | {"All": outcomes}).items()]
    print_table([title, "Coverage", "False closures", "Not retracted", "Calibration error"], rows)


def _row(name: str, outcomes: list[_Outcome]) -> list[str]:
    both = [pooled(each.left_out for each in outcomes), pooled(each.fitted for each in outcomes)]
    return [
        name,
        ", ".join("-" if each.coverage is None else f"{each.coverage:.2f}" for each in both),
        ", ".join(str(each.false_closures) for each in both),
        ", ".join(str(each.false_closures - each.false_retracted) for each in both),
        ", ".join(f"{calibration_error(each):.3f}" for each in both),
    ]
