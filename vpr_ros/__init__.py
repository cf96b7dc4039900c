"""Visual loop closure and relocalization. docs/python.md describes these names."""

import importlib
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vpr_ros.core.camera import Calibration
    from vpr_ros.core.closure import Closure, PoseKind, RelativePose
    from vpr_ros.core.errors import ConfigError, InputError, MapError, VprError
    from vpr_ros.core.fault import Fault, FaultKind
    from vpr_ros.core.frame import Fix
    from vpr_ros.core.outcome import Outcome
    from vpr_ros.decision.relocalization import Hypothesis
    from vpr_ros.loop_detector import LoopDetector
    from vpr_ros.result import Result

# colcon generates vpr_ros.msg and vpr_ros.srv in a folder of their own.
__path__ = extend_path(__path__, __name__)

__all__ = [
    "Calibration",
    "Closure",
    "ConfigError",
    "Fault",
    "FaultKind",
    "Fix",
    "Hypothesis",
    "InputError",
    "LoopDetector",
    "MapError",
    "Outcome",
    "PoseKind",
    "RelativePose",
    "Result",
    "VprError",
]

# Each name is imported when it is first used. Launch files and other people's nodes import this
# package too, for its messages, in a Python that may have none of our libraries.
_MODULES = {
    "Calibration": "core.camera",
    "Closure": "core.closure",
    "ConfigError": "core.errors",
    "Fault": "core.fault",
    "FaultKind": "core.fault",
    "Fix": "core.frame",
    "Hypothesis": "decision.relocalization",
    "InputError": "core.errors",
    "LoopDetector": "loop_detector",
    "MapError": "core.errors",
    "Outcome": "core.outcome",
    "PoseKind": "core.closure",
    "RelativePose": "core.closure",
    "Result": "result",
    "VprError": "core.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'vpr_ros' has no attribute {name!r}")
    return getattr(importlib.import_module(f"vpr_ros.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
