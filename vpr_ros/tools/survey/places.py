"""Divides a map into places: short stretches of its first pass, each with the later passes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from vpr_ros.core.keyframe import Chain, Keyframe
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import SAME_PLACE


@dataclass(frozen=True, eq=False)
class Place:
    number: int
    keyframes: list[Keyframe]
    viewed: list[Keyframe]  # those that are not waypoints
    anchor: Keyframe  # in the middle of its first pass


def chains_of(keyframes: Iterable[Keyframe]) -> list[list[Keyframe]]:
    chains: dict[Chain, list[Keyframe]] = defaultdict(list)
    for keyframe in keyframes:
        chains[keyframe.chain].append(keyframe)
    return list(chains.values())


def places_of(file: MapFile) -> list[Place]:
    anchors: dict[Keyframe, Keyframe] = {}
    for chain in chains_of(file.keyframes):
        anchors |= _anchors(file, chain)

    members = defaultdict(list)
    for keyframe in file.keyframes:
        anchor = anchors[keyframe]
        members[anchor.chain, anchor.zone, anchor.travel // SAME_PLACE].append(keyframe)

    places = []
    for number, keyframes in enumerate(members.values()):
        first_pass = sorted({anchors[each] for each in keyframes}, key=lambda each: each.id)
        viewed = list(filter(file.has_view, keyframes))
        places.append(Place(number, keyframes, viewed, first_pass[len(first_pass) // 2]))
    return places


def _anchors(file: MapFile, chain: list[Keyframe]) -> dict[Keyframe, Keyframe]:
    """A keyframe without a closure borrows the anchor of the nearest with one, within its place."""
    anchor = file.topology.anchor
    closed = [keyframe for keyframe in chain if anchor(keyframe) is not keyframe]
    travels = np.array([keyframe.travel for keyframe in closed])
    anchors = {}
    for keyframe in chain:
        after = int(np.searchsorted(travels, keyframe.travel))
        around = closed[max(after - 1, 0) : after + 1]
        nearest = min(around, key=lambda each: abs(each.travel - keyframe.travel), default=keyframe)
        is_near = abs(nearest.travel - keyframe.travel) <= SAME_PLACE
        anchors[keyframe] = anchor(nearest if is_near and keyframe not in around else keyframe)
    return anchors
