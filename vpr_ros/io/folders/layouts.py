"""Finds the files in a folder of images: plain, or laid out as TUM RGB-D, KITTI or EuRoC are."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2

from vpr_ros.core import yaml_text
from vpr_ros.core.camera import Calibration
from vpr_ros.core.errors import BadMessage, InputError
from vpr_ros.io.calibration import folder_calibration
from vpr_ros.io.folders.file_names import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from vpr_ros.io.folders.plain import image_files, read_plain_folder
from vpr_ros.io.images.image_files import load_image
from vpr_ros.io.tables.table import Table

_MAX_FOLDERS_IN_HINT = 8  # keeps the error message short


class StampedFile(NamedTuple):
    stamp_ns: int
    path: Path


Stream = list[StampedFile]


@dataclass
class Layout:
    """What a folder holds."""

    images: Stream
    calibration: Calibration | None = None
    depths: Stream = field(default_factory=list)
    rights: Stream = field(default_factory=list)
    right_calibration: Calibration | None = None
    notes: list[str] = field(default_factory=list)
    has_stamps: bool = True  # of its own, rather than from a rate


def read_layout(path: Path, fps: float | None = None) -> Layout:
    """`fps` spaces the images of a plain folder, in place of any stamps in their names."""
    try:
        layout = _recognize_layout(path, fps)
    except (KeyError, ValueError, TypeError, cv2.error) as error:
        if isinstance(error, KeyError):
            cause = f"{error} is missing"
        else:
            cause = " ".join(str(error).split())
        raise InputError(f"the calibration in {path} cannot be read: {cause}") from None

    if not layout.images:
        folders = sorted(child.name for child in path.iterdir() if child.is_dir())
        listed = ", ".join(folders[:_MAX_FOLDERS_IN_HINT])
        hint = f"; try one of its folders: {listed}" if folders else ""
        raise InputError(f"{path} holds no bag and no images{hint}")
    return layout


def _recognize_layout(path: Path, fps: float | None) -> Layout:
    if (path / "rgb.txt").is_file():
        return _tum(path)

    if (path / "times.txt").is_file():
        for left_camera in (0, 2):  # KITTI's grey pair, and its colour pair
            if (path / f"image_{left_camera}").is_dir():
                return _kitti(path, left_camera)

    for root in (path, path / "mav0"):
        if (root / "cam0/data.csv").is_file():
            return _euroc(root)

    return _plain(path, fps)


def _plain(path: Path, fps: float | None) -> Layout:
    folder = read_plain_folder(path, fps)
    images = sorted(map(StampedFile, folder.stamps_ns, folder.files))
    return Layout(images, notes=folder.notes, has_stamps=folder.has_stamps)


def _tum(path: Path) -> Layout:
    layout = Layout(
        images=_listed_files(path / "rgb.txt", path, unit="s"),
        depths=_listed_files(path / "depth.txt", path, unit="s"),
    )

    calibration_file = path / "calibration.txt"
    if calibration_file.is_file():
        intrinsics = Table(calibration_file).numbers(range(4)).ravel()
        layout.calibration = folder_calibration.tum_camera(intrinsics, _image_size(layout.images))
    elif "freiburg" in path.resolve().name:
        layout.calibration = folder_calibration.kinect_default()
        layout.notes.append(
            "there is no calibration.txt, so the Kinect's default calibration is used"
        )
    return layout


def _kitti(path: Path, left_camera: int) -> Layout:
    right_camera = left_camera + 1
    stamps_ns = Table(path / "times.txt").stamps_ns(0, "s").tolist()
    layout = Layout(
        images=_kitti_stream(path, left_camera, stamps_ns),
        rights=_kitti_stream(path, right_camera, stamps_ns),
    )

    calibration_file = path / "calib.txt"
    if layout.images and calibration_file.is_file():
        text = calibration_file.read_text("utf-8-sig")
        layout.calibration, layout.right_calibration = folder_calibration.kitti_stereo(
            left=folder_calibration.kitti_projection(text, left_camera),
            right=folder_calibration.kitti_projection(text, right_camera),
            size=_image_size(layout.images),
        )
    return layout


def _kitti_stream(path: Path, camera: int, stamps_ns: list[int]) -> Stream:
    """An image is named for its row in times.txt, counted from 0."""
    stream = []
    for file in image_files(path / f"image_{camera}"):
        if not file.stem.isdecimal() or int(file.stem) >= len(stamps_ns):
            raise InputError(
                f"{path / 'times.txt'} has {len(stamps_ns)} lines, and none for {file.name}"
            )
        stream.append(StampedFile(stamps_ns[int(file.stem)], file))
    return stream


def _euroc(root: Path) -> Layout:
    lefts = _listed_files(root / "cam0/data.csv", root / "cam0/data", unit="ns")
    rights = _listed_files(root / "cam1/data.csv", root / "cam1/data", unit="ns")
    left_file = root / "cam0/sensor.yaml"
    right_file = root / "cam1/sensor.yaml"
    if not left_file.is_file():
        return Layout(lefts)

    left_sensor = yaml_text.read(left_file)
    if not rights or not right_file.is_file():
        notes = ["there is no cam1/sensor.yaml, so the right images are not used"] if rights else []
        return Layout(lefts, calibration=folder_calibration.euroc_camera(left_sensor), notes=notes)

    left, right = folder_calibration.euroc_stereo(left_sensor, yaml_text.read(right_file))
    return Layout(lefts, calibration=left, rights=rights, right_calibration=right)


def _listed_files(index: Path, folder: Path, unit: str) -> Stream:
    """Each row of `index` holds a stamp in `unit`, and the name of a file in `folder`."""
    if not index.is_file():
        return []
    table = Table(index)
    stamps_ns = table.stamps_ns(0, unit).tolist()
    files = table.rows(lambda cells: folder / cells[1])
    return [StampedFile(stamp, file) for stamp, file in zip(stamps_ns, files, strict=True)]


def _image_size(stream: Stream) -> tuple[int, int]:
    """The width and height of the first image that can be read."""
    for file in stream:
        try:
            height, width = load_image(file.path).shape[:2]
        except BadMessage:
            continue
        return width, height
    raise InputError("none of the images can be read")
