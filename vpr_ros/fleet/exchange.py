"""Matches other robots' keyframes against this robot's map.

Each robot follows the others' keyframes in order, as if they came from a camera of its own. Of any
two keyframes, the later one thus meets the earlier in its owner's map, whatever the network delayed
in between.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure, RelativePose
from vpr_ros.core.keyframe import Chain, Keyframe
from vpr_ros.core.transforms import compose_covariance, inverse
from vpr_ros.decision.decider import Decider
from vpr_ros.features.view import View
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.matching.candidates import Query

WINDOW = 64  # digests held ahead for each peer, which is about 50 KB in one message
# A view is 25 times the size of a digest, so it is asked for only if the global descriptors have
# this cosine. Chosen on the test sequences.
_PROMISING = 0.35
_LOOK_AHEAD = 4  # views asked for at once, so that matching need not wait for the network
_MAX_CAMERAS = 16  # of other robots that are followed at once; each holds some MB of views


@dataclass(frozen=True)
class Digest:
    """What a robot announces of a keyframe. The view follows only on request."""

    keyframe: Keyframe
    descriptor: np.ndarray
    view: View | None = None
    is_dropped: bool = False  # The robot's map has a size limit, and no longer holds the view.


@dataclass
class Peer:
    """How far this robot has come with another's keyframes, which are numbered in rows."""

    total: int = 0  # rows that it offers
    next_row: int = 0
    digests: dict[int, Digest] = field(default_factory=dict)  # by row
    history_service: str = ""  # from which a back end gets its keyframes and closures


@dataclass(frozen=True)
class Progress:
    closures: list[Closure] = field(default_factory=list)
    retractions: list[Closure] = field(default_factory=list)
    wanted_rows: list[int] = field(default_factory=list)  # whose views are needed to go on


class Fleet:
    def __init__(self, config: Config, places: PlaceMap) -> None:
        self._config = config
        self._places = places
        self._deciders: dict[Chain, Decider] = {}  # the last used comes last
        # The last id of each session, so that a peer that restarts is not matched twice.
        self._matched_up_to: dict[int, int] = {}

    def advance(self, peer: Peer) -> Progress:
        """Match the peer's next promising keyframe, or say which views that takes."""
        while peer.next_row in peer.digests:
            digest = peer.digests[peer.next_row]
            if self._needs_view(digest):
                rows = range(peer.next_row, peer.next_row + _LOOK_AHEAD)
                known = [row for row in rows if row in peer.digests]
                wanted = [row for row in known if self._needs_view(peer.digests[row])]
                return Progress(wanted_rows=wanted)

            del peer.digests[peer.next_row]
            peer.next_row += 1
            if digest.view is not None:
                return self._match(digest, digest.view)
            decider = self._deciders.get(digest.keyframe.chain)
            if decider:
                decider.forget_position()
        return Progress()

    def _needs_view(self, digest: Digest) -> bool:
        keyframe = digest.keyframe
        uid = keyframe.session.uid
        was_matched = keyframe.id <= self._matched_up_to.get(uid, -1)
        is_in_own_map = any(session.uid == uid for session in self._places.file.sessions)
        if digest.view is not None or digest.is_dropped or was_matched or is_in_own_map:
            return False

        decider = self._deciders.get(keyframe.chain)
        if decider and decider.is_following_a_track():
            return True
        everything = len(self._places.keyframes)
        best = self._places.by_descriptor(
            digest.descriptor, 1, everything, fix=None, zone=keyframe.zone
        )
        return any(cosine >= _PROMISING for cosine in best.values())

    def _match(self, digest: Digest, view: View) -> Progress:
        keyframe = digest.keyframe
        self._matched_up_to[keyframe.session.uid] = keyframe.id
        everything = len(self._places.keyframes)
        query = Query(keyframe, view, digest.descriptor, before=everything)
        decision = self._decider_of(keyframe.chain).decide(query)
        return Progress(
            closures=[_with_earlier_match(closure) for closure in decision.closures],
            retractions=[_with_earlier_match(closure) for closure in decision.retractions],
        )

    def _decider_of(self, chain: Chain) -> Decider:
        decider = self._deciders.pop(chain, None)
        if decider is None:
            decider = Decider(self._config, self._places, self._config.localize_only)
        self._deciders[chain] = decider
        if len(self._deciders) > _MAX_CAMERAS:
            least_used = next(iter(self._deciders))
            del self._deciders[least_used]
        return decider


def _with_earlier_match(closure: Closure) -> Closure:
    return closure if closure.match_stamp_ns <= closure.query_stamp_ns else swapped(closure)


def swapped(closure: Closure) -> Closure:
    """The same closure, with its ends exchanged."""
    pose = closure.pose
    query_T_match = inverse(pose.match_T_query)
    # An error at the end of match_T_query is, seen from that end, the opposite error of the start.
    covariance = compose_covariance(
        query_T_match, pose.match_T_query, pose.covariance, query_T_match
    )
    turned = RelativePose(pose.kind, query_T_match, covariance)
    return replace(closure, query=closure.match, match=closure.query, pose=turned)
