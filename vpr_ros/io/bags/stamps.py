"""What a stamp of zero means on one topic of a bag."""

from dataclasses import replace
from itertools import islice

from vpr_ros.core.durations import NS_PER_S
from vpr_ros.io.bags.bag import Bag, BagMessage

_LOOK_AHEAD = 30  # messages. A topic without a stamp among so many has none.
_JUST_BEGUN_NS = 10 * NS_PER_S  # A clock that shows less has started from zero, as a simulation's.


class Stamper:
    """A message without a stamp gets its time of arrival, on the clock of the topic's others."""

    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        self._lead_ns: int | None = None  # of the stamps over the times of arrival
        self._has_just_begun = False

    def __call__(self, message: BagMessage) -> BagMessage:
        if message.own_stamp_ns:
            self._lead_ns = message.own_stamp_ns - message.arrival_ns
            self._has_just_begun = False
            return message
        if self._lead_ns is None:
            self._lead_ns = self._look_ahead(message.topic.name)
        if self._has_just_begun:
            return message
        return replace(message, stand_in_ns=message.arrival_ns + self._lead_ns)

    def _look_ahead(self, name: str) -> int:
        for message in islice(self._bag.messages([name]), _LOOK_AHEAD):
            if message.own_stamp_ns:
                self._has_just_begun = message.own_stamp_ns < _JUST_BEGUN_NS
                return message.own_stamp_ns - message.arrival_ns
        return 0
