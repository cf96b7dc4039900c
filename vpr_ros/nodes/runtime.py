"""What every node needs: checked parameters, timers that ignore simulated time, and a clean exit."""

import dataclasses
import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import rclpy
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions

from vpr_ros import parameters
from vpr_ros.errors import VprError

T = TypeVar("T")


def latched(depth: int) -> QoSProfile:
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def declare(node: Node, kind: type[T], read_only: bool = True) -> T:
    """Declare a dataclass's fields as parameters. rclpy would pass over a misspelt one in silence."""
    config = parameters.build(kind, {name: given.value for name, given in node._parameter_overrides.items()})
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        descriptor = ParameterDescriptor(description=field.metadata["description"], read_only=read_only)
        descriptor.additional_constraints = ", ".join(field.metadata["choices"])
        if (limits := field.metadata["limits"]) and isinstance(field.default, float):
            descriptor.floating_point_range = [
                FloatingPointRange(from_value=float(limits[0]), to_value=float(limits[1]))
            ]
        elif limits:
            descriptor.integer_range = [IntegerRange(from_value=limits[0], to_value=limits[1])]
        node.declare_parameter(field.name, getattr(config, field.name), descriptor, ignore_override=True)
    return config


def steady_timer(node: Node, period_s: float, callback: Callable[[], None]) -> Any:
    """Fires also while a simulated clock stands still."""
    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def spin(node: Node, executor: SingleThreadedExecutor) -> int:
    while True:
        executor.spin_once(timeout_sec=0.2)


def run(create: Callable[[], Node], work: Callable[[Any, Any], int] = spin, interrupted: int = 0) -> int:
    """Run a node until its work is done, or until SIGINT or SIGTERM. Returns the exit status."""

    def ignore_signals() -> (
        None
    ):  # Under ros2 launch, Ctrl-C arrives twice; the second must not cut the clean-up short.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def interrupt(*_: object) -> None:
        ignore_signals()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    node = None
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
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
