"""The vocabulary tree's speed, and whether it still finds a real place among many distractors."""

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from benchmarks import distractors
from benchmarks.sizes import sizes_up_to
from vpr_ros.bench.harness import Setup, print_table, spread, time_call
from vpr_ros.decision.search import WORD_CANDIDATES, WORDS_POOLED
from vpr_ros.features.view import View
from vpr_ros.index.postings import COUNT_BITS, MAX_FEATURES
from vpr_ros.index.vocabulary_tree import VocabularyTree
from vpr_ros.maps.place_map import TREE_FEATURES, new_tree
from vpr_ros.maps.topology import SAME_PLACE, Topology
from vpr_ros.result import Result

_SIZES = (1000, 10_000, 50_000, 100_000, 300_000, 1_000_000)  # keyframes; each gives a row
_DEFAULT_KEYFRAMES = 1_000_000
# By then nearly every leaf is at full depth, and the rest would take most of an hour.
_INSERT_UP_TO = 100_000
_TIMED = 1000  # insertions before each row
_BYTES_PER_MB = 2**20


class _RealPlaces:
    """The real keyframes. Where the whole pipeline closed a loop counts as the truth."""

    def __init__(self, results: list[Result]) -> None:
        self.stored, self.queries = distractors.split(results)
        self._matches = {}
        self._topology = Topology(poses={})
        for result in results:
            for closure in result.closures:
                self._matches[closure.query] = closure.match
                self._topology.link(closure.query, closure.match)

    def is_right(self, query: Result, row: int) -> bool:
        """Whether a row of the tree shows the query's place. The real keyframes come first."""
        if row >= len(self.stored):
            return False
        found = self.stored[row].keyframe
        assert found and query.keyframe
        offset = self._topology.offsets([found], [self._matches[query.keyframe]]).item()
        return abs(offset) <= SAME_PLACE


def run(setup: Setup) -> None:
    results = distractors.real_keyframes(setup)
    real = _RealPlaces(results)
    print(
        f"\n{len(real.queries)} real queries; {len(real.stored)} real keyframes, then distractors."
    )

    real_views = distractors.views_of(real.stored)
    distractor_views = distractors.views(distractors.views_of(results))
    views = itertools.chain(real_views, distractor_views)
    header = [
        "Keyframes",
        "Query, ms",
        "Insertion, ms",
        f"Right place in the top {WORDS_POOLED}",
        "Words",
        "Lists, MB",
    ]
    print_table(header, _grow(setup, real, views))


def _grow(setup: Setup, real: _RealPlaces, views: Iterator[View]) -> Iterator[list[object]]:
    tree, _ = new_tree(setup.config)
    limit = setup.keyframes or _DEFAULT_KEYFRAMES
    insertion_ms: deque[float] = deque(maxlen=_TIMED)

    for size in sizes_up_to(limit, [*_SIZES, limit]):
        untimed_size = size - _TIMED
        if _INSERT_UP_TO <= len(tree) < untimed_size:
            _pad(tree, untimed_size)
        for view in itertools.islice(views, size - len(tree)):
            _, elapsed_ms = time_call(tree.add, _strongest_features(view))
            insertion_ms.append(elapsed_ms)

        query_ms, found_share = _search(tree, real)
        word_count = tree.vocabulary.leaf_count
        lists_mb = round(tree.state()["postings"].nbytes / _BYTES_PER_MB)
        yield [size, spread(query_ms), spread(insertion_ms), found_share, word_count, lists_mb]


def _search(tree: VocabularyTree, real: _RealPlaces) -> tuple[list[float], float]:
    """Each query's time, and the share of the queries that find their place."""

    def best_rows(view: View) -> np.ndarray:
        rows, _ = tree.search(_strongest_features(view), WORD_CANDIDATES)
        return rows[:WORDS_POOLED]

    times_ms = []
    found = []
    for query in real.queries:
        rows, elapsed_ms = time_call(best_rows, query.view)
        times_ms.append(elapsed_ms)
        found.append(any(real.is_right(query, row) for row in rows))
    return times_ms, float(np.mean(found))


def _strongest_features(view: View) -> np.ndarray:
    return view.features.descriptors[:TREE_FEATURES]


def _pad(tree: VocabularyTree, size: int) -> None:
    """Add distractors straight to the inverted lists, each word at the rate it has had so far."""
    rng = np.random.default_rng(size)
    state = tree.state()
    old_size = len(tree)
    added_count = size - old_size

    # For each node, how many of the new images pass it.
    added_at_node = rng.binomial(added_count, state["seen_in"] / old_size)
    seen_in = state["seen_in"] + added_at_node.astype(np.int32)

    list_ends = np.cumsum(state["lengths"])
    lists = np.split(state["postings"], list_ends[:-1])
    for node, postings in enumerate(lists):
        is_stopped = seen_in[node] > tree.scoring.leaf_limit
        if is_stopped or not len(postings):
            lists[node] = postings[:0]
            continue
        # A posting holds an image's number, then how many of its features pass the node.
        chosen = rng.choice(added_count, added_at_node[node], replace=False)
        images = old_size + np.sort(chosen)
        counts = rng.choice(postings, added_at_node[node]) & MAX_FEATURES
        added = (images << COUNT_BITS) | counts
        lists[node] = np.concatenate([postings, added.astype(np.uint32)])

    state.update(
        seen_in=seen_in,
        postings=np.concatenate(lists),
        lengths=np.array([len(postings) for postings in lists]),
        weights=np.zeros(len(lists)),
        norms=np.zeros(size),
    )
    tree.restore(state)
    tree.refresh()  # fills in the weights and norms
