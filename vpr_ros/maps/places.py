"""What is asked of a map that is only searched, be it a file or a fleet store."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from vpr_ros.core.fault import Fault
from vpr_ros.core.frame import Fix
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.local import LocalFeatures
from vpr_ros.features.view import View
from vpr_ros.maps.topology import Topology

# A keyframe at exactly the travel that is asked for must not count, however its sum was rounded.
JUST_BEYOND = 1.001
# A GNSS position rules out some of what a search finds, so it is asked for this many times more.
SPARE_DESCRIPTORS = 2

Ranking = dict[Keyframe, float]  # each keyframe's score, best first


class Places(Protocol):
    """All that deciding needs. PlaceMap describes the searches and the walks."""

    topology: Topology

    def by_descriptor(
        self, descriptor: np.ndarray, count: int, before: int, fix: Fix | None, zone: str
    ) -> Ranking: ...

    def by_words(
        self, features: LocalFeatures, count: int, before: int, fix: Fix | None, zone: str
    ) -> Ranking: ...

    def along(self, keyframe: Keyframe, offsets: range) -> list[Keyframe]: ...

    def beyond(self, keyframe: Keyframe, travel: float) -> Keyframe | None: ...

    def view(self, keyframe: Keyframe) -> View: ...

    def faults_near(self, keyframe: Keyframe) -> list[Fault]:
        """Among them are all that cover the keyframe."""


class SearchedMap(Places, Protocol):
    """What a detector and its outputs need besides."""

    @property
    def end_id(self) -> int:
        """All its keyframes have a smaller id."""

    @property
    def problem(self) -> str:
        """Why it does not answer, or else nothing. It never waits."""

    @property
    def session_count(self) -> int: ...

    @property
    def view_count(self) -> int:
        """Any thread may ask, and it never waits."""

    def jpeg(self, keyframe: Keyframe) -> bytes | None: ...

    def stamps_ns(self) -> Iterator[int]:
        """Of all its keyframes."""

    def outline(self, count: int) -> list[Keyframe]:
        """At most so many keyframes that have a pose, from all over the map."""

    def close(self) -> None: ...
