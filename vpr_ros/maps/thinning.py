"""Chooses the views that a map can best do without."""

import bisect
import heapq
import math
import random
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Chain, Keyframe
from vpr_ros.features.appearance import DESCRIPTOR_SIZE
from vpr_ros.index.arrays import grown
from vpr_ros.index.zones import may_be_one_zone
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import SAME_PLACE

# These numbers are chosen. `python -m benchmarks prune` measures them together.
_NEIGHBOURS = 24  # views compared to either side, which bounds the time at a much visited place
_LOSS_PER_STEP = 0.05  # beside 1 - cosine, so that the nearer of two like views stands in better
_OTHER_PASS_LOSS = 0.1  # without global descriptors: a later pass stores only what looks different
_LABEL_WORTH = 3.0  # as much as having been matched once
# Of the closures that have matched a view. It was the best of 0.1 to 2 in that benchmark:
# with less, noisy views stay merely for being unlike all others.
_WORTH_PER_DOUBLING = 2.0
# Beyond this width, a hole costs its excess squared, whatever the view is worth. So places that
# nobody has revisited yet are not bared for the sake of much matched ones.
_HARMLESS_HOLE = 2.0
_BORROW_FROM = (0, 1, -1, 2, -2)  # keyframes further on, nearest first
_MAX_HOLE = 2 * SAME_PLACE  # The middle of a wider stretch without views has none of its place.
_LAST_VIEW_LOSS = 1000.0  # for each step of such a stretch: far above any other loss
_MAX_TRAVEL = 1e9  # beyond that of any chain


class _Stop(NamedTuple):
    """A view's position along a chain."""

    travel: float
    keyframe_id: int


class _Loss(NamedTuple):
    amount: float
    keyframe_id: int  # Of two equal views, the older goes.


@dataclass(frozen=True)
class _Hole:
    """What a view would leave behind."""

    loss: float
    stand_in: Keyframe | None  # None if a place would have no view


@dataclass(frozen=True)
class Dropped:
    keyframe: Keyframe
    was_last: bool  # No other view shows its place.


class _Descriptors:
    """Each is read from the file only once, since views are weighed again and again."""

    def __init__(self, file: MapFile) -> None:
        self._file = file
        self._rows = np.zeros((0, DESCRIPTOR_SIZE), np.int8)  # by keyframe
        self._lengths = np.zeros(0, np.float32)  # 0 until it is read

    def cosines(self, keyframe: Keyframe, others: list[Keyframe]) -> np.ndarray | None:
        """None in a map without global descriptors."""
        self._rows = grown(self._rows, len(self._file.keyframes))
        self._lengths = grown(self._lengths, len(self._file.keyframes))
        ids = np.array([keyframe.id, *(other.id for other in others)])
        for number in ids[self._lengths[ids] == 0].tolist():
            data = self._file.descriptor_bytes(self._file.keyframes[number])
            if not data:
                return None
            self._rows[number] = np.frombuffer(data, np.int8)
            self._lengths[number] = max(float(np.linalg.norm(self._rows[number])), 1)
        rows = self._rows[ids].astype(np.float32)
        lengths = self._lengths[ids]
        return rows[1:] @ rows[0] / (lengths[1:] * lengths[0])


class Thinning:
    """What is lost with a view is its unlikeness to the most like views before and after it.

    Both sides count, or a whole stretch would go, each view for the sake of the next.
    So the copies go first, then a place's rarer appearances, and its last view at the very end.
    The loss counts more if closures have matched the view, or if its place has a name. Only views
    that a chain or closures put at one place stand in for each other, and never mere look-alikes.
    """

    def __init__(self, file: MapFile) -> None:
        self._file = file
        self._descriptors = _Descriptors(file)
        self._matches = Counter(closure.match for closure in file.closures())
        # A view is listed along its own chain, and along that of its anchor.
        self._stops: dict[Chain, list[_Stop]] = defaultdict(list)
        self._listed_at: dict[Keyframe, list[Keyframe]] = {}
        self._losses: dict[int, float] = {}  # by keyframe, as last weighed
        self._heap: list[_Loss] = []  # also holds entries that `_losses` has replaced
        self._starts: dict[Chain, float] = {}  # in travel
        self._ends: dict[Chain, float] = {}
        self._unweighed: OrderedDict[Keyframe, None] = OrderedDict()

        for keyframe in file.keyframes:
            self.add(keyframe)
        # Whoever cannot wait for all to be weighed gets a sample of the whole map.
        shuffled = random.Random(0).sample(list(self._unweighed), len(self._unweighed))
        self._unweighed = OrderedDict.fromkeys(shuffled)

    def __len__(self) -> int:
        return len(self._listed_at)

    def add(self, keyframe: Keyframe) -> None:
        """Take in a new keyframe or waypoint."""
        self._starts.setdefault(keyframe.chain, keyframe.travel)
        self._ends[keyframe.chain] = keyframe.travel
        if self._file.has_view(keyframe):
            self._list(keyframe)

    def count(self, closures: Iterable[Closure], change: int) -> None:
        """Take in closures that the map has gained (1) or retracted (-1)."""
        for closure in closures:
            self._matches[closure.match] += change
            if closure.query in self._listed_at:
                self._unlist(closure.query)
                self._list(closure.query)

    def drop(self, effort: float = math.inf) -> Dropped:
        """Forget the view that is missed least. It weighs at most about `effort` new ones first."""
        if len(self._heap) > 2 * len(self._losses):
            self._heap = sorted(_Loss(amount, number) for number, amount in self._losses.items())
        weighed = 0
        while self._unweighed and (weighed < effort or not self._losses):
            keyframe, _ = self._unweighed.popitem()
            stand_in = self._weigh(keyframe).stand_in
            if stand_in and stand_in.id in self._losses:
                self._weigh(stand_in)  # It may have been weighed before this view came.
            weighed += 1

        while True:
            least = heapq.heappop(self._heap)
            if self._losses.get(least.keyframe_id) != least.amount:
                continue
            keyframe = self._file.keyframes[least.keyframe_id]
            hole = self._weigh(keyframe)  # Its stand-in may have gone since.
            if self._losses[keyframe.id] <= least.amount:
                break

        del self._losses[keyframe.id]
        self._unweighed.pop(keyframe, None)
        self._unlist(keyframe)
        return Dropped(keyframe, was_last=hole.stand_in is None)

    def _list(self, keyframe: Keyframe) -> None:
        places = list(dict.fromkeys([keyframe, self._anchor(keyframe)]))
        self._listed_at[keyframe] = places
        self._unweighed[keyframe] = None
        for place in places:
            bisect.insort(self._stops[place.chain], _Stop(place.travel, keyframe.id))

    def _anchor(self, keyframe: Keyframe) -> Keyframe:
        """One that closed no loop, as the first of a session, borrows a near neighbour's."""
        keyframes = self._file.keyframes
        for offset in _BORROW_FROM:
            neighbour = keyframes[min(max(keyframe.id + offset, 0), len(keyframes) - 1)]
            anchor = self._file.topology.anchor(neighbour)
            is_near = abs(neighbour.travel - keyframe.travel) <= _HARMLESS_HOLE
            if anchor is not neighbour and neighbour.chain == keyframe.chain and is_near:
                return anchor
        return keyframe

    def _unlist(self, keyframe: Keyframe) -> None:
        for place in self._listed_at.pop(keyframe):
            stops = self._stops[place.chain]
            del stops[bisect.bisect_left(stops, _Stop(place.travel, keyframe.id))]

    def _weigh(self, keyframe: Keyframe) -> _Hole:
        """Note its loss. Returns the lesser of the holes that it would leave along its chains."""
        worth = 1 + _WORTH_PER_DOUBLING * math.log2(1 + max(self._matches[keyframe], 0))
        if self._file.topology.label(keyframe):
            worth *= _LABEL_WORTH
        holes = [self._hole(keyframe, place, worth) for place in self._listed_at[keyframe]]
        hole = min(holes, key=attrgetter("loss"))
        self._losses[keyframe.id] = hole.loss
        heapq.heappush(self._heap, _Loss(hole.loss, keyframe.id))
        return hole

    def _hole(self, keyframe: Keyframe, place: Keyframe, worth: float) -> _Hole:
        others, offsets = self._around(keyframe, place)
        sides = [side for side in (offsets <= 0, offsets >= 0) if side.any()]
        if not sides:
            return _Hole(worth * _LAST_VIEW_LOSS * _MAX_TRAVEL, stand_in=None)

        steps = np.abs(offsets)
        width = sum(steps[side].min() for side in sides)
        to_the_end = 0.0
        if len(sides) == 1:
            # The chain's end has a view on one side only, like the middle of a hole twice as wide.
            ends = self._ends if offsets[0] < 0 else self._starts
            to_the_end = abs(ends[place.chain] - place.travel)
            width = 2 * (width + to_the_end)
        if width > _MAX_HOLE:
            return _Hole(worth * _LAST_VIEW_LOSS * width, stand_in=None)

        losses = self._unlikeness(keyframe, others) + _LOSS_PER_STEP * steps
        mean_loss = sum(losses[side].min() for side in sides) / len(sides)
        loss = worth * (mean_loss + _LOSS_PER_STEP * to_the_end)
        loss += max(width - _HARMLESS_HOLE, 0) ** 2
        return _Hole(float(loss), others[losses.argmin()])

    def _around(self, keyframe: Keyframe, place: Keyframe) -> tuple[list[Keyframe], np.ndarray]:
        """The nearest other views along the chain of `place`, and the signed travel to each."""
        stops = self._stops[place.chain]
        here = bisect.bisect_left(stops, _Stop(place.travel, keyframe.id))
        others = []
        offsets = []
        for stop in stops[max(here - _NEIGHBOURS, 0) : here + _NEIGHBOURS + 1]:
            other = self._file.keyframes[stop.keyframe_id]
            if other is not keyframe and may_be_one_zone(keyframe.zone, other.zone):
                others.append(other)
                offsets.append(stop.travel - place.travel)
        return others, np.array(offsets)

    def _unlikeness(self, keyframe: Keyframe, others: list[Keyframe]) -> np.ndarray:
        cosines = self._descriptors.cosines(keyframe, others)
        if cosines is not None:
            return (1 - cosines).clip(min=0)
        return _OTHER_PASS_LOSS * np.array([other.chain != keyframe.chain for other in others])


@dataclass(frozen=True)
class RankedViews:
    needed: list[Keyframe]  # the last view of each place
    optional: list[Keyframe]  # the most valuable first


def rank_views(file: MapFile) -> RankedViews:
    thinning = Thinning(file)
    dropped = [thinning.drop() for _ in range(len(thinning))]
    needed = [each.keyframe for each in dropped if each.was_last]
    optional = [each.keyframe for each in reversed(dropped) if not each.was_last]
    return RankedViews(sorted(needed, key=attrgetter("id")), optional)
