"""Remembers which closures between robots this robot has published, and which are retracted."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from vpr_ros.nodes.common.conversions import ends_of

_REMEMBERED = 100_000  # of each kind, which bounds the memory that other robots can take up


@dataclass(frozen=True, slots=True)
class _Slot:
    """A keyframe gets one closure with each other session."""

    query_session_uid: int
    query_keyframe: int
    match_session_uid: int


class Ledger:
    """Both robots may find the same closure or retract it, and messages come in any order."""

    def __init__(self) -> None:
        self._published: OrderedDict[_Slot, int] = OrderedDict()  # the match's keyframe
        self._retracted: OrderedDict[frozenset, None] = OrderedDict()  # the ends of each

    def admit(self, closure: Any) -> bool:
        """Takes a LoopClosure. Returns whether it is to be published."""
        slot = _slot(closure)
        if slot in self._published or ends_of(closure) in self._retracted:
            return False
        _remember(self._published, slot, closure.match.id.keyframe)
        return True

    def retract(self, closure: Any) -> bool:
        """Returns whether the closure was published, so that its retraction must be."""
        _remember(self._retracted, ends_of(closure), None)
        slot = _slot(closure)
        if self._published.get(slot) != closure.match.id.keyframe:
            return False
        del self._published[slot]
        return True


def _slot(closure: Any) -> _Slot:
    query = closure.query.id
    return _Slot(query.session_uid, query.keyframe, closure.match.id.session_uid)


def _remember(entries: OrderedDict, key: Any, value: Any) -> None:
    entries[key] = value
    if len(entries) > _REMEMBERED:
        entries.popitem(last=False)
