"""Joins maps through the places that they share."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.closure import Closure
from vpr_ros.core.errors import MapError
from vpr_ros.core.keyframe import Chain, Keyframe
from vpr_ros.decision.decider import Decider
from vpr_ros.features.view import View
from vpr_ros.maps import poses
from vpr_ros.maps.database import new_map
from vpr_ros.maps.external_poses import as_odometry
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.place_map import PlaceMap
from vpr_ros.maps.topology import StoredPose
from vpr_ros.matching.candidates import Query
from vpr_ros.poses.refining import optimize_and_refine


def merge(sources: Sequence[Path], target: Path) -> int:
    """Write a new map, in the frame of the first that has poses.

    Returns the number of closures between the maps.
    """
    with ExitStack() as stack:
        files = [stack.enter_context(closing(MapFile(path, writable=False))) for path in sources]
        _check_compatible(files)
        first, *others = files

        draft = stack.enter_context(new_map(target))
        first.database.copy_to(draft)
        config = Config(map_path=str(draft), local_features=first.signature["local_features"])
        with closing(PlaceMap(config, first.signature)) as places:
            found = [each for source in others for each in _append(config, places, source)]
            untenable = poses.retract_untenable(places.file, found)
            if any(keyframe.odometry for keyframe in places.keyframes):
                optimize_and_refine(places.file)
        if places.file.database.problem:
            raise MapError(places.file.database.problem)
    return len(found) - len(untenable)


def _check_compatible(files: list[MapFile]) -> None:
    first = files[0]
    for file in files:
        for name, value in first.signature.items():
            found = file.signature.get(name)
            if found != value:
                raise MapError(
                    f"{file.database.path} was made with {name} {found}, "
                    f"{first.database.path} with {value}"
                )
    uids = [session.uid for file in files for session in file.sessions]
    if len(set(uids)) < len(uids):
        raise MapError(
            "these maps hold the same session: one is a copy of another, or was merged from it"
        )


def _append(config: Config, places: PlaceMap, source: MapFile) -> list[Closure]:
    """Replay a map's keyframes as if a camera saw them now. Returns the new closures that stand."""
    first_id = len(places.keyframes)
    has_frame = bool(places.file.poses) or any(keyframe.odometry for keyframe in places.keyframes)
    copies = _copied_keyframes(places, source, keeps_frame=not has_frame)
    places.file.add_faults(source.faults)
    deciders: dict[Chain, Decider] = defaultdict(lambda: Decider(config, places))

    found: dict[int, Closure] = {}  # by identity
    for original, keyframe in copies.items():
        # A node with a size limit may drop a view at any time, and its descriptor with it.
        stored = source.descriptor_bytes(original)
        view_bytes = source.view_bytes(original)
        if not view_bytes:
            places.add(keyframe, view=None)
            continue
        view = View.from_bytes(view_bytes)
        descriptor = np.frombuffer(stored, np.int8) if stored else None

        query = Query(keyframe, view, descriptor, before=first_id)
        decision = deciders[keyframe.chain].decide(query)

        places.add(keyframe, view, descriptor, source.jpeg(original))
        for closure in decision.retractions:
            places.file.retract(closure)
            del found[id(closure)]
        for closure in decision.closures:
            places.file.add_closure(closure)
            found[id(closure)] = closure

    for closure in source.closures():
        copy = replace(closure, query=copies[closure.query], match=copies[closure.match])
        places.file.add_closure(copy)
    places.file.copy_retractions(source, copies)
    places.file.set_labels({copies[keyframe]: name for keyframe, name in source.labels.items()})
    if not has_frame:
        external = _external_poses(source)
        places.file.set_poses({copies[keyframe]: pose for keyframe, pose in external.items()})
    return list(found.values())


def _copied_keyframes(
    places: PlaceMap, source: MapFile, keeps_frame: bool
) -> dict[Keyframe, Keyframe]:
    """Adds the source's sessions. Returns each of its keyframes as it will be in the new map."""
    sessions = [places.file.add_session(each.uid, each.robot) for each in source.sessions]
    from_poses = {} if keeps_frame else as_odometry(_external_poses(source))
    with_external_poses = {keyframe.session for keyframe in from_poses}

    copies = {}
    for keyframe in source.keyframes:
        odometry = keyframe.odometry
        if keyframe.session in with_external_poses:
            odometry = from_poses.get(keyframe)
        copies[keyframe] = replace(
            keyframe,
            id=len(places.keyframes) + keyframe.id,
            session=sessions[keyframe.session.number],
            odometry=odometry,
        )
    return copies


def _external_poses(file: MapFile) -> dict[Keyframe, StoredPose]:
    """In the order of the keyframes."""
    posed = [keyframe for keyframe in file.keyframes if keyframe in file.poses]
    return {
        keyframe: file.poses[keyframe] for keyframe in posed if file.poses[keyframe].is_external
    }
