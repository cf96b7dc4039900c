"""`vpr map info`, `show` and `export`."""

from typing import Any


def register(commands: Any) -> None:
    pass
