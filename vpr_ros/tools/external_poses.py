"""Gives a map the poses of the user's SLAM system, unless its own sensors contradict them."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vpr_ros.core.errors import InputError
from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.transforms import interpolate
from vpr_ros.evaluation.frames import Frames, distinct
from vpr_ros.evaluation.options import TruthOptions
from vpr_ros.evaluation.truth.tracks import stamps_of, track_of
from vpr_ros.health.external_poses import Confirmed, PoseCheck
from vpr_ros.io.options import Recording
from vpr_ros.io.trajectories import read_poses
from vpr_ros.maps.external_poses import check_one_frame
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.topology import StoredPose
from vpr_ros.matching.candidates import ExternalPose

_MAX_GAP_NS = 2 * 10**9  # Across a longer gap in a trajectory, the robot may have turned.
_NEAR_NS = 20_000_000  # Beside a gap, a pose this near still counts: within a frame at 50 Hz.
# A SLAM system sends its whole path again and again. Poses that moved less are not written anew.
_UNCHANGED = 1e-4
_CACHED_POSES = 256  # more than a query's candidates and its last steps
_UNCHECKED = {
    Confirmed.NOTHING: "the poses given for session {} could not be checked: that needs a few "
    "steps with a calibration or odometry",
    Confirmed.SHAPE: "the poses given for session {} are taken to be in metres: checking that "
    "needs depth, stereo or odometry",
}


@dataclass(frozen=True)
class Trajectory:
    path: Path
    stamps_ns: np.ndarray  # rising
    poses: np.ndarray  # (N, 4, 4), all known


def load_trajectory(
    path: str, layout_name: str | None, of_base: bool = False, recording: Recording | None = None
) -> Trajectory:
    """A file that goes by the images' names or their order needs their recording."""
    file = read_poses(path, layout_name, keeps_body=of_base)
    stamps_ns = file.stamps_ns
    poses = file.poses
    if stamps_ns is None and recording:
        images = distinct(np.array([frame.stamp_ns for frame in recording.frames()], np.int64))
        track = track_of(file, Frames(images, images), recording.path, TruthOptions())
        stamps_ns, poses = track.stamps, track.poses
    elif stamps_ns is None:
        stamps_ns = stamps_of(file)
    if stamps_ns is None:
        raise InputError(
            f"{path} has no stamps, and a map does not know its images' names or numbers: "
            "give it to `vpr detect` as --poses, or put a KITTI trajectory's times.txt beside it"
        )
    order = np.argsort(stamps_ns, kind="stable")
    order = order[np.isfinite(poses[order, 0, 3])]
    return Trajectory(file.path, stamps_ns[order], poses[order])


class PoseImport:
    def __init__(self, file: MapFile) -> None:
        self.file = file
        self._check = PoseCheck(file)
        self._confirmed: dict[Session, Confirmed] = {}  # for each that has been external poses here

    @property
    def notes(self) -> list[str]:
        return [
            _UNCHECKED[confirmed].format(session.number)
            for session, confirmed in self._confirmed.items()
            if confirmed is not Confirmed.ALL
        ]

    def poses(
        self, keyframes: list[Keyframe], stamps_ns: np.ndarray, poses: np.ndarray, of_base: bool
    ) -> int:
        """Take (N, 4, 4) poses in the map frame, of the base or else of the main camera.

        Returns how many of the keyframes the trajectory covers. Raises ContradictedPoses, and then
        changes nothing.
        """
        order = np.argsort(stamps_ns, kind="stable")
        stamps_ns = stamps_ns[order]
        poses = poses[order]

        covered = 0
        changes = {}
        for keyframe in keyframes:
            pose = _pose_at(stamps_ns, poses, keyframe.stamp_ns)
            map_T_camera = None if pose is None else _camera_pose(keyframe, pose, of_base)
            if map_T_camera is None:
                continue
            covered += 1
            if not _is_already_stored(self.file.poses.get(keyframe), map_T_camera):
                changes[keyframe] = map_T_camera

        if changes:
            self._check_changes(changes)
        self.file.set_poses({each: StoredPose(pose, True) for each, pose in changes.items()})
        return covered

    def _check_changes(self, changes: dict[Keyframe, np.ndarray]) -> None:
        stored = self.file.poses.items()
        external = {each: pose.map_T_camera for each, pose in stored if pose.is_external} | changes
        sessions = {keyframe.session for keyframe in changes}
        # Many good poses must not outvote the new ones. Those that come one by one add up.
        confirmed = {
            session: self._check.confirms(session, changes)
            or self._check.confirms(session, external)
            for session in sorted(sessions, key=lambda each: each.number)
        }
        if len({keyframe.session for keyframe in external}) > 1:
            check_one_frame(external, sessions, self.file.closures())
        self._confirmed |= confirmed

    def trajectory(self, keyframes: list[Keyframe], track: Trajectory, of_base: bool) -> None:
        """Like `poses`, from a file. Raises InputError if it covers no keyframe."""
        if self.poses(keyframes, track.stamps_ns, track.poses, of_base):
            return
        cause = "its stamps are on another clock"
        if of_base:
            cause += ", or the camera's mounting is not known"
        raise InputError(
            f"{track.path} gives a pose to none of the {len(keyframes)} keyframes: {cause}"
        )

    def take_back_unconfirmed(self, session: Session) -> None:
        """The first poses of a live source are stored before anything can contradict them."""
        if self._confirmed.get(session) is Confirmed.NOTHING:
            own = [keyframe for keyframe in self.file.poses if keyframe.session == session]
            self.file.set_poses(dict.fromkeys(filter(self.file.topology.has_external_pose, own)))


def external_pose_of(track: Trajectory) -> ExternalPose:
    """Looks keyframes up in the main camera's trajectory, before they are stored."""
    pose_at = functools.partial(_pose_at, track.stamps_ns, track.poses)

    @functools.lru_cache(_CACHED_POSES)
    def external_pose(keyframe: Keyframe) -> np.ndarray | None:
        return pose_at(keyframe.stamp_ns) if keyframe.camera == 0 else None

    return external_pose


def _camera_pose(keyframe: Keyframe, pose: np.ndarray, of_base: bool) -> np.ndarray | None:
    if not of_base:
        return pose if keyframe.camera == 0 else None
    return None if keyframe.base_T_camera is None else pose @ keyframe.base_T_camera


def _is_already_stored(stored: StoredPose | None, map_T_camera: np.ndarray) -> bool:
    if stored is None or not stored.is_external:
        return False
    return bool(np.abs(stored.map_T_camera - map_T_camera).max() <= _UNCHANGED)


def _pose_at(stamps_ns: np.ndarray, poses: np.ndarray, stamp_ns: int) -> np.ndarray | None:
    after = int(np.searchsorted(stamps_ns, stamp_ns))
    before = after - 1
    if 0 < after < len(stamps_ns):
        gap_ns = stamps_ns[after] - stamps_ns[before]
        if gap_ns <= _MAX_GAP_NS:
            fraction = (stamp_ns - stamps_ns[before]) / gap_ns
            return interpolate(poses[before], poses[after], fraction)

    for number in (after, before):
        if 0 <= number < len(stamps_ns) and abs(stamps_ns[number] - stamp_ns) <= _NEAR_NS:
            return poses[number]
    return None
