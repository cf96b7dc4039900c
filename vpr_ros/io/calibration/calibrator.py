"""Settles each frame's calibration, wherever the frame comes from, and says what was assumed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from vpr_ros.config import Config
from vpr_ros.core.fault import Fault, FaultKind
from vpr_ros.core.frame import Frame
from vpr_ros.io.calibration import rectification
from vpr_ros.io.calibration.files import read_calibration

_NO_CALIBRATION = (
    "there is no calibration, so closures get no measured pose{unused}, and the sensors cannot "
    "check each other: give {remedy}"
)
_NO_RIGHT_CALIBRATION = (
    "the right images have no calibration, so they give no depth: give their camera_info, or a "
    "Kalibr file with both cameras as calibration:=FILE"
)


@dataclass
class _Camera:
    """What one camera's keyframes have had so far."""

    has_calibration: bool = False
    has_depth: bool = False
    has_right_image: bool = False
    has_right_calibration: bool = False
    assumptions: list[str] = field(default_factory=list)  # at its latest calibrated keyframe


@dataclass(frozen=True)
class _Shown:
    """A reading that the images have shown, against the one that was likely."""

    is_rectified: bool
    evidence: str


class Calibrator:
    def __init__(self, config: Config) -> None:
        """Raises ConfigError."""
        self.rectified = config.rectified  # The node's may change while it runs.
        self._file = read_calibration(config.calibration) if config.calibration else None
        self._cameras: dict[int, _Camera] = defaultdict(_Camera)
        self._shown: dict[int, _Shown] = {}  # by camera
        self._heard_stereo: set[int] = set()  # the cameras whose pair has had its say

    def calibrated(self, frame: Frame, keeps_own: bool = False) -> Frame:
        """With `keeps_own`, the parameter calibration serves only a frame that has none."""
        if self.rectified == "yes":
            frame = replace(frame, is_rectified=True)
        if self._file and not (keeps_own and frame.calibration):
            frame = self._file.apply(frame)
        return self.as_shown(frame)

    def as_shown(self, frame: Frame) -> Frame:
        """A calibrated frame in the reading that the images have shown, or else the likely one."""
        if not self._is_in_doubt(frame):
            return frame
        shown = self._shown.get(frame.camera)
        is_rectified = shown.is_rectified if shown else rectification.is_likely(frame)
        return frame if is_rectified == frame.is_rectified else rectification.read_otherwise(frame)

    def _is_in_doubt(self, frame: Frame) -> bool:
        return self.rectified == "auto" and rectification.is_in_doubt(frame)

    def asks_stereo(self, frame: Frame) -> bool:
        """Whether the frame's reading is still open, and it has a right image that may show it."""
        if frame.camera in self._heard_stereo or frame.camera in self._shown:
            return False
        return bool(frame.right_image and frame.right_calibration and self._is_in_doubt(frame))

    def hear_stereo(self, frame: Frame, is_contradicted: bool) -> None:
        self._heard_stereo.add(frame.camera)
        if is_contradicted:
            self._shown[frame.camera] = _Shown(not frame.is_rectified, "the right camera")

    def reconsider(self, frame: Frame, faults: Sequence[Fault]) -> None:
        """Takes a keyframe's frame and its faults. A camera's reading changes at most once."""
        if frame.camera in self._shown or not self._is_in_doubt(frame):
            return
        lenses = [each.effect.lens for each in faults if each.kind is FaultKind.CALIBRATION]
        if any(rectification.is_contradicted(frame, lens) for lens in lenses):
            self._shown[frame.camera] = _Shown(not frame.is_rectified, "their motion")

    def observe(self, frame: Frame, image_shape: tuple[int, ...]) -> None:
        """Takes each keyframe's frame, as `calibrated` gave it."""
        camera = self._cameras[frame.camera]
        camera.has_calibration |= frame.calibration is not None
        camera.has_depth |= frame.depth is not None
        camera.has_right_image |= frame.right_image is not None
        camera.has_right_calibration |= frame.right_calibration is not None
        if frame.calibration:
            camera.assumptions = self._of_reading(frame) + self._of_file(frame, image_shape)

    def _of_reading(self, frame: Frame) -> list[str]:
        if not self._is_in_doubt(frame):
            return []
        shown = self._shown.get(frame.camera)
        return rectification.assumptions(frame, shown.evidence if shown else "")

    def _of_file(self, frame: Frame, image_shape: tuple[int, ...]) -> list[str]:
        if self._file is None:
            return []
        assert frame.calibration
        notes = self._file.assumptions(frame)
        width, height = frame.calibration.size
        image_height, image_width = image_shape[:2]
        is_resized = width != image_width and frame.calibration.fits(image_shape)
        if is_resized and frame.camera == 0:
            notes.append(
                f"the calibration is for {width}x{height}, and is scaled to the images' "
                f"{image_width}x{image_height}: that is right only if they show the same view"
            )
        return notes

    @property
    def notes(self) -> list[str]:
        """As of the keyframes so far. Another thread may ask."""
        notes = []
        for number, camera in sorted(self._cameras.copy().items()):
            prefix = f"camera {number}: " if number else ""
            notes += [prefix + note for note in _lacks(camera, number) + camera.assumptions]
        return notes


def _lacks(camera: _Camera, number: int) -> list[str]:
    if camera.has_calibration:
        is_unused = camera.has_right_image and not camera.has_right_calibration
        return [_NO_RIGHT_CALIBRATION] if is_unused and not camera.has_depth else []

    unused = ", depth is not used" if camera.has_depth else ""
    unused += ", the right images are not used" if camera.has_right_image else ""
    file = (
        "a Kalibr file with its rostopic"
        if number
        else "a YAML file of ROS, Kalibr or a SLAM system"
    )
    remedy = f"camera_info, or {file} as calibration:=FILE"
    return [_NO_CALIBRATION.format(unused=unused, remedy=remedy)]
