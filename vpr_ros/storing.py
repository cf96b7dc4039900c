"""Puts keyframes and what was decided of them into the map. No other step of the detector does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2

from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.decision.decider import Decision
from vpr_ros.features.describer import Description
from vpr_ros.features.view import View
from vpr_ros.keyframes.selection import Selected
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.matching.candidates import Candidate

# The map needs no second view of a place if the first agrees this well, by its patches or by its
# inliers. The same place in other light reaches neither. Chosen on the test sequences.
_REDUNDANT_AGREEMENT = 0.5
_REDUNDANT_INLIERS = 60
_REDUNDANT_INLIER_SHARE = 0.2  # of the view's points, if that is more


@dataclass(frozen=True)
class Entry:
    keyframe: Keyframe
    selected: Selected
    description: Description | None = None  # None if it is blank


def store(
    places: PlaceMap, config: Config, moment: Sequence[Entry], decision: Decision | None
) -> None:
    limit = places.limit
    for entry in moment:
        has_room = limit is None or limit.make_room()
        certain_match = decision.certain_matches.get(entry.keyframe) if decision else None
        _add(places, config, entry if has_room else replace(entry, description=None), certain_match)
        if limit:
            limit.count_keyframe(entry.keyframe)
    if decision is None:
        return

    for closure in decision.retractions:
        places.file.retract(closure)
    for closure in decision.closures:
        places.file.add_closure(closure)
    for link in decision.unlinks:
        places.topology.unlink(link.query)
    for link in decision.links:
        places.topology.link(link.query, link.match)
    if limit:
        limit.count_closures(decision.closures, decision.retractions)


def _add(places: PlaceMap, config: Config, entry: Entry, certain_match: Candidate | None) -> None:
    """It becomes a waypoint without a description, or if the map has its view already."""
    description = entry.description
    is_wanted = entry.selected.is_for_the_map
    if not description or not is_wanted or _is_redundant(description.view, certain_match):
        places.add(entry.keyframe, view=None)
        return
    jpeg = None
    if config.store_images:
        jpeg = cv2.imencode(".jpg", entry.selected.pictures.image)[1].tobytes()
    places.add(entry.keyframe, description.view, description.descriptor, jpeg)


def _is_redundant(view: View, match: Candidate | None) -> bool:
    """Whether a view is much like its match."""
    if match is None:
        return False
    enough_inliers = max(_REDUNDANT_INLIERS, _REDUNDANT_INLIER_SHARE * len(view.features.points))
    return match.agreement >= _REDUNDANT_AGREEMENT or match.inliers >= enough_inliers
