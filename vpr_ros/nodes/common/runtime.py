"""What every node needs: checked parameters, timers that ignore simulated time, a clean exit."""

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
from rclpy.signals import SignalHandlerOptions

from vpr_ros.core import parameter_files, parameters, passwords
from vpr_ros.core.errors import ConfigError, VprError, one_line
from vpr_ros.nodes.common import node_arguments

T = TypeVar("T")

LONGEST_SPIN_S = 0.2  # Python handles a signal only once the executor's wait has returned.


def declare(node: Node, kind: type[T], read_only: bool = True) -> T:
    """Declare a dataclass's fields as parameters.

    A misspelt one raises ConfigError, where rclpy would pass over it in silence.
    """
    config = parameters.build(kind, _given_values(node, kind))
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        descriptor = _descriptor(field, read_only)
        node.declare_parameter(
            field.name, getattr(config, field.name), descriptor, ignore_override=True
        )
    return config


def _descriptor(field: dataclasses.Field, read_only: bool) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=field.metadata["description"],
        additional_constraints=", ".join(field.metadata["choices"]),
        read_only=read_only,
    )
    if field.metadata["limits"]:
        low, high = field.metadata["limits"]
        if isinstance(field.default, float):
            limits = FloatingPointRange(from_value=float(low), to_value=float(high))
            descriptor.floating_point_range = [limits]
        else:
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high)]
    return descriptor


def _given_values(node: Node, kind: type) -> dict[str, Any]:
    """What ROS has read for this node, with two corrections.

    ROS does not say which values were given to all nodes, and it lets an earlier file's named
    section override a later file's `/**`. So the files are read again.
    """
    values = {name: given.value for name, given in node._parameter_overrides.items()}
    settings = node_arguments.settings(sys.argv, node.get_fully_qualified_name())
    own = parameter_files.own_values(kind, settings)
    times_given = Counter(setting.name for setting in settings)
    for name, count in times_given.items():
        if name not in own:
            values.pop(name, None)
        elif count > 1:
            values[name] = own[name]
    return values


class _RosLog(logging.Handler):
    """Passes the library's warnings to the ROS log."""

    def emit(self, record: logging.LogRecord) -> None:
        get_logger("vpr_ros").warning(record.getMessage())


def steady_timer(node: Node, period_s: float, callback: Callable[[], object]) -> Any:
    """Fires also while a simulated clock stands still."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def spin(node: Node, executor: SingleThreadedExecutor) -> int:
    while True:
        executor.spin_once(timeout_sec=LONGEST_SPIN_S)


def _start_ros() -> None:
    sys.argv[:] = map(passwords.hide, sys.argv)  # ROS quotes an argument that it cannot read.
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
        node = create()
        executor.add_node(node)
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
