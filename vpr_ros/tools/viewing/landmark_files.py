"""Writes a map's landmarks as a PLY cloud, and with its keyframes as a COLMAP text model."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vpr_ros.core.camera import Calibration, pinhole_matrix
from vpr_ros.core.keyframe import Keyframe
from vpr_ros.core.transforms import apply, inverse, to_xyz_quat
from vpr_ros.features.view import View
from vpr_ros.maps.map_file import MapFile
from vpr_ros.poses.stretches import Stretch, stretches

FILES = ("landmarks.ply", "cameras.txt", "images.txt", "points3D.txt")

_PLY_HEADER = """ply
format binary_little_endian 1.0
element vertex {count}
property double x
property double y
property double z
property uchar red
property uchar green
property uchar blue
end_header
"""
_VERTEX = np.dtype([("position", "<f8", 3), ("colour", "u1", 3)])
_UNKNOWN_GREY = 128  # in a map without grey images
# By a lens's model and its count of coefficients: COLMAP's name, and the count that it takes.
_COLMAP_MODELS = {
    ("plumb_bob", 0): ("PINHOLE", 0),
    ("plumb_bob", 5): ("FULL_OPENCV", 8),
    ("rational_polynomial", 8): ("FULL_OPENCV", 8),
    ("equidistant", 4): ("OPENCV_FISHEYE", 4),
}
_FIRST_PIXELS_CENTRE = 0.5  # in COLMAP; in ROS it is 0


@dataclass
class _Image:
    calibration: Calibration
    camera_T_map: np.ndarray
    points: list[str] = field(default_factory=list)  # each as "x y landmark"


def write_landmarks(folder: Path, file: MapFile) -> None:
    """Without any, nothing is written."""
    images: dict[Keyframe, _Image] = {}
    clouds = [np.zeros(0, _VERTEX)]
    lines: list[str] = []
    for stretch in stretches(file):
        for keyframe, view in zip(stretch.keyframes, stretch.views, strict=True):
            camera_T_map = inverse(file.poses[keyframe].map_T_camera)
            images.setdefault(keyframe, _Image(_calibration_of(view), camera_T_map))
        clouds.append(_vertices(stretch))
        lines += _landmark_lines(stretch, clouds[-1], images, first_id=len(lines) + 1)
    if not lines:
        return

    header = _PLY_HEADER.format(count=len(lines))
    (folder / "landmarks.ply").write_bytes(header.encode() + np.concatenate(clouds).tobytes())
    (folder / "points3D.txt").write_text("".join(lines))
    _write_images(folder, images)


def _calibration_of(view: View) -> Calibration:
    """The working image's. If the map or COLMAP lacks its lens, a pinhole stands in for it."""
    lens = view.grey.calibration if view.grey else None
    if lens and (lens.model, len(lens.distortion)) in _COLMAP_MODELS:
        return lens
    focal_px = view.features.focal_px
    points = view.features.points
    centre = np.median(points["xy"] - focal_px * points["ray"], axis=0)
    return Calibration(view.size, pinhole_matrix([focal_px, focal_px, *np.rint(centre)]))


def _vertices(stretch: Stretch) -> np.ndarray:
    """Each has the grey of its first sighting."""
    vertices = np.zeros(len(stretch.positions), _VERTEX)
    vertices["position"] = stretch.positions
    vertices["colour"] = _UNKNOWN_GREY
    first = stretch.sightings.first
    for number, view in enumerate(stretch.views):
        begins_here = stretch.sightings.view[first] == number
        if view.grey:
            x, y = (
                view.features.points["xy"][stretch.sightings.row[first[begins_here]]].astype(int).T
            )
            vertices["colour"][begins_here] = view.grey.pixels()[y, x, None]
    return vertices


def _landmark_lines(
    stretch: Stretch, vertices: np.ndarray, images: dict[Keyframe, _Image], first_id: int
) -> list[str]:
    """The lines of points3D.txt. Each sighting is also added to its image."""
    sightings = stretch.sightings
    tracks = [""] * len(vertices)
    errors_px = np.zeros(len(vertices))
    for number, keyframe in enumerate(stretch.keyframes):
        image = images[keyframe]
        is_here = sightings.view == number
        if not is_here.any():
            continue
        landmarks = sightings.landmark[is_here]
        seen = image.calibration.project(sightings.values[is_here, :2])
        in_camera = apply(image.camera_T_map, stretch.positions[landmarks])
        expected = image.calibration.project(in_camera[:, :2] / in_camera[:, 2:])
        errors_px[landmarks] += np.linalg.norm(seen - expected, axis=1)
        for landmark, (x, y) in zip(landmarks, seen + _FIRST_PIXELS_CENTRE, strict=True):
            tracks[landmark] += f" {keyframe.id + 1} {len(image.points)}"
            image.points.append(f"{x:.2f} {y:.2f} {first_id + landmark}")

    rows = zip(vertices.tolist(), errors_px / sightings.counts, tracks, strict=True)
    return [
        f"{number} {_text(position)} {_text(colour)} {error_px:.2f}{track}\n"
        for number, ((position, colour), error_px, track) in enumerate(rows, first_id)
    ]


def _write_images(folder: Path, images: dict[Keyframe, _Image]) -> None:
    cameras: dict[str, int] = {}
    with (folder / "images.txt").open("w") as out:
        for keyframe, image in images.items():
            camera = cameras.setdefault(_camera_text(image.calibration), len(cameras) + 1)
            x, y, z, qx, qy, qz, qw = to_xyz_quat(image.camera_T_map)
            chain = f"session_{keyframe.session.number}/camera_{keyframe.camera}"
            name = f"{chain}/{keyframe.stamp_ns}.png"
            out.write(f"{keyframe.id + 1} {_text([qw, qx, qy, qz, x, y, z])} {camera} {name}\n")
            out.write(" ".join(image.points) + "\n")
    (folder / "cameras.txt").write_text("".join(f"{n} {text}\n" for text, n in cameras.items()))


def _camera_text(calibration: Calibration) -> str:
    name, count = _COLMAP_MODELS[calibration.model, len(calibration.distortion)]
    focal_px = calibration.matrix.diagonal()[:2]
    centre = calibration.matrix[:2, 2] + _FIRST_PIXELS_CENTRE
    distortion = np.pad(calibration.distortion, (0, count - len(calibration.distortion)))
    return f"{name} {_text(calibration.size)} {_text([*focal_px, *centre, *distortion])}"


def _text(numbers: object) -> str:
    return " ".join(map(str, np.ravel(np.array(numbers)).tolist()))
