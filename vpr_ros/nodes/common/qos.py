"""How many messages the nodes' publishers and subscriptions hold, and for whom."""

from rclpy.qos import DurabilityPolicy, QoSProfile

# These are round numbers, chosen by what a lost message would cost.
SHORT_QUEUE = 10  # for a state, of which only the latest matters
STREAM_QUEUE = 100  # for small messages that come steadily
RESULT_QUEUE = 1000  # for closures and outcomes, which come in bursts and are never repeated
KEYFRAME_HISTORY = 10_000  # A back end that starts late needs the keyframes so far.


def latched(depth: int) -> QoSProfile:
    """A subscriber that comes late still gets the last `depth` messages."""
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)
