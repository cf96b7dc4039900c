"""Finds the places of a map that look like another one."""

import math

import numpy as np

from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.view import View
from vpr_ros.index.descriptor_index import DescriptorIndex
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.place_map import may_match
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.matching.patches import agreements
from vpr_ros.tools.survey.places import Place

_ASKED_VIEWS = 5  # of a place: one for each step of travel
_FOUND = 40  # by descriptor, of which most show the place itself
_COMPARED = 4  # of those from elsewhere
_ELSEWHERE = 3 * SAME_PLACE  # in travel. Nearer views may share what lies far ahead.
# The agreement of patches that a plain revisit has. It was chosen between the look-alike floors of
# tower_floors and the street of lip6_outdoor.
_ALIKE_AGREEMENT = 0.15


def look_alikes(file: MapFile, places: list[Place]) -> dict[Place, set[Place]]:
    """Unless a zone or GNSS tells them apart. It needs a map with global descriptors."""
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

    alike: dict[Place, set[Place]] = {place: set() for place in places}
    for place in places:
        for keyframe in place.viewed[:: math.ceil(len(place.viewed) / _ASKED_VIEWS) or 1]:
            rows, _ = index.search(descriptor_of[keyframe], _FOUND, len(viewed))
            found = [viewed[row] for row in rows if may_match(keyframe, viewed[row])]
            travels = np.minimum(
                np.abs(file.topology.offsets([keyframe], found)[0]),
                np.abs(
                    file.topology.offsets([place.anchor], [place_of[k].anchor for k in found])[0]
                ),
            )
            others = [found[at] for at in np.flatnonzero(travels > _ELSEWHERE)[:_COMPARED]]
            if not others:
                continue
            scores = agreements(patches(keyframe), [patches(other) for other in others])
            for at in np.flatnonzero(scores >= _ALIKE_AGREEMENT):
                alike[place].add(place_of[others[at]])
                alike[place_of[others[at]]].add(place)
    return alike
