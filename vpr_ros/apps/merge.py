"""Joins maps through the places that they share."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from vpr_ros.config import Config
from vpr_ros.core.errors import MapError
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.odometry import Odometry
from vpr_ros.decision.decider import Detector
from vpr_ros.decision.search import WORD_CANDIDATES
from vpr_ros.features.view import View
from vpr_ros.maps import poses
from vpr_ros.maps.database import new_map
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.place_map import PlaceMap


def merge(sources: Sequence[Path], target: Path) -> int:
    """Write a new map, in the frame of the first that has poses. Returns the number of closures between the maps."""
    with ExitStack() as stack:
        files = [stack.enter_context(closing(MapFile(path, writable=False))) for path in sources]
        for path, file in zip(sources, files, strict=True):
            for name, value in files[0].signature.items():
                if file.signature.get(name) != value:
                    raise MapError(
                        f"{path} was made with {name} {file.signature.get(name)}, {sources[0]} with {value}"
                    )
        uids = [session.uid for file in files for session in file.sessions]
        if len(set(uids)) < len(uids):
            raise MapError(
                "these maps hold the same session: one is a copy of another, or was merged from it"
            )

        with new_map(target) as draft:
            files[0].database.copy_to(draft)
            config = Config(
                map_path=str(draft), local_features=files[0].signature["local_features"]
            )
            with closing(PlaceMap(config, files[0].signature)) as places:
                found = sum(_append(config, places, file) for file in files[1:])
                if any(keyframe.odometry for keyframe in places.keyframes):
                    poses.optimize(places.file)
            if places.file.database.problem:
                raise MapError(places.file.database.problem)
        return found


def _append(config: Config, places: PlaceMap, source: MapFile) -> int:
    first, found = len(places.keyframes), 0
    keeps_frame = not any(k.odometry or k.map_T_camera is not None for k in places.keyframes)
    sessions = [places.file.add_session(session.uid, session.robot) for session in source.sessions]
    detectors: dict[tuple[int, int], Detector] = defaultdict(lambda: Detector(config, places))
    given = [k for k in source.keyframes if k.pose_is_given]
    as_odometry, with_given = _as_odometry(given), {keyframe.session for keyframe in given}
    for old in source.keyframes:
        new = replace(old, id=first + old.id, session=sessions[old.session.number], anchor=None)
        if not keeps_frame:
            # Poses from a SLAM system are the best odometry there is, but they are in their own frame.
            new.odometry = as_odometry.get(old) if old.session in with_given else old.odometry
            new.map_T_camera, new.pose_is_given = None, False
        if not old.has_view:
            places.add(new, None, None)
            continue
        view, stored = (
            View.from_bytes(source.stored(old.id) or b""),
            source.stored(old.id, "descriptors"),
        )
        descriptor = np.frombuffer(stored, np.int8) if stored else None
        by_words = places.by_words(view.features, WORD_CANDIDATES, first, new.fix)
        result = detectors[new.chain].query(new, view, descriptor, by_words, first)
        places.add(new, view, descriptor, source.image(old.id))
        for closure in result.closures:
            places.file.add_closure(closure)
        found += len(result.closures)
    added = places.keyframes[first:]
    for closure in source.closures():
        query, match = added[closure.query.id], added[closure.match.id]
        query.anchor = query.anchor or match.anchor or match
        places.file.add_closure(replace(closure, query=query, match=match))
    places.file.save_poses(keyframe for keyframe in added if keyframe.pose_is_given)
    return found


def _as_odometry(keyframes: list[Keyframe]) -> dict[Keyframe, Odometry]:
    result, path_m, previous = {}, 0.0, None
    for keyframe in keyframes:
        pose = keyframe.map_T_camera
        assert pose is not None
        moved_m = 0.0 if previous is None else math.dist(previous[:3, 3], pose[:3, 3])
        path_m, previous = path_m + moved_m, pose
        result[keyframe] = Odometry(pose, 0, path_m, moved_m)
    return result
