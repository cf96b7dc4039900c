"""How the keyframes of a map lie to each other: along their chains, by closures, and by pose."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.odometry import SIGHT_M, are_near

# Keyframes within this much travel show one place, and are no rivals. Chosen on the test sequences.
SAME_PLACE = 5.0


@dataclass(frozen=True, slots=True)
class StoredPose:
    map_T_camera: np.ndarray
    is_given: bool  # by the user's own SLAM system, and not by our optimization


class Topology:
    """A keyframe that closes a loop gets an anchor: the keyframe from the first visit to its place.

    Through their anchors, keyframes of different passes can be compared as if they lay on one.
    """

    def __init__(self, poses: Mapping[Keyframe, StoredPose]) -> None:
        self._poses = poses
        self._anchors: dict[Keyframe, Keyframe] = {}

    def link(self, query: Keyframe, match: Keyframe) -> None:
        """Take note of a closure. Only a keyframe's first one counts."""
        self._anchors.setdefault(query, self._anchors.get(match, match))

    def unlink(self, query: Keyframe) -> None:
        """Forget a keyframe's closures."""
        self._anchors.pop(query, None)

    def pose(self, keyframe: Keyframe) -> np.ndarray | None:
        """map_T_camera, if the map has it."""
        stored = self._poses.get(keyframe)
        return stored.map_T_camera if stored else None

    def on_one_chain(self, a: Keyframe, b: Keyframe) -> tuple[Keyframe, Keyframe] | None:
        """a or its anchor, and b or its anchor: of the pairs that share a chain, the closest."""
        pairs = []
        for start in (a, self._anchors.get(a)):
            for end in (b, self._anchors.get(b)):
                if start and end and start.chain == end.chain:
                    pairs.append((start, end))
        return min(pairs, key=lambda pair: abs(pair[1].travel - pair[0].travel), default=None)

    def offset(self, a: Keyframe, b: Keyframe) -> float | None:
        """The signed travel from a to b, or None if no chain joins them."""
        # This is by far the commonest case, and is asked some hundred times for each query.
        if a not in self._anchors and b not in self._anchors:
            return b.travel - a.travel if a.chain == b.chain else None
        pair = self.on_one_chain(a, b)
        if pair is None:
            return None
        start, end = pair
        return end.travel - start.travel

    def same_stretch(self, a: Keyframe, b: Keyframe) -> bool:
        offset = self.offset(a, b)
        return offset is not None and abs(offset) <= SAME_PLACE

    def same_place(self, a: Keyframe, b: Keyframe) -> bool:
        """Also true for two passes that no closure has linked, if their poses are close."""
        return self._are_near(a, b) or self.same_stretch(a, b)

    def _are_near(self, a: Keyframe, b: Keyframe) -> bool:
        map_T_a = self.pose(a)
        map_T_b = self.pose(b)
        if map_T_a is not None and map_T_b is not None:
            return math.dist(map_T_a[:3, 3], map_T_b[:3, 3]) <= SIGHT_M
        if a.session is b.session and a.odometry and b.odometry:
            return are_near(a.odometry, b.odometry)
        return False
