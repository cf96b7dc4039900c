"""Every layout of a table of poses or positions, declared once. docs/evaluating.md lists them.

To add one, give it a row in `LAYOUTS`. columns.py defines the roles.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vpr_ros.core import transforms, yaml_text
from vpr_ros.core.durations import to_seconds
from vpr_ros.core.errors import InputError
from vpr_ros.io.calibration.folder_calibration import euroc_body_T_camera
from vpr_ros.io.poses.columns import LEAST_DATE, ROTATION_ROLES, Columns
from vpr_ros.io.tables.table import Table, is_number

# Stamps that are this far apart are in ns: 200 poses a second, where us would give one in 5 s.
_LEAST_STEP_NS = 5e6
_LEAST_DATE_US = 1e14
_LEAST_DATE_NS = 1e17  # as a date in any other unit, it would be millennia away
# Metres that are read as degrees move at 111 km for each one, which no robot does.
_MAX_DEGREES_PER_S = 0.001
_MAX_DEGREES_ACROSS = 0.5  # without stamps; no route in metres is that small
_FOUR_SEASONS_SCALES = (0.5, 2.0)  # Its odometry is metric, so the true ones lie near 1.
_FOUR_SEASONS_QUALITIES = (0, 1, 2)
_COLMAP_WIDTH = 10

_TUM = "stamp x y z qx qy qz qw"
_W_FIRST = "stamp x y z qw qx qy qz"
_VELOCITIES = 3


def _at_the_camera(path: Path) -> np.ndarray | None:
    return np.eye(4)


def unknown_mounting(path: Path) -> np.ndarray | None:
    return None


@dataclass(frozen=True)
class Layout:
    name: str
    roles: str  # of its columns in turn; "-" is one that is not used
    spare: tuple[int, ...] = (0,)  # how many more columns may follow
    stamp_unit: str = ""  # Without one, the stamps' size tells.
    is_inverse: bool = False  # whether its poses are camera_T_world
    # Gives the optical frame in the frame that the file at this path tracks; None if unknown.
    body_T_camera: Callable[[Path], np.ndarray | None] = _at_the_camera
    # What else a table must show, where several layouts have the same shape.
    is_marked: Callable[[Table, Columns], bool] = lambda table, columns: True
    # A header that names the columns rules a layout out, unless it also has a name like this.
    header_name: str | None = None
    note: str = ""  # for the user, on what is assumed

    @property
    def columns(self) -> Columns:
        return {role: column for column, role in enumerate(self.roles.split()) if role != "-"}

    @property
    def widths(self) -> list[int]:
        return [len(self.roles.split()) + spare for spare in self.spare]

    @property
    def has_rotation(self) -> bool:
        return not self.columns.keys().isdisjoint(ROTATION_ROLES)

    def in_order(self, quaternion_order: str) -> "Layout":
        """With its quaternion's columns as "wxyz" or "xyzw"."""
        wanted = iter(quaternion_order)
        roles = [f"q{next(wanted)}" if role[0] == "q" else role for role in self.roles.split()]
        return replace(self, roles=" ".join(roles))


def _is_in_ns(table: Table) -> bool:
    """A simulation's stamps count from its start, so that only their steps show the unit."""
    stamps = table.with_values_in(0).numbers([0])[:, 0]
    if (stamps > _LEAST_DATE_NS).any():
        return True
    return len(stamps) > 1 and bool(np.median(np.diff(stamps)) >= _LEAST_STEP_NS)


def _has_vins_ending(table: Table) -> bool:
    """VINS writes a comma after each value, even after the last, and often three velocities."""
    return table.has_trailing_delimiters or table.width == len(_TUM.split()) + _VELOCITIES


def _is_tum(table: Table, columns: Columns) -> bool:
    return not (_has_vins_ending(table) and _is_in_ns(table))


def _is_vins(table: Table, columns: Columns) -> bool:
    may_be = _has_vins_ending(table) or table.is_csv
    is_other = _says_four_seasons(table) and _is_four_seasons(table, columns)
    return may_be and _is_in_ns(table) and not is_other


def _is_vins_in_another_unit(table: Table, columns: Columns) -> bool:
    return _has_vins_ending(table) and not _is_in_ns(table)


def _says_four_seasons(table: Table) -> bool:
    has_its_name = "gnssposes" in table.path.name.lower()
    return has_its_name or table.column("frame_id|fusion_quality") is not None


def _is_four_seasons(table: Table, columns: Columns) -> bool:
    """Where VINS has two velocities, it has a scale and the quality of its GNSS fusion."""
    if table.has_trailing_delimiters or (table.header and not _says_four_seasons(table)):
        return False
    scales, qualities = table.optional_numbers(8), table.optional_numbers(9)
    known = np.isfinite(scales)
    least, most = _FOUR_SEASONS_SCALES
    is_scale = (least < scales) & (scales < most)
    return known.any() and (is_scale & np.isin(qualities, _FOUR_SEASONS_QUALITIES))[known].all()


def _is_nclt(table: Table, columns: Columns) -> bool:
    """It has dates in microseconds, metres and radians."""
    is_in_us = _LEAST_DATE_US < np.nanmax(table.optional_numbers(0)) < _LEAST_DATE_NS
    has_degrees = (abs(table.optional_numbers(columns["yaw"])) > 2 * np.pi).any()
    as_degrees = {"stamp": 0, "lat": columns["x"], "lon": columns["y"]}
    return is_in_us and not has_degrees and not _moves_as_degrees_do(table, as_degrees)


def _is_colmap(table: Table, columns: Columns) -> bool:
    """An image's id is no date."""
    cells = table.first_row
    return is_colmap_image(cells) and cells[0].isdecimal() and float(cells[0]) < LEAST_DATE


def _moves_as_degrees_do(table: Table, columns: Columns) -> bool:
    if "stamp" in columns:
        table = table.with_values_in(columns["stamp"])
    degrees = np.column_stack([table.optional_numbers(columns[role]) for role in ("lat", "lon")])
    degrees = degrees[np.isfinite(degrees).all(axis=1)]
    if len(degrees) < 2 or (abs(degrees) > (90, 360)).any():
        return False
    if "stamp" not in columns:
        return 0 < np.ptp(degrees, axis=0).max() < _MAX_DEGREES_ACROSS
    duration_s = to_seconds(np.ptp(table.stamps_ns(columns["stamp"])))
    return 0 < abs(np.diff(degrees, axis=0)).sum() < _MAX_DEGREES_PER_S * duration_s


def _euroc_camera(path: Path) -> np.ndarray | None:
    sensor = path.resolve().parent.parent / "cam0/sensor.yaml"
    if not sensor.is_file():
        return None
    try:
        return euroc_body_T_camera(yaml_text.read(sensor))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{sensor} has no readable T_BS: {error}") from None


def _in_forward_right_down(path: Path) -> np.ndarray:
    """The optical frame's x, y and z are that frame's y, z and x."""
    return transforms.rigid(np.eye(3)[:, [1, 2, 0]], np.zeros(3))


def is_colmap_image(cells: list[str]) -> bool:
    """In images.txt, each image's line is followed by one with its points."""
    return len(cells) >= _COLMAP_WIDTH and not is_number(cells[-1])


def _position_layouts() -> list[Layout]:
    """Metres or degrees, with or without a height, after each kind of key or none."""
    values = {"xy": "x y", "xyz": "x y z", "latlon": "lat lon", "latlonalt": "lat lon alt"}
    layouts = []
    for key, (name, roles) in itertools.product(("", "stamp", "name", "number"), values.items()):
        layout = Layout(f"{key}-{name}".lstrip("-"), f"{key} {roles}".lstrip())
        if "lat" in roles:
            layout = replace(layout, is_marked=_moves_as_degrees_do)
        layouts.append(layout)
    return layouts


_VINS = Layout(
    "vins",
    _W_FIRST,
    spare=(0, _VELOCITIES),
    is_marked=_is_vins_in_another_unit,
    note="is read as a table of VINS. Its poses are taken for the camera's; "
    "if they are the IMU's, give --truth-to-camera",
)
_IN_METRES = "is taken to be in metres, which a reconstruction is only once it has been aligned"
COLMAP = Layout(
    "colmap",
    "- qw qx qy qz x y z - name",
    is_inverse=True,
    is_marked=_is_colmap,
    header_name="image_id",
    note=_IN_METRES,
)

# Of rows with the same name, the last serves if none is marked.
LAYOUTS = (
    Layout("tum", _TUM, spare=(0, _VELOCITIES), is_marked=_is_tum),
    replace(_VINS, stamp_unit="ns", is_marked=_is_vins),
    _VINS,
    Layout("euroc", _W_FIRST, (9,), "ns", body_T_camera=_euroc_camera, header_name=r"\w+"),
    Layout("kitti", "r00 r01 r02 x r10 r11 r12 y r20 r21 r22 z"),
    Layout("newer-college", "sec nsec x y z qx qy qz qw"),
    COLMAP,
    Layout("hloc", "name qw qx qy qz x y z", is_inverse=True, header_name="name", note=_IN_METRES),
    Layout("tartanair", "x y z qx qy qz qw", body_T_camera=_in_forward_right_down),
    Layout(
        "nclt",
        "stamp x y z roll pitch yaw",
        body_T_camera=unknown_mounting,
        is_marked=_is_nclt,
        note="is read as a table of NCLT, whose last columns are roll, pitch and yaw in radians",
    ),
    Layout(
        "4seasons",
        f"{_TUM} scale",
        spare=(1, 2),
        is_marked=_is_four_seasons,
        header_name="scale",
    ),
    *_position_layouts(),
)
