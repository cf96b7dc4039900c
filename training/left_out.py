"""Fits the weights of the decision, and judges them with each environment left out of the fit."""

import itertools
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

_WHOLE = (AS_RECORDED, IMAGES_ALONE, SAVED_AGAIN)  # the kinds of trial that keep all frames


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
    print("\nEach cell has coverage / false closures. All but the last column are left out.")
    header = ["Sequence", "Left out", "Images alone", "Saved again", "Calibration error", "Fitted"]
    whole = [each for each in outcomes if each.kind in _WHOLE]
    groups = _grouped(whole, lambda each: each.sequence)
    print_table(header, itertools.starmap(_row_of_sequence, groups.items()))

    varied = [each for each in outcomes if each.kind not in _WHOLE]
    groups = _grouped(varied, lambda each: each.kind)
    rows = itertools.starmap(_row_of_variation, groups.items())
    print_table(["Variation", "Left out", "Fitted"], rows)

    plain = [each for each in outcomes if each.kind == AS_RECORDED]
    curves = {
        "left out": pooled(each.left_out for each in plain),
        "fitted": pooled(each.fitted for each in plain),
    }
    plot_reliability(curves, folder / "reliability.png")


def _grouped(
    outcomes: list[_Outcome], group_of: Callable[[_Outcome], str]
) -> dict[str, list[_Outcome]]:
    groups: dict[str, list[_Outcome]] = {}
    for outcome in outcomes:
        groups.setdefault(group_of(outcome), []).append(outcome)
    return groups | {"All": outcomes}


def _row_of_sequence(name: str, outcomes: list[_Outcome]) -> list[str]:
    left_out = [[each.left_out for each in outcomes if each.kind == kind] for kind in _WHOLE]
    fitted = [each.fitted for each in outcomes if each.kind == AS_RECORDED]
    error = calibration_error(pooled(left_out[0]))
    return [name, *map(_cell, left_out), f"{error:.2f}", _cell(fitted)]


def _row_of_variation(name: str, outcomes: list[_Outcome]) -> list[str]:
    left_out = _cell([each.left_out for each in outcomes])
    return [name, left_out, _cell([each.fitted for each in outcomes])]


def _cell(parts: list[Judged]) -> str:
    if not parts:
        return ""
    judged = pooled(parts)
    coverage = "-" if judged.coverage is None else f"{judged.coverage:.2f}"
    retracted = f" ({judged.false_retracted} retracted)" if judged.false_retracted else ""
    return f"{coverage} / {judged.false_closures}{retracted}"
