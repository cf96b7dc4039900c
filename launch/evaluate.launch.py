"""Scores the node on a bag: ros2 launch vpr_ros evaluate.launch.py bag:=my_bag truth:=poses.txt"""

from pathlib import Path

from launch_ros.actions import Node

from launch import LaunchDescription
from vpr_ros.config import EvaluatorConfig
from vpr_ros.io.output_folder import RUN_FILES, OutputFolder
from vpr_ros.nodes import launch_arguments, launching
from vpr_ros.nodes.launch_arguments import COMMON, PARAMETERS, Argument

OWN = (
    Argument("bag", None, "The bag to replay"),
    Argument("truth", None, "Ground truth: a file, a topic in the bag, or same-index"),
    Argument("out", EvaluatorConfig.out, "Folder for the results"),
    Argument("rate", "0", "Replay speed as a multiple of real time; 0 is lock-step"),
    Argument("options", "", "Input, truth and threshold options of `vpr evaluate`"),
)


def nodes(given: launching.Given) -> list[Node]:
    # The evaluator checks its folder too, but does not know the detector's files.
    out = Path(given.get("out", EvaluatorConfig.out))
    OutputFolder(out, RUN_FILES, [given.get("params_file")])

    parameters = launch_arguments.values_of(OWN, given)
    without_file = {**given, "params_file": ""}  # In a robot's file, `rate` is some other node's.
    evaluator = launching.node(
        without_file, "evaluator_node", parameters, on_exit=launching.shut_down
    )

    # A robot's parameter file must not make a replay write to its map, or talk to its fleet.
    detector = launching.detector(
        given,
        map_path="",
        kept_maps=0,
        store="",
        fleet_topic="",
        localize_only=False,
        autostart=True,
    )
    return [detector, evaluator]


def generate_launch_description() -> LaunchDescription:
    return launching.description([*COMMON, *OWN, *PARAMETERS], nodes)
