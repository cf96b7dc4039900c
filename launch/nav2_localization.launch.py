"""Takes the place of Nav2's localization_launch.py: map_server, and us under AMCL's name.

ros2 launch vpr_ros nav2_localization.launch.py map_path:=site.vpr map:=grid/map.yaml image:=/camera
"""

from dataclasses import replace

from launch_ros.actions import Node

from launch import LaunchDescription
from vpr_ros.nodes import launch_arguments, launching
from vpr_ros.nodes.launch_arguments import COMMON, LOCALIZATION, PARAMETERS, TOPICS, Argument

OWN = (
    Argument("map", "", "The grid's map.yaml. Empty starts no map_server."),
    *LOCALIZATION,
)


def nodes(given: launching.Given) -> list[Node]:
    given = {**given, "planar": launch_arguments.is_planar_for_nav2(given)}
    without_file = {name: value for name, value in given.items() if name != "params_file"}
    parameters = launch_arguments.amcl_parameters(given)
    return [
        launching.detector(given, localize_only=True),
        launching.respawned(without_file, "localization_node", parameters, name="amcl"),
        *(_map_server(given, parameters.get("map_frame", "map")) if "map" in given else []),
    ]


def _map_server(given: launching.Given, map_frame: str) -> list[Node]:
    """With the manager that activates it, under the name that RViz's panel looks for."""
    shared = {"use_sim_time": given.get("use_sim_time", False)}
    options = {"namespace": given.get("namespace", ""), "output": "screen"}
    return [
        Node(
            package="nav2_map_server",
            executable="map_server",
            name="map_server",
            parameters=[shared | {"yaml_filename": given["map"], "frame_id": map_frame}],
            **options,
        ),
        Node(
            package="nav2_lifecycle_manager",
            executable="lifecycle_manager",
            name="lifecycle_manager_localization",
            parameters=[shared | {"autostart": True, "node_names": ["map_server"]}],
            **options,
        ),
    ]


def generate_launch_description() -> LaunchDescription:
    shown = [
        replace(each, default="true") if each.name == "planar" else each for each in PARAMETERS
    ]
    return launching.description([*COMMON, *OWN, *TOPICS, *shown], nodes)
