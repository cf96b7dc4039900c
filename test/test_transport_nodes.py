"""Each transport over real DDS."""

import importlib
import queue
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from bag_writing import head, info, ns, raw_image, serialized, write_bag
from sequences import rows
from transport_writing import (
    PERIOD_S,
    as_compressed,
    as_ffmpeg,
    as_foxglove,
    compressed,
    encoded,
    played,
    rvl,
    scene,
    zstd,
)

from vpr_ros.config import Config
from vpr_ros.core.errors import ConfigError
from vpr_ros.nodes.common.processes import running

pytestmark = pytest.mark.ros
NAME = "listener"
LIMIT_S = 90  # Only a test that fails waits this long.


@contextmanager
def listening(peer, image="image", **parameters):
    """The detector's inputs by themselves. Yields them, and the queue of what arrives."""
    import rclpy

    from vpr_ros.nodes.loop_closure.inputs.sensors import Inputs

    arguments = ["--ros-args", "-r", f"image:={image}"]
    node = rclpy.create_node(NAME, namespace=peer.namespace, cli_args=arguments)
    arrivals = queue.Queue()
    config = Config(sync_wait_s=10, **parameters)
    inputs = Inputs(node, config, lambda _, moment: arrivals.put(*moment), arrivals.put)
    try:
        yield inputs, arrivals
    finally:
        inputs.destroy()
        node.destroy_node()


def publisher_for(peer, topic, message):
    package, _, name = message.__msgtype__.split("/")
    kind = getattr(importlib.import_module(f"{package}.msg"), name)
    return peer.node.create_publisher(kind, topic, 100)


def send(peer, inputs, topics):
    publishers = [publisher_for(peer, topic, each[0]) for topic, each in topics.items()]

    def is_heard(publisher):
        offers = peer.node.get_subscriptions_info_by_topic(publisher.topic_name)
        is_reliable = [each.qos_profile.reliability.name for each in offers] == ["RELIABLE"]
        return is_reliable and publisher.get_subscription_count()

    def is_connected():
        inputs.follow_publishers()
        return all(map(is_heard, publishers))

    peer.until(is_connected)
    for publisher, messages in zip(publishers, topics.values(), strict=True):
        for message in messages:
            publisher.publish(serialized(message))


@pytest.mark.parametrize(
    ("transport", "wrap", "kind", "suffix"),
    [
        ("ffmpeg", as_ffmpeg, "h264 b-frames", "/ffmpeg"),
        ("foxglove", as_foxglove, "h265", "/foxglove"),
        ("compressed", as_compressed, "h264", ""),  # as Isaac ROS names it
    ],
)
def test_a_burst_of_stereo_video_without_camera_info(peer, transport, wrap, kind, suffix):
    messages = [wrap(each) for each in encoded(kind)[:30]]
    with listening(peer, image_transport=transport) as (inputs, arrivals):
        send(peer, inputs, {f"right/image{suffix}": messages, f"image{suffix}": messages})
        for number in range(25):
            arrival = arrivals.get(timeout=LIMIT_S)
            if number % 7 == 3:  # The others are dropped.
                frame = inputs.frame(arrival, dropped_before=0)
                assert frame.stamp_ns == ns(number * PERIOD_S)
                assert np.array_equal(frame.image(), played(kind)[number])
                assert np.array_equal(frame.right_image(), played(kind)[number])
                assert frame.right_calibration is None


@pytest.mark.parametrize("depth_transport", ["zstd", "compressedDepth"])
def test_zstd_with_depth_and_camera_info(peer, depth_transport):
    millimetres = np.full((4, 6), 1500, np.uint16)
    depths = {
        "zstd": zstd(raw_image(head(0), millimetres, "16UC1")),
        "compressedDepth": compressed(
            head(0), "16UC1; compressedDepth rvl", bytes(12) + rvl(millimetres)
        ),
    }
    topics = {
        "cam/camera_info": [info(0)],
        f"depth/{depth_transport}": [depths[depth_transport]],
        "cam/raw/zstd": [zstd(raw_image(head(0), scene(0), "bgr8"))],
    }
    parameters = {"image_transport": "zstd", "depth_transport": depth_transport}
    with listening(peer, "cam/raw", **parameters) as (inputs, arrivals):
        send(peer, inputs, topics)
        frame = inputs.frame(arrivals.get(timeout=LIMIT_S), dropped_before=0)
    assert np.array_equal(frame.image(), scene(0))
    assert frame.depth()[0, 0] == 1.5
    assert frame.calibration


@pytest.mark.parametrize(
    ("topic", "wrap", "hint"),
    [
        ("image/foxglove", as_foxglove, "set image_transport:=foxglove"),
        ("image/zstd", as_compressed, "set image_transport:=zstd"),
        ("image/compressed", as_ffmpeg, "/image/compressed image_transport:=ffmpeg"),
    ],
)
def test_silence_is_explained_by_the_transport_on_offer(peer, topic, wrap, hint):
    publisher_for(peer, topic, wrap(encoded("h264")[0]))
    with listening(peer) as (inputs, _):
        cause = peer.until(
            lambda: "nothing" not in inputs.why_no_images() and inputs.why_no_images()
        )
    assert hint in cause


@pytest.mark.parametrize(
    ("module", "cause"),
    [("foxglove_msgs.msg", "ROS package foxglove_msgs"), ("av", r"vpr_ros\[video\]")],
)
def test_what_is_not_installed_is_named(module, cause, monkeypatch):
    from vpr_ros.nodes.common.topics import check_transport

    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=cause):
        check_transport(Config(image_transport="foxglove"))


def test_the_evaluator_replays_video_in_lock_step_from_any_start(peer, tmp_path):
    packets = encoded("h264 b-frames")[:20]
    records = [
        ("/video", index * PERIOD_S, as_foxglove(each)) for index, each in enumerate(packets)
    ]
    (tmp_path / "truth.csv").write_text("query_stamp_ns,match_stamp_ns,hard\n")
    scoring = {
        "bag": write_bag(tmp_path / "bag", records),
        "truth": tmp_path / "truth.csv",
        "out": tmp_path / "out",
        "options": "--start 1.25",
    }
    with (
        running("loop_closure", {"global_descriptor": "none"}, peer.remap),
        running("evaluator", scoring, peer.remap) as evaluator,
    ):
        assert evaluator.wait(LIMIT_S) == 0
    frames = rows(tmp_path / "out/frames.csv")
    assert [int(row["stamp_ns"]) for row in frames] == [ns(n * PERIOD_S) for n in range(13, 20)]
    assert not {row["outcome"] for row in frames} & {"bad_image", "lost_in_transport", "failed"}
