"""`vpr detect`, `vpr localize` and `vpr evaluate`."""

import argparse
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vpr_ros.cli import inputs, score
from vpr_ros.core.errors import ConfigError
from vpr_ros.io.output_folder import RUN_FILES, OutputFolder

if TYPE_CHECKING:
    from vpr_ros.config import Config
    from vpr_ros.io.recording import Recording


def register(subparsers: Any) -> None:
    commands = {
        "detect": "find the loop closures of a bag, an image folder or a video",
        "localize": "relocalize against a map, which stays unchanged",
        "evaluate": "detect, then score against ground truth and write report.html",
    }
    for name, text in commands.items():
        parser = subparsers.add_parser(name, help=text, description=text)
        parser.add_argument("input", type=Path, metavar="INPUT")
        parser.add_argument(
            "--out", type=Path, required=True, metavar="DIR", help="folder for the results"
        )
        if name == "localize":
            parser.add_argument("--map", required=True, metavar="FILE")
        else:
            parser.add_argument(
                "--map",
                metavar="FILE",
                help="store the keyframes; adds a session to an existing map",
            )
            parser.add_argument(
                "--batch", action="store_true", help="also use later frames, to find more closures"
            )
            parser.add_argument(
                "--poses",
                metavar="FILE",
                help="store this trajectory of the camera's optical frame",
            )
        inputs.add_input_arguments(parser)
        inputs.add_parameter_arguments(parser)
        if name == "evaluate":
            score.add_truth_arguments(parser)
        parser.set_defaults(
            run=_evaluate if name == "evaluate" else _detect, command=name, batch=False, poses=None
        )


def _prepare(args: argparse.Namespace) -> tuple["Config", "Recording"]:
    # Only --map names a map: a robot's parameter file must not make a trial run write to the robot's own.
    if any(text.partition(":=")[0].strip() in ("map_path", "localize_only") for text in args.p):
        raise ConfigError(
            "on the command line, give the map with --map, and relocalize with `vpr localize`"
        )
    if args.poses and not args.map:
        raise ConfigError("--poses needs --map")
    config = inputs.read_config(
        args, map_path=args.map or "", localize_only=args.command == "localize"
    )
    return config, inputs.open_input(args.input, args, config)


def _detect(args: argparse.Namespace) -> int:
    _run(args, *_prepare(args))
    return 0


def _evaluate(args: argparse.Namespace) -> int:
    from vpr_ros.evaluation import evaluate_run, load_truth

    config, recording = _prepare(args)
    options = score.truth_options(args)
    if not (
        args.map and Path(args.map).exists()
    ):  # Wrong truth should fail now, not after a long run.
        load_truth(
            args.truth, [frame.stamp_ns for frame in recording.frames()], recording.path, options
        )
    _run(args, config, recording)
    return score.finish(evaluate_run(args.out, args.truth, options, recording), args)


def _output_folder(args: argparse.Namespace, config: "Config") -> OutputFolder:
    from vpr_ros.core import parameters

    sources = [
        args.input,
        args.map,
        args.poses,
        getattr(args, "truth", None),
        config.mask,
        config.vocabulary,
    ]
    # A run may be repeated with its own params.yaml, as long as that is written back unchanged.
    if (
        args.params
        and args.params.read_bytes() != parameters.to_yaml(config, "loop_closure_node").encode()
    ):
        sources.append(args.params)
    out = OutputFolder(args.out, RUN_FILES, sources)
    args.out.mkdir(
        parents=True, exist_ok=True
    )  # A folder that cannot be made should fail now, not after a long run.
    return out


def _run(args: argparse.Namespace, config: "Config", recording: "Recording") -> None:
    from tqdm import tqdm

    from vpr_ros.apps.offline import OfflineRun, check_usable
    from vpr_ros.execution.libraries import tune_process
    from vpr_ros.io.trajectories import read_trajectory
    from vpr_ros.loop_detector import LoopDetector
    from vpr_ros.maps import poses

    check_usable(recording)
    if args.poses:
        read_trajectory(args.poses)
    out = _output_folder(args, config)
    tune_process()
    with LoopDetector(**asdict(config)) as detector:
        run = OfflineRun(detector)
        progress = tqdm(
            recording.frames(), total=recording.frame_count, unit="frame", disable=None, leave=False
        )
        with progress as frames:
            run.feed(frames, args.batch)
        notes = run.write(out, str(args.input), recording.notes)
        if args.poses:
            file = detector.places.file
            poses.give_trajectory(file, list(run.keyframes), args.poses, of_base=False)
        if args.map:
            detector.optimize()
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)
    outcomes = Counter(frame.outcome for frame in run.files.frames)
    skipped = {
        name: n for name, n in outcomes.items() if name in ("stationary", "blank", "bad_image")
    }
    skipped |= {
        name: outcomes[name] for name in ("repeated_stamp", "out_of_order") if name in outcomes
    }
    print(
        f"{len(run.files.frames)} frames, {len(run.keyframes)} keyframes, {len(run.closures)} closures"
        + "".join(f", {count} {name}" for name, count in skipped.items())
        + f"; results in {args.out}"
    )
