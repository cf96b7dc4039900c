"""Finds the places of a map that look like another one."""

import math
from itertools import compress

import numpy as np

from vpr_ros.core.closure import Closure
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.view import View
from vpr_ros.index.descriptor_index import DescriptorIndex
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.place_map import may_match
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.matching.patches import PatchMatch, compare_patches
from vpr_ros.tools.survey.places import Place

_ASKED_VIEWS = 5  # of a place: one for each step of travel
_FOUND = 40  # by descriptor, of which most show the place itself
_COMPARED = 4  # of those from elsewhere
_ELSEWHERE = 3 * SAME_PLACE  # in travel. Nearer views may share what lies far ahead.
# The agreement of patches that a plain revisit has. It was chosen between the look-alike floors of
# tower_floors and the street of lip6_outdoor.
_ALIKE_AGREEMENT = 0.15
_MAX_CONTRADICTED = 0.25  # Simulated aisles that share only their racks mostly have more.


def look_alikes(
    file: MapFile, places: list[Place], bending: list[Closure]
) -> dict[Place, set[Place]]:
    """Unless a zone or GNSS tells them apart. It needs a map with global descriptors.

    Places that a false closure has joined count too: only one may have kept its views.
    """
    viewed = list(filter(file.has_view, file.keyframes))
    descriptors = file.descriptors()
    index = DescriptorIndex()
    index.add(descriptors)
    descriptor_of = dict(zip(viewed, descriptors, strict=True))
    place_of = {keyframe: place for place in places for keyframe in place.keyframes}

    def patches(keyframe: Keyframe) -> np.ndarray:
        found = View.from_bytes(file.view_bytes(keyframe)).patches
        assert found is not None
        return found

    def lie_elsewhere(keyframe: Keyframe, others: list[Keyframe]) -> np.ndarray:
        anchors = [place_of[other].anchor for other in others]
        travels = np.minimum(
            np.abs(file.topology.offsets([keyframe], others)[0]),
            np.abs(file.topology.offsets([place_of[keyframe].anchor], anchors)[0]),
        )
        return travels > _ELSEWHERE

    pairs = [(each.query, each.match) for each in bending]
    pairs += [(c.query, c.match) for c in file.retracted() if lie_elsewhere(c.query, [c.match])[0]]
    for place in places:
        for keyframe in place.viewed[:: math.ceil(len(place.viewed) / _ASKED_VIEWS) or 1]:
            rows, _ = index.search(descriptor_of[keyframe], _FOUND, len(viewed))
            found = [viewed[row] for row in rows if may_match(keyframe, viewed[row])]
            others = list(compress(found, lie_elsewhere(keyframe, found)))[:_COMPARED]
            if others:
                matches = compare_patches(patches(keyframe), [patches(other) for other in others])
                pairs += [(keyframe, other) for other in compress(others, map(_is_alike, matches))]

    alike: dict[Place, set[Place]] = {place: set() for place in places}
    for one, other in pairs:
        alike[place_of[one]].add(place_of[other])
        alike[place_of[other]].add(place_of[one])
    return {place: others - {place} for place, others in alike.items()}


def _is_alike(match: PatchMatch) -> bool:
    return match.agreement >= _ALIKE_AGREEMENT and match.contradicted <= _MAX_CONTRADICTED
