"""A map that can be searched: its file, and the indexes that are rebuilt from it."""

import bisect
import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from os.path import expanduser
from pathlib import Path

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.fault import Fault
from vpr_ros.core.frame import Fix
from vpr_ros.core.keyframe import Chain, Keyframe
from vpr_ros.core.sizes import BYTES_PER_MB
from vpr_ros.core.timing import timed
from vpr_ros.features.appearance import GRID, PATCH_SIZE
from vpr_ros.features.local import CODE_BYTES, DIMENSIONS, LocalFeatures, point_type
from vpr_ros.features.view import View
from vpr_ros.features.weights import file_hash
from vpr_ros.index.descriptor_index import DescriptorIndex
from vpr_ros.index.positions import PositionIndex, may_coincide
from vpr_ros.index.scoring import Scoring
from vpr_ros.index.vocabulary import Vocabulary
from vpr_ros.index.vocabulary_tree import VocabularyTree
from vpr_ros.index.zones import ZoneIndex, may_be_one_zone
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.places import JUST_BEYOND, SPARE_DESCRIPTORS, Ranking
from vpr_ros.maps.size_limit import SizeLimit

SPLIT_AT = 60  # descriptors in a leaf of the growing tree: six for each child, by default
TREE_FEATURES = 400  # the strongest of a keyframe's; the weaker ones would mostly cost time
_LONGEST_LISTS = 6  # A query scores at most as much as this many lists at the stop limit hold.
# Stop limits from this one up share a cached tree, which serves while they stop the same words.
# Stored maps hold this number.
_LIMIT_IN_CACHE = 4000
_CACHED_VIEWS = 200  # about 15 MB, and more than the candidates of several queries
# Fewer new keyframes than this are indexed again at the next start in about two seconds.
_CACHE_TREE_FROM = 500
# A GNSS position rules out some of what an index finds, so it is asked for this many times more.
_SPARE_WORDS = 5

_id = attrgetter("id")
_travel = attrgetter("travel")


def may_match(a: Keyframe, b: Keyframe) -> bool:
    """Whether their zones and GNSS positions allow one place. What is unknown allows any."""
    return may_be_one_zone(a.zone, b.zone) and may_coincide(a.fix, b.fix)


def new_tree(config: Config) -> tuple[VocabularyTree, list[str]]:
    """An empty tree, and the settings that a cached one must have to stand in for it."""
    scoring = Scoring(norm=config.tree_norm, leaf_limit=config.tree_stop_images)
    budget = _LONGEST_LISTS * max(config.tree_stop_images, Scoring.leaf_limit)
    cached_scoring = replace(scoring, leaf_limit=min(scoring.leaf_limit, _LIMIT_IN_CACHE))
    if config.vocabulary:
        source = Path(expanduser(config.vocabulary))
        vocabulary = Vocabulary.load(source, config.local_features)
        tree = VocabularyTree(vocabulary, scoring, None, budget)
        return tree, [repr(cached_scoring), file_hash(source)]

    dimensions = DIMENSIONS[config.local_features]
    vocabulary = Vocabulary(config.tree_branching, config.tree_depth, dimensions)
    tree = VocabularyTree(vocabulary, scoring, SPLIT_AT, budget)
    return tree, [repr(cached_scoring), f"{config.tree_branching}^{config.tree_depth}"]


class PlaceMap:
    """Searches and walks find only keyframes that have a view.

    A search takes `before`: keyframes from that id on are too recent to be found.
    """

    def __init__(self, config: Config, signature: dict[str, str] | None) -> None:
        self._tree, self._tree_settings = new_tree(config)
        self._descriptors = DescriptorIndex(config.thread_count())
        self._positions = PositionIndex()
        self._zones = ZoneIndex()
        self._chains: dict[Chain, list[Keyframe]] = defaultdict(list)
        self._views: OrderedDict[int, View] = OrderedDict()  # the last used, by keyframe
        # A keyframe's position here is its row in the indexes. It stays if its view is dropped.
        self.viewed: list[Keyframe] = []
        self._max_bytes = config.max_map_mb * BYTES_PER_MB or math.inf
        self.limit: SizeLimit | None = None

        path = Path(expanduser(config.map_path)) if config.map_path else None
        self.file = MapFile(path, not config.localize_only, signature)
        has_patches = self.file.signature.get("global_descriptor") != "none"
        self.keyframes = self.file.keyframes
        self.topology = self.file.topology
        self._no_view = _empty_view(config.local_features, has_patches)
        try:
            self._build_indexes()
            if not config.localize_only:
                self.file.database.prepare_to_write()
            if config.max_map_mb and not config.localize_only:
                self.limit = SizeLimit(self.file, round(self._max_bytes), self._drop_view)
        except BaseException:
            self.file.close()
            raise

    def _build_indexes(self) -> None:
        for keyframe in filter(self.file.has_view, self.keyframes):
            self._list(keyframe)
        self._descriptors.add(self.file.descriptors())

        state = self.file.read_tree(self._tree_settings)
        if state:
            self._tree.restore(state)
        self._cached_rows = len(self._tree)
        self.update_tree()

    def _list(self, keyframe: Keyframe) -> None:
        if keyframe.fix:
            self._positions.add(len(self.viewed), keyframe.fix)
        self._zones.add(keyframe.zone)
        self.viewed.append(keyframe)
        self._chains[keyframe.chain].append(keyframe)

    def add(
        self,
        keyframe: Keyframe,
        view: View | None,
        descriptor: np.ndarray | None = None,
        jpeg: bytes | None = None,
    ) -> None:
        """Without a view it is a waypoint, which keeps its place but cannot be found."""
        self.file.add_keyframe(keyframe, view, descriptor, jpeg)
        if view is None or not self.file.has_view(keyframe):
            return
        self._list(keyframe)
        self._remember(keyframe, view)
        if descriptor is not None:
            self._descriptors.add(descriptor[None])

    def _drop_view(self, keyframe: Keyframe) -> None:
        self.file.drop_view(keyframe)
        self._unlist(keyframe)

    def _unlist(self, keyframe: Keyframe) -> None:
        """No search or walk finds it any more."""
        chain = self._chains[keyframe.chain]
        position = _position(chain, keyframe.id)
        if chain[position : position + 1] == [keyframe]:
            del chain[position]
            self._zones.remove(_position(self.viewed, keyframe.id))
            self._views.pop(keyframe.id, None)

    def update_tree(self) -> None:
        """Index the new keyframes. `add` leaves this until it can run beside other work."""
        for keyframe in self.viewed[len(self._tree) :]:
            features = self.view(keyframe).features
            self._tree.add(features.descriptors[:TREE_FEATURES])

    def view(self, keyframe: Keyframe) -> View:
        """One that shows nothing, if the map's writer has dropped it since it was found."""
        view = self._views.get(keyframe.id)
        if view is None:
            data = self.file.view_bytes(keyframe)
            if not data:
                self._unlist(keyframe)
                return self._no_view
            view = View.from_bytes(data)
        self._remember(keyframe, view)
        return view

    def _remember(self, keyframe: Keyframe, view: View) -> None:
        self._views[keyframe.id] = view
        self._views.move_to_end(keyframe.id)
        if len(self._views) > _CACHED_VIEWS:
            self._views.popitem(last=False)

    def by_descriptor(
        self, descriptor: np.ndarray, count: int, before: int, fix: Fix | None, zone: str
    ) -> Ranking:
        """Of the keyframes that `fix` and `zone` allow, those most alike by global descriptor."""
        limit = _position(self.viewed, before)
        if not limit:
            return {}
        allowed = self._zones.allowed(zone)
        rows, scores = self._descriptors.search(descriptor, count, limit, allowed)
        if fix:
            nearby = self._positions.around(fix)
            if allowed is not None:
                nearby = nearby[allowed[nearby]]
            rows = np.append(rows, nearby[nearby < limit])
            rows, scores = self._descriptors.best_of(descriptor, rows, SPARE_DESCRIPTORS * count)
        return self._ranking(rows, scores, count, fix)

    @timed("tree")
    def by_words(
        self, features: LocalFeatures, count: int, before: int, fix: Fix | None, zone: str
    ) -> Ranking:
        """Of the keyframes that `fix` and `zone` allow, those that share most visual words."""
        self.update_tree()
        wanted = _SPARE_WORDS * count if fix else count
        limit = _position(self.viewed, before)
        descriptors = features.descriptors[:TREE_FEATURES]
        rows, scores = self._tree.search(descriptors, wanted, limit, self._zones.allowed(zone))
        return self._ranking(rows, scores, count, fix)

    def _ranking(
        self, rows: np.ndarray, scores: np.ndarray, count: int, fix: Fix | None
    ) -> Ranking:
        ranking: Ranking = {}
        for row, score in zip(rows.tolist(), scores.tolist(), strict=True):
            keyframe = self.viewed[row]
            if len(ranking) < count and may_coincide(fix, keyframe.fix):
                ranking[keyframe] = score
        return ranking

    def along(self, keyframe: Keyframe, offsets: range) -> list[Keyframe]:
        """The keyframes that lie these many places further along `keyframe`'s chain."""
        chain = self._chains.get(keyframe.chain, [])
        here = _position(chain, keyframe.id)
        positions = (here + offset for offset in offsets)
        return [chain[position] for position in positions if 0 <= position < len(chain)]

    def beyond(self, keyframe: Keyframe, travel: float) -> Keyframe | None:
        """The first keyframe that is more than `travel` further on, or further back if negative."""
        chain = self._chains[keyframe.chain]
        position = bisect.bisect(chain, keyframe.travel + travel * JUST_BEYOND, key=_travel)
        if travel < 0:
            position -= 1
        return chain[position] if 0 <= position < len(chain) else None

    @property
    def problem(self) -> str:
        """A file always answers."""
        return ""

    @property
    def end_id(self) -> int:
        return len(self.keyframes)

    @property
    def session_count(self) -> int:
        return len(self.file.sessions)

    @property
    def view_count(self) -> int:
        return self.file.view_count

    def faults_near(self, keyframe: Keyframe) -> list[Fault]:
        return self.file.faults

    def jpeg(self, keyframe: Keyframe) -> bytes | None:
        return self.file.jpeg(keyframe)

    def stamps_ns(self) -> Iterator[int]:
        return (keyframe.stamp_ns for keyframe in self.keyframes)

    def outline(self, count: int) -> list[Keyframe]:
        posed = [keyframe for keyframe in self.keyframes if keyframe in self.file.poses]
        return posed[:: math.ceil(len(posed) / count) or 1]

    def _cache_tree(self) -> None:
        """Store the vocabulary tree, if that will spare the next start a noticeable wait."""
        database = self.file.database
        new_rows = len(self.viewed) - self._cached_rows
        if not database.writable or not database.path or new_rows < _CACHE_TREE_FROM:
            return
        if self._zones.has_removed:
            return  # The next start numbers the rows anew.
        self.update_tree()
        if database.commit():
            self.file.save_tree(self._tree_settings, self._tree.state(), self._max_bytes)
            self._cached_rows = len(self.viewed)

    def close(self) -> None:
        try:
            self._cache_tree()
        finally:
            self.file.close()


def _empty_view(local_features: str, has_patches: bool) -> View:
    points = np.zeros(0, point_type(CODE_BYTES[local_features]))
    patches = np.zeros((math.prod(GRID), PATCH_SIZE), np.int8)
    return View(LocalFeatures(points), patches if has_patches else None)


def _position(keyframes: list[Keyframe], keyframe_id: int) -> int:
    """How many of these keyframes, which are in order, have a smaller id."""
    return bisect.bisect_left(keyframes, keyframe_id, key=_id)
