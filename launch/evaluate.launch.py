"""Scores the node on a bag: ros2 launch vpr_ros evaluate.launch.py bag:=my_bag truth:=poses.txt"""

from typing import Any

from launch.actions import OpaqueFunction

from launch import LaunchDescription
from vpr_ros.nodes import launching


def nodes(context: Any) -> list[Any]:
    given = context.launch_configurations
    parameters = {name: given[name] for name in ("bag", "truth", "out", "options") if given[name]}
    parameters["rate"] = float(given["rate"])
    evaluator = launching.node(context, "evaluator_node", parameters, on_exit=launching.shut_down)
    # A robot's parameter file must not make a replay write to the robot's map, or talk to its fleet.
    trial = {"map_path": "", "fleet_topic": "", "localize_only": False, "autostart": True}
    return [launching.detector(context, **trial), evaluator]


def generate_launch_description() -> LaunchDescription:
    arguments = launching.arguments(
        bag=(None, "The bag to replay"),
        truth=(None, "Ground truth: a file, a topic in the bag, or same-index"),
        out=("out/evaluation", "Folder for the results"),
        rate=("0", "Replay speed as a multiple of real time; 0 is lock-step"),
        options=("", "Input, truth and threshold options of `vpr evaluate`"),
    )
    return LaunchDescription([*arguments, *launching.parameter_arguments(), OpaqueFunction(function=nodes)])
