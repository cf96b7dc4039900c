"""Narrows a search to a zone: a floor or building. The empty name stands for an unknown one."""

import numpy as np

from vpr_ros.index.arrays import grown

_UNKNOWN = 0
_REMOVED = -1


def may_be_one_zone(a: str, b: str) -> bool:
    return not a or not b or a == b


class ZoneIndex:
    """Holds the zone of each row."""

    def __init__(self) -> None:
        self._numbers = {"": _UNKNOWN}  # by name
        self._of_row = np.zeros(0, np.int32)
        self._count = 0
        self.has_removed = False

    def add(self, zone: str) -> None:
        """Append a row."""
        self._of_row = grown(self._of_row, self._count + 1)
        self._of_row[self._count] = self._numbers.setdefault(zone, len(self._numbers))
        self._count += 1

    def remove(self, row: int) -> None:
        """It keeps its number, but is allowed in no zone."""
        self._of_row[row] = _REMOVED
        self.has_removed = True

    def allowed(self, zone: str) -> np.ndarray | None:
        """For each row, whether it may lie in this zone. None if all may."""
        numbers = self._of_row[: self._count]
        if all(may_be_one_zone(zone, known) for known in self._numbers):
            return numbers != _REMOVED if self.has_removed else None
        own = self._numbers.get(zone, _UNKNOWN)
        return (numbers == own) | (numbers == _UNKNOWN)
