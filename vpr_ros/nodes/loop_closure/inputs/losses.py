"""Counts the messages of a topic that were published, but that DDS did not hand over."""

from collections.abc import Mapping
from typing import Any


class Losses:
    """There are two signs of a loss, and neither is complete.

    DDS reports what was lost on the way, but not what a full subscription has pushed out. The
    publisher's numbers show both, but Humble and Cyclone DDS do not pass them on, and those of two
    publishers cannot be told apart.
    """

    def __init__(self) -> None:
        self._reported = 0
        self._missing_numbers = 0
        self._subscription: Any = None
        self._number: int | None = None  # of that subscription's latest message

    @property
    def count(self) -> int:
        return max(self._reported, self._missing_numbers)

    def report(self, status: Any) -> None:
        """Takes a subscription's event message_lost."""
        self._reported += status.total_count_change

    def follow(self, subscription: Any, info: Mapping[str, Any]) -> None:
        """Takes what DDS says about each message that it hands over."""
        number = info.get("publication_sequence_number")
        if number and subscription.get_publisher_count() != 1:
            number = None
        if number and self._number and subscription is self._subscription:
            self._missing_numbers += max(number - self._number - 1, 0)
        self._subscription = subscription
        self._number = number
