"""What all benchmarks share, also those outside the package."""

import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from vpr_ros.config import Config

if TYPE_CHECKING:
    from vpr_ros.core.frame import Frame
    from vpr_ros.io.options import Recording

T = TypeVar("T")

MS_PER_S = 1e3
KB_PER_MB = 1024


@dataclass(frozen=True)
class Setup:
    """What a benchmark's `run` is given."""

    config: Config
    recordings: dict[Path, "Recording"]
    scratch: Path  # a temporary folder
    keyframes: int | None = None  # None leaves the size to the benchmark
    minutes: float = 20.0
    out: Path | None = None  # for what is worth keeping

    @property
    def first_input(self) -> Path:
        return next(iter(self.recordings))

    def frames(self) -> list["Frame"]:
        """Those of all recordings, end to end."""
        return [frame for recording in self.recordings.values() for frame in recording.frames()]


def hardware() -> str:
    cpu_info = Path("/proc/cpuinfo").read_text()
    match = re.search(r"model name\s*: (.*)", cpu_info)
    model = match[1] if match else platform.machine()
    cores = os.sched_getaffinity(0)
    return f"{model}, {len(cores)} cores"


def memory_mb(process: int | str = "self", kind: str = "VmRSS") -> float:
    """The resident memory of a process: VmRSS is the present amount, and VmHWM the peak."""
    status = Path(f"/proc/{process}/status").read_text()
    _, _, rest = status.partition(f"{kind}:")
    size_kb = int(rest.split()[0])
    return size_kb / KB_PER_MB


def time_call(function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """What the call returns, and the milliseconds that it took."""
    started_s = time.perf_counter()
    returned = function(*arguments)
    elapsed_s = time.perf_counter() - started_s
    return returned, MS_PER_S * elapsed_s


def spread(values: Sequence[float]) -> str:
    """Median and 99th percentile."""
    if not len(values):
        return "-"
    median, high = np.percentile(values, [50, 99])
    return f"{median:.1f} / {high:.1f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, each row as soon as it is measured."""
    print()
    _print_row(header)
    print("|" + "---|" * len(header), flush=True)
    for row in rows:
        _print_row(row)


def _print_row(row: Sequence[object]) -> None:
    cells = [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
    print("| " + " | ".join(cells) + " |", flush=True)
