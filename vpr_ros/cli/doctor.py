"""`vpr doctor`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vpr_ros.cli import inputs

if TYPE_CHECKING:
    from vpr_ros.tools.doctor import Finding

# About ten seconds' work, and enough for most routes to have had some turns.
_MAX_KEYFRAMES = 400
_SOUND = {
    "calibration": "the calibration fits the images",
    "depth": "depth fits the images",
    "scale": "depth and odometry have the same scale",
    "mounting": "odometry moves along the camera's axes",
    "time": "odometry keeps time with the images",
}


def register(subparsers: Any) -> None:
    text = "check the installation, weights, GPU, NumPy and DDS settings, or an input's sensors"
    parser = subparsers.add_parser("doctor", help=text, description=text)
    parser.add_argument(
        "input",
        type=Path,
        nargs="?",
        metavar="INPUT",
        help="check that its calibration, depth and odometry agree, instead of the installation",
    )
    inputs.add_input_arguments(parser)
    inputs.add_parameter_arguments(parser)
    parser.set_defaults(run=_doctor)


def _doctor(args: argparse.Namespace) -> int:
    return _check_input(args) if args.input else _check_installation(args)


def _check_input(args: argparse.Namespace) -> int:
    from vpr_ros.core.libraries import tune_process
    from vpr_ros.tools.offline import check_usable
    from vpr_ros.tools.sensor_check import check_sensors

    config = inputs.read_config(args)
    recording = inputs.open_input(args.input, args, config)
    check_usable(recording)
    tune_process()
    report = check_sensors(recording, config, _MAX_KEYFRAMES if args.end is None else None)

    rest = "; --start and --end choose others" if report.is_cut_short else ""
    print(f"Looked at {report.keyframe_count} keyframes{rest}")
    for note in report.notes + [fault.note for fault in report.faults]:
        print(f"Note: {note}")
    if report.faults:
        return 1

    ruled_out = {kind.value for kind in report.ruled_out}
    for kind, text in _SOUND.items():
        print(f"ok   {text}" if kind in ruled_out else f"?    these cannot show whether {text}")
    return 0


def _check_installation(args: argparse.Namespace) -> int:
    from vpr_ros.tools.doctor import check_compiling, check_libraries, check_ros, check_weights

    findings = check_libraries()
    if not _has_failure(findings):
        config = inputs.read_config(args)
        findings += check_compiling() + check_weights(config)
    findings += check_ros()

    for finding in findings:
        print(f"{finding.level:5}{finding.text}")
        if finding.remedy:
            print(f"     To mend: {finding.remedy}")
    return 1 if _has_failure(findings) else 0


def _has_failure(findings: list["Finding"]) -> bool:
    return any(finding.level == "FAIL" for finding in findings)
