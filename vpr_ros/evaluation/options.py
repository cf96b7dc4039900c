"""What counts as the same place."""

import math
from dataclasses import asdict, dataclass
from typing import NamedTuple

from vpr_ros.core.errors import InputError

OUTDOOR_EXTENT_M = 100.0


class PlaceLimits(NamedTuple):
    radius_m: float
    heading_deg: float
    soft_radius_m: float
    soft_heading_deg: float


INDOOR, OUTDOOR = PlaceLimits(1.0, 30.0, 6.0, 90.0), PlaceLimits(5.0, 30.0, 25.0, 180.0)


@dataclass(frozen=True)
class TruthOptions:
    """Hard pairs must be found, and soft ones may be. A limit of None is chosen by the size of the route."""

    radius_m: float | None = None
    heading_deg: float | None = None
    soft_radius_m: float | None = None
    soft_heading_deg: float | None = None
    max_error_m: float | None = (
        None  # a pose further off makes its closure false; None: limits.json, or no limit
    )
    max_error_deg: float | None = None
    hard_frames: int = 2  # same-index: pairs this near to the diagonal are hard
    tolerance_frames: int = 5  # matrices and same-index: pairs this near to a hard one are soft
    exclude_recent_s: float | None = (
        None  # younger frames are no revisit; None: the run's own value
    )
    time_offset_s: float = 0.0  # added to the stamps of the truth
    truth_T_camera: tuple[float, ...] | None = (
        None  # x, y, z, qx, qy, qz, qw of the optical frame in the tracked body
    )

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if (
                name not in ("time_offset_s", "truth_T_camera")
                and value is not None
                and not 0 <= value <= 1e9
            ):
                raise InputError(
                    f"--{name.replace('_', '-')} must be between 0 and 1e9, not {value}"
                )
        if max(self.hard_frames, self.tolerance_frames) > 500:
            raise InputError("--hard-frames and --tolerance-frames are limited to 500")
        if not abs(self.time_offset_s) < 4e9:
            raise InputError(
                f"--time-offset-s must be a number of seconds, not {self.time_offset_s}"
            )
        pose = self.truth_T_camera
        if pose is not None and not (
            len(pose) == 7 and math.isfinite(sum(pose)) and 0.9 < math.hypot(*pose[3:]) < 1.1
        ):
            raise InputError(
                "--truth-to-camera takes x y z qx qy qz qw, with a quaternion of unit length"
            )

    def place_limits(self, extent_m: float) -> PlaceLimits:
        usual = OUTDOOR if extent_m > OUTDOOR_EXTENT_M else INDOOR
        radius = usual.radius_m if self.radius_m is None else self.radius_m
        heading = usual.heading_deg if self.heading_deg is None else self.heading_deg
        soft_radius = radius * usual.soft_radius_m / usual.radius_m
        soft_radius = soft_radius if self.soft_radius_m is None else self.soft_radius_m
        soft_heading = (
            max(heading, usual.soft_heading_deg)
            if self.soft_heading_deg is None
            else self.soft_heading_deg
        )
        if soft_radius < radius or soft_heading < heading:
            raise InputError(
                f"the soft limits must be at least the hard ones ({radius:g} m, {heading:g} degrees)"
            )
        return PlaceLimits(radius, heading, soft_radius, soft_heading)
