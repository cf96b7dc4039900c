"""Relocalization in a stored map.

ros2 launch vpr_ros relocalization.launch.py map_path:=site.vpr image:=/my/camera
"""

from launch_ros.actions import Node

from launch import LaunchDescription
from vpr_ros.nodes import launching
from vpr_ros.nodes.launch_arguments import COMMON, PARAMETERS, TOPICS


def nodes(given: launching.Given) -> list[Node]:
    return [launching.detector(given, localize_only=True)]


def generate_launch_description() -> LaunchDescription:
    return launching.description([*COMMON, *TOPICS, *PARAMETERS], nodes)
