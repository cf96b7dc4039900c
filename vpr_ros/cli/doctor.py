"""`vpr doctor`."""

import argparse
from typing import TYPE_CHECKING, Any

from vpr_ros.cli import inputs

if TYPE_CHECKING:
    from vpr_ros.apps.doctor import Finding


def register(subparsers: Any) -> None:
    text = "check the installation, weights, GPU, NumPy and DDS settings"
    parser = subparsers.add_parser("doctor", help=text, description=text)
    inputs.add_parameter_arguments(parser)
    parser.set_defaults(run=_doctor)


def _doctor(args: argparse.Namespace) -> int:
    from vpr_ros.apps.doctor import check_libraries, check_ros, check_weights

    findings = check_libraries()
    if not _has_failure(findings):
        findings += check_weights(inputs.read_config(args))
    findings += check_ros()

    for finding in findings:
        print(f"{finding.level:5}{finding.text}")
        if finding.remedy:
            print(f"     To mend: {finding.remedy}")
    return 1 if _has_failure(findings) else 0


def _has_failure(findings: list["Finding"]) -> bool:
    return any(finding.level == "FAIL" for finding in findings)
