"""Keeps a map that is being written under a size, by turning its least valuable views to waypoints.

SQLite fills the pages of a dropped view with the next one, so the file stops growing.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.sizes import size_text
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.thinning import Thinning

# What rows take, with their share of half-empty pages. These count only until the next commit.
_KEYFRAME_BYTES = 500
_CLOSURE_BYTES = 600
_POSE_BYTES = 170
_PAGE_SLACK_BYTES = 2048  # A view takes about half a page more than its size, and frees that less.
# Room is kept for a view half as large again as the largest, and a new page in every table.
_NEXT_VIEW_FACTOR = 1.5
_SPARE_BYTES = 40_000
_WEIGHED_PER_DROP = 32  # views, which takes a few milliseconds


@dataclass(frozen=True)
class _Change:
    ticket: int  # from Database.write
    size_bytes: int


class SizeLimit:
    def __init__(self, file: MapFile, max_bytes: int, drop: Callable[[Keyframe], None]) -> None:
        """`drop` takes a view out of the file and its indexes."""
        self._file = file
        self._asked_bytes = max_bytes
        self._max_bytes = max(max_bytes, file.database.size_bytes)  # An open file cannot shrink.
        self._drop = drop
        self._thinning = Thinning(file)
        self._unsaved: deque[_Change] = deque()
        self._pose_count = len(file.poses)
        self._has_tree_cache = True
        self._is_full = False

        latest = next(filter(file.has_view, reversed(file.keyframes)), None)
        self._largest_view_bytes = file.stored_bytes(latest) if latest else 0

    @property
    def warning(self) -> str:
        """Empty if all is well. Any thread may read it."""
        limit = f"max_map_mb ({size_text(self._asked_bytes)})"
        if self._is_full:
            return (
                f"the map has reached {limit} and holds only waypoints, so it recognizes nothing "
                "and grows by each new one: raise the limit, or use `vpr map remove --session`"
            )
        if self._max_bytes > self._asked_bytes:
            return (
                f"the map was over {limit} when it was opened, and is held at "
                f"{size_text(self._max_bytes)}: `vpr map prune` shrinks it"
            )
        return ""

    def make_room(self) -> bool:
        """For one more keyframe. Returns whether that may have a view."""
        if self._has_tree_cache and not self._has_room():
            self._note(-self._file.drop_tree())
            self._has_tree_cache = False
        while len(self._thinning) and not self._has_room():
            keyframe = self._thinning.drop(_WEIGHED_PER_DROP).keyframe
            freed_bytes = self._file.stored_bytes(keyframe) - _PAGE_SLACK_BYTES
            self._drop(keyframe)
            self._note(-freed_bytes)
        self._is_full = not len(self._thinning) and not self._has_room()
        return not self._is_full

    def count_keyframe(self, keyframe: Keyframe) -> None:
        """Take in what the map has just stored."""
        size_bytes = _KEYFRAME_BYTES
        if self._file.has_view(keyframe):
            view_bytes = self._file.stored_bytes(keyframe)
            self._largest_view_bytes = max(self._largest_view_bytes, view_bytes)
            size_bytes += view_bytes + _PAGE_SLACK_BYTES
        self._note(size_bytes)
        self._thinning.add(keyframe)

    def count_closures(self, closures: Sequence[Closure], retractions: Sequence[Closure]) -> None:
        self._note(_CLOSURE_BYTES * len(closures))
        self._thinning.count(retractions, -1)
        self._thinning.count(closures, 1)

    def _note(self, size_bytes: int) -> None:
        self._unsaved.append(_Change(self._file.database.queued, size_bytes))

    def _has_room(self) -> bool:
        """Also for the poses that an optimization will add."""
        pose_count = len(self._file.poses)
        if pose_count > self._pose_count:
            self._note(_POSE_BYTES * (pose_count - self._pose_count))
        self._pose_count = pose_count

        usage = self._file.database.usage
        while self._unsaved and self._unsaved[0].ticket <= usage.saved:
            self._unsaved.popleft()
        used_bytes = usage.used_bytes + sum(change.size_bytes for change in self._unsaved)
        poses_bytes = _POSE_BYTES * (len(self._file.keyframes) - pose_count)
        next_bytes = _NEXT_VIEW_FACTOR * self._largest_view_bytes + _SPARE_BYTES
        return used_bytes + poses_bytes + next_bytes <= self._max_bytes
