"""Whether a camera stands still, whatever goes on in front of it.

A camera that moves changes the edge of its view first. A screen or a passer-by leaves most of the
edge as it was.
"""

from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.core.frame import Frame
from vpr_ros.core.odometry import is_still
from vpr_ros.core.transforms import angle_rad, between, distance_m
from vpr_ros.keyframes import thumbnails

# The odometry of a parked robot wanders by less than these.
_PARKED_M = 0.03
_PARKED_RAD = 0.03
# If more than this share of any one side changes, odometry that stands still is not believed: the
# robot is carried, or its driver has hung. The robot's own body may hold the other three still.
_AGAINST_ODOMETRY = 0.45
# Within four still sides, a screen and a route look alike. The user is told once this share of the
# view has changed in so many looks in a row, which a passer-by does not do.
_RESTLESS_CHANGE = 0.3
_RESTLESS_LOOKS = 5
_RESTLESS = (
    "the view keeps changing while odometry stands still, so the camera counts as parked before "
    "a screen; if the robot is driving, its odometry has hung"
)
# The images alone show a standstill only if none of the edge changes, and this much of it has
# texture. The black rim of a fisheye image, which never changes, has less.
_MIN_TEXTURED_EDGE = 0.7
# A parked robot was carried if this share of its view has changed. A moved chair changes less.
_CARRIED_CHANGE = 0.7


class Standstill:
    def __init__(self, mask: np.ndarray | None) -> None:
        self._sides = thumbnails.edge_strips(mask)
        self._latest: np.ndarray | None = None  # the thumbnail of the last look
        self._restless_looks = 0
        # Both are from the last frame at which the camera was not parked.
        self._thumbnail: np.ndarray | None = None
        self._pose: np.ndarray | None = None

    def is_still_by_odometry(self, frame: Frame) -> bool:
        pose = _pose(frame)
        if pose is None or self._pose is None:
            return False
        moved = between(self._pose, pose)
        return distance_m(moved) < _PARKED_M and angle_rad(moved) < _PARKED_RAD

    @property
    def doubt(self) -> str:
        """Why the camera may not be parked after all, or else nothing."""
        return _RESTLESS if self._restless_looks >= _RESTLESS_LOOKS else ""

    def is_parked(self, frame: Frame, thumbnail: np.ndarray) -> bool:
        previous = self._latest
        self._latest = thumbnail
        if self._thumbnail is None or not self._is_like(self._thumbnail, thumbnail, frame):
            self._thumbnail = thumbnail
            self._pose = _pose(frame)
            self._restless_looks = 0
            return False

        if self._pose is not None and previous is not None:
            is_restless = thumbnails.changed_share(previous, thumbnail, 0) >= _RESTLESS_CHANGE
            self._restless_looks = self._restless_looks + 1 if is_restless else 0
        return True

    def _is_like(self, before: np.ndarray, after: np.ndarray, frame: Frame) -> bool:
        """Odometry leaves room for a larger screen, so with it a narrower edge is enough."""
        if self.is_still_by_odometry(frame):
            return all(
                thumbnails.changed_share(before.take(side), after.take(side), np.inf)
                <= _AGAINST_ODOMETRY
                for side in self._sides
            )

        blocks = np.unique(np.vstack(self._sides) // after.shape[1])
        if (
            frame.odom_T_base is not None
            or thumbnails.textured_share(after[blocks]) < _MIN_TEXTURED_EDGE
        ):
            return False
        return thumbnails.changed_share(before[blocks], after[blocks], np.inf) == 0


def _pose(frame: Frame) -> np.ndarray | None:
    """The camera's, where that is known, since it may turn on a robot that stands."""
    if frame.odom_T_base is None or frame.base_T_camera is None:
        return frame.odom_T_base
    return frame.odom_T_base @ frame.base_T_camera


@dataclass(frozen=True)
class _Stop:
    """Where odometry says that the robot stands, and its first and latest view from there."""

    odom_T_base: np.ndarray
    first_thumbnail: np.ndarray
    latest_thumbnail: np.ndarray | None = None


class Stops:
    """Notices a robot that is carried off while its odometry stands still."""

    def __init__(self) -> None:
        self._stop: _Stop | None = None

    def was_carried(self, odom_T_base: np.ndarray, thumbnail: np.ndarray) -> bool:
        """Whether the robot drives off facing another view than it stopped at.

        This is asked only when it drives off, because a passer-by has left by then.
        """
        stop = self._stop
        if stop and is_still(between(stop.odom_T_base, odom_T_base)):
            self._stop = replace(stop, latest_thumbnail=thumbnail)
            return False

        self._stop = _Stop(odom_T_base, thumbnail)
        if stop is None or stop.latest_thumbnail is None:
            return False
        change = thumbnails.changed_share(stop.first_thumbnail, stop.latest_thumbnail, 0)
        return change > _CARRIED_CHANGE
