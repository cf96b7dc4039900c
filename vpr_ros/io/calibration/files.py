"""Reads the file of the parameter calibration, and gives its cameras to frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from os.path import expanduser
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from vpr_ros.core import transforms, yaml_text
from vpr_ros.core.calibration_kinds import CALIBRATION_KINDS
from vpr_ros.core.camera import Calibration, stereo_pair
from vpr_ros.core.errors import ConfigError, InputError
from vpr_ros.core.frame import Frame
from vpr_ros.io.calibration import kalibr, slam_files
from vpr_ros.io.calibration.kalibr import ChainCamera
from vpr_ros.io.calibration.slam_files import numbers

_RTABMAP_FISHEYE_COEFFICIENTS = 6  # k1 k2 0 0 k3 k4; no model of OpenCV has so many
_WHOLE_IMAGE = {"width": 0, "height": 0, "x_offset": 0, "y_offset": 0}


class CalibrationFile(ABC):
    @abstractmethod
    def apply(self, frame: Frame) -> Frame:
        """The frame, with what the file knows of its cameras in place of their camera_info."""

    def assumptions(self, frame: Frame) -> list[str]:
        """Notes on what `apply` had to assume."""
        return []


def read_calibration(path: str) -> CalibrationFile:
    """Raises ConfigError."""
    file = Path(expanduser(path))
    try:
        values = _first_document(file)
        kind = next((kind for key, kind in CALIBRATION_KINDS.items() if key in values), None)
        if kind is None:
            keys = ", ".join(CALIBRATION_KINDS)
            raise ValueError(f"it is no known kind of camera file, as it has none of {keys}")
        try:
            return _READERS[kind](values, file)
        except KeyError as error:
            raise ValueError(f"as a file of {kind}, it lacks {error}") from error
    except (InputError, ArithmeticError, IndexError, OSError, TypeError, ValueError) as error:
        raise ConfigError(f"calibration {path} cannot be read: {error}") from error


def _first_document(file: Path) -> dict[str, Any]:
    """`ros2 topic echo` ends each message with a separator."""
    values = next(filter(None, yaml_text.read_documents(file)), None)
    if not isinstance(values, dict):
        raise ValueError("it holds no names with values")
    return values


def _read_ros_file(values: dict[str, Any], file: Path) -> CalibrationFile:
    """RTAB-Map writes a pair as NAME_left.yaml and NAME_right.yaml."""
    right = file.with_name(file.name.replace("_left.", "_right."))
    has_right = right != file and right.is_file()
    right_info = _calibrators_file(_first_document(right)) if has_right else None
    return _RosCamera(_calibrators_file(values), right_info)


def _read_euroc(values: dict[str, Any], file: Path) -> CalibrationFile:
    return _Chain([ChainCamera("the camera", kalibr.read_camera(values), "", None)])


_READERS: dict[str, Callable[[dict[str, Any], Path], CalibrationFile]] = {
    "ROS or RTAB-Map": _read_ros_file,
    "camera_info": lambda values, _: _RosCamera(_dumped_message(values)),
    "Kalibr": lambda values, _: _Chain(kalibr.read_chain(values)),
    "EuRoC": _read_euroc,
    "ORB-SLAM3": lambda values, _: _Chain(slam_files.read_orb_slam(values)),
    "stella_vslam": lambda values, _: _Chain(slam_files.read_stella(values)),
    "VINS": lambda values, _: _Chain(slam_files.read_vins(values)),
    "VINS-Fusion": lambda values, file: _Chain(slam_files.read_vins_fusion(values, file)),
}


def _calibrators_file(values: dict[str, Any]) -> SimpleNamespace:
    """As camera_calibration writes it. OpenCV leaves out R and P, and RTAB-Map also an empty D."""
    coefficients = numbers(values.get("distortion_coefficients", []))
    # Some releases of camera_calibration write the model under another name.
    model = "equidistant" if values.get("fisheye_model") else values.get("camera_model", "")
    if len(coefficients) == _RTABMAP_FISHEYE_COEFFICIENTS:
        model = model or "equidistant"
    return SimpleNamespace(
        width=int(values["image_width"]),
        height=int(values["image_height"]),
        k=numbers(values["camera_matrix"]),
        distortion_model=values.get("distortion_model", model),
        d=coefficients,
        r=numbers(values.get("rectification_matrix", np.eye(3))),
        p=numbers(values.get("projection_matrix", np.zeros(12))),
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(**_WHOLE_IMAGE),
    )


def _dumped_message(values: dict[str, Any]) -> SimpleNamespace:
    """A CameraInfo of ROS 1 or ROS 2."""
    fields = {str(name).lower(): value for name, value in values.items()}
    region = _WHOLE_IMAGE | fields.get("roi", {})
    return SimpleNamespace(
        width=int(fields["width"]),
        height=int(fields["height"]),
        distortion_model=fields["distortion_model"],
        **{name: numbers(fields[name]) for name in "dkrp"},
        binning_x=int(fields.get("binning_x", 0)),
        binning_y=int(fields.get("binning_y", 0)),
        roi=SimpleNamespace(**{name: int(region[name]) for name in _WHOLE_IMAGE}),
    )


class _RosCamera(CalibrationFile):
    """The main camera's CameraInfo, and the right one's for frames that have none."""

    def __init__(self, info: SimpleNamespace, right_info: SimpleNamespace | None = None) -> None:
        self._left = _by_rectification(info)
        self._right = _by_rectification(right_info) if right_info else None

    def apply(self, frame: Frame) -> Frame:
        if frame.camera != 0:
            return frame
        left = self._left[frame.is_rectified]
        if self._right and not frame.right_calibration:
            right = self._right[frame.is_rectified]
            return replace(frame, calibration=left, right_calibration=right)
        return _with_one_lens(frame, left)


def _by_rectification(info: SimpleNamespace) -> dict[bool, Calibration]:
    calibrations = {}
    for is_rectified in (False, True):
        calibration = Calibration.from_camera_info(info, is_rectified)
        if calibration is None:
            raise ValueError("it has a focal length of 0")
        calibrations[is_rectified] = calibration
    return calibrations


class _Chain(CalibrationFile):
    """Cameras of a file that knows no rectification: it describes its images as they come."""

    def __init__(self, cameras: list[ChainCamera]) -> None:
        self._cameras = cameras
        self._pairs: dict[tuple[str, str], tuple[Calibration, Calibration] | None] = {}

    def apply(self, frame: Frame) -> Frame:
        named = self._named(frame.topic)
        if frame.camera != 0 and named is None:
            return frame

        main = named or self._cameras[0]
        # The camera after a further one is seldom its partner, so that must be named.
        is_paired = frame.camera == 0 or self._named(frame.right_topic)
        pair = self._pair(main, self._right_of(main, frame.right_topic)) if is_paired else None
        if pair is None:
            return _with_one_lens(frame, main.calibration)
        left, right = pair
        return replace(frame, calibration=left, right_calibration=right)

    def assumptions(self, frame: Frame) -> list[str]:
        named = self._named(frame.topic)
        if named or frame.camera != 0:
            return self._on_rectification(frame, named) if named else []
        first = self._cameras[0]
        notes = self._on_rectification(frame, first)
        if frame.topic and first.topic and len(self._cameras) > 1:
            notes.append(
                f"no rostopic of the calibration is {frame.topic}, so it gets {first.name}"
            )
        return notes

    def _on_rectification(self, frame: Frame, camera: ChainCamera) -> list[str]:
        is_its_own = _contains(frame.topic or "", camera.topic)
        if is_its_own or not frame.is_rectified or not camera.calibration.distortion:
            return []
        return [
            f"the images count as rectified, but get the distortion of {camera.name}: "
            "its file describes the images that it was made from"
        ]

    def _named(self, topic: str | None) -> ChainCamera | None:
        """The only camera whose rostopic is this one, or else is beside it."""
        if not topic:
            return None
        same = [each for each in self._cameras if _contains(topic, each.topic)]
        beside = [each for each in self._cameras if _contains(topic, each.topic.rpartition("/")[0])]
        found = same or beside
        return found[0] if len(found) == 1 else None

    def _right_of(self, main: ChainCamera, topic: str | None) -> ChainCamera:
        """Unless its topic tells, the next in the chain. That may be the main one itself."""
        names = [each.name for each in self._cameras]
        following = self._cameras[(names.index(main.name) + 1) % len(names)]
        return self._named(topic) or following

    def _pair(
        self, left: ChainCamera, right: ChainCamera
    ) -> tuple[Calibration, Calibration] | None:
        if left.rig_T_camera is None or right.rig_T_camera is None:
            return None
        key = (left.name, right.name)
        if key not in self._pairs:
            left_T_right = transforms.between(left.rig_T_camera, right.rig_T_camera)
            self._pairs[key] = stereo_pair(left.calibration, right.calibration, left_T_right)
        return self._pairs[key]


def _contains(topic: str, part: str) -> bool:
    """A topic may have gained a robot's namespace before it, or a transport's name after it."""
    part = part.strip("/")
    return bool(part) and f"/{part}/" in f"/{topic}/"


def _with_one_lens(frame: Frame, lens: Calibration) -> Frame:
    """A file of one camera may not know its place in a pair, which its camera_info then gives."""
    right = frame.right_calibration
    if right and frame.calibration:
        return replace(frame, calibration=_in_place_of(lens, frame.calibration))
    if right and right.is_turned and not lens.is_turned:
        right = None  # Its rotation belongs with one of the left camera's, which nothing gives.
    return replace(frame, calibration=lens, right_calibration=right)


def _in_place_of(lens: Calibration, stated: Calibration) -> Calibration:
    alternative = lens.alternative and _in_place_of(lens.alternative, stated.alternative or stated)
    return replace(
        lens,
        rectified_R_camera=(lens if lens.is_turned else stated).rectified_R_camera,
        baseline_m=(lens if any(lens.baseline_m) else stated).baseline_m,
        alternative=alternative,
    )
