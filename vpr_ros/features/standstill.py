"""Whether a camera stands still, whatever goes on in front of it.

A camera that moves changes the edge of its view first. A screen or a passer-by leaves most of the
edge as it was.
"""

from dataclasses import dataclass, replace

import numpy as np

from vpr_ros.core.frame import Frame
from vpr_ros.core.odometry import is_still
from vpr_ros.core.transforms import angle_rad, between, distance_m
from vpr_ros.features import motion

# The odometry of a parked robot wanders by less than these.
_PARKED_M = 0.03
_PARKED_RAD = 0.03
# If more than this share of the edge changes, odometry that stands still is not believed: the robot
# is carried, or its driver has hung. The robot's own body may hold much of the rest still.
_AGAINST_ODOMETRY = 0.45
# The images alone show a standstill only if none of the edge changes, and this much of it has
# texture. The black rim of a fisheye image, which never changes, has less.
_MIN_TEXTURED_EDGE = 0.7
# A parked robot was carried if this share of its view has changed. A moved chair changes less.
_CARRIED_CHANGE = 0.7


class Standstill:
    def __init__(self, mask: np.ndarray | None) -> None:
        self._strips = motion.edge_strips(mask)
        # Both are from the last frame at which the camera was not parked.
        self._thumbnail: np.ndarray | None = None
        self._pose: np.ndarray | None = None

    def is_still_by_odometry(self, frame: Frame) -> bool:
        pose = _pose(frame)
        if pose is None or self._pose is None:
            return False
        moved = between(self._pose, pose)
        return distance_m(moved) < _PARKED_M and angle_rad(moved) < _PARKED_RAD

    def is_parked(self, frame: Frame, thumbnail: np.ndarray) -> bool:
        if self._thumbnail is not None and self._is_like(self._thumbnail, thumbnail, frame):
            return True
        self._thumbnail = thumbnail
        self._pose = _pose(frame)
        return False

    def _is_like(self, before: np.ndarray, after: np.ndarray, frame: Frame) -> bool:
        """Odometry leaves room for a larger screen, so with it a narrower edge is enough."""
        if self.is_still_by_odometry(frame):
            change = motion.changed_share(
                before.take(self._strips), after.take(self._strips), np.inf
            )
            return change <= _AGAINST_ODOMETRY

        blocks = np.unique(self._strips // after.shape[1])
        if (
            frame.odom_T_base is not None
            or motion.textured_share(after[blocks]) < _MIN_TEXTURED_EDGE
        ):
            return False
        return motion.changed_share(before[blocks], after[blocks], np.inf) == 0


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
        change = motion.changed_share(stop.first_thumbnail, stop.latest_thumbnail, 0)
        return change > _CARRIED_CHANGE
