"""Stores the measurements of a run, and decides on them again without its images."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.errors import InputError
from vpr_ros.filter.measurements import PAIR, Measurements
from vpr_ros.filter.policy import Policy, Verdict
from vpr_ros.filter.weights import Weights, shipped

# The fields of Measurements that are single numbers.
_QUERY = np.dtype(
    [
        ("stamp_ns", "<i8"),
        ("camera", "<i8"),
        ("is_first", "?"),
        ("step", "<f8"),
        ("is_lost_start", "?"),
    ]
)
_QUERY_NAMES = _QUERY.names or ()


@dataclass(frozen=True)
class Replayed:
    accepted: list[Verdict]
    retracted: list[Verdict]
    probabilities: list[np.ndarray]  # of each query's candidates, when it was the latest


def replay(
    queries: Iterable[Measurements], config: Config, weights: Weights | None = None
) -> Replayed:
    """The candidates stay those of the recorded run, and no pose is checked."""
    policies: dict[int, Policy] = {}  # by camera
    replayed = Replayed([], [], [])
    for query in queries:
        if query.is_first:
            policies[query.camera] = Policy(config, weights or shipped())
        policy = policies[query.camera]
        replayed.probabilities.append(policy.observe(query).probabilities)
        verdicts = policy.decide()
        replayed.accepted.extend(each for each in verdicts.accepted if not each.is_recent)
        replayed.retracted.extend(each for each in verdicts.retracted if not each.is_recent)
    return replayed


def save(queries: Sequence[Measurements], path: Path) -> None:
    rows = [tuple(getattr(query, name) for name in _QUERY_NAMES) for query in queries]
    ways = [np.vstack([query.offsets, query.moves]).ravel() for query in queries]
    of_rig: dict[str, Any] = {
        f"seen_by_{n}": query.seen_by
        for n, query in enumerate(queries)
        if query.seen_by is not None
    }
    np.savez_compressed(
        path,
        **of_rig,
        queries=np.array(rows, _QUERY),
        sizes=np.array([query.moves.shape for query in queries], int),
        pairs=np.concatenate([np.zeros(0, PAIR), *(query.pairs for query in queries)]),
        ways=np.concatenate([np.zeros(0, np.float32), *ways]),
    )


def load(path: Path) -> list[Measurements]:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        if arrays["queries"].dtype != _QUERY or arrays["pairs"].dtype != PAIR:
            raise ValueError("it has other fields")
        return list(_unpacked(arrays))
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} does not hold measurements of this version") from error


def _unpacked(arrays: dict[str, np.ndarray]) -> Iterator[Measurements]:
    pairs = arrays["pairs"]
    ways = arrays["ways"]
    rows = zip(arrays["queries"].tolist(), arrays["sizes"], strict=True)
    for number, (row, (previous, count)) in enumerate(rows):
        own_pairs, pairs = np.split(pairs, [count])
        own_ways, ways = np.split(ways, [(count + previous) * count])
        offsets, moves = np.vsplit(own_ways.reshape(count + previous, count), [count])
        numbers = dict(zip(_QUERY_NAMES, row, strict=True))
        seen_by = arrays.get(f"seen_by_{number}")
        yield Measurements(
            pairs=own_pairs, offsets=offsets, moves=moves, seen_by=seen_by, **numbers
        )
