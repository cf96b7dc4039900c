"""The session that is being driven: how far each camera or rig has come, and what is too recent."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from vpr_ros.core.keyframe import Keyframe, Session
from vpr_ros.core.odometry import SpacingMeter
from vpr_ros.keyframes.selection import Selected
from vpr_ros.maps.topology import SAME_PLACE

# However slow the robot, a keyframe stays recent until the view has moved on this far: a little
# more than the extent of one place.
_MIN_TRAVEL = 6.0
# After missing frames, a larger step than this means that the camera may have gone anywhere.
_LOST_STEP = 0.4


@dataclass(frozen=True)
class _Recent:
    keyframe: Keyframe
    moving_ns: int
    travel: float  # of all rigs together


class OpenSession:
    def __init__(self, session: Session, exclude_recent_s: float) -> None:
        self.session = session
        self._exclude_recent_ns = exclude_recent_s * 1e9
        self._travel: dict[int, float] = {}  # by camera
        self._total_travel = 0.0
        self._rigs: dict[int, set[int]] = defaultdict(set)  # their cameras
        self._recent: deque[_Recent] = deque()
        self._spacing = SpacingMeter()

    def first_recent(self, moving_ns: int, map_size: int) -> int:
        """The id from which keyframes are too recent to be matched."""
        while self._recent:
            oldest = self._recent[0]
            is_old = moving_ns - oldest.moving_ns > self._exclude_recent_ns
            has_moved_on = self._total_travel - oldest.travel >= _MIN_TRAVEL
            if not (is_old and has_moved_on):
                return oldest.keyframe.id
            self._recent.popleft()
        return map_size

    def first_near(self, map_size: int) -> int:
        """The id from which keyframes have not yet been left behind by their own camera."""
        keyframes = (each.keyframe for each in self._recent)
        near = (k for k in keyframes if self._travel[k.camera] - k.travel < _MIN_TRAVEL)
        return next((keyframe.id for keyframe in near), map_size)

    def new_keyframes(
        self, first_id: int, moment: Sequence[Selected], steps: Sequence[float], rig: int
    ) -> list[Keyframe]:
        """`steps` say how far each view has moved since its camera's last keyframe, from 0 to 1.

        The cameras of one rig count their travel together.
        """
        views = list(zip(moment, steps, strict=True))
        kept = [min(step, each.max_step) for each, step in views if not _is_lost(each, step)]
        # No track crosses the extent of a place unchecked.
        step = fmean(kept) if kept else fmean(steps) + SAME_PLACE
        cameras = self._rigs[rig]
        cameras.update(each.pictures.frame.camera for each in moment)
        travel = max(self._travel.get(camera, 0.0) for camera in cameras) + step
        self._travel.update(dict.fromkeys(cameras, travel))
        self._total_travel += step
        return [self._keyframe(n, each, travel) for n, each in enumerate(moment, first_id)]

    def _keyframe(self, number: int, selected: Selected, travel: float) -> Keyframe:
        frame = selected.pictures.frame
        odometry = None
        if selected.reading and frame.odom_T_base is not None and frame.base_T_camera is not None:
            odom_T_camera = frame.odom_T_base @ frame.base_T_camera
            odometry = self._spacing.at_keyframe(
                frame.camera, travel, odom_T_camera, selected.reading
            )
        return Keyframe(
            id=number,
            session=self.session,
            camera=frame.camera,
            frame_id=frame.frame_id,
            stamp_ns=frame.stamp_ns,
            travel=travel,
            odometry=odometry,
            base_T_camera=frame.base_T_camera,
            fix=frame.fix,
            key=frame.key,
            zone=frame.zone,
        )

    def mark_recent(self, keyframe: Keyframe, moving_ns: int) -> None:
        """Takes each keyframe that has been stored."""
        self._recent.append(_Recent(keyframe, moving_ns, self._total_travel))


def _is_lost(selected: Selected, step: float) -> bool:
    return selected.after_gap and step > _LOST_STEP
