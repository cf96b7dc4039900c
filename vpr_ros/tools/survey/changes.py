"""Finds where a site has changed: where a later drive along the mapped route gets no fix."""

from dataclasses import asdict, replace

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.io.options import Recording
from vpr_ros.loop_detector import LoopDetector
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.tools.offline import OfflineRun, check_usable
from vpr_ros.tools.survey.surveying import Survey, runs_of, stretch_of

_SHORTEST_OUTAGE = 2.0  # in travel. Single keyframes go without a fix anywhere.
_MAX_DETOUR = 3.0  # Fixes further apart in the map, against the drive, have another way between.


def against(survey: Survey, file: MapFile, recording: Recording, config: Config) -> Survey:
    check_usable(recording)
    with LoopDetector(**asdict(config)) as detector:
        run = OfflineRun(detector)
        run.feed(recording.frames(), recording.camera_count)
    fixes = {each.query.travel: file.keyframes[each.match.id] for each in run.closures}
    drive = run.keyframes
    matches = [fixes.get(keyframe.travel) for keyframe in drive]  # One fix serves a whole rig.

    stretches = []
    changed: set[int] = set()
    for outage in runs_of(match is None for match in matches):
        if drive[outage.stop - 1].travel - drive[outage.start].travel < _SHORTEST_OUTAGE:
            continue
        span = slice(max(outage.start - 1, 0), outage.stop + 1)
        part = drive[span]
        before, after = matches[span][0], matches[span][-1]
        ends = [match.id if match else None for match in (before, after)]
        stretches.append(stretch_of(part, drive[0].stamp_ns, *ends))
        if before and after:
            changed |= _between(file, before, after, part[-1].travel - part[0].travel)

    places = [
        replace(place, changed=place.is_usable and not changed.isdisjoint(place.keyframes))
        for place in survey.places
    ]
    fixed_count = len(matches) - matches.count(None)
    note = f"{fixed_count} of the {len(drive)} keyframes of the later drive got a fix"
    return replace(survey, places=places, to_map_again=stretches, notes=[*survey.notes, note])


def _between(file: MapFile, start: Keyframe, end: Keyframe, driven: float) -> set[int]:
    """The map's keyframes on the way, if the drive seems to have taken that way."""
    whole = file.topology.offsets([start], [end]).item()
    if not 0 < abs(whole) <= SAME_PLACE + _MAX_DETOUR * driven:
        return set()
    shares = file.topology.offsets([start], file.keyframes)[0] / whole
    return set(np.flatnonzero((shares > 0) & (shares < 1)).tolist())
