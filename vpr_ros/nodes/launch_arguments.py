"""Which launch arguments are ours, and what they ask of the nodes. It needs no ROS.

In ROS 2, an included launch file sees every argument of the files around it. Their `device` may be a camera's.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from os.path import expanduser
from pathlib import Path
from typing import Any

from vpr_ros.config import TOPIC_NAME, Config, EvaluatorConfig
from vpr_ros.core import parameter_files, parameters
from vpr_ros.core.errors import ConfigError


@dataclass(frozen=True)
class Argument:
    name: str
    default: str | None  # None if it is required
    description: str
    topic: str = ""  # the name that it remaps


def _as_text(default: object) -> str:
    return str(default).lower() if isinstance(default, bool) else str(default)


COMMON = (
    Argument("namespace", "", "Namespace of the nodes"),
    Argument("params_file", "", "YAML file with parameters of the nodes"),
    Argument("use_sim_time", "false", "Use the clock on /clock"),
    Argument("log_level", "info", "debug, info, warn or error"),
)
TOPICS = (
    Argument("image", "image", "Image topic, without /compressed", "image"),
    Argument(
        "camera_info", "", "Calibration. Empty takes the one beside the image.", "camera_info"
    ),
    Argument("depth", "depth", "Depth image registered to the image", "depth"),
    Argument("right_image", "right/image", "Right image of a stereo pair", "right/image"),
    Argument("odom", "odom", "Odometry", "odom"),
    Argument("fix", "fix", "Coarse position (NavSatFix)", "fix"),
    Argument(
        "map_poses",
        "map_poses",
        "Your SLAM system's Path, to store as the map's poses",
        "map_poses",
    ),
    Argument("tf", "/tf", "Transforms. `tf` puts them in the namespace, as Nav2 does.", "/tf"),
    Argument(
        "tf_static", "", "Static transforms. Empty adds _static to the argument tf.", "/tf_static"
    ),
)
PARAMETERS = tuple(
    Argument(f.name, _as_text(f.default), f.metadata["description"]) for f in fields(Config)
)

_FLAGS = ("use_sim_time", "pose_graph", "publish_tf")
_LOG_LEVELS = ("debug", "info", "warn", "error", "fatal")
_TRUTH_VALUES = {"true": True, "1": True, "false": False, "0": False}


def take(
    arguments: Collection[Argument],
    visible: Mapping[str, Any],
    passed: Collection[str],
    warn: Callable[[str], None],
) -> dict[str, Any]:
    """The values of those `arguments` that were given, each in its type.

    `visible` holds every launch argument that has a value, and `passed` names those that were passed to our file
    itself. A passed value that is wrong raises ConfigError. Any other is taken to be another file's, and ignored.
    """
    given = {}
    for argument in arguments:
        name = argument.name
        text = visible.get(name, "")
        if text == "":
            continue
        try:
            value = _parsed(argument, str(text))
            if name not in passed:
                _check_inherited(argument, value)
        except ConfigError as error:
            if name in passed:
                raise
            warn(
                f"{name}:={text} is taken to be meant for another launch file, and ignored: {error}"
            )
            continue
        given[name] = value
    return given


def remappings(given: Mapping[str, Any]) -> list[tuple[str, str]]:
    if "tf" in given:
        given = {"tf_static": f"{given['tf']}_static", **given}
    return [(argument.topic, given[argument.name]) for argument in TOPICS if argument.name in given]


def detector_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        argument.name: given[argument.name] for argument in PARAMETERS if argument.name in given
    }


def pose_graph_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    """What pose_graph_node needs besides its part of the parameter file."""
    own = _in_file(given, "pose_graph_node")
    # Filters and drivers have a publish_tf too. Only one that names our node may make it publish map -> odom.
    values = {"publish_tf": False}
    values.update({s.name: s.value for s in own if s.name == "publish_tf" and not s.is_shared})
    # Unless it has a map_frame of its own, it works in the detector's.
    settings = _in_file(given, "loop_closure_node") + [
        setting for setting in own if not setting.is_shared
    ]
    values.update(
        {setting.name: setting.value for setting in settings if setting.name == "map_frame"}
    )
    values.update({name: given[name] for name in ("publish_tf", "map_frame") if name in given})
    return values


def _in_file(given: Mapping[str, Any], node: str) -> list[parameter_files.Setting]:
    if "params_file" not in given:
        return []
    full_name = "/".join(["", *filter(None, given.get("full_namespace", "").split("/")), node])
    return parameter_files.read_settings(Path(given["params_file"]), full_name)


def _parsed(argument: Argument, text: str) -> Any:
    name = argument.name
    if argument in PARAMETERS or name == "rate":
        kind = EvaluatorConfig if name == "rate" else Config
        is_text = isinstance(getattr(kind, name), str)
        value = text if is_text else parameters.read_assignment(f"{name}:={text}")[1]
        return parameters.checked(kind, name, value)
    if name in _FLAGS:
        if text.lower() not in _TRUTH_VALUES:
            raise ConfigError(f"{name} must be true or false, not {text!r}")
        return _TRUTH_VALUES[text.lower()]
    if argument.topic and (not TOPIC_NAME.fullmatch(text) or text.lower() in _TRUTH_VALUES):
        raise ConfigError(f"{name} must be the name of a topic, not {text!r}")
    if (
        name == "log_level" and text.rpartition(":=")[2].lower() not in _LOG_LEVELS
    ):  # ROS also takes logger:=level.
        raise ConfigError(f"log_level must be one of {', '.join(_LOG_LEVELS)}, not {text!r}")
    if name == "params_file":
        text = expanduser(text)
        if not Path(text).is_file():  # launch_ros would only warn, and go on with the defaults.
            raise ConfigError(f"params_file {text} does not exist")
    return text


def _check_inherited(argument: Argument, value: Any) -> None:
    """Raises ConfigError for a value that has the right form, but is not one that a user would mean for us."""
    if argument in PARAMETERS:
        parameter_files.check_shared(Config, argument.name, value)
    if argument.name == "publish_tf" and value:
        # Camera drivers set it by default, and only one node may publish map -> odom.
        raise ConfigError("it counts only when it is passed to this file")
    if argument.name == "params_file" and b"ros__parameters" not in Path(value).read_bytes():
        raise ConfigError("it is not a ROS 2 parameter file")
