"""Subscribes to a topic as its publishers offer it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks

FOLLOW_EVERY_S = 0.2  # Humble has no event for a new publisher, so they are polled.


@dataclass(frozen=True)
class _Policy:
    topic: str
    kind: Any  # the message class
    reliability: ReliabilityPolicy
    durability: DurabilityPolicy


class MatchedSubscription:
    def __init__(
        self,
        node: Node,
        topic: str,
        kinds: Sequence[Any],
        on_message: Callable[[Any], None],
        *,
        depth: int,
        other_topic: str = "",
        can_latch: bool = False,
        is_raw: bool = False,
        group: CallbackGroup | None = None,
        on_lost: Callable[[Any], None] | None = None,
    ) -> None:
        """`topic` is resolved. If there are several `kinds`, it waits for one to be published.

        `other_topic` is taken while only it has a publisher of the right kind.
        With `is_raw`, `on_message` gets the serialized bytes.
        """
        self._node = node
        self._topic = topic
        self._other_topic = other_topic
        self._kinds = kinds
        self._on_message = on_message
        self._depth = depth
        self._can_latch = can_latch
        self._is_raw = is_raw
        self._group = group
        self._on_lost = on_lost
        self._subscriptions: dict[_Policy, Any] = {}

    @property
    def subscriptions(self) -> list[Any]:
        """A copy, for any thread."""
        return list(self._subscriptions.values())

    @property
    def is_latched(self) -> bool:
        durabilities = [each.qos_profile.durability for each in self.subscriptions]
        return DurabilityPolicy.TRANSIENT_LOCAL in durabilities

    def follow(self) -> bool:
        """Call this every FOLLOW_EVERY_S. Returns whether the topic has a publisher."""
        topic = self._topic
        publishers = self._node.get_publishers_info_by_topic(topic)
        if not publishers and self._other_topic:
            others = self._node.get_publishers_info_by_topic(self._other_topic)
            if self._kinds_of(others):
                topic = self._other_topic
                publishers = others

        published = self._kinds_of(publishers)
        if published or (len(self._kinds) == 1 and not self._subscriptions):
            offers = [publisher.qos_profile for publisher in publishers]
            kind = (published or self._kinds)[0]
            self._subscribe(_policies(topic, kind, offers, self._can_latch))
        return bool(publishers)

    def _kinds_of(self, publishers: list[Any]) -> list[Any]:
        names = {publisher.topic_type.rpartition("/")[2] for publisher in publishers}
        return [kind for kind in self._kinds if kind.__name__ in names]

    def stop(self) -> None:
        """Until the next `follow`."""
        self._subscribe(set())

    def _subscribe(self, policies: set[_Policy]) -> None:
        """Leave one subscription for each of these policies."""
        for policy in self._subscriptions.keys() - policies:
            self._node.destroy_subscription(self._subscriptions.pop(policy))
        for policy in policies - self._subscriptions.keys():
            self._subscriptions[policy] = self._node.create_subscription(
                policy.kind,
                policy.topic,
                self._on_message,
                QoSProfile(
                    depth=self._depth, reliability=policy.reliability, durability=policy.durability
                ),
                raw=self._is_raw,
                callback_group=self._group,
                # rclpy would warn of each publisher that one subscription cannot hear, although
                # another does.
                event_callbacks=SubscriptionEventCallbacks(
                    message_lost=self._on_lost, use_default_callbacks=False
                ),
            )


def _policies(topic: str, kind: Any, offers: list[QoSProfile], can_latch: bool) -> set[_Policy]:
    """The subscriptions that it takes to get the most from these publishers.

    A reliable one loses no large images, but hears nothing from a best-effort publisher. A latched
    one gets what was published before it existed, but hears nothing from a volatile publisher.
    """
    latched = []
    if can_latch:
        latched = [each for each in offers if each.durability == DurabilityPolicy.TRANSIENT_LOCAL]

    policies = set()
    if latched:
        policies.add(_Policy(topic, kind, _reliability(latched), DurabilityPolicy.TRANSIENT_LOCAL))
    if not latched or len(latched) < len(offers):
        policies.add(_Policy(topic, kind, _reliability(offers), DurabilityPolicy.VOLATILE))
    return policies


def _reliability(offers: list[QoSProfile]) -> ReliabilityPolicy:
    is_lossy = any(offer.reliability == ReliabilityPolicy.BEST_EFFORT for offer in offers)
    return ReliabilityPolicy.BEST_EFFORT if is_lossy else ReliabilityPolicy.RELIABLE
