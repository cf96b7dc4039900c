"""Which launch arguments are ours, and what they ask of the nodes. It needs no ROS.

In ROS 2, an included launch file sees every argument of the files around it. Their `device` may be
a camera's.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from os.path import expanduser
from pathlib import Path
from typing import Any

from vpr_ros.config import TOPIC_NAME, Config, EvaluatorConfig, LocalizationConfig
from vpr_ros.core import parameter_files, parameters, passwords
from vpr_ros.core.errors import ConfigError
from vpr_ros.core.parameter_files import Setting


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
    Argument("image", "image", "Image topic, without its transport", topic="image"),
    Argument(
        "camera_info", "", "Calibration. Empty takes the one beside the image.", topic="camera_info"
    ),
    Argument("depth", "depth", "Depth image", topic="depth"),
    Argument("right_image", "right/image", "Right image of a stereo pair", topic="right/image"),
    Argument("odom", "odom", "Odometry or PoseStamped", topic="odom"),
    Argument(
        "host_keyframes",
        "host_keyframes",
        "Keyframes that your SLAM system chooses",
        topic="host_keyframes",
    ),
    Argument("fix", "fix", "GNSS position (NavSatFix)", topic="fix"),
    Argument("zone", "zone", "The floor or building (String)", topic="zone"),
    Argument(
        "map_poses",
        "map_poses",
        "Your SLAM system's Path or PoseStamped, to store as the map's poses",
        topic="map_poses",
    ),
    Argument(
        "tf", "/tf", "Transforms. `tf` puts them in the namespace, as Nav2 does.", topic="/tf"
    ),
    Argument(
        "tf_static",
        "",
        "Static transforms. Empty adds _static to the argument tf.",
        topic="/tf_static",
    ),
)
PARAMETERS = tuple(
    Argument(field.name, _as_text(field.default), field.metadata["description"])
    for field in fields(Config)
)
LOCALIZATION = (
    Argument(
        "max_sigma_m",
        str(LocalizationConfig.max_sigma_m),
        "Uncertainty of the position beyond which map -> odom stops",
    ),
    Argument("initial_pose", "", "The base's pose at the start, as `x y yaw`"),
    Argument("managed", "false", "Wait for a lifecycle manager"),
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

    `visible` holds every launch argument that has a value, and `passed` names those that were
    passed to our file itself. A passed value that is wrong raises ConfigError. Any other wrong
    value is taken to be another file's, and ignored.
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
            shown = passwords.hide(f"{name}:={text}")
            warn(f"{shown} is taken to be meant for another launch file, and ignored: {error}")
            continue
        given[name] = value
    return given


def remappings(given: Mapping[str, Any]) -> list[tuple[str, str]]:
    if "tf" in given:
        given = {"tf_static": f"{given['tf']}_static", **given}
    return [(argument.topic, given[argument.name]) for argument in TOPICS if argument.name in given]


def values_of(arguments: Collection[Argument], given: Mapping[str, Any]) -> dict[str, Any]:
    """The values of those `arguments` that were given."""
    names = [argument.name for argument in arguments]
    return {name: given[name] for name in names if name in given}


def detector_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    return values_of(PARAMETERS, given)


def companion_parameters(given: Mapping[str, Any], node: str, kind: type) -> dict[str, Any]:
    """What a node beside the detector needs besides its part of the parameter file."""
    own = [setting for setting in _in_file(given, node) if not setting.is_shared]

    # Filters and drivers have a publish_tf too. Only one that names our node may make it publish
    # map -> odom.
    values = {"publish_tf": False}
    for setting in own:
        if setting.name == "publish_tf":
            values["publish_tf"] = setting.value

    # Unless it has frames of its own, it works in the detector's.
    in_common = [field.name for field in fields(kind) if hasattr(Config, field.name)]
    for setting in _in_file(given, "loop_closure_node") + own:
        if setting.name in in_common:
            values[setting.name] = setting.value

    for field in fields(kind):
        if field.name in given:
            values[field.name] = given[field.name]
    return values


def amcl_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    """All those of localization_node. Under AMCL's name, a file would give it AMCL's."""
    node = "localization_node"
    names = {field.name for field in fields(LocalizationConfig)}
    settings = [each for each in _in_file(given, node) if each.name in names or not each.is_shared]
    in_file = {setting.name: setting.value for setting in settings}
    return in_file | companion_parameters(given, node, LocalizationConfig) | {"publish_tf": True}


def is_planar_for_nav2(given: Mapping[str, Any]) -> bool:
    """Unless an argument or the parameter file says otherwise."""
    return companion_parameters(given, "localization_node", LocalizationConfig).get("planar", True)


def _in_file(given: Mapping[str, Any], node: str) -> list[Setting]:
    if "params_file" not in given:
        return []
    namespace = given.get("full_namespace", "")
    parts = [part for part in namespace.split("/") if part]
    full_name = "/" + "/".join([*parts, node])
    return parameter_files.read_settings(Path(given["params_file"]), full_name)


def _parsed(argument: Argument, text: str) -> Any:
    """The value that a text stands for, without a password. Raises ConfigError."""
    name = argument.name
    if hasattr(Config, argument.name):
        return _parameter(Config, name, text)
    if name == "rate":
        return _parameter(EvaluatorConfig, name, text)
    if name == "initial_pose":
        LocalizationConfig(initial_pose=text).dock()
    if argument in LOCALIZATION:
        return _parameter(LocalizationConfig, name, text)
    if name in _FLAGS:
        return _flag(name, text)
    if name in ("params_file", "map"):
        return _existing_file(name, text)

    if argument.topic:
        _check_topic(name, text)
    if name == "log_level":
        _check_log_level(text)
    return text


def _parameter(kind: type, name: str, text: str) -> Any:
    value = text
    if not isinstance(getattr(kind, name), str):
        _, value = parameters.read_assignment(f"{name}:={text}")
    return parameters.checked(kind, name, value)


def _flag(name: str, text: str) -> bool:
    if text.lower() not in _TRUTH_VALUES:
        raise ConfigError(f"{name} must be true or false, not {text!r}")
    return _TRUTH_VALUES[text.lower()]


def _existing_file(name: str, text: str) -> str:
    path = expanduser(text)
    if not Path(path).is_file():  # launch_ros would only warn, and go on with the defaults.
        raise ConfigError(f"{name} {path} does not exist")
    return path


def _check_topic(name: str, text: str) -> None:
    if not TOPIC_NAME.fullmatch(text) or text.lower() in _TRUTH_VALUES:
        raise ConfigError(f"{name} must be the name of a topic, not {text!r}")


def _check_log_level(text: str) -> None:
    _, _, level = text.rpartition(":=")  # ROS also takes logger:=level.
    if level.lower() not in _LOG_LEVELS:
        raise ConfigError(f"log_level must be one of {', '.join(_LOG_LEVELS)}, not {text!r}")


def _check_inherited(argument: Argument, value: Any) -> None:
    """Raises ConfigError for a value that has the right form, but cannot be meant for us."""
    if hasattr(Config, argument.name):
        parameter_files.check_shared(Config, argument.name, value)
    if argument.name in ("publish_tf", "managed") and value:
        # Camera drivers set publish_tf by default, and only one node may publish map -> odom.
        # Another file's manager would never activate our node.
        raise ConfigError("it counts only when it is passed to this file")
    if argument.name == "params_file" and b"ros__parameters" not in Path(value).read_bytes():
        raise ConfigError("it is not a ROS 2 parameter file")
