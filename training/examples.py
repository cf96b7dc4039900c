"""Lays recorded trials out as tensors, so that many stretches of them are inferred at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch

from training.trials import AS_RECORDED, Recorded, Trial
from vpr_ros.config import Config
from vpr_ros.filter.cues import cues_of
from vpr_ros.filter.likelihood import Inputs, inputs
from vpr_ros.filter.posterior import shows_something

CANDIDATES = 12  # the best of each query. The rest are seldom believed in, and would cost time.
_STRETCH = 128  # queries: several times what a verdict waits for

_VARIATION_WEIGHT = 0.25  # Edited images say less than real ones, and there are many more of them.
_LONG_LOOP = 150  # revisits: those of a longer one count for less
_SHORT_LOOP = 60  # and those of a shorter one for more,
_MAX_WORTH = 3  # up to this

_Row = dict[str, np.ndarray]


@dataclass(frozen=True)
class Examples:
    """The first axis is time, and the second counts the stretches."""

    tensors: dict[str, torch.Tensor]

    @staticmethod
    def of(rows: Sequence[_Row]) -> "Examples":
        """Takes trials end to end. The last stretch is filled up with zeros."""
        tensors = {}
        for name, values in rows[0].items():
            column = np.zeros((math.ceil(len(rows) / _STRETCH) * _STRETCH, *values.shape), "f4")
            column[: len(rows)] = [row[name] for row in rows]
            stretches = torch.from_numpy(column).unflatten(0, (-1, _STRETCH))
            tensors[name] = stretches.swapaxes(0, 1).contiguous()
        return Examples(tensors)

    @property
    def inputs(self) -> Inputs:
        return Inputs(**{field.name: self.tensors[field.name] for field in fields(Inputs)})

    def __len__(self) -> int:
        return self.tensors["importance"].shape[1]


def rows_by_trial(records: Sequence[Recorded]) -> dict[Trial, list[_Row]]:
    return {record.trial: list(_rows(record)) for record in records}


def _rows(record: Recorded) -> Iterator[_Row]:
    revisits = max(sum(query.stamp_ns in record.revisits_ns for query in record.queries), 1)
    importance = 1 if record.trial.kind == AS_RECORDED else _VARIATION_WEIGHT
    recall_weight = importance * min(math.sqrt(_LONG_LOOP / revisits), 1)
    worth = np.clip(math.sqrt(_SHORT_LOOP / revisits), 1, _MAX_WORTH)

    is_first = True
    cues = None
    for query, is_right in zip(record.queries, record.is_right, strict=True):
        cues = cues_of(query, Config.min_inliers, cues)
        if not len(is_right):
            continue
        row = dict(vars(inputs(query, cues)))
        for name in ("cues", "near", "ample", "shares", "in_sight", "by_prior"):
            row[name] = _resized(row[name], axes=1)
        for name in ("paces", "leaps"):
            row[name] = _resized(row[name], axes=2)
        row["lost_in_gap"] = np.maximum(row["lost_in_gap"], is_first)  # No track joins two trials.
        is_first = False

        # Truth seldom lists recent pairs. And a closure goes to the best view of its place.
        is_old = ~query.pairs["is_recent"]
        is_excused = np.tril(query.is_same_place) @ is_right
        is_wanted = is_old & is_right & (query.stamp_ns in record.revisits_ns)
        is_wrong = is_old & shows_something(query.pairs) & ~is_excused
        row["is_wrong"] = _resized(is_wrong[None, None], axes=1)
        row["worth"] = _resized(worth * is_wanted[None, None], axes=1)
        row["importance"] = np.array(importance)
        row["recall_weight"] = np.array(recall_weight)
        yield row


def _resized(values: np.ndarray, axes: int) -> np.ndarray:
    """With CANDIDATES along each of the last one or two axes: cut, or padded with zeros."""
    kept = values[..., :CANDIDATES] if axes == 1 else values[..., :CANDIDATES, :CANDIDATES]
    resized = np.zeros(values.shape[:-axes] + (CANDIDATES,) * axes, np.float32)
    resized[tuple(map(slice, kept.shape))] = kept
    return resized
