"""The real node under a full-rate camera."""

import importlib.util

from vpr_ros.benchmarks.common import Setup, print_table
from vpr_ros.core.errors import ConfigError


def run(setup: Setup) -> None:
    if not importlib.util.find_spec("rclpy"):
        raise ConfigError("this benchmark needs ROS 2")
    from vpr_ros.nodes.stream_benchmark import measure_stream

    header = [
        "Minute",
        "Sent",
        "Answered",
        "Dropped",
        "Keyframes",
        "Latency, ms",
        "Node's memory, MB",
    ]
    print_table(header, measure_stream(setup.config, setup.frames(), setup.minutes))
