"""The vocabulary tree's speed, and whether it still finds a real place, among ever more distractors."""

import itertools
import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from vpr_ros.benchmarks import distractors
from vpr_ros.benchmarks.common import Setup, memory_mb, print_table, spread
from vpr_ros.maps.place_map import TREE_FEATURES, new_tree
from vpr_ros.outcomes import Result
from vpr_ros.retrieval.candidates import same_stretch
from vpr_ros.retrieval.search import WORD_CANDIDATES, WORDS_POOLED


def run(setup: Setup) -> None:
    results = distractors.real_keyframes(setup)
    stored, queries = distractors.split(results)
    print(f"\n{len(queries)} real queries; {len(stored)} real keyframes, then distractors.")
    header = ["Keyframes", "Query, ms", "Insertion, ms", f"Right place in the top {WORDS_POOLED}", "Words", "MB"]
    print_table(header, _grow(setup, results, stored, queries))


def _grow(setup: Setup, results: list[Result], stored: list[Result], queries: list[Result]) -> Iterator[list[object]]:
    matches = {closure.query: closure.match for result in results for closure in result.closures}
    real = [result.view for result in stored if result.view]
    views = itertools.chain(real, distractors.views([result.view for result in results if result.view]))
    (tree, _), start_mb, limit = new_tree(setup.config), memory_mb(), setup.keyframes or 1_000_000
    insertions: deque[float] = deque(maxlen=1000)
    for size in sorted({min(size, limit) for size in (1000, 10_000, 50_000, 100_000, 300_000, 1_000_000, limit)}):
        for view in itertools.islice(views, size - len(tree)):
            words, started = view.features.descriptors[:TREE_FEATURES], time.perf_counter()
            tree.add(words)
            insertions.append(1e3 * (time.perf_counter() - started))
        times, found = [], []
        for query in queries:
            assert query.view and query.keyframe
            started = time.perf_counter()
            rows, _ = tree.search(query.view.features.descriptors[:TREE_FEATURES], WORD_CANDIDATES)
            times.append(1e3 * (time.perf_counter() - started))
            best = [stored[row].keyframe for row in rows[:WORDS_POOLED] if row < len(stored)]
            found.append(any(keyframe and same_stretch(keyframe, matches[query.keyframe]) for keyframe in best))
        words_in_use, mb = tree.vocabulary.leaf_count, round(memory_mb() - start_mb)
        yield [size, spread(times), spread(insertions), float(np.mean(found)), words_in_use, mb]
