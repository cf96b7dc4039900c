"""ROS 2 parameter files, which usually serve all the nodes of a robot."""

import dataclasses
import difflib
import itertools
import logging
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path
from typing import Any

from vpr_ros.core import parameters, passwords, yaml_text
from vpr_ros.core.calibration_kinds import CALIBRATION_KINDS
from vpr_ros.core.errors import ConfigError

# An unknown name this like one of ours is worth a warning, even among other nodes' settings.
_TYPO_LIKENESS = 0.8
# Names of ours that drivers and other SLAM systems use too.
_COMMON_NAMES = frozenset(
    {
        "device",
        "precision",
        "threads",
        "queue_size",
        "robot",
        "rectified",
        "image_transport",
        "depth_transport",
        "max_features",
        "min_inliers",
        "mask",
        "calibration",
        "planar",
        "depth_scale",
        "weights",
        "vocabulary",
        "map_path",
        "store",
        "rate",
        "options",
        "out",
    }
)
# What Nav2, object detectors and ORB-SLAM give under those names.
_FOREIGN_SUFFIXES = {
    "mask": (".yaml", ".yml"),
    "weights": (".pt", ".pth", ".onnx", ".engine"),
    "vocabulary": (".txt", ".bin", ".fbow"),
    "map_path": (".yaml", ".yml", ".pgm", ".pcd", ".posegraph"),
}
# In a pattern of node names, `*` stands for one part of a name, and `**` for any number of parts.
_WILDCARDS = {"*": r"/\w+", "**": r"(/\w+)*"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setting:
    name: str
    value: Any
    is_shared: bool  # given to every node, as under `/**:`, and not to this one by its name


def read_file(path: Path, kind: type, node: str) -> dict[str, Any]:
    """The values that a file gives to `node`, whose parameters are the fields of `kind`."""
    sections = _sections_for(path, node)
    if not sections:
        raise ConfigError(f"{path} has no 'ros__parameters:' mapping under '{node}:' or '/**:'")
    return own_values(kind, itertools.chain.from_iterable(sections))


def read_settings(path: Path, node: str) -> list[Setting]:
    """The settings for `node`, in the file's order.

    `node` is a full name such as /robot/loop_closure_node, or a bare one for any namespace.
    """
    sections = _sections_for(path, node)
    return list(itertools.chain.from_iterable(sections))


def own_values(kind: type, settings: Iterable[Setting]) -> dict[str, Any]:
    """The last value of each name, without shared settings that are evidently another node's."""
    return {setting.name: setting.value for setting in settings if not _is_foreign(kind, setting)}


def check_shared(kind: type, name: str, value: Any) -> None:
    """Check a value that was not addressed to us.

    Raises ConfigError if it does not fit, or names another program's file.
    """
    parameters.checked(kind, name, value)
    path = Path(expanduser(str(value)))
    is_our_vocabulary = name == "vocabulary" and zipfile.is_zipfile(path)
    if path.suffix in _FOREIGN_SUFFIXES.get(name, ()) and not is_our_vocabulary:
        raise ConfigError(f"parameter {name} takes no {path.suffix} file, such as {value}")
    if name == "store" and value and not passwords.is_store(str(value)):
        raise ConfigError("parameter store must start with postgresql://")
    if name == "depth_scale" and value > 1:
        raise ConfigError(f"parameter depth_scale is in metres a unit, and {value} looks inverted")
    if name == "calibration" and value and not _is_camera_file(path):
        raise ConfigError(f"parameter calibration takes a camera's file, and {value} is none")


def _is_camera_file(path: Path) -> bool:
    try:
        values = yaml_text.read_documents(path)[0]
        return any(name in values for name in CALIBRATION_KINDS)
    except (IndexError, OSError, TypeError, ValueError):
        return False


def _is_foreign(kind: type, setting: Setting) -> bool:
    names = [field.name for field in dataclasses.fields(kind)]
    is_surely_ours = setting.name in names and setting.name not in _COMMON_NAMES
    if not setting.is_shared or is_surely_ours or parameters.is_ros_own(setting.name):
        return False
    try:
        check_shared(kind, setting.name, setting.value)
    except ConfigError as error:
        if difflib.get_close_matches(setting.name, names, n=1, cutoff=_TYPO_LIKENESS):
            _log.warning(
                "a setting for all nodes is taken to be another node's, and ignored: %s", error
            )
        return True
    return False


def _sections_for(path: Path, node: str) -> list[list[Setting]]:
    try:
        documents = yaml_text.read_documents(path)
    except ValueError as error:
        raise ConfigError(f"{path} is not usable YAML: {error}") from error

    sections = []
    for document in documents:
        for pattern, values in _sections(document, ""):
            if not _matches(pattern, node):
                continue
            if not isinstance(values, dict):
                place = f"the 'ros__parameters:' of '{pattern}:'"
                raise ConfigError(f"{path} has no mapping in {place}")
            settings = _settings(values, "", is_shared=pattern.endswith("*"))
            sections.append(list(settings))
    return sections


def _sections(entry: Any, pattern: str) -> Iterator[tuple[str, Any]]:
    """Each `ros__parameters`, with the keys above it joined to a pattern of node names."""
    if not isinstance(entry, dict):
        return
    for key, child in entry.items():
        if key == "ros__parameters":
            yield pattern, child or {}
        else:
            part = str(key).strip("/")
            yield from _sections(child, f"{pattern}/{part}")


def _settings(values: dict[Any, Any], prefix: str, is_shared: bool) -> Iterator[Setting]:
    """As in ROS, the names of nested mappings are joined with dots."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{key}.", is_shared)
        else:
            yield Setting(f"{prefix}{key}", value, is_shared)


def _matches(pattern: str, node: str) -> bool:
    parts = pattern.split("/")[1:]
    is_in_any_namespace = not node.startswith("/")
    if is_in_any_namespace:
        return bool(parts) and parts[-1] in (node, *_WILDCARDS)

    expression = ""
    for part in parts:
        expression += _WILDCARDS.get(part, f"/{re.escape(part)}")
    return re.fullmatch(expression, node) is not None
