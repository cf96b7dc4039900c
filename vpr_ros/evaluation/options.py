"""What counts as the same place."""

import math
from dataclasses import asdict, dataclass, replace

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import InputError


@dataclass(frozen=True)
class PlaceLimits:
    """How far apart, and how far turned, the two frames of a hard or a soft pair may be."""

    radius_m: float
    heading_deg: float
    soft_radius_m: float
    soft_heading_deg: float


# These defaults are conventions, not measurements. A camera sees further outdoors, so frames that
# lie further apart still show the same place. A route wider than OUTDOOR_EXTENT_M counts as such.
INDOOR = PlaceLimits(radius_m=1.0, heading_deg=30.0, soft_radius_m=6.0, soft_heading_deg=90.0)
OUTDOOR = PlaceLimits(radius_m=5.0, heading_deg=30.0, soft_radius_m=25.0, soft_heading_deg=180.0)
OUTDOOR_EXTENT_M = 100.0
DATA_SET_RADIUS_M = 25.0  # by which the data sets with positions in their names are scored

_ROUTE_TOLERANCE_FRAMES = 5  # a convention too
_MAX_VALUE = 1e9  # beyond any real setting; it keeps out infinity
_MAX_BAND_FRAMES = 500  # the time and memory of scoring grow with the width of the band
_MAX_OFFSET_S = 4e9  # allows a whole Unix time, and still fits 64-bit nanoseconds
_MIN_QUATERNION_LENGTH = 0.9  # these two allow a quaternion that was typed with few digits
_MAX_QUATERNION_LENGTH = 1.1


@dataclass(frozen=True)
class TruthOptions:
    """Hard pairs must be found, and soft ones may be."""

    # A limit of None is chosen by the size of the route.
    radius_m: float | None = None
    heading_deg: float | None = None
    soft_radius_m: float | None = None
    soft_heading_deg: float | None = None
    # A pose further off makes its closure false. None takes limits.json, or sets no limit.
    max_error_m: float | None = None
    max_error_deg: float | None = None
    # For same-index: pairs this near to the diagonal are hard.
    hard_frames: int = 2
    # For matrices and same-index: pairs this near to a hard one are soft.
    tolerance_frames: int | None = None
    # Younger frames are no revisit. None takes the run's own value.
    exclude_recent_s: float | None = None
    # Added to the stamps of the truth.
    time_offset_s: float = 0.0
    # The optical frame in the tracked body, as x, y, z, qx, qy, qz, qw.
    truth_T_camera: tuple[float, ...] | None = None
    # The name of the truth's format. None takes the one that fits it.
    truth_format: str | None = None
    # "wxyz" or "xyzw", for a trajectory without a header, in place of its format's own order.
    quaternion_order: str | None = None
    # Leaves out the altitude beside latitude and longitude, or beside east and north.
    ignore_altitude: bool = False

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not isinstance(value, int | float) or name == "time_offset_s":
                continue
            if not 0 <= value <= _MAX_VALUE:
                option = name.replace("_", "-")
                raise InputError(f"--{option} must be between 0 and 1e9, not {value}")
        if max(self.hard_frames, self.tolerance_frames or 0) > _MAX_BAND_FRAMES:
            raise InputError(
                f"--hard-frames and --tolerance-frames are limited to {_MAX_BAND_FRAMES}"
            )
        if not abs(self.time_offset_s) < _MAX_OFFSET_S:
            raise InputError(
                f"--time-offset-s must be a number of seconds, not {self.time_offset_s}"
            )
        if self.quaternion_order not in (None, "wxyz", "xyzw"):
            raise InputError(f"--quaternion-order is wxyz or xyzw, not {self.quaternion_order!r}")
        if self.truth_T_camera is not None and not _is_pose(self.truth_T_camera):
            raise InputError(
                "--truth-to-camera takes x y z qx qy qz qw, with a quaternion of unit length"
            )

    @property
    def time_offset_ns(self) -> int:
        return round(self.time_offset_s * NS_PER_S)

    def tolerance(self, is_route: bool = True) -> int:
        """In frames. Off a route, neighbouring images may show unrelated places."""
        if self.tolerance_frames is not None:
            return self.tolerance_frames
        return _ROUTE_TOLERANCE_FRAMES if is_route else 0

    def place_limits(self, extent_m: float, stated_radius_m: float | None = None) -> PlaceLimits:
        """The limits that were given, and for the others those that suit a route of this size.

        A data set that states its radius draws one sharp line: whatever lies beyond it is wrong.
        """
        usual = OUTDOOR if extent_m > OUTDOOR_EXTENT_M else INDOOR
        soft_ratio = usual.soft_radius_m / usual.radius_m
        if stated_radius_m is not None:
            usual = replace(OUTDOOR, radius_m=stated_radius_m)
            soft_ratio = 1.0
        radius = usual.radius_m if self.radius_m is None else self.radius_m
        heading = usual.heading_deg if self.heading_deg is None else self.heading_deg

        soft_radius = self.soft_radius_m
        if soft_radius is None:
            soft_radius = radius * soft_ratio
        soft_heading = self.soft_heading_deg
        if soft_heading is None:
            soft_heading = max(heading, usual.soft_heading_deg)

        if soft_radius < radius or soft_heading < heading:
            raise InputError(
                "the soft limits must be at least the hard ones "
                f"({radius:g} m, {heading:g} degrees)"
            )
        return PlaceLimits(radius, heading, soft_radius, soft_heading)


def _is_pose(values: tuple[float, ...]) -> bool:
    if len(values) != 7 or not math.isfinite(sum(values)):
        return False
    quaternion = values[3:]
    return _MIN_QUATERNION_LENGTH < math.hypot(*quaternion) < _MAX_QUATERNION_LENGTH
