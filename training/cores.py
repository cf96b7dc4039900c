"""Spreads independent work over the processor's cores."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_inherited: list[Any] = []  # in a process of `on_all_cores`


def on_all_cores(work: Callable[[Any], T], items: Sequence[Any], cores: int) -> list[T]:
    """In forked processes, which inherit `work` and `items`. Only the results are sent."""
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(cores, context, _inherited.extend, ([work, items],)) as pool:
        return list(pool.map(_work_on, range(len(items))))


def _work_on(number: int) -> Any:
    work, items = _inherited
    return work(items[number])
