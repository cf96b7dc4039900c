"""What is known about one keyframe apart from its image."""

from dataclasses import dataclass

import numpy as np

from vpr_ros.core.frame import Fix, Key
from vpr_ros.core.odometry import Odometry

# Names the keyframes of one camera in one session: the session's uid, and the camera's number.
Chain = tuple[int, int]
_ALIGNED_COSINE = 0.99


@dataclass(frozen=True)
class Session:
    """One run of one robot, on one clock."""

    number: int  # within the robot's map
    uid: int  # random, so that sessions of different maps and robots never collide
    robot: str


class _WeaklyHeld:
    __slots__ = ("__weakref__",)  # Python 3.10's dataclasses have no weakref_slot.


@dataclass(frozen=True, eq=False, slots=True)
class Keyframe(_WeaklyHeld):
    """Two keyframes are equal only if they are the same object.

    What is learnt about a keyframe later, such as its pose in the map, is kept by the map.
    """

    id: int
    session: Session
    camera: int
    frame_id: str
    stamp_ns: int
    # How far this camera has come in this session, measured without odometry. Each keyframe adds
    # its step: from 0 if its view is that of the keyframe before, to 1 if the two differ fully.
    travel: float
    odometry: Odometry | None = None
    base_T_camera: np.ndarray | None = None
    fix: Fix | None = None
    key: Key | None = None
    zone: str = ""  # the floor or building; empty where the robot did not know it

    @property
    def chain(self) -> Chain:
        return self.session.uid, self.camera

    @property
    def has_up_axis(self) -> bool:
        """Whether z is up in its odometry frame, as ROS has it.

        Odometry of the optical frame itself often starts at the first image, with z ahead.
        """
        mounting = self.base_T_camera
        return mounting is not None and mounting[2, 2] < _ALIGNED_COSINE
