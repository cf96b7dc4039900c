"""The vocabulary tree's speed, and whether it still finds a real place, among ever more distractors."""

import itertools
import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from vpr_ros.benchmarks import distractors
from vpr_ros.benchmarks.common import Setup, print_table, spread
from vpr_ros.decision.search import WORD_CANDIDATES, WORDS_POOLED
from vpr_ros.index.vocabulary_tree import COUNT_BITS, MAX_FEATURES, VocabularyTree
from vpr_ros.maps.place_map import TREE_FEATURES, new_tree
from vpr_ros.maps.topology import Topology
from vpr_ros.result import Result

_INSERT_UP_TO = (
    100_000  # By then nearly every leaf is at full depth, and the rest would take most of an hour.
)
_TIMED = 1000  # insertions before each row


def run(setup: Setup) -> None:
    results = distractors.real_keyframes(setup)
    stored, queries = distractors.split(results)
    print(f"\n{len(queries)} real queries; {len(stored)} real keyframes, then distractors.")
    header = [
        "Keyframes",
        "Query, ms",
        "Insertion, ms",
        f"Right place in the top {WORDS_POOLED}",
        "Words",
    ]
    print_table(header, _grow(setup, results, stored, queries))


def _grow(
    setup: Setup, results: list[Result], stored: list[Result], queries: list[Result]
) -> Iterator[list[object]]:
    matches = {closure.query: closure.match for result in results for closure in result.closures}
    topology = Topology(poses={})
    for result in results:
        for closure in result.closures:
            topology.link(closure.query, closure.match)
    real = [result.view for result in stored if result.view]
    views = itertools.chain(
        real, distractors.views([result.view for result in results if result.view])
    )
    (tree, _), limit = new_tree(setup.config), setup.keyframes or 1_000_000
    insertions: deque[float] = deque(maxlen=_TIMED)
    for size in sorted(
        {min(size, limit) for size in (1000, 10_000, 50_000, 100_000, 300_000, 1_000_000, limit)}
    ):
        if size - _TIMED > len(tree) >= _INSERT_UP_TO:
            _pad(tree, size - _TIMED)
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
            found.append(
                any(
                    keyframe and topology.same_stretch(keyframe, matches[query.keyframe])
                    for keyframe in best
                )
            )
        yield [
            size,
            spread(times),
            spread(insertions),
            float(np.mean(found)),
            tree.vocabulary.leaf_count,
        ]


def _pad(tree: VocabularyTree, size: int) -> None:
    """Add distractors straight to the inverted lists, each word at the rate that it has had so far."""
    rng, state, first = np.random.default_rng(size), tree.state(), len(tree)
    extra = rng.binomial(size - first, state["seen_in"] / first)
    state["seen_in"] = state["seen_in"] + extra.astype(np.int32)
    lists = np.split(state["postings"], np.cumsum(state["lengths"])[:-1])
    for node, postings in enumerate(lists):
        if not len(postings) or state["seen_in"][node] > tree.scoring.leaf_limit:
            lists[node] = postings[:0]
            continue
        images = first + np.sort(rng.choice(size - first, extra[node], replace=False))
        counts = rng.choice(postings, extra[node]) & MAX_FEATURES
        lists[node] = np.concatenate([postings, (images << COUNT_BITS | counts).astype(np.uint32)])
    state.update(
        postings=np.concatenate(lists), lengths=np.array([len(postings) for postings in lists])
    )
    tree.restore(state | {"weights": np.zeros(len(lists)), "norms": np.zeros(size)})
    tree.refresh()
