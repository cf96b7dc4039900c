"""Loop closure on a robot: ros2 launch vpr_ros loop_closure.launch.py image:=/my/camera"""

from launch_ros.actions import Node

from launch import LaunchDescription
from vpr_ros.config import PoseGraphConfig
from vpr_ros.nodes import launching
from vpr_ros.nodes.launch_arguments import COMMON, PARAMETERS, TOPICS, Argument

OWN = (
    Argument("pose_graph", "false", "Also start pose_graph_node, which publishes corrected_path"),
    Argument("publish_tf", "false", "Start pose_graph_node, and let it publish map -> odom"),
)


def nodes(given: launching.Given) -> list[Node]:
    actions = [launching.detector(given)]
    if given.get("pose_graph") or given.get("publish_tf"):
        actions.append(launching.companion(given, "pose_graph_node", PoseGraphConfig))
    return actions


def generate_launch_description() -> LaunchDescription:
    return launching.description([*COMMON, *OWN, *TOPICS, *PARAMETERS], nodes)
