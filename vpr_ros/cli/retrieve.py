"""`vpr retrieve`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vpr_ros.cli import inputs, score
from vpr_ros.core.errors import InputError
from vpr_ros.io.folders.file_names import names_hold_positions
from vpr_ros.io.output_folder import RUN_FILES, SCORE_FILES, OutputFolder
from vpr_ros.retrieval.method import DEFAULT, STEPS, Method

if TYPE_CHECKING:
    from vpr_ros.config import Config
    from vpr_ros.evaluation.frames import Frames
    from vpr_ros.evaluation.image_sets import ImageSets

_MAX_THRESHOLD = 1e9  # beyond any similarity


def register(subparsers: Any) -> None:
    text = "find each query image's place in a database of images, in any order"
    steps = [
        f"  {name + ('N' if step.size else ''):13}{step.text}"
        + (f" (N = {step.size})" if step.size else "")
        for name, step in STEPS.items()
    ]
    parser = subparsers.add_parser(
        "retrieve",
        help=text,
        description=text,
        epilog="\n".join(["the steps of a method, in the order in which they run:", *steps]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for name in ("--database", "--queries"):
        parser.add_argument(
            name, type=Path, required=True, metavar="INPUT", help="images, a bag or a video"
        )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="folder for the results"
    )
    parser.add_argument(
        "--method",
        action="append",
        default=[],
        metavar="STEP+STEP",
        help=f"repeat it to compare several, each in a folder of its own (default: {DEFAULT})",
    )
    parser.add_argument(
        "--threshold", type=float, help="the least similarity of a match (default: automatic)"
    )
    parser.add_argument("--image-topic", default="", metavar="TOPIC", help="of the bags")
    score.add_truth_arguments(parser, required=False)
    inputs.add_parameter_arguments(parser)
    parser.set_defaults(run=_retrieve)


def _retrieve(args: argparse.Namespace) -> int:
    from vpr_ros.core import parameters
    from vpr_ros.core.libraries import tune_process
    from vpr_ros.evaluation.image_sets import open_sets
    from vpr_ros.evaluation.pages.comparison_page import PAGE_NAME
    from vpr_ros.evaluation.retrieval_files import write_retrieval
    from vpr_ros.evaluation.truth.loading import truth_for
    from vpr_ros.tools.retrieve import Retriever

    # Whatever is wrong should fail now, not after a long run.
    config = inputs.read_config(args, map_path="", store="", localize_only=False)
    methods = _methods(args, config)
    options = score.truth_options(args)
    image_topics = [args.image_topic] if args.image_topic else []
    sets = open_sets(args.database, args.queries, inputs.images_only(image_topics))
    for method in methods:
        method.check_fits(len(sets.frames.database), len(sets.frames.queries))
    truth = _truth(args, sets.frames)
    if truth:
        truth_for(truth, sets.frames, args.queries, options, database_path=args.database)

    folders = [args.out / str(method) for method in methods] if len(methods) > 1 else [args.out]
    outs = [OutputFolder(folder, RUN_FILES, _files_read(args, config)) for folder in folders]
    stale_names = [PAGE_NAME] if args.out in folders else [PAGE_NAME, *RUN_FILES]
    stale = OutputFolder(args.out, stale_names, _files_read(args, config))

    tune_process()
    retriever = Retriever(sets, methods, config, inputs.with_progress)
    status = 0
    for method, out in zip(methods, outs, strict=True):
        retrieved = retriever.retrieve(method, args.threshold)
        info = retriever.info | {"method": _name(method, config), "image_topics": image_topics}
        with out.replacing() as folder:
            write_retrieval(folder, retrieved, parameters.to_yaml(config, inputs.NODE_NAME), info)
        print(
            f"{method}: {len(sets.frames.queries)} queries, {len(sets.frames.database)} database "
            f"images, {retrieved.is_closure.sum()} closures; results in {out.path}"
        )
        status |= _report(out.path, sets, truth, args)

    with stale.replacing():
        pass  # An earlier run's page or results must not pass for this one's.
    if truth and len(methods) > 1:
        score.compare_runs([out.path for out in outs], args.out / PAGE_NAME)
    if not truth:
        for note in [*retriever.info["notes"], "nothing is scored, as there is no --truth"]:
            print(f"Note: {note}", file=sys.stderr)
    return status


def _report(folder: Path, sets: "ImageSets", truth: str | None, args: argparse.Namespace) -> int:
    """Scores one method's results if there is truth. Returns the exit status."""
    from vpr_ros.evaluation.evaluate import evaluate, report_without_truth
    from vpr_ros.evaluation.retrieval_files import read_retrieval

    run = read_retrieval(folder)
    scores = OutputFolder(folder, SCORE_FILES)
    if not truth:
        print(f"Report: {report_without_truth(run, sets, scores)}")
        return 0
    metrics = evaluate(run, truth, score.truth_options(args), sets.queries, scores, sets.database)
    return score.finish(metrics, args)


def _methods(args: argparse.Namespace, config: "Config") -> list[Method]:
    if args.threshold is not None and not abs(args.threshold) <= _MAX_THRESHOLD:
        raise InputError(
            f"--threshold must be a number within ±{_MAX_THRESHOLD:g}, not {args.threshold}"
        )
    by_name = {str(method): method for method in map(Method.parse, args.method)}
    return list(by_name.values()) or [Method.default(config.global_descriptor)]


def _name(method: Method, config: "Config") -> str:
    """Two models must not pass for one method."""
    return f"{method} ({config.global_descriptor})" if "plugin" in method else str(method)


def _truth(args: argparse.Namespace, frames: "Frames") -> str | None:
    if args.truth:
        return str(args.truth)
    if names_hold_positions(frames.all_names):
        return "names"
    score.refuse_thresholds(args)
    return None


def _files_read(args: argparse.Namespace, config: "Config") -> list[Path | str]:
    return [args.truth, *inputs.parameter_files_read(args, config)]
