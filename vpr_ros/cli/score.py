"""`vpr score` and `vpr compare`, and the options that they share with `vpr evaluate`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vpr_ros.core.errors import InputError

if TYPE_CHECKING:
    from vpr_ros.evaluation import TruthOptions

_MAX_FRAMES = 10**6
_TRUTH_OPTIONS = {
    "radius_m": (
        float,
        "frames this near must be matched (default: 1, or 5 on a route wider than 100 m)",
    ),
    "heading_deg": (float, "...if their orientations differ by no more than this (default: 30)"),
    "soft_radius_m": (
        float,
        "frames this near may be matched (default: 6 times the radius, or 5 times)",
    ),
    "soft_heading_deg": (
        float,
        "...if their orientations differ by no more than this (default: 90, or 180)",
    ),
    "max_error_m": (
        float,
        "a pose further off makes its closure false (default: limits.json beside the truth)",
    ),
    "max_error_deg": (float, "the same for rotation"),
    "hard_frames": (int, "same-index: frames this near must be matched (default: 2)"),
    "tolerance_frames": (
        int,
        "matrices and same-index: frames this much further may be matched (default: 5)",
    ),
    "exclude_recent_s": (
        float,
        "a place seen this recently is no revisit (default: the run's value, or 30)",
    ),
    "time_offset_s": (float, "added to the stamps of the truth"),
}
_THRESHOLDS = {
    "min_recall": (float, "least recall, from 0 to 1"),
    "max_false": (int, "most false closures"),
    "min_precision": (float, "least precision, from 0 to 1"),
    "max_trajectory_error_m": (float, "largest RMS error of the optimized trajectory"),
    "max_median_ms": (float, "largest median time for a frame"),
}


def add_truth_arguments(parser: argparse.ArgumentParser) -> None:
    truth = parser.add_argument_group("ground truth")
    truth.add_argument(
        "--truth",
        required=True,
        help="a trajectory, positions, pair list or loop matrix; a topic of the bag (/tf:PARENT:CHILD); or same-index",
    )
    thresholds = parser.add_argument_group("thresholds (exit status 1 if one is missed)")
    for group, options in ((truth, _TRUTH_OPTIONS), (thresholds, _THRESHOLDS)):
        for name, (kind, text) in options.items():
            group.add_argument(
                f"--{name.replace('_', '-')}",
                type=kind,
                metavar="N" if kind is int else "X",
                help=text,
            )
    truth.add_argument(
        "--truth-to-camera",
        type=float,
        nargs=7,
        metavar=("X", "Y", "Z", "QX", "QY", "QZ", "QW"),
        help="the pose of the camera's optical frame in the frame that the truth tracks",
    )


def truth_options(args: argparse.Namespace) -> "TruthOptions":
    from vpr_ros.evaluation import TruthOptions

    for name in ("min_recall", "min_precision"):
        if not 0 <= (getattr(args, name) or 0) <= 1:
            raise InputError(
                f"--{name.replace('_', '-')} is a share from 0 to 1, not {getattr(args, name):g}"
            )
    given = {name: value for name in _TRUTH_OPTIONS if (value := getattr(args, name)) is not None}
    return TruthOptions(
        **given, truth_T_camera=tuple(args.truth_to_camera) if args.truth_to_camera else None
    )


def finish(metrics: dict[str, Any], args: argparse.Namespace) -> int:
    """Print the summary, and return the exit status."""
    from vpr_ros.evaluation import failed_thresholds, summary

    print(summary(metrics))
    failures = failed_thresholds(metrics, **{name: getattr(args, name) for name in _THRESHOLDS})
    for failure in failures:
        print(f"Threshold missed: {failure}", file=sys.stderr)
    return 1 if failures else 0


def register(subparsers: Any) -> None:
    text = "score a finished run, or another system's closures or similarity matrix"
    score = subparsers.add_parser("score", help=text, description=text)
    score.add_argument(
        "results", type=Path, help="a run folder, a list of closures, or a similarity matrix"
    )
    score.add_argument(
        "--out", type=Path, help="folder for metrics.json and report.html (default: the run folder)"
    )
    score.add_argument(
        "--input", type=Path, help="the recording, for the stamps and the report's images"
    )
    score.add_argument(
        "--image-topic", action="append", default=[], help="the image topic of --input"
    )
    score.add_argument(
        "--frames", type=int, metavar="N", help="without --input: how many images there were"
    )
    score.add_argument(
        "--fps", type=float, default=1.0, help="the rate of images that have no stamps (default: 1)"
    )
    score.add_argument(
        "--two-sets", action="store_true", help="a square matrix is database (rows) against queries"
    )
    add_truth_arguments(score)
    score.set_defaults(run=_score)

    text = "put several scored runs in one table, with their mean, best and worst"
    compare = subparsers.add_parser("compare", help=text, description=text)
    compare.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="a run folder, or its metrics.json"
    )
    compare.set_defaults(run=_compare)


def _score(args: argparse.Namespace) -> int:
    from vpr_ros.evaluation.evaluate import evaluate
    from vpr_ros.evaluation.foreign import read_foreign
    from vpr_ros.evaluation.run import read_run
    from vpr_ros.io.output_folder import SCORE_FILES, OutputFolder
    from vpr_ros.io.recording import InputOptions, open_recording

    options = truth_options(args)
    unused: dict[str, Any] = {
        f"{role}_topic": "none" for role in ("camera_info", "depth", "right", "odom", "fix")
    }
    reading = InputOptions(image_topics=tuple(args.image_topic), fps=args.fps, **unused)
    recording = open_recording(args.input, reading) if args.input else None
    folder = args.out or (args.results if args.results.is_dir() else None)
    out = (
        OutputFolder(folder, SCORE_FILES, [args.results, args.truth, args.input])
        if folder
        else None
    )
    if args.results.is_dir():
        return finish(evaluate(read_run(args.results), args.truth, options, recording, out), args)
    stamps = None
    if recording:
        stamps = [frame.stamp_ns for frame in recording.frames()]
    elif args.frames is not None:
        if not 0 < args.frames <= _MAX_FRAMES:
            raise InputError(f"--frames must be from 1 to {_MAX_FRAMES:,}")
        stamps = [round(i * 1e9 / args.fps) for i in range(args.frames)]
    run = read_foreign(args.results, args.truth, stamps, args.fps, args.two_sets)
    return finish(evaluate(run, args.truth, options, recording, out), args)


def _compare(args: argparse.Namespace) -> int:
    from vpr_ros.evaluation.summaries import comparison

    print(comparison(args.runs))
    return 0
