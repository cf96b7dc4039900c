"""What the benchmarks share."""

import multiprocessing
import os
import platform
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from vpr_ros.config import Config

if TYPE_CHECKING:
    from vpr_ros.core.frame import Frame
    from vpr_ros.io.recording import Recording

T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    config: Config
    recordings: dict[Path, "Recording"]
    scratch: Path
    keyframes: int | None = None
    minutes: float = 20.0

    def frames(self) -> list["Frame"]:
        return [frame for recording in self.recordings.values() for frame in recording.frames()]


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def memory_mb(process: int | str = "self", kind: str = "VmRSS") -> float:
    return int(Path(f"/proc/{process}/status").read_text().split(f"{kind}:")[1].split()[0]) / 1024


def spread(values: Sequence[float]) -> str:
    """Median and 99th percentile."""
    return "{:.1f} / {:.1f}".format(*np.percentile(values, [50, 99])) if len(values) else "-"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, each row as soon as it is measured."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(
            f"| {' | '.join(f'{cell:.3f}' if isinstance(cell, float) else str(cell) for cell in row)} |",
            flush=True,
        )


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    """For start-up time and memory, which earlier work in this process would falsify."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
