"""Says from a map alone where localization will be weak."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from vpr_ros.core.durations import to_seconds
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.features.view import View
from vpr_ros.index.zones import may_be_one_zone
from vpr_ros.maps import poses
from vpr_ros.maps.map_file import MapFile
from vpr_ros.tools.survey.bends import Bend, bends_of
from vpr_ros.tools.survey.look_alikes import look_alikes
from vpr_ros.tools.survey.places import Place, chains_of, places_of

_FEW_POINTS = 60  # A revisit matches a fifth of them or so, which is too few for a pose.
_BESIDE_M = 1.5  # Cameras this near each other see one place. The next aisle is further off.
_OPPOSITE_COSINE = math.cos(math.radians(120))
_NEIGHBOURS = 64  # cameras beside each one, which bounds the time at a much visited place
_LISTED = 10  # of each kind, in a terminal


@dataclass(frozen=True)
class Finding:
    """What is known of one place."""

    number: int
    keyframes: list[int]
    label: str
    position: list[float] | None  # in the map frame
    look_alikes: list[int]
    has_view: bool
    little_texture: bool
    one_direction: bool
    changed: bool = False

    @property
    def is_usable(self) -> bool:
        return self.has_view and not self.little_texture


@dataclass(frozen=True)
class Stretch:
    """A part of one drive."""

    first_keyframe: int | None  # of the map
    last_keyframe: int | None
    start_s: float  # in the drive
    seconds: float
    length_m: float | None  # by odometry

    @property
    def text(self) -> str:
        length = "" if self.length_m is None else f" and {self.length_m:.1f} m"
        ends = ["?" if end is None else end for end in (self.first_keyframe, self.last_keyframe)]
        return (
            f"{self.seconds:.1f} s{length} from second {self.start_s:.1f}, "
            f"between keyframes {ends[0]} and {ends[1]} of the map"
        )


@dataclass(frozen=True)
class Survey:
    places: list[Finding]
    blind_stretches: list[Stretch]  # without a usable view, the longest first
    bends: list[Bend]
    notes: list[str]
    to_map_again: list[Stretch] = field(default_factory=list)  # of a later drive

    def flags(self) -> dict[int, list[str]]:
        """By keyframe."""
        flags: dict[int, list[str]] = {}
        for place in self.places:
            holds = {
                "look-alike": place.look_alikes,
                "no usable view": not place.is_usable,
                "one direction": place.one_direction,
                "changed": place.changed,
            }
            names = [name for name in holds if holds[name]]
            flags |= dict.fromkeys(place.keyframes, names)
        return flags

    def facts(self) -> dict[str, Any]:
        bends = [
            {"id": b.id, "closures": list(b.closures), "miss_m": b.miss_m, "path_m": b.path_m}
            for b in self.bends
        ]
        return {
            "places": list(map(asdict, self.places)),
            "blind_stretches": list(map(asdict, self.blind_stretches)),
            "bends": bends,
            "to_map_again": list(map(asdict, self.to_map_again)),
            "notes": self.notes,
        }

    def lines(self) -> list[str]:
        flagged = {
            "Have a look-alike": [each for each in self.places if each.look_alikes],
            "Have too little texture": [each for each in self.places if each.little_texture],
            "Were seen from one direction only": [
                each for each in self.places if each.one_direction
            ],
        }
        if self.to_map_again:
            flagged["Have changed"] = [each for each in self.places if each.changed]
        lines = [f"{len(self.places)} places"]
        for title, places in flagged.items():
            names = [each.label or f"keyframe {each.keyframes[0]}" for each in places[:_LISTED]]
            examples = f", at {', '.join(dict.fromkeys(names))}" if names else ""
            lines.append(f"{title}: {len(places)}{examples}{', …' * (len(places) > _LISTED)}")
        lines += _listed("Stretches without a usable view", self.blind_stretches)
        lines += _listed("Groups of closures that bend the route", self.bends)
        if self.to_map_again:
            lines += _listed("Stretches of the later drive to map again", self.to_map_again)
        return lines + [f"Note: {note}" for note in self.notes]


def _listed(title: str, items: list[Stretch] | list[Bend]) -> list[str]:
    return [f"{title}: {len(items)}", *(f"  {item.text}" for item in items[:_LISTED])]


def survey_of(file: MapFile) -> Survey:
    if poses.is_outdated(file) and poses.can_optimize():
        poses.optimize(file)  # only in memory
    bends = bends_of(file)
    bending = [closure for bend in bends for closure in bend.closures.values()]
    for closure in bending:
        file.topology.unlink(closure.query)  # Its ends are two places.
    places = places_of(file)
    notes = []
    alike: dict[Place, set[Place]] = {place: set() for place in places}
    if file.signature.get("global_descriptor") == "none":
        notes.append("look-alikes are not sought in a map without global descriptors")
    else:
        alike = look_alikes(file, places, bending)
    if len(file.poses) < len(file.keyframes):
        notes.append("a place without a pose counts as seen from one direction")

    both_ways = _seen_both_ways(file)
    findings = []
    for place in places:
        pose = file.topology.pose(place.anchor)
        points = [len(View.from_bytes(file.view_bytes(k)).features.points) for k in place.viewed]
        finding = Finding(
            number=place.number,
            keyframes=[keyframe.id for keyframe in place.keyframes],
            label=next(filter(None, map(file.topology.label, place.keyframes)), ""),
            position=None if pose is None else pose[:3, 3].round(2).tolist(),
            look_alikes=sorted(other.number for other in alike[place]),
            has_view=bool(points),
            little_texture=bool(points and np.median(points) < _FEW_POINTS),
            one_direction=_is_mostly_outside(place.viewed, both_ways),
        )
        findings.append(finding)
    return Survey(findings, _blind_stretches(file, findings), bends, notes)


def _is_mostly_outside(keyframes: list[Keyframe], chosen: set[Keyframe]) -> bool:
    return 2 * len(chosen.intersection(keyframes)) < len(keyframes)


def _seen_both_ways(file: MapFile) -> set[Keyframe]:
    """Those with a view beside them that faces the other way."""
    viewed = list(filter(file.has_view, file.poses))
    if not viewed:
        return set()
    matrices = np.array([file.poses[keyframe].map_T_camera for keyframe in viewed])
    positions, directions = matrices[:, :3, 3], matrices[:, :3, 2]
    distances_m, beside = KDTree(positions).query(positions, _NEIGHBOURS)
    spacings_m = np.array([each.odometry.spacing_m if each.odometry else 0 for each in viewed])
    is_beside = distances_m <= np.maximum(spacings_m, _BESIDE_M)[:, None]
    zones = np.array([each.zone for each in viewed])[:, None]
    is_beside &= np.vectorize(may_be_one_zone)(zones, zones.take(beside, mode="clip"))
    cosines = np.einsum("nd,nkd->nk", directions, directions.take(beside, axis=0, mode="clip"))
    return set(itertools.compress(viewed, (is_beside & (cosines <= _OPPOSITE_COSINE)).any(axis=1)))


def _blind_stretches(file: MapFile, findings: list[Finding]) -> list[Stretch]:
    blind = {number for each in findings if not each.is_usable for number in each.keyframes}
    stretches = []
    for chain in chains_of(file.keyframes):
        for run in runs_of(keyframe.id in blind for keyframe in chain):
            part = chain[max(run.start - 1, 0) : run.stop + 1]
            stretches.append(stretch_of(part, chain[0].stamp_ns, part[0].id, part[-1].id))
    return sorted(stretches, key=lambda each: -each.seconds)


def runs_of(flags: Iterable[bool]) -> list[slice]:
    edges = np.flatnonzero(np.diff(np.fromiter(flags, bool), prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def stretch_of(part: list[Keyframe], start_ns: int, first: int | None, last: int | None) -> Stretch:
    odometry = [keyframe.odometry for keyframe in part if keyframe.odometry]
    length_m = None
    if len(odometry) == len(part) and odometry[0].segment == odometry[-1].segment:
        length_m = round(odometry[-1].path_m - odometry[0].path_m, 2)
    start_s = to_seconds(part[0].stamp_ns - start_ns)
    seconds = to_seconds(part[-1].stamp_ns - part[0].stamp_ns)
    return Stretch(first, last, round(start_s, 2), round(seconds, 2), length_m)
