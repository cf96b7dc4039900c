"""What is wrong with the set-up of a robot's sensors, as far as they show it to each other."""

from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from vpr_ros.core.keyframe import Chain, Keyframe

_MIN_DIVISOR = 0.2  # Far outside the image, the model of the distortion would fold over.
_MIN_DISCRIMINANT = 0.01


class FaultKind(str, Enum):
    CALIBRATION = "calibration"  # The lens does not fit the images.
    DEPTH = "depth"  # The depths are not those of the image's points.
    SCALE = "scale"  # Depth and odometry have different units.
    MOUNTING = "mounting"  # Odometry moves along other axes than the camera.
    TIME = "time"  # Odometry moves earlier or later than the camera.
    ODOMETRY = "odometry"  # Odometry contradicts the images in some other way.


@dataclass(frozen=True)
class Lens:
    """How a calibration errs. The default is one that fits."""

    focal_ratio: float = 1.0  # the stated focal length over the true one
    # The distortion that is left, as in the division model. It is negative for a barrel.
    distortion: float = 0.0
    # A map keeps only the errors that these two cause.
    centre: tuple[float, float] = (0.0, 0.0)  # the stated ray of the true principal point
    lean: tuple[float, float] = (0.0, 0.0)  # how far a row is shifted, over its height v

    def true_rays(self, rays: np.ndarray) -> np.ndarray:
        """Takes and gives (..., 2) points on the plane z = 1."""
        if self == Lens():
            return rays
        centred = rays - self.centre
        centred = centred - centred[..., 1:] * self.lean / (1 + self.lean[1])
        divisor = 1 + self.distortion * _squared_radii(centred)
        return centred * (self.focal_ratio / np.maximum(divisor, _MIN_DIVISOR))

    def stated_rays(self, rays: np.ndarray) -> np.ndarray:
        """The inverse of `true_rays`."""
        if self == Lens():
            return rays
        scaled = rays / self.focal_ratio
        discriminant = 1 - 4 * self.distortion * _squared_radii(scaled)
        stretch = 2 / (1 + np.sqrt(np.maximum(discriminant, _MIN_DISCRIMINANT)))
        centred = scaled * stretch
        return centred + centred[..., 1:] * self.lean + self.centre


@dataclass(frozen=True)
class Effect:
    """What a fault does to the poses that a camera measures. The default is nothing."""

    lens: Lens = Lens()
    depth_ratio: float = 1.0  # a length by depth, over that by odometry; NaN if unknown
    is_depth_absurd: bool = False  # If not, either of the two may be the wrong one.
    # From the true optical frame to the one that the mounting states. It may be a reflection.
    stated_R_true: np.ndarray = field(default_factory=lambda: np.eye(3))
    # What cannot be undone: standard deviations for each keyframe,
    sigma_m: float = 0.0
    sigma_rad: float = 0.0
    # and as shares of a pose's translation and of its rotation.
    shift_share: float = 0.0
    turn_share: float = 0.0

    @property
    def odometry_unit_m(self) -> float:
        """What odometry's unit would be, if it were the wrong one."""
        return 1.0 if self.is_depth_absurd else self.depth_ratio


@dataclass(frozen=True, eq=False)
class Fault:
    """One fault of one camera in one session. Two are equal only if they are the same object."""

    kind: FaultKind
    text: str  # names the likely cause, with its number
    effect: Effect
    chain: Chain
    # The stamps of the first and the last keyframe that have it. None leaves that end open.
    since_ns: int | None = None
    until_ns: int | None = None

    @property
    def session_uid(self) -> int:
        return self.chain[0]

    @property
    def camera(self) -> int:
        return self.chain[1]

    @property
    def note(self) -> str:
        """`text`, with the camera unless it is the main one, and whether the fault has ended."""
        camera = f"camera {self.camera}: " if self.camera else ""
        ended = "" if self.until_ns is None else " (this has ended)"
        return camera + self.text + ended

    def covers(self, keyframe: Keyframe) -> bool:
        has_begun = self.since_ns is None or self.since_ns <= keyframe.stamp_ns
        has_ended = self.until_ns is not None and self.until_ns < keyframe.stamp_ns
        return keyframe.chain == self.chain and has_begun and not has_ended


def _squared_radii(rays: np.ndarray) -> np.ndarray:
    return rays[..., :1] ** 2 + rays[..., 1:] ** 2
