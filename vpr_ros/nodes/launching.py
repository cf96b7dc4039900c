"""What the launch files share.

`ros2 launch` runs this in the system's Python, outside the virtual environment.
"""

import inspect
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import yaml
from launch.actions import (
    DeclareLaunchArgument,
    EmitEvent,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
)
from launch.events import Shutdown
from launch.logging import get_logger
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.utilities import prefix_namespace

from launch import LaunchDescription
from vpr_ros.core import passwords
from vpr_ros.nodes import launch_arguments
from vpr_ros.nodes.launch_arguments import Argument

Given = Mapping[str, Any]  # the arguments that were given, by name
_EXIT_WAIT_S = "100"  # Launch would kill the detector after 10 s, while it optimizes its map.
_RESPAWN_DELAY_S = 2.0  # A node that cannot start must not flood the log.


def description(
    arguments: Sequence[Argument], nodes: Callable[[Given], list[Node]]
) -> LaunchDescription:
    """A launch file that starts `nodes`. It leaves the arguments of the files around it alone."""
    include = _including_action()

    def start(context: Any) -> list[Node]:
        visible = context.launch_configurations
        passed = _passed_names(include, context) if include else visible
        given = launch_arguments.take(arguments, visible, passed, get_logger("vpr_ros").warning)

        namespace = prefix_namespace(visible.get("ros_namespace"), given.get("namespace", ""))
        given["full_namespace"] = namespace or ""
        _share_global_parameters(visible)
        return nodes(given)

    required = [_declaration(argument) for argument in arguments if argument.default is None]
    optional = [_declaration(argument) for argument in arguments if argument.default is not None]
    # The defaults come last, only for --show-args. Set earlier, they would override params_file.
    actions = [*required, OpaqueFunction(function=start), *optional]
    return LaunchDescription([GroupAction(actions, scoped=True)])


def _declaration(argument: Argument) -> DeclareLaunchArgument:
    return DeclareLaunchArgument(
        argument.name, default_value=argument.default, description=argument.description
    )


def _including_action() -> IncludeLaunchDescription | None:
    """The action that is loading our launch file, also for `ros2 launch` itself.

    Launch has no way to ask for it, so it is looked for among the callers.
    """
    for entry in inspect.stack(context=0):
        caller = entry.frame.f_locals.get("self")
        if isinstance(caller, IncludeLaunchDescription):
            return caller
    return None


def _passed_names(include: IncludeLaunchDescription, context: Any) -> list[str]:
    names = [normalize_to_list_of_substitutions(name) for name, _ in include.launch_arguments]
    return [perform_substitutions(context, name) for name in names]


def _share_global_parameters(visible: dict[str, Any]) -> None:
    """Pass what a parent has set for all nodes with SetParameter as a file for `/**`.

    Launch would pass each with -p, which a node cannot tell from a user's misspelt parameter.
    """
    entries = visible.get("global_params") or []
    assignments = [entry for entry in entries if isinstance(entry, tuple)]
    files = [entry for entry in entries if not isinstance(entry, tuple)]
    if not assignments:
        return

    with tempfile.NamedTemporaryFile(
        "w", prefix="shared_params_", suffix=".yaml", delete=False
    ) as file:
        yaml.safe_dump({"/**": {"ros__parameters": dict(assignments)}}, file)
    visible["global_params"] = [*files, file.name]


def node(given: Given, executable: str, parameters: Mapping[str, Any], **options: Any) -> Node:
    """`parameters` override those in params_file."""
    values = dict(parameters)
    for name, value in parameters.items():
        if isinstance(value, str):  # Launch would read it as YAML, and make a boolean of "yes".
            values[name] = ParameterValue(value, value_type=str)
    if "use_sim_time" in given:
        values["use_sim_time"] = given["use_sim_time"]

    sources = [source for source in (given.get("params_file"), values) if source]
    return Node(
        package="vpr_ros",
        executable=executable,
        namespace=given.get("namespace", ""),
        parameters=sources,
        remappings=launch_arguments.remappings(given),
        ros_arguments=["--log-level", given.get("log_level", "info")],
        output="screen",
        **options,
    )


def detector(given: Given, **fixed: Any) -> Node:
    """loop_closure_node, with the parameters that were given as arguments, and then `fixed`."""
    parameters = launch_arguments.detector_parameters(given) | fixed
    # Launch writes parameters to a file that it leaves behind, so a password goes another way.
    name = "map_path" if passwords.is_store(parameters.get("map_path", "")) else "store"
    secrets = passwords.secrets_of(parameters.get(name, ""))
    return node(
        given,
        "loop_closure_node",
        parameters,
        additional_env={"PGPASSWORD": secrets["password"]} if "password" in secrets else None,
        on_exit=shut_down,
        sigterm_timeout=_EXIT_WAIT_S,
    )


def companion(given: Given, executable: str, kind: type) -> Node:
    """A node beside the detector."""
    parameters = launch_arguments.companion_parameters(given, executable, kind)
    return respawned(given, executable, parameters)


def respawned(given: Given, executable: str, parameters: Mapping[str, Any], **options: Any) -> Node:
    """For a node that loses nothing if it dies."""
    return node(
        given, executable, parameters, respawn=True, respawn_delay=_RESPAWN_DELAY_S, **options
    )


def shut_down(event: Any, context: Any) -> list[EmitEvent]:
    """End the launch with a node, and fail if the node did."""
    if context.is_shutdown:
        return []
    if event.returncode:
        raise RuntimeError(f"{event.process_name} exited with status {event.returncode}")
    return [EmitEvent(event=Shutdown())]
