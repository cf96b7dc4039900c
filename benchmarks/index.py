"""The descriptor index against an exact search, as it grows."""

from collections.abc import Iterator

import numpy as np

from benchmarks import distractors
from benchmarks.sizes import sizes_up_to
from vpr_ros.bench.harness import Setup, memory_mb, print_table, spread, time_call
from vpr_ros.features.appearance import unit
from vpr_ros.index.descriptor_index import DescriptorIndex

_SIZES = (1000, 10_000, 100_000, 1_000_000, 10_000_000)  # keyframes; each gives a row
_DEFAULT_KEYFRAMES = 1_000_000
_TOP = 10  # The exact best match should be among so many of the index's.
_MEMORY_FROM = 100_000  # keyframes; a smaller index is lost in the process's other memory
_BYTES_PER_MB = 2**20


def run(setup: Setup) -> None:
    stored, queries = distractors.split(distractors.real_keyframes(setup))
    print(f"\n{len(queries)} real queries; {len(stored)} real keyframes, then distractors.")

    header = [
        "Keyframes",
        "Query, ms",
        "Flat float32 scan, ms",
        f"Exact best in top {_TOP}",
        "Longest insertion, ms",
        "Bytes each",
    ]
    rows = _grow(
        stored=distractors.descriptors_of(stored),
        queries=distractors.descriptors_of(queries),
        limit=setup.keyframes or _DEFAULT_KEYFRAMES,
    )
    print_table(header, rows)


class ExactSearch:
    """Follows each query's best match among all descriptors so far, without keeping them."""

    def __init__(self, queries: np.ndarray) -> None:
        self.best_rows = np.zeros(len(queries), int)
        self.scan_ms = 0.0  # for one query to be compared with all descriptors so far
        self._best_scores = np.full(len(queries), -1.0)
        self._queries = unit(queries)
        self._row_count = 0

    def add(self, descriptors: np.ndarray) -> None:
        vectors = unit(descriptors)
        _, elapsed_ms = time_call(np.matmul, vectors, self._queries[0])
        self.scan_ms += elapsed_ms

        scores = self._queries @ vectors.T
        new_scores = scores.max(axis=1)
        new_rows = self._row_count + scores.argmax(axis=1)
        self.best_rows = np.where(new_scores > self._best_scores, new_rows, self.best_rows)
        self._best_scores = np.maximum(self._best_scores, new_scores)
        self._row_count += len(descriptors)


def _grow(stored: np.ndarray, queries: np.ndarray, limit: int) -> Iterator[list[object]]:
    blocks = distractors.descriptors(np.concatenate([stored, queries]))
    index = DescriptorIndex()
    exact = ExactSearch(queries)
    start_mb = memory_mb()
    longest_insertion_ms = 0.0
    waiting = stored

    for size in sizes_up_to(limit, _SIZES):
        while len(index) < size:
            room = size - len(index)
            exact.add(waiting[:room])
            for descriptor in waiting[:room]:
                _, elapsed_ms = time_call(index.add, descriptor[None])
                longest_insertion_ms = max(longest_insertion_ms, elapsed_ms)
            waiting = waiting[room:]
            if not len(waiting):
                waiting = next(blocks)

        query_ms, found_share = _search(index, queries, exact.best_rows)
        grown_mb = memory_mb() - start_mb
        bytes_each = round(grown_mb * _BYTES_PER_MB / size) if size >= _MEMORY_FROM else "-"
        yield [
            size,
            spread(query_ms),
            f"{exact.scan_ms:.1f}",
            found_share,
            f"{longest_insertion_ms:.1f}",
            bytes_each,
        ]


def _search(
    index: DescriptorIndex, queries: np.ndarray, best_rows: np.ndarray
) -> tuple[list[float], float]:
    """Each query's time, and the share of the queries that find their exact best match."""
    times_ms = []
    found = []
    for query, best_row in zip(queries, best_rows, strict=True):
        ranking, elapsed_ms = time_call(index.search, query, _TOP, len(index))
        rows, _ = ranking
        times_ms.append(elapsed_ms)
        found.append(best_row in rows)
    return times_ms, float(np.mean(found))
