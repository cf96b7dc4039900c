"""What the launch files share."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from launch.actions import DeclareLaunchArgument, EmitEvent
from launch.events import Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from vpr_ros.config import Config
from vpr_ros.parameters import read_assignment

TOPICS = {
    "image": "Image topic, without /compressed",
    "camera_info": "Calibration (default: beside the image)",
    "depth": "Depth image registered to the image",
    "right_image": "Right image of a stereo pair",
    "odom": "Odometry",
    "fix": "Coarse position (NavSatFix)",
    "map_poses": "Your SLAM system's trajectory (nav_msgs/Path), to store as the map's poses",
}
_COMMON = {
    "namespace": ("", "Namespace of the nodes"),
    "params_file": ("", "YAML file with parameters of loop_closure_node"),
    "use_sim_time": ("", "Use the clock on /clock (default: false)"),
    "log_level": ("info", "debug, info, warn or error"),
}


def arguments(**own: tuple[str | None, str]) -> list[DeclareLaunchArgument]:
    """The common arguments, and a launch file's `own` as (default, description). A default of None is required."""
    return [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in (_COMMON | own).items()
    ]


def topic_arguments() -> list[DeclareLaunchArgument]:
    return [DeclareLaunchArgument(name, default_value="", description=text) for name, text in TOPICS.items()]


def parameter_arguments() -> list[DeclareLaunchArgument]:
    """Each parameter of loop_closure_node is a launch argument too. One left empty does not override params_file."""
    return [
        DeclareLaunchArgument(f.name, default_value="", description=f.metadata["description"]) for f in fields(Config)
    ]


def node(
    context: Any, executable: str, parameters: Mapping[str, Any], files: list[str] | None = None, **options: Any
) -> Node:
    given = context.launch_configurations
    values = {name: ParameterValue(v, value_type=str) if isinstance(v, str) else v for name, v in parameters.items()}
    if given["use_sim_time"]:
        values["use_sim_time"] = is_true(context, "use_sim_time")
    return Node(
        package="vpr_ros",
        executable=executable,
        namespace=given["namespace"],
        parameters=[*(files or []), *([values] if values else [])],
        ros_arguments=["--log-level", given["log_level"]],
        output="screen",
        **options,
    )


def is_true(context: Any, name: str) -> bool:
    value = context.launch_configurations[name].lower()
    if value not in ("true", "false", "1", "0"):
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return value in ("true", "1")


def detector(context: Any, **fixed: Any) -> Node:
    """loop_closure_node, with the parameters that were given as arguments."""
    given = context.launch_configurations
    parameters = {
        f.name: given[f.name] if isinstance(f.default, str) else read_assignment(f"{f.name}:={given[f.name]}")[1]
        for f in fields(Config)
        if given[f.name]
    }
    return node(
        context,
        "loop_closure_node",
        parameters | fixed,
        [existing(given["params_file"])] if given["params_file"] else [],
        remappings=[(name.replace("right_", "right/"), given[name]) for name in TOPICS if given.get(name)],
        on_exit=shut_down,
    )


def existing(path: str) -> str:
    """launch_ros would only warn, and go on with the defaults."""
    with open(path, "rb"):
        return path


def shut_down(event: Any, context: Any) -> list[EmitEvent]:
    """End the launch with a node, and fail if the node did."""
    if event.returncode and not context.is_shutdown:
        raise RuntimeError(f"{event.process_name} exited with status {event.returncode}")
    return [] if context.is_shutdown else [EmitEvent(event=Shutdown())]
