"""Relocalization in a stored map: ros2 launch vpr_ros relocalization.launch.py map_path:=site.vpr image:=/my/camera"""

from typing import Any

from launch.actions import OpaqueFunction

from launch import LaunchDescription
from vpr_ros.nodes import launching


def nodes(context: Any) -> list[Any]:
    return [launching.detector(context, localize_only=True)]


def generate_launch_description() -> LaunchDescription:
    arguments = launching.arguments() + launching.topic_arguments() + launching.parameter_arguments()
    return LaunchDescription([*arguments, OpaqueFunction(function=nodes)])
