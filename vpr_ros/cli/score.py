"""`vpr score` and `vpr compare`, and the options that they share with `vpr evaluate`."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vpr_ros.cli.inputs import images_only, option_name
from vpr_ros.core.durations import NS_PER_S
from vpr_ros.core.errors import InputError

if TYPE_CHECKING:
    from vpr_ros.evaluation.options import TruthOptions
    from vpr_ros.io.options import Recording

_MAX_FRAMES = 10**6  # Each frame gets a stamp in memory, so a mistyped --frames must be refused.


@dataclass(frozen=True)
class _Option:
    name: str
    kind: type
    help: str

    def add_to(self, group: Any) -> None:
        metavar = "N" if self.kind is int else "X"
        group.add_argument(option_name(self.name), type=self.kind, metavar=metavar, help=self.help)


# Named as the fields of TruthOptions.
_TRUTH_OPTIONS = (
    _Option(
        "radius_m",
        float,
        "frames this near must be matched (default: 1, or 5 on a route wider than 100 m)",
    ),
    _Option(
        "heading_deg", float, "...if their orientations differ by no more than this (default: 30)"
    ),
    _Option(
        "soft_radius_m",
        float,
        "frames this near may be matched (default: 6 times the radius, or 5 times)",
    ),
    _Option(
        "soft_heading_deg",
        float,
        "...if their orientations differ by no more than this (default: 90, or 180)",
    ),
    _Option(
        "max_error_m",
        float,
        "a pose further off makes its closure false (default: limits.json beside the truth)",
    ),
    _Option("max_error_deg", float, "the same for rotation"),
    _Option("hard_frames", int, "same-index: frames this near must be matched (default: 2)"),
    _Option(
        "tolerance_frames",
        int,
        "matrices and same-index: frames this much further may be matched "
        "(default: 5; 0 for a matrix with vpr retrieve)",
    ),
    _Option(
        "exclude_recent_s",
        float,
        "a place seen this recently is no revisit (default: the run's value, or 30)",
    ),
    _Option("time_offset_s", float, "added to the stamps of the truth"),
)
# Named as the arguments of failed_thresholds.
_THRESHOLDS = (
    _Option("min_recall", float, "least recall, from 0 to 1"),
    _Option("max_false", int, "most false closures"),
    _Option("min_precision", float, "least precision, from 0 to 1"),
    _Option("max_trajectory_error_m", float, "largest RMS error of the optimized trajectory"),
    _Option("max_median_ms", float, "largest median time for a frame"),
)


def add_truth_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    truth = parser.add_argument_group("ground truth")
    truth.add_argument(
        "--truth",
        required=required,
        help="a trajectory, positions, pair list or loop matrix; "
        "a topic of the bag (/tf:PARENT:CHILD); same-index; or names (@east@north@.jpg)",
    )
    for option in _TRUTH_OPTIONS:
        option.add_to(truth)

    thresholds = parser.add_argument_group("thresholds (exit status 1 if one is missed)")
    for option in _THRESHOLDS:
        option.add_to(thresholds)

    _add_track_arguments(truth)
    truth.add_argument(
        "--ignore-altitude", action="store_true", help="leave out the truth's altitude, if noisy"
    )


def add_drive_truth_arguments(parser: argparse.ArgumentParser) -> None:
    """Those of `vpr localize`."""
    truth = parser.add_argument_group("ground truth")
    truth.add_argument("--truth", help="this drive's trajectory or topic; writes report.html")
    truth.add_argument(
        "--time-offset-s", type=float, default=0.0, metavar="X", help="added to its stamps"
    )
    _add_track_arguments(truth)


def _add_track_arguments(truth: Any) -> None:
    truth.add_argument(
        "--truth-to-camera",
        type=float,
        nargs=7,
        metavar=("X", "Y", "Z", "QX", "QY", "QZ", "QW"),
        help="the pose of the camera's optical frame in the frame that the truth tracks",
    )
    truth.add_argument(
        "--truth-format",
        metavar="NAME",
        help="such as tum, vins, colmap, stamp-latlonalt or pairs (default: the one that fits)",
    )
    truth.add_argument(
        "--quaternion-order",
        choices=("wxyz", "xyzw"),
        help="of a trajectory without a header (default: its format's own)",
    )


def truth_options(args: argparse.Namespace) -> "TruthOptions":
    """Also checks the thresholds, so that a wrong one fails before the run."""
    from vpr_ros.evaluation.options import TruthOptions

    for name in ("min_recall", "min_precision"):
        share = getattr(args, name, None)
        if share is not None and not 0 <= share <= 1:
            raise InputError(f"{option_name(name)} is a share from 0 to 1, not {share:g}")

    values = {option.name: getattr(args, option.name, None) for option in _TRUTH_OPTIONS}
    given = {name: value for name, value in values.items() if value is not None}
    truth_T_camera = tuple(args.truth_to_camera) if args.truth_to_camera else None
    return TruthOptions(
        **given,
        truth_T_camera=truth_T_camera,
        truth_format=args.truth_format,
        quaternion_order=args.quaternion_order,
        ignore_altitude=getattr(args, "ignore_altitude", False),
    )


def refuse_thresholds(args: argparse.Namespace) -> None:
    """For a run without truth, which must not seem to have met them."""
    for option in _THRESHOLDS:
        if getattr(args, option.name) is not None:
            raise InputError(f"{option_name(option.name)} needs --truth")


def finish(metrics: dict[str, Any], args: argparse.Namespace) -> int:
    """Print the summary, and return the exit status."""
    from vpr_ros.evaluation.summaries import failed_thresholds, summary

    print(summary(metrics))

    thresholds = {option.name: getattr(args, option.name) for option in _THRESHOLDS}
    failures = failed_thresholds(metrics, **thresholds)
    for failure in failures:
        print(f"Threshold missed: {failure}", file=sys.stderr)
    return 1 if failures else 0


def register(subparsers: Any) -> None:
    _register_score(subparsers)
    _register_compare(subparsers)


def _register_score(subparsers: Any) -> None:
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
        "--fps",
        type=float,
        help="rate of the images (default: by the stamps in their names, or else 1)",
    )
    score.add_argument(
        "--two-sets", action="store_true", help="a square matrix is database (rows) against queries"
    )
    add_truth_arguments(score)
    score.set_defaults(run=_score)


def _register_compare(subparsers: Any) -> None:
    text = "put several scored runs in one table and on one page, with their mean, best and worst"
    compare = subparsers.add_parser("compare", help=text, description=text)
    compare.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="a run folder, or its metrics.json"
    )
    compare.add_argument(
        "--out", type=Path, metavar="PAGE.html", help="also write a page that overlays their curves"
    )
    compare.set_defaults(run=_compare)


def _score(args: argparse.Namespace) -> int:
    from vpr_ros.evaluation.evaluate import evaluate
    from vpr_ros.evaluation.foreign import read_foreign
    from vpr_ros.evaluation.image_sets import sets_of
    from vpr_ros.evaluation.retrieval_files import is_retrieval, read_retrieval
    from vpr_ros.evaluation.run import read_run
    from vpr_ros.io.output_folder import SCORE_FILES, OutputFolder

    options = truth_options(args)
    recording = _open_images(args)
    is_run_folder = args.results.is_dir()

    out = None
    if args.out or is_run_folder:
        sources = [args.results, args.truth, args.input]
        out = OutputFolder(args.out or args.results, SCORE_FILES, sources)

    database = None
    if is_run_folder and is_retrieval(args.results):
        if args.input:
            raise InputError(f"{args.results} names its own images, so it takes no --input")
        run = read_retrieval(args.results)
        paths = (Path(run.info["database"]), Path(run.info["input"]))
        sets = sets_of(run.frames, *paths, images_only(run.info.get("image_topics", [])))
        database = sets.database
        recording = sets.queries
    elif is_run_folder:
        run = read_run(args.results)
    else:
        stamps_ns = _stamps_ns(args, recording)
        run = read_foreign(args.results, args.truth, stamps_ns, args.fps or 1.0, args.two_sets)
    metrics = evaluate(run, args.truth, options, recording, out, database)
    return finish(metrics, args)


def _open_images(args: argparse.Namespace) -> "Recording | None":
    """The recording of --input, without the other streams, which scoring does not need.

    --fps is checked even without --input, since it then spaces the stamps.
    """
    from vpr_ros.io.recording import open_recording

    options = images_only(args.image_topic, args.fps)
    return open_recording(args.input, options) if args.input else None


def _stamps_ns(args: argparse.Namespace, recording: "Recording | None") -> list[int] | None:
    """The stamps of the images that another system saw, if --input or --frames tells them."""
    if recording:
        return [frame.stamp_ns for frame in recording.frames()]
    if args.frames is None:
        return None
    if not 0 < args.frames <= _MAX_FRAMES:
        raise InputError(f"--frames must be from 1 to {_MAX_FRAMES:,}")
    fps = args.fps or 1.0
    return [round(number * NS_PER_S / fps) for number in range(args.frames)]


def _compare(args: argparse.Namespace) -> int:
    compare_runs(args.runs, args.out)
    return 0


def compare_runs(paths: list[Path], page: Path | None) -> None:
    """Print the tables, and write the page if one is named."""
    from vpr_ros.evaluation import comparison

    runs = [comparison.read_scored(path) for path in paths]
    print(comparison.as_text(runs))
    if page:
        from vpr_ros.evaluation.pages.comparison_page import (
            write_page,  # Matplotlib is slow to import
        )

        print(f"Page: {write_page(runs, page)}")
