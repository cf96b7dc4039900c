"""What every node needs: checked parameters, timers that ignore simulated time, and a clean exit."""

import dataclasses
import logging
import signal
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import rclpy
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.logging import get_logger
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions

from vpr_ros.core import parameter_files, parameters
from vpr_ros.core.errors import ConfigError, VprError, one_line
from vpr_ros.nodes import node_arguments

T = TypeVar("T")


def latched(depth: int) -> QoSProfile:
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def declare(node: Node, kind: type[T], read_only: bool = True) -> T:
    """Declare a dataclass's fields as parameters. rclpy would pass over a misspelt one in silence."""
    config = parameters.build(kind, _given_values(node, kind))
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        descriptor = ParameterDescriptor(
            description=field.metadata["description"], read_only=read_only
        )
        descriptor.additional_constraints = ", ".join(field.metadata["choices"])
        if (limits := field.metadata["limits"]) and isinstance(field.default, float):
            descriptor.floating_point_range = [
                FloatingPointRange(from_value=float(limits[0]), to_value=float(limits[1]))
            ]
        elif limits:
            descriptor.integer_range = [IntegerRange(from_value=limits[0], to_value=limits[1])]
        node.declare_parameter(
            field.name, getattr(config, field.name), descriptor, ignore_override=True
        )
    return config


def _given_values(node: Node, kind: type) -> dict[str, Any]:
    """What ROS has read for this node, with two corrections.

    ROS does not say which values were given to all nodes, and it lets an earlier file's named section override a later
    file's `/**`. So the files are read again.
    """
    values = {name: given.value for name, given in node._parameter_overrides.items()}
    settings = node_arguments.settings(sys.argv, node.get_fully_qualified_name())
    own = parameter_files.own_values(kind, settings)
    for name, count in Counter(setting.name for setting in settings).items():
        if name not in own:
            values.pop(name, None)
        elif count > 1:
            values[name] = own[name]
    return values


class _RosLog(logging.Handler):
    """Passes the library's warnings to the ROS log."""

    def emit(self, record: logging.LogRecord) -> None:
        get_logger("vpr_ros").warning(record.getMessage())


def steady_timer(node: Node, period_s: float, callback: Callable[[], None]) -> Any:
    """Fires also while a simulated clock stands still."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def spin(node: Node, executor: SingleThreadedExecutor) -> int:
    while True:
        executor.spin_once(timeout_sec=0.2)


def _start_ros() -> None:
    node_arguments.check_files(sys.argv)
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise ConfigError(f"ROS cannot start: {one_line(error)}") from error
    logging.getLogger("vpr_ros").addHandler(_RosLog(logging.WARNING))


def run(
    create: Callable[[], Node], work: Callable[[Any, Any], int] = spin, interrupted: int = 0
) -> int:
    """Run a node until its work is done, or until SIGINT or SIGTERM. Returns the exit status."""

    def ignore_signals() -> None:
        """Under ros2 launch, Ctrl-C arrives twice; the second must not cut the clean-up short."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def interrupt(*_: object) -> None:
        ignore_signals()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    node = None
    try:
        _start_ros()
        executor = SingleThreadedExecutor()
        executor.add_node(node := create())
        return work(node, executor)
    except KeyboardInterrupt:
        return interrupted
    except (VprError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    finally:
        ignore_signals()
        if node:
            node.destroy_node()
        rclpy.try_shutdown()
