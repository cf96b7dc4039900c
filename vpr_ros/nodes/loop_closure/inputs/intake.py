"""A thread that takes the sensors' messages from DDS, in place of the executor.

For each message, rclpy's executor lists all the node's entities twice, which costs several times as
much as the message itself. It also takes none while it answers a service.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.context import Context
from rclpy.exceptions import InvalidHandle
from rclpy.guard_condition import GuardCondition
from rclpy.impl.implementation_singleton import rclpy_implementation

from vpr_ros.core.durations import to_seconds
from vpr_ros.nodes.common.subscriptions import MatchedSubscription
from vpr_ros.nodes.loop_closure.inputs.losses import Losses

# With no image to wake the thread, a queue of 100 small messages still keeps up with 1 kHz.
_LONGEST_WAIT_NS = 100_000_000


class IntakeGroup(ReentrantCallbackGroup):
    """The executor passes over the subscriptions of this group."""

    def can_execute(self, entity: Any) -> bool:
        return False


@dataclass(frozen=True)
class Source:
    matched: MatchedSubscription  # in an IntakeGroup
    is_frames: bool
    is_urgent: bool  # It wakes the thread. The others are collected when it is awake anyway.
    losses: Losses  # counted only for frames


class Intake:
    """Calls the subscriptions' callbacks, from `start` until `stop`. No error in one stops it."""

    def __init__(
        self, context: Context, sources: Sequence[Source], on_error: Callable[[Exception], None]
    ) -> None:
        self._context = context
        self._frames = [source for source in sources if source.is_frames]
        self._others = [source for source in sources if not source.is_frames]
        self._on_error = on_error
        self._is_all_urgent = False
        self._is_stopping = False
        self._alarm = GuardCondition(None, None, context)
        self._thread = threading.Thread(target=self._run, name="intake", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def hurry(self) -> None:
        """Until `relax`, take every message as soon as it comes."""
        if not self._is_all_urgent:
            self._is_all_urgent = True
            self._alarm.trigger()

    def relax(self) -> None:
        self._is_all_urgent = False

    def stop(self) -> None:
        self._is_stopping = True
        self._alarm.trigger()
        self._thread.join()

    def _run(self) -> None:
        while not self._is_stopping:
            try:
                with suppress(InvalidHandle):  # The executor's thread has replaced a subscription.
                    self._wait()
            except Exception as error:  # Without this thread, no image would ever arrive.
                self._on_error(error)
                time.sleep(to_seconds(_LONGEST_WAIT_NS))
            # Frames are taken first and delivered last, so none overtakes what came before it.
            frames = self._take(self._frames)
            for deliver in self._take(self._others) + frames:
                try:
                    deliver()
                except Exception as error:
                    self._on_error(error)

    def _wait(self) -> None:
        sources = self._frames + self._others
        urgent = [source for source in sources if source.is_urgent or self._is_all_urgent]
        subscriptions = [each for source in urgent for each in source.matched.subscriptions]
        events = [event for each in subscriptions for event in each.event_handlers]
        # The numbers are of subscriptions, guard conditions, timers, clients, services and events.
        sizes = (len(subscriptions), 1, 0, 0, 0, len(events))
        wait_set = rclpy_implementation.WaitSet(*sizes, self._context.handle)

        with ExitStack() as in_use:
            wait_set.add_guard_condition(self._alarm.handle)
            for subscription in subscriptions:
                in_use.enter_context(subscription.handle)
                wait_set.add_subscription(subscription.handle)
            for event in events:
                in_use.enter_context(event)
                event.add_to_wait_set(wait_set)
            wait_set.wait(_LONGEST_WAIT_NS)
            for event in events:
                if event.is_ready(wait_set):
                    event.callback(event.take_data())

    def _take(self, sources: list[Source]) -> list[Callable[[], None]]:
        """For each message, the call that delivers it."""
        calls: list[Callable[[], None]] = []
        for source in sources:
            for subscription in source.matched.subscriptions:
                try:
                    for message in _messages(source, subscription):
                        calls.append(partial(subscription.callback, message))
                except InvalidHandle:
                    continue
                except Exception as error:
                    self._on_error(error)
        return calls


def _messages(source: Source, subscription: Any) -> Iterator[Any]:
    """At most one frame, or a queue's length of other messages."""
    with subscription.handle:
        for _ in range(1 if source.is_frames else subscription.qos_profile.depth):
            taken = subscription.handle.take_message(subscription.msg_type, subscription.raw)
            if taken is None:
                return
            message, info = taken
            if source.is_frames:
                source.losses.follow(subscription, info)
            yield message
