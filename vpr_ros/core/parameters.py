"""Typed parameters.

One dataclass field serves ROS, the command line, YAML files and the reference page.
"""

import dataclasses
import difflib
import math
import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

import yaml

from vpr_ros.core import passwords, yaml_text
from vpr_ros.core.errors import ConfigError

T = TypeVar("T")

_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides")
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def parameter(
    default: T, description: str, limits: tuple[float, float] | None = None, choices: str = ""
) -> T:
    metadata = {"description": description, "limits": limits, "choices": choices.split()}
    return dataclasses.field(default=default, metadata=metadata)


def build(kind: type[T], values: Mapping[str, Any]) -> T:
    """Make a parameter dataclass, or raise a ConfigError that names the parameter at fault."""
    fields = {}
    for name, value in values.items():
        if not is_ros_own(name):
            fields[name] = checked(kind, name, value)
    return kind(**fields)


def is_ros_own(name: str) -> bool:
    return name.split(".")[0] in _ROS_OWN


def checked(kind: type, name: str, value: Any) -> Any:
    """The value as that parameter of `kind` holds it. Raises ConfigError."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    if name not in fields:
        close = difflib.get_close_matches(name, fields, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise ConfigError(f"unknown parameter {name!r}{hint}")

    value = _converted(fields[name], value)
    _check(fields[name], value)
    return value


def _converted(field: dataclasses.Field, value: Any) -> Any:
    """The value without a password, and in the field's type where YAML has guessed another."""
    kind: type = type(field.default)
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is str:
        return passwords.hide(value)
    if kind is str and type(value) is int:
        return str(value)  # a robot named 7
    if type(value) is bool and "yes" in field.metadata["choices"]:
        return "yes" if value else "no"  # YAML reads both words as booleans.
    return value


def _check(field: dataclasses.Field, value: Any) -> None:
    def refusal(wanted: str, given: str) -> ConfigError:
        return ConfigError(f"parameter {field.name} must be {wanted}, not {given}")

    kind: type = type(field.default)
    is_nan_or_infinite = isinstance(value, float) and not math.isfinite(value)
    if type(value) is not kind or is_nan_or_infinite:
        raise refusal(_TYPE_NAMES[kind], reprlib.repr(value))

    if field.metadata["limits"]:
        lowest, highest = field.metadata["limits"]
        if not lowest <= value <= highest:
            raise refusal(f"from {lowest} to {highest}", str(value))

    choices = field.metadata["choices"]
    if choices and value not in choices:
        raise refusal(f"one of {', '.join(choices)}", repr(value))


def read_assignment(text: str) -> tuple[str, Any]:
    """Split `name:=value`."""
    name, separator, value = text.partition(":=")
    if not separator:
        raise ConfigError(f"a parameter is written name:=value, not {text!r}")
    try:
        parsed = yaml_text.parse(value) if value else ""
    except ValueError as error:
        shown = reprlib.repr(value)
        raise ConfigError(f"parameter {name}: cannot read the value {shown}: {error}") from error
    return name.strip(), parsed


def to_yaml(parameters: Any, node: str) -> str:
    section = {"ros__parameters": dataclasses.asdict(parameters)}
    return yaml.safe_dump({f"/**/{node}": section}, sort_keys=False)


def to_markdown(kind: type) -> str:
    rows = ["| Parameter | Default | Allowed | Meaning |", "|---|---|---|---|"]
    for field in dataclasses.fields(kind):
        default = _default_cell(field.default)
        allowed = _allowed_cell(field)
        meaning = field.metadata["description"]
        rows.append(f"| `{field.name}` | {default} | {allowed} | {meaning} |")
    return "\n".join(rows)


def _default_cell(default: Any) -> str:
    if isinstance(default, bool):
        return "`true`" if default else "`false`"
    return "" if default == "" else f"`{default}`"


def _allowed_cell(field: dataclasses.Field) -> str:
    if field.metadata["limits"]:
        lowest, highest = field.metadata["limits"]
        return f"{lowest} to {highest}"
    return ", ".join(field.metadata["choices"])
