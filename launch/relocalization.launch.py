"""Relocalization in a stored map.

ros2 launch vpr_ros relocalization.launch.py map_path:=site.vpr image:=/my/camera publish_tf:=true
"""

from launch_ros.actions import Node

from launch import LaunchDescription
from vpr_ros.config import LocalizationConfig
from vpr_ros.nodes import launching
from vpr_ros.nodes.launch_arguments import COMMON, LOCALIZATION, PARAMETERS, TOPICS, Argument

OWN = (Argument("publish_tf", "false", "Publish map -> odom, in place of AMCL"), *LOCALIZATION)


def nodes(given: launching.Given) -> list[Node]:
    return [
        launching.detector(given, localize_only=True),
        launching.companion(given, "localization_node", LocalizationConfig),
    ]


def generate_launch_description() -> LaunchDescription:
    return launching.description([*COMMON, *OWN, *TOPICS, *PARAMETERS], nodes)
