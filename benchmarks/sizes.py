"""What the benchmarks at scale share."""

import multiprocessing
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def sizes_up_to(limit: int, sizes: Iterable[int]) -> list[int]:
    """The sizes in rising order, with `limit` in place of those above it."""
    return sorted({min(size, limit) for size in sizes})


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    """For start-up time and memory, which earlier work in this process would falsify."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
