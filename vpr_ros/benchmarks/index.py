"""The descriptor index against an exact search, as it grows."""

import time
from collections.abc import Iterator

import numpy as np

from vpr_ros.benchmarks import distractors
from vpr_ros.benchmarks.common import Setup, memory_mb, print_table, spread
from vpr_ros.features.appearance import unit
from vpr_ros.index.descriptor_index import DescriptorIndex


def run(setup: Setup) -> None:
    parts = distractors.split(distractors.real_keyframes(setup))
    stored, queries = (np.array([result.descriptor for result in part]) for part in parts)
    print(f"\n{len(queries)} real queries; {len(stored)} real keyframes, then distractors.")
    header = [
        "Keyframes",
        "Query, ms",
        "Flat float32 scan, ms",
        "Exact best in top 10",
        "Longest insertion, ms",
        "Bytes each",
    ]
    blocks = distractors.descriptors(np.concatenate([stored, queries]))
    print_table(header, _grow(stored, queries, blocks, setup.keyframes or 1_000_000))


def _grow(
    stored: np.ndarray, queries: np.ndarray, blocks: Iterator[np.ndarray], limit: int
) -> Iterator[list[object]]:
    index, directions = DescriptorIndex(), unit(queries)
    best_scores, best_rows = np.full(len(queries), -1.0), np.zeros(len(queries), int)
    flat_s, longest_s, start_mb, block = 0.0, 0.0, memory_mb(), stored
    for size in sorted({min(10**power, limit) for power in range(3, 8)}):
        while len(index) < size:
            rows, block = block[: size - len(index)], block[size - len(index) :]
            vectors = unit(rows)
            started = time.perf_counter()
            vectors @ directions[0]
            flat_s += time.perf_counter() - started
            scores = directions @ vectors.T
            best_rows = np.where(
                scores.max(1) > best_scores, len(index) + scores.argmax(1), best_rows
            )
            best_scores = np.maximum(best_scores, scores.max(1))
            for row in rows:
                started = time.perf_counter()
                index.add(row[None])
                longest_s = max(longest_s, time.perf_counter() - started)
            block = block if len(block) else next(blocks)
        times, found = [], []
        for query, exact in zip(queries, best_rows, strict=True):
            started = time.perf_counter()
            found.append(exact in index.search(query, 10, size)[0])
            times.append(1e3 * (time.perf_counter() - started))
        each = round((memory_mb() - start_mb) * 2**20 / size) if size >= 100_000 else "-"
        yield [
            size,
            spread(times),
            f"{1e3 * flat_s:.1f}",
            float(np.mean(found)),
            f"{1e3 * longest_s:.1f}",
            each,
        ]
