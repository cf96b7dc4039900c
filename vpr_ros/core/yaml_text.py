"""Reads YAML as ROS does, within limits: no file can exhaust the stack or expand without end."""

import itertools
import re
from pathlib import Path
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.constructor import SafeConstructor
from yaml.cyaml import CParser
from yaml.resolver import Resolver

MAX_BYTES = 1_000_000  # Nav2's parameter file has 15,000.
MAX_DEPTH = 50  # far beyond any parameter file, and well within Python's recursion limit
MAX_VALUES = 200_000  # counting the values behind an alias each time that it is used

_OPENCV_LINE = re.compile(rb"%YAML[: ]1\.0")
_TIGHT_KEY = re.compile(rb"^ *[\w.]+:(?=\S)", re.MULTILINE)


class _Loader(Composer, CParser, SafeConstructor, Resolver):
    """libyaml's parser, which is ROS's too.

    PyYAML's own refuses more, such as a tab before a comment.
    """

    def __init__(self, text: str | bytes) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        SafeConstructor.__init__(self)
        Resolver.__init__(self)
        self._depth = 0
        self._earlier_values = 0  # in the documents before this one
        # Of each node that has been read to its end, with its aliases expanded:
        self._sizes: dict[yaml.Node, int] = {}
        self._heights: dict[yaml.Node, int] = {}

    def compose_document(self) -> Any:
        root = super().compose_document()
        self._earlier_values += self._sizes[root]
        return root

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if self._depth >= MAX_DEPTH:
            raise _refusal(f"it is nested more than {MAX_DEPTH} levels deep", event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1

        if not isinstance(event, yaml.AliasEvent):
            self._measure(node)
        self._check_limits(node, event)
        return node

    def _measure(self, node: Any) -> None:
        children = _children(node)
        self._sizes[node] = 1 + sum(self._sizes[child] for child in children)
        heights = [self._heights[child] for child in children]
        self._heights[node] = 1 + max(heights, default=0)

    def _check_limits(self, node: Any, event: Any) -> None:
        if node not in self._sizes:
            raise _refusal(f"the alias *{event.anchor} refers to itself", event)
        if self._sizes[node] + self._earlier_values > MAX_VALUES:
            raise _refusal(f"it expands to more than {MAX_VALUES:,} values", event)
        if self._heights[node] > MAX_DEPTH:
            raise _refusal(f"its aliases are nested more than {MAX_DEPTH} levels deep", event)

    def flatten_mapping(self, node: Any) -> None:
        """Join the mappings that have the same key.

        ROS reads them all, as when two files with `/**:` have been put together.
        """
        entries = []
        joined: dict[str, Any] = {}
        for key, value in node.value:
            is_named = isinstance(key, yaml.ScalarNode) and key.value != "<<"
            if not is_named or not isinstance(value, yaml.MappingNode):
                entries.append((key, value))
                continue
            if key.value not in joined:
                joined[key.value] = yaml.MappingNode(value.tag, [])
                entries.append((key, joined[key.value]))
            joined[key.value].value += value.value
        node.value = entries
        super().flatten_mapping(node)

    def construct_untagged(self, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node)
        return self.construct_scalar(node)


# ROS passes over tags, such as the one that launch writes before a list.
_Loader.add_constructor(None, _Loader.construct_untagged)
# To ROS, 1e3 is a number and 2025-01-31 is text.
_WITH_EXPONENT = re.compile(r"^[-+]?[\d.]+[eE][-+]?\d+$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _WITH_EXPONENT, None)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def parse(text: str) -> Any:
    """One value. Raises ValueError, with the cause in one line."""
    return _only(_documents(text))


def read(path: Path) -> Any:
    """A file of one document."""
    return _only(read_documents(path))


def read_documents(path: Path) -> list[Any]:
    """Also takes OpenCV's dialect, with its first line and with no space after a key."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
    data, is_from_opencv = _OPENCV_LINE.subn(b"", data, count=1)
    return _documents(_TIGHT_KEY.sub(rb"\g<0> ", data) if is_from_opencv else data)


def _documents(text: str | bytes) -> list[Any]:
    try:
        return list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        # Its own message quotes the line, which may hold a password.
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        mark = error.problem_mark
        raise ValueError(f"{cause}, at line {mark.line + 1}, column {mark.column + 1}") from None
    except yaml.YAMLError as error:
        in_one_line = " ".join(str(error).split())
        raise ValueError(in_one_line) from error
    except LookupError as error:
        raise ValueError("a value does not fit its tag") from error


def _only(documents: list[Any]) -> Any:
    if len(documents) > 1:
        raise ValueError(f"it holds {len(documents)} documents, not one")
    return documents[0] if documents else None


def _children(node: Any) -> list[Any]:
    if isinstance(node, yaml.MappingNode):
        return list(itertools.chain.from_iterable(node.value))
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _refusal(cause: str, event: Any) -> ValueError:
    return ValueError(f"{cause}, at line {event.start_mark.line + 1}")
