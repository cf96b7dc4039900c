"""What a map holds, in all and for each session."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from typing import Any

import numpy as np

from vpr_ros.core.closure import Closure
from vpr_ros.core.durations import NS_PER_S, to_seconds
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.poses import earth_tie

# The years 2000 to 2100. Other stamps count from a boot, or the start of a simulation or a video.
_DATES_S = range(946_684_800, 4_102_444_800)
_LISTED = 10  # items in a line of text, which more would make unreadable

NOT_OPTIMIZED = "the map has not been optimized with it: run `vpr map poses`"
_NOT_JOINED = "no closure with a pose joins it to a session that is"
_NO_ODOMETRY = "it has neither odometry nor external poses"


@dataclass(frozen=True)
class SessionSummary:
    """The fields are the keys of `vpr map info --json`."""

    number: int
    date: str | None  # of its first stamp, in ISO 8601; None if that is no date
    start_ns: int | None  # None without keyframes
    duration_s: float
    robot: str
    zones: list[str]
    keyframes: int  # with a view
    waypoints: int
    poses: int
    extent_m: list[float] | None  # along x, y and z of the map's frame, or else of its odometry
    tied: bool  # to the map's frame
    why_not_tied: str

    @property
    def date_text(self) -> str:
        if self.start_ns is None:
            return "no date"
        return self.date or f"no date (its clock starts at {to_seconds(self.start_ns):.1f} s)"

    @property
    def duration_text(self) -> str:
        minutes, seconds = divmod(round(self.duration_s), 60)
        hours, minutes = divmod(minutes, 60)
        return f"{hours}:{minutes:02d}:{seconds:02d}"

    @property
    def extent_text(self) -> str:
        if self.extent_m is None:
            return "unknown"
        sides = " x ".join(f"{side:.1f}" for side in self.extent_m)
        return f"{sides} m" if self.tied else f"{sides} m by odometry"

    def line(self) -> str:
        parts = [self.date_text, f"lasts {self.duration_text}"]
        if self.robot:
            parts.append(f"robot {self.robot!r}")
        if self.zones:
            parts.append(f"zones {listed(self.zones)}")
        parts.append(f"{self.keyframes} keyframes and {self.waypoints} waypoints")
        parts.append(f"extent {self.extent_text}")
        if self.tied:
            parts.append("tied to the map's frame")
        else:
            parts.append(f"not tied to the map's frame ({self.why_not_tied})")
        return f"session {self.number}: {', '.join(parts)}"


@dataclass(frozen=True)
class MapSummary:
    totals: dict[str, Any]
    sessions: list[SessionSummary]
    labels: dict[str, list[int]]  # the ids of the keyframes that have each name
    faults: list[str]

    def facts(self) -> dict[str, Any]:
        sessions = [asdict(session) for session in self.sessions]
        return self.totals | {"faults": self.faults, "labels": self.labels, "by_session": sessions}

    def lines(self) -> list[str]:
        lines = [f"{name}: {value}" for name, value in self.totals.items()]
        lines += [session.line() for session in self.sessions]
        lines += [f"label {name!r}: keyframes {listed(ids)}" for name, ids in self.labels.items()]
        lines += [f"Note: {fault}" for fault in self.faults]
        return [printable(line) for line in lines]


def summarize(file: MapFile) -> MapSummary:
    sessions = summarize_sessions(file, file.closures())
    numbers = {session.uid: session.number for session in file.sessions}
    faults = [f"session {numbers[each.session_uid]}: {each.note}" for each in file.faults]
    labels = defaultdict(list)
    for keyframe, name in file.labels.items():
        labels[name].append(keyframe.id)

    totals = {
        "format": file.database.format,
        "keyframes": sum(session.keyframes for session in sessions),
        "waypoints": sum(session.waypoints for session in sessions),
        "sessions": len(sessions),
        "robots": sorted({session.robot for session in sessions if session.robot}),
        "zones": sorted({zone for session in sessions for zone in session.zones}),
        "closures": file.closure_count,
        "retracted": file.retracted_count,
        "poses": len(file.poses),
        "tied_to_earth": earth_tie(file) is not None,
        "faults": len(faults),
        "bytes": file.database.size_bytes,
        **file.signature,
    }
    return MapSummary(totals, sessions, dict(sorted(labels.items())), faults)


def summarize_sessions(file: MapFile, closures: Iterable[Closure]) -> list[SessionSummary]:
    members = defaultdict(list)
    for keyframe in file.keyframes:
        members[keyframe.session].append(keyframe)

    joined = set()
    for closure in closures:
        has_posed_end = closure.query in file.poses or closure.match in file.poses
        if has_posed_end and closure.pose.kind.is_in_metres:
            joined |= {closure.query.session, closure.match.session}
    return [_summary_of(file, each, members[each], each in joined) for each in file.sessions]


def _summary_of(
    file: MapFile, session: Session, keyframes: list[Keyframe], is_joined: bool
) -> SessionSummary:
    stamps_ns = [keyframe.stamp_ns for keyframe in keyframes]
    start_ns = min(stamps_ns, default=None)
    viewed_count = sum(file.has_view(keyframe) for keyframe in keyframes)
    poses = [file.poses[each].map_T_camera for each in keyframes if each in file.poses]
    odometry = _longest_segment(keyframes)

    if poses:
        why_not_tied = ""
    elif not odometry:
        why_not_tied = _NO_ODOMETRY
    elif is_joined or not file.poses:
        why_not_tied = NOT_OPTIMIZED
    else:
        why_not_tied = _NOT_JOINED

    return SessionSummary(
        number=session.number,
        date=_date(start_ns),
        start_ns=start_ns,
        duration_s=0.0 if start_ns is None else to_seconds(max(stamps_ns) - start_ns),
        robot=session.robot,
        zones=sorted({keyframe.zone for keyframe in keyframes if keyframe.zone}),
        keyframes=viewed_count,
        waypoints=len(keyframes) - viewed_count,
        poses=len(poses),
        extent_m=_extent_m(poses or odometry),
        tied=bool(poses),
        why_not_tied=why_not_tied,
    )


def _longest_segment(keyframes: list[Keyframe]) -> list[np.ndarray]:
    """Each odom_T_camera in it. Across a reset, odometry's poses do not compare."""
    segments = defaultdict(list)
    for keyframe in keyframes:
        if keyframe.odometry:
            segments[keyframe.odometry.segment].append(keyframe.odometry.odom_T_camera)
    return max(segments.values(), key=len, default=[])


def _extent_m(poses: list[np.ndarray]) -> list[float] | None:
    if not poses:
        return None
    positions = np.array(poses)[:, :3, 3]
    return np.ptp(positions, axis=0).round(3).tolist()


def _date(stamp_ns: int | None) -> str | None:
    if stamp_ns is None or stamp_ns // NS_PER_S not in _DATES_S:
        return None
    moment = datetime.fromtimestamp(stamp_ns // NS_PER_S, timezone.utc)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def listed(items: Sequence[object]) -> str:
    """The first few, with text in quotes."""
    first = ", ".join(map(repr, items[:_LISTED]))
    return first if len(items) <= _LISTED else f"{first} and {len(items) - _LISTED} more"


def printable(text: str) -> str:
    """With line breaks, terminal escapes and other control characters spelt out, as in Python."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
