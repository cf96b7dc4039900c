"""Reads the YAML file that ROS's camera_calibration writes."""

from os.path import expanduser
from pathlib import Path
from types import SimpleNamespace

from vpr_ros.core import yaml_text
from vpr_ros.core.camera import Calibration
from vpr_ros.core.errors import BadMessage, ConfigError

_WHOLE_IMAGE = SimpleNamespace(width=0, height=0, x_offset=0, y_offset=0)


def read_calibration(path: str, rectified: bool) -> Calibration:
    """Raises ConfigError."""
    try:
        values = yaml_text.read(Path(expanduser(path)))
        info = SimpleNamespace(
            width=int(values["image_width"]),
            height=int(values["image_height"]),
            k=values["camera_matrix"]["data"],
            distortion_model=values.get("distortion_model", "plumb_bob"),
            d=values["distortion_coefficients"]["data"],
            r=values["rectification_matrix"]["data"],
            p=values["projection_matrix"]["data"],
            binning_x=0,
            binning_y=0,
            roi=_WHOLE_IMAGE,
        )
        calibration = Calibration.from_camera_info(info, rectified)
    except KeyError as error:
        raise ConfigError(f"calibration {path} is no ROS camera file: it lacks {error}") from error
    except (BadMessage, IndexError, OSError, TypeError, ValueError) as error:
        raise ConfigError(f"calibration {path} cannot be read: {error}") from error
    if calibration is None:
        raise ConfigError(f"calibration {path} has a focal length of 0")
    return calibration
