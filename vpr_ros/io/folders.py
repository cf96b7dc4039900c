"""Folders of images: plain, or laid out as the TUM RGB-D, KITTI odometry and EuRoC data sets are."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from vpr_ros.core import transforms, yaml_text
from vpr_ros.core.camera import Calibration
from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.core.frame import Frame
from vpr_ros.io.bag import natural_key
from vpr_ros.io.images import decode_file, decompress, depth_in_metres
from vpr_ros.io.options import InputOptions, Recording
from vpr_ros.io.tables import Table
from vpr_ros.io.timeline import Timeline

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
MAX_FILE_BYTES = 2**29
TUM_DEPTH_UNITS_PER_M = 5000

Stream = list[tuple[int, Path]]  # stamp in ns, file


@dataclass
class Layout:
    images: Stream
    calibration: Calibration | None = None
    depths: Stream = field(default_factory=list)
    rights: Stream = field(default_factory=list)
    right_calibration: Calibration | None = None
    notes: list[str] = field(default_factory=list)


class FolderRecording(Recording):
    def __init__(self, path: Path, options: InputOptions) -> None:
        self.path, self._options, self._layout = path, options, read_layout(path, options.fps)
        images = self._layout.images
        self._images = [
            (stamp, file) for stamp, file in images if options.includes(stamp - images[0][0])
        ]
        if not self._images:
            raise options.nothing_in_range(images[-1][0] - images[0][0])
        self.frame_count = len(self._images)
        self._depths = self._pair("depth", self._layout.depths, options.depth_topic)
        self._rights = self._pair("right image", self._layout.rights, options.right_topic)

    @property
    def notes(self) -> list[str]:
        return self._layout.notes

    def frames(self) -> Iterator[Frame]:
        calibrated = self._options.camera_info_topic != "none"
        for (stamp, file), depth, right in zip(
            self._images, self._depths, self._rights, strict=True
        ):
            yield Frame(
                stamp_ns=stamp,
                image=partial(_load_image, file),
                calibration=self._layout.calibration if calibrated else None,
                depth=partial(_load_depth, depth) if depth else None,
                right_image=partial(_load_image, right) if right else None,
                right_calibration=self._layout.right_calibration if right else None,
                base_T_camera=self._options.base_T_camera,
            )

    def _pair(self, role: str, stream: Stream, wish: str) -> list[Path | None]:
        timeline: Timeline[Path] = Timeline(len(stream))
        for stamp, file in sorted(stream) if wish != "none" else []:
            timeline.add(stamp, file)
        files = [
            timeline.nearest(stamp, round(self._options.tolerance_s * 1e9))
            for stamp, _ in self._images
        ]
        if timeline.stamps and None in files:
            self.notes.append(
                f"{files.count(None)} images had no {role} within {self._options.tolerance_s} s"
            )
        return files


def read_layout(path: Path, fps: float = 1.0) -> Layout:
    try:
        if (path / "rgb.txt").is_file():
            layout = _tum(path)
        elif (path / "times.txt").is_file() and any((path / f"image_{n}").is_dir() for n in (0, 2)):
            layout = _kitti(path)
        elif root := next(
            (p for p in (path, path / "mav0") if (p / "cam0/data.csv").is_file()), None
        ):
            layout = _euroc(root)
        else:
            layout = Layout(
                [(round(i * 1e9 / fps), file) for i, file in enumerate(_image_files(path))]
            )
            layout.notes.append(
                f"the images have no stamps, and are taken to be {1 / fps:g} s apart (--fps)"
            )
    except (KeyError, ValueError, TypeError, cv2.error) as error:
        cause = (
            f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        )
        raise InputError(f"the calibration in {path} cannot be read: {cause}") from None
    if not layout.images:
        inside = sorted(child.name for child in path.iterdir() if child.is_dir())[:8]
        hint = f"; try one of its folders: {', '.join(inside)}" if inside else ""
        raise InputError(f"{path} holds no bag and no images{hint}")
    return layout


def _image_files(folder: Path) -> list[Path]:
    files = (
        f
        for f in folder.glob("*")
        if f.suffix.lower() in IMAGE_SUFFIXES and not f.name.startswith(".")
    )
    return sorted(sorted(files), key=natural_key)


def _listed(index: Path, folder: Path, unit: str) -> Stream:
    if not index.is_file():
        return []
    table = Table(index)
    return list(
        zip(
            table.stamps_ns(0, unit).tolist(),
            table.rows(lambda cells: folder / cells[1]),
            strict=True,
        )
    )


def _size(stream: Stream) -> tuple[int, int]:
    for _, file in stream:
        try:
            height, width = _load_image(file).shape[:2]
        except BadMessage:
            continue
        return width, height
    raise InputError("none of the images can be read")


def _pinhole(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    if not (fx > 0 and fy > 0 and np.isfinite([fx, fy, cx, cy]).all()):
        raise ValueError("the focal length is not a positive number")
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def _tum(path: Path) -> Layout:
    layout = Layout(
        _listed(path / "rgb.txt", path, "s"), depths=_listed(path / "depth.txt", path, "s")
    )
    if (path / "calibration.txt").is_file():
        intrinsics = Table(path / "calibration.txt").numbers(range(4)).ravel()
        layout.calibration = Calibration(_size(layout.images), _pinhole(*intrinsics[:4]))
    elif "freiburg" in path.resolve().name:
        layout.calibration = Calibration((640, 480), _pinhole(525, 525, 319.5, 239.5))
        layout.notes.append(
            "there is no calibration.txt, so the Kinect's default calibration is used"
        )
    return layout


def _kitti(path: Path) -> Layout:
    left = 0 if (path / "image_0").is_dir() else 2
    stamps = Table(path / "times.txt").stamps_ns(0, "s").tolist()
    streams = []
    for camera in (left, left + 1):
        files = _image_files(path / f"image_{camera}")
        if late := [
            file for file in files if not file.stem.isdecimal() or int(file.stem) >= len(stamps)
        ]:
            raise InputError(
                f"{path / 'times.txt'} has {len(stamps)} lines, and none for {late[0].name}"
            )
        streams.append([(stamps[int(file.stem)], file) for file in files])
    layout = Layout(streams[0], rights=streams[1])
    if layout.images and (path / "calib.txt").is_file():
        lines = dict(
            line.partition(":")[::2]
            for line in (path / "calib.txt").read_text("utf-8-sig").splitlines()
        )
        p, q = (
            np.array(lines[f"P{camera}"].split(), float).reshape(3, 4)
            for camera in (left, left + 1)
        )
        size, (k, right_k) = (
            _size(layout.images),
            (_pinhole(m[0, 0], m[1, 1], m[0, 2], m[1, 2]) for m in (p, q)),
        )
        layout.calibration = Calibration(size, k)
        layout.right_calibration = Calibration(
            size, right_k, baseline_m=((p[0, 3] - q[0, 3]) / q[0, 0], 0.0)
        )
    return layout


def _euroc(root: Path) -> Layout:
    left, right = (
        _listed(root / name / "data.csv", root / name / "data", "ns") for name in ("cam0", "cam1")
    )
    files = [root / name / "sensor.yaml" for name in (("cam0", "cam1") if right else ("cam0",))]
    if not all(file.is_file() for file in files):
        return Layout(left)
    sensors = [yaml_text.read(file) for file in files]
    turns: list[np.ndarray | None] = [None, None]
    baselines = [(0.0, 0.0), (0.0, 0.0)]
    if right:
        left_T_right = transforms.between(
            *(np.array(s["T_BS"]["data"], float).reshape(4, 4) for s in sensors)
        )
        along = left_T_right[:3, 3] / transforms.distance_m(left_T_right)
        down = np.cross([0, 0, 1], along) / np.hypot(*along[:2])
        rectified_R_left = np.array([along, down, np.cross(along, down)])
        turns = [rectified_R_left, rectified_R_left @ left_T_right[:3, :3]]
        baselines[1] = (transforms.distance_m(left_T_right), 0.0)
    cameras = []
    for sensor, turn, baseline in zip(sensors, turns, baselines, strict=False):
        model = {
            "radial-tangential": "plumb_bob",
            "radtan": "plumb_bob",
            "equidistant": "equidistant",
        }.get(sensor["distortion_model"])
        if model is None:
            raise ValueError(f"distortion model {sensor['distortion_model']!r} is not supported")
        distortion = (*map(float, sensor["distortion_coefficients"]), 0.0)[
            : 5 if model == "plumb_bob" else 4
        ]
        width, height = sensor["resolution"]
        cameras.append(
            Calibration(
                (width, height), _pinhole(*sensor["intrinsics"]), model, distortion, turn, baseline
            )
        )
    return Layout(left, cameras[0], rights=right, right_calibration=cameras[1] if right else None)


def _read(file: Path) -> bytes:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise BadMessage(f"the file is above the limit of {MAX_FILE_BYTES >> 20} MiB")
        return file.read_bytes()
    except OSError as error:
        raise BadMessage(str(error.strerror)) from None


def _load_image(file: Path) -> np.ndarray:
    try:
        return decode_file(_read(file))
    except BadMessage as error:
        raise BadMessage(f"{file.name}: {error}") from None


def _load_depth(file: Path) -> np.ndarray:
    return depth_in_metres(decompress(_read(file)), TUM_DEPTH_UNITS_PER_M)
