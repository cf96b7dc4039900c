"""The options of every command that reads a recording."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vpr_ros.config import Config
    from vpr_ros.io.recording import Recording

_STREAMS = ("camera_info", "depth", "right", "odom", "fix")


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("input")
    group.add_argument(
        "--start",
        type=float,
        default=0.0,
        metavar="S",
        help="seconds after the first image to start at",
    )
    group.add_argument(
        "--end", type=float, metavar="S", help="seconds after the first image to stop before"
    )
    group.add_argument(
        "--image-topic",
        action="append",
        default=[],
        metavar="TOPIC",
        help="repeat for more cameras",
    )
    for stream in _STREAMS:
        option = f"--{stream.replace('_', '-')}-topic"
        group.add_argument(
            option, default="", metavar="TOPIC", help="found automatically; 'none' turns it off"
        )
    group.add_argument(
        "--fps", type=float, default=1.0, help="rate of images that have no stamps (default: 1)"
    )


def add_parameter_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("parameters (see docs/parameters.md)")
    group.add_argument("--params", type=Path, metavar="FILE", help="the node's YAML file")
    group.add_argument(
        "-p",
        action="append",
        default=[],
        metavar="NAME:=VALUE",
        help="one parameter; may be repeated",
    )


def read_config(args: argparse.Namespace, **fixed: Any) -> "Config":
    from vpr_ros.config import Config
    from vpr_ros.core import parameter_files, parameters

    values = (
        parameter_files.read_file(args.params, Config, "loop_closure_node") if args.params else {}
    )
    return parameters.build(
        Config, {**values, **dict(map(parameters.read_assignment, args.p)), **fixed}
    )


def open_input(path: Path, args: argparse.Namespace, config: "Config") -> "Recording":
    from vpr_ros.io.recording import InputOptions, open_recording

    options = InputOptions(
        start_s=args.start,
        end_s=args.end,
        image_topics=tuple(args.image_topic),
        fps=args.fps,
        tolerance_s=config.sync_tolerance_s,
        rectified=config.rectified,
        base_frame=config.base_frame,
        base_T_camera=config.base_T_camera(),
        **{f"{stream}_topic": getattr(args, f"{stream}_topic") for stream in _STREAMS},
    )
    return open_recording(path, options)
