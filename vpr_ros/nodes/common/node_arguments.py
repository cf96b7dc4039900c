"""The parameters on a node's command line. It needs no ROS."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vpr_ros.core import parameter_files, parameters
from vpr_ros.core.errors import ConfigError
from vpr_ros.core.parameter_files import Setting

# launch_ros writes one node's own parameters to a file of this name. They stand under `/**` if the
# node has no full name.
_LAUNCH_FILE_PREFIX = "launch_params_"


def settings(arguments: Sequence[str], node: str) -> list[Setting]:
    """What `--params-file` and `-p` give to the node with this full name, in their order."""
    _, _, short_name = node.rpartition("/")
    found = []
    for option, text in itertools.pairwise(arguments):
        if option == "--params-file":
            found += _file_settings(Path(text), node)
        elif option in ("-p", "--param"):
            target, value = parameters.read_assignment(text)
            owner, _, name = target.rpartition(":")  # -p node:name:=value
            if owner in ("", short_name):
                found.append(Setting(name, value, is_shared=False))
    return found


def _file_settings(path: Path, node: str) -> list[Setting]:
    in_file = parameter_files.read_settings(path, node)
    if path.name.startswith(_LAUNCH_FILE_PREFIX):
        return [replace(setting, is_shared=False) for setting in in_file]
    return in_file


def check_files(arguments: Sequence[str]) -> None:
    """Refuse a malformed file before ROS reads it: its parser has no limits and names no cause."""
    try:
        settings(arguments, "/")
    except OSError as error:
        raise ConfigError(
            f"cannot read the parameter file {error.filename}: {error.strerror}"
        ) from error
