"""Where the robot was at any time of a recording that a map holds."""

import bisect
from collections import Counter
from operator import attrgetter

import numpy as np

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import InputError
from vpr_ros.core.frame import StampedPose
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import between, interpolate, inverse
from vpr_ros.io.options import Recording
from vpr_ros.maps.map_file import MapFile

_MAX_GAP_NS = 2 * NS_PER_S  # Over more, a straight line says little of the way.
_stamp_ns = attrgetter("stamp_ns")


class Route:
    """The map's poses at the keyframes, and the recording's odometry between them."""

    def __init__(self, file: MapFile, recording: Recording, zone: str | None) -> None:
        odometry: dict[int, np.ndarray] = {}  # odom_T_base, by stamp
        shots = set()
        for frame in recording.frames():
            shots.add((frame.stamp_ns, frame.camera))
            odometry |= {each.stamp_ns: each.pose for each in frame.odom_before}
            if frame.odom_T_base is not None:
                odometry[frame.stamp_ns] = frame.odom_T_base
        self._odometry = [StampedPose(stamp, odometry[stamp]) for stamp in sorted(odometry)]

        self._all = _keyframes_of(file, shots, recording)
        self.keyframes = _in_zone(self._all, zone)
        self.map_T_bases = {each: _base_pose(file, each) for each in self._all}
        self._chosen = set(self.keyframes)

    def positions(self) -> np.ndarray:
        """(N, 2): of the base at each keyframe."""
        return np.array([self.map_T_bases[each][:2, 3] for each in self.keyframes])

    def at(self, stamp_ns: int) -> np.ndarray | None:
        """map_T_base, or None where it is not known or lies in another zone."""
        ends = _around(self._all, stamp_ns)
        if not ends or not self._chosen.issuperset(ends):
            return None
        start, end = ends
        guesses = [self._carried(each, stamp_ns) for each in ends]
        segments = {each.odometry and each.odometry.segment for each in ends}
        if guesses[0] is not None and guesses[1] is not None and len(segments) == 1:
            return interpolate(guesses[0], guesses[1], _share(start, end, stamp_ns))
        poses = [StampedPose(each.stamp_ns, self.map_T_bases[each]) for each in ends]
        return _interpolated(poses, stamp_ns) if len(segments) == 1 else None

    def _carried(self, keyframe: Keyframe, stamp_ns: int) -> np.ndarray | None:
        then, now = (_interpolated(self._odometry, each) for each in (keyframe.stamp_ns, stamp_ns))
        if then is None or now is None:
            return None
        return self.map_T_bases[keyframe] @ between(then, now)


def _around(stamped: list, stamp_ns: int) -> list:
    """The last item up to the stamp and the first from it on, or else nothing."""
    before = bisect.bisect_right(stamped, stamp_ns, key=_stamp_ns) - 1
    after = bisect.bisect_left(stamped, stamp_ns, key=_stamp_ns)
    return [stamped[before], stamped[after]] if before >= 0 and after < len(stamped) else []


def _share(start: Keyframe | StampedPose, end: Keyframe | StampedPose, stamp_ns: int) -> float:
    return (stamp_ns - start.stamp_ns) / max(end.stamp_ns - start.stamp_ns, 1)


def _interpolated(poses: list[StampedPose], stamp_ns: int) -> np.ndarray | None:
    ends = _around(poses, stamp_ns)
    if not ends or ends[1].stamp_ns - ends[0].stamp_ns > _MAX_GAP_NS:
        return None
    start, end = ends
    return interpolate(start.pose, end.pose, _share(start, end, stamp_ns))


def _base_pose(file: MapFile, keyframe: Keyframe) -> np.ndarray:
    assert keyframe.base_T_camera is not None
    return file.poses[keyframe].map_T_camera @ inverse(keyframe.base_T_camera)


def _keyframes_of(
    file: MapFile, shots: set[tuple[int, int]], recording: Recording
) -> list[Keyframe]:
    """In the order of their stamps, of the session that has most of the recording's images."""
    known = [each for each in file.poses if (each.stamp_ns, each.camera) in shots]
    if not known:
        raise InputError(
            f"no keyframe with a pose has the stamp of an image of {recording.path}: "
            "add that to the map with `vpr detect --map`"
        )
    ((session, _),) = Counter(each.session for each in known).most_common(1)
    mounted = [each for each in known if each.session is session and each.has_up_axis]
    if not mounted:
        raise InputError(
            "a grid needs to know where the floor is: map with the camera's mounting, "
            "on tf or as camera_mounting"
        )
    return sorted(mounted, key=_stamp_ns)


def _in_zone(keyframes: list[Keyframe], zone: str | None) -> list[Keyframe]:
    zones = sorted({each.zone for each in keyframes} - {""})
    if zone is not None and not zones:
        raise InputError("the recording was mapped without zones: leave out --zone")
    if (zone is None and len(zones) > 1) or (zone is not None and zone not in zones):
        raise InputError(f"a grid is of one floor: choose with --zone among {zones}")
    return [each for each in keyframes if zone in (None, each.zone)]
