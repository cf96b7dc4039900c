"""What the pipeline is given: one image, and whatever other sensors knew at its stamp."""

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from vpr_ros.core.camera import Calibration

# Decodes on demand, so that a frame that is not used costs nothing. May raise BadMessage.
Loader = Callable[[], np.ndarray]
# A caller's own name for a keyframe.
Key = str | int
Returned = TypeVar("Returned")


@dataclass(frozen=True)
class Fix:
    """A GNSS position."""

    latitude_deg: float
    longitude_deg: float
    sigma_m: float

    @property
    def is_unset(self) -> bool:
        """Drivers send zeros until they have a position, often with the status of a fix."""
        return self.latitude_deg == self.longitude_deg == 0


@dataclass(frozen=True, slots=True)
class StampedPose:
    stamp_ns: int
    pose: np.ndarray


@dataclass(frozen=True)
class DepthSensor:
    """One whose images are not registered to the camera's."""

    calibration: Calibration
    image_T_depth: np.ndarray


@dataclass(frozen=True)
class Frame:
    """Transforms are 4x4 float64 matrices; `a_T_b` maps points in frame b into frame a."""

    stamp_ns: int
    image: Loader  # uint8: (H, W) grey or (H, W, 3) BGR
    camera: int = 0  # which of the robot's cameras; 0 is the main one
    frame_id: str = ""  # the optical frame
    calibration: Calibration | None = None
    is_rectified: bool = False  # by its topic's name, or by the parameter rectified
    depth: Loader | None = None  # float32 metres, NaN where unknown, at any resolution
    depth_sensor: DepthSensor | None = None  # None if the depth is registered to the image
    right_image: Loader | None = None
    right_calibration: Calibration | None = None
    odom_T_base: np.ndarray | None = None
    odom_covariance: np.ndarray | None = None  # (6, 6), of odom_T_base, as in ROS
    base_T_camera: np.ndarray | None = None
    fix: Fix | None = None
    zone: str = ""  # the floor or building; empty where the robot does not know it
    key: Key | None = None  # A frame that has one always becomes a keyframe.
    # odom_T_base at some times since the camera's last image, oldest first, if that is long ago
    odom_before: tuple[StampedPose, ...] = ()
    odom_start_ns: int = 0  # when odometry last began anew after it was lost; 0 if it never has
    dropped_before: int = 0  # images of this camera since its last frame, which had no time
    topic: str | None = None  # of the image, where that is known
    right_topic: str | None = None
    done_ahead: dict[Hashable, Any] | None = None  # the results of `once`, if a replay works ahead

    def once(self, key: Hashable, step: Callable[[], Returned]) -> Returned:
        """The step's result. The key names the step, and all that it depends on but the images."""
        if self.done_ahead is None:
            return step()
        if key not in self.done_ahead:
            self.done_ahead[key] = step()
        return self.done_ahead[key]

    def __post_init__(self) -> None:
        # NumPy's integers overflow in sums of stamps, and ROS messages refuse them.
        object.__setattr__(self, "stamp_ns", operator.index(self.stamp_ns))
        object.__setattr__(self, "camera", operator.index(self.camera))
