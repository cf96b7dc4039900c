"""loop_closure_node with more images than it can process, over real DDS."""

import signal
import threading

import numpy as np
import pytest
from sequences import SECOND, simulated
from test_retracting_nodes import TREE_ALONE, node_in_process

from vpr_ros.core.outcome import Outcome
from vpr_ros.nodes.common.processes import running

pytestmark = pytest.mark.ros
BURST = 200
AT_30_HZ_NS = SECOND // 30


def stamps_of(outcomes):
    from vpr_ros.nodes.common.conversions import to_ns

    return [to_ns(each.header.stamp) for each in outcomes]


def test_each_image_of_a_burst_gets_an_outcome_or_is_counted_as_lost(peer):
    from graph import image_message
    from sensor_msgs.msg import Image

    random = np.random.default_rng(0)
    sent = []

    def send(count, shape):
        message = image_message(0, random.integers(0, 255, shape, np.uint8))
        for _ in range(count):
            message.header.stamp.sec = len(sent) + 1
            sent.append(message.header.stamp.sec * SECOND)
            peer.publish("image", message)

    def is_all_counted():
        status = peer.status()
        answered = len(peer.outcomes)
        return (
            sum(int(status.get(each.value, 0)) for each in Outcome) == answered
            and int(status["received"]) == answered
            and int(status["lost_in_transport"]) == len(sent) - answered
        )

    with running("loop_closure", TREE_ALONE, peer.remap) as node:
        peer.advertise(qos=BURST, image=Image)
        peer.connect()
        for shape in ((480, 640, 3), (48, 64)):
            send(BURST, shape)
            peer.until(lambda: len(peer.outcomes) == len(sent))
        assert sorted(stamps_of(peer.outcomes)) == sent

        # The publisher cannot keep so many for a node that hangs, nor can shared memory.
        node.send_signal(signal.SIGSTOP)
        send(10 * BURST, (48, 64))
        node.send_signal(signal.SIGCONT)
        peer.until(is_all_counted)
    assert len(peer.outcomes) < len(sent)


def test_only_images_that_might_have_been_keyframes_are_dropped(peer, monkeypatch):
    from graph import image_message
    from sensor_msgs.msg import Image

    def outcomes_while_busy(node, first_ns, views):
        """Of images that all come while the worker is busy. Its queue holds the last two."""
        stamps = [first_ns + n * AT_30_HZ_NS for n in range(len(views))]
        total = len(peer.outcomes) + len(views)
        is_busy = threading.Event()
        may_go_on = threading.Event()
        node._worker.submit(lambda: (is_busy.set(), may_go_on.wait(60)))
        assert is_busy.wait(60)
        for stamp_ns, view in zip(stamps, views, strict=True):
            peer.publish("image", image_message(stamp_ns, simulated()[view].image()))
        peer.until(lambda: peer.status().get("received") == str(total))
        may_go_on.set()
        peer.until(lambda: len(peer.outcomes) == total)
        latest = peer.outcomes[-len(views) :]
        assert stamps_of(latest) == stamps
        return [each.outcome for each in latest]

    with node_in_process(peer, monkeypatch) as node:
        peer.connect(image=Image)
        peer.play(simulated()[:1])
        start_ns = simulated()[0].stamp_ns

        assert outcomes_while_busy(node, start_ns + SECOND, [0] * 5) == ["stationary"] * 5
        # Only the last half second before the next processed image is vouched for.
        long = outcomes_while_busy(node, start_ns + 2 * SECOND, [0] * 22)
        assert long == ["dropped"] * 5 + ["stationary"] * 17
        moving = outcomes_while_busy(node, start_ns + 9 * SECOND, [5, 10, 15, 20, 25])
        assert moving[:3] == ["dropped"] * 3
        assert peer.outcomes[-2].is_keyframe
        assert peer.next_status()["dropped"] == "8"
