"""`vpr map push`, `pull` and `join`."""

from typing import Any


def register(commands: Any) -> None:
    pass


def info(args: Any) -> int:
    raise NotImplementedError
