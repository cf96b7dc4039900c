"""Lays recorded trials out as tensors, so that many stretches of them are inferred at once."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch

from vpr_ros.benchmarks.trials import AS_RECORDED, Recorded, Trial
from vpr_ros.config import Config
from vpr_ros.decision.cues import Surroundings, cues
from vpr_ros.decision.likelihood import Inputs, inputs
from vpr_ros.decision.measurements import Measurements

CANDIDATES = 18  # the best of each query. The rest are seldom believed in, and would cost time.
_STRETCH = 64  # queries: more than a verdict waits for
# The queries at the start of a stretch cannot be expected to close a loop yet, unless all of them
# have these inliers. Then they must, since that is how soon a loop's first closure is to come.
SOON = 4
_WORKING_INLIERS = 60
_FIRST_CLOSURE_WEIGHT = 12
_LATE_SHARE = 0.2  # of a miss: the cost of any other revisit that needs more than SOON queries

# Large environments and long loops count for less than their size, and small ones for more.
_USUAL_QUERIES = 1500  # of an environment, in all its trials
_MAX_ENVIRONMENT_WEIGHT = 2
_USUAL_REVISITS = 100  # of a trial
_MAX_REVISIT_WEIGHT = 3
_AS_RECORDED_WEIGHT = 4.5  # Real images say more than edited ones.

_Row = dict[str, np.ndarray]


@dataclass(frozen=True)
class Examples:
    """The first axis is time, and the second counts the stretches."""

    tensors: dict[str, torch.Tensor]
    trials: list[Trial]  # for each stretch

    @property
    def inputs(self) -> Inputs:
        return Inputs(**{field.name: self.tensors[field.name] for field in fields(Inputs)})

    def __len__(self) -> int:
        return self.tensors["importance"].shape[1]

    def some(self, stretches: torch.Tensor) -> "Examples":
        tensors = {name: tensor[:, stretches] for name, tensor in self.tensors.items()}
        return Examples(tensors, [self.trials[number] for number in stretches.tolist()])

    def without(self, environment: str) -> "Examples":
        kept = [number for number, trial in enumerate(self.trials) if not trial.shows(environment)]
        return self.some(torch.tensor(kept))


def stretches(records: Sequence[Recorded]) -> Examples:
    """Each starts off the map, so that one which begins within a loop has to find it.

    They overlap by half, so that each short track lies whole in one of them.
    """
    sizes: Counter[str] = Counter()
    for record in records:
        sizes[record.trial.environment] += len(record.queries)

    laid_out = []
    trials = []
    for record in records:
        by_size = math.sqrt(_USUAL_QUERIES / sizes[record.trial.environment])
        rows = list(_rows(record, record.queries, min(by_size, _MAX_ENVIRONMENT_WEIGHT)))
        for start in range(-_STRETCH // 2, len(rows), _STRETCH // 2):
            stretch = [dict(row) for row in rows[max(start, 0) : start + _STRETCH]]
            if not stretch:
                continue
            _weigh_start(stretch[:SOON])
            padding = {name: 0 * values for name, values in stretch[0].items()}
            laid_out.append(stretch + [padding] * (_STRETCH - len(stretch)))
            trials.append(record.trial)
    return Examples(_stacked(laid_out), trials)


def _weigh_start(rows: list[_Row]) -> None:
    is_due = all(row["has_working_features"] for row in rows)
    for row in rows:
        row["miss_cost"] = is_due * row["miss_cost"]
        row["late_cost"] = is_due * row["late_cost"]
    middle = rows[len(rows) // 2]
    middle["late_cost"] = _FIRST_CLOSURE_WEIGHT * middle["miss_cost"]


def first_images(records: Sequence[Recorded]) -> Examples:
    """Each query alone, as if a lost robot had nothing else."""
    laid_out = []
    trials = []
    for record in records:
        alone = [_as_first_image(query) for query in record.queries]
        rows = list(_rows(record, alone, importance=1))
        laid_out += [[row] for row in rows]
        trials += [record.trial] * len(rows)
    return Examples(_stacked(laid_out), trials)


def _as_first_image(query: Measurements) -> Measurements:
    pairs = query.pairs.copy()
    pairs["nearness"] = 0
    pairs["is_copy"] = False
    return replace(
        query,
        is_first=True,
        step=1,
        is_lost_start=True,
        neighbour_inliers=0,
        neighbour_agreement=0,
        passed_agreement=0,
        pairs=pairs,
    )


def _rows(record: Recorded, queries: list[Measurements], importance: float) -> Iterator[_Row]:
    extra = _AS_RECORDED_WEIGHT if record.trial.kind == AS_RECORDED else 1
    are_revisits = [query.stamp_ns in record.revisits_ns for query in queries]
    by_count = math.sqrt(_USUAL_REVISITS / max(sum(are_revisits), 1))
    miss_cost = extra * min(by_count, _MAX_REVISIT_WEIGHT)

    surroundings = Surroundings()
    for query, is_right, is_revisit in zip(queries, record.is_right, are_revisits, strict=True):
        surroundings = Surroundings() if query.is_first else surroundings
        values, surroundings = cues(query, surroundings, Config.min_inliers)
        if not len(is_right):
            continue
        row = dict(vars(inputs(query, values)))
        for name in ("cues", "shares", "in_sight", "by_odometry"):
            row[name] = _resized(row[name], axes=1)
        for name in ("paces", "leaps"):
            row[name] = _resized(row[name], axes=2)
        row["is_same_place"] = _resized(query.is_same_place, axes=2)
        row["is_right"] = _resized(is_right, axes=1)
        row["miss_cost"] = np.array(miss_cost * (is_revisit and row["is_right"].any()))
        row["late_cost"] = _LATE_SHARE * row["miss_cost"]
        row["has_working_features"] = (
            is_right & (query.pairs["inliers"] >= _WORKING_INLIERS)
        ).any()
        row["importance"] = np.array(extra * importance)
        yield row


def _resized(values: np.ndarray, axes: int) -> np.ndarray:
    """With CANDIDATES along each of the last one or two axes: cut, or padded with zeros."""
    kept = values[..., :CANDIDATES] if axes == 1 else values[..., :CANDIDATES, :CANDIDATES]
    resized = np.zeros(values.shape[:-axes] + (CANDIDATES,) * axes, np.float32)
    resized[tuple(map(slice, kept.shape))] = kept
    return resized


def _stacked(laid_out: list[list[_Row]]) -> dict[str, torch.Tensor]:
    by_time = list(zip(*laid_out, strict=True))
    tensors = {}
    for name in laid_out[0][0]:
        values = np.array([[row[name] for row in rows] for rows in by_time], np.float32)
        tensors[name] = torch.from_numpy(values)
    return tensors
