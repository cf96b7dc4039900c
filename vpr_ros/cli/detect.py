"""`vpr detect`, `vpr localize` and `vpr evaluate`."""

import argparse
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vpr_ros.cli import inputs, photo, score
from vpr_ros.core.errors import ConfigError, InputError, MapError
from vpr_ros.io.output_folder import RUN_FILES, OutputFolder

if TYPE_CHECKING:
    from vpr_ros.config import Config
    from vpr_ros.io.options import Recording
    from vpr_ros.tools.external_poses import Trajectory
    from vpr_ros.tools.offline import OfflineRun

# Only --map names a map: a robot's parameter file must not make a trial run write to the robot's
# own. These parameters are therefore overridden in a file, and refused after -p.
_MAP_PARAMETERS = ("map_path", "localize_only")
# The outcomes of skipped frames, which the summary counts.
_SKIPPED_FOR_IMAGE = ("stationary", "over_budget", "blank", "bad_image", "failed")
_SKIPPED_FOR_STAMP = ("repeated_stamp", "out_of_order")


def register(subparsers: Any) -> None:
    text = "find the loop closures of a bag, an image folder or a video"
    detect = _add_command(subparsers, "detect", text)
    detect.set_defaults(run=_detect)

    text = "relocalize a recording, or one photo, against a map, which stays unchanged"
    localize = _add_command(subparsers, "localize", text)
    score.add_drive_truth_arguments(localize)
    localize.set_defaults(run=_localize, batch=False, poses=None)

    text = "detect, then score against ground truth and write report.html"
    evaluate = _add_command(subparsers, "evaluate", text)
    score.add_truth_arguments(evaluate)
    evaluate.set_defaults(run=_evaluate)


def _add_command(subparsers: Any, name: str, text: str) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(name, help=text, description=text)
    parser.set_defaults(command=name)
    parser.add_argument("input", type=Path, metavar="INPUT")
    parser.add_argument(
        "--out",
        type=Path,
        required=name != "localize",  # A photo's place is only printed.
        metavar="DIR",
        help="folder for the results",
    )
    parser.add_argument(
        "--measurements", action="store_true", help="also write what `vpr replay` decides from"
    )
    if name == "localize":
        parser.add_argument("--map", required=True, help="a file, or a store as postgresql://…")
    else:
        _add_mapping_arguments(parser)
    inputs.add_input_arguments(parser)
    inputs.add_parameter_arguments(parser)
    return parser


def _add_mapping_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--map", metavar="FILE", help="store the keyframes; adds a session to an existing map"
    )
    parser.add_argument(
        "--batch", action="store_true", help="also use later frames, to add and to retract closures"
    )
    parser.add_argument(
        "--poses", metavar="FILE", help="store this trajectory of the camera's optical frame"
    )
    inputs.add_poses_format(parser)


def _detect(args: argparse.Namespace) -> int:
    config = _read_config(args)
    recording = inputs.open_input(args.input, args, config)
    _run(args, config, recording)
    return 0


def _localize(args: argparse.Namespace) -> int:
    from vpr_ros.io.folders.layouts import IMAGE_SUFFIXES

    if args.input.suffix.lower() in IMAGE_SUFFIXES and not args.input.is_dir():
        if args.truth:
            raise ConfigError("--truth needs a recording, and not one photo")
        return photo.locate(args.input, _read_config(args))
    if not args.out:
        raise ConfigError("give a folder for the results with --out")
    return _score_localization(args) if args.truth else _detect(args)


def _score_localization(args: argparse.Namespace) -> int:
    from vpr_ros.evaluation.localizing import evaluate_localization, true_track
    from vpr_ros.evaluation.summaries import localization_figures

    config = _read_config(args)
    recording = inputs.open_input(args.input, args, config)
    track = true_track(args.truth, recording, score.truth_options(args))
    _run(args, config, recording)
    metrics = evaluate_localization(args.out, track)
    for title, text in localization_figures(metrics).items():
        print(f"{title}: {text}")
    for note in metrics["notes"]:
        print(f"Note: {note}")
    print(f"Report: {args.out / 'report.html'}")
    return 0


def _evaluate(args: argparse.Namespace) -> int:
    from vpr_ros.evaluation.evaluate import evaluate_run
    from vpr_ros.evaluation.truth.loading import load_truth

    config = _read_config(args)
    recording = inputs.open_input(args.input, args, config)
    options = score.truth_options(args)

    # Wrong truth should fail now, not after a long run.
    extends_map = args.map and Path(args.map).exists()
    if not extends_map:
        stamps_ns = [frame.stamp_ns for frame in recording.frames()]
        load_truth(args.truth, stamps_ns, recording.path, options)

    _run(args, config, recording)
    metrics = evaluate_run(args.out, args.truth, options, recording)
    return score.finish(metrics, args)


def _read_config(args: argparse.Namespace) -> "Config":
    for assignment in args.p:
        name, _, _ = assignment.partition(":=")
        if name.strip() in _MAP_PARAMETERS:
            raise ConfigError(
                "on the command line, give the map with --map, and relocalize with `vpr localize`"
            )
    if args.poses and not args.map:
        raise ConfigError("--poses needs --map")

    is_localizing = args.command == "localize"
    fixed = {"store": ""} if args.command == "evaluate" else {}  # A trial is no part of the fleet.
    return inputs.read_config(args, map_path=args.map or "", localize_only=is_localizing, **fixed)


def _run(args: argparse.Namespace, config: "Config", recording: "Recording") -> None:
    from vpr_ros.core.libraries import tune_process
    from vpr_ros.loop_detector import LoopDetector
    from vpr_ros.tools.external_poses import external_pose_of, load_trajectory
    from vpr_ros.tools.offline import OfflineRun, check_usable

    # A wrong input, trajectory or output folder should fail now, not after a long run.
    check_usable(recording)
    trajectory = None
    if args.poses:
        trajectory = load_trajectory(args.poses, args.poses_format, recording=recording)
    out = _output_folder(args, config)
    args.out.mkdir(parents=True, exist_ok=True)

    tune_process()
    with LoopDetector(**asdict(config)) as detector:
        detector.pipeline.external_pose = external_pose_of(trajectory) if trajectory else None
        run = OfflineRun(detector, args.batch, args.measurements)
        with inputs.with_progress(recording) as frames:
            run.feed(frames, recording.camera_count)
        notes = run.write(out, str(args.input), recording.notes)

        refusal = _store_poses(trajectory, run, notes) if trajectory else None
        if args.map:
            detector.optimize()  # Closing the detector would optimize only a small map.
        try:
            detector.close()
        except MapError as error:
            raise MapError(f"{error}; the closures are in {args.out}") from error

    for note in filter(None, [*notes, detector.map_warning]):
        print(f"Note: {note}", file=sys.stderr)
    print(f"{_summary(run)}; results in {args.out}")
    if run.outage:
        raise MapError(f"{run.outage}; the results end there")
    if refusal:
        raise InputError(
            f"{refusal}; the session is in the map, and `vpr map poses` can give it other poses"
        )


def _store_poses(
    trajectory: "Trajectory", run: "OfflineRun", notes: list[str]
) -> InputError | None:
    """Returns why they are refused, so that the run can still be finished."""
    from vpr_ros.tools.external_poses import PoseImport

    pose_import = PoseImport(run.detector.places.file)
    try:
        pose_import.trajectory(run.keyframes, trajectory, of_base=False)
    except InputError as error:
        return error
    notes += pose_import.notes
    return None


def _output_folder(args: argparse.Namespace, config: "Config") -> OutputFolder:
    """Refuses a folder in which a result would replace one of the files that the run reads."""
    truth = None if args.command == "detect" else args.truth
    sources = [args.input, args.map, args.poses, truth, *inputs.parameter_files_read(args, config)]
    return OutputFolder(args.out, RUN_FILES, sources)


def _summary(run: "OfflineRun") -> str:
    outcomes = Counter(frame.outcome for frame in run.files.frames)
    skipped = [name for name in outcomes if name in _SKIPPED_FOR_IMAGE]
    skipped += [name for name in _SKIPPED_FOR_STAMP if name in outcomes]

    counts = [
        f"{len(run.files.frames)} frames",
        f"{len(run.keyframes)} keyframes",
        f"{len(run.closures)} closures",
    ]
    if run.retractions:
        counts.append(f"{len(run.retractions)} of them retracted")
    counts += [f"{outcomes[name]} {name}" for name in skipped]
    return ", ".join(counts)
