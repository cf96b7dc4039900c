"""The options of every command that reads a recording."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vpr_ros.config import Config
    from vpr_ros.io.options import InputOptions, Recording

NODE_NAME = "loop_closure_node"  # under which a parameter file holds the detector's parameters
# The fields of InputOptions that name what a bag holds beside the images.
TOPIC_FIELDS = (
    "camera_info_topic",
    "depth_topic",
    "right_topic",
    "odom_topic",
    "fix_topic",
    "zone_topic",
)


def option_name(field: str) -> str:
    """For example --min-recall for min_recall."""
    return "--" + field.replace("_", "-")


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
    for field in TOPIC_FIELDS:
        group.add_argument(
            option_name(field),
            default="",
            metavar="TOPIC",
            help="found automatically; 'none' turns it off",
        )
    group.add_argument(
        "--fps",
        type=float,
        help="rate of a folder's images (default: by the stamps in their names, or else 1)",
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


def add_poses_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--poses-format",
        metavar="NAME",
        help="the trajectory's layout, named as for --truth-format (default: the one that fits)",
    )


def read_config(args: argparse.Namespace, **fixed: Any) -> "Config":
    """-p overrides the file of --params, and `fixed` overrides both."""
    from vpr_ros.config import Config
    from vpr_ros.core import parameter_files, parameters

    from_file = {}
    if args.params:
        from_file = parameter_files.read_file(args.params, Config, NODE_NAME)
    assigned = dict(parameters.read_assignment(text) for text in args.p)
    return parameters.build(Config, from_file | assigned | fixed)


def open_input(path: Path, args: argparse.Namespace, config: "Config") -> "Recording":
    from vpr_ros.io.options import InputOptions
    from vpr_ros.io.recording import open_recording

    topics = {field: getattr(args, field) for field in TOPIC_FIELDS}
    options = InputOptions(
        start_s=args.start,
        end_s=args.end,
        image_topics=tuple(args.image_topic),
        fps=args.fps,
        tolerance_s=config.sync_tolerance_s,
        rectified=config.rectified,
        base_frame=config.base_frame,
        odom_frame=config.odom_frame,
        mountings=config.mountings(),
        depth_scale=config.depth_scale,
        **topics,
    )
    return open_recording(path, options)


def images_only(image_topics: Sequence[str], fps: float | None = None) -> "InputOptions":
    """Options that leave out a recording's other streams."""
    from vpr_ros.io.options import InputOptions

    turned_off: dict[str, Any] = dict.fromkeys(TOPIC_FIELDS, "none")
    return InputOptions(image_topics=tuple(image_topics), fps=fps, **turned_off)


def with_progress(recording: "Recording") -> Any:
    """Its frames, with a progress bar on a terminal."""
    from tqdm import tqdm

    total = recording.frame_count
    return tqdm(recording.frames(), total=total, unit="frame", disable=None, leave=False)


def parameter_files_read(args: argparse.Namespace, config: "Config") -> list[Path | str]:
    """Those that no result may replace."""
    from vpr_ros.core import parameters

    files: list[Path | str] = [*config.masks().values(), config.vocabulary, config.calibration]
    # A run may be repeated with its own params.yaml, as long as that is written back unchanged.
    if args.params:
        written_back = parameters.to_yaml(config, NODE_NAME).encode()
        if args.params.read_bytes() != written_back:
            files.append(args.params)
    return files
