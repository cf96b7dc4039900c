"""The fitted numbers of the model, and their file.

A match is of one of a few kinds. Some are revisits, and the others only look like one. Each kind
has its own weights. docs/how-it-works.md explains them, and training/ fits them.
"""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.filter.cues import NAMES

# A NumPy array. While the weights are fitted it is a torch tensor, with leading axes for the batch.
Array = Any

_DECIMALS = 3
_NUMBERS = (
    "is_revisit",
    "bias",
    "cap",
    "floor",
    "at_once",
    "entry",
    "entry_if_near",
    "leave",
    "leap",
)


@dataclass(frozen=True)
class Weights:
    """Each array has a row for each kind, and one column unless it says otherwise.

    Odds and rates are natural logarithms, for one step of travel.
    """

    kinds: tuple[str, ...]
    is_revisit: Array  # 1 or 0
    evidence: Array  # a column for each cue: the odds that it adds, against being off the map
    bias: Array  # the odds where all cues are 0
    cap: Array  # the most that they can reach
    floor: Array  # and the least, since one spoilt image must not end a track for good
    at_once: Array  # the odds that ample proof adds, beyond the cap and whatever the step
    entry: Array  # the rate at which a track starts
    entry_if_near: Array  # what the cue `near` adds to that
    leave: Array  # the rate at which a track ends
    leap: Array  # the share of its moves that do not keep pace with the camera
    change: Array  # a column for each kind: the rate at which a track of that kind becomes this


@functools.cache
def shipped() -> Weights:
    return read(Path(__file__).with_name("weights.json"))


def read(path: Path) -> Weights:
    by_kind = json.loads(path.read_text())
    kinds = tuple(by_kind)

    def table(field: str, columns: Sequence[str]) -> np.ndarray:
        rows = [by_kind[kind][field] for kind in kinds]
        return np.array([[row.get(column, 0) for column in columns] for row in rows], float)

    arrays = {name: np.array([[by_kind[kind][name]] for kind in kinds], float) for name in _NUMBERS}
    return Weights(
        kinds, evidence=table("evidence", NAMES), change=table("change", kinds), **arrays
    )


def write(weights: Weights, path: Path) -> None:
    """Weights of 0 are left out."""

    def named(row: np.ndarray, columns: Sequence[str]) -> dict[str, float]:
        rounded = zip(columns, row.round(_DECIMALS).tolist(), strict=True)
        return {column: value for column, value in rounded if value}

    by_kind: dict[str, Any] = {}
    for row, kind in enumerate(weights.kinds):
        numbers = {name: round(getattr(weights, name)[row].item(), _DECIMALS) for name in _NUMBERS}
        by_kind[kind] = numbers | {
            "evidence": named(weights.evidence[row], NAMES),
            "change": named(weights.change[row], weights.kinds),
        }
    path.write_text(json.dumps(by_kind, indent=2) + "\n")
