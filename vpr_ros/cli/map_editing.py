"""`vpr map remove`, `label`, `prune` and `salvage`."""

from typing import Any


def register(commands: Any) -> None:
    pass
