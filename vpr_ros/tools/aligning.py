"""Moves a map into the site's own frame: by a few known points, or by its GNSS positions."""

import math
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from vpr_ros.core.earth import EarthTie
from vpr_ros.core.errors import InputError
from vpr_ros.core.frame import Fix
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.level_fit import LevelMove, level_fit
from vpr_ros.core.transforms import inverse
from vpr_ros.io.tables.table import Table
from vpr_ros.maps import poses
from vpr_ros.maps.map_file import MapFile
from vpr_ros.maps.rewriting import pictures_of, records_of, rewritten
from vpr_ros.tools.editing import Report, place_of

_MIN_SPAN_M = 3.0  # Points that span less leave the heading open.
_MAX_ORIGIN_M = 50_000  # from the map. Further off, east and north are no longer a flat frame.
_MIN_UPRIGHT_COSINE = math.cos(math.radians(45))  # of the base, which may be a drone or a head


@dataclass(frozen=True)
class _Point:
    name: str
    in_map: np.ndarray  # x and y
    on_site: np.ndarray


def align_to_points(source: Path, target: Path, points_file: Path, max_error_m: float) -> Report:
    with closing(MapFile(source, writable=False)) as file:
        _check_level(file)
        points = _read_points(file, points_file)
        in_map = np.array([point.in_map for point in points])
        on_site = np.array([point.on_site for point in points])
        span_m = float(np.linalg.norm(np.ptp(on_site, axis=0)))
        if span_m < _MIN_SPAN_M:
            raise InputError(
                f"the points span {span_m:.1f} m, which leaves the map's heading open: give some "
                f"that lie at least {_MIN_SPAN_M:g} m apart"
            )
        move = level_fit(in_map, on_site)
        misses_m = np.linalg.norm(move(in_map) - on_site, axis=1)
        residuals = [f"{p.name}: {m:.2f} m off" for p, m in zip(points, misses_m, strict=True)]
        if misses_m.max() > max_error_m:
            raise InputError(
                f"the points do not fit the map to within {max_error_m:g} m, so nothing is "
                f"written: {'; '.join(residuals)}. Check them, or raise --max-error-m"
            )
        notes = _write_moved(file, target, move)
    if len(points) == 2:
        notes.append("two points also fit if they are swapped: a third would show that")
    return Report("\n".join([_described(move, target), *residuals]), notes)


def align_to_gnss(source: Path, target: Path, origin: tuple[float, float] | None) -> Report:
    """The new frame has x east and y north of `origin`, or else of the old frame's origin."""
    with closing(MapFile(source, writable=False)) as file:
        _check_level(file)
        fitted = poses.fitted_tie(file)
        if fitted is None or fitted.fault:
            cause = fitted.fault if fitted else "none of its keyframes has a GNSS position"
            raise InputError(f"{source} cannot be tied to the Earth: {cause}")

        map_xy = np.array([pose.map_T_camera[:2, 3] for pose in file.poses.values()])
        latitude, longitude = origin or fitted.tie.degrees_of(np.zeros((1, 2)))[0]
        placed = [Fix(north, east, 0) for north, east in fitted.tie.degrees_of(map_xy).tolist()]
        east_north = EarthTie(latitude, longitude, LevelMove()).local_of(placed)
        nearest_m = np.linalg.norm(east_north, axis=1).min()
        if origin and nearest_m > _MAX_ORIGIN_M:
            raise InputError(
                f"--origin is {nearest_m / 1000:.0f} km from the map, which lies at latitude "
                f"{fitted.tie.latitude_deg:.4f}, longitude {fitted.tie.longitude_deg:.4f}"
            )
        move = level_fit(map_xy, east_north)
        notes = _write_moved(file, target, move)
    lines = [
        _described(move, target),
        f"x runs east and y north of latitude {latitude:.8f}, longitude {longitude:.8f}",
        f"{fitted.fits.sum()} of {len(fitted.fits)} GNSS positions fit; the median is "
        f"{np.median(fitted.misses_m):.2f} m off, and the largest {fitted.misses_m.max():.2f} m",
    ]
    return Report("\n".join(lines), notes)


def _described(move: LevelMove, target: Path) -> str:
    return (
        f"{target} is the map turned by {math.degrees(move.yaw_rad):.2f} degrees, "
        f"and then shifted by ({move.x_m:.3f}, {move.y_m:.3f}) m"
    )


def _check_level(file: MapFile) -> None:
    poses.complete(file)
    mounted = [each for each in file.poses if each.has_up_axis]
    cosines = [_base_pose(file, each)[2, 2] for each in mounted]
    if not cosines or np.median(cosines) < _MIN_UPRIGHT_COSINE:
        raise InputError(
            "z is not known to be up in the map's frame: map with the camera's mounting, "
            "on tf or as camera_mounting"
        )


def _base_pose(file: MapFile, keyframe: Keyframe) -> np.ndarray:
    mounting = np.eye(4) if keyframe.base_T_camera is None else keyframe.base_T_camera
    return file.poses[keyframe].map_T_camera @ inverse(mounting)


def _read_points(file: MapFile, path: Path) -> list[_Point]:
    table = Table(path)
    x, y = table.column("x", "x_m"), table.column("y", "y_m")
    label, keyframe = table.column("label", "name"), table.column("keyframe")
    of_map = table.column("map_x"), table.column("map_y")
    if x is None or y is None or (label is None and keyframe is None and None in of_map):
        raise InputError(
            f"{path} needs a header with x and y, and with label, keyframe, or map_x and map_y"
        )
    on_site = table.numbers([x, y])
    if len(on_site) < 2:
        raise InputError(f"{path} has {len(on_site)} points, and at least two are needed")

    if of_map[0] is not None and of_map[1] is not None:
        in_map = list(table.numbers([of_map[0], of_map[1]]))
        names = [f"({x_m:g}, {y_m:g})" for x_m, y_m in in_map]
    elif keyframe is not None:
        numbers = table.numbers([keyframe])[:, 0].tolist()
        names = [f"keyframe {number:.10g}" for number in numbers]
        places = [[each for each in file.poses if each.id == number] for number in numbers]
        in_map = list(map(partial(_middle, file), names, places))
    else:
        assert label is not None
        labels = list(table.rows(lambda cells: cells[label].strip()))
        names = [f"label {name!r}" for name in labels]
        places = [_named_at(file, name) for name in labels]
        in_map = list(map(partial(_middle, file), names, places))
    return list(map(_Point, names, in_map, on_site))


def _named_at(file: MapFile, name: str) -> list[Keyframe]:
    """The keyframes at which the name may have been given. At a corner, that is not its middle."""
    named = {each for each, other in file.labels.items() if other == name}
    sessions = {each.session for each in named}
    misfits = {
        centre: len(named ^ {each for each in place_of(file, centre) if each.session in sessions})
        for centre in named & file.poses.keys()
    }
    least = min(misfits.values(), default=0)
    return [centre for centre, misfit in misfits.items() if misfit == least]


def _middle(file: MapFile, name: str, keyframes: list[Keyframe]) -> np.ndarray:
    """Of the positions of the robot's base."""
    if not keyframes:
        raise InputError(f"the map has no {name} with a pose: see `vpr map info`")
    positions = np.array([_base_pose(file, each)[:2, 3] for each in keyframes])
    return (positions.min(axis=0) + positions.max(axis=0)) / 2


def _write_moved(file: MapFile, target: Path, move: LevelMove) -> list[str]:
    """Writing also moves the odometry that sets the frame, so later optimizations keep it."""
    new_T_old = move.matrix
    moved = {
        keyframe: replace(pose, map_T_camera=new_T_old @ pose.map_T_camera)
        for keyframe, pose in file.poses.items()
    }
    with rewritten(replace(records_of(file), poses=moved), target, has_same_graph=True) as draft:
        draft.add_views(file.keyframes, partial(pictures_of, file))
        draft.copy_tree(file)
    return draft.notes
