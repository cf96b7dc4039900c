"""A map that can be searched: its file, and the indexes that are rebuilt from it."""

import bisect
from collections import OrderedDict, defaultdict
from os.path import expanduser
from pathlib import Path

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.frame import Fix
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.local import DIMENSIONS, LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.features.weights import file_hash
from vpr_ros.index.descriptor_index import DescriptorIndex
from vpr_ros.index.positions import PositionIndex, may_coincide
from vpr_ros.index.vocabulary import Vocabulary
from vpr_ros.index.vocabulary_tree import Scoring, VocabularyTree
from vpr_ros.maps.map_file import MapFile

SPLIT_AT = 60
TREE_FEATURES = 400
_LONGEST_LISTS = (
    30  # A query reads at most as many postings as this many lists at the stop limit hold.
)
_CACHED_VIEWS = 200
_CACHE_TREE_FROM = 500  # keyframes that would have to be indexed again at the next start

Ranking = list[tuple[Keyframe, float]]


def new_tree(config: Config) -> tuple[VocabularyTree, list[str]]:
    """An empty tree, and the settings that a cached one must have to stand in for it."""
    scoring = Scoring(norm=config.tree_norm, leaf_limit=config.tree_stop_images)
    budget = _LONGEST_LISTS * max(config.tree_stop_images, Scoring.leaf_limit)
    if config.vocabulary:
        source = Path(expanduser(config.vocabulary))
        tree = VocabularyTree(Vocabulary.load(source, config.local_features), scoring, None, budget)
        return tree, [repr(scoring), file_hash(source)]
    vocabulary = Vocabulary(
        config.tree_branching, config.tree_depth, DIMENSIONS[config.local_features]
    )
    tree = VocabularyTree(vocabulary, scoring, SPLIT_AT, budget)
    return tree, [repr(scoring), f"{config.tree_branching}^{config.tree_depth}"]


class PlaceMap:
    def __init__(self, config: Config, signature: dict[str, str] | None) -> None:
        self._tree, self._tree_settings = new_tree(config)
        path = Path(expanduser(config.map_path)) if config.map_path else None
        self.file = MapFile(path, not config.localize_only, signature)
        self.keyframes = self.file.keyframes
        self.viewed: list[
            Keyframe
        ] = []  # those with a view; a keyframe's position here is its row in the indexes
        self._chains: dict[tuple[int, int], list[Keyframe]] = defaultdict(list)
        self._views: OrderedDict[int, View] = OrderedDict()
        self._descriptors, self._positions = DescriptorIndex(config.thread_count()), PositionIndex()
        try:
            for keyframe in self.keyframes:
                self._list(keyframe)
            self._descriptors.add(self.file.descriptors())
            if state := self.file.read_tree(self._tree_settings):
                self._tree.restore(state)
            self._cached_rows = len(self._tree)
            self.update_tree()
            if not config.localize_only:
                self.file.database.prepare_to_write()
        except BaseException:
            self.file.close()
            raise

    def _list(self, keyframe: Keyframe) -> None:
        if keyframe.has_view:
            if keyframe.fix:
                self._positions.add(len(self.viewed), keyframe.fix)
            self.viewed.append(keyframe)
            self._chains[keyframe.chain].append(keyframe)

    def add(
        self,
        keyframe: Keyframe,
        view: View | None,
        descriptor: np.ndarray | None,
        jpeg: bytes | None = None,
    ) -> None:
        keyframe.has_view &= self.file.has_room()
        self.file.add_keyframe(keyframe, view, descriptor, jpeg)
        self._list(keyframe)
        if view and keyframe.has_view:
            self._remember(keyframe, view)
            if descriptor is not None:
                self._descriptors.add(descriptor[None])

    def update_tree(self) -> None:
        """Index the keyframes added since the last call. Kept apart from `add` so that it can run beside other work."""
        for keyframe in self.viewed[len(self._tree) :]:
            self._tree.add(self.view(keyframe).features.descriptors[:TREE_FEATURES])

    def view(self, keyframe: Keyframe) -> View:
        view = self._views.get(keyframe.id) or View.from_bytes(self.file.stored(keyframe.id) or b"")
        self._remember(keyframe, view)
        return view

    def _remember(self, keyframe: Keyframe, view: View) -> None:
        self._views[keyframe.id] = view
        self._views.move_to_end(keyframe.id)
        if len(self._views) > _CACHED_VIEWS:
            self._views.popitem(last=False)

    def _rows_before(self, keyframe_id: int) -> int:
        return bisect.bisect_left(self.viewed, keyframe_id, key=lambda keyframe: keyframe.id)

    def by_descriptor(
        self, descriptor: np.ndarray, k: int, before: int, fix: Fix | None
    ) -> Ranking:
        """The k keyframes with an id under `before` that look most alike, and that `fix` allows."""
        limit = self._rows_before(before)
        if not limit:
            return []
        rows, scores = self._descriptors.search(descriptor, k, limit)
        if fix:
            nearby = self._positions.around(fix)
            rows, scores = self._descriptors.best_of(
                descriptor, np.append(rows, nearby[nearby < limit]), 2 * k
            )
        return self._ranking(rows, scores, fix)[:k]

    def by_words(self, features: LocalFeatures, k: int, before: int, fix: Fix | None) -> Ranking:
        self.update_tree()
        found = self._tree.search(
            features.descriptors[:TREE_FEATURES], 5 * k if fix else k, self._rows_before(before)
        )
        return self._ranking(*found, fix)[:k]

    def _ranking(self, rows: np.ndarray, scores: np.ndarray, fix: Fix | None) -> Ranking:
        ranking = [
            (self.viewed[row], score)
            for row, score in zip(rows.tolist(), scores.tolist(), strict=True)
        ]
        return [entry for entry in ranking if may_coincide(fix, entry[0].fix)]

    def along(self, keyframe: Keyframe, offsets: range) -> list[Keyframe]:
        """The keyframes with views that lie these many places further along `keyframe`'s chain."""
        chain = self._chains.get(keyframe.chain, [])
        here = bisect.bisect_left(chain, keyframe.id, key=lambda other: other.id)
        return [chain[here + offset] for offset in offsets if 0 <= here + offset < len(chain)]

    def beyond(self, keyframe: Keyframe, travel: float) -> Keyframe | None:
        """The first keyframe with a view that is more than `travel` further along the chain, or back if negative."""
        chain = self._chains[keyframe.chain]
        found = bisect.bisect(
            chain, keyframe.travel + travel * 1.001, key=lambda other: other.travel
        ) - (travel < 0)
        return chain[found] if 0 <= found < len(chain) else None

    def between(self, a: Keyframe, b: Keyframe) -> list[Keyframe]:
        """The keyframes with views from the earlier to the later of two on one chain."""
        chain = self._chains[a.chain]
        first, last = sorted(
            bisect.bisect_left(chain, k.id, key=lambda other: other.id) for k in (a, b)
        )
        return chain[first : last + 1]

    def cache_tree(self) -> None:
        """Store the vocabulary tree, if that will spare the next start a noticeable wait."""
        database = self.file.database
        if (
            database.writable
            and database.path
            and len(self.viewed) - self._cached_rows >= _CACHE_TREE_FROM
        ):
            self.update_tree()
            if database.commit():
                self.file.save_tree(self._tree_settings, self._tree.state())
                self._cached_rows = len(self.viewed)

    def close(self) -> None:
        try:
            self.cache_tree()
        finally:
            self.file.close()
