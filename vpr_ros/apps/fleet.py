"""Matches other robots' keyframes against this robot's map.

Each robot follows the others' keyframes in order, as if they came from a camera of its own. Of any two keyframes, the
later one thus meets the earlier in its owner's map, whatever the network delayed in between.
"""

from dataclasses import dataclass, field

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure, RelativePose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import compose_covariance, inverse
from vpr_ros.decision.decider import Detector
from vpr_ros.decision.search import WORD_CANDIDATES
from vpr_ros.features.view import View
from vpr_ros.maps.place_map import PlaceMap

WINDOW = 64  # digests held ahead for each peer
_PROMISING = 0.35  # cosine of the global descriptors
_LOOK_AHEAD = 4
_MAX_CAMERAS = 16


@dataclass
class Digest:
    keyframe: Keyframe
    descriptor: np.ndarray
    view: View | None = None


@dataclass
class Peer:
    total: int = 0  # keyframes that it offers
    next_row: int = 0
    digests: dict[int, Digest] = field(default_factory=dict)


class Fleet:
    def __init__(self, config: Config, places: PlaceMap) -> None:
        self._config, self._places = config, places
        self._detectors: dict[tuple[int, int], Detector] = {}
        self._seen_up_to: dict[
            int, int
        ] = {}  # by session, so that a peer that restarts is not matched twice

    def advance(self, peer: Peer) -> tuple[list[Closure], list[int]]:
        """Match the peer's next promising keyframe. Returns the closures, and the rows whose views are wanted."""
        while digest := peer.digests.get(peer.next_row):
            if digest.view is None and self._is_promising(digest):
                rows = range(peer.next_row, peer.next_row + _LOOK_AHEAD)
                ahead = {row: peer.digests[row] for row in rows if row in peer.digests}
                return [], [
                    row
                    for row, later in ahead.items()
                    if later.view is None and self._is_promising(later)
                ]
            del peer.digests[peer.next_row]
            peer.next_row += 1
            if digest.view is not None:
                return self._match(digest, digest.view), []
            if detector := self._detectors.get(digest.keyframe.chain):
                detector.forget_position()
        return [], []

    def _is_promising(self, digest: Digest) -> bool:
        keyframe, places = digest.keyframe, self._places
        known = keyframe.id <= self._seen_up_to.get(keyframe.session.uid, -1)
        if known or any(session.uid == keyframe.session.uid for session in places.file.sessions):
            return False
        if (detector := self._detectors.get(keyframe.chain)) and detector.filter.leaders():
            return True
        return any(
            score >= _PROMISING
            for _, score in places.by_descriptor(digest.descriptor, 1, len(places.keyframes), None)
        )

    def _match(self, digest: Digest, view: View) -> list[Closure]:
        keyframe, everything = digest.keyframe, len(self._places.keyframes)
        self._seen_up_to[keyframe.session.uid] = keyframe.id
        detector = self._detectors.pop(keyframe.chain, None) or Detector(self._config, self._places)
        self._detectors[keyframe.chain] = detector
        if len(self._detectors) > _MAX_CAMERAS:
            del self._detectors[next(iter(self._detectors))]
        by_words = self._places.by_words(view.features, WORD_CANDIDATES, everything, None)
        closures = detector.query(keyframe, view, digest.descriptor, by_words, everything).closures
        return [c if c.match.stamp_ns <= c.query.stamp_ns else _swapped(c) for c in closures]


def _swapped(closure: Closure) -> Closure:
    """The same closure with its ends exchanged, so that the match is the earlier image."""
    pose, turned = closure.pose, inverse(closure.pose.match_T_query)
    # An error at the end of match_T_query is, seen from that end, the opposite error of the start.
    covariance = compose_covariance(turned, pose.match_T_query, pose.covariance, turned)
    return Closure(
        closure.match,
        closure.query,
        closure.score,
        closure.inliers,
        RelativePose(pose.kind, turned, covariance),
    )
