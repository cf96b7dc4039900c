"""Fits the weights of the decision, and judges them with each environment left out of the fit."""

from collections.abc import Callable
from dataclasses import dataclass

from vpr_ros.benchmarks.accuracy import read_pairs
from vpr_ros.benchmarks.common import Setup, print_table
from vpr_ros.benchmarks.fitting import fit
from vpr_ros.benchmarks.judging import Judged, calibration_error, judge, plot_reliability, pooled
from vpr_ros.benchmarks.trials import AS_RECORDED, Recorded, Trial, recorded, trials_of
from vpr_ros.benchmarks.variations import shots_of
from vpr_ros.decision import weights


@dataclass(frozen=True)
class _Outcome:
    trial: Trial
    fitted: Judged
    left_out: Judged


def run(setup: Setup) -> None:
    folder = setup.out or setup.scratch
    folder.mkdir(parents=True, exist_ok=True)
    pairs = {path.name: read_pairs(path) for path in setup.recordings}
    sequences = {path.name: shots_of(each, path.name) for path, each in setup.recordings.items()}
    records = [
        recorded(trial, setup.config, pairs, folder) for trial in trials_of(sequences, pairs)
    ]

    def fitted(name: str, some: list[Recorded]) -> weights.Weights:
        path = folder / f"{name}.json"
        if not path.exists():
            weights.write(fit(some), path)
        return weights.read(path)

    on_all = fitted("weights", records)
    outcomes = []
    for environment in sequences:
        rest = [record for record in records if not _shows(record.trial, environment)]
        on_rest = fitted(f"weights_without_{environment}", rest)
        for record in records:
            if record.trial.environment == environment:
                judged = [judge(record, setup.config, each) for each in (on_all, on_rest)]
                outcomes.append(_Outcome(record.trial, *judged))

    plain = [each for each in outcomes if each.trial.kind == AS_RECORDED]
    varied = [each for each in outcomes if each.trial.kind != AS_RECORDED]
    print("\nEach cell is fitted, then left out.")
    _print("Sequence", plain, lambda trial: trial.environment)
    _print("Variation", varied, lambda trial: trial.kind)
    curves = {
        "fitted": pooled(each.fitted for each in plain),
        "left out": pooled(each.left_out for each in plain),
    }
    plot_reliability(curves, folder / "reliability.png")


def _shows(trial: Trial, environment: str) -> bool:
    return environment in (trial.environment, *trial.borrows_from)


def _print(title: str, outcomes: list[_Outcome], group_of: Callable[[Trial], str]) -> None:
    groups: dict[str, list[_Outcome]] = {}
    for outcome in outcomes:
        groups.setdefault(group_of(outcome.trial), []).append(outcome)
    rows = [_row(name, group) for name, group in (groups | {"All": outcomes}).items()]
    print_table([title, "Recall", "False closures", "Calibration error"], rows)


def _row(name: str, outcomes: list[_Outcome]) -> list[str]:
    both = [pooled(each.fitted for each in outcomes), pooled(each.left_out for each in outcomes)]
    return [
        name,
        ", ".join("-" if each.recall is None else f"{each.recall:.2f}" for each in both),
        ", ".join(str(each.false_closures) for each in both),
        ", ".join(f"{calibration_error(each):.3f}" for each in both),
    ]
