"""Loop closure on a robot: ros2 launch vpr_ros loop_closure.launch.py image:=/my/camera"""

from typing import Any

from launch.actions import OpaqueFunction

from launch import LaunchDescription
from vpr_ros.nodes import launching


def nodes(context: Any) -> list[Any]:
    actions = [launching.detector(context)]
    publish_tf = launching.is_true(context, "publish_tf")
    if publish_tf or launching.is_true(context, "pose_graph"):
        actions.append(launching.node(context, "pose_graph_node", {"publish_tf": publish_tf}))
    return actions


def generate_launch_description() -> LaunchDescription:
    arguments = launching.arguments(
        pose_graph=("false", "Also start pose_graph_node, which publishes corrected_path"),
        publish_tf=("false", "Start pose_graph_node, and let it publish map -> odom"),
    )
    arguments += launching.topic_arguments() + launching.parameter_arguments()
    return LaunchDescription([*arguments, OpaqueFunction(function=nodes)])
