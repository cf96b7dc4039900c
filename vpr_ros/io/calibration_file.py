"""Reads the file of the parameter calibration, and gives its cameras to frames."""

from abc import ABC, abstractmethod
from dataclasses import replace
from os.path import expanduser
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from vpr_ros.core import transforms, yaml_text
from vpr_ros.core.camera import Calibration, stereo_pair
from vpr_ros.core.errors import BadMessage, ConfigError
from vpr_ros.core.frame import Frame
from vpr_ros.io import kalibr
from vpr_ros.io.kalibr import ChainCamera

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
    try:
        # `ros2 topic echo` ends each message with a separator.
        documents = yaml_text.read_documents(Path(expanduser(path)))
        values = next(filter(None, documents), None)
        if not isinstance(values, dict):
            raise ValueError("it holds no names with values")
        if "cam0" in values:
            return _Chain(kalibr.read_chain(values))
        if "intrinsics" in values:
            return _Chain([ChainCamera("the camera", kalibr.read_camera(values), "", None)])
        is_message = "k" in values or "K" in values
        return _RosCamera(_dumped_message(values) if is_message else _calibrators_file(values))
    except KeyError as error:
        raise ConfigError(
            f"calibration {path} is no ROS or Kalibr camera file: it lacks {error}"
        ) from error
    except (BadMessage, IndexError, OSError, OverflowError, TypeError, ValueError) as error:
        raise ConfigError(f"calibration {path} cannot be read: {error}") from error


def _calibrators_file(values: dict[str, Any]) -> SimpleNamespace:
    """As camera_calibration writes it. OpenCV's own sample leaves out R and P."""
    # Some releases of camera_calibration write the model under another name.
    model = "equidistant" if values.get("fisheye_model") else values.get("camera_model", "")
    return SimpleNamespace(
        width=int(values["image_width"]),
        height=int(values["image_height"]),
        k=_numbers(values["camera_matrix"]),
        distortion_model=values.get("distortion_model", model),
        d=_numbers(values["distortion_coefficients"]),
        r=_numbers(values.get("rectification_matrix", np.eye(3))),
        p=_numbers(values.get("projection_matrix", np.zeros(12))),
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
        **{name: _numbers(fields[name]) for name in "dkrp"},
        binning_x=int(fields.get("binning_x", 0)),
        binning_y=int(fields.get("binning_y", 0)),
        roi=SimpleNamespace(**{name: int(region[name]) for name in _WHOLE_IMAGE}),
    )


def _numbers(matrix: Any) -> np.ndarray:
    return np.array(matrix["data"] if isinstance(matrix, dict) else matrix, float).ravel()


class _RosCamera(CalibrationFile):
    """The main camera's CameraInfo."""

    def __init__(self, info: SimpleNamespace) -> None:
        self._by_rectification: dict[bool, Calibration] = {}
        for is_rectified in (False, True):
            calibration = Calibration.from_camera_info(info, is_rectified)
            if calibration is None:
                raise ValueError("it has a focal length of 0")
            self._by_rectification[is_rectified] = calibration

    def apply(self, frame: Frame) -> Frame:
        if frame.camera != 0:
            return frame
        return _with_one_lens(frame, self._by_rectification[frame.is_rectified])


class _Chain(CalibrationFile):
    """Kalibr knows no rectification: it describes the images that it was given, as they are."""

    def __init__(self, cameras: list[ChainCamera]) -> None:
        self._cameras = cameras
        self._pairs: dict[tuple[str, str], tuple[Calibration, Calibration] | None] = {}

    def apply(self, frame: Frame) -> Frame:
        named = self._named(frame.topic)
        if frame.camera != 0:
            return replace(frame, calibration=named.calibration) if named else frame

        main = named or self._cameras[0]
        pair = self._pair(main, self._right_of(main, frame.right_topic))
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
        if frame.topic and len(self._cameras) > 1:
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
            "a Kalibr file describes the images that it was made from"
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
