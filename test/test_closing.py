"""The closing rules, on tracks and maps whose every measurement is given."""

from collections import deque
from contextlib import closing

import numpy as np
import pytest

from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.decision.candidates import Candidate, Comparisons, Query
from vpr_ros.decision.closing import Closer
from vpr_ros.decision.rules import Rules
from vpr_ros.decision.search import Search
from vpr_ros.decision.sequence_filter import MAX_WAITING, Link, Track
from vpr_ros.features.local import LocalFeatures, point_type
from vpr_ros.features.view import View
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.matching.verification import Verification

VIEW = View(LocalFeatures(np.zeros(0, point_type(64))), None)
STRONG, WEAK = 80, 0  # inliers


def closed(matches, hole_after=999, via_second_pass=()):
    """Which queries get a closure, when each follows a confirmed track to its (place, inliers)."""
    config = Config()
    with closing(PlaceMap(config, {"local_features": "sift"})) as places:
        first, second = (places.file.add_session(uid, "") for uid in (1, 2))
        for n in range(100):
            places.add(Keyframe(n, first, 0, "", n, n + 5.0 * (n > hole_after)), VIEW)
        again = {n: Keyframe(100 + n, second, 0, "", n, float(n)) for n in via_second_pass}
        for n, keyframe in again.items():
            places.topology.link(keyframe, places.keyframes[n])

        recent = deque(maxlen=48)
        rules = Rules(config, places.topology, is_localizing=False)
        closer = Closer(config, places, Search(config, places), rules, recent)
        links = []
        closures = []
        for n, (place, inliers) in enumerate(matches):
            keyframe = Keyframe(200 + n, Session(2, 3, ""), 0, "", n, float(n))
            comparisons = Comparisons(Query(keyframe, VIEW, None, before=200))
            match = again.get(place, places.keyframes[place])
            points = Verification(np.zeros((0, 2)), inliers)
            candidate = Candidate(match, VIEW, agreement=0.1, contrast=0.5, verification=points)
            comparisons.update([candidate])
            recent.append(comparisons)
            links.append(Link(comparisons, match, 1, evidence=9, lag=0, progress=1, level=0.2))
            if inliers:
                closures += closer.close(Track(tuple(links[-MAX_WAITING:])))
    return {closure.query.stamp_ns for closure in closures}


def route(start, gap, length=60):
    """Six strong matches up to place 15, the gap, and strong ones from `start` on."""
    return [(n, STRONG) for n in range(10, 16)] + gap + [(start + n, STRONG) for n in range(length)]


def test_a_short_gap_in_step_is_bridged():
    assert closed(route(19, [(16, WEAK), (17, WEAK), (18, WEAK)])) == set(range(69))


def test_a_long_gap_stays_open_however_long_the_track_goes_on():
    assert not closed(route(27, [(n, WEAK) for n in range(16, 27)])) & set(range(6, 17))


def test_no_bridge_leads_backwards():
    assert closed(route(12, [(14, WEAK), (13, WEAK)])) == set(range(68)) - {6, 7}


@pytest.mark.parametrize("via_second_pass", [(), (15,)])
def test_no_bridge_crosses_a_hole_in_the_map(via_second_pass):
    gap = [(16, WEAK), (16, WEAK), (16, WEAK), (17, WEAK)]
    assert closed(route(17, gap, 3), 16, via_second_pass) == set(range(13)) - {6, 7, 8, 9}
