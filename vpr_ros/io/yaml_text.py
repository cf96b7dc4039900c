"""Reads YAML as ROS does, within limits: no file can exhaust the stack or expand without end."""

import re
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 1_000_000  # Nav2's parameter file has 15,000.
MAX_DEPTH = 50
MAX_VALUES = 200_000  # counting the values behind an alias each time that it is used


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._depth = 0
        # Of each node that has been read to its end, with its aliases expanded:
        self._sizes: dict[yaml.Node, int] = {}
        self._heights: dict[yaml.Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if self._depth >= MAX_DEPTH:
            raise _refusal(f"it is nested more than {MAX_DEPTH} levels deep", event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1

        if not isinstance(event, yaml.AliasEvent):
            children = _children(node)
            self._sizes[node] = 1 + sum(self._sizes[child] for child in children)
            self._heights[node] = 1 + max((self._heights[child] for child in children), default=0)
        if node not in self._sizes:
            raise _refusal(f"the alias *{event.anchor} refers to itself", event)
        if self._sizes[node] > MAX_VALUES:
            raise _refusal(f"it expands to more than {MAX_VALUES:,} values", event)
        if self._heights[node] > MAX_DEPTH:
            raise _refusal(f"its aliases are nested more than {MAX_DEPTH} levels deep", event)
        return node

    def flatten_mapping(self, node: Any) -> None:
        """ROS reads both of two mappings with the same key, as when two files with `/**:` have been joined."""
        earlier: dict[str, Any] = {}
        for number, (key, value) in enumerate(node.value):
            if isinstance(key, yaml.ScalarNode) and isinstance(value, yaml.MappingNode) and key.value != "<<":
                if key.value in earlier:
                    value = yaml.MappingNode(value.tag, earlier[key.value].value + value.value)
                    node.value[number] = (key, value)
                earlier[key.value] = value
        super().flatten_mapping(node)

    def construct_untagged(self, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node)
        return self.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else self.construct_scalar(node)


# ROS passes over tags, such as the one that launch writes before a list. To it, 1e3 is a number and 2025-01-31 text.
_Loader.add_constructor(None, _Loader.construct_untagged)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d.]+[eE][-+]?\d+$"), None)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", yaml.SafeLoader.construct_yaml_str)


def parse(text: str | bytes) -> Any:
    """Raises ValueError, with the cause in one line."""
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error


def read(path: Path) -> Any:
    """Like `parse`. Also takes the first line that OpenCV writes, which is not valid YAML."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
    return parse(data.replace(b"%YAML:1.0", b"", 1))


def _children(node: Any) -> list[Any]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _refusal(cause: str, event: Any) -> ValueError:
    return ValueError(f"{cause}, at line {event.start_mark.line + 1}")
