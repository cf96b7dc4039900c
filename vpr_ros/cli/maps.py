"""`vpr map`."""

import argparse
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Any

from vpr_ros.cli import inputs, map_editing, map_site, map_store, map_viewing
from vpr_ros.core.errors import InputError, MapError

if TYPE_CHECKING:
    from vpr_ros.maps.topology import StoredPose


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("map", help="inspect, mend, merge and share maps")
    commands = parser.add_subparsers(required=True, metavar="ACTION")

    merge = commands.add_parser("merge", help="join maps through the places that they share")
    merge.add_argument("files", type=map_store.map_file, nargs="+")
    merge.add_argument(
        "--out", type=map_store.map_file, required=True, metavar="FILE", help="the new map"
    )
    merge.set_defaults(run=_merge)

    poses = commands.add_parser(
        "poses", help="optimize a map's poses, or take them from your SLAM system"
    )
    poses.add_argument("file", type=map_store.map_file)
    poses.add_argument("trajectory", nargs="?", help="a trajectory of the camera's optical frame")
    poses.add_argument(
        "--of-base", action="store_true", help="the trajectory is that of the robot's base"
    )
    poses.add_argument("--session", type=int, metavar="N", help="only this session, counted from 0")
    poses.add_argument("--planar", action="store_true", help="as the parameter planar")
    inputs.add_poses_format(poses)
    poses.set_defaults(run=_poses)

    for module in (map_viewing, map_editing, map_site, map_store):
        module.register(commands)


def _merge(args: argparse.Namespace) -> int:
    from vpr_ros.core.libraries import tune_process
    from vpr_ros.tools.merge import merge

    if len(args.files) < 2:
        raise InputError("merging needs at least two maps")
    tune_process()
    closure_count = merge(args.files, args.out)

    if closure_count:
        print(f"{closure_count} closures join the maps in {args.out}")
    else:
        print(f"{args.out} holds the maps, but no place joins them")
    return 0


def _poses(args: argparse.Namespace) -> int:
    from vpr_ros.maps import poses
    from vpr_ros.maps.map_file import MapFile
    from vpr_ros.poses.refining import optimize_and_refine

    given = _checked_poses(args) if args.trajectory else {}
    with closing(MapFile(args.file, writable=True)) as file:
        file.set_poses({file.keyframes[number]: pose for number, pose in given.items()})
        # A trajectory is stored even without GTSAM. Without either, `optimize` raises the error.
        if poses.can_optimize() or not args.trajectory:
            optimize_and_refine(file)
        if args.planar:
            poses.flatten(file)

    if file.database.problem:
        raise MapError(file.database.problem)
    print(f"{len(file.poses)} of {len(file.keyframes)} keyframes have a pose")
    return 0


def _checked_poses(args: argparse.Namespace) -> dict[int, "StoredPose"]:
    """By keyframe. The map is only read, so that one of an earlier format stays so if they fail."""
    from vpr_ros.maps.map_file import MapFile
    from vpr_ros.tools.external_poses import PoseImport, load_trajectory

    trajectory = load_trajectory(args.trajectory, args.poses_format, args.of_base)
    with closing(MapFile(args.file, writable=False)) as file:
        chosen = [each for each in file.keyframes if args.session in (None, each.session.number)]
        pose_import = PoseImport(file)
        pose_import.trajectory(chosen, trajectory, of_base=args.of_base)
    for note in pose_import.notes:
        print(f"Note: {note}", file=sys.stderr)
    return {keyframe.id: pose for keyframe, pose in file.poses.items() if pose.is_external}
