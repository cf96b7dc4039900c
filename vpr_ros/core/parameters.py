"""Typed parameters: one dataclass field serves ROS, the command line, YAML files and the reference page."""

import dataclasses
import difflib
import math
import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

import yaml

from vpr_ros.core import yaml_text
from vpr_ros.core.errors import ConfigError

T = TypeVar("T")

_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides")


def parameter(
    default: T, description: str, limits: tuple[float, float] | None = None, choices: str = ""
) -> T:
    metadata = {"description": description, "limits": limits, "choices": choices.split()}
    return dataclasses.field(default=default, metadata=metadata)


def build(kind: type[T], values: Mapping[str, Any]) -> T:
    """Make a parameter dataclass, or raise a ConfigError that names the parameter at fault."""
    return kind(
        **{
            name: checked(kind, name, value)
            for name, value in values.items()
            if not is_ros_own(name)
        }
    )


def is_ros_own(name: str) -> bool:
    return name.split(".")[0] in _ROS_OWN


def checked(kind: type, name: str, value: Any) -> Any:
    """The value as that parameter of `kind` holds it. Raises ConfigError."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    if name not in fields:
        close = difflib.get_close_matches(name, fields, 1)
        raise ConfigError(
            f"unknown parameter {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")
        )
    return _check(fields[name], value)


def _check(field: dataclasses.Field, value: Any) -> Any:
    kind: type = type(field.default)
    limits, choices = field.metadata["limits"], field.metadata["choices"]
    if kind is float and type(value) is int:
        value = float(value)
    if kind is str and type(value) is int:
        value = str(value)  # a robot named 7
    if type(value) is bool and "yes" in choices:
        value = "yes" if value else "no"  # YAML reads both words as booleans
    if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
        wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}[
            kind
        ]
        raise ConfigError(f"parameter {field.name} must be {wanted}, not {reprlib.repr(value)}")
    if limits and not limits[0] <= value <= limits[1]:
        raise ConfigError(
            f"parameter {field.name} must be from {limits[0]} to {limits[1]}, not {value}"
        )
    if choices and value not in choices:
        raise ConfigError(
            f"parameter {field.name} must be one of {', '.join(choices)}, not {value!r}"
        )
    return value


def read_assignment(text: str) -> tuple[str, Any]:
    """Split `name:=value`."""
    name, separator, value = text.partition(":=")
    if not separator:
        raise ConfigError(f"a parameter is written name:=value, not {text!r}")
    try:
        return name.strip(), yaml_text.parse(value) if value else ""
    except ValueError as error:
        raise ConfigError(
            f"parameter {name}: cannot read the value {reprlib.repr(value)}: {error}"
        ) from error


def to_yaml(parameters: Any, node: str) -> str:
    return yaml.safe_dump(
        {f"/**/{node}": {"ros__parameters": dataclasses.asdict(parameters)}}, sort_keys=False
    )


def to_markdown(kind: type) -> str:
    rows = ["| Parameter | Default | Allowed | Meaning |", "|---|---|---|---|"]
    for field in dataclasses.fields(kind):
        limits, choices = field.metadata["limits"], field.metadata["choices"]
        allowed = f"{limits[0]} to {limits[1]}" if limits else ", ".join(choices)
        default = str(field.default).lower() if isinstance(field.default, bool) else field.default
        shown = f"`{default}`" if default != "" else ""
        rows.append(f"| `{field.name}` | {shown} | {allowed} | {field.metadata['description']} |")
    return "\n".join(rows)
