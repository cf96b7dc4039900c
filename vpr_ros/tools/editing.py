"""Removes parts of a map, names its places, and thins it. Each edit writes a new file."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.sizes import size_text
from vpr_ros.index.zones import may_be_one_zone
from vpr_ros.maps import poses
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.rewriting import Records, pictures_of, records_of, rewritten
from vpr_ros.maps.thinning import rank_views
from vpr_ros.maps.topology import SAME_PLACE
from vpr_ros.tools.survey.bends import groups_of

# A name covers what a camera at the named keyframe would match: this much travel to either side,
# and the cameras that stood this near, whichever way they faced.
_NAMED_TRAVEL = 2.0
_NAMED_M = 1.0
_MAX_OFF_ROUTE_M = 5.0  # A position further from every keyframe is more likely a mistake.


@dataclass(frozen=True)
class Report:
    summary: str
    notes: list[str]


@dataclass(frozen=True)
class Box:
    """Two opposite corners in the map frame. With only x and y, it has every height."""

    corner: Sequence[float]
    opposite: Sequence[float]

    def holds(self, positions: np.ndarray) -> np.ndarray:
        low = np.minimum(self.corner, self.opposite)
        high = np.maximum(self.corner, self.opposite)
        positions = positions[:, : len(low)]
        return np.asarray(np.all((positions >= low) & (positions <= high), axis=1))


def remove(
    source: Path,
    target: Path,
    sessions: Collection[int] = (),
    closures: Collection[int] = (),
    regions: Sequence[Box] = (),
    groups: Collection[int] = (),
) -> Report:
    """Numbers are those of the source. A region's keyframes stay as waypoints.

    A group is named by any of its closures.
    """
    with closing(MapFile(source, writable=False)) as file:
        named = [group for group in groups_of(file) if not group.keys().isdisjoint(groups)]
        closures = {*closures, *groups}.union(*named)
        cleared = _inside(file, regions)
        records = _with_retracted(records_of(file), closures)
        records = _without_sessions(_cleared(records, cleared), sessions)
        viewed = [each for each in records.keyframes if file.has_view(each) and each not in cleared]
        notes = _unrecognized(file, records, set(viewed), cleared, closures)
        if regions:
            notes += _unplaced(file, viewed)
        if records.sessions and records.sessions[-1].number >= len(records.sessions):
            notes.append("later sessions and keyframes have moved up to close the gap in numbers")

        with rewritten(records, target) as draft:
            draft.add_views(viewed, partial(pictures_of, file))
            draft.copy_tree(file)

        ids = {keyframe.id for keyframe in records.keyframes}
        standing = [row for row in records.closures if not row.retracted]
        closure_count = sum(row.query in ids and row.match in ids for row in standing)
        summary = (
            f"{target} keeps {len(records.sessions)} of {len(file.sessions)} sessions, "
            f"{draft.view_count} of {file.view_count} views "
            f"and {closure_count} of {file.closure_count} closures"
        )
    return Report(summary, notes + draft.notes)


def _without_sessions(records: Records, numbers: Collection[int]) -> Records:
    count = len(records.sessions)
    for number in numbers:
        if not 0 <= number < count:
            raise InputError(f"there is no session {number}: the map has {count}, counted from 0")
    sessions = [each for each in records.sessions if each.number not in numbers]
    if numbers and not sessions:
        raise InputError("that would remove every session of the map")
    keyframes = [each for each in records.keyframes if each.session.number not in numbers]
    return replace(records, sessions=sessions, keyframes=keyframes)


def _with_retracted(records: Records, ids: Collection[int]) -> Records:
    unknown = set(ids) - {row.id for row in records.closures}
    if unknown:
        raise InputError(f"there is no closure {min(unknown)}: `vpr map export` lists their ids")
    rows = [row._replace(retracted=True) if row.id in ids else row for row in records.closures]
    if not ids or poses.can_optimize():
        return replace(records, closures=rows)
    # The optimized poses may be bent by a false closure, and cannot be made anew.
    external = {keyframe: pose for keyframe, pose in records.poses.items() if pose.is_external}
    return replace(records, closures=rows, poses=external)


def _cleared(records: Records, keyframes: set[Keyframe]) -> Records:
    """Without their labels and closures. Retracted ones stay, so that a store learns of them."""
    ids = {keyframe.id for keyframe in keyframes}
    rows = [row for row in records.closures if row.retracted or not {row.query, row.match} & ids]
    labels = {each: name for each, name in records.labels.items() if each not in keyframes}
    return replace(records, closures=rows, labels=labels)


def _inside(file: MapFile, regions: Sequence[Box]) -> set[Keyframe]:
    if not regions:
        return set()
    positions = _positions(file)
    inside = set()
    for region in regions:
        ids = np.flatnonzero(region.holds(positions))
        if not len(ids):
            low = _point_text(np.nanmin(positions, axis=0))
            high = _point_text(np.nanmax(positions, axis=0))
            box = f"{_point_text(region.corner)} to {_point_text(region.opposite)}"
            raise InputError(f"no keyframe lies in {box}: the map reaches from {low} to {high}")
        inside |= {file.keyframes[number] for number in ids}
    return inside


def _point_text(point: Sequence[float]) -> str:
    return "(" + ", ".join(f"{value:.1f}" for value in point) + ")"


def _positions(file: MapFile) -> np.ndarray:
    """(keyframes, 3) in the map frame, and NaN where unknown. Raises InputError if all are."""
    poses.complete(file)  # only in memory
    positions = np.full((len(file.keyframes), 3), np.nan)
    for keyframe in file.keyframes:
        stored = file.poses.get(keyframe) or file.poses.get(file.topology.anchor(keyframe))
        if stored:
            positions[keyframe.id] = stored.map_T_camera[:3, 3]
    return positions


def _unplaced(file: MapFile, viewed: list[Keyframe]) -> list[str]:
    is_unknown = np.isnan(_positions(file)[:, 0])
    count = sum(is_unknown[keyframe.id] for keyframe in viewed)
    return [f"{count} views have no position, so they stay and may show the region"] * bool(count)


def _unrecognized(
    file: MapFile,
    records: Records,
    viewed: set[Keyframe],
    cleared: set[Keyframe],
    retracted: Collection[int],
) -> list[str]:
    """Notes on the waypoints that were stored because the map had a view which they now lose.

    Either the view goes, or the closure that led to it is among the `retracted` ids.
    """
    had_view = set()
    matches = defaultdict(list)
    for number, closure in file.closures_by_id().items():
        if file.has_view(closure.match):
            had_view.add(closure.query)
        if number in retracted:
            file.topology.unlink(closure.query)  # only in memory
        else:
            matches[closure.query].append(closure.match)
    anchor = file.topology.anchor
    still_shown = {anchor(keyframe) for keyframe in viewed}

    lost = defaultdict(list)  # by session
    for number, keyframe in enumerate(records.keyframes):
        is_shown = anchor(keyframe) in still_shown or not viewed.isdisjoint(matches[keyframe])
        if keyframe in had_view and not is_shown and keyframe not in cleared:
            lost[keyframe.session].append(number)

    sizes = Counter(keyframe.session for keyframe in records.keyframes)
    return [
        f"{len(ids)} of the {sizes[session]} keyframes of session "
        f"{records.sessions.index(session)}, between {ids[0]} and {ids[-1]}, are waypoints whose "
        "views are gone: their places cannot be recognized until they are mapped again"
        for session, ids in lost.items()
        if ids
    ]


def label(source: Path, target: Path, name: str, place: int | Sequence[float]) -> Report:
    """`place` is a keyframe's id, or x, y and perhaps z in the map frame."""
    if not name.strip() or not name.isprintable():
        raise InputError(f"a name must be one line of visible text, and not {name!r}")
    with closing(MapFile(source, writable=False)) as file:
        centre = _keyframe_at(file, place)
        named = place_of(file, centre)
        replaced = {file.labels.get(keyframe, name) for keyframe in named} - {name}
        notes = [f"it replaces {other!r} on some of them" for other in sorted(replaced)]
        if not any(map(file.has_view, named)):
            notes.append("the map has no view of that place, so no hypothesis will carry the name")
        notes += _relabel(file, target, file.labels | dict.fromkeys(named, name))
    summary = f"{name!r} names the {len(named)} keyframes around keyframe {centre.id} in {target}"
    return Report(summary, notes)


def unlabel(source: Path, target: Path, name: str) -> Report:
    with closing(MapFile(source, writable=False)) as file:
        kept = {keyframe: other for keyframe, other in file.labels.items() if other != name}
        if len(kept) == len(file.labels):
            raise InputError(f"no place is named {name!r}: the map has {sorted({*kept.values()})}")
        notes = _relabel(file, target, kept)
    return Report(f"no place is named {name!r} in {target}", notes)


def _relabel(file: MapFile, target: Path, labels: dict[Keyframe, str]) -> list[str]:
    with rewritten(replace(records_of(file), labels=labels), target, has_same_graph=True) as draft:
        draft.add_views(file.keyframes, partial(pictures_of, file))
        draft.copy_tree(file)
    return draft.notes


def _keyframe_at(file: MapFile, place: int | Sequence[float]) -> Keyframe:
    count = len(file.keyframes)
    if isinstance(place, int):
        if not 0 <= place < count:
            raise InputError(f"there is no keyframe {place}: the map has {count}, counted from 0")
        return file.keyframes[place]

    distances_m = np.linalg.norm(_positions(file)[:, : len(place)] - place, axis=1)
    nearest = int(np.nanargmin(distances_m))
    if distances_m[nearest] > _MAX_OFF_ROUTE_M:
        raise InputError(
            f"{_point_text(place)} is {distances_m[nearest]:.1f} m from the nearest keyframe, "
            f"{nearest}: give a position on the route"
        )
    return file.keyframes[nearest]


def place_of(file: MapFile, centre: Keyframe) -> list[Keyframe]:
    """The keyframes that a name at `centre` covers, in all sessions."""
    travels = np.abs(file.topology.offsets([centre], file.keyframes)[0])
    is_there = travels <= _NAMED_TRAVEL
    if file.poses:
        positions = _positions(file)
        is_there |= np.linalg.norm(positions - positions[centre.id], axis=1) <= _NAMED_M

    # In a thinned map, the view that stands for the place may lie further off.
    has_view = np.array([file.has_view(keyframe) for keyframe in file.keyframes])
    if not (is_there & has_view).any():
        is_there |= travels <= min(travels[has_view].min(initial=np.inf), SAME_PLACE)
    there = (file.keyframes[number] for number in np.flatnonzero(is_there))
    return [keyframe for keyframe in there if may_be_one_zone(keyframe.zone, centre.zone)]


def prune(source: Path, target: Path, max_bytes: int) -> Report:
    """Views become waypoints, and all else stays. Raises InputError if a place would be lost."""
    with closing(MapFile(source, writable=False)) as file:
        read = partial(pictures_of, file)
        with rewritten(records_of(file), target, has_same_graph=True) as draft:
            ranked = rank_views(file)
            draft.add_views(ranked.needed, read)
            if draft.size_bytes > max_bytes:
                raise InputError(
                    f"{source} does not fit in {max_bytes} bytes: the smallest possible size, "
                    f"with one view of each place, is {size_text(draft.size_bytes)}"
                )
            draft.add_views(ranked.optional, read, max_bytes)
        summary = (
            f"{target} keeps {draft.view_count} of {file.view_count} views, "
            f"in {size_text(target.stat().st_size)} of {size_text(file.database.size_bytes)}"
        )
    return Report(summary, draft.notes)
